/* SPDX-License-Identifier: BSD-2-Clause */
/* Polls each endpoint of a strand: its paths, its timers and its busy peers. */
#include <via/system.h>

#include "core/progress.h"
#include "endpoint/peer.h"

static void review(struct via_timer *timer, uint64_t now_ns)
{
	struct via_ep *ep = via_container_of(timer, struct via_ep, timers.review);

	via_timer_set(&ep->timers.heap, timer, via_next_multiple(now_ns, VIA_REVIEW_NS));
	via_peers_review(ep);
	ep->ops->review(ep, now_ns);
}

static void ring_alarm(struct via_timer *timer, uint64_t now_ns)
{
	struct via_ep *ep = via_container_of(timer, struct via_ep, timers.alarm);

	(void)now_ns;
	ep->ops->alarm(ep);
}

void via_timers_init(struct via_timers *timers)
{
	*timers = (struct via_timers){ .review.expired = review, .alarm.expired = ring_alarm };
	via_timer_set(&timers->heap, &timers->review, 0);
}

void via_ep_set_alarm(struct via_ep *ep, uint64_t when_ns)
{
	via_timer_hasten(&ep->timers.heap, &ep->timers.alarm, when_ns);
}

static VIA_NOINLINE unsigned poll_by_the_clock(struct via_ep *ep, bool thorough)
{
	unsigned events = via_paths_poll_by_the_clock(&ep->paths, thorough);

	/* The review is always set, so the heap is never empty. */
	if (via_unlikely(ep->paths.now_ns >= ep->timers.heap.first->due_ns))
		via_timers_run(&ep->timers.heap, ep->paths.now_ns);
	return events;
}

VIA_INLINE unsigned poll_ep(struct via_strand *strand, struct via_ep *ep, bool thorough)
{
	unsigned events = via_paths_begin_poll(&ep->paths);

	if (via_unlikely(ep->awaits_memory))
		events += ep->ops->poll_memory(ep);
	if (via_unlikely(via_paths_need_clock(&ep->paths, strand, events) || thorough))
		events += poll_by_the_clock(ep, thorough);
	if (!via_list_empty(&ep->peers.busy))
		events += via_peers_serve(ep);
	via_paths_end_poll(&ep->paths);
	return events;
}

static unsigned poll_all(struct via_strand *strand, bool thorough)
{
	unsigned events = 0;

	via_poll_begin(strand);
	/* No endpoint leaves the list during a poll, so the loop need not save the next node. */
	for (struct via_list *node = strand->pollers.next; node != &strand->pollers;
	     node = node->next)
		events += poll_ep(strand, via_container_of(node, struct via_ep, poller.node),
				  thorough);
	return via_poll_end(strand, events);
}

/*
 * How long to sleep while waiting for something that no descriptor signals. The first nap is the
 * shortest that the kernel gives, and each further one doubles.
 */
static uint64_t nap_ns(const struct via_strand *strand)
{
	return via_backoff_ns(VIA_WAKE_UP_NS / 2, strand->naps, VIA_SCHEDULER_TICK_NS);
}

static bool arm_ep(struct via_ep *ep, struct via_watchlist *watchlist, uint64_t now_ns)
{
	if (!via_paths_arm(&ep->paths, watchlist, now_ns) ||
	    (ep->awaits_memory && !ep->ops->arm_memory(ep, watchlist, now_ns)))
		return false;
	if (ep->peers.count || (via_fd_losses() && !ep->peers.severed))
		via_watchlist_limit(watchlist, ep->timers.review.due_ns);
	else
		ep->ops->review(ep, now_ns);
	if (via_timer_is_set(&ep->timers.alarm))
		via_watchlist_limit(watchlist, via_max(ep->timers.alarm.due_ns,
						       now_ns + VIA_SCHEDULER_TICK_NS));
	via_list_for_each(peer, &ep->peers.busy, struct via_peer, busy_node)
		if (via_peer_has_ended(peer) ||
		    (peer->state == VIA_PEER_OPEN && via_peer_hides_room(peer)))
			via_watchlist_limit(watchlist, now_ns + nap_ns(ep->poller.strand));
	return true;
}

static bool arm_all(struct via_strand *strand, struct via_watchlist *watchlist)
{
	uint64_t now_ns = via_now_ns();
	bool idle = true;

	via_for_each_ep(ep, strand)
		idle &= arm_ep(ep, watchlist, now_ns);
	return idle;
}

static void assess_all(struct via_strand *strand, struct via_cpu_contention *contention)
{
	contention->mode = VIA_YIELD_AUTO;
	via_for_each_ep(ep, strand) {
		contention->mode = ep->domain->settings.yield;
		contention->threaded = !ep->domain->only_strand;
		contention->peer_count += ep->peers.count;
		via_paths_assess_contention(&ep->paths, contention);
	}
}

static uint32_t watch_all(struct via_strand *strand)
{
	uint32_t polls = UINT32_MAX;

	via_for_each_ep(ep, strand) {
		if (!via_list_empty(&ep->peers.busy) || ep->awaits_memory)
			return 0;
		polls = via_min(polls,
				via_paths_watch_idle(&ep->paths, &strand->idle_period.watches));
	}
	return polls;
}

const struct via_strand_ops via_eps_ops = { poll_all, arm_all, assess_all, watch_all };
