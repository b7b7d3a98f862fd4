/* SPDX-License-Identifier: BSD-2-Clause */
/* Our answers to a peer's requests. They leave in order, so successes that were only counted go
 * first. */
#include "endpoint/tx.h"

static void enqueue_reply(struct via_peer *peer, const uint64_t *words, size_t count,
			  const struct via_buffer *body)
{
	struct via_request *reply = via_request_new(peer->ep->strand);

	if (reply) {
		reply->binding = NULL;
		reply->flags = 0;
		memcpy(reply->words, words, 8 * count);
		via_buffer_one(&reply->buffer, NULL, 0);
		if (body)
			reply->buffer = *body;
		if (via_request_copy_body(reply)) {
			via_tx_enqueue(peer, VIA_CHANNEL_REPLY, reply);
			return;
		}
		via_request_destroy(reply);
	}
	via_peer_end(peer, ENOMEM, "there is no memory for an answer to it");
}

VIA_INLINE void send_reply(struct via_peer *peer, const uint64_t *words,
			   const struct via_buffer *body)
{
	if (via_unlikely(peer->backlog[VIA_CHANNEL_REPLY].first ||
			 !via_write_whole(peer, VIA_CHANNEL_REPLY, words, body)))
		enqueue_reply(peer, words, via_head_words(words[0]), body);
}

void via_reply_dones(struct via_peer *peer)
{
	uint64_t words[VIA_RECORD_WORDS_MAX] = { via_head(VIA_RECORD_DONE, 0, 2, 0),
						 peer->dones_owed };

	peer->dones_owed = 0;
	send_reply(peer, words, NULL);
}

void via_reply(struct via_peer *peer, const uint64_t *words, const struct via_buffer *body)
{
	if (peer->dones_owed)
		via_reply_dones(peer);
	send_reply(peer, words, body);
}

void via_reply_from_segment(struct via_peer *peer, const struct via_npa *npa, uint64_t generation,
			    size_t length, bool counted)
{
	const uint64_t words[] = { 0, npa->key, npa->offset, generation, length, counted };

	if (peer->dones_owed)
		via_reply_dones(peer);
	enqueue_reply(peer, words, via_count_of(words), NULL);
}
