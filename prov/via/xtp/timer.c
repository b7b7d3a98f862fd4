/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Timers, which only a sender needs. When one expires the peer is asked for its status, and nothing
 * is sent again until the answer says so. Silence through the whole timeout ends the context.
 * Time is counted from one expiry to the next, so that what passes while we do not run is left out.
 */
#include <errno.h>

#include "xtp/context.h"

enum { PROBES_MIN = 8 };   /* however short the timeout, a few lost frames are no death */
enum { GHOST_STEPS = 16 }; /* a pause of ours uses up only one */

#define BACKOFF_MAX_NS (250 * VIA_MILLISECOND)
#define HELD_NS (10 * VIA_MILLISECOND)
/* While the program computes, timers run at the helper's ticks, 10 ms apart. Later is a pause. */
#define LATENESS_MAX_NS (25 * VIA_MILLISECOND)
/* What must not stay for ever has this timeout when the setting is longer, or off. */
#define TIMEOUT_MAX_NS (600 * VIA_SECOND)
/* The answer may be waiting behind the report, if the peer closed just after it. */
#define CLOSED_GRACE_NS (2 * VIA_MILLISECOND)
/* Longer than a firewall's reload; and Linux reports to a host about once a second. */
#define CLOSED_MIN_NS VIA_SECOND
/* Reports further apart than this are separate accidents. */
#define CLOSED_MAX_NS (10 * VIA_SECOND)

void xtp_schedule(struct via_xtp_context *context, uint64_t deadline_ns)
{
	struct via_xtp *xtp = context->xtp;

	context->deadline_ns = deadline_ns;
	if (via_list_empty(&context->timed_node))
		via_list_append(&xtp->timed, &context->timed_node);
	if (deadline_ns < xtp->deadline_ns)
		xtp->deadline_ns = deadline_ns;
}

void xtp_schedule_ghost(struct via_xtp_context *context)
{
	struct via_xtp *xtp = context->xtp;
	uint64_t life_ns = 2 * via_min(xtp->config.peer_timeout_ns, TIMEOUT_MAX_NS);

	xtp_schedule(context, xtp->now_ns + life_ns / GHOST_STEPS);
}

static bool has_lost_data(const struct via_xtp_context *context)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (context->out[channel].lost.count)
			return true;
	return false;
}

/* How long until the peer should be asked, or VIA_NEVER. */
static uint64_t wait_ns(const struct via_xtp_context *context)
{
	uint64_t timeout_ns = context->xtp->config.peer_timeout_ns;
	/* A peer that was stopped at first contact leaves a round trip of many seconds. */
	uint64_t patience_ns =
		via_min(xtp_congestion_patience(&context->congestion), BACKOFF_MAX_NS);

	if (context->flights.count || context->probes || context->state != XTP_OPEN_BOTH) {
		/* The first few probes come at an even pace, as a lost one is the likelier cause.
		 */
		unsigned doublings = via_min(context->probes - via_min(context->probes, 2), 20);

		return via_min(patience_ns << doublings,
			       via_max(via_min(BACKOFF_MAX_NS, timeout_ns / (2 * PROBES_MIN)),
				       via_min(patience_ns, timeout_ns)));
	}
	if (!xtp_all_acknowledged(context))
		return has_lost_data(context) ? patience_ns : via_max(patience_ns, HELD_NS);
	return VIA_NEVER;
}

void xtp_reschedule(struct via_xtp_context *context)
{
	uint64_t wait = wait_ns(context);

	/* Probes of several contexts that keep in step can lose the same race every time. */
	if (context->probes > XTP_QUIET_PROBES)
		wait -= via_hash(context->nonce + context->next_number) % (wait / 2 + 1);
	/* However much traffic there is, it must not put off the next offer of held data. */
	if (context->stalled) {
		xtp_schedule(context,
			     via_min(context->deadline_ns,
				     context->xtp->now_ns + via_min(wait, VIA_MILLISECOND)));
		return;
	}
	if (wait != VIA_NEVER) {
		xtp_schedule(context, context->xtp->now_ns + wait);
		return;
	}
	context->draining = false;
	context->deadline_ns = VIA_NEVER;
	via_list_remove(&context->timed_node);
}

/* An address that may be forged is waited for without limit only while that crowds out nobody. */
static uint64_t silence_max_ns(const struct via_xtp_context *context)
{
	const struct via_xtp *xtp = context->xtp;

	return context->half_open && xtp->half_open >= xtp->config.max_half_open
		       ? via_min(xtp->config.peer_timeout_ns, TIMEOUT_MAX_NS)
		       : xtp->config.peer_timeout_ns;
}

static void probe(struct via_xtp_context *context)
{
	struct via_xtp *xtp = context->xtp;

	if (context->probes)
		context->silent_ns +=
			via_min(xtp->now_ns - via_min(xtp->now_ns, context->probed_ns),
				wait_ns(context) + LATENESS_MAX_NS);
	context->probed_ns = xtp->now_ns;
	if (++context->probes > PROBES_MIN && context->silent_ns >= silence_max_ns(context)) {
		xtp_context_end(context, ETIMEDOUT,
				context->state == XTP_OPENING
					? "it never answered; check the address, and any firewall"
					: "it stopped answering; its host or the network is down");
		return;
	}
	/* A peer that computes is answered for within a few ticks of its helper. */
	if (context->probes > XTP_QUIET_PROBES && !context->troubled &&
	    context->state == XTP_OPEN_BOTH && context->silent_ns > 50 * VIA_MILLISECOND) {
		context->troubled = true;
		xtp->config.callbacks->troubled(context->peer, "probes go unanswered");
	}
	context->twice_due |= context->probes > XTP_QUIET_PROBES && !context->half_open;
	context->ask_due = true;
	xtp_make_ready(context);
}

void via_xtp_poke(struct via_xtp_context *context, uint64_t now_ns)
{
	if (context->state >= XTP_ENDED ||
	    (!via_list_empty(&context->timed_node) && wait_ns(context) != VIA_NEVER))
		return;
	context->xtp->now_ns = now_ns;
	probe(context);
	xtp_reschedule(context);
}

void via_xtp_port_closed(struct via_xtp_context *context, uint64_t now_ns)
{
	bool first = context->closed_ns == VIA_NEVER;

	if (context->state >= XTP_ENDED)
		return;
	if (first || context->silent_ns - context->closed_ns > CLOSED_MAX_NS)
		context->closed_ns = context->silent_ns;
	if (first && context->state == XTP_OPENING)
		xtp_schedule(context, now_ns + CLOSED_GRACE_NS);
	else if (context->silent_ns - context->closed_ns < CLOSED_MIN_NS)
		via_xtp_poke(context, now_ns);
	else
		xtp_context_end(context, ECONNRESET,
				"its port has closed; its process has probably ended");
}

static void expire(struct via_xtp_context *context)
{
	if (context->state == XTP_GHOST) {
		if (++context->probes < GHOST_STEPS)
			xtp_schedule_ghost(context);
		else
			xtp_context_destroy(context);
		return;
	}
	if (context->state == XTP_OPENING && context->closed_ns != VIA_NEVER) {
		xtp_context_end(context, ECONNREFUSED, "nothing listens there");
		return;
	}
	if (context->stalled)
		xtp_redeliver(context);
	if (wait_ns(context) != VIA_NEVER)
		probe(context);
	context->deadline_ns = VIA_NEVER;
	if (context->state < XTP_ENDED)
		xtp_reschedule(context);
}

void via_xtp_tick(struct via_xtp *xtp, uint64_t now_ns)
{
	xtp->now_ns = now_ns;
	if (now_ns < xtp->deadline_ns)
		return;
	xtp->deadline_ns = VIA_NEVER;
	via_list_for_each(context, &xtp->timed, struct via_xtp_context, timed_node) {
		if (context->deadline_ns <= now_ns)
			expire(context);
		else
			xtp->deadline_ns = via_min(xtp->deadline_ns, context->deadline_ns);
	}
}

uint64_t via_xtp_deadline(const struct via_xtp *xtp)
{
	return via_list_empty(&xtp->timed) ? VIA_NEVER : xtp->deadline_ns;
}
