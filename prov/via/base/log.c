/* SPDX-License-Identifier: BSD-2-Clause */
/* Passes log lines to libfabric, so that no other file below the engine needs its headers. */
#include <errno.h>
#include <rdma/providers/fi_log.h>
#include <stdarg.h>
#include <stdio.h>
#include <via/log.h>

void via_log(enum via_log_level level, const char *function, int line, const char *format, ...)
{
	enum fi_log_level fabric_level = level == VIA_LOG_WARN ? FI_LOG_WARN : FI_LOG_INFO;
	int saved_errno = errno;
	va_list arguments;
	char text[768];

	if (fi_log_enabled(&via_provider, fabric_level, FI_LOG_CORE)) {
		va_start(arguments, format);
		vsnprintf(text, sizeof(text), format, arguments);
		va_end(arguments);
		fi_log(&via_provider, fabric_level, FI_LOG_CORE, function, line, "%s\n", text);
	}
	errno = saved_errno;
}
