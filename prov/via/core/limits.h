/* SPDX-License-Identifier: BSD-2-Clause */
/* The limits that fi_getinfo advertises and via enforces. fi_via(7) lists them. */
#pragma once

#include <via/buffer.h>
#include <via/channel.h>

enum {
	VIA_DATAGRAM_MAX = 1024, /* fits one frame at IPv6's smallest MTU */
	VIA_ATOMIC_MAX = 4096,	 /* bytes of operand */
	VIA_CONTEXTS_MAX = 256,	 /* of a scalable endpoint, each way */
	VIA_CM_DATA_MAX = 256,
	VIA_ERROR_DATA_MAX = 320,	/* an error's text, a peer's address, or connection data */
	VIA_WHOLE_MAX = 4096,		/* a body up to this size is written in one piece */
	VIA_QUEUE_SIZE_DEFAULT = 16384, /* only a hint: queues grow */
};

/*
 * The longest body that is sent eagerly. A longer one takes the data channel, because copying it
 * costs more than the round trip of a rendezvous (RTS and CTS).
 */
#define VIA_EAGER_MAX (64 * VIA_KIB)
/*
 * The eager limit on a TCP stream. A round trip costs more there, and an eager send goes on while
 * the program computes. Linux lets a TCP sender buffer this much.
 */
#define VIA_STREAMED_EAGER_MAX (4 * VIA_MIB)
/*
 * MPICH waits for the delivery of any send that it cannot inject, so this limit is as high as the
 * paths allow.
 */
#define VIA_INJECT_MAX VIA_COPIED_MAX
#define VIA_MESSAGE_MAX ((UINT64_C(1) << 47) - 1)
