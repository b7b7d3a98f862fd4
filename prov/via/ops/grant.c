/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The receiver's side of flow control. Beyond the limit on the count of messages, it keeps no more
 * offers: it has the sender walk through them whenever a receive might match one. In a pass, only
 * receives that were posted before the first offer was forgotten may match, which keeps the order.
 */
#include "endpoint/rx.h"
#include "ops/arrival.h"

/* Windows beyond the least come out of one pool; the largest fills 25 Gbit/s for 2.5 ms. */
#define POOL_MAX (64 * VIA_MIB)
#define WINDOW_MAX (8 * VIA_MIB)
/* A receiver that has taken nothing for so long is waiting, and not merely slow. */
#define WAITING_NS (250 * VIA_MILLISECOND)

/* Offers that any peer may leave with us, so that one flood does not make all others scan. */
enum { FAIR_SHARE = 512 };

void via_grant_init(struct via_grant *grant)
{
	*grant = (struct via_grant){ .until_review = VIA_WINDOW_MIN / 2, .window = VIA_WINDOW_MIN };
	via_list_init(&grant->node);
}

static void set_flow(struct via_peer *peer, enum via_flow flow, int64_t credit)
{
	struct via_grant *grant = &peer->grant;
	struct via_ep *ep = peer->ep;

	if (grant->flow == VIA_FLOW_SCAN)
		via_scouts_forget(peer, VIA_ANY_OFFER);
	if (grant->flow == VIA_FLOW_EAGER) {
		grant->eager_left = credit + (int64_t)VIA_EAGER_MAX;
		grant->served_ns = ep->now_ns;
		via_list_append(&ep->held_back, &grant->node);
	}
	grant->flow = flow;
	grant->pass += flow == VIA_FLOW_SCAN;
	if (flow == VIA_FLOW_EAGER) {
		via_list_remove(&grant->node);
		via_scouts_retire(ep->strand, ep->receives);
	}
}

void via_grant_clear(struct via_peer *peer)
{
	if (peer->grant.flow != VIA_FLOW_EAGER)
		set_flow(peer, VIA_FLOW_EAGER, 0);
	peer->ep->promised -= peer->grant.window - VIA_WINDOW_MIN;
}

/* A limit that was reached holds until a quarter is free, so that the flow does not flap. */
static bool is_full(size_t used, size_t limit, bool was_full)
{
	return used >= limit - (was_full ? limit / 4 : 0);
}

static enum via_flow choose_flow(const struct via_peer *peer)
{
	const struct via_receive_queue *receives = peer->ep->receives;
	enum via_flow flow = peer->grant.flow;

	/* Datagrams beyond the limits are dropped. */
	if (peer->ep->datagrams)
		return VIA_FLOW_EAGER;
	if (is_full(receives->count, receives->settings->unexpected_count, flow == VIA_FLOW_SCAN))
		return peer->sender->users > FAIR_SHARE ? VIA_FLOW_SCAN : VIA_FLOW_OFFERS;
	return is_full(receives->data, receives->settings->unexpected_data, flow != VIA_FLOW_EAGER)
		       ? VIA_FLOW_OFFERS
		       : VIA_FLOW_EAGER;
}

/* Returns how much credit that adds. */
static uint32_t top_up(struct via_peer *peer, int64_t credit)
{
	const struct via_settings *settings = peer->ep->receives->settings;
	size_t pool = via_min(via_min(POOL_MAX, settings->unexpected_data),
			      via_min(settings->unexpected_count, POOL_MAX) * VIA_MESSAGE_COST);
	struct via_grant *grant = &peer->grant;
	struct via_ep *ep = peer->ep;

	ep->promised -= grant->window - VIA_WINDOW_MIN;
	grant->window = VIA_WINDOW_MIN;
	if (grant->flow == VIA_FLOW_EAGER)
		grant->window += via_min(via_min(pool / ep->peer_count, WINDOW_MAX),
					 pool - via_min(pool, ep->promised));
	if (grant->window < credit)
		grant->window = credit;
	ep->promised += grant->window - VIA_WINDOW_MIN;
	grant->until_review = grant->window - grant->window / 2;
	return grant->window - credit;
}

static int64_t credit_of(const struct via_grant *grant)
{
	return grant->until_review + grant->window / 2;
}

static void tell(struct via_peer *peer, bool tops_up, unsigned flags, uint64_t claimed)
{
	struct via_grant *grant = &peer->grant;
	uint64_t words[VIA_RECORD_WORDS_MAX] = { via_head(VIA_RECORD_CREDIT, 0, 4, 0), 0,
						 grant->first_skipped, claimed };
	struct via_credit_word word = { .amount = tops_up ? top_up(peer, credit_of(grant)) : 0,
					.flow = grant->flow,
					.flags = flags };

	if (flags & VIA_CREDIT_REWIND) {
		grant->rewound = ++grant->pass;
		grant->ignoring = true;
		grant->skipping = false;
	}
	word.pass = grant->pass;
	memcpy(&words[1], &word, sizeof(word));
	via_reply(peer, words, NULL);
}

/* The lists of those who might want an offer: each space's receives, and then the scouts. */
static struct via_list *seekers(struct via_receive_queue *receives, unsigned index)
{
	return index < VIA_SPACES ? &receives->matchers[index].posted.entries : &receives->scouts;
}

bool via_grant_may_match(const struct via_grant *grant, const struct via_match *receive)
{
	return !grant->skipping ||
	       (receive->stamp && (int32_t)(grant->horizon - receive->stamp) >= 0);
}

/* Whether a receive could want the peer's offers: in this pass, or else only in the next. */
static bool is_wanted(struct via_peer *peer, bool in_this_pass)
{
	uint64_t source = via_source_of(peer->ep, peer->sender);

	for (unsigned i = 0; i <= VIA_SPACES; i++)
		via_list_for_each(receive, seekers(peer->ep->receives, i), struct via_match, node)
			if ((receive->source == VIA_NO_SOURCE || receive->source == source) &&
			    via_grant_may_match(&peer->grant, receive) == in_this_pass)
				return true;
	return false;
}

/* A pass runs to its end first, so that a stream of new receives cannot starve an old one. */
static bool needs_new_pass(struct via_peer *peer)
{
	const struct via_grant *grant = &peer->grant;

	return grant->source != via_source_of(peer->ep, peer->sender) ||
	       (is_wanted(peer, false) && (grant->listed_all || !is_wanted(peer, true)));
}

VIA_NOINLINE void via_grant_review(struct via_peer *peer)
{
	struct via_grant *grant = &peer->grant;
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

/* One that computes will come back, and one that expects nothing cannot be waiting for the peer. */
static bool application_waits(const struct via_peer *peer)
{
	struct via_ep *ep = peer->ep;
	bool expects = ep->offer_count;

	for (unsigned i = 0; i <= VIA_SPACES; i++)
		expects |= !via_list_empty(seekers(ep->receives, i));
	return expects && peer->grant.polls_seen != ep->strand->polls;
}

void via_grants_review(struct via_ep *ep)
{
	via_list_for_each(peer, &ep->held_back, struct via_peer, grant.node) {
		struct via_grant *grant = &peer->grant;

		/* Our words must not pile up for a peer that does not read them. */
		if (peer->ended || peer->backlog[VIA_CHANNEL_REPLY].first)
			continue;
		grant->stuck = grant->served == grant->served_seen;
		if (!grant->stuck || ep->now_ns - grant->served_ns >= WAITING_NS) {
			if (grant->stuck && application_waits(peer))
				tell(peer, false, VIA_CREDIT_WAITING, 0);
			grant->served_seen = grant->served;
			grant->served_ns = ep->now_ns;
			grant->polls_seen = ep->strand->polls;
		}
		via_grant_review(peer);
	}
}

/* Receives are stamped only here, so that posting one costs nothing for it. */
static void begin_skipping(struct via_peer *peer, uint64_t number)
{
	struct via_receive_queue *receives = peer->ep->receives;
	struct via_grant *grant = &peer->grant;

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

bool via_grant_skips(struct via_peer *peer, const uint64_t *words, const struct via_match *receive)
{
	uint64_t number = via_offer_number(words[3]);
	uint16_t pass = via_offer_pass(words[3]);
	struct via_grant *grant = &peer->grant;

	if (grant->ignoring && (int16_t)(pass - grant->rewound) < 0)
		return true;
	grant->ignoring = false;
	if (grant->flow != VIA_FLOW_SCAN || pass != grant->pass) {
		grant->served += !!receive;
		return false;
	}
	grant->listed_all = !(via_head_flags(words[0]) & VIA_RECORD_PARTIAL);
	if (receive && via_grant_may_match(grant, receive) &&
	    (!grant->skipping || grant->source == peer->sender->source)) {
		via_scouts_forget(peer, number);
		return false;
	}
	if (!grant->skipping)
		begin_skipping(peer, number);
	via_scouts_show(peer, words);
	return true;
}

void via_grant_claim(struct via_peer *peer, uint64_t number)
{
	via_scouts_forget(peer, number);
	tell(peer, true, VIA_CREDIT_REWIND | VIA_CREDIT_CLAIM, number);
	via_ep_flush(peer->ep);
}
