/* SPDX-License-Identifier: BSD-2-Clause */
/* `via perf`: what is measured, and what comes out. */
#pragma once

#include "../session.h"

enum operation { OP_SEND, OP_PUT, OP_GET, OP_ATOMIC, OPERATIONS };
/* Staged buffers are on the device, and the benchmark copies them for a host-only endpoint. */
enum memory { MEMORY_HOST, MEMORY_DEVICE, MEMORY_MANAGED, MEMORY_STAGED, MEMORIES };
enum { PROVIDERS_MAX = 8, SIZES_MAX = 64, PROVIDER_NAME_MAX = 64, ROUNDS_MAX = 31 };
enum { BYSTANDERS_MAX = 128 };

#define PERF_SIZE_MAX (1024 * VIA_MIB)

#define WINDOW_BYTES (4 * VIA_MIB)

enum condition {
	BOTH_WAYS = 1 << 0,
	UNEXPECTED = 1 << 1,
	COLD = 1 << 2,
	BUSY = 1 << 3,
	CROWDED = 1 << 4,
	NETWORK_PEER = 1 << 5,
	THREAD_SAFE = 1 << 6,
	AUTO_PROGRESS = 1 << 7,
	NEIGHBOUR = 1 << 8,
};

extern const char *const operation_names[OPERATIONS], *const memory_names[MEMORIES];

struct result {
	bool measured;
	/* Half a round trip for a send; until the completion for the others. */
	double median_us, p99_us, p999_us;
	double rate; /* operations a second, with many in flight */
};

struct sweep {
	/* A provider is listed once for each kind of memory, and its label then names both. */
	const char *providers[PROVIDERS_MAX];
	enum memory memories[PROVIDERS_MAX];
	char labels[PROVIDERS_MAX][2 * PROVIDER_NAME_MAX];
	size_t provider_count, sizes[SIZES_MAX], size_count;
	bool operations[OPERATIONS];
	unsigned conditions, rounds;
	bool cpus_shared;     /* a side on this host had to wait for its CPU */
	bool emulated;	      /* a side had no real GPU */
	uint64_t duration_ns; /* of each figure */
	struct result results[PROVIDERS_MAX][OPERATIONS][SIZES_MAX];
};

/* What the leading side tells the other to do next. */
struct order {
	enum { OPEN, CLOSE, QUIT, ECHO, SINK } kind;
	uint32_t operation, conditions, memory;
	uint64_t size, count;
	char provider[PROVIDER_NAME_MAX];
};

struct device_buffers {
	char *out, *in;
	char *pinned_out, *pinned_in; /* if staged */
	void *stream;
	int device;
	bool emulated;
};

/* These end the program if the driver fails. Buffers that are all zero may be closed. */
void device_buffers_open(struct device_buffers *buffers, enum memory memory, size_t size);
void device_buffers_close(struct device_buffers *buffers);
/* From the device to pinned memory, and back. Both wait for the copy. */
void stage_out(const struct device_buffers *buffers, size_t at, size_t size);
void stage_in(const struct device_buffers *buffers, size_t at, size_t size);

struct side {
	enum memory memory;
	struct device_buffers device;
	bool emulated; /* on either side */
	struct session session, bystanders[BYSTANDERS_MAX];
	size_t bystander_count, buffer_size;
	uint64_t due, buffers_used;
};

/* Both sides call it at once. It must be closed even if it fails. */
bool side_open(struct side *side, const struct order *order, int control, bool across, bool leads);
void side_close(struct side *side);

/* One thread that never yields on each CPU that the caller may use. */
void neighbours_start(void);
void neighbours_stop(void);

/* `across` is whether the two sides are on different hosts. */
void perf_lead(struct sweep *sweep, int control, bool across);
void perf_follow(int control, bool across);

void perf_print_table(const struct sweep *sweep);
void perf_print_json(const struct sweep *sweep);
void perf_plot(const struct sweep *sweep, FILE *out);

/* "8", "4K", "1M". */
const char *size_label(size_t size, char text[24]);
