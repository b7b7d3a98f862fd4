/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's side of flow control. Beyond the limit on the count of messages, it keeps no more
 * RTSs: it has the sender walk through them whenever a receive might match one. In a pass, only
 * receives that were posted before the first RTS was skipped may match, which keeps the order.
 */
#include "ops/flow.h"
#include "ops/reply.h"

/* Windows beyond the least come out of one pool; the largest fills 25 Gbit/s for 2.5 ms. */
#define POOL_MAX (64 * VIA_MIB)
#define WINDOW_MAX (8 * VIA_MIB)
/* Between looks at peers that are held back: about the time that a window of messages takes. */
#define LOOK_NS (500 * VIA_MICROSECOND)
/* A receiver that has taken nothing for so long is waiting, and not merely slow. */
#define WAITING_NS (250 * VIA_MILLISECOND)

/* Messages of either kind that any peer may leave with us, so that one flood does not make all
 * others scan. */
enum { FAIR_SHARE = 512 };

static struct via_grant *grant_of(const struct via_peer *peer)
{
	return &via_ops_peer(peer)->grant;
}

void via_grants_init(struct via_ep *ep)
{
	via_list_init(&via_ops_ep(ep)->grants.held_back);
}

void via_grant_init(struct via_peer *peer)
{
	struct via_grant *grant = grant_of(peer);

	*grant = (struct via_grant){ .until_review = VIA_WINDOW_MIN / 2, .window = VIA_WINDOW_MIN };
	via_list_init(&grant->node);
}

static void set_flow(struct via_peer *peer, enum via_flow flow, int64_t credit)
{
	struct via_grant *grant = grant_of(peer);
	struct via_ep *ep = peer->ep;

	if (grant->flow == VIA_FLOW_SCAN)
		via_scouts_forget(peer, VIA_ANY_RTS);
	if (grant->flow == VIA_FLOW_EAGER) {
		grant->eager_left = credit + (int64_t)VIA_EAGER_MAX;
		grant->served_ns = ep->paths.now_ns;
		via_list_append(&via_ops_ep(ep)->grants.held_back, &grant->node);
		via_ep_set_alarm(ep, ep->paths.now_ns + LOOK_NS);
	}
	/* A message may overdraw, a successor is a user too, and a claim needs room for one. */
	if (flow == VIA_FLOW_SCAN)
		grant->most_kept =
			peer->sender->users + (credit > 0 ? credit / VIA_MESSAGE_COST : 0) + 3;
	grant->flow = flow;
	grant->pass += flow == VIA_FLOW_SCAN;
	if (flow == VIA_FLOW_EAGER) {
		via_list_remove(&grant->node);
		via_scouts_retire(ep->poller.strand, via_ops_ep(ep)->receives);
	}
}

void via_grant_clear(struct via_peer *peer)
{
	if (grant_of(peer)->flow != VIA_FLOW_EAGER)
		set_flow(peer, VIA_FLOW_EAGER, 0);
	via_ops_ep(peer->ep)->grants.promised -= grant_of(peer)->window - VIA_WINDOW_MIN;
}

/* A limit that was reached holds until a quarter is free, so that the flow does not flap. */
static bool is_full(size_t used, size_t limit, bool was_full)
{
	return used >= limit - (was_full ? limit / 4 : 0);
}

static enum via_flow choose_flow(const struct via_peer *peer)
{
	const struct via_receive_queue *receives = via_ops_ep(peer->ep)->receives;
	enum via_flow flow = grant_of(peer)->flow;

	/* Datagrams beyond the limits are dropped. */
	if (peer->ep->attributes.datagrams)
		return VIA_FLOW_EAGER;
	if (is_full(receives->count, receives->settings->unexpected_count, flow == VIA_FLOW_SCAN))
		return peer->sender->users > FAIR_SHARE ? VIA_FLOW_SCAN : VIA_FLOW_RENDEZVOUS;
	return is_full(receives->data, receives->settings->unexpected_data, flow != VIA_FLOW_EAGER)
		       ? VIA_FLOW_RENDEZVOUS
		       : VIA_FLOW_EAGER;
}

/* Returns how much credit that adds. */
static uint32_t top_up(struct via_peer *peer, int64_t credit)
{
	const struct via_settings *settings = via_ops_ep(peer->ep)->receives->settings;
	size_t pool = via_min(via_min(POOL_MAX, settings->unexpected_data),
			      via_min(settings->unexpected_count, POOL_MAX) * VIA_MESSAGE_COST);
	struct via_grant *grant = grant_of(peer);
	struct via_ep *ep = peer->ep;

	via_ops_ep(ep)->grants.promised -= grant->window - VIA_WINDOW_MIN;
	grant->window = VIA_WINDOW_MIN;
	if (grant->flow == VIA_FLOW_EAGER)
		grant->window += via_min(via_min(pool / ep->peers.count, WINDOW_MAX),
					 pool - via_min(pool, via_ops_ep(ep)->grants.promised));
	if (grant->window < credit)
		grant->window = credit;
	via_ops_ep(ep)->grants.promised += grant->window - VIA_WINDOW_MIN;
	grant->until_review = grant->window - grant->window / 2;
	return grant->window - credit;
}

static int64_t credit_of(const struct via_grant *grant)
{
	return grant->until_review + grant->window / 2;
}

static void tell(struct via_peer *peer, bool tops_up, unsigned flags, uint64_t claimed)
{
	struct via_grant *grant = grant_of(peer);
	struct via_credit_record credit = { .amount = tops_up ? top_up(peer, credit_of(grant)) : 0,
					    .flow = grant->flow,
					    .flags = flags,
					    .rewind_to = grant->first_skipped,
					    .claimed = claimed };

	if (flags & VIA_CREDIT_REWIND) {
		grant->rewound = ++grant->pass;
		grant->ignoring = true;
		grant->skipping = false;
	}
	credit.pass = grant->pass;
	via_reply(peer, &(struct via_record){ { .type = VIA_RECORD_CREDIT }, .credit = credit },
		  NULL);
}

/* The lists of those who might want an RTS: each space's receives, and then the scouts. */
static struct via_list *seekers(struct via_receive_queue *receives, unsigned index)
{
	return index < VIA_SPACES ? &receives->matchers[index].posted.entries : &receives->scouts;
}

bool via_grant_may_match(const struct via_grant *grant, const struct via_match *receive)
{
	return !grant->skipping ||
	       (receive->stamp && (int32_t)(grant->horizon - receive->stamp) >= 0);
}

/* Whether a receive could want the peer's RTSs: in this pass, or else only in the next. */
static bool is_wanted(struct via_peer *peer, bool in_this_pass)
{
	uint64_t source = via_source_of(peer->ep, peer->sender);

	for (unsigned i = 0; i <= VIA_SPACES; i++)
		via_list_for_each(receive, seekers(via_ops_ep(peer->ep)->receives, i),
				  struct via_match, node)
			if ((receive->source == VIA_NO_SOURCE || receive->source == source) &&
			    via_grant_may_match(grant_of(peer), receive) == in_this_pass)
				return true;
	return false;
}

/* A pass runs to its end first, so that a stream of new receives cannot starve an old one. */
static bool needs_new_pass(struct via_peer *peer)
{
	const struct via_grant *grant = grant_of(peer);

	return grant->source != via_source_of(peer->ep, peer->sender) ||
	       (is_wanted(peer, false) && (grant->listed_all || !is_wanted(peer, true)));
}

VIA_NOINLINE void via_grant_review(struct via_peer *peer)
{
	struct via_grant *grant = grant_of(peer);
	enum via_flow flow = choose_flow(peer);
	bool changed = flow != grant->flow, low = grant->until_review < 0;
	bool scans = flow == VIA_FLOW_SCAN;

	if (credit_of(grant) <= -(int64_t)(VIA_EAGER_MAX + VIA_MESSAGE_COST)) {
		via_violation(peer, "it sent messages without credit");
		return;
	}
	if (changed)
		set_flow(peer, flow, credit_of(grant));
	if (grant->skipping && (!scans || (grant->stuck && needs_new_pass(peer))))
		tell(peer, true, VIA_CREDIT_REWIND, 0);
	else if (scans ? low && grant->stuck && is_wanted(peer, true) : low || changed)
		tell(peer, true, 0, 0);
	else if (changed)
		tell(peer, false, 0, 0);
}

/* Only the helper polls for one that sleeps on a descriptor. Enabling hands over too, unpolled. */
static bool application_looks(const struct via_peer *peer)
{
	const struct via_strand *strand = via_peer_strand(peer);
	uint32_t polls = strand->polls;

	return polls != grant_of(peer)->polls_seen || (polls && polls == strand->polls_at_handover);
}

/* One that computes will come back, and one that expects nothing cannot be waiting for the peer. */
static bool application_waits(const struct via_peer *peer)
{
	struct via_ep *ep = peer->ep;
	struct via_receive_queue *receives = via_ops_ep(ep)->receives;
	bool expects =
		via_ops_ep(ep)->waiting_sends || receives->vain_peeks != grant_of(peer)->peeks_seen;

	for (unsigned space = 0; space < VIA_SPACES; space++)
		expects |= !via_list_empty(seekers(receives, space));
	return expects && application_looks(peer);
}

void via_grants_review(struct via_ep *ep)
{
	via_list_for_each(held, &via_ops_ep(ep)->grants.held_back, struct via_ops_peer,
			  grant.node) {
		struct via_grant *grant = &held->grant;
		struct via_peer *peer = &held->peer;

		via_ep_set_alarm(ep, ep->paths.now_ns + LOOK_NS);
		/* Our words must not pile up for a peer that does not read them. */
		if (via_peer_has_ended(peer) || peer->tx.counts[VIA_CHANNEL_REPLY])
			continue;
		grant->stuck = grant->served == grant->served_seen;
		if (!grant->stuck || ep->paths.now_ns - grant->served_ns >= WAITING_NS) {
			if (grant->stuck && application_waits(peer))
				tell(peer, false, VIA_CREDIT_WAITING, 0);
			grant->served_seen = grant->served;
			grant->served_ns = ep->paths.now_ns;
			grant->polls_seen = ep->poller.strand->polls;
			grant->peeks_seen = via_ops_ep(ep)->receives->vain_peeks;
		}
		via_grant_review(peer);
	}
}

bool via_grant_covers(struct via_peer *peer, size_t length)
{
	struct via_grant *grant = grant_of(peer);

	/* Credit that is given in a scan is only for RTSs that we may skip. */
	if (grant->flow == VIA_FLOW_SCAN && peer->sender->users >= grant->most_kept) {
		via_violation(peer, "it sent messages that it was to keep");
		return false;
	}
	if (grant->flow == VIA_FLOW_EAGER || !length || (grant->eager_left -= (int64_t)length) >= 0)
		return true;
	via_violation(peer, "it sent data that it was to keep");
	return false;
}

/* Receives are stamped only here, so that posting one costs nothing for it. */
static void begin_skipping(struct via_peer *peer, uint64_t number)
{
	struct via_receive_queue *receives = via_ops_ep(peer->ep)->receives;
	struct via_grant *grant = grant_of(peer);

	receives->stamp += 1 + (receives->stamp == UINT32_MAX);
	for (unsigned i = 0; i <= VIA_SPACES; i++)
		via_list_for_each(receive, seekers(receives, i), struct via_match, node)
			if (!receive->stamp)
				receive->stamp = receives->stamp;
	grant->skipping = true;
	grant->horizon = receives->stamp;
	grant->first_skipped = number;
	grant->source = via_source_of(peer->ep, peer->sender);
}

bool via_grant_skips(struct via_peer *peer, const struct via_record *rts,
		     const struct via_match *receive)
{
	uint64_t number = rts->message.number;
	uint16_t pass = rts->message.pass;
	struct via_grant *grant = grant_of(peer);

	if (grant->ignoring && (int16_t)(pass - grant->rewound) < 0)
		return true;
	grant->ignoring = false;
	if (grant->flow != VIA_FLOW_SCAN || pass != grant->pass) {
		grant->served += !!receive;
		return false;
	}
	grant->listed_all = !(rts->head.flags & VIA_RECORD_MORE);
	if (receive && via_grant_may_match(grant, receive) &&
	    (!grant->skipping || grant->source == peer->sender->source)) {
		via_scouts_forget(peer, number);
		return false;
	}
	if (!grant->skipping)
		begin_skipping(peer, number);
	via_scouts_show(peer, rts);
	return true;
}

void via_grant_claim(struct via_peer *peer, uint64_t number)
{
	grant_of(peer)->most_kept++;
	via_scouts_forget(peer, number);
	tell(peer, true, VIA_CREDIT_REWIND | VIA_CREDIT_CLAIM, number);
	via_paths_flush(&peer->ep->paths);
}
