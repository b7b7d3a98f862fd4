/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What lies in shared memory, and the message that points a peer at it. A change to any of this
 * needs a new VIA_SHM_VERSION. Everything here can be written by a peer, and is never trusted.
 */
#pragma once

#include <stdatomic.h>
#include <via/channel.h>
#include <via/tally.h>

#define VIA_SHM_MAGIC UINT32_C(0x73616976)

enum {
	VIA_SHM_VERSION = 7,
	VIA_SHM_NAME_MAX = 96,
	VIA_SHM_SLOTS = 256,
	VIA_SHM_INLINE_MAX = 56,
	VIA_SHM_RUN_MAX = VIA_SHM_INLINE_MAX + 1024, /* a record with a body of 1 KiB */
	/*
	 * The size of a ring's spare buffer. It is large because, with more ranks than cores, each
	 * further piece of a message must wait for the scheduler.
	 */
	VIA_SHM_SPARE_SIZE = 20 * 1024 - 6 * VIA_CACHE_LINE,
	VIA_SHM_BLOCK_SIZE = 68 * 1024,
	VIA_SHM_BLOCKS = 18,
	VIA_SHM_DOORBELLS = 64,
	VIA_SHM_METHOD_SHIFT = 5, /* a slot's method lies above its channel */
};

/* Where a piece lies that is too long for one slot. */
enum via_shm_method {
	VIA_METHOD_CACHED,   /* in the pool, by ordinary stores */
	VIA_METHOD_UNCACHED, /* in the pool, by stores that bypass the cache */
	VIA_METHOD_RUN,	     /* in this slot and those that follow, over their marks */
	VIA_METHOD_CMA,	     /* the slot holds an address in the writer's memory */
	VIA_METHOD_DEVICE, /* the slot holds an offset in the writer's device pool, and a length */
};

enum { VIA_POOL_METHODS = VIA_METHOD_UNCACHED + 1 };

/* One cache line. The mark is written last, and tells the reader that the rest is there. */
struct via_shm_slot {
	_Atomic uint64_t
		mark; /* number of the slot + 1: 32 bits; channel and method: 8; length: 24 */
	union {
		uint8_t bytes[VIA_SHM_INLINE_MAX];
		uint32_t place; /* of a longer piece: its offset in the pool, or VIA_SHM_IN_SPARE */
	};
};

struct via_shm_run {
	uint32_t offset; /* of its bytes, from the first slot of the ring */
	uint32_t slots;	 /* how many it takes, including its mark's slot and skipped ones */
};

/*
 * Locates a run: a piece whose bytes fill several consecutive slots. A run never wraps around the
 * ring. If it would, its mark stays in slot `number`, and its bytes begin in the ring's first slot.
 */
static inline struct via_shm_run via_shm_run_at(uint32_t number, size_t length)
{
	enum { MARK_SIZE = offsetof(struct via_shm_slot, bytes) };
	uint32_t index = number % VIA_SHM_SLOTS;
	uint32_t filled = (MARK_SIZE + length + VIA_CACHE_LINE - 1) / VIA_CACHE_LINE;

	if (index + filled > VIA_SHM_SLOTS)
		return (struct via_shm_run){ MARK_SIZE, VIA_SHM_SLOTS - index + filled };
	return (struct via_shm_run){ index * VIA_CACHE_LINE + MARK_SIZE, filled };
}

#define VIA_SHM_IN_SPARE UINT32_MAX

/*
 * The states of a transfer by cross-memory attach (see cma.c). The writer sets OFFERED, HELPING and
 * then HELPED or UNHELPED, and RECALLED. The reader makes all other changes.
 */
enum via_shm_cma_state {
	VIA_CMA_OFFERED,
	VIA_CMA_SHARED, /* the second half may be claimed */
	VIA_CMA_HELPING,
	VIA_CMA_HELPED,
	VIA_CMA_UNHELPED,
	VIA_CMA_RECALLED,
	VIA_CMA_TAKEN,
	VIA_CMA_DECLINED,
};

struct via_shm_cma {
	_Atomic uint32_t state;
	_Atomic uint32_t length; /* how many of the offered bytes the reader takes */
	_Atomic uint64_t to;	 /* where they go in the reader's memory */
};

/*
 * The values of a ring's `receipt`. The reader stores a receipt, which has the bit VIA_RING_MAPPED,
 * once it has mapped the ring. The writer writes nothing until then.
 */
enum { VIA_RING_OFFERED, VIA_RING_WITHDRAWN, VIA_RING_MAPPED };

/* One direction of a pair, in the writer's arena. All zeroes is a ring that has been closed. */
struct via_shm_ring {
	_Alignas(2 * VIA_CACHE_LINE) _Atomic uint32_t open;
	_Atomic uint32_t attended;     /* the reader polls this ring, and needs no doorbell */
	_Atomic uint32_t holds_header; /* it was closed with pieces in the pool still to be read */
	_Atomic uint32_t refuses_cma;
	_Atomic uint32_t
		read_costs[VIA_POOL_METHODS]; /* in ns per KiB, as the reader has timed them */
	_Atomic uint64_t receipt;
	_Alignas(2 * VIA_CACHE_LINE) _Atomic uint32_t taken;
	_Alignas(2 * VIA_CACHE_LINE) struct via_shm_cma transfer; /* one at a time */
	_Alignas(2 * VIA_CACHE_LINE) struct via_shm_slot slots[VIA_SHM_SLOTS];
	/*
	 * A buffer for one piece, which keeps this pair moving while other peers hold the whole
	 * pool. Until then it is untouched, and so takes no memory.
	 */
	uint8_t spare[VIA_SHM_SPARE_SIZE];
};

/*
 * Each endpoint has one header. It holds the doorbells that its peers ring, and the pool through
 * which the endpoint sends its longer pieces.
 */
struct via_shm_header {
	_Atomic uint64_t doorbells;
	_Atomic uint32_t asleep; /* whoever clears it sends a datagram to the wake socket */
	/*
	 * A reference count: the endpoint, and each closed ring that still has pieces in the pool.
	 * The last holder frees the header's pages.
	 */
	_Atomic uint32_t holders;
	struct via_shared_tally tallies[VIA_TALLY_KINDS];
	/* These seldom change, so peers keep their line in the cache. */
	/*
	 * A via_thread_location, which identifies the thread that last waited on this endpoint, and
	 * its CPU.
	 */
	_Alignas(2 * VIA_CACHE_LINE) _Atomic uint64_t location;
	_Atomic uint32_t crowded; /* a peer was waiting on that CPU too */
	/*
	 * The pool starts half a page into a page, since large buffers begin just after a page's
	 * start, and some CPUs copy four times slower to an address that is a few bytes further
	 * into its page than the source.
	 */
	_Alignas(2048) uint8_t pool[VIA_SHM_BLOCKS * VIA_SHM_BLOCK_SIZE];
};

/*
 * Where the kernel does not report who listens at the other end of a connection, we first send a
 * PROBE, which holds no secret. The peer's WELCOME shows its user, and only then do we send the
 * ASK, with our arena.
 */
enum via_shm_hello_kind {
	VIA_SHM_ASK,
	VIA_SHM_ANSWER,
	VIA_SHM_REFUSE,
	VIA_SHM_PROBE,
	VIA_SHM_WELCOME
};

/* An ASK or an ANSWER comes with the descriptor of the sender's arena. All up to `name` is the same
 * in any version. */
struct via_shm_hello {
	uint32_t magic;
	uint16_t version, kind;
	uint64_t ring;	  /* offsets in the sender's arena are never reused, so this names a pair */
	uint64_t answers; /* the asker's ring */
	char name[VIA_SHM_NAME_MAX];
	uint64_t process, header;
	uint32_t doorbell, greeting_size;
	uint8_t greeting[VIA_GREETING_MAX];
	uint64_t ticket; /* in an ASK: the addressee's */
	uint64_t proof;	 /* 0 without a key */
};

_Static_assert(sizeof(struct via_shm_slot) == VIA_CACHE_LINE, "a small message is one line");
_Static_assert(VIA_CHANNEL_COUNT <= 1 << VIA_SHM_METHOD_SHIFT,
	       "a channel leaves room for a method");
_Static_assert(sizeof(struct via_shm_ring) == 36 * 1024, "a ring is a whole number of pages");
_Static_assert(2 * VIA_RESERVE_MAX <= VIA_SHM_BLOCK_SIZE, "a block takes two full pieces");
