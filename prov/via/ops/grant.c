/* SPDX-License-Identifier: BSD-2-Clause */
/* The receiver's side of flow control: who gets credit, and how much. */
#include <via/log.h>

#include "ops/flow.h"
#include "ops/reply.h"
#include "ops/unexpected.h"

/*
 * What the peers' windows have above VIA_WINDOW_MIN comes out of one pool for each endpoint. The
 * largest window keeps a 25 Gbit/s link busy for 2.5 ms.
 */
#define POOL_MAX (64 * VIA_MIB)
#define WINDOW_MAX (8 * VIA_MIB)

/* Five seconds: a program that polls for so long and takes no message may be stuck. */
enum { STALLED_REVIEWS_MAX = 20 };

static struct via_grant *grant_of(const struct via_peer *peer)
{
	return &via_ops_peer(peer)->grant;
}

static bool is_held_back(const struct via_peer *peer)
{
	return !via_list_empty(&grant_of(peer)->node);
}

void via_grant_init(struct via_peer *peer)
{
	struct via_grant *grant = grant_of(peer);

	*grant = (struct via_grant){ .until_review = VIA_WINDOW_MIN / 2, .window = VIA_WINDOW_MIN };
	via_list_init(&grant->node);
}

void via_grant_clear(struct via_peer *peer)
{
	via_list_remove(&grant_of(peer)->node);
	via_ops_ep(peer->ep)->grants.promised -= grant_of(peer)->window - VIA_WINDOW_MIN;
}

static void tell(struct via_peer *peer, enum via_flow flow, uint32_t amount)
{
	via_reply(peer,
		  &(struct via_record){ { .type = VIA_RECORD_CREDIT }, .credit = { amount, flow } },
		  NULL);
}

static int64_t credit_of(const struct via_grant *grant)
{
	return grant->until_review + grant->window / 2;
}

/* Resizes the peer's window and refills its credit. Returns whether any credit was sent. */
static bool top_up(struct via_peer *peer)
{
	struct via_ops_ep *ep = via_ops_ep(peer->ep);
	struct via_grant *grant = grant_of(peer);
	size_t pool = via_min(POOL_MAX, ep->receives->settings->unexpected_data), share;
	int64_t credit = credit_of(grant);

	ep->grants.promised -= grant->window - VIA_WINDOW_MIN;
	share = via_min(via_min(pool / ep->ep.peers.count, WINDOW_MAX),
			pool - via_min(pool, ep->grants.promised));
	grant->window = (int64_t)via_max(VIA_WINDOW_MIN + share, credit > 0 ? credit : 0);
	ep->grants.promised += grant->window - VIA_WINDOW_MIN;
	grant->until_review = grant->window - grant->window / 2;
	if (grant->window > credit)
		tell(peer, VIA_FLOW_EAGER, grant->window - credit);
	return grant->window > credit;
}

VIA_NOINLINE void via_grant_review(struct via_peer *peer)
{
	struct via_receive_queue *receives = via_ops_ep(peer->ep)->receives;

	if (credit_of(grant_of(peer)) <= -(int64_t)VIA_EAGER_MAX) {
		via_violation(peer, "it sent messages without credit");
	} else if (is_held_back(peer)) {
		return;
	} else if (receives->data < receives->settings->unexpected_data ||
		   peer->ep->attributes.datagrams) {
		top_up(peer);
	} else {
		via_list_append(&receives->held_back, &grant_of(peer)->node);
		tell(peer, VIA_FLOW_HELD, 0);
	}
}

void via_grant_widen(struct via_peer *peer, size_t length)
{
	if (length <= VIA_STREAMED_EAGER_MAX && via_path_has_circuit(&peer->path) &&
	    credit_of(grant_of(peer)) < (int64_t)length)
		via_grant_review(peer);
}

/* Credit resumes only when a quarter of the room is free, so that the flow does not flap. */
void via_grants_resume(struct via_receive_queue *receives)
{
	if (receives->data > receives->settings->unexpected_data / 4 * 3)
		return;
	via_list_for_each(held, &receives->held_back, struct via_ops_peer, grant.node) {
		via_list_remove(&held->grant.node);
		if (via_peer_has_ended(&held->peer))
			continue;
		if (!top_up(&held->peer))
			tell(&held->peer, VIA_FLOW_EAGER, 0);
		via_paths_flush(&held->peer.ep->paths);
	}
}

/*
 * Whether the program is looking for completions: it has polled since the last review, or it sleeps
 * on a descriptor while the helper thread polls in its place.
 */
static bool program_looks(const struct via_ep *ep)
{
	const struct via_strand *strand = ep->poller.strand;
	uint32_t polls = strand->polls;

	return polls != via_ops_ep(ep)->grants.polls_seen ||
	       (polls && polls == strand->polls_at_handover);
}

/*
 * Our program takes no messages, so the job may hang. Warns the user if our queue overflows, and
 * tells the peers that get no credit, so that those that are blocked can warn too.
 */
static void report_waiting(struct via_ep *ep)
{
	static const char cause[] =
		"the messages that wait for a receive have filled their memory, "
		"and no more are taken in; if the job hangs, raise "
		"FI_VIA_MESSAGE_MEMORY";

	if (via_ops_ep(ep)->receives->overflowing)
		via_alert(cause, cause);
	/* Skip a peer that has replies queued, so that these notices do not pile up unread. */
	via_for_each_peer(peer, ep)
		if (is_held_back(peer) && !via_peer_has_ended(peer) &&
		    !peer->tx.counts[VIA_CHANNEL_REPLY])
			tell(peer, VIA_FLOW_WAITING, 0);
}

static bool some_peer_is_parting(struct via_ep *ep)
{
	via_for_each_peer(peer, ep)
		if (via_ops_peer(peer)->parting.theirs)
			return true;
	return false;
}

void via_grants_review(struct via_ep *ep)
{
	struct via_receive_queue *receives = via_ops_ep(ep)->receives;
	struct via_grants *grants = &via_ops_ep(ep)->grants;
	bool taking = receives->taken != grants->taken_seen || !receives->count;

	if (taking)
		receives->overflowing = false;
	if (some_peer_is_parting(ep))
		via_unexpected_fetch_early(ep);
	grants->stalled_reviews = !taking && program_looks(ep) ? grants->stalled_reviews + 1 : 0;
	grants->taken_seen = receives->taken;
	grants->polls_seen = ep->poller.strand->polls;
	if (grants->stalled_reviews == STALLED_REVIEWS_MAX) {
		grants->stalled_reviews = 0;
		report_waiting(ep);
	}
}
