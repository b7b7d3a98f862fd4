/* SPDX-License-Identifier: BSD-2-Clause */
/* `via perf`: the threads that compete with a side for its CPUs, as a build would. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "perf.h"

static pthread_t threads[CPU_SETSIZE];
static size_t thread_count;
static atomic_bool computing;

static void *compute(void *unused)
{
	(void)unused;
	pthread_setname_np(pthread_self(), "neighbour");
	while (atomic_load_explicit(&computing, memory_order_relaxed))
		continue;
	return NULL;
}

static void start_on(int cpu)
{
	pthread_attr_t attributes;
	cpu_set_t one;
	int error;

	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	pthread_attr_init(&attributes);
	error = pthread_attr_setaffinity_np(&attributes, sizeof(one), &one);
	if (!error)
		error = pthread_create(&threads[thread_count++], &attributes, compute, NULL);
	if (error)
		die(EXIT_PROBLEM, "cannot start a neighbour on CPU %d: %s", cpu, strerror(error));
	pthread_attr_destroy(&attributes);
}

void neighbours_start(void)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		die(EXIT_PROBLEM, "cannot tell which CPUs to keep busy: %s", strerror(errno));
	neighbours_stop();
	computing = true;
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			start_on(cpu);
}

void neighbours_stop(void)
{
	computing = false;
	while (thread_count)
		pthread_join(threads[--thread_count], NULL);
}
