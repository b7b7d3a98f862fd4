/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses the way of one peer's traffic: whether its frames take their route or a stream, and when
 * it has a stream for bulk. docs/architecture.md has the table of states. This makes no system call
 * and reads no clock: what is seen goes in, and actions come out. way.c carries those out.
 */
#pragma once

#include "path/net/trial.h"

/* What is seen of the peer's circuit, and of its stream: the tunnel if it has one. */
struct via_sight {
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
	bool bound;	    /* it carries bulk, or we have offered that */
	bool lives;	    /* the far kernel answers */
	bool crowded;	    /* it takes a descriptor beyond our share */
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
	VIA_TRY_ROUTE = 1 << 6, /* send a probe by the route, whose answer may end the tunnel */
	VIA_EXCUSE = 1 << 7,	/* the peer is only stopped */
	VIA_BECKON = 1 << 8,
	VIA_REPORT_CLOSED = 1 << 9, /* nothing listens there */
};

/* All zeroes is the start. */
struct via_choice {
	enum via_frame_way {
		VIA_BY_ROUTE,
		VIA_DOUBTING, /* the route is silent or loses much: does the peer answer by TCP? */
		VIA_CONFIRMING, /* it did, so it runs: does the route answer now? */
		VIA_BY_TUNNEL,
	} frames;
	bool suspicious; /* there are signs of a firewall, so a silence is not waited for */
	bool refused;	 /* ICMP refused a first contact, which only TCP may disprove */
	bool degraded;	 /* the route passes frames, but too few */
	bool pinged;	 /* in this state, by this stream */
	bool had_tunnel;
	bool distrusts; /* the far side has taken a call and dropped it, as proxies do */
	unsigned failures, route_tests; /* in a row: of calls, and of the route from a tunnel */
	unsigned bad_periods;
	uint32_t overflows; /* when the confirmation began */
	uint64_t dialled_ns, redial_ns, confirm_ns, route_test_ns;
	uint64_t tolerant_ns; /* until then loss is put up with, since a tunnel lost as much */
	struct via_period {
		uint64_t end_ns, frames_sent, frames_resent, resent;
	} period;

	bool wanted; /* a long body was written, or the peer has beckoned, since the last step */
	bool active; /* bulk was under way at the last step */
	uint64_t stepped_ns, used_ns, acknowledged, moved, resent, round_trip_ns;
	struct via_trial trial;
};

/* A few times a second, after any change of the stream, and by *next_ns. Returns the actions. */
unsigned via_choice_step(struct via_choice *choice, const struct via_sight *sight, uint64_t now_ns,
			 uint64_t *next_ns);
/* The stream has ended, or could not be dialled, for this negative errno. Returns the actions. */
unsigned via_choice_lose_stream(struct via_choice *choice, bool had_answered, int error,
				uint64_t now_ns);
/* ICMP says that nothing listens on the peer's UDP port. Returns the actions; a step follows. */
unsigned via_choice_refuse(struct via_choice *choice, const struct via_sight *sight);

/* Whether a path that has no via_choice yet has need of one. */
bool via_choice_is_needed(uint64_t silence_ns, uint64_t frames_resent);

/* Time for a lost SYN to be sent again, and for a peer that computes to answer. */
#define VIA_CALL_MAX_NS (3 * VIA_SECOND)
