/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Decides how one peer's traffic travels: whether its frames take their usual route or are
 * tunnelled through a TCP stream, and when it has a stream for bulk. A "call" is a TCP connection
 * attempt. docs/architecture.md has the table of states. This code makes no system call and reads
 * no clock: observations go in, and actions come out, which steering.c carries out.
 */
#pragma once

#include "path/net/trial.h"

/*
 * A snapshot of the peer's circuit and of one stream: the tunnel if there is one, and otherwise the
 * first stream.
 */
struct via_observation {
	bool answered;	     /* the circuit has had an answer */
	uint64_t silence_ns; /* for how long probes have gone unanswered */
	uint64_t frames_sent, frames_resent;
	uint64_t acknowledged; /* bytes of ours */
	bool has_bulk;	       /* a long body is unacknowledged */
	bool may_bind;
	bool behind_nat; /* the peer may be out of reach of our calls */
	bool tunnelled;

	enum via_call {
		VIA_CALL_NONE,
		VIA_CALL_DIALLING,
		VIA_CALL_WAITING,  /* the peer's kernel has taken it, but the peer owes an answer */
		VIA_CALL_ANSWERED, /* the peer has answered all that we asked by it */
	} call;
	bool dialled;	    /* by us */
	bool bound;	    /* it carries bulk, or no further offer of that may be made */
	bool lives;	    /* the far kernel answers */
	bool crowded;	    /* the stream's descriptor exceeds our share */
	uint64_t moved;	    /* bytes that any of the peer's streams have carried */
	uint64_t resent;    /* segments that it had to send again */
	uint32_t overflows; /* rises when either side loses frames because it is swamped */
	size_t segment_size;
	uint64_t round_trip_ns;
};

/* Several may come together. They are carried out in this order. */
enum via_action {
	VIA_LEAVE_TUNNEL = 1 << 0,
	VIA_HANG_UP = 1 << 1,
	VIA_DIAL = 1 << 2,
	VIA_BIND = 1 << 3, /* offer the stream for bulk */
	VIA_PING = 1 << 4, /* ask for an answer by the stream */
	VIA_ENTER_TUNNEL = 1 << 5,
	VIA_TRY_ROUTE = 1 << 6,	    /* send a probe by the route, whose answer may end the tunnel */
	VIA_EXCUSE = 1 << 7,	    /* the peer is alive but suspended: do not time it out */
	VIA_REQUEST_DIAL = 1 << 8,  /* ask the peer to dial us */
	VIA_REPORT_CLOSED = 1 << 9, /* nothing listens there */
};

/* All zeroes is the start. */
struct via_choice {
	enum via_choice_state {
		VIA_BY_ROUTE,
		VIA_DOUBTING, /* the route is silent or loses much: does the peer answer by TCP? */
		/* the peer answered by TCP, so it runs: does the route answer now? */
		VIA_CONFIRMING,
		VIA_BY_TUNNEL,
	} frames;
	/*
	 * There are signs of a firewall, so TCP is tried at once, without first waiting for a long
	 * silence.
	 */
	bool suspicious;
	bool refused;  /* ICMP refused a first contact, which only TCP may disprove */
	bool degraded; /* the route passes frames, but too few */
	bool pinged;   /* a ping was sent on this stream since `frames` last changed */
	bool had_tunnel;
	bool distrusts; /* the far side has taken a call and dropped it, as proxies do */
	/*
	 * How many calls have failed in a row, and how often the route has been tested from a
	 * tunnel.
	 */
	unsigned failures, route_tests;
	unsigned bad_periods;
	uint32_t overflows; /* when the confirmation began */
	uint64_t dialled_ns, redial_ns, confirm_ns, route_test_ns;
	uint64_t moved_before_call; /* `moved` stays at this if the peer refuses the stream */
	uint64_t tolerant_ns; /* until then loss is put up with, since a tunnel lost as much */
	struct via_period {
		uint64_t end_ns, frames_sent, frames_resent, resent;
	} period;

	bool wanted; /* a long body was written, or the peer has asked us to dial, since the last
			step */
	bool wanted_by_peer; /* `wanted` was last set by such a request */
	bool active;	     /* bulk was under way at the last step */
	uint64_t stepped_ns, used_ns, acknowledged, moved, resent, round_trip_ns;
	struct via_trial trial;
};

/*
 * Call this a few times a second, after any change of the stream, and no later than *next_ns.
 * Returns a set of via_action bits.
 */
unsigned via_choice_step(struct via_choice *choice, const struct via_observation *seen,
			 uint64_t now_ns, uint64_t *next_ns);
/* The stream has ended, or could not be dialled, for this negative errno. Returns the actions. */
unsigned via_choice_lose_stream(struct via_choice *choice, bool had_answered, int error,
				uint64_t now_ns);
/* ICMP says that nothing listens on the peer's UDP port. Returns the actions; a step follows. */
unsigned via_choice_refuse(struct via_choice *choice, const struct via_observation *seen);

/* Whether a path that has no via_choice yet has need of one. */
bool via_choice_is_needed(uint64_t silence_ns, uint64_t frames_resent);

/* Time for a lost SYN to be sent again, and for a peer that computes to answer. */
#define VIA_CALL_MAX_NS (3 * VIA_SECOND)
