/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The reliable protocol. A via_xtp serves one endpoint and holds a circuit for each peer. It makes
 * no system call and reads no clock: time, randomness and frames are arguments. The caller
 * serialises all calls. Callbacks may open and write to circuits, but not close one, receive, emit
 * or tick.
 */
#pragma once

#include <via/frame.h>
#include <via/settings.h>

struct via_xtp;
struct via_xtp_circuit;
struct via_xtp_stream;

#define VIA_XTP_NO_TICKET                                                                          \
	"its address here lacks its ticket, or has an earlier endpoint's; pass on the whole name " \
	"from fi_getname, or set FI_VIA_ADMIT=anyone for it"

enum { VIA_XTP_FRAME_MIN = 512 };
/* How often a translated circuit must be poked: the longest that a NAT's loss of it then lasts. */
#define VIA_XTP_NAT_HEARTBEAT_NS (2 * VIA_SECOND)

/* Each returns or takes the `peer` pointer that the caller keeps with a circuit. */
struct via_xtp_callbacks {
	/*
	 * A first contact. Returns the peer that takes the new circuit, or NULL to refuse. A caller
	 * that was not via_xtp_is_proven is asked for that proof, and then offered again.
	 */
	void *(*accept)(void *owner, const void *greeting, size_t size,
			const struct via_origin *origin, struct via_xtp_circuit *circuit);
	/* A circuit that we opened has its first answer, from `origin`. Precedes any data. */
	void (*answered)(void *peer, const void *greeting, size_t size,
			 const struct via_origin *origin);
	/* The port of another context under our address, or 0 if there is no such context. */
	uint16_t (*locate)(void *owner, uint32_t context);
	/* The context that we asked for listens at `origin`. */
	void (*redirected)(void *peer, const struct via_origin *origin);
	/*
	 * These three are optional together. If the peer is heard from `elsewhere` than we send to,
	 * it is asked to show that it receives there, and has then `moved`. We are `challenged` in
	 * turn.
	 */
	bool (*elsewhere)(void *peer, const struct via_origin *origin);
	void (*moved)(void *peer, const struct via_origin *origin);
	void (*challenged)(void *peer, const struct via_origin *origin);
	/*
	 * The next bytes of a channel, valid during the call. Returns how many it took; the rest is
	 * offered again later.
	 */
	size_t (*deliver)(void *peer, enum via_channel channel, const void *bytes, size_t length);
	/* For streams: where the channel's next bytes belong (length 0: nowhere), and that they
	 * came. */
	struct iovec (*place)(void *peer, enum via_channel channel);
	void (*placed)(void *peer, enum via_channel channel, size_t length);
	/* Whether nobody looks at that place until all of the body has come. */
	bool (*is_unseen)(void *peer, enum via_channel channel);
	/* Optional: the peer has bulk for us, and asks us to dial a stream. */
	void (*beckoned)(void *peer);
	/* An unreliable message. */
	void (*datagram)(void *owner, const void *greeting, size_t greeting_size, const void *bytes,
			 size_t length, const struct via_origin *origin);
	/* Optional: a datagram of ours lacked the ticket of the endpoint at `origin`. */
	void (*unwelcome)(void *owner, const struct via_origin *origin);
	/* Probes go unanswered, or large frames vanish: time to doubt the route. Not fatal. */
	void (*troubled)(void *peer, const char *what);
	/*
	 * The circuit has ended, and touches no lent memory again; the caller must still close it.
	 * `error` is a negative errno: ESHUTDOWN if the peer closed in good order, ETIMEDOUT,
	 * ECONNRESET (restarted), ECONNREFUSED, EPROTO (version), EKEYREJECTED, EACCES (ticket).
	 */
	void (*ended)(void *peer, int error, const char *cause);
	/* Sends one frame that belongs to no circuit: a cookie or a refusal. */
	void (*reply)(void *owner, const struct via_origin *origin, const struct via_batch *batch);
};

struct via_xtp_config {
	const struct via_xtp_callbacks *callbacks;
	void *owner;
	uint32_t context;	   /* our number within the port */
	const void *greeting;	   /* these two outlive the via_xtp */
	const struct via_key *key; /* size 0: frames carry a CRC and are not encrypted */
	size_t greeting_size;
	size_t secret_size; /* of the greeting's start, which only the callee's ticket uncovers */
	uint64_t ticket;    /* that callers must have; 0: anyone may call */
	bool raw_needs_ip;  /* raw frames count only while frames come by IP too */
	uint64_t seed[2];
	uint64_t now_ns;
	uint64_t wall_ns; /* the time of day at now_ns */
	uint64_t peer_timeout_ns;
	size_t receive_budget; /* bytes that the link can hold for us, from all peers together */
	size_t max_half_open;
};

struct via_xtp_statistics {
	uint64_t frames_sent, frames_received, frames_resent;
	uint64_t round_trip_ns, window, credit, in_flight, frame_size, memory;
};

struct via_xtp *via_xtp_create(const struct via_xtp_config *config);
void via_xtp_destroy(struct via_xtp *xtp);

/* Ciphers start by themselves too. They end in an exit handler, which this registers now. */
void via_xtp_start_ciphers(void);

/* Data may follow at once. `frame_size` is the largest frame that our side of the route takes. */
struct via_xtp_circuit *via_xtp_open(struct via_xtp *xtp, void *peer, uint32_t context,
				     uint64_t ticket, size_t frame_size, uint64_t now_ns);
/* For an accepted circuit, and when the kernel reports a smaller MTU. */
void via_xtp_set_frame_size(struct via_xtp_circuit *circuit, size_t frame_size);
void via_xtp_set_lanes(struct via_xtp_circuit *circuit,
		       const enum via_lane lanes[VIA_CHANNEL_COUNT]);
/* Either side may find that NAT lies between the two, and first contact tells the other. */
void via_xtp_set_translated(struct via_xtp_circuit *circuit);
bool via_xtp_is_translated(const struct via_xtp_circuit *circuit);
/* The next frame asks for an answer, and lets the peer learn the way by which it came. */
void via_xtp_introduce(struct via_xtp_circuit *circuit);
/* The same, and what is in flight goes again, since it took a way that failed. */
void via_xtp_rerouted(struct via_xtp_circuit *circuit);
/*
 * From now on the circuit takes and sends no data, and only repeats that we are done and what has
 * come. It ends, with the error 0, once the peer has heard that or is gone. Returns whether that is
 * worth waiting for, as the peer may not know that its data has arrived.
 */
bool via_xtp_farewell(struct via_xtp_circuit *circuit, uint64_t now_ns);
/* Forgets the circuit at once, with whatever it had not sent. */
void via_xtp_close(struct via_xtp_circuit *circuit);

/* Contiguous room at the end of a channel, or NULL while too much is unacknowledged. */
void *via_xtp_reserve(struct via_xtp_circuit *circuit, enum via_channel channel, size_t length);
void via_xtp_commit(struct via_xtp_circuit *circuit, enum via_channel channel, size_t length);
/*
 * Appends memory without copying it; false while enough is waiting. It stays in use until it is
 * acknowledged or confirmed, or the circuit ends.
 */
bool via_xtp_lend(struct via_xtp_circuit *circuit, enum via_channel channel, const void *bytes,
		  size_t length);
/* Lent memory may have been freed: each channel stops for good before its first lent byte. Returns whether there was any. */
bool via_xtp_withhold_lent(struct via_xtp_circuit *circuit);
/* Whether the peer has acknowledged all up to such a stop. */
bool via_xtp_withheld(const struct via_xtp_circuit *circuit, enum via_channel channel);
/* How many bytes were ever appended to the channel. */
uint64_t via_xtp_position(const struct via_xtp_circuit *circuit, enum via_channel channel);
/* How many of those the peer is known to have. */
uint64_t via_xtp_acknowledged(const struct via_xtp_circuit *circuit, enum via_channel channel);
/*
 * The caller has learnt that the peer took the channel up to `position`: those bytes are let go.
 * Returns false if they were never sent.
 */
bool via_xtp_confirm(struct via_xtp_circuit *circuit, enum via_channel channel, uint64_t position);
/* Whether the peer has acknowledged all. If not, it is asked for its status without delay. */
bool via_xtp_drain(struct via_xtp_circuit *circuit);
/* Bytes that were appended and not yet sent, on all channels. */
size_t via_xtp_unsent(const struct via_xtp_circuit *circuit);
/* Asks an idle peer whether it is still there. Silence ends the circuit, as ever. */
void via_xtp_poke(struct via_xtp_circuit *circuit, uint64_t now_ns);
/* For how long probes have gone unanswered; 0 if the peer's address may be forged. */
uint64_t via_xtp_silence_ns(const struct via_xtp_circuit *circuit);
/* The peer is known to live, so its silence until now does not count towards the timeout. */
void via_xtp_excuse(struct via_xtp_circuit *circuit);
/* Whether the peer has shown that it receives at its address. */
bool via_xtp_is_proven(const struct via_xtp_circuit *circuit);
bool via_xtp_is_answered(const struct via_xtp_circuit *circuit);
/*
 * The network reports the peer's port closed. That soon ends a circuit that has had no answer, and
 * another only if the reports go on for a second in which the peer answers no probe.
 */
void via_xtp_port_closed(struct via_xtp_circuit *circuit, uint64_t now_ns);
/*
 * Whether the channel has bytes that the peer has not acknowledged, or had when the circuit ended.
 */
bool via_xtp_unacknowledged(const struct via_xtp_circuit *circuit, enum via_channel channel);

void via_xtp_receive(struct via_xtp *xtp, const struct via_arrival *arrival, uint64_t now_ns);

/*
 * Nothing is sent until the caller asks. Returns the next batch and whose it is, or NULL when no
 * circuit may send more. The batch is valid until the next call into xtp.
 */
const struct via_batch *via_xtp_emit(struct via_xtp *xtp, uint64_t now_ns, void **peer);
/* Whether via_xtp_emit may have anything to return. */
bool via_xtp_is_ready(const struct via_xtp *xtp);
/* Frames one unreliable message. Returns NULL under a key, since a replay could not be told. */
const struct via_batch *via_xtp_datagram(struct via_xtp *xtp, uint64_t ticket,
					 const struct iovec *iov, size_t iov_count);

/* Runs the timers that are due. Both are cheap when none is; the deadline may be VIA_NEVER. */
void via_xtp_tick(struct via_xtp *xtp, uint64_t now_ns);
uint64_t via_xtp_deadline(const struct via_xtp *xtp);

void via_xtp_statistics(const struct via_xtp_circuit *circuit,
			struct via_xtp_statistics *statistics);
/* Only the counts of frames, which takes less time. */
void via_xtp_count_frames(const struct via_xtp_circuit *circuit,
			  struct via_xtp_statistics *statistics);
/* Frames that were damaged, foreign or of another version, and belong to no circuit. */
uint64_t via_xtp_strays(const struct via_xtp *xtp);
