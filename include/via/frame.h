/* SPDX-License-Identifier: BSD-2-Clause */
/* Where xtp and the links meet: frames going out in batches, and frames coming in. */
#pragma once

#include <sys/uio.h>
#include <via/address.h>
#include <via/channel.h>

enum {
	VIA_BATCH_FRAMES = 64, /* the most that older kernels cut one GSO send into */
	/*
	 * One GSO send costs as much as this many raw frames, so a batch up to this size may be
	 * sent raw. It may then overtake longer batches.
	 */
	VIA_BATCH_FEW = 3,
	VIA_BATCH_IOVS = 256,
	VIA_BATCH_BYTES = 65000, /* what one GSO send takes */
	VIA_FRAME_MAX = 65000,
};

/*
 * Raw frames bypass IP firewalls. So unless the user has asked for them, they only speed up a
 * circuit that was opened over IP and still works over IP. A frame whose first byte has
 * VIA_FRAME_LONG set opens or moves a circuit, and always goes by IP. Raw frames are refused once
 * no frame has come by IP for VIA_RAW_LEASE_NS. A sender renews that lease four times in each
 * period, so that one lost frame causes no pause.
 */
enum { VIA_FRAME_LONG = 0x80 };
#define VIA_RAW_LEASE_NS (2 * VIA_SECOND)

/*
 * Frames for one destination. A run of equally long frames, with perhaps a shorter last one, leaves
 * as one GSO send.
 */
struct via_batch {
	enum via_lane lane;
	unsigned frame_count;
	struct via_batch_frame {
		uint16_t first_iov, iov_count;
		uint32_t length;
	} frames[VIA_BATCH_FRAMES];
	struct iovec iov[VIA_BATCH_IOVS];
};

/* Where a frame came from: enough to answer it without any state. */
struct via_origin {
	union via_address address; /* the sender's socket, on every link */
	uint8_t link;		   /* enum via_link_kind */
	bool to_group;		   /* it was sent to a multicast group that we have joined */
	uint8_t hardware[35]; /* the link's own: a MAC address, a queue pair, a via_udp_source */
};

/* One frame, or with GRO several: each `stride` bytes long, but for a shorter last one. */
struct via_arrival {
	const uint8_t *data;
	uint32_t length, stride;
	const struct via_origin *origin;
	bool congested; /* a queue on the way marked them with ECN's CE */
};
