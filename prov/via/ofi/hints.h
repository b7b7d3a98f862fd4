/* SPDX-License-Identifier: BSD-2-Clause */
/* What via offers, and how an application's hints narrow it. Addresses and names are in info.c. */
#pragma once

#include <rdma/fabric.h>
#include <via/settings.h>

#include "ofi/newer.h"

/* A copy of the hints, in which a missing part is all zeros. It borrows their pointers. */
struct via_hints {
	struct fi_info info;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
	struct fi_fabric_attr fabric;
	size_t max_ep_auth_key, max_group_id; /* of the domain */
	uint32_t version;
	bool gets_hmem; /* set by via_hints_consider_hmem */
};

/* `given` may be NULL. */
void via_hints_init(struct via_hints *hints, uint32_t version, const struct fi_info *given);

/*
 * Decides whether to offer FI_HMEM. It looks for a GPU's driver only if the hints and settings
 * allow that capability.
 */
void via_hints_consider_hmem(struct via_hints *hints, const struct via_settings *settings);

/*
 * Whether an endpoint of this type can meet the hints. If not, `reason` gets the cause and remedy.
 */
bool via_hints_check(const struct via_hints *hints, enum fi_ep_type type,
		     char reason[VIA_REASON_MAX]);

/* Sets every attribute of a fresh fi_info that needs no allocation. */
void via_hints_answer(const struct via_hints *hints, enum fi_ep_type type, struct fi_info *info);
/* Sets the fields that our headers may lack, for which via_library_copy_info has made room. */
void via_hints_answer_newer(struct fi_info *info);

/* Writes the reason and returns false. */
VIA_PRINTF(2, 3) bool via_refuse(char reason[VIA_REASON_MAX], const char *format, ...);
