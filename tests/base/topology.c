/* SPDX-License-Identifier: BSD-2-Clause */
/* A process's place among the caches of a made-up machine, with a cache for each CPU. */
#include <criterion/criterion.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <via/topology.h>

#ifdef HAVE_HWLOC
Test(topology, a_bound_process_has_the_package_and_cache_of_its_cpu)
{
	unsigned cpu = CPU_SETSIZE - 1;
	cpu_set_t cpus;
	int status;

	cr_assert(!sched_getaffinity(0, sizeof(cpus), &cpus));
	while (!CPU_ISSET(cpu, &cpus))
		cpu--;
	CPU_ZERO(&cpus);
	CPU_SET(cpu, &cpus);
	setenv("HWLOC_SYNTHETIC", "pack:512 l3:2 pu:1", 1);
	setenv("HWLOC_THISSYSTEM", "1", 1);
	/* A child has none of the test framework's threads, which are not bound. */
	if (!fork())
		_exit(sched_setaffinity(0, sizeof(cpus), &cpus) ||
		      via_cpu_place() != ((cpu / 2 + 1) << 16 | (cpu + 1)));
	cr_assert(wait(&status) > 0 && !status);
}
#endif
