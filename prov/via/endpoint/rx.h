/* SPDX-License-Identifier: BSD-2-Clause */
/* Reading records from a peer's channels. The bytes arrive in pieces, which may be cut anywhere. */
#pragma once

#include "endpoint/tx.h"

void via_rx_init(struct via_peer *peer);
void via_rx_clear(struct via_peer *peer);
/* Lets the peer of a connected endpoint send any record, now that the connection is made. */
void via_rx_admit(struct via_peer *peer);

/* Returns how many of the bytes it took; the path offers the rest again. */
size_t via_rx_deliver(struct via_peer *peer, enum via_channel channel, const uint8_t *bytes,
		      size_t length);

/* The paths' other callbacks. */
struct iovec via_rx_place(void *path, enum via_channel channel);
void via_rx_placed(void *path, enum via_channel channel, size_t length);
bool via_rx_is_unseen(void *path, enum via_channel channel);
void via_rx_fetch(void *path, enum via_channel channel, uint64_t offset, size_t length);
void via_rx_datagram(struct via_paths *paths, const void *greeting, size_t greeting_size,
		     const void *bytes, size_t length, const union via_address *origin);

/*
 * Called by a handler's `begin` to say where the body goes. A NULL `sink` discards the body. Any
 * other must stay valid until the record ends.
 */
VIA_INLINE void via_rx_set_sink(struct via_rx *rx, enum via_body body,
				const struct via_buffer *sink, size_t offset)
{
	rx->body = body;
	rx->sink = sink;
	rx->sink_offset = offset;
}

/*
 * Whether the request channel is between records, so that the ops layer may parse whole requests
 * itself. That layer must report the bytes that it takes with via_rx_count.
 */
VIA_INLINE bool via_rx_between_requests(const struct via_peer *peer)
{
	const struct via_rx *rx = &peer->rx.channels[VIA_CHANNEL_REQUEST];

	return !(rx->left | rx->staged | peer->rx.screened);
}

/* The same for replies. */
VIA_INLINE bool via_rx_between_replies(const struct via_peer *peer)
{
	const struct via_rx *rx = &peer->rx.channels[VIA_CHANNEL_REPLY];

	return !rx->left && !rx->staged && !via_path_write_open(&peer->path);
}

VIA_INLINE void via_rx_count(struct via_peer *peer, size_t length)
{
	peer->rx.bytes += length;
}

static inline bool via_rx_is_idle(const struct via_peer *peer)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (peer->rx.channels[channel].left)
			return false;
	return true;
}
