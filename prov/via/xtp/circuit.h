/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The structures of a circuit and of the endpoint that holds it, which only the files of this
 * folder use.
 */
#pragma once

#include <via/list.h>
#include <via/table.h>
#include <via/timer.h>

#include "xtp/channel.h"
#include "xtp/congestion.h"
#include "xtp/seal.h"
#include "xtp/xtp.h"

enum { XTP_TOMBSTONES = 256, XTP_SCRATCH_SIZE = VIA_BATCH_BYTES + 1024 };
/*
 * The most circuits in TIME-WAIT, which then take about 64 MiB. At this limit, new peers are
 * ignored until one of those circuits expires.
 */
enum { XTP_TIME_WAIT_MAX = 65536 };
/* Senders are counted in epochs of about 8 ms, many round trips of a LAN. */
enum { XTP_EPOCH_SHIFT = 23 };
/*
 * After so many unanswered probes, frames get long headers, which a peer that has restarted can
 * refuse.
 */
enum { XTP_QUIET_PROBES = 3 };

/* One piece of data in one frame, from when it is sent until it is known to be taken or lost. */
struct xtp_flight {
	uint64_t number, sent_ns, offset;
	uint16_t length, frame_length;
	/* The bytes that it adds to `in_flight`; 0 once it is acknowledged or lost. */
	uint16_t charge;
	uint8_t channel;
	bool in_bulk; /* its batch was longer than VIA_BATCH_FEW */
};

enum xtp_state {
	XTP_OPENING,   /* we opened it, and have no answer */
	XTP_ANSWERING, /* we accepted it, and the opener may not know our id */
	XTP_OPEN_BOTH,
	XTP_ENDED,
	XTP_TIME_WAIT, /* closed, but kept to refuse retransmissions of the opener's OPEN */
};

struct via_xtp_circuit {
	struct via_xtp *xtp;
	void *peer;
	enum xtp_state state;
	bool accepted, opener_heard_us;
	bool half_open; /* the opener has not shown that it receives at its address */
	bool ask_due, status_due, echo_due, status_stale;
	bool parting;	 /* every frame is a farewell */
	bool twice_due;	 /* the next frame is sent twice */
	bool unanswered; /* more than XTP_QUIET_PROBES probes have had no answer */
	bool draining, stalled, redirected;
	bool peer_listens, translated;
	bool long_due; /* the next frame has a long header, by which the peer can follow us */
	uint8_t lanes[VIA_CHANNEL_COUNT];
	uint8_t abandoned; /* a bit for each channel that ended with bytes unacknowledged */
	uint32_t id, peer_id, peer_context;
	uint32_t frame_size, frame_ceiling;
	uint64_t nonce, peer_nonce, cookie;
	uint64_t ticket;    /* the acceptor's */
	uint64_t ip_ns;	    /* when a frame last came by IP */
	uint64_t opened_ns; /* by the opener's clock */
	struct xtp_seal sealer, opener;
	struct via_list ready_node;

	struct xtp_outflow out[VIA_CHANNEL_COUNT];
	/* The TCP streams that we read from. `writers` counts those that we also write to. */
	struct via_list streams;
	unsigned writers;
	uint8_t status_flags; /* for every status */
	/*
	 * If a stream stopped while it held the only copy of some request data (see
	 * XTP_EXTENT_TCP_ACKED), `stranded_end` is the offset where that data ends, and otherwise
	 * 0. `stranded_number` is the number of the first frame sent after the stop.
	 */
	uint64_t stranded_end, stranded_number;
	struct via_fifo flights;
	uint64_t next_number;
	uint32_t unasked_bytes, unasked_frames, frames_since_turn;
	uint64_t status_number; /* of the frame that brought the latest status */
	/*
	 * Bytes in flight that the latest status could not report, as its list of ranges was full.
	 */
	size_t unreported;
	/* The newest flight in bulk that has arrived, and when we learnt of it. */
	uint64_t bulk_number, bulk_moved_ns;
	uint16_t peer_marks;
	uint8_t peer_duplicates, blackouts, fruitless;
	uint16_t blackout_length; /* frames this long have been lost `blackouts` times in a row */
	struct xtp_congestion congestion;

	struct xtp_inflow in[VIA_CHANNEL_COUNT];
	uint64_t largest;
	/*
	 * Frames numbered below `floor` are dropped, since the 32-bit offsets in them may have
	 * wrapped. Each time streams have brought another XTP_AGEING_BYTES, `floor` rises to the
	 * value that `largest` had the time before.
	 */
	uint64_t floor, next_floor, streamed_in;
	uint32_t echo, epoch;
	uint16_t marks;
	uint8_t duplicates;

	struct via_timer timer; /* due no later than `deadline_ns` and `release_ns` */
	uint64_t deadline_ns, raise_ns, detour_ns;
	uint64_t release_ns; /* when the pacer lets data go again; 0 if it holds none */
	/* The time since the first unanswered probe or, in TIME-WAIT, the time spent there. */
	struct via_stopwatch silence;
	/*
	 * The part of `silence` in which the peer was known to be alive. It does not count towards
	 * the timeout.
	 */
	uint64_t excused_ns;
	uint64_t closed_ns; /* `silence` when the port was first reported closed, or VIA_NEVER */
	unsigned probes;
	uint64_t frames_sent, frames_received, frames_resent;
};

struct via_xtp {
	struct via_xtp_config config;
	uint64_t now_ns;
	struct via_list ready;
	struct via_timer_heap timers;
	size_t waiting;			   /* circuits that have a deadline */
	struct via_xtp_circuit **circuits; /* by id */
	uint32_t id_count, id_capacity;
	struct via_fifo free_ids;
	struct via_table accepted; /* by the opener's nonce */
	/*
	 * The openers' nonces of the circuits that most recently left TIME-WAIT: as a set for
	 * lookup, and as a queue for dropping the oldest.
	 */
	struct via_table retired_nonces;
	struct via_fifo retired_order;
	/* A half-open circuit in TIME-WAIT is counted only in `half_open`. */
	size_t half_open, time_wait_count;
	size_t held; /* the memory of all fragments */
	uint64_t nonce_count, strays;
	uint64_t datagram_nonce;
	bool listens; /* for streams */
	/*
	 * By hash of the opener's nonce: when such a circuit was last destroyed, or else when this
	 * endpoint was created. An OPEN older than that may be a replay, and must echo a cookie.
	 */
	uint64_t tombstones_ns[XTP_TOMBSTONES];
	/* The receive budget is shared among the circuits that sent data in the latest epochs. */
	uint32_t epoch, senders, previous_senders;
	struct via_spares spares; /* for extents and fragments */
	char clash[VIA_CLASH_MAX];
	struct via_batch batch;
	uint8_t scratch[XTP_SCRATCH_SIZE];
};

static inline bool xtp_keyed(const struct via_xtp *xtp)
{
	return xtp->config.key->size;
}

static inline uint64_t xtp_wall_ns(const struct via_xtp *xtp)
{
	return xtp->config.wall_ns + (xtp->now_ns - xtp->config.now_ns);
}

/*
 * Whether the circuit's data is on a background lane, and so must keep network queues short for the
 * sake of other traffic.
 */
static inline bool xtp_is_background(const struct via_xtp_circuit *circuit)
{
	return circuit->lanes[VIA_CHANNEL_DATA] >= VIA_LANE_BULK;
}

static inline void xtp_make_ready(struct via_xtp_circuit *circuit)
{
	if (via_list_empty(&circuit->ready_node) && circuit->state < XTP_ENDED)
		via_list_append(&circuit->xtp->ready, &circuit->ready_node);
}

/* circuit.c */
struct via_xtp_circuit *xtp_circuit_create(struct via_xtp *xtp);
uint64_t xtp_fresh_nonce(struct via_xtp *xtp);
void xtp_circuit_destroy(struct via_xtp_circuit *circuit);
/* Destroys a circuit at the end of its TIME-WAIT, and remembers only the opener's nonce. */
void xtp_circuit_retire(struct via_xtp_circuit *circuit);
void xtp_circuit_end(struct via_xtp_circuit *circuit, int error, const char *cause);
void xtp_circuit_proven(struct via_xtp_circuit *circuit);
bool xtp_all_acknowledged(const struct via_xtp_circuit *circuit);

/* contact.c */
void xtp_receive_long(struct via_xtp *xtp, const uint8_t *frame, size_t length,
		      const struct via_origin *origin);
size_t xtp_write_long(const struct via_xtp_circuit *circuit, uint8_t *to);

/* receive.c */
void xtp_receive_chunks(struct via_xtp_circuit *circuit, uint64_t number, const uint8_t *chunks,
			size_t length);
/* Delivers or holds data from a stream, which is not sent again. False if there is no room. */
bool xtp_receive_streamed(struct via_xtp_circuit *circuit, enum via_channel channel,
			  uint64_t offset, const uint8_t *bytes, size_t length);
/* Delivers the held data that has become next in line. */
void xtp_offer_held(struct via_xtp_circuit *circuit, enum via_channel channel);
/* Offers held data to the caller again. */
void xtp_redeliver(struct via_xtp_circuit *circuit);

/* status.c */
size_t xtp_write_status(struct via_xtp_circuit *circuit, uint8_t *to, size_t room);
void xtp_read_status(struct via_xtp_circuit *circuit, const struct xtp_status *status,
		     const uint8_t *ranges);
/* Treats all that is in flight as lost, and as no sign of congestion. */
void xtp_resend_all(struct via_xtp_circuit *circuit);

/* timer.c */
void xtp_schedule(struct via_xtp_circuit *circuit, uint64_t deadline_ns);
/* Makes a circuit that has data in flight ready at that time. */
void xtp_schedule_release(struct via_xtp_circuit *circuit, uint64_t release_ns);
void xtp_unschedule(struct via_xtp_circuit *circuit);
/* Destroys a circuit whose TIME-WAIT is over, or else sets its timer for the next check. */
void xtp_age_time_wait(struct via_xtp_circuit *circuit);
void xtp_timer_expired(struct via_timer *timer, uint64_t now_ns);
/* Sets the timer from what the circuit is waiting for. */
void xtp_reschedule(struct via_xtp_circuit *circuit);
