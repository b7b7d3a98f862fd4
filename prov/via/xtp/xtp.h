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
/*
 * How often a circuit through NAT needs a keep-alive probe. If the NAT forgets the flow, the outage
 * lasts until the next probe.
 */
#define VIA_XTP_NAT_HEARTBEAT_NS (2 * VIA_SECOND)

/* In these callbacks, `peer` is the pointer that the caller keeps with each circuit. */
struct via_xtp_callbacks {
	/*
	 * A remote endpoint opens a circuit to us. Returns the peer that takes the new circuit, or
	 * NULL to refuse. If the refused opener has not yet proven its address (via_xtp_is_proven),
	 * xtp sends it a cookie, and calls this again when the cookie comes back.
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
	 * These three follow a peer whose address changes; give all or none. `elsewhere` says
	 * whether `origin` differs from where we send. If so, xtp sends a cookie there, and calls
	 * `moved` once the peer has echoed it. `challenged` is called when the peer sends us such a
	 * cookie.
	 */
	bool (*elsewhere)(void *peer, const struct via_origin *origin);
	void (*moved)(void *peer, const struct via_origin *origin);
	void (*challenged)(void *peer, const struct via_origin *origin);
	/*
	 * The next bytes of a channel, valid during the call. Returns how many it took; the rest is
	 * offered again later.
	 */
	size_t (*deliver)(void *peer, enum via_channel channel, const void *bytes, size_t length);
	/*
	 * For TCP streams, which read straight into the receiver's buffer. `place` returns where
	 * the channel's next bytes belong (length 0 if unknown), and `placed` reports that so many
	 * were written there.
	 */
	struct iovec (*place)(void *peer, enum via_channel channel);
	void (*placed)(void *peer, enum via_channel channel, size_t length);
	/*
	 * Whether the application leaves the buffer from `place` unread until the whole body has
	 * come. Only then may bytes be decrypted into it before their tag is checked.
	 */
	bool (*is_unseen)(void *peer, enum via_channel channel);
	/* Optional: the peer has bulk for us, and asks us to dial a stream. */
	void (*dial_requested)(void *peer);
	/* An unreliable message. */
	void (*datagram)(void *owner, const void *greeting, size_t greeting_size, const void *bytes,
			 size_t length, const struct via_origin *origin);
	/* Optional: a datagram of ours lacked the ticket of the endpoint at `origin`. */
	void (*datagram_refused)(void *owner, const struct via_origin *origin);
	/* Probes go unanswered, or large frames vanish: time to doubt the route. Not fatal. */
	void (*route_failing)(void *peer, const char *what);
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
	const void *greeting;	   /* `greeting` and `key` must outlive the via_xtp. */
	const struct via_key *key; /* size 0: frames carry a CRC and are not encrypted */
	size_t greeting_size;
	/* So many leading bytes of the greeting are masked with the acceptor's ticket. */
	size_t secret_size;
	uint64_t ticket;   /* that callers must have; 0: anyone may call */
	bool raw_needs_ip; /* raw frames count only while frames come by IP too */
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

/*
 * Initialises libcrypto now instead of at first use, so that its exit handler is registered before
 * any that the caller registers later.
 */
void via_xtp_start_ciphers(void);

/*
 * Opens a circuit to a peer. Data may be written at once, without waiting for the answer.
 * `frame_size` is the largest frame that our side of the route takes.
 */
struct via_xtp_circuit *via_xtp_open(struct via_xtp *xtp, void *peer, uint32_t context,
				     uint64_t ticket, size_t frame_size, uint64_t now_ns);
/*
 * Lowers the circuit's largest frame size. Call it after accepting a circuit, and when the kernel
 * reports a smaller MTU.
 */
void via_xtp_set_frame_size(struct via_xtp_circuit *circuit, size_t frame_size);
void via_xtp_set_lanes(struct via_xtp_circuit *circuit,
		       const enum via_lane lanes[VIA_CHANNEL_COUNT]);
/* Either side may find that NAT lies between the two, and first contact tells the other. */
void via_xtp_set_translated(struct via_xtp_circuit *circuit);
bool via_xtp_is_translated(const struct via_xtp_circuit *circuit);
/*
 * Gives the next frame a long header and a request for status, so that the peer can learn our
 * current address from it.
 */
void via_xtp_introduce(struct via_xtp_circuit *circuit);
/*
 * As via_xtp_introduce, and also retransmits all data in flight, since the route that it took has
 * failed.
 */
void via_xtp_rerouted(struct via_xtp_circuit *circuit);
/*
 * Begins an orderly close. The circuit takes and sends no more data, and only repeats its farewell
 * and its last acknowledgement. It ends, with the error 0, once the peer has heard them or is gone.
 * Returns whether that is worth waiting for: true if the peer has sent us data, since it may not
 * know that the data arrived.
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
/*
 * Call this when lent memory may have been freed. Each channel stops for good before its first lent
 * byte. Returns whether any channel had lent memory.
 */
bool via_xtp_withhold_lent(struct via_xtp_circuit *circuit);
/*
 * Whether via_xtp_withhold_lent stopped the channel, and the peer has acknowledged every byte
 * before the stop.
 */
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
/*
 * Sends a keep-alive probe to an idle peer. If probes go unanswered for the peer timeout, the
 * circuit ends.
 */
void via_xtp_probe(struct via_xtp_circuit *circuit, uint64_t now_ns);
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
/*
 * Builds the frame for one unreliable message. Returns NULL under a job key, since without a
 * circuit the receiver could not detect a replay.
 */
const struct via_batch *via_xtp_datagram(struct via_xtp *xtp, uint64_t ticket,
					 const struct iovec *iov, size_t iov_count);

/*
 * via_xtp_tick runs the timers that are due, and is cheap when none is. via_xtp_deadline returns
 * when the next one is due, or VIA_NEVER.
 */
void via_xtp_tick(struct via_xtp *xtp, uint64_t now_ns);
uint64_t via_xtp_deadline(const struct via_xtp *xtp);

void via_xtp_statistics(const struct via_xtp_circuit *circuit,
			struct via_xtp_statistics *statistics);
/* Only the counts of frames, which takes less time. */
void via_xtp_count_frames(const struct via_xtp_circuit *circuit,
			  struct via_xtp_statistics *statistics);
/* Frames that were damaged, foreign or of another version, and belong to no circuit. */
uint64_t via_xtp_strays(const struct via_xtp *xtp);
