/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a TCP connection carries: blocks, each of which holds a run of a channel's data or a note.
 * Data keeps its offset in the channel, so several streams and frames can share the work. Whatever
 * a stream fails to deliver goes again by frames, and nothing arrives twice. As all of xtp, this
 * makes no system call: the caller moves the bytes.
 */
#pragma once

#include <via/list.h>

#include "xtp/seal.h"
#include "xtp/xtp.h"

enum { VIA_XTP_BIND_SIZE = sizeof(struct xtp_bind), VIA_XTP_LOAD_BLOCKS = 16 };

/*
 * Notes are control blocks, which belong to no channel. A stream can carry them before it is bound
 * to a circuit.
 */
enum via_note { VIA_NOTE_FRAME = 0x10, VIA_NOTE_BIND, VIA_NOTE_PING, VIA_NOTE_PONG };

/* The bytes that a stream should carry next. They are valid until the next call into xtp. */
struct via_xtp_load {
	struct iovec iov[3 + 2 * VIA_XTP_LOAD_BLOCKS];
	size_t count;
	enum via_lane lane;
	struct xtp_block blocks[VIA_XTP_LOAD_BLOCKS]; /* the headers of the new blocks in `iov` */
	size_t block_count;
};

struct xtp_bytes {
	uint8_t *start;
	size_t used, size;
};

/* The caller provides the memory, and leaves the fields alone. */
struct via_xtp_stream {
	/* Takes a note of at most VIA_FRAME_MAX bytes. Returns 0, or a negative errno to stop. */
	int (*noted)(struct via_xtp_stream *stream, enum via_note kind, const uint8_t *bytes,
		     size_t length);
	struct via_xtp_circuit *circuit; /* NULL until it is bound, and once it has left */
	struct via_list node;		 /* among the circuit's */
	bool writing;			 /* it may be given data */
	bool broken;			 /* a block that it has begun cannot be finished */
	uint64_t salt, peer_salt;
	struct xtp_stream_end {
		struct xtp_seal seal;
		uint64_t blocks;
	} out, in;

	/* Going out: the rest of the block that is begun, then the queue, then new blocks. */
	struct xtp_block begun;
	size_t begun_left;	/* of its header and data */
	struct xtp_bytes queue; /* notes, and sealed blocks */
	size_t queue_sent, unasked;
	uint8_t last_channel;
	enum via_lane lane;

	/* Coming in. `offset` and `length` of plain data are of what has yet to come. */
	struct xtp_block block;
	size_t header_read;
	struct xtp_bytes gathered; /* the start of a note or of a sealed block */
};

struct via_xtp_progress {
	uint64_t acknowledged, unacknowledged; /* bytes of all channels, by frames or streams */
};

/* From now on, first contacts tell peers that we take streams. */
void via_xtp_listen(struct via_xtp *xtp);
/* Whether the circuit is ready for a stream, and whether the peer can be dialled for one. */
bool via_xtp_may_bind(const struct via_xtp_circuit *circuit);
bool via_xtp_peer_listens(const struct via_xtp_circuit *circuit);
/* Asks the peer to dial us: now, and in each status until a stream is bound or this is off. */
void via_xtp_request_dial(struct via_xtp_circuit *circuit, bool on);
/* If both sides dial at once, the stream of the one that opened the circuit stays. */
bool via_xtp_is_opener(const struct via_xtp_circuit *circuit);
enum via_lane via_xtp_lane(const struct via_xtp_circuit *circuit, enum via_channel channel);
struct via_xtp_progress via_xtp_progress(const struct via_xtp_circuit *circuit);

void via_xtp_write_bind(struct via_xtp_stream *stream, struct via_xtp_circuit *circuit,
			uint8_t bind[VIA_XTP_BIND_SIZE]);
/* Returns the peer whose circuit it names, or NULL for a stranger's. */
void *via_xtp_read_bind(struct via_xtp_stream *stream, struct via_xtp *xtp,
			const uint8_t bind[VIA_XTP_BIND_SIZE]);
/*
 * Starts the stream, once each side has the other's bind. This and the next two functions are safe
 * inside any callback.
 */
void via_xtp_stream_start(struct via_xtp_stream *stream, struct via_xtp_circuit *circuit);
/*
 * Stops writing to the stream. Frames retransmit what the peer has not acknowledged. The stream may
 * still be read.
 */
void via_xtp_stream_stop(struct via_xtp_stream *stream);
/* Stops the stream and detaches it from its circuit, so that no data is read from it either. */
void via_xtp_stream_leave(struct via_xtp_stream *stream);
void via_xtp_stream_clear(struct via_xtp_stream *stream);

/* Returns where the note's bytes go, or NULL if too much is queued or there is no memory. */
uint8_t *via_xtp_stream_note(struct via_xtp_stream *stream, enum via_note kind, size_t length,
			     enum via_lane lane);
/*
 * If the channel has at least `least` unsent bytes, its data goes by streams instead of frames
 * until no unsent data is left.
 */
void via_xtp_divert(struct via_xtp_circuit *circuit, enum via_channel channel, size_t least);
/* Whether there is something to write, now or once the peer has room. */
bool via_xtp_stream_has_work(const struct via_xtp_stream *stream);
bool via_xtp_stream_can_write(const struct via_xtp_stream *stream);
/* Whether other streams of the same circuit share the data with this one. */
bool via_xtp_stream_is_shared(const struct via_xtp_stream *stream);
/* Returns 1 and a load, 0 if there is nothing to write for now, or a negative errno. */
int via_xtp_stream_load(struct via_xtp_stream *stream, struct via_xtp_load *load);
void via_xtp_stream_wrote(struct via_xtp_stream *stream, const struct via_xtp_load *load,
			  size_t length, uint64_t now_ns);

/*
 * As via_xtp_lend, but the loan is revocable: the caller may take the memory back before the data
 * is acknowledged, with via_xtp_copy_revocable. Such data is sent by streams, and is copied if a
 * stream stops before the peer has acknowledged it.
 */
bool via_xtp_lend_revocably(struct via_xtp_circuit *circuit, enum via_channel channel,
			    const void *bytes, size_t length);
bool via_xtp_has_revocable(const struct via_xtp_circuit *circuit, enum via_channel channel,
			   const void *start, size_t length);
/* Replaces the channel's revocable memory by copies. Without memory for that, the circuit ends. */
void via_xtp_copy_revocable(struct via_xtp_circuit *circuit, enum via_channel channel);
/* The offset of the first byte that is still in revocable memory, or UINT64_MAX. */
uint64_t via_xtp_first_revocable(const struct via_xtp_circuit *circuit, enum via_channel channel);
/*
 * As via_xtp_copy_revocable for the request channel, but copies only what the peer's kernel may
 * lack: unwritten bytes, and the last `in_flight` that were written. The peer reads a stream to its
 * end even if it breaks, so earlier bytes are safe. The stream must be the only one of its circuit.
 */
void via_xtp_stream_revoke_all(struct via_xtp_stream *stream, size_t in_flight);
/*
 * As via_xtp_stream_revoke_all, but only for bodies that are completely written, and it copies at
 * most `pieces` pieces of 64 KiB.
 */
void via_xtp_stream_revoke_some(struct via_xtp_stream *stream, size_t in_flight, size_t pieces);

/* Whether the next bytes lie behind a gap in their channel, and so would have to be copied. */
bool via_xtp_stream_is_early(const struct via_xtp_stream *stream);
/*
 * Where the next bytes should be read to: iov[0], which may be empty, and then as much of the
 * caller's `scratch` as is worth reading ahead.
 */
void via_xtp_stream_room(struct via_xtp_stream *stream, struct iovec scratch, struct iovec iov[2]);
/* So many bytes were read into that room. Returns 0, or a negative errno to stop the stream. */
int via_xtp_stream_read(struct via_xtp_stream *stream, const struct iovec iov[2], size_t length,
			uint64_t now_ns);

/* For stream_out.c and stream_in.c. */
/*
 * Makes sure that this direction of the stream has the key for its next block. Returns false if the
 * cipher fails.
 */
bool xtp_stream_key(const struct via_xtp_stream *stream, struct xtp_stream_end *end);
/* Returns where `length` more bytes go, or NULL without memory. */
uint8_t *xtp_bytes_room(struct xtp_bytes *bytes, size_t length);
