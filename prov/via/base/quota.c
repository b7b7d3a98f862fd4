/* SPDX-License-Identifier: BSD-2-Clause */
/* How much CPU time and memory this process may use, by its host and its control groups. */
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <via/job.h>
#include <via/system.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static double cpus;
static size_t memory;

/* Reads up to two numbers from a group's file. One that is missing, or "max", is 0. */
static void read_numbers(const char *mount, const char *group, const char *name, long numbers[2])
{
	static char line[PATH_MAX]; /* not on the stack, since a poll may be the first to ask */
	char *end;
	FILE *file =
		snprintf(line, PATH_MAX, "/sys/fs/cgroup%s%s/%s", mount, group, name) < PATH_MAX
			? via_fopen(line)
			: NULL;

	if (!file || !fgets(line, PATH_MAX, file))
		*line = 0;
	if (file)
		fclose(file);
	numbers[0] = strtol(line, &end, 10);
	numbers[1] = strtol(end, NULL, 10);
}

static void limit_cpus(long quota_us, long period_us)
{
	if (quota_us > 0 && period_us > 0 && (!cpus || (double)quota_us < cpus * (double)period_us))
		cpus = (double)quota_us / (double)period_us;
}

static void read_memory(const char *mount, const char *group, const char *name)
{
	long bytes[2];

	read_numbers(mount, group, name, bytes);
	if (*bytes > 0)
		memory = via_min(memory, (size_t)*bytes);
}

static void read_version_2(const char *group)
{
	long times[2];

	read_numbers("", group, "cpu.max", times);
	limit_cpus(times[0], times[1]);
	read_memory("", group, "memory.max");
}

static void read_version_1_cpu(const char *group)
{
	long quota[2], period[2];

	read_numbers("/cpu", group, "cpu.cfs_quota_us", quota);
	read_numbers("/cpu", group, "cpu.cfs_period_us", period);
	limit_cpus(*quota, *period);
}

static void read_version_1_memory(const char *group)
{
	read_memory("/memory", group, "memory.limit_in_bytes");
}

/* Every group above ours limits us too. A container sees its own group at the top. */
static void read_upwards(char *group, void (*read_group)(const char *group))
{
	for (char *slash = group + strlen(group); slash; slash = strrchr(group, '/')) {
		*slash = 0;
		read_group(group);
	}
}

/* A line is "NUMBER:CONTROLLER,...:GROUP". Version 2 has no controllers there. */
static void read_membership(char *line)
{
	char *controllers, *group;

	strsep(&line, ":");
	controllers = strsep(&line, ":");
	if (!(group = strsep(&line, "\n")))
		return;
	if (!*controllers)
		read_upwards(group, read_version_2);
	for (const char *name; (name = strsep(&controllers, ","));)
		if (!strcmp(name, "cpu"))
			read_upwards(group, read_version_1_cpu);
		else if (!strcmp(name, "memory"))
			read_upwards(group, read_version_1_memory);
}

static void read_quotas(void)
{
	FILE *file = via_fopen("/proc/self/cgroup");
	long ranks = via_job_local_ranks();
	static char line[PATH_MAX];

	memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
	while (file && fgets(line, sizeof(line), file))
		read_membership(line);
	if (file)
		fclose(file);
	/* Read the root group even if /proc lists no cgroup v1, as happens in some sandboxes. */
	read_version_1_cpu("");
	/*
	 * Share the memory among the host's ranks. If no launcher says how many, assume one per
	 * CPU.
	 */
	memory /= via_max(ranks > 0 ? ranks : sysconf(_SC_NPROCESSORS_ONLN), 1);
}

double via_cpu_quota(void)
{
	pthread_once(&once, read_quotas);
	return cpus;
}

size_t via_memory_share(void)
{
	pthread_once(&once, read_quotas);
	return memory;
}
