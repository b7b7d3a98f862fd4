/* SPDX-License-Identifier: BSD-2-Clause */
/* `via perf`: what is measured, and what comes out. */
#pragma once

#include "session.h"

enum operation { OP_SEND, OP_PUT, OP_GET, OP_ATOMIC, OPERATIONS };
enum { PROVIDERS_MAX = 8, SIZES_MAX = 64, PROVIDER_NAME_MAX = 64 };

#define PERF_SIZE_MAX (1024 * VIA_MIB)

extern const char *const operation_names[OPERATIONS];

struct result {
	bool measured;
	/* Half a round trip for a send; until the completion for the others. */
	double median_us, p99_us, p999_us;
	double rate; /* operations a second, with many in flight */
};

struct sweep {
	const char *providers[PROVIDERS_MAX];
	size_t provider_count, sizes[SIZES_MAX], size_count;
	bool operations[OPERATIONS];
	uint64_t duration_ns; /* of each figure */
	struct result results[PROVIDERS_MAX][OPERATIONS][SIZES_MAX];
};

/* `across` is whether the two sides are on different hosts. */
void perf_lead(struct sweep *sweep, int control, bool across);
void perf_follow(int control, bool across);

void perf_print_table(const struct sweep *sweep);
void perf_print_json(const struct sweep *sweep);
void perf_plot(const struct sweep *sweep, FILE *out);

/* "8", "4K", "1M". */
const char *size_label(size_t size, char text[24]);
