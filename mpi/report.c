/* SPDX-License-Identifier: BSD-2-Clause */
/* The library's one figure in `via run --report`. */
#include "report.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <via/job.h>

static _Atomic uint64_t calls;
static bool is_wanted;

static void forget(void)
{
	calls = 0;
}

static void tell(void)
{
	uint64_t figures[VIA_FIGURES] = { [VIA_FIGURE_MPI_CALLS] = calls };
	const char *text = getenv("FI_VIA_REPORT_TO");
	struct via_collector collector;

	if (calls && text && !via_collector_parse(text, &collector))
		via_collector_tell(&collector, figures);
}

void report_init(void)
{
	is_wanted = getenv("FI_VIA_REPORT_TO");
	if (!is_wanted)
		return;
	pthread_atfork(NULL, NULL, forget);
	atexit(tell);
}

void report_count_call(void)
{
	if (is_wanted)
		atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed);
}
