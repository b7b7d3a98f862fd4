/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Timers, which only a sender needs. When one expires the peer is asked for its status, and nothing
 * is sent again until the answer says so. Silence through the whole timeout ends the circuit.
 * Time is counted from one expiry to the next, so that what passes while we do not run is left out.
 */
#include <errno.h>

#include "xtp/circuit.h"

enum { PROBES_MIN = 8 };   /* however short the timeout, a few lost frames are no death */
enum { GHOST_STEPS = 16 }; /* a ghost ages in steps, so a suspension costs it only one */

/* A peer that comes back is found within this time, at four probes a second. */
#define BACKOFF_MAX_NS (250 * VIA_MILLISECOND)
/*
 * The peer holds data that its caller has not taken. It reports when that changes, so probes only
 * guard against a lost status.
 */
#define HELD_NS (10 * VIA_MILLISECOND)
/*
 * While the program computes, the helper thread runs timers every 10 ms. A timer that is later than
 * this means that our process was suspended, which is not the peer's silence.
 */
#define LATENESS_MAX_NS (25 * VIA_MILLISECOND)
/* Ghosts and half-open circuits must expire even if FI_VIA_PEER_TIMEOUT is longer, or off. */
#define TIMEOUT_MAX_NS (600 * VIA_SECOND)
/* A peer may answer and close at once, and we may read the ICMP report before its answer. */
#define CLOSED_GRACE_NS (2 * VIA_MILLISECOND)
/*
 * How long a port must be reported closed: longer than a firewall's reload, and Linux sends a host
 * about one report a second.
 */
#define CLOSED_MIN_NS VIA_SECOND
/* A NAT that has forgotten a flow reports that too, until the next heartbeat from behind it. */
#define CLOSED_BY_NAT_NS (2 * VIA_XTP_NAT_HEARTBEAT_NS + CLOSED_MIN_NS)
/* Reports further apart than this are separate accidents. */
#define CLOSED_MAX_NS (10 * VIA_SECOND)

void xtp_schedule(struct via_xtp_circuit *circuit, uint64_t deadline_ns)
{
	struct via_xtp *xtp = circuit->xtp;

	circuit->deadline_ns = deadline_ns;
	if (via_list_empty(&circuit->timed_node))
		via_list_append(&xtp->timed, &circuit->timed_node);
	if (deadline_ns < xtp->deadline_ns)
		xtp->deadline_ns = deadline_ns;
}

void xtp_schedule_release(struct via_xtp_circuit *circuit, uint64_t release_ns)
{
	circuit->release_ns = release_ns;
	xtp_schedule(circuit, circuit->deadline_ns);
	circuit->xtp->deadline_ns = via_min(circuit->xtp->deadline_ns, release_ns);
}

void xtp_schedule_ghost(struct via_xtp_circuit *circuit)
{
	struct via_xtp *xtp = circuit->xtp;
	uint64_t life_ns = 2 * via_min(xtp->config.peer_timeout_ns, TIMEOUT_MAX_NS);

	xtp_schedule(circuit, xtp->now_ns + life_ns / GHOST_STEPS);
}

static bool has_lost_data(const struct via_xtp_circuit *circuit)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (circuit->out[channel].lost.count)
			return true;
	return false;
}

/* How long until the peer should be asked, or VIA_NEVER. */
static uint64_t wait_ns(const struct via_xtp_circuit *circuit)
{
	uint64_t timeout_ns = circuit->xtp->config.peer_timeout_ns;
	/* A peer that was stopped at first contact leaves a round trip of many seconds. */
	uint64_t patience_ns =
		via_min(xtp_congestion_patience(&circuit->congestion), BACKOFF_MAX_NS);

	if (circuit->flights.count || circuit->probes || circuit->state != XTP_OPEN_BOTH ||
	    circuit->parting) {
		/*
		 * The first few probes come at an even pace, as a lost one is the likelier cause.
		 */
		unsigned doublings = via_min(circuit->probes - via_min(circuit->probes, 2), 20);

		return via_min(patience_ns << doublings,
			       via_max(via_min(BACKOFF_MAX_NS, timeout_ns / (2 * PROBES_MIN)),
				       via_min(patience_ns, timeout_ns)));
	}
	if (!xtp_all_acknowledged(circuit))
		return has_lost_data(circuit) ? patience_ns : via_max(patience_ns, HELD_NS);
	return VIA_NEVER;
}

void xtp_reschedule(struct via_xtp_circuit *circuit)
{
	uint64_t wait = wait_ns(circuit);

	/* Probes of several circuits that keep in step can lose the same race every time. */
	if (circuit->probes > XTP_QUIET_PROBES)
		wait -= via_hash(circuit->nonce + circuit->next_number) % (wait / 2 + 1);
	/* Traffic must not postpone the timer that offers held data to the caller again. */
	if (circuit->stalled) {
		xtp_schedule(circuit,
			     via_min(circuit->deadline_ns,
				     circuit->xtp->now_ns + via_min(wait, VIA_MILLISECOND)));
		return;
	}
	if (wait != VIA_NEVER) {
		xtp_schedule(circuit, circuit->xtp->now_ns + wait);
		return;
	}
	circuit->draining = false;
	circuit->deadline_ns = VIA_NEVER;
	via_list_remove(&circuit->timed_node);
}

/* A half-open peer may be forged, so its timeout is capped once such peers fill their quota. */
static uint64_t silence_max_ns(const struct via_xtp_circuit *circuit)
{
	const struct via_xtp *xtp = circuit->xtp;

	return circuit->half_open && xtp->half_open >= xtp->config.max_half_open
		       ? via_min(xtp->config.peer_timeout_ns, TIMEOUT_MAX_NS)
		       : xtp->config.peer_timeout_ns;
}

static void probe(struct via_xtp_circuit *circuit)
{
	struct via_xtp *xtp = circuit->xtp;

	if (circuit->probes)
		circuit->silent_ns +=
			via_min(xtp->now_ns - via_min(xtp->now_ns, circuit->probed_ns),
				wait_ns(circuit) + LATENESS_MAX_NS);
	circuit->probed_ns = xtp->now_ns;
	if (++circuit->probes > PROBES_MIN && circuit->silent_ns >= silence_max_ns(circuit)) {
		xtp_circuit_end(circuit, -ETIMEDOUT,
				circuit->state == XTP_OPENING
					? "it never answered; check the address, and any firewall"
					: "it stopped answering; its host or the network is down");
		return;
	}
	/* If the peer only computes, its helper thread answers within a few 10 ms ticks. */
	if (circuit->probes > XTP_QUIET_PROBES && !circuit->troubled &&
	    circuit->state == XTP_OPEN_BOTH && circuit->silent_ns > 50 * VIA_MILLISECOND) {
		circuit->troubled = true;
		xtp->config.callbacks->troubled(circuit->peer, "probes go unanswered");
	}
	circuit->twice_due |= circuit->probes > XTP_QUIET_PROBES && !circuit->half_open;
	circuit->ask_due = true;
	xtp_make_ready(circuit);
}

void via_xtp_poke(struct via_xtp_circuit *circuit, uint64_t now_ns)
{
	if (circuit->state >= XTP_ENDED ||
	    (!via_list_empty(&circuit->timed_node) && wait_ns(circuit) != VIA_NEVER))
		return;
	circuit->xtp->now_ns = now_ns;
	probe(circuit);
	xtp_reschedule(circuit);
}

bool via_xtp_farewell(struct via_xtp_circuit *circuit, uint64_t now_ns)
{
	uint64_t taken = 0;

	if (circuit->state >= XTP_ENDED)
		return false;
	if (!circuit->parting) {
		circuit->xtp->now_ns = now_ns;
		circuit->parting = circuit->ask_due = true;
		circuit->stalled = false;
		xtp_make_ready(circuit);
		xtp_reschedule(circuit);
	}
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		taken += circuit->in[channel].taken;
	return taken;
}

uint64_t via_xtp_silence_ns(const struct via_xtp_circuit *circuit)
{
	return circuit->half_open || circuit->state >= XTP_ENDED ? 0 : circuit->silent_ns;
}

void via_xtp_port_closed(struct via_xtp_circuit *circuit, uint64_t now_ns)
{
	bool first = circuit->closed_ns == VIA_NEVER;

	if (circuit->state >= XTP_ENDED)
		return;
	if (first || circuit->silent_ns - circuit->closed_ns > CLOSED_MAX_NS)
		circuit->closed_ns = circuit->silent_ns;
	if (first && circuit->state == XTP_OPENING)
		xtp_schedule(circuit, now_ns + CLOSED_GRACE_NS);
	else if (circuit->silent_ns - circuit->closed_ns <
		 (circuit->translated ? CLOSED_BY_NAT_NS : CLOSED_MIN_NS))
		via_xtp_poke(circuit, now_ns);
	else
		xtp_circuit_end(circuit, -ECONNRESET,
				"its port has closed; its process has probably ended");
}

static void expire(struct via_xtp_circuit *circuit)
{
	if (circuit->state == XTP_GHOST) {
		if (++circuit->probes < GHOST_STEPS)
			xtp_schedule_ghost(circuit);
		else
			xtp_circuit_bury(circuit);
		return;
	}
	if (circuit->state == XTP_OPENING && circuit->closed_ns != VIA_NEVER) {
		xtp_circuit_end(circuit, -ECONNREFUSED, "nothing listens there");
		return;
	}
	if (circuit->stalled)
		xtp_redeliver(circuit);
	if (wait_ns(circuit) != VIA_NEVER)
		probe(circuit);
	circuit->deadline_ns = VIA_NEVER;
	if (circuit->state < XTP_ENDED)
		xtp_reschedule(circuit);
}

void via_xtp_tick(struct via_xtp *xtp, uint64_t now_ns)
{
	xtp->now_ns = now_ns;
	if (now_ns < xtp->deadline_ns)
		return;
	xtp->deadline_ns = VIA_NEVER;
	via_list_for_each(circuit, &xtp->timed, struct via_xtp_circuit, timed_node) {
		if (circuit->release_ns > now_ns) {
			xtp->deadline_ns = via_min(xtp->deadline_ns, circuit->release_ns);
		} else if (circuit->release_ns) {
			/* Answers that come as evenly as the batches leave release no bursts. */
			circuit->ask_due = true;
			circuit->release_ns = 0;
			xtp_make_ready(circuit);
		}
		if (circuit->deadline_ns <= now_ns)
			expire(circuit);
		else
			xtp->deadline_ns = via_min(xtp->deadline_ns, circuit->deadline_ns);
	}
}

uint64_t via_xtp_deadline(const struct via_xtp *xtp)
{
	return via_list_empty(&xtp->timed) ? VIA_NEVER : xtp->deadline_ns;
}
