/* SPDX-License-Identifier: BSD-2-Clause */
/* Puts each record together, and takes it through the steps of its handler. */
#include "endpoint/rx.h"

#include <via/crc.h>

#include "endpoint/device/hmem.h"

void via_rx_init(struct via_peer *peer)
{
	peer->rx.screened = peer->ep->attributes.connected;
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		peer->rx.channels[channel].channel = channel;
}

void via_rx_clear(struct via_peer *peer)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		free(peer->rx.channels[channel].gathered);
}

void via_rx_admit(struct via_peer *peer)
{
	peer->rx.screened = false;
}

VIA_INLINE const struct via_handler *handler_of(const struct via_peer *peer,
						const struct via_rx *rx)
{
	return &peer->ep->ops->handlers[rx->record.head.type];
}

/*
 * Like via_record_decode, for a head that arrives in pieces. Returns how many of the new bytes the
 * head used. If it is still incomplete, saves them all in `staging` and returns 0.
 */
static VIA_NOINLINE ssize_t decode_staged(struct via_rx *rx, const uint8_t *bytes, size_t length)
{
	size_t more = via_min(length, sizeof(rx->staging) - rx->staged);
	ssize_t size;

	memcpy(rx->staging + rx->staged, bytes, more);
	size = via_record_decode(&rx->record, rx->channel, rx->staging, rx->staged + more);
	if (size)
		return size < 0 ? size : size - rx->staged;
	rx->staged += more;
	return 0;
}

static void gather(struct via_peer *peer, struct via_rx *rx, const uint8_t *bytes, size_t length)
{
	if (!rx->gathered)
		rx->gathered = malloc(rx->left);
	if (rx->gathered)
		memcpy(rx->gathered + rx->done, bytes, length);
	else
		via_peer_end(peer, -ENOMEM, "there is no memory for its record");
}

VIA_INLINE const struct via_buffer *sink_of(struct via_peer *peer, struct via_rx *rx,
					    const struct via_handler *handler)
{
	if (handler->piece)
		handler->piece(peer, rx);
	return rx->sink;
}

VIA_INLINE void advance(struct via_peer *peer, struct via_rx *rx, const struct via_handler *handler,
			const uint8_t *bytes, size_t length)
{
	rx->done += length;
	rx->left -= length;
	if (rx->left || via_peer_has_ended(peer))
		return;
	if (handler->end)
		handler->end(peer, rx, rx->gathered ? rx->gathered : bytes);
	if (via_unlikely(rx->gathered)) {
		free(rx->gathered);
		rx->gathered = NULL;
	}
}

static VIA_NOINLINE void store_elsewhere(struct via_peer *peer, struct via_rx *rx,
					 const uint8_t *bytes, size_t length)
{
	if (via_buffer_on_device(rx->sink))
		via_hmem_store(peer, rx, bytes, length);
	else
		via_buffer_write(rx->sink, rx->sink_offset + rx->done, bytes, length);
}

VIA_INLINE void store(struct via_peer *peer, struct via_rx *rx, const uint8_t *bytes, size_t length)
{
	size_t offset = rx->sink_offset + rx->done;

	if (via_likely(via_buffer_begins_with(rx->sink, offset + length)))
		via_buffer_write(rx->sink, offset, bytes, length);
	else
		store_elsewhere(peer, rx, bytes, length);
}

/* Returns how many bytes it used. */
VIA_INLINE size_t read_body(struct via_peer *peer, struct via_rx *rx, const uint8_t *bytes,
			    size_t length)
{
	const struct via_handler *handler = handler_of(peer, rx);

	length = via_min(length, rx->left);
	if (rx->body == VIA_BODY_WHOLE) {
		gather(peer, rx, bytes, length);
	} else {
		if (via_unlikely(rx->body == VIA_BODY_SUMMED))
			rx->crc = via_crc(rx->done ? rx->crc : UINT32_MAX, bytes, length);
		if (sink_of(peer, rx, handler))
			store(peer, rx, bytes, length);
	}
	advance(peer, rx, handler, bytes, length);
	return length;
}

static VIA_NOINLINE size_t read_records(struct via_peer *peer, enum via_channel channel,
					const uint8_t *bytes, size_t length)
{
	struct via_rx *rx = &peer->rx.channels[channel];
	size_t at = 0;

	if (channel == VIA_CHANNEL_REPLY)
		via_tx_collect(peer);
	while (at < length && !via_peer_has_ended(peer)) {
		const struct via_handler *handler;
		ssize_t size;

		if (rx->left) {
			at += read_body(peer, rx, bytes + at, length - at);
			continue;
		}
		size = rx->staged
			       ? 0
			       : via_record_decode(&rx->record, channel, bytes + at, length - at);
		if (via_unlikely(size <= 0) &&
		    (size = decode_staged(rx, bytes + at, length - at)) <= 0) {
			if (size)
				via_violation(peer, "it sent a malformed record");
			break;
		}
		if (via_unlikely(peer->rx.screened) && channel != VIA_CHANNEL_REPLY &&
		    rx->record.head.type != VIA_RECORD_CONNECT) {
			/* On the network, data may overtake the acceptance, and waits for it. */
			if (channel == VIA_CHANNEL_DATA && via_path_has_circuit(&peer->path))
				return at;
			via_violation(peer, "it is not connected to this endpoint");
			break;
		}
		handler = handler_of(peer, rx);
		rx->body = VIA_BODY_WHOLE;
		if (handler->begin && !handler->begin(peer, rx))
			return at;
		at += size;
		size = rx->record.head.length;
		rx->staged = 0;
		/* The usual record is short, and all here. */
		if (via_likely(!size ||
			       (rx->body == VIA_BODY_WHOLE && (size_t)size <= length - at))) {
			if (handler->end && !via_peer_has_ended(peer))
				handler->end(peer, rx, bytes + at);
			at += size;
		} else {
			rx->done = 0;
			rx->left = size;
		}
	}
	return length;
}

VIA_NOINLINE size_t via_rx_deliver(struct via_peer *peer, enum via_channel channel,
				   const uint8_t *bytes, size_t length)
{
	struct via_rx *rx = &peer->rx.channels[channel];

	/* Most of a long body's pieces are neither its first nor its last. */
	if (length < rx->left && channel != VIA_CHANNEL_REPLY && !via_peer_has_ended(peer))
		length = read_body(peer, rx, bytes, length);
	else
		length = read_records(peer, channel, bytes, length);
	via_rx_count(peer, length);
	return length;
}

struct iovec via_rx_place(void *path, enum via_channel channel)
{
	struct via_peer *peer = via_peer_of(path);
	struct via_rx *rx = &peer->rx.channels[channel];
	size_t length;
	void *start;

	if (!rx->left || rx->body != VIA_BODY_PLACED || via_peer_has_ended(peer) ||
	    !sink_of(peer, rx, handler_of(peer, rx)))
		return (struct iovec){ NULL, 0 };
	if (via_buffer_on_device(rx->sink))
		return via_hmem_place(peer, rx);
	start = via_buffer_expose(rx->sink, rx->sink_offset + rx->done, &length);
	return (struct iovec){ start, via_min(length, rx->left) };
}

void via_rx_placed(void *path, enum via_channel channel, size_t length)
{
	struct via_peer *peer = via_peer_of(path);
	struct via_rx *rx = &peer->rx.channels[channel];

	assert(length <= rx->left);
	peer->rx.bytes += length;
	peer->rx.bytes_placed += length;
	if (via_unlikely(peer->hmem))
		via_hmem_placed(peer, rx, length);
	advance(peer, rx, handler_of(peer, rx), NULL, length);
}

/*
 * Whether the program cannot see the body while it arrives. A program may poll a region for a
 * remote write, but reads any other buffer only after its completion.
 */
bool via_rx_is_unseen(void *path, enum via_channel channel)
{
	struct via_peer *peer = via_peer_of(path);

	return peer->rx.channels[channel].record.head.type != VIA_RECORD_WRITE && !peer->hmem;
}

void via_rx_fetch(void *path, enum via_channel channel, uint64_t offset, size_t length)
{
	struct via_peer *peer = via_peer_of(path);
	struct via_rx *rx = &peer->rx.channels[channel];
	const struct via_device_memory *pool = peer->hmem ? peer->hmem->their_pool : NULL;

	if (!pool || offset > pool->size || length > pool->size - offset || !length ||
	    length > rx->left || rx->body != VIA_BODY_PLACED)
		via_violation(peer, "it referred to device memory that makes no sense");
	if (via_peer_has_ended(peer))
		return;
	if (sink_of(peer, rx, handler_of(peer, rx)))
		via_hmem_fetch(peer, rx, offset, length);
	via_rx_count(peer, length);
	advance(peer, rx, handler_of(peer, rx), NULL, length);
}

void via_rx_datagram(struct via_paths *paths, const void *greeting, size_t greeting_size,
		     const void *bytes, size_t length, const union via_address *origin)
{
	struct via_ep *ep = via_container_of(paths, struct via_ep, paths);
	struct via_record record;
	ssize_t size = via_record_decode(&record, VIA_CHANNEL_REQUEST, bytes, length);
	struct via_sender *sender;
	union via_address name;

	if (!ep->attributes.datagrams || size <= 0 || record.head.type != VIA_RECORD_SEND ||
	    size + (size_t)record.head.length != length ||
	    via_address_import(&name, greeting, greeting_size) ||
	    !(sender = via_sender_create(ep, origin, NULL)))
		return;
	via_sender_set_name(sender, &name, false);
	ep->ops->datagram(ep, sender, &record, (const uint8_t *)bytes + size);
	via_sender_release(sender);
}
