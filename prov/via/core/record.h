/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The records that endpoints exchange on a path's channels; docs/protocol.md lists them. On a
 * channel a record is its head, its type's arguments, the optional words that its flags announce,
 * and a body. via_record_encode is the one way to write one, and via_record_load to parse one.
 */
#pragma once

#include <via/address.h>
#include <via/channel.h>

#include "core/limits.h"
#include "mmu/rmmu.h"

enum via_record_type {
	/* Requests. */
	VIA_RECORD_SEND,
	VIA_RECORD_RTS,
	VIA_RECORD_WRITE,
	VIA_RECORD_READ,
	VIA_RECORD_ATOMIC,
	VIA_RECORD_CONNECT,
	/* Replies. The first three answer confirmed requests, in their order. */
	VIA_RECORD_DONE,
	VIA_RECORD_FAIL,
	VIA_RECORD_RESULT,
	VIA_RECORD_CTS,
	VIA_RECORD_FIN, /* answers confirmed records of the data channel, in their order */
	VIA_RECORD_CREDIT,
	/* The sender is closing. Unless MORE is set, it accepts no more messages. */
	VIA_RECORD_PARTING,
	/* The body of a long send or read. */
	VIA_RECORD_DATA,
	/* Between local peers: offers its sender's device pool, or answers that. */
	VIA_RECORD_POOL,
	VIA_RECORD_TYPES
};

enum via_space { VIA_SPACE_MESSAGE, VIA_SPACE_TAGGED, VIA_SPACE_INTERNAL, VIA_SPACES };

enum {
	VIA_RECORD_SPACE = 3,
	VIA_RECORD_HAS_DATA = 1 << 2,
	VIA_RECORD_CHECKED = 1 << 3,
	VIA_RECORD_CONFIRM = 1 << 4,
	VIA_RECORD_MORE = 1 << 5, /* more records of the same operation follow */
	VIA_RECORD_MULTICAST = 1 << 6,
	VIA_RECORD_INJECTED = 1 << 7, /* an RTS whose data its sender has copied */
};

/* Transfers of one kind come in the order in which their receiver asked for them. */
enum via_transfer_kind { VIA_TRANSFER_SEND, VIA_TRANSFER_READ, VIA_TRANSFER_KINDS };

enum via_flow {
	VIA_FLOW_EAGER,	  /* more credit will follow */
	VIA_FLOW_HELD,	  /* no credit will follow for now: the receiver is full */
	VIA_FLOW_WAITING, /* as HELD, and the receiver has long waited for another message */
};

enum via_pool_step {
	VIA_POOL_OFFER,
	VIA_POOL_OPENED,
	VIA_POOL_REFUSED,
	VIA_POOL_TOO_EARLY,
	VIA_POOL_OPENED_ON_SAME_CARD,
};

struct via_head {
	uint64_t type : 8, flags : 8, length : 48; /* of the body */
};

/* Sizes are in bytes, and errors are negative. A `total` is that of all parts of an operation. */
struct via_record {
	struct via_head head;
	union {
		struct {
			uint64_t tag;
			uint64_t size, number; /* only an RTS has these */
		} message;
		struct {
			struct via_place place;
			uint64_t total;
		} write;
		struct {
			struct via_place place;
			uint64_t size;
		} read;
		struct via_atomic_record {
			struct via_place place;
			uint8_t datatype, op, form, reserved;
			uint16_t size, total;
		} atomic;
		struct {
			uint64_t step, token;
		} connect;
		struct {
			uint64_t count;
		} done;
		struct {
			int64_t error;
		} outcome; /* FAIL and FIN */
		struct {
			uint64_t number, size;
		} cts;
		struct via_credit_record {
			uint32_t amount, flow;
		} credit;
		struct {
			uint32_t kind;
			int32_t error;
		} data;
		struct {
			/*
			 * `control` is the offset of the pool's control block in the sender's
			 * arena.
			 */
			uint64_t step, control;
		} pool;
		uint64_t arguments[3];
	};
	uint64_t cq_data; /* with VIA_RECORD_HAS_DATA */
	uint64_t crc;	  /* with VIA_RECORD_CHECKED: that of the source buffer */
};

enum { VIA_RECORD_SIZE_MAX = sizeof(struct via_record) };

_Static_assert(VIA_RECORD_SIZE_MAX == 48, "no type has more than three words of arguments");

enum {
	VIA_ON_REPLY = 1 << VIA_CHANNEL_REPLY,
	VIA_ON_REQUEST = 1 << VIA_CHANNEL_REQUEST,
	VIA_ON_DATA = 1 << VIA_CHANNEL_DATA,
};

static const struct via_record_format {
	uint32_t channels, size; /* of the head and the arguments */
	uint64_t body_max;
} via_record_formats[VIA_RECORD_TYPES] = {
	[VIA_RECORD_SEND] = { VIA_ON_REQUEST, 16, VIA_STREAMED_EAGER_MAX },
	[VIA_RECORD_RTS] = { VIA_ON_REQUEST, 32, 0 },
	[VIA_RECORD_WRITE] = { VIA_ON_REQUEST | VIA_ON_DATA, 32, VIA_MESSAGE_MAX },
	[VIA_RECORD_READ] = { VIA_ON_REQUEST, 32, 0 },
	[VIA_RECORD_ATOMIC] = { VIA_ON_REQUEST, 32, 2 * VIA_ATOMIC_MAX },
	[VIA_RECORD_CONNECT] = { VIA_ON_REQUEST, 24, VIA_CM_DATA_MAX },
	[VIA_RECORD_DONE] = { VIA_ON_REPLY, 16, 0 },
	[VIA_RECORD_FAIL] = { VIA_ON_REPLY, 16, 0 },
	[VIA_RECORD_RESULT] = { VIA_ON_REPLY, 8, VIA_WHOLE_MAX },
	[VIA_RECORD_CTS] = { VIA_ON_REPLY, 24, 0 },
	[VIA_RECORD_FIN] = { VIA_ON_REPLY, 16, 0 },
	[VIA_RECORD_CREDIT] = { VIA_ON_REPLY, 16, 0 },
	[VIA_RECORD_PARTING] = { VIA_ON_REPLY, 8, 0 },
	[VIA_RECORD_DATA] = { VIA_ON_DATA, 16, VIA_MESSAGE_MAX },
	[VIA_RECORD_POOL] = { VIA_ON_REPLY, 24, 0 },
};

/* Builds the head as one word, because compilers do not merge three stores to bit-fields. */
VIA_INLINE struct via_head via_head(enum via_record_type type, unsigned flags, size_t length)
{
	uint64_t word = type | flags << 8 | (uint64_t)length << 16;
	struct via_head head;

	memcpy(&head, &word, sizeof(head));
	/*
	 * Tell the compiler that the fields equal the arguments, so that it still propagates
	 * constants.
	 */
	assert(head.type == type && head.flags == flags);
	if (head.type != type || head.flags != flags)
		__builtin_unreachable();
	return head;
}

VIA_INLINE enum via_space via_record_space(const struct via_record *record)
{
	return record->head.flags & VIA_RECORD_SPACE;
}

/* The bytes that a record takes on a channel, without its body. */
VIA_INLINE size_t via_record_size(struct via_head head)
{
	size_t size = via_record_formats[head.type].size;

	if (via_unlikely(head.flags & (VIA_RECORD_HAS_DATA | VIA_RECORD_CHECKED)))
		size += (head.flags & VIA_RECORD_HAS_DATA ? 8 : 0) +
			(head.flags & VIA_RECORD_CHECKED ? 8 : 0);
	return size;
}

/* Spelt out word by word, so that a caller's record can stay in registers. */
VIA_INLINE void via_record_encode(uint8_t *to, const struct via_record *record)
{
	struct via_head head = record->head;
	size_t size = via_record_formats[head.type].size;

	memcpy(to, &head, sizeof(head));
	if (size > 8)
		via_store64(to + 8, record->arguments[0]);
	if (size > 16)
		via_store64(to + 16, record->arguments[1]);
	if (size > 24)
		via_store64(to + 24, record->arguments[2]);
	if (via_likely(!(head.flags & (VIA_RECORD_HAS_DATA | VIA_RECORD_CHECKED))))
		return;
	if (head.flags & VIA_RECORD_HAS_DATA)
		via_store64(to + size, record->cq_data);
	if (head.flags & VIA_RECORD_CHECKED)
		via_store64(to + via_record_size(head) - 8, record->crc);
}

/* A local peer could change the bytes while we look, so the head is loaded exactly once. */
VIA_INLINE struct via_head via_head_load(const uint8_t *from)
{
	uint64_t word = *(const volatile via_unaligned64 *)from;
	struct via_head head;

	memcpy(&head, &word, sizeof(head));
	return head;
}

/*
 * Parses a record. The caller has validated the head, and checked that all but the body has
 * arrived. `type` is a separate argument so that, where it is a constant, the compiler removes the
 * branches.
 */
VIA_INLINE void via_record_load(struct via_record *record, enum via_record_type type,
				struct via_head head, const uint8_t *from)
{
	size_t size = via_record_formats[type].size;

	record->head = head;
	record->head.type = type;
	if (size > 8)
		record->arguments[0] = via_load64(from + 8);
	if (size > 16)
		record->arguments[1] = via_load64(from + 16);
	if (size > 24)
		record->arguments[2] = via_load64(from + 24);
	record->cq_data = head.flags & VIA_RECORD_HAS_DATA ? via_load64(from + size) : 0;
	if (via_unlikely(head.flags & VIA_RECORD_CHECKED))
		record->crc = via_load64(from + via_record_size(head) - 8);
}

/*
 * Returns the body if the bytes are exactly one record of this type and with these flags, which
 * announce no optional word. Otherwise NULL.
 */
VIA_INLINE const uint8_t *via_record_expect(struct via_record *record, enum via_record_type type,
					    unsigned flags, const uint8_t *from, size_t length)
{
	size_t size = via_record_formats[type].size;
	struct via_head head = via_head(type, flags, length - size);

	if (length - size > via_record_formats[type].body_max ||
	    via_load64(from) != via_load64(&head))
		return NULL;
	*record = (struct via_record){ 0 };
	via_record_load(record, type, head, from);
	return from + size;
}

/* Returns the record's size without its body, 0 if that much has not come, or -EPROTO. */
VIA_INLINE ssize_t via_record_decode(struct via_record *record, enum via_channel channel,
				     const uint8_t *from, size_t length)
{
	const struct via_record_format *format;
	struct via_head head;
	size_t size;

	if (via_unlikely(length < sizeof(head)))
		return 0;
	head = via_head_load(from);
	if (via_unlikely(head.type >= VIA_RECORD_TYPES))
		return -EPROTO;
	format = &via_record_formats[head.type];
	if (via_unlikely(!(format->channels >> channel & 1) || head.length > format->body_max ||
			 (head.flags & VIA_RECORD_SPACE) >= VIA_SPACES))
		return -EPROTO;
	size = via_record_size(head);
	if (via_unlikely(length < size))
		return 0;
	via_record_load(record, head.type, head, from);
	return size;
}

/* What an endpoint tells a peer about itself at first contact. */
struct via_greeting {
	union via_address name;
	uint16_t context; /* of a scalable endpoint */
	uint8_t lane, reserved;
	uint64_t incarnation;
	uint64_t directory; /* offset of the segment directory in the arena; 0: none */
	uint64_t boot;	    /* the same for all who share a kernel, and so its CPUs */
	uint64_t home;	    /* via_host_cookie: names the sender's network namespace */
};

_Static_assert(sizeof(struct via_greeting) == 64, "a greeting has no padding");
