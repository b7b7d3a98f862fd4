/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Timers, which only a sender needs. When one expires the peer is asked for its status, and nothing
 * is sent again until the answer says so. Silence through the whole timeout ends the circuit.
 * Time is counted from one expiry to the next, so that what passes while we do not run is left out.
 *
 * Nearly every message moves its circuit's deadline, so the timer in the heap is only ever moved
 * earlier. One that expires before the deadline sets itself again.
 */
#include <errno.h>
#include <via/times.h>

#include "xtp/circuit.h"

/* However short the timeout is, a peer is declared dead only after so many unanswered probes. */
enum { PROBES_MIN = 8 };
/*
 * TIME-WAIT is counted in so many steps. If the process is suspended, however long, that counts as
 * only one step.
 */
enum { TIME_WAIT_STEPS = 16 };

/*
 * Circuits that are in TIME-WAIT or half open must expire even if FI_VIA_PEER_TIMEOUT is longer
 * than this, or off.
 */
#define TIMEOUT_MAX_NS (600 * VIA_SECOND)
/*
 * How long a port must be reported closed: longer than a firewall's reload, and Linux sends a host
 * about one report a second.
 */
#define CLOSED_MIN_NS VIA_SECOND

static void clear_deadline(struct via_xtp_circuit *circuit)
{
	if (circuit->deadline_ns != VIA_NEVER)
		circuit->xtp->waiting--;
	circuit->deadline_ns = VIA_NEVER;
}

void xtp_schedule(struct via_xtp_circuit *circuit, uint64_t deadline_ns)
{
	assert(deadline_ns != VIA_NEVER);
	if (circuit->deadline_ns == VIA_NEVER)
		circuit->xtp->waiting++;
	circuit->deadline_ns = deadline_ns;
	via_timer_hasten(&circuit->xtp->timers, &circuit->timer, deadline_ns);
}

void xtp_schedule_release(struct via_xtp_circuit *circuit, uint64_t release_ns)
{
	circuit->release_ns = release_ns;
	via_timer_hasten(&circuit->xtp->timers, &circuit->timer, release_ns);
}

void xtp_unschedule(struct via_xtp_circuit *circuit)
{
	clear_deadline(circuit);
	via_timer_set(&circuit->xtp->timers, &circuit->timer, VIA_NEVER);
}

void xtp_age_time_wait(struct via_xtp_circuit *circuit)
{
	struct via_xtp *xtp = circuit->xtp;
	uint64_t life_ns = 2 * via_min(xtp->config.peer_timeout_ns, TIMEOUT_MAX_NS);
	uint64_t step_ns = life_ns / TIME_WAIT_STEPS;

	if (via_stopwatch_read(&circuit->silence, xtp->now_ns, step_ns) < life_ns)
		xtp_schedule(circuit, xtp->now_ns + step_ns);
	else
		xtp_circuit_retire(circuit);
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
	/*
	 * The wait is capped, since a peer that was suspended during first contact leaves us a
	 * round-trip estimate of many seconds.
	 */
	uint64_t patience_ns =
		via_min(xtp_congestion_patience(&circuit->congestion), VIA_REVIEW_NS);

	if (circuit->flights.count || circuit->probes || circuit->state != XTP_OPEN_BOTH ||
	    circuit->parting) {
		/*
		 * The first few probes come at an even pace, since a lost probe is more likely than
		 * a dead peer. Later ones back off.
		 */
		unsigned doublings = circuit->probes - via_min(circuit->probes, 2);

		return via_backoff_ns(patience_ns, doublings,
				      via_max(via_min(VIA_REVIEW_NS, timeout_ns / (2 * PROBES_MIN)),
					      via_min(patience_ns, timeout_ns)));
	}
	/*
	 * A peer that holds our data undelivered sends a status by itself when that changes. So
	 * probes are needed only in case that status is lost.
	 */
	if (!xtp_all_acknowledged(circuit))
		return has_lost_data(circuit) ? patience_ns
					      : via_max(patience_ns, VIA_HELPER_TICK_NS);
	return VIA_NEVER;
}

void xtp_reschedule(struct via_xtp_circuit *circuit)
{
	uint64_t wait = wait_ns(circuit);

	/*
	 * Add jitter. If several circuits probe in step, a full queue can drop the same circuit's
	 * probe every time.
	 */
	if (circuit->probes > XTP_QUIET_PROBES)
		wait -= via_hash(circuit->nonce + circuit->next_number) % (wait / 2 + 1);
	/* Traffic must not postpone the timer that offers held data to the caller again. */
	if (circuit->stalled) {
		xtp_schedule(circuit, via_min(circuit->deadline_ns,
					      circuit->xtp->now_ns + via_min(wait, VIA_PROMPT_NS)));
		return;
	}
	if (wait != VIA_NEVER) {
		xtp_schedule(circuit, circuit->xtp->now_ns + wait);
		return;
	}
	circuit->draining = false;
	clear_deadline(circuit);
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

	if (circuit->probes) {
		via_stopwatch_read(&circuit->silence, xtp->now_ns, wait_ns(circuit));
	} else {
		circuit->silence = via_stopwatch_start(xtp->now_ns);
		circuit->excused_ns = 0;
	}
	if (++circuit->probes > PROBES_MIN &&
	    circuit->silence.elapsed_ns >= circuit->excused_ns + silence_max_ns(circuit)) {
		xtp_circuit_end(circuit, -ETIMEDOUT,
				circuit->state == XTP_OPENING
					? "it never answered; check the address, and any firewall"
					: "it stopped answering; its host or the network is down");
		return;
	}
	/*
	 * A peer that is merely computing would have answered from its helper thread by now, so
	 * suspect the route.
	 */
	if (circuit->probes > XTP_QUIET_PROBES && !circuit->unanswered &&
	    circuit->state == XTP_OPEN_BOTH &&
	    circuit->silence.elapsed_ns > 2 * VIA_LATENESS_MAX_NS) {
		circuit->unanswered = true;
		xtp->config.callbacks->route_failing(circuit->peer, "probes go unanswered");
	}
	circuit->twice_due |= circuit->probes > XTP_QUIET_PROBES && !circuit->half_open;
	circuit->ask_due = true;
	xtp_make_ready(circuit);
}

void via_xtp_probe(struct via_xtp_circuit *circuit, uint64_t now_ns)
{
	if (circuit->state >= XTP_ENDED ||
	    (circuit->deadline_ns != VIA_NEVER && wait_ns(circuit) != VIA_NEVER))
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

void via_xtp_excuse(struct via_xtp_circuit *circuit)
{
	circuit->excused_ns = circuit->silence.elapsed_ns;
}

uint64_t via_xtp_silence_ns(const struct via_xtp_circuit *circuit)
{
	return circuit->half_open || circuit->state >= XTP_ENDED ? 0 : circuit->silence.elapsed_ns;
}

void via_xtp_port_closed(struct via_xtp_circuit *circuit, uint64_t now_ns)
{
	bool first = circuit->closed_ns == VIA_NEVER;
	/*
	 * A NAT that has forgotten a flow also reports the port as closed, until the side behind it
	 * sends a keep-alive. So wait long enough for two of those.
	 */
	uint64_t nat_ns = circuit->translated ? 2 * VIA_XTP_NAT_HEARTBEAT_NS : 0;

	if (circuit->state >= XTP_ENDED)
		return;
	/* Reports that are far apart are unrelated, so the wait starts again. */
	if (first || circuit->silence.elapsed_ns - circuit->closed_ns > VIA_OUTAGE_NS)
		circuit->closed_ns = circuit->silence.elapsed_ns;
	/* A peer may answer and close at once, and we may read the report before its answer. */
	if (first && circuit->state == XTP_OPENING)
		xtp_schedule(circuit, now_ns + 2 * VIA_LAN_ANSWER_NS);
	else if (circuit->silence.elapsed_ns - circuit->closed_ns < CLOSED_MIN_NS + nat_ns)
		via_xtp_probe(circuit, now_ns);
	else
		xtp_circuit_end(circuit, -ECONNRESET,
				"its port has closed; its process has probably ended");
}

static void expire(struct via_xtp_circuit *circuit)
{
	if (circuit->state == XTP_TIME_WAIT) {
		xtp_age_time_wait(circuit);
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
	clear_deadline(circuit);
	if (circuit->state < XTP_ENDED)
		xtp_reschedule(circuit);
}

void xtp_timer_expired(struct via_timer *timer, uint64_t now_ns)
{
	struct via_xtp_circuit *circuit = via_container_of(timer, struct via_xtp_circuit, timer);

	if (circuit->deadline_ns == VIA_NEVER)
		return;
	if (circuit->release_ns > now_ns) {
		xtp_schedule_release(circuit, circuit->release_ns);
	} else if (circuit->release_ns) {
		/*
		 * Each paced batch asks for a status. Acknowledgements then return evenly, and do
		 * not open the window in bursts.
		 */
		circuit->ask_due = true;
		circuit->release_ns = 0;
		xtp_make_ready(circuit);
	}
	if (circuit->deadline_ns <= now_ns)
		expire(circuit);
	else
		xtp_schedule(circuit, circuit->deadline_ns);
}

void via_xtp_tick(struct via_xtp *xtp, uint64_t now_ns)
{
	xtp->now_ns = now_ns;
	via_timers_run(&xtp->timers, now_ns);
}

uint64_t via_xtp_deadline(const struct via_xtp *xtp)
{
	return xtp->waiting ? via_timers_deadline(&xtp->timers) : VIA_NEVER;
}
