/* SPDX-License-Identifier: BSD-2-Clause */
/* Limits on CPU time and memory, read from a made-up tree of control groups. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <via/system.h>

#include "isolate.h"

/* Also makes the folders that lead to the file. */
static void put(const char *path, const char *text)
{
	char folder[128];
	FILE *file;

	for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
		snprintf(folder, sizeof(folder), "%.*s", (int)(slash - path), path);
		mkdir(folder, 0700);
	}
	file = fopen(path, "we");
	cr_assert(file && fputs(text, file) >= 0 && !fclose(file));
}

static void join_groups(const char *membership)
{
	cr_assert_eq(unshare(CLONE_NEWNS), 0);
	cr_assert_eq(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
	cr_assert_eq(mount("none", "/sys/fs/cgroup", "tmpfs", 0, NULL), 0);
	put("/sys/fs/cgroup/membership", membership);
	cr_assert_eq(mount("/sys/fs/cgroup/membership", "/proc/self/cgroup", NULL, MS_BIND, NULL),
		     0);
	setenv("MPI_LOCALNRANKS", "4", 1);
}

Test(quota, the_least_limit_of_version_1_counts_at_any_depth)
{
	join_groups("5:memory:/batch/job/step\n4:cpuset:/other\n3:cpuacct,cpu:/batch/job/step\n");
	put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
	put("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
	put("/sys/fs/cgroup/cpu/batch/job/cpu.cfs_quota_us", "150000\n");
	put("/sys/fs/cgroup/cpu/batch/job/cpu.cfs_period_us", "100000\n");
	put("/sys/fs/cgroup/cpu/batch/job/step/cpu.cfs_quota_us", "400000\n");
	put("/sys/fs/cgroup/cpu/batch/job/step/cpu.cfs_period_us", "100000\n");
	put("/sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "50000\n");
	put("/sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000\n");
	put("/sys/fs/cgroup/memory/batch/memory.limit_in_bytes", "67108864\n");
	put("/sys/fs/cgroup/memory/batch/job/step/memory.limit_in_bytes", "9223372036854771712\n");
	cr_assert_eq(via_cpu_quota(), 1.5);
	cr_assert_eq(via_memory_share(), 16 * VIA_MIB);
}

Test(quota, local_ranks_share_the_memory_limit_of_version_2)
{
	join_groups("0::/batch/job\n");
	put("/sys/fs/cgroup/batch/memory.max", "134217728\n");
	put("/sys/fs/cgroup/batch/job/memory.max", "max\n");
	put("/sys/fs/cgroup/batch/job/cpu.max", "max 100000\n");
	cr_assert_eq(via_cpu_quota(), 0);
	cr_assert_eq(via_memory_share(), 32 * VIA_MIB);
}
