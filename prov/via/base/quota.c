/* SPDX-License-Identifier: BSD-2-Clause */
/* The CPU quota of this process's control groups. */
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <via/system.h>

static double least;

/* Returns the first line, or "". */
static char *read_line(char line[PATH_MAX], const char *folder, const char *name)
{
	FILE *file = snprintf(line, PATH_MAX, "/sys/fs/cgroup%s/%s", folder, name) < PATH_MAX
			     ? via_fopen(line)
			     : NULL;

	if (!file || !fgets(line, PATH_MAX, file))
		*line = 0;
	if (file)
		fclose(file);
	return line;
}

static void note(long quota_us, long period_us)
{
	if (quota_us > 0 && period_us > 0 &&
	    (!least || (double)quota_us < least * (double)period_us))
		least = (double)quota_us / (double)period_us;
}

/* Every group above ours limits us too. */
static void read_groups(char *group)
{
	char line[PATH_MAX], *end;

	for (char *slash = group + strcspn(group, "\n"); slash; slash = strrchr(group, '/')) {
		long quota_us;

		*slash = 0;
		quota_us = strtol(read_line(line, group, "cpu.max"), &end, 10);
		note(quota_us, strtol(end, NULL, 10));
	}
}

static void read_quota(void)
{
	FILE *file = via_fopen("/proc/self/cgroup");
	char line[PATH_MAX];
	long quota_us;

	while (file && fgets(line, sizeof(line), file))
		if (!strncmp(line, "0::", 3))
			read_groups(line + 3);
	if (file)
		fclose(file);
	/* Version 1, as a container sees it. */
	quota_us = strtol(read_line(line, "/cpu", "cpu.cfs_quota_us"), NULL, 10);
	note(quota_us, strtol(read_line(line, "/cpu", "cpu.cfs_period_us"), NULL, 10));
}

double via_cpu_quota(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_quota);
	return least;
}
