/* SPDX-License-Identifier: BSD-2-Clause */
/* The state machine of a via_choice, which choice.h describes. */
#include "path/net/choice.h"

#include <errno.h>
#include <via/timer.h>

/*
 * How long a route may be silent before we doubt it. This allows for many lost probes, and is ample
 * for a running peer to answer. Loss is counted over periods of this length too.
 */
#define PATIENCE_NS (2 * VIA_RESPONSE_NS)
/* The longest wait between two calls, or two tests of the route. They begin at PATIENCE_NS. */
#define RETRY_MAX_NS (60 * VIA_SECOND)
/* After this long without bulk, a stream's descriptor is better spent on another peer. */
#define IDLE_MAX_NS (5 * VIA_SECOND)

enum {
	/* A route is degraded if so many frames, and so large a share, are lost in two periods. */
	LOST_MIN = 16,
	LOST_SHARE = 16,
	/*
	 * A degraded route would pass a test and then fail again. So its back-off starts as if it
	 * had failed so many tests, which delays the first by 13 seconds.
	 */
	DEGRADED_TESTS = 6,
};

bool via_choice_is_needed(uint64_t silence_ns, uint64_t frames_resent)
{
	return silence_ns >= PATIENCE_NS || frames_resent >= LOST_MIN;
}

static void enter(struct via_choice *choice, enum via_choice_state frames)
{
	choice->frames = frames;
	choice->pinged = false;
	if (frames == VIA_BY_ROUTE)
		choice->suspicious = choice->refused = choice->degraded = false;
}

/*
 * Backs off before the next call. While the route is in doubt the wait stays short, since it takes
 * two refused calls to show that the peer has died.
 */
static void postpone_calls(struct via_choice *choice, uint64_t now_ns)
{
	choice->redial_ns =
		now_ns +
		via_backoff_ns(PATIENCE_NS, choice->failures++,
			       choice->frames == VIA_BY_ROUTE ? RETRY_MAX_NS : VIA_CALL_MAX_NS);
}

unsigned via_choice_lose_stream(struct via_choice *choice, bool had_answered, int error,
				uint64_t now_ns)
{
	bool dropped = error == -ECONNRESET || error == -EPIPE;
	bool closed = choice->refused || (choice->had_tunnel && error == -ECONNREFUSED);

	choice->resent = choice->period.resent = 0;
	choice->pinged = choice->refused = choice->suspicious = false;
	choice->distrusts |= dropped && !had_answered;
	if (choice->frames == VIA_CONFIRMING)
		choice->frames = VIA_DOUBTING;
	/*
	 * These are no failures of the network: the peer closed a working stream that it no longer
	 * needs, or we are short of descriptors.
	 */
	if ((had_answered && dropped && choice->moved != choice->moved_before_call) ||
	    error == -EMFILE)
		choice->failures = 0;
	postpone_calls(choice, now_ns);
	return closed ? VIA_REPORT_CLOSED : 0;
}

/*
 * A firewall may refuse only UDP. So at first contact we try TCP before we believe that the peer is
 * gone.
 */
unsigned via_choice_refuse(struct via_choice *choice, const struct via_observation *seen)
{
	if (seen->tunnelled)
		return 0;
	choice->suspicious = true;
	choice->refused = !seen->answered && !choice->failures;
	if (choice->frames == VIA_BY_ROUTE)
		enter(choice, VIA_DOUBTING);
	return choice->refused ? 0 : VIA_REPORT_CLOSED;
}

/*
 * Detects a route that loses frames where TCP does not, as under a rate limit on UDP. Periods with
 * bulk are left out, since trial.c judges loss in those.
 */
static unsigned count_loss(struct via_choice *choice, const struct via_observation *seen,
			   uint64_t now_ns)
{
	struct via_period last = choice->period;
	uint64_t sent = seen->frames_sent - last.frames_sent, lost;

	if (now_ns < last.end_ns)
		return 0;
	choice->period = (struct via_period){ now_ns + PATIENCE_NS, seen->frames_sent,
					      seen->frames_resent, seen->resent };
	lost = seen->tunnelled ? 4 * (seen->resent - via_min(seen->resent, last.resent))
			       : seen->frames_resent - last.frames_resent;
	choice->bad_periods = lost >= LOST_MIN && lost >= sent / LOST_SHARE && !choice->active
				      ? choice->bad_periods + 1
				      : 0;
	if (choice->frames == VIA_BY_TUNNEL && seen->tunnelled && choice->degraded &&
	    choice->bad_periods) {
		choice->bad_periods = 0;
		choice->tolerant_ns = now_ns + RETRY_MAX_NS;
		choice->route_test_ns = choice->route_tests = 0;
		enter(choice, VIA_BY_ROUTE);
		return VIA_LEAVE_TUNNEL;
	}
	if (choice->frames != VIA_BY_TUNNEL)
		choice->degraded = choice->bad_periods >= 2 && now_ns >= choice->tolerant_ns;
	return 0;
}

/* Pings the peer by TCP, once in each state. Returns whether the pong has come. */
static bool has_pong(struct via_choice *choice, const struct via_observation *seen,
		     unsigned *actions)
{
	if (choice->pinged)
		return seen->call == VIA_CALL_ANSWERED;
	choice->pinged = seen->call != VIA_CALL_NONE;
	*actions |= choice->pinged ? VIA_PING : 0;
	return false;
}

static void plan_route_test(struct via_choice *choice, uint64_t now_ns)
{
	choice->route_test_ns =
		now_ns + via_backoff_ns(PATIENCE_NS, choice->route_tests++, RETRY_MAX_NS);
}

/*
 * A silent route may mean a firewall, or a peer that is stopped or swamped. So the network is
 * blamed only if the peer answers by TCP both before and after a time in which it does not by the
 * route.
 */
static unsigned step_frames(struct via_choice *choice, const struct via_observation *seen,
			    uint64_t now_ns)
{
	/*
	 * A peer that is computing often answers a little late, so a short silence normally counts
	 * as an answer. Where a firewall is suspected, only a real answer counts.
	 */
	bool heard = seen->answered && !choice->degraded &&
		     (choice->suspicious ? !seen->silence_ns : seen->silence_ns < PATIENCE_NS);
	unsigned actions = 0;

	if (seen->tunnelled != (choice->frames == VIA_BY_TUNNEL))
		enter(choice, seen->tunnelled ? VIA_BY_TUNNEL : VIA_BY_ROUTE);
	if (choice->frames == VIA_BY_ROUTE &&
	    (seen->silence_ns >= PATIENCE_NS || choice->degraded ||
	     (choice->suspicious && !seen->answered)))
		enter(choice, VIA_DOUBTING);
	else if (choice->frames != VIA_BY_TUNNEL && heard &&
		 !(choice->suspicious && !choice->pinged))
		enter(choice, VIA_BY_ROUTE);

	/*
	 * If either side's socket has overflowed meanwhile, the route's silence does not prove a
	 * fault of the network.
	 */
	if (choice->frames == VIA_CONFIRMING && choice->pinged && seen->call == VIA_CALL_ANSWERED &&
	    seen->overflows != choice->overflows)
		choice->frames = VIA_DOUBTING;
	if (choice->frames == VIA_DOUBTING && has_pong(choice, seen, &actions)) {
		enter(choice, VIA_CONFIRMING);
		choice->overflows = seen->overflows;
		choice->confirm_ns = now_ns + (choice->refused ? 0 : VIA_RESPONSE_NS);
		actions |= VIA_TRY_ROUTE;
	}
	if (choice->frames == VIA_CONFIRMING && now_ns >= choice->confirm_ns &&
	    has_pong(choice, seen, &actions)) {
		enter(choice, VIA_BY_TUNNEL);
		choice->had_tunnel = true;
		choice->refused = false;
		choice->bad_periods = 0;
		/*
		 * If the route had worked for long, its back-off starts again from the shortest
		 * wait.
		 */
		if (now_ns > choice->route_test_ns + RETRY_MAX_NS)
			choice->route_tests = 0;
		choice->route_tests =
			via_max(choice->route_tests, choice->degraded ? DEGRADED_TESTS : 2);
		plan_route_test(choice, now_ns);
		actions |= VIA_ENTER_TUNNEL;
	} else if (choice->frames == VIA_BY_TUNNEL && seen->dialled &&
		   now_ns >= choice->route_test_ns) {
		plan_route_test(choice, now_ns);
		actions |= VIA_TRY_ROUTE;
	}
	if (seen->silence_ns && seen->lives && !choice->refused && !choice->distrusts)
		actions |= VIA_EXCUSE;
	return actions;
}

/* Returns whether frames have just taken the bulk over. */
static bool step_bulk(struct via_choice *choice, const struct via_observation *seen,
		      uint64_t now_ns)
{
	bool by_frames = choice->trial.frames, was_active = choice->active;
	struct via_stopwatch watch = via_stopwatch_start(choice->stepped_ns);

	choice->active = choice->wanted || (was_active && seen->has_bulk);
	if (seen->bound && seen->round_trip_ns)
		choice->round_trip_ns = seen->round_trip_ns;
	/*
	 * A round counts only while bulk really takes what the trial chose, frames or the stream.
	 */
	if (was_active && choice->active && !seen->tunnelled &&
	    (by_frames || (seen->bound && seen->call == VIA_CALL_ANSWERED)))
		via_trial_note(&choice->trial, seen->acknowledged - choice->acknowledged,
			       via_stopwatch_read(&watch, now_ns, 0), choice->round_trip_ns,
			       (int64_t)((seen->resent - choice->resent) * seen->segment_size));
	if (seen->tunnelled)
		choice->trial.frames = false;
	if (choice->active || seen->moved != choice->moved)
		choice->used_ns = now_ns;
	choice->wanted = false;
	choice->stepped_ns = now_ns;
	choice->acknowledged = seen->acknowledged;
	choice->moved = seen->moved;
	choice->resent = seen->resent;
	return choice->trial.frames && !by_frames;
}

/*
 * A connection that the peer's kernel has accepted is kept even if the peer does not answer, since
 * it may only be suspended. We give it up if its descriptor is needed for others.
 */
static bool call_has_failed(const struct via_choice *choice, const struct via_observation *seen,
			    uint64_t now_ns)
{
	uint64_t age_ns = now_ns - choice->dialled_ns;

	if (seen->call == VIA_CALL_ANSWERED || !seen->dialled || seen->tunnelled)
		return false;
	if (seen->crowded && !seen->bound && choice->frames == VIA_DOUBTING)
		return age_ns > PATIENCE_NS;
	return age_ns > VIA_CALL_MAX_NS && (seen->call == VIA_CALL_DIALLING || choice->refused);
}

static unsigned step_stream(struct via_choice *choice, const struct via_observation *seen,
			    bool lost_trial, uint64_t now_ns)
{
	bool for_frames = choice->frames != VIA_BY_ROUTE;
	bool for_bulk = choice->active && !choice->trial.frames && seen->may_bind;
	/*
	 * A peer closes a stream whose bind it refuses, unless that stream is its tunnel. So a call
	 * for a tunnel is not offered for bulk until the peer has answered through the tunnel.
	 */
	bool may_offer = !for_frames || (seen->tunnelled && !seen->silence_ns);
	unsigned actions = for_bulk && may_offer && !seen->bound ? VIA_BIND : 0;

	/* A request is not answered with another, or two failing sides would ask for ever. */
	if (for_bulk && !choice->wanted_by_peer && (seen->behind_nat || choice->failures) &&
	    seen->call <= VIA_CALL_DIALLING)
		actions |= VIA_REQUEST_DIAL;
	if (seen->call == VIA_CALL_NONE) {
		/*
		 * Long back-offs are only for bulk, which frames can carry meanwhile. A tunnel
		 * cannot wait that long.
		 */
		if (for_frames)
			choice->redial_ns = via_min(choice->redial_ns, now_ns + VIA_CALL_MAX_NS);
		if (!(for_frames || for_bulk) || now_ns < choice->redial_ns)
			return actions & VIA_REQUEST_DIAL;
		choice->dialled_ns = now_ns;
		choice->moved_before_call = seen->moved;
		choice->pinged = for_frames;
		return actions | VIA_DIAL | (for_frames ? VIA_PING : 0);
	}
	if (call_has_failed(choice, seen, now_ns))
		return VIA_HANG_UP | via_choice_lose_stream(choice, false, -ETIMEDOUT, now_ns);
	if (seen->call == VIA_CALL_ANSWERED) {
		choice->distrusts = false;
		if (now_ns - choice->dialled_ns > VIA_CALL_MAX_NS || for_frames)
			choice->failures = 0;
	}
	if (!for_frames && (lost_trial || now_ns - choice->used_ns >= IDLE_MAX_NS ||
			    (!seen->bound && (!for_bulk || seen->crowded)))) {
		choice->resent = choice->period.resent = 0;
		return VIA_HANG_UP;
	}
	return actions;
}

unsigned via_choice_step(struct via_choice *choice, const struct via_observation *seen,
			 uint64_t now_ns, uint64_t *next_ns)
{
	bool lost_trial = step_bulk(choice, seen, now_ns);
	unsigned actions = count_loss(choice, seen, now_ns);

	if (!actions) {
		actions = step_frames(choice, seen, now_ns);
		actions |= step_stream(choice, seen, lost_trial, now_ns);
	}
	/* A trial needs frequent readings, but there is nothing to read from a silent peer. */
	*next_ns = choice->active ? now_ns + via_max(VIA_ROUND_MIN_NS / 5,
						     via_min(seen->silence_ns, PATIENCE_NS))
				  : VIA_NEVER;
	if (choice->frames == VIA_CONFIRMING && now_ns < choice->confirm_ns)
		*next_ns = via_min(*next_ns, choice->confirm_ns);
	return actions;
}
