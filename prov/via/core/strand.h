/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A strand is the unit of locking and of progress: the endpoints, completion queues and counters
 * that are bound to one another. To enter a strand is to take its lock.
 *
 * Under FI_THREAD_DOMAIN a whole domain is one strand, and its lock is biased towards the
 * application: data calls enter with no atomic read-modify-write and no fence. The helper thread
 * and control calls make up for that with a membarrier system call. Under other threading models
 * each object starts with a strand of its own, and binding two objects merges their strands.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <via/list.h>
#include <via/settings.h>
#include <via/spares.h>
#include <via/system.h>
#include <via/table.h>

#include "core/idle_period.h"

struct via_request;
struct via_strand;
struct via_watchlist;

/* Work that cannot be done from inside a path's callback. */
struct via_task {
	struct via_list node;
	void (*run)(struct via_strand *strand, struct via_task *task);
};

/* The part of an endpoint by which its strand lists and polls it. */
struct via_poller {
	struct via_list node;
	struct via_strand *strand; /* NULL until it is enabled; changes when strands merge */
};

/* What yield.c needs to know to decide whether a polling thread should give up its CPU. */
struct via_cpu_contention {
	struct via_thread_location location; /* our thread and CPU, published to local peers */
	enum via_yield mode;
	bool contended; /* some peer is on our CPU, or may be */
	bool threaded;
	size_t peer_count, local_count;
};

/* The endpoint layer supplies these four functions. Each covers all of a strand's pollers. */
typedef unsigned via_poll_function(struct via_strand *strand, bool thorough);
typedef bool via_arm_function(struct via_strand *strand, struct via_watchlist *watchlist);
typedef void via_contention_function(struct via_strand *strand,
				     struct via_cpu_contention *contention);
/*
 * Adds the words to watch during an idle period. Returns how many quick polls may replace full
 * ones, or 0 if no idle period may begin.
 */
typedef uint32_t via_watch_function(struct via_strand *strand);

struct via_strand_ops {
	via_poll_function *poll;
	via_arm_function *arm;
	via_contention_function *assess;
	via_watch_function *watch;
};

struct via_strand {
	_Alignas(VIA_CACHE_LINE) bool biased;
	atomic_bool inside;   /* the application is in a data call; only if biased */
	atomic_bool claimed;  /* another thread may be inside: data calls take the mutex */
	atomic_bool due;      /* the next poll must be a thorough one */
	atomic_bool reminded; /* the helper will look at `unflushed_ns` soon */
	bool automatic;	      /* FI_PROGRESS_AUTO */
	_Atomic uint32_t polls;
	uint32_t idle_polls, yield_after;
	/* When a post left work for the next poll, which may never come; otherwise 0. */
	_Atomic uint64_t unflushed_ns;
	struct via_request *spare_requests;
	size_t spare_count;
	struct via_list pollers, tasks, tallies;
	struct via_strand_ops ops;
	struct via_idle_period idle_period;

	pthread_mutex_t mutex;
	struct via_strand *_Atomic merged_into; /* set once, under the mutex */
	atomic_size_t users;
	_Atomic uint32_t sleepers;
	/* The value of `polls` at the latest via_helper_hand_over. */
	_Atomic uint32_t polls_at_handover;
	uint32_t polls_seen; /* `polls` at the helper's latest visit */
	/* Consecutive reminders that found no overdue work. */
	_Atomic uint8_t needless_reminders;
	bool attended;		 /* it is on the helper's list */
	bool helper_visits;	 /* the helper may hold the mutex; a forked child reads this */
	atomic_bool undisturbed; /* nobody has entered since the helper prepared `rest` */
	struct via_rest {
		uint64_t round, until_ns;
		size_t first_fd, fd_count; /* in that round's watchlist */
	} rest;
	/*
	 * Peers' accesses that were counted since our own latest access, or since the latest
	 * holdoff.
	 */
	uint64_t tallied;
	unsigned holdoff_polls;
	bool in_holdoff; /* polls leave the tallies alone; see via_tallies_hold_off */
	unsigned naps;	 /* preparations for sleep since the last event */
	/* Deferred work names its counter by number, since that may close before the work ends. */
	struct via_table counters;
	uint64_t last_counter_number;
	struct via_list domain_node, helper_node;
	struct via_spares spares; /* for requests and their copies */
};

struct via_strand *via_strand_lock(struct via_strand *strand);
void via_strand_reclaim(struct via_strand *strand);

/*
 * Enters a biased strand without calling any function. If this fails, the caller must go on to
 * via_enter_quietly or via_enter.
 */
VIA_INLINE bool via_enter_biased(struct via_strand *strand)
{
	if (via_unlikely(!strand->biased))
		return false;
	atomic_store_explicit(&strand->inside, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	return via_likely(!atomic_load_explicit(&strand->claimed, memory_order_acquire));
}

/* Like via_enter, but does not end an idle period. The caller must leave no work for a poll. */
VIA_INLINE struct via_strand *via_enter_quietly(struct via_strand *strand)
{
	if (via_unlikely(!strand->biased))
		return via_strand_lock(strand);
	if (!via_enter_biased(strand))
		via_strand_reclaim(strand);
	return strand;
}

/*
 * Enters the strand for a data call. Returns the strand that the caller must leave, which is a
 * different one if `strand` has been merged.
 */
VIA_INLINE struct via_strand *via_enter(struct via_strand *strand)
{
	strand = via_enter_quietly(strand);
	via_idle_period_end(&strand->idle_period);
	return strand;
}

VIA_INLINE void via_leave_biased(struct via_strand *strand)
{
	atomic_store_explicit(&strand->inside, false, memory_order_release);
}

VIA_INLINE void via_leave(struct via_strand *strand)
{
	if (via_likely(strand->biased))
		via_leave_biased(strand);
	else
		pthread_mutex_unlock(&strand->mutex);
}

/*
 * Enters the strand for a control call, which fi_domain(3) lets any thread make while another
 * thread transfers data.
 */
struct via_strand *via_enter_control(struct via_strand *strand);

static inline void via_leave_control(struct via_strand *strand)
{
	pthread_mutex_unlock(&strand->mutex);
}

/* Like via_strand_claim, but waits up to `patience_ns` for the application to leave. */
bool via_strand_seize(struct via_strand *strand, uint64_t patience_ns);
/* Enters the strand for the helper thread. Returns false at once if the application is inside. */
bool via_strand_claim(struct via_strand *strand);
void via_strand_unclaim(struct via_strand *strand);

struct via_strand *via_strand_create(const struct via_strand_ops *ops, bool biased, bool automatic);
struct via_strand *via_strand_hold(struct via_strand *strand);
/* The caller must hold no lock, except the domain's mutex if the strand belongs to a domain. */
void via_strand_release(struct via_strand *strand);
void via_strand_merge(struct via_strand *into, struct via_strand *from);

static inline void via_task_defer(struct via_strand *strand, struct via_task *task)
{
	if (via_list_empty(&task->node))
		via_list_append(&strand->tasks, &task->node);
}
