/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A strand is the unit of locking and of progress: the endpoints, completion queues and counters
 * that are bound to one another. Under FI_THREAD_DOMAIN a whole domain is one strand, which data
 * calls enter with no atomic instruction; the helper and control calls pay for both sides.
 * Otherwise each object starts with a strand of its own, and binding merges them.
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

/* An endpoint, as far as its strand knows it. */
struct via_poller {
	struct via_list node;
	struct via_strand *strand; /* NULL until it is enabled; changes when strands merge */
};

/* Who else may want a poller's core. */
struct via_company {
	struct via_seat seat; /* ours, which the look shows to local peers */
	enum via_yield mode;
	bool rivals; /* some peer is on our CPU, or may be */
	bool threaded;
	size_t peer_count, local_count;
};

/* The layer above gives these four, which go over all of a strand's pollers. */
typedef unsigned via_poll_function(struct via_strand *strand, bool thorough);
typedef bool via_arm_function(struct via_strand *strand, struct via_watchlist *watchlist);
typedef void via_look_function(struct via_strand *strand, struct via_company *company);
/* Adds to the idle period's watches, and returns for how many polls they may stand in, or 0. */
typedef uint32_t via_watch_function(struct via_strand *strand);

struct via_strand_ops {
	via_poll_function *poll;
	via_arm_function *arm;
	via_look_function *look;
	via_watch_function *watch;
};

struct via_strand {
	_Alignas(VIA_CACHE_LINE) bool biased;
	atomic_bool inside;   /* the application is in a data call; only if biased */
	atomic_bool claimed;  /* another may be, so a data call must take the mutex */
	atomic_bool due;      /* a tick has passed: the next poll does the chores */
	atomic_bool reminded; /* the helper will look at `unflushed_ns` soon */
	bool automatic;	      /* FI_PROGRESS_AUTO */
	_Atomic uint32_t polls;
	uint32_t idle_polls, yield_after;
	_Atomic uint64_t
		unflushed_ns; /* when posts left work that no call may come to finish, or 0 */
	struct via_request *spare_requests;
	size_t spare_count;
	struct via_list pollers, tasks, tallies;
	struct via_strand_ops ops;
	struct via_idle_period idle_period;

	pthread_mutex_t mutex;
	struct via_strand *_Atomic merged_into; /* set once, under the mutex */
	atomic_size_t users;
	_Atomic uint32_t sleepers;
	_Atomic uint32_t polls_at_handover; /* the application went to sleep on a descriptor here */
	uint32_t polls_seen;		    /* by the helper */
	_Atomic uint8_t needless_reminders; /* in a row */
	bool attended;			    /* it is on the helper's list */
	atomic_bool undisturbed; /* nobody has entered since the helper prepared `rest` */
	struct via_rest {
		uint64_t round, until_ns;
		size_t first_fd, fd_count; /* in that round's watchlist */
	} rest;
	uint64_t tallied; /* accesses by peers since our own last one, or the last respite */
	unsigned respite_polls;
	bool in_respite; /* polls leave the tallies alone; see via_tallies_give_respite */
	unsigned naps;	 /* preparations for sleep since the last event */
	/* Deferred work names its counter by number, since that may close before the work ends. */
	struct via_table counters;
	uint64_t last_counter_number;
	struct via_list domain_node, helper_node;
	struct via_spares spares; /* for requests and their copies */
};

struct via_strand *via_strand_lock(struct via_strand *strand);
void via_strand_reclaim(struct via_strand *strand);

/* The way in that makes no call. After a failure, one of the next two must follow. */
VIA_INLINE bool via_enter_biased(struct via_strand *strand)
{
	if (via_unlikely(!strand->biased))
		return false;
	atomic_store_explicit(&strand->inside, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	return via_likely(!atomic_load_explicit(&strand->claimed, memory_order_acquire));
}

/* As via_enter, for a caller that leaves no work for a poll, so that an idle period may go on. */
VIA_INLINE struct via_strand *via_enter_quietly(struct via_strand *strand)
{
	if (via_unlikely(!strand->biased))
		return via_strand_lock(strand);
	if (!via_enter_biased(strand))
		via_strand_reclaim(strand);
	return strand;
}

/* Returns the strand to leave, which is another if this one was merged. */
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

/* For calls that fi_domain(3) lets any thread make while another transfers data. */
struct via_strand *via_enter_control(struct via_strand *strand);

static inline void via_leave_control(struct via_strand *strand)
{
	pthread_mutex_unlock(&strand->mutex);
}

/* As via_strand_claim, but waits so long for a call to end. */
bool via_strand_seize(struct via_strand *strand, uint64_t patience_ns);
/* The helper's way in, which never waits for the application. */
bool via_strand_claim(struct via_strand *strand);
void via_strand_unclaim(struct via_strand *strand);

struct via_strand *via_strand_create(const struct via_strand_ops *ops, bool biased, bool automatic);
struct via_strand *via_strand_hold(struct via_strand *strand);
/* The caller holds no lock but, for a strand of a domain, the domain's. */
void via_strand_release(struct via_strand *strand);
void via_strand_merge(struct via_strand *into, struct via_strand *from);

static inline void via_task_defer(struct via_strand *strand, struct via_task *task)
{
	if (via_list_empty(&task->node))
		via_list_append(&strand->tasks, &task->node);
}
