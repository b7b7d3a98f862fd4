/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A carrier moves frames by other means than the link's UDP socket: raw Ethernet, verbs. It knows
 * only hardware addresses. Finding them, proving that frames get through, and falling back to UDP
 * are the route's work.
 */
#pragma once

#include "link.h"
#include "survey.h"

enum {
	VIA_HARDWARE_SIZE = sizeof(((struct via_origin *)0)->hardware),
	VIA_HEADER_IPV6 = 1 << 0,
	VIA_HEADER_GROUP = 1 << 1,
	VIA_HEADER_AFTER_UDP = 1 << 2, /* the sender's previous frame went by UDP */
};

/* Precedes each frame on a carrier, in place of the IP and UDP headers. Network byte order. */
struct via_link_header {
	uint16_t to_port, from_port;
	uint32_t to_host; /* via_host_tag */
	uint16_t length;  /* of the frame, since Ethernet pads short ones */
	uint8_t flags, reserved;
	uint8_t from_host[16];
};

_Static_assert(sizeof(struct via_link_header) == 28,
	       "a frame that fits UDP over IPv4 fits a carrier");

/* What a carrier needs to reach one peer. */
struct via_address_handle {
	struct via_link_header header;
	uint32_t frame_size;
	uint8_t hardware[VIA_HARDWARE_SIZE];
	void *native; /* the carrier's own */
};

/* A frame as it lies in the carrier's memory. */
struct via_receive_descriptor {
	const uint8_t *bytes; /* the link header, then the frame */
	size_t length;
	const uint8_t *hardware; /* the sender's, or NULL */
	size_t hardware_size;
};

struct via_carrier {
	const struct via_carrier_ops *ops;
	size_t frame_size;
	/* These are set when listen has succeeded. */
	uint8_t hardware[VIA_HARDWARE_SIZE];
	size_t capacity;
	unsigned taken; /* how many frames had left when a send met a full queue */
};

struct via_carrier_config {
	const struct via_interface *interface;
	union via_address host; /* with the link's port */
	bool alone;		/* the link sends no UDP */
	int dscp;		/* -1: by lane */
};

struct via_carrier_ops {
	enum via_link_kind kind;
	const char *name;
	/* Whether this process could open one. Errors come with a cause and remedy. */
	int (*available)(char reason[VIA_REASON_MAX]);
	/* Makes it ready to send. */
	int (*open)(const struct via_carrier_config *config, struct via_carrier **carrier,
		    char reason[VIA_REASON_MAX]);
	void (*close)(struct via_carrier *carrier);
	/* Makes it ready to receive. */
	int (*listen)(struct via_carrier *carrier);

	/*
	 * Completes an address handle whose link header and hardware address are set; `release`
	 * undoes it.
	 */
	int (*reach)(struct via_carrier *carrier, struct via_address_handle *handle,
		     const union via_address *address);
	void (*release)(struct via_carrier *carrier, struct via_address_handle *handle);
	/* At a full queue it sets `taken`, and returns -EAGAIN or -ENOBUFS as a socket does. */
	int (*send)(struct via_carrier *carrier, const struct via_address_handle *handle,
		    const struct via_batch *batch);
	/* Whether the queue would take a batch, and still not be full. */
	bool (*has_room)(struct via_carrier *carrier);

	/* Returns the oldest frame without removing it; `consume` does that. */
	bool (*peek)(struct via_carrier *carrier, struct via_receive_descriptor *received);
	void (*consume)(struct via_carrier *carrier);
	/* Returns what signals that another frame has arrived and, if asked, that there is room. */
	struct pollfd (*arm)(struct via_carrier *carrier, bool for_room);

	/*
	 * These are only for a carrier that can work without UDP. `flood` points a handle at
	 * whichever host has the address, without knowing its hardware address. `join` and `leave`
	 * are for multicast groups.
	 */
	void (*flood)(struct via_address_handle *handle, const union via_address *address);
	int (*join)(struct via_carrier *carrier, const union via_address *group);
	void (*leave)(struct via_carrier *carrier, const union via_address *group);
};

extern const struct via_carrier_ops via_raw_carrier, via_verbs_carrier;

/* An IPv4 address, or the four words of an IPv6 address folded into one. */
static inline uint32_t via_host_tag(const union via_address *address)
{
	uint32_t words[4] = { 0 };

	memcpy(words, via_host_bytes(address), via_host_size(address->any.sa_family));
	return words[0] ^ words[1] ^ words[2] ^ words[3];
}
