/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The records that engines exchange on a path's channels; docs/protocol.md lists them. A record is
 * a head, its type's arguments, the optional words that its flags announce, and a body.
 */
#pragma once

#include <via/address.h>
#include <via/channel.h>

enum via_record_type {
	/* On the request channel. */
	VIA_RECORD_SEND,    /* tag */
	VIA_RECORD_OFFER,   /* tag, size, via_offer_word */
	VIA_RECORD_WRITE,   /* key, offset, size of the whole operation */
	VIA_RECORD_READ,    /* key, offset, size */
	VIA_RECORD_ATOMIC,  /* key, offset, via_atomic_word */
	VIA_RECORD_CONNECT, /* via_connect_step, token */
	/* On the reply channel. The first three answer confirmed requests, in their order. */
	VIA_RECORD_DONE, /* count */
	VIA_RECORD_FAIL, /* errno */
	VIA_RECORD_RESULT,
	VIA_RECORD_ACCEPT, /* number of the offer, size wanted */
	VIA_RECORD_FINISH, /* errno; answers confirmed data, in its order */
	VIA_RECORD_CREDIT, /* via_credit_word, the offer to rewind to, the offer that is claimed */
	/* On the data channel, in the order of the accepts. */
	VIA_RECORD_DATA,
	/* On the reply channel: the sender is closing, and will receive no more messages. */
	VIA_RECORD_PARTING, /* 0 */
	VIA_RECORD_TYPES
};

enum via_space { VIA_SPACE_MESSAGE, VIA_SPACE_TAGGED, VIA_SPACE_INTERNAL, VIA_SPACES };

enum {
	VIA_RECORD_SPACE = 3,
	VIA_RECORD_HAS_DATA = 1 << 2, /* a word of remote CQ data follows the arguments */
	VIA_RECORD_CHECKED = 1 << 3,  /* and then one with the CRC of the source buffer */
	VIA_RECORD_CONFIRM = 1 << 4,
	VIA_RECORD_PARTIAL = 1 << 5, /* more of the same operation follows, or more offers */
	VIA_RECORD_MULTICAST = 1 << 6,
};

enum { VIA_RECORD_WORDS_MAX = 6 };

/* Messages up to this size leave without an offer, and bodies up to the second are copied. */
#define VIA_EAGER_MAX (64 * VIA_KIB)
#define VIA_COPIED_MAX (16 * VIA_KIB)

enum { VIA_CREDIT_REWIND = 1 << 0, VIA_CREDIT_CLAIM = 1 << 1, VIA_CREDIT_WAITING = 1 << 2 };

struct via_credit_word {
	uint32_t amount;
	uint16_t pass;
	uint8_t flow, flags;
};

/* An offer's number has 48 bits, and the pass in which it is made lies above them. */
VIA_INLINE uint64_t via_offer_number(uint64_t word)
{
	return word & UINT64_MAX >> 16;
}

VIA_INLINE uint16_t via_offer_pass(uint64_t word)
{
	return word >> 48;
}

VIA_INLINE uint64_t via_offer_word(uint64_t number, uint16_t pass)
{
	return via_offer_number(number) | (uint64_t)pass << 48;
}

/* `words` includes the head. */
VIA_INLINE uint64_t via_head(enum via_record_type type, unsigned flags, size_t words, size_t body)
{
	return type | flags << 5 | words << 13 | (uint64_t)body << 16;
}

VIA_INLINE unsigned via_head_type(uint64_t head)
{
	return head & 31;
}

VIA_INLINE unsigned via_head_flags(uint64_t head)
{
	return head >> 5 & 255;
}

VIA_INLINE size_t via_head_words(uint64_t head)
{
	return head >> 13 & 7;
}

VIA_INLINE size_t via_head_body(uint64_t head)
{
	return head >> 16;
}

/* Appends an optional word; they come in the order of their flags. */
VIA_INLINE void via_record_extend(uint64_t *words, unsigned flag, uint64_t word)
{
	words[via_head_words(words[0])] = word;
	words[0] += via_head(0, flag, 1, 0);
}

VIA_INLINE uint64_t via_record_data(const uint64_t *words)
{
	unsigned flags = via_head_flags(words[0]);

	return flags & VIA_RECORD_HAS_DATA
		       ? words[via_head_words(words[0]) - (flags & VIA_RECORD_CHECKED ? 2 : 1)]
		       : 0;
}

VIA_INLINE uint32_t via_record_check(const uint64_t *words)
{
	return words[via_head_words(words[0]) - 1];
}

/* Sizes are in bytes; `total` is that of all parts of the operation. */
struct via_atomic_word {
	uint8_t datatype, op, form, reserved;
	uint16_t length, total;
};

/* What each side says of itself in a first contact. */
struct via_greeting {
	union via_address name;
	uint16_t ep;
	uint8_t lane, reserved;
	uint64_t incarnation;
	uint64_t directory; /* its place in the arena; 0: none */
};

_Static_assert(sizeof(struct via_greeting) == 48, "a greeting has no padding");
