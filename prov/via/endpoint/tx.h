/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writing records to a peer's channels: at once if there is room, and otherwise through the peer's
 * backlog, a queue that later polls drain.
 */
#pragma once

#include "endpoint/peer.h"

/*
 * The callbacks that handle one type of record. Any of them may be NULL.
 *
 * Sending from the backlog: `write` replaces via_tx_write_request, and `written` replaces
 * via_complete.
 *
 * Receiving: `begin` chooses the buffer that the body goes to (the sink), or returns false to have
 * the record offered again later. `piece` runs before each piece of the body is stored, and may
 * clear the sink to discard the rest. `end` runs last, and is given the whole body unless `begin`
 * called via_rx_set_sink. A type that uses sinks needs `failed`, which is called if the body cannot
 * be stored on a device. `end` still runs after that.
 */
typedef bool via_write_step(struct via_peer *peer, enum via_channel channel,
			    struct via_request *request);
typedef void via_written_step(struct via_peer *peer, enum via_channel channel,
			      struct via_request *request);
typedef bool via_begin_step(struct via_peer *peer, struct via_rx *rx);
typedef void via_piece_step(struct via_peer *peer, struct via_rx *rx);
typedef void via_failed_step(struct via_peer *peer, struct via_rx *rx, int error);
typedef void via_end_step(struct via_peer *peer, struct via_rx *rx, const uint8_t *body);

struct via_handler {
	via_write_step *write;
	via_written_step *written;
	via_begin_step *begin;
	via_piece_step *piece;
	via_end_step *end;
	via_failed_step *failed;
};

/* Requests that may wait for room before a post gets -FI_EAGAIN: as many as a ring has slots. */
enum { VIA_BACKLOG_MAX = 256 };

/*
 * The most bytes of a body that one call writes, so that a long body does not starve arrivals and
 * other peers.
 */
enum { VIA_TX_BYTES_MAX = 1 << 20 };

bool via_tx_write_long(struct via_peer *peer, enum via_channel channel,
		       const struct via_record *record, const struct via_buffer *body);

/*
 * Writes a record's head if there is room for it and `length` more bytes, up to VIA_PATH_SHORT_MAX.
 * Returns where those go, or NULL. via_tx_finish follows, with the same length.
 */
VIA_INLINE uint8_t *via_tx_start(struct via_peer *peer, enum via_channel channel,
				 const struct via_record *record, size_t length)
{
	size_t size = via_record_size(record->head);
	uint8_t *room = via_path_reserve(&peer->path, channel, size + length);

	if (via_unlikely(!room))
		return NULL;
	via_record_encode(room, record);
	return room + size;
}

VIA_INLINE void via_tx_finish(struct via_peer *peer, enum via_channel channel, struct via_head head,
			      size_t length)
{
	via_path_commit(&peer->path, channel, via_record_size(head) + length);
}

/*
 * Writes a record in one piece if there is room, bypassing the backlog. The body has up to
 * VIA_WHOLE_MAX bytes. If `body` is NULL only the head is written, and the caller must write the
 * body with via_tx_write_body.
 */
VIA_INLINE bool via_tx_write(struct via_peer *peer, enum via_channel channel,
			     const struct via_record *record, const struct via_buffer *body)
{
	struct via_head head = record->head;
	size_t length = body ? head.length : 0;
	uint8_t *room;

	if (via_unlikely(length > VIA_PATH_SHORT_MAX)) {
		struct via_record copy = *record; /* so that the caller's can stay in registers */

		return via_tx_write_long(peer, channel, &copy, body);
	}
	room = via_tx_start(peer, channel, record, length);
	if (via_unlikely(!room))
		return false;
	if (body)
		via_buffer_read(body, 0, room, length);
	via_tx_finish(peer, channel, head, length);
	return true;
}

/*
 * Writes the body from offset *done up to `end`, and returns whether it got there. Zeroes are sent
 * for bytes beyond the buffer. If `lasting` is set, the path may go on reading the buffer after the
 * call, until via_paths_recall.
 */
bool via_tx_write_body(struct via_peer *peer, enum via_channel channel,
		       const struct via_buffer *body, size_t *done, size_t end, bool lasting);
/*
 * Whether the path can send this message straight from the caller's buffer, and release the buffer
 * without waiting for an acknowledgement.
 */
static inline bool via_tx_lends_revocably(const struct via_peer *peer,
					  const struct via_request *request)
{
	return request->record.head.type == VIA_RECORD_SEND && via_path_has_circuit(&peer->path) &&
	       !(request->flags & FI_INJECT && peer->tx.revocable.first) &&
	       via_net_streaming(&peer->path) == VIA_STREAMING_WITHOUT_COPY;
}

/* Writes, or continues to write, a request's record and body. Returns whether all is written. */
via_write_step via_tx_write_request;
void via_tx_send_datagram(struct via_peer *peer, const struct via_request *request);

/* Completes a send that is written, as soon as the path has let go of its buffer. */
VIA_INLINE void via_tx_complete(struct via_peer *peer, struct via_request *request)
{
	if (via_likely(!(request->flags & VIA_LENT))) {
		via_complete(via_peer_strand(peer), request);
		return;
	}
	via_requests_push(&peer->tx.revocable, request);
	via_peer_make_busy(peer);
}

/*
 * Completes the sends in `tx.revocable` whose buffers the path has released. Returns whether none
 * is left.
 */
bool via_tx_complete_revoked(struct via_peer *peer);

/*
 * Call this when a write found no room. It has the peer served again, even if the application does
 * not poll.
 */
void via_tx_await_room(struct via_peer *peer);
/*
 * Appends a request to the backlog and tries to write it. Its record and buffer must be set. The
 * request may be completed and freed before this returns.
 */
void via_tx_enqueue(struct via_peer *peer, enum via_channel channel, struct via_request *request);
/* Writes as much of the backlog as fits. Returns whether nothing is left. */
bool via_tx_pump(struct via_peer *peer);
/* Fails the requests in one backlog of a peer that has ended, and returns how many there were. */
size_t via_tx_fail(struct via_peer *peer, enum via_channel channel, int error, const char *cause);

/* Recomputes `tx.open`. Call this after the peer's state or its backlog changes. */
static inline void via_tx_update(struct via_peer *peer)
{
	peer->tx.open =
		peer->state == VIA_PEER_OPEN && !peer->tx.backlog[VIA_CHANNEL_REQUEST].first;
}

VIA_INLINE bool via_tx_is_idle(const struct via_peer *peer)
{
	return !(peer->tx.counts[VIA_CHANNEL_REPLY] | peer->tx.counts[VIA_CHANNEL_REQUEST] |
		 peer->tx.counts[VIA_CHANNEL_DATA]);
}

static inline bool via_copies_fit(const struct via_ep *ep)
{
	return via_copies_memory < ep->domain->settings.message_memory;
}

static inline bool via_backlog_has_room(const struct via_peer *peer, uint64_t flags)
{
	uint32_t count = peer->tx.counts[VIA_CHANNEL_REQUEST];

	return count < VIA_BACKLOG_MAX &&
	       (!count || !(flags & FI_INJECT) || via_copies_fit(peer->ep));
}

/* Returns 0 if the peer can take another request with these flags, or else a negative errno. */
VIA_INLINE int via_tx_admit(struct via_peer *peer, uint64_t flags)
{
	if (via_likely(peer->tx.open))
		return 0;
	if (via_path_is_stateless(&peer->path))
		return via_net_establish(&peer->path);
	return via_backlog_has_room(peer, flags) || flags & VIA_INSISTENT ? 0 : -EAGAIN;
}

/*
 * Finishes a write whose body the peer copies out of our memory. Call this before handling the
 * peer's replies or its end, which may arrive before we have noticed that the copy is done.
 */
static inline void via_tx_collect(struct via_peer *peer)
{
	if (via_path_write_open(&peer->path))
		via_tx_pump(peer);
}
