/* SPDX-License-Identifier: BSD-2-Clause */
/* Putting records on a peer's channels: at once if there is room, and otherwise by its backlog. */
#pragma once

#include "endpoint/peer.h"

/* As via_write_whole, for a local peer and a body of VIA_SHM_TIMED_MIN bytes or more. */
bool via_write_timed(struct via_peer *peer, enum via_channel channel, const uint64_t *words,
		     const struct via_buffer *body);

/* Writes a record with a short body in one piece, if there is room. */
VIA_INLINE bool via_write_whole(struct via_peer *peer, enum via_channel channel,
				const uint64_t *words, const struct via_buffer *body)
{
	size_t count = via_head_words(words[0]), length = via_head_body(words[0]);
	char *room;

	if (length >= VIA_SHM_TIMED_MIN && peer->pair)
		return via_write_timed(peer, channel, words, body);
	room = via_peer_reserve(peer, channel, 8 * count + length);
	if (via_unlikely(!room))
		return false;
	/* Spelt out, so that a caller's words can stay in registers. */
	via_store64(room, words[0]);
	if (count > 1)
		via_store64(room + 8, words[1]);
	if (count > 2)
		via_store64(room + 16, words[2]);
	for (size_t i = 3; i < VIA_RECORD_WORDS_MAX && i < count; i++)
		via_store64(room + 8 * i, words[i]);
	if (body)
		via_buffer_read(body, 0, room + 8 * count, length);
	via_peer_commit(peer, channel, 8 * count + length);
	return true;
}

static inline bool via_is_long_read(const struct via_request *request)
{
	return via_head_type(request->words[0]) == VIA_RECORD_READ &&
	       request->words[3] > VIA_WHOLE_MAX;
}

/* What an offer takes of the allowance for copies. */
static inline size_t via_copy_cost(const struct via_request *request)
{
	return request->flags & FI_INJECT ? sizeof(*request) + request->buffer.length : 0;
}

void via_tx_end_post(struct via_peer *peer, uint64_t flags);

/* Follows the application's post: sends its frames, or lets them gather in a burst. */
VIA_INLINE void via_posted(struct via_peer *peer, uint64_t flags)
{
	if (!peer->pair)
		via_tx_end_post(peer, flags);
}

/* Returns 0 if the peer can take another request, or else a negative errno. */
VIA_INLINE int via_tx_admit(struct via_peer *peer, uint64_t flags)
{
	if (via_likely(peer->clear))
		return 0;
	if (!peer->pair && !peer->circuit)
		return via_remote_open_context(peer);
	return peer->backlog_count[VIA_CHANNEL_REQUEST] < VIA_BACKLOG_MAX || flags & VIA_INSISTENT
		       ? 0
		       : -EAGAIN;
}

/* Takes over a request whose words, vector and flags are set. It may have ended on return. */
void via_tx_request(struct via_peer *peer, struct via_request *request);
void via_tx_enqueue(struct via_peer *peer, enum via_channel channel, struct via_request *request);
/* Goes on with the first record of a channel's backlog. Returns whether it is all written. */
bool via_write_more(struct via_peer *peer, enum via_channel channel, struct via_request *request);

/* Answers to the peer's requests. Without memory for one, the peer ends. */
void via_reply(struct via_peer *peer, const uint64_t *words, const struct via_buffer *body);
/* The bytes of a long read are taken from the segment as the channel has room for them. */
void via_reply_from_segment(struct via_peer *peer, const struct via_npa *npa, uint64_t generation,
			    size_t length, bool counted);

void via_reply_dones(struct via_peer *peer);

VIA_INLINE void via_reply_word(struct via_peer *peer, enum via_record_type type, uint64_t word)
{
	via_reply(peer, (uint64_t[VIA_RECORD_WORDS_MAX]){ via_head(type, 0, 2, 0), word }, NULL);
}

/* Successes are counted, and answered together at the end of the poll. */
VIA_INLINE void via_reply_outcome(struct via_peer *peer, int error)
{
	if (via_unlikely(error)) {
		via_reply_word(peer, VIA_RECORD_FAIL, error);
	} else {
		peer->dones_owed++;
		via_peer_make_busy(peer);
	}
}

/* Writes as much of the backlog as fits. Returns whether nothing is left. */
bool via_tx_pump(struct via_peer *peer);

/* A local peer that has taken a loan may answer it, or leave, before a poll has seen that. */
static inline void via_tx_collect(struct via_peer *peer)
{
	if (peer->pair && via_shm_awaits_collection(peer->pair))
		via_tx_pump(peer);
}
