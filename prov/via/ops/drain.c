/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Orderly shutdown: injected data is delivered first, and peers are then told that we are going.
 * The wait for data has no deadline of its own, since the liveness check ends dead peers. Two
 * endpoints that each wait for the other to receive would deadlock, so each sends a PARTING record.
 * If the receiver of that record is closing too, its own PARTING says that it wants no more data.
 * If it stays open, it fetches the injects that the sender holds for it.
 */
#include "ops/drain.h"

#include <via/log.h>
#include <via/system.h>
#include <via/times.h>

#include "core/helper.h"
#include "core/progress.h"
#include "endpoint/device/hmem.h"
#include "ops/connection.h"
#include "ops/ep.h"
#include "ops/reply.h"

static bool is_injected(const struct via_request *request)
{
	return request->flags & FI_INJECT;
}

static bool holds(const struct via_requests *list,
		  bool (*wanted)(const struct via_request *request))
{
	for (const struct via_request *request = list->first; request; request = request->next)
		if (wanted(request))
			return true;
	return false;
}

static bool is_under_way(const struct via_peer *peer, enum via_channel channel)
{
	return via_net_undelivered(&peer->path, channel);
}

/*
 * Whether we are still only trying to connect to this peer. Until a connection is made, the program
 * has sent nothing that it could count on.
 */
static bool is_only_called(const struct via_peer *peer)
{
	return peer->ep->attributes.connected && peer->state == VIA_PEER_DIALLING &&
	       !via_ep_connection(peer->ep)->accepted;
}

/* Whether sends that succeeded have yet to reach a peer that still wants them. */
static bool is_owed_data(const struct via_peer *peer)
{
	return !is_only_called(peer) && !via_ops_peer(peer)->parting.takes_none &&
	       (via_ops_peer(peer)->credit.injects || via_hmem_lends(peer) ||
		holds(&peer->tx.backlog[VIA_CHANNEL_REQUEST], is_injected) ||
		is_under_way(peer, VIA_CHANNEL_REQUEST) || is_under_way(peer, VIA_CHANNEL_DATA));
}

bool via_peer_must_part(const struct via_peer *peer)
{
	const struct via_ops_peer *ops = via_ops_peer(peer);

	return ops->parting.ours || ops->credit.unfinished || peer->tx.revocable.first ||
	       ops->transfers.reads || holds(&ops->asked.requests, via_request_is_unfinished) ||
	       holds(&ops->transfers.finishing, via_request_is_unfinished) ||
	       holds(&peer->tx.backlog[VIA_CHANNEL_REQUEST], via_request_is_unfinished) ||
	       holds(&peer->tx.backlog[VIA_CHANNEL_DATA], via_request_is_unfinished);
}

void via_parting_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	(void)body;
	via_ops_peer(peer)->parting.theirs = true;
	via_ops_peer(peer)->parting.takes_none = !(rx->record.head.flags & VIA_RECORD_MORE);
}

void via_drain_note_end(struct via_peer *peer)
{
	if (via_peer_is_lost(peer) && !peer->ep->attributes.datagrams && is_owed_data(peer))
		via_ops_ep(peer->ep)->loss_error = peer->error;
}

void via_report_loss(struct via_strand *strand, struct via_binding *binding, int error,
		     const char *cause)
{
	struct via_request *request = via_request_new(strand);

	if (!request)
		return;
	request->entry = (struct fi_cq_tagged_entry){ .flags = FI_SEND };
	request->flags = VIA_OWN_COUNTER;
	request->counter = 0;
	request->binding = binding;
	via_fail(strand, request, error, cause);
}

/*
 * Prints that messages to the peer are abandoned. Only an exiting process gives up with data
 * undelivered, and it would never read an error completion.
 */
static void report_giving_up(const struct via_peer *peer)
{
	static const char cause[] = "this process is exiting with a failure or with operations "
				    "under way, and gives up on messages that it had sent";
	char text[VIA_REASON_MAX];

	if (peer->ep->state == VIA_EP_EXITING)
		via_alert(cause, via_peer_explain(peer, cause, text));
}

/*
 * Returns what is still due to the peer. It also asks the peer for acknowledgements and, in a long
 * wait, tells it that we are going.
 */
static enum via_debt debt_to(const struct via_drain *drain, struct via_peer *peer)
{
	struct via_ops_peer *ops = via_ops_peer(peer);
	bool draining;

	if (drain->saying_farewell) {
		if (!ops->parting.farewell && is_owed_data(peer))
			report_giving_up(peer);
		ops->parting.ours = ops->parting.farewell = true;
		/*
		 * A peer that still has not acknowledged our replies has already been waited for in
		 * vain, so we do not wait for it again.
		 */
		return via_net_farewell(&peer->path) && !is_under_way(peer, VIA_CHANNEL_REPLY)
			       ? VIA_DEBT_ANSWERS
			       : VIA_DEBT_NONE;
	}
	/* Most waits are one round trip, and end before we tell peers that we are parting. */
	if (drain->owing_ns > VIA_HELPER_TICK_NS && !ops->parting.ours &&
	    peer->state == VIA_PEER_OPEN) {
		unsigned flags = peer->ep->state == VIA_EP_OPEN ? VIA_RECORD_MORE : 0;

		ops->parting.ours = true;
		via_reply(peer,
			  &(struct via_record){ .head = via_head(VIA_RECORD_PARTING, flags, 0) },
			  NULL);
	}
	draining = via_net_draining(&peer->path);
	if (is_owed_data(peer))
		return VIA_DEBT_DATA;
	if (ops->replies.dones_owed || peer->tx.counts[VIA_CHANNEL_REPLY] ||
	    is_under_way(peer, VIA_CHANNEL_REPLY))
		return VIA_DEBT_ANSWERS;
	return draining || !via_tx_is_idle(peer) ? VIA_DEBT_COURTESY : VIA_DEBT_NONE;
}

/* A measure that falls as a peer takes what it is owed. */
static size_t work_left(const struct via_peer *peer)
{
	size_t messages = peer->tx.counts[VIA_CHANNEL_REQUEST] +
			  peer->tx.counts[VIA_CHANNEL_REPLY] + via_ops_peer(peer)->credit.injects;

	return messages * 2 * VIA_INJECT_MAX + via_path_unsent(&peer->path);
}

/* Polls while events keep coming. Returns whether they have stopped. */
static bool poll_until_quiet(struct via_strand *strand)
{
	uint64_t start_ns = via_now_ns(), now_ns = start_ns, event_ns = start_ns;

	for (bool first = true; now_ns - event_ns < VIA_WAKE_UP_NS; first = false) {
		unsigned events;

		/* Other threads may want the strand. */
		if (now_ns - start_ns > VIA_PROMPT_NS)
			return false;
		via_count_poll(strand);
		events = via_strand_poll(strand, first);
		now_ns = via_now_ns();
		if (events)
			event_ns = now_ns;
	}
	return true;
}

static enum via_debt look(struct via_drain *drain, struct via_strand *strand)
{
	enum via_debt debt = VIA_DEBT_NONE;

	via_for_each_ep(ep, strand) {
		via_for_each_peer(peer, ep) {
			enum via_debt owed;

			if (via_peer_has_ended(peer) || !drain->concerns(drain, peer))
				continue;
			owed = debt_to(drain, peer);
			debt = via_max(debt, owed);
			drain->left += owed + work_left(peer);
		}
		via_paths_flush(&ep->paths);
	}
	return debt;
}

void via_drain_visit(struct via_drain *drain, struct via_strand *strand)
{
	bool quiet = poll_until_quiet(strand);

	drain->debt = via_max(drain->debt, look(drain, strand));
	drain->idle = drain->idle && quiet && via_strand_arm(strand, &drain->watchlist);
}

static bool goes_on(struct via_drain *drain)
{
	uint64_t waited_ns = drain->waited.elapsed_ns;

	if (drain->left < drain->least_left) {
		drain->least_left = drain->left;
		drain->moved_ns = waited_ns;
	}
	if (drain->debt > VIA_DEBT_COURTESY)
		drain->owing_ns = waited_ns;
	if (drain->impatient && drain->saying_farewell)
		return false;
	/*
	 * A peer that makes no progress for so long is dead or stopped. We go on waiting only to
	 * deliver data, and not even for that if this rank is exiting with a failure: the launcher
	 * kills the rest of the job only once a rank has ended.
	 */
	if (waited_ns - drain->moved_ns > VIA_OUTAGE_NS)
		return drain->debt == VIA_DEBT_DATA && !drain->impatient;
	return drain->debt != VIA_DEBT_NONE && waited_ns - drain->owing_ns < VIA_SETTLE_NS;
}

static void wait_for_debts(struct via_drain *drain)
{
	drain->least_left = SIZE_MAX;
	drain->waited.read_ns = via_now_ns();
	for (;;) {
		drain->debt = VIA_DEBT_NONE;
		drain->left = 0;
		drain->idle = true;
		/*
		 * Limit the sleep, since another thread may poll and take the event that we await.
		 */
		via_watchlist_reset(&drain->watchlist, drain->waited.read_ns + VIA_HELPER_TICK_NS);
		drain->round(drain);
		if (!goes_on(drain))
			return;
		if (drain->idle)
			via_watchlist_sleep(&drain->watchlist);
		via_stopwatch_read(&drain->waited, via_now_ns(), VIA_HELPER_TICK_NS);
	}
}

void via_drain_run(struct via_drain *drain)
{
	via_watchlist_init(&drain->watchlist);
	wait_for_debts(drain);
	drain->saying_farewell = true;
	wait_for_debts(drain);
	via_watchlist_clear(&drain->watchlist);
}

struct closing {
	struct via_drain drain;
	struct via_ep *ep;
};

static bool concerns_closing(const struct via_drain *drain, const struct via_peer *peer)
{
	const struct via_ep *ep = via_container_of(drain, struct closing, drain)->ep;

	return peer->ep == ep &&
	       (ep->state != VIA_EP_OPEN || ep->attributes.connected || via_peer_must_part(peer));
}

static void visit_closing(struct via_drain *drain)
{
	struct via_strand *strand =
		via_enter_control(via_container_of(drain, struct closing, drain)->ep->home);

	via_drain_visit(drain, strand);
	via_leave_control(strand);
	/* The peer that we wait for may be another endpoint of this process. */
	via_helper_stand_in();
}

struct via_strand *via_ep_drain(struct via_ep *ep, struct via_strand *strand, struct via_cq *cq)
{
	struct closing closing = { { .round = visit_closing, .concerns = concerns_closing }, ep };

	if (!ep->peers.count)
		return strand;
	via_ops_ep(ep)->loss_error = 0;
	via_leave_control(strand);
	via_drain_run(&closing.drain);
	strand = via_enter_control(ep->home);
	if (via_ops_ep(ep)->loss_error && cq)
		via_report_loss(strand, &(struct via_binding){ .cq = cq },
				via_ops_ep(ep)->loss_error,
				"a peer was lost during fi_close, before it had all that was sent");
	return strand;
}
