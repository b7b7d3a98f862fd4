/* SPDX-License-Identifier: BSD-2-Clause */
/* One line to libfabric's log, shown under FI_LOG_LEVEL. The format has no newline. */
#pragma once

#include <via/base.h>

enum via_log_level { VIA_LOG_WARN, VIA_LOG_INFO };

/* Leaves errno as it was. */
VIA_PRINTF(4, 5)
void via_log(enum via_log_level level, const char *function, int line, const char *format, ...);

bool via_log_shows(enum via_log_level level);

/*
 * Sends log lines straight to standard error if FI_LOG_LEVEL asks for them. This is for when the
 * libfabric that via calls is not initialized, and so logs nothing (see library.h).
 */
void via_log_directly(void);

/* The arguments are evaluated only for a line that is shown: formatting them takes much stack. */
#define VIA_LOG(level, ...)                                                                        \
	(via_log_shows(level) ? via_log(level, __func__, __LINE__, __VA_ARGS__) : (void)0)
#define via_warn(...) VIA_LOG(VIA_LOG_WARN, __VA_ARGS__)
#define via_info(...) VIA_LOG(VIA_LOG_INFO, __VA_ARGS__)

/*
 * A warning of a fault that will end the job. If the log does not show it, standard error does,
 * unless this process has printed one with the same `cause` or FI_VIA_QUIET is on.
 */
#define via_alert(cause, text) via_alert_from(__func__, __LINE__, cause, text)
void via_alert_from(const char *function, int line, const char *cause, const char *text);

/*
 * The provider under whose name libfabric logs our lines and lists our settings. fi_prov_ini fills
 * in the entry points.
 */
extern struct fi_provider via_provider;
