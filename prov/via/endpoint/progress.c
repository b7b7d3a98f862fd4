/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The poll. Shared memory is looked at every time. The clock and the sockets are too while there
 * are remote peers, and otherwise so rarely that they stay off the local fast path.
 */
#include "endpoint/progress.h"

#include <sched.h>
#include <via/system.h>

#include "endpoint/tx.h"

enum {
	POLLS_PER_CLOCK = 256,
	SKIPS_WHILE_BUSY = 16,
	/* Idle polls between yields: to find out whether the core is shared, and if it is. */
	YIELD_RARELY = 2048,
	YIELD_OFTEN = 2,
	CROWDING_MAX = 16,
};

#define SERVE_NS (200 * VIA_MICROSECOND)
#define SERVE_EAGERLY_NS (4 * VIA_MICROSECOND)
/* About as long as the application needs to take a window of messages. */
#define HELD_BACK_NS (500 * VIA_MICROSECOND)
#define REVIEW_NS (250 * VIA_MILLISECOND)
#define BACKOFF_MIN_NS (20 * VIA_MICROSECOND)
#define BACKOFF_MAX_NS (4 * VIA_MILLISECOND)
#define SOMEONE_RAN_NS (2 * VIA_MICROSECOND)

static VIA_NOINLINE unsigned poll_by_the_clock(struct via_ep *ep, bool thorough)
{
	unsigned events;

	if (ep->emit_due)
		via_remote_emit(ep);
	ep->now_ns = via_now_ns();
	ep->countdown =
		ep->remote_count || ep->unanswered_count ? SKIPS_WHILE_BUSY : POLLS_PER_CLOCK;
	ep->arrived_bytes = 0;
	events = via_link_poll(ep->link, ep->now_ns, thorough);
	/* After the arrivals, which may be the very answers that a timer waits for. */
	if (ep->now_ns >= via_xtp_deadline(ep->xtp)) {
		via_xtp_tick(ep->xtp, ep->now_ns);
		ep->emit_due = true;
	}
	if (events && !thorough && ep->now_ns < ep->serve_ns + SERVE_NS)
		return events;
	if (thorough || ep->now_ns >= ep->serve_ns) {
		if (ep->shm)
			events += via_shm_serve(ep->shm, ep->now_ns);
		ep->serve_ns =
			ep->now_ns +
			(ep->unanswered_count && !ep->datagrams ? SERVE_EAGERLY_NS : SERVE_NS);
	}
	if (!via_list_empty(&ep->held_back) && ep->now_ns >= ep->held_back_ns) {
		ep->held_back_ns = ep->now_ns + HELD_BACK_NS;
		via_grants_review(ep);
	}
	if (ep->now_ns >= ep->review_ns) {
		ep->review_ns = via_next_multiple(ep->now_ns, REVIEW_NS);
		ep->awake_ns += REVIEW_NS;
		via_peers_review(ep);
	}
	return events;
}

static void reroute(struct via_peer *peer)
{
	int error;

	via_shm_disconnect(peer->pair);
	peer->pair = NULL;
	error = via_remote_dial(peer);
	peer->rerouting = false;
	if (error)
		via_peer_end(peer, -error, "neither shared memory nor the network leads to it");
}

static unsigned serve_peer(struct via_peer *peer)
{
	uint64_t sent = peer->bytes_sent;

	if (via_unlikely(peer->rerouting))
		reroute(peer);
	if (via_unlikely(peer->ended)) {
		via_peer_destroy(peer);
		return 1;
	}
	if (via_tx_pump(peer) && (!peer->successor || via_peer_yield(peer)))
		via_list_remove(&peer->busy_node);
	return peer->bytes_sent != sent;
}

static VIA_NOINLINE unsigned serve_busy_peers(struct via_ep *ep)
{
	unsigned events = 0;

	via_list_for_each(peer, &ep->busy, struct via_peer, busy_node)
		events += serve_peer(peer);
	return events;
}

VIA_INLINE unsigned poll_ep(struct via_ep *ep, bool thorough)
{
	unsigned events = 0;

	ep->polls++;
	ep->polling = true;
	if (ep->shm)
		events = via_shm_poll(ep->shm);
	if (via_unlikely(!--ep->countdown || thorough || (ep->remote_count && !events)))
		events += poll_by_the_clock(ep, thorough);
	if (!via_list_empty(&ep->busy))
		events += serve_busy_peers(ep);
	ep->polling = false;
	via_ep_flush(ep);
	return events;
}

VIA_NOINLINE void via_run_tasks(struct via_strand *strand)
{
	while (!via_list_empty(&strand->tasks)) {
		struct via_task *task = via_container_of(strand->tasks.next, struct via_task, node);

		via_list_remove(&task->node);
		task->run(strand, task);
	}
}

unsigned via_strand_poll(struct via_strand *strand, bool thorough)
{
	unsigned events = 0;

	atomic_store_explicit(&strand->unflushed_ns, 0, memory_order_relaxed);
	/* No endpoint leaves the list during a poll, so the next one need not be kept. */
	for (struct via_list *node = strand->eps.next; node != &strand->eps; node = node->next)
		events += poll_ep(via_container_of(node, struct via_ep, strand_node), thorough);
	events += via_fold_tallies(strand);
	if (via_unlikely(!via_list_empty(&strand->tasks))) {
		via_run_tasks(strand);
		events++;
	}
	if (events)
		strand->backoff_ns = 0;
	return events;
}

static bool arm_ep(struct via_ep *ep, struct via_watchlist *watchlist, uint64_t now_ns)
{
	struct pollfd fds[VIA_SHM_FDS_MAX + VIA_LINK_FDS_MAX];
	int local = ep->shm ? via_shm_arm(ep->shm, fds, now_ns, &watchlist->deadline_ns) : 0;
	int remote = local < 0 ? local : via_link_arm(ep->link, fds + local);

	if (remote < 0 || ep->emit_due)
		return false;
	for (int i = 0; i < local + remote; i++)
		via_watchlist_add(watchlist, fds[i].fd);
	via_watchlist_limit(watchlist, via_xtp_deadline(ep->xtp));
	if (ep->peer_count || ep->connection)
		via_watchlist_limit(watchlist, ep->review_ns);
	if (!via_list_empty(&ep->held_back))
		via_watchlist_limit(watchlist, now_ns + BACKOFF_MAX_NS);
	/* No descriptor tells that a ring has room again. */
	via_list_for_each(peer, &ep->busy, struct via_peer, busy_node)
		if ((peer->pair && peer->answered) || peer->ended)
			via_watchlist_limit(watchlist, now_ns + ep->strand->backoff_ns);
	return true;
}

bool via_strand_arm(struct via_strand *strand, struct via_watchlist *watchlist)
{
	uint64_t now_ns = via_now_ns();
	bool idle = true;

	strand->backoff_ns = via_min(strand->backoff_ns * 3 / 2 + BACKOFF_MIN_NS, BACKOFF_MAX_NS);
	via_list_for_each(ep, &strand->eps, struct via_ep, strand_node)
		idle &= arm_ep(ep, watchlist, now_ns);
	if (!via_list_empty(&strand->domain->tallied))
		via_regions_arm(strand->domain);
	return !via_fold_tallies(strand) && idle && via_list_empty(&strand->tasks);
}

/* A yield that takes time shows that another thread wants this core. */
VIA_NOINLINE void via_leave_and_yield(struct via_strand *strand)
{
	static _Thread_local unsigned crowding;
	uint64_t start_ns;

	strand->idle_polls = 1;
	strand->yield_after = crowding ? YIELD_OFTEN : YIELD_RARELY;
	via_leave(strand);
	start_ns = via_now_ns();
	sched_yield();
	if (via_now_ns() - start_ns > SOMEONE_RAN_NS)
		crowding = via_min(crowding + CROWDING_MAX / 4, CROWDING_MAX);
	else if (crowding)
		crowding--;
}
