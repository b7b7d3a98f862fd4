/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tells the user of a fault that will end the job. It prints to standard error, because MPI
 * libraries drop the texts of our error completions.
 */
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>
#include <via/job.h>
#include <via/log.h>
#include <via/settings.h>

/* Each cause is printed once. After this many different causes, a process prints no more. */
enum { CAUSES_MAX = 32 };

static bool is_new(const char *cause)
{
	static _Atomic uint64_t seen[CAUSES_MAX];
	uint64_t digest = 0;

	for (; *cause; cause++)
		digest = via_hash(digest + (unsigned char)*cause);
	digest |= 1;
	for (size_t i = 0; i < CAUSES_MAX; i++) {
		uint64_t found = 0;

		if (atomic_compare_exchange_strong(&seen[i], &found, digest))
			return true;
		if (found == digest)
			break;
	}
	return false;
}

static void print(const char *text)
{
	char host[HOST_NAME_MAX + 1] = "";
	char line[VIA_REASON_MAX + 2 * sizeof(host)];
	long rank = via_job_rank();

	gethostname(host, sizeof(host) - 1);
	/* On an unbuffered stream, fprintf takes 8 KiB of the caller's stack. */
	snprintf(line, sizeof(line), "via: %s %ld on %s: %.*s\n", rank >= 0 ? "rank" : "pid",
		 rank >= 0 ? rank : (long)getpid(), host, VIA_REASON_MAX, text);
	fputs(line, stderr);
}

void via_alert_from(const char *function, int line, const char *cause, const char *text)
{
	int saved_errno = errno;

	if (via_log_shows(VIA_LOG_WARN))
		via_log(VIA_LOG_WARN, function, line, "%s", text);
	else if (!via_settings_quiet() && is_new(cause))
		print(text);
	errno = saved_errno;
}
