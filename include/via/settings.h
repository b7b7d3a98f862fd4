/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_VIA_* settings, parsed. One table in settings.c holds their names, defaults and help. */
#pragma once

#include <linux/limits.h>
#include <via/base.h>
#include <via/job.h>
#include <via/key.h>

#define VIA_SETTING_PREFIX "FI_VIA_"

enum via_link_kind { VIA_LINK_AUTO, VIA_LINK_RAW, VIA_LINK_UDP, VIA_LINK_VERBS, VIA_LINK_TCP };

enum via_cma { VIA_CMA_OFF, VIA_CMA_ON, VIA_CMA_AUTO };

enum via_yield { VIA_YIELD_OFF, VIA_YIELD_ON, VIA_YIELD_AUTO };

enum via_hmem_mode { VIA_HMEM_OFF, VIA_HMEM_ON, VIA_HMEM_AUTO };

enum { VIA_SETTING_TEXT_MAX = 256, VIA_REASON_MAX = 320 };

/* 73 years: never reached, and yet safe to add to a time or to double. */
#define VIA_TIMEOUT_OFF (VIA_NEVER / 8)

enum { VIA_FLOWS_MAX = 8 };

struct via_settings {
	enum via_link_kind link;
	char iface[VIA_SETTING_TEXT_MAX];  /* names, subnets and ^exclusions; empty: choose */
	char domain[VIA_SETTING_TEXT_MAX]; /* the interface that the program named; empty: any */
	uint16_t port_first, port_last;	   /* both 0: any */
	bool offload;			   /* GSO and GRO */
	bool busy_poll;			   /* SO_BUSY_POLL */
	bool shm, adopt, verify, stats, quiet;
	enum via_cma cma;
	enum via_yield yield;
	enum via_hmem_mode hmem;
	struct via_collector report_to;
	bool allow_ptrace;
	bool no_p2p;		  /* libfabric's FI_HMEM_DISABLE_P2P */
	bool admits_anyone;	  /* endpoints get no ticket */
	char shm_dir[PATH_MAX];	  /* absolute; empty: none */
	uint64_t peer_timeout_ns; /* may be VIA_TIMEOUT_OFF */
	int helper_cpu;		  /* -1: wherever the process may run */
	size_t unexpected_data, unexpected_count, message_memory;
	unsigned flows;
	size_t max_peers, max_half_open, max_streams;
	char job_nonce[VIA_SETTING_TEXT_MAX]; /* empty: none */
	struct via_key job_key;
};

/* Reads the environment anew. Returns 0, or -EINVAL with the setting and its remedy in `reason`. */
int via_settings_load(struct via_settings *settings, char reason[VIA_REASON_MAX]);

/* Returns FI_VIA_QUIET. It works even if other settings are invalid. */
bool via_settings_quiet(void);

/* spelling.c: reports each FI_VIA_ variable that is no setting, by its name alone. */
void via_settings_find_unknown(void (*found)(const char *what, const char *remedy));

/* Makes the settings known to libfabric, so that `fi_info -e` lists them. */
void via_settings_define(void);

struct via_setting {
	const char *variable; /* "FI_VIA_LINK" */
	const char *fallback; /* as a user would type it; NULL if there is none */
	const char *help;
	bool secret; /* never to be shown */
};

/* The table's rows, and NULL after the last. */
const struct via_setting *via_setting_at(size_t index);

/* What is set, or else the fallback. It is not trimmed, and may be a secret. */
const char *via_setting_text(const struct via_setting *setting);

/* Whether the setting now means what it would if it were not set. */
bool via_setting_is_default(const struct via_setting *setting);
