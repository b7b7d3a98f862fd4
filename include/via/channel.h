/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a path (shared memory, or xtp over a link) gives the layers above: per peer and direction, a
 * few independent channels, each a reliable, ordered stream of bytes. They arrive in pieces, cut
 * anywhere, though a short commit normally arrives as one.
 */
#pragma once

#include <stdio.h>
#include <via/base.h>

/* Channels with lower numbers are sent first. */
enum via_channel {
	VIA_CHANNEL_REPLY,   /* answers to the peer's requests, in the peer's lane */
	VIA_CHANNEL_REQUEST, /* our operations, in our lane */
	VIA_CHANNEL_DATA,    /* the bodies of long sends, writes and reads */
	VIA_CHANNEL_COUNT
};

/* Priority classes. A lane with a lower number goes first, but never starves the others. */
enum via_lane {
	VIA_LANE_URGENT,
	VIA_LANE_NORMAL,
	VIA_LANE_BULK,
	VIA_LANE_SCAVENGER,
	VIA_LANE_COUNT
};

enum {
	VIA_RESERVE_MAX = 32 * 1024 + 256, /* the most that a path is asked to reserve at once */
	VIA_GREETING_MAX = 64,		   /* the caller's own bytes in a first contact */
};

/*
 * Every path copies a body of up to this size, and so is done with it when the write returns. Only
 * a longer one may stay in the caller's memory until the peer has it. The copy takes microseconds,
 * while a peer that computes may take milliseconds to answer.
 */
#define VIA_COPIED_MAX (64 * VIA_KIB)

enum { VIA_CLASH_MAX = 80 };

/* The cause that a path gives when the peer has another version of its format. */
static inline const char *via_version_clash(char text[VIA_CLASH_MAX], unsigned theirs,
					    unsigned ours)
{
	snprintf(text, VIA_CLASH_MAX, "it speaks version %u of via's protocol, and we version %u",
		 theirs, ours);
	return text;
}
