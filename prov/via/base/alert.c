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
	long rank = via_job_rank();

	gethostname(host, sizeof(host) - 1);
	if (rank >= 0)
		fprintf(stderr, "via: rank %ld on %s: %s\n", rank, host, text);
	else
		fprintf(stderr, "via: pid %d on %s: %s\n", getpid(), host, text);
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
