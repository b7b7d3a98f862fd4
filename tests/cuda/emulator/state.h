/* SPDX-License-Identifier: BSD-2-Clause */
/* What the emulated driver's files share. One lock, which ENTER takes, guards all of it. */
#pragma once

#include "../emulator.h"
#include "exports.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/types.h>

#define DEVICE_SIZE (4ULL << 30)
#define LARGE_PAGE (2ULL << 20)
/* What memory holds when it is new, or about to be overwritten. */
#define GARBAGE 0xdb

struct context {
	int device;
	unsigned flags;
	unsigned references; /* 0 if destroyed */
	struct stream *default_stream;
};

enum region_kind {
	REGION_DEVICE,
	REGION_POOL,
	REGION_MANAGED,
	REGION_HOST,   /* from cuMemAllocHost */
	REGION_PINNED, /* from cuMemHostRegister */
	REGION_IMPORTED,
	REGION_RESERVED,
	REGION_MAPPED, /* lies within a reserved one */
};

/* A range of addresses that the driver knows. */
struct region {
	struct region *next;
	enum region_kind kind;
	via_cuda_address start;
	size_t size;
	uint64_t id;
	struct context *context; /* NULL for pool and virtual memory */
	int device;
	bool synchronous; /* memops are set */

	struct page_advice *advice; /* managed */
	struct physical *physical;  /* mapped */
	bool on_host;	    /* mapped: it lies on a host's node, though only devices can reach it */
	unsigned accessors; /* mapped: a bit for each device */
	uint64_t exporter;  /* imported, as are the next two: its file's inode */
	uint64_t exported_id;
	unsigned opens;
};

/* A copy, or a fill if `from` is NULL. The pointers are those at which the CPU finds the bytes. */
struct copy {
	struct copy *next;
	char *to;
	const char *from;
	size_t size;
	int value;
};

struct stream {
	struct stream *next;
	struct context *context;
	bool blocking; /* it and the default stream wait for each other */
	struct copy *first, *last;
	uint64_t queued, landed;
};

extern struct emulator {
	bool initialized, forked, peer_access, peer_copies_fail;
	bool kernel_running, capturing, stalled;
	int devices, first_card;
	unsigned seed;
	long counts[CUDA_EMULATOR_COUNTS];
	struct region *regions; /* by address */
	int file;		/* the bytes of all that this process has allocated */
} emulator;

/* calls.c */

#define NUMBER(name, suffix, parameters) CALL_##name,
enum call { VIA_CUDA_ALL_CALLS(NUMBER) CALLS };

enum needs {
	NEEDS_NOTHING = 0,
	NEEDS_INIT = 1,
	NEEDS_CONTEXT = 2,
	NEEDS_NO_KERNEL = 4,
	NEEDS_NO_CAPTURE = 8,
};

#define PROCEED (-1)

/* Begins every exported function: takes the lock until it returns, which may be at once. */
#define ENTER(name, needs)                                                                         \
	__attribute__((cleanup(call_leave))) int verdict = call_enter(CALL_##name, needs);         \
	if (verdict != PROCEED)                                                                    \
	return verdict

int call_enter(enum call call, unsigned needs);
void call_leave(const int *verdict);
/* Gives up the lock until the stall may have ended. */
void call_wait(void);
void call_forbid_kernel(void);
__attribute__((noreturn, format(printf, 1, 2))) void call_abort(const char *format, ...);
/* Zeroed. Aborts if there is no memory. */
void *call_allocate(size_t size);

/* device.c */

bool device_exists(int device);
size_t device_available(int device);

/* context.c */

/* The top of this thread's stack, or NULL. */
struct context *context_current(void);
bool context_capture_relaxed(void);

/* region.c */

int region_initialize(void);
/* At `start`, or at the lowest free device address if that is 0. NULL if there is no room. */
struct region *region_create(enum region_kind kind, via_cuda_address start, size_t size,
			     int device);
void region_destroy(struct region *region);
/* Makes the region's bytes those of another file. */
void region_back(const struct region *region, int file, off_t offset);
off_t region_offset(const struct region *region);
/* The one that holds the address, unless it is only reserved. */
struct region *region_find(via_cuda_address address);
/* The one of this kind that starts there. */
struct region *region_at(via_cuda_address start, enum region_kind kind);
bool region_overlaps(via_cuda_address start, size_t size);
/* False for NULL, which stands for pageable memory. */
bool region_on_device(const struct region *region);
/* Where the CPU finds these bytes, or NULL if a copy must not touch them all. */
char *region_bytes(via_cuda_address address, size_t size);

/* memory.c */

/* A pool's handle is the address of its device's entry. */
extern char memory_pools[MAX_DEVICES];

int memory_allocate(enum region_kind kind, via_cuda_address *address, size_t size);
void memory_free(struct region *region);

/* pointer.c */

/* Whether the pointer's attribute is set and has an effect. False for NULL. */
bool region_has_memops(const struct region *region);

/* share.c */

void share_withdraw(const struct region *region);

/* stream.c */

struct stream *stream_create(struct context *context, bool blocking);
void stream_destroy_all(const struct context *context);
/* Gives the stream that a handle names, once it may take work. NULL if there is none. */
struct stream *stream_use(void *handle);
void stream_land(const struct copy *copy);
/* Takes over `copy`. */
void stream_queue(struct stream *stream, struct copy *copy);
void stream_finish(struct stream *stream);
void stream_finish_all(const struct context *context);
/* Lands the default streams' copies that use the region. Returns whether other streams have any. */
bool stream_settle(const struct region *region);
