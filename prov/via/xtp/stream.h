/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A circuit's second way: a reliable stream of bytes, in which long runs of its channels travel as
 * blocks. They keep their offsets, so whatever a stream fails to deliver goes again by frames, and
 * nothing arrives twice. As all of xtp, this makes no system call: the caller moves the bytes.
 */
#pragma once

#include "xtp/seal.h"
#include "xtp/xtp.h"

enum { VIA_XTP_HELLO_SIZE = sizeof(struct xtp_hello), VIA_XTP_LOAD_BLOCKS = 16 };

/* The bytes that the stream should carry next. */
struct via_xtp_load {
	const struct iovec *iov;
	size_t count;
	enum via_lane lane;
};

/* The caller provides the memory, and leaves the fields alone. */
struct via_xtp_stream {
	struct via_xtp_circuit *circuit; /* NULL until it starts, and after it stops */
	uint64_t salt, peer_salt;
	struct xtp_stream_end {
		struct xtp_seal seal;
		uint64_t blocks;
		uint8_t *sealed; /* under a job key: blocks that are being written or read */
	} out, in;

	struct xtp_block headers[VIA_XTP_LOAD_BLOCKS];
	struct iovec iov[2 * VIA_XTP_LOAD_BLOCKS];
	size_t next_iov, iov_count, unasked;
	enum via_lane lane;

	struct xtp_block block; /* being read; `offset` and `length` are of what has yet to come */
	size_t staged;		/* bytes of its header, or under a job key of all of it */
	bool waited;		/* for frames that should come before it */
};

struct via_xtp_stream_progress {
	uint64_t acknowledged; /* of all channels, by either way */
	uint64_t streamed;     /* rises whenever data that the stream carried is acknowledged */
	uint64_t unacknowledged;
	bool stream_pending; /* some of that is the stream's */
};

/* From now on, first contacts tell peers that we take streams. */
void via_xtp_listen(struct via_xtp *xtp);
/* 0 if a stream may be dialled, -EAGAIN while the peer is unproven, or -EOPNOTSUPP. */
int via_xtp_may_dial(const struct via_xtp_circuit *circuit);
/* If both sides dial at once, the stream of the one that opened the circuit stays. */
bool via_xtp_is_opener(const struct via_xtp_circuit *circuit);
enum via_lane via_xtp_lane(const struct via_xtp_circuit *circuit, enum via_channel channel);

void via_xtp_write_hello(struct via_xtp_stream *stream, struct via_xtp_circuit *circuit,
			 uint8_t hello[VIA_XTP_HELLO_SIZE]);
/* Returns the peer whose circuit the hello belongs to, or NULL for a stranger's. */
void *via_xtp_read_hello(struct via_xtp_stream *stream, struct via_xtp *xtp,
			 const uint8_t hello[VIA_XTP_HELLO_SIZE]);
/* After both hellos. False without memory. */
bool via_xtp_stream_start(struct via_xtp_stream *stream, struct via_xtp_circuit *circuit);
/* Frames take over what is not acknowledged. Precedes via_xtp_close; safe inside any callback. */
void via_xtp_stream_stop(struct via_xtp_stream *stream);
void via_xtp_stream_clear(struct via_xtp_stream *stream);
struct via_xtp_stream_progress via_xtp_stream_progress(const struct via_xtp_circuit *circuit);

/* The channel's unsent data leaves by the stream, if it is `least` or more, until none is left. */
void via_xtp_divert(struct via_xtp_stream *stream, enum via_channel channel, size_t least);
bool via_xtp_diverts(const struct via_xtp_stream *stream);
/*
 * As via_xtp_lend, for memory that may change meanwhile, which would spoil a frame's CRC. It is
 * diverted, and is copied if the stream stops before it is acknowledged.
 */
bool via_xtp_show(struct via_xtp_stream *stream, enum via_channel channel, const void *bytes,
		  size_t length);
bool via_xtp_shows(const struct via_xtp_stream *stream, const void *start, size_t length);
/* Returns 1 and a load, 0 if there is nothing to write for now, or a negative errno. */
int via_xtp_stream_load(struct via_xtp_stream *stream, struct via_xtp_load *load);
void via_xtp_stream_wrote(struct via_xtp_stream *stream, size_t length, uint64_t now_ns);

/*
 * Where the next bytes should be read to: iov[0], which may be empty, and then as much of the
 * caller's `scratch` as is worth reading ahead.
 */
void via_xtp_stream_room(struct via_xtp_stream *stream, struct iovec scratch, struct iovec iov[2]);
/* So many bytes were read into iov[0]. Returns 0 or a negative errno, which must stop the stream.
 */
int via_xtp_stream_filled(struct via_xtp_stream *stream, size_t length, uint64_t now_ns);
/*
 * Takes what was read into iov[1], and returns how much, or a negative errno. If it takes less,
 * frames that were sent earlier are missing: the caller looks for them, and gives it the rest.
 */
ssize_t via_xtp_stream_take(struct via_xtp_stream *stream, const uint8_t *bytes, size_t length);
/* Whether the next bytes lie behind a gap in their channel. */
bool via_xtp_stream_is_early(const struct via_xtp_stream *stream);

/* For stream_out.c and stream_in.c. */
enum { XTP_SEALED_HEAD = sizeof(struct xtp_block) + XTP_TAG_SIZE };
/* A full block, and the short ones that may come before it. */
enum { XTP_SEALED_ROOM = 2 * XTP_SEALED_MAX + VIA_XTP_LOAD_BLOCKS * XTP_SEALED_HEAD };
/* Gives the end the key for its next block. */
bool xtp_stream_key(const struct via_xtp_stream *stream, struct xtp_stream_end *end);
