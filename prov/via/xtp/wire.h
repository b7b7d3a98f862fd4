/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The format of frames, little-endian. docs/protocol.md explains it; a change needs a new version.
 */
#pragma once

#include <via/channel.h>

enum { XTP_VERSION = 4, XTP_CRC_SIZE = 4, XTP_TAG_SIZE = 16, XTP_ID_MAX = (1 << 24) - 1 };
/* Frames this far behind the newest are dropped, before their 32-bit offsets can be mistaken. */
enum { XTP_LATE_FRAMES_MAX = 16384 };

/*
 * A stream can advance an offset by 4 GiB while few frames are sent, so counting frames is not
 * enough. Old frames are therefore also dropped after every so many streamed bytes.
 */
#define XTP_AGEING_BYTES (512 * VIA_MIB)

/*
 * A frame's first byte. Every type but XTP_SHORT has the bit VIA_FRAME_LONG. 0xff is reserved for
 * the links' control frames.
 */
enum xtp_type {
	XTP_SHORT = 0x56,
	XTP_OPEN = 0x80, /* the opener's frames, until it is answered */
	/*
	 * The acceptor's frames until it receives a short one, and either side's probes after a
	 * silence.
	 */
	XTP_LONG,
	XTP_COOKIE,
	XTP_REDIRECT,
	XTP_REFUSE,
	XTP_DATAGRAM,
};

enum xtp_refusal {
	XTP_REFUSE_VERSION = 1,
	XTP_REFUSE_KEY,
	XTP_REFUSE_UNKNOWN,
	XTP_REFUSE_CONTEXT,
	XTP_REFUSE_FULL,
	XTP_REFUSE_TICKET,
};

/* Followed by a CRC or, under a job key, a tag; then chunks. */
struct xtp_short {
	uint32_t type_and_id; /* the receiver's id is the upper 24 bits */
	uint32_t number;
	uint32_t verification; /* a secret of the circuit, as in SCTP */
};

/* Followed by the greeting, a tag if `keyed`, and chunks. All versions keep the first 64 bytes. */
struct xtp_long {
	uint32_t type : 8, version : 8, detail : 16; /* a refusal, a port, or our frame size */
	uint32_t crc;				     /* of the frame, with this field as zero */
	uint64_t from_nonce;
	union {
		uint64_t to_nonce;
		uint64_t call_proof; /* of the addressee's ticket, in an OPEN or a datagram */
	};
	uint32_t context;
	uint8_t keyed, greeting_size;
	uint8_t unanswered;  /* the sender has heard nothing for long: the way back may be broken */
	uint8_t listens : 1; /* for streams, on the TCP port of the same number */
	uint8_t translated : 1; /* there is NAT between the two */
	uint32_t from_id, to_id;
	uint64_t number;
	union {
		uint64_t opened_ns;    /* in an OPEN: the time of day, the same in every attempt */
		uint64_t answer_proof; /* in a LONG: of the acceptor's ticket */
	};
	uint64_t cookie;
};

/* A chunk's first byte: a channel's number for data, or one of these. */
enum xtp_chunk { XTP_ASK = 0x10, XTP_STATUS, XTP_FAREWELL };

struct __attribute__((packed)) xtp_data {
	uint8_t channel;
	uint16_t length;
	uint32_t offset;
};

struct __attribute__((packed)) xtp_ask {
	uint8_t kind;
	uint32_t stamp; /* the asker's clock, in units of 2^XTP_STAMP_SHIFT ns */
};

enum { XTP_STAMP_SHIFT = 7, XTP_RANGES_MAX = 48, XTP_GRANT_UNIT = 1024 };
enum {
	XTP_STATUS_ECHOES = 1 << 0,
	XTP_STATUS_TRUNCATED = 1 << 1,
	XTP_STATUS_READING = 1 << 2, /* more data may yet come out of a stream */
	XTP_STATUS_DIAL_ME = 1 << 3, /* its sender has bulk, and asks to be dialled */
};

/* Followed by its ranges, in order of channel and offset. */
struct __attribute__((packed)) xtp_status {
	uint8_t kind, flags, range_count;
	uint8_t duplicates; /* counts data that came twice */
	uint16_t grant;
	uint32_t largest, echo;
	uint32_t taken[VIA_CHANNEL_COUNT];
	uint16_t marks;	 /* counts frames that came with ECN's CE */
	uint8_t senders; /* how many circuits have brought data lately */
};

/* Data that has come and is held beyond what was taken. */
struct __attribute__((packed)) xtp_range {
	uint8_t channel;
	uint32_t offset, length;
};

/* Ties a stream to a circuit. Each side sends one before any data. */
struct xtp_bind {
	uint32_t to_id, reserved;
	uint64_t from_nonce, to_nonce;
	uint64_t salt;	/* makes this stream's keys its own */
	uint64_t proof; /* of the job key */
};

enum { XTP_BLOCK_ASKS = 1 << 0, XTP_BLOCK_LENT = 1 << 1 };
/*
 * The longest plain and encrypted blocks. An encrypted one is buffered until its tag is checked, so
 * it should fit the cache.
 */
enum { XTP_BLOCK_MAX = 1 << 20, XTP_SEALED_MAX = 1 << 16 };
/* At most 1 GiB passes under one key, far below the 360 GiB that RFC 8446 allows AES-GCM. */
enum { XTP_BLOCKS_PER_KEY = 1 << 14 };

/*
 * The header of a block; a stream is a sequence of blocks. The data or note follows the header.
 * Under a job key, a tag lies between a header and its data.
 */
struct xtp_block {
	uint8_t kind; /* a channel's number for data, or else a via_note */
	uint8_t flags;
	uint16_t reserved;
	uint32_t length;
	uint64_t offset;
};

_Static_assert(sizeof(struct xtp_long) == 64, "a long header has no padding");

/* The number nearest to `near` whose low 32 bits are given. */
static inline uint64_t xtp_widen(uint32_t low, uint64_t near)
{
	return near + (int32_t)(low - (uint32_t)near);
}
