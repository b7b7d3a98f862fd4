/* SPDX-License-Identifier: BSD-2-Clause */
/* Classifies callers' buffers as host or device memory, and keeps each peer's state for chunks. */
#include "endpoint/device/hmem.h"

#include <via/log.h>
#include <via/system.h>
#include <via/times.h>

int via_hmem_classify(const struct via_domain *domain, struct via_buffer *buffer)
{
	int error = via_device_classify(buffer);

	if (!error && via_buffer_on_device(buffer))
		error = via_chunks_prepare(via_buffer_device(buffer), &domain->settings);
	if (error == -ENODEV)
		via_alert("reset", "a GPU's context was reset or destroyed while a domain used it; "
				   "close the domain first");
	return error;
}

int via_hmem_take_body(const struct via_domain *domain, struct via_buffer *body,
		       uint8_t room[VIA_WHOLE_MAX], bool at_once, uint64_t *flags)
{
	int error = via_hmem_classify(domain, body);

	/* An inject that is too long for `room` is copied to the host with its request. */
	if (error || !via_buffer_on_device(body) ||
	    (body->length > VIA_WHOLE_MAX && *flags & FI_INJECT))
		return error;
	/*
	 * A long body stays on the device. So does a fenced one, since the operations that the
	 * fence waits for may still write to it.
	 */
	if (body->length > VIA_WHOLE_MAX ||
	    (!at_once && (*flags & (FI_FENCE | FI_INJECT)) == FI_FENCE)) {
		*flags |= FI_TRANSMIT_COMPLETE;
		return 0;
	}
	error = via_buffer_read(body, 0, room, body->length);
	via_buffer_one(body, room, body->length);
	*flags |= FI_INJECT;
	return error;
}

struct via_hmem *via_hmem_of(struct via_peer *peer)
{
	struct via_hmem *hmem = peer->hmem;

	if (hmem || !(hmem = calloc(1, sizeof(*hmem))))
		return hmem;
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		via_list_init(&hmem->tx[channel].ahead);
		via_list_init(&hmem->tx[channel].lent);
		via_list_init(&hmem->rx[channel].landing);
	}
	via_list_append(&peer->ep->hmem_peers, &hmem->node);
	hmem->peer = peer;
	peer->hmem = hmem;
	return hmem;
}

void via_hmem_clear(struct via_peer *peer)
{
	struct via_hmem *hmem = peer->hmem;

	if (!hmem)
		return;
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		via_chunks_free(&hmem->tx[channel].ahead);
		via_chunks_free(&hmem->tx[channel].lent);
		via_hmem_drop_arrived(&hmem->rx[channel]);
	}
	if (hmem->their_pool)
		via_device_memory_close(hmem->their_pool);
	if (hmem->distrusted_pool)
		via_device_memory_close(hmem->distrusted_pool);
	via_list_remove(&hmem->node);
	free(hmem);
	peer->hmem = NULL;
}

static void recall_channel(struct via_hmem *hmem, enum via_channel channel)
{
	struct via_peer *peer = hmem->peer;

	via_list_for_each(chunk, &hmem->tx[channel].ahead, struct via_chunk, node)
		if (!chunk->error)
			chunk->error = via_device_copy_wait(&chunk->copy);
	if (peer->ep->state == VIA_EP_EXITING)
		via_hmem_drop_arrived(&hmem->rx[channel]);
	else
		via_hmem_land(peer, &peer->rx.channels[channel]);
}

void via_hmem_recall(struct via_ep *ep)
{
	/* A local peer may be copying into a chunk. */
	if (!via_list_empty(&ep->hmem_peers))
		via_paths_recall(&ep->paths, NULL);
	via_list_for_each(hmem, &ep->hmem_peers, struct via_hmem, node)
		for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
			recall_channel(hmem, channel);
}

static enum via_pool_step open_their_pool(struct via_peer *peer, uint64_t control)
{
	struct via_hmem *hmem = peer->ep->attributes.devices && !via_hmem_forbids_p2p(peer->ep)
					? via_hmem_of(peer)
					: NULL;
	int error = 0;

	if (!hmem || hmem->distrusted_pool)
		return VIA_POOL_REFUSED;
	if (!hmem->their_pool)
		error = via_device_memory_open(&peer->path, control, NULL, &hmem->their_pool);
	if (!error && hmem->their_pool->on_other_card &&
	    (error = via_device_pool_check(hmem->their_pool))) {
		/* The pool stays open, since closing it could wait for a kernel. */
		hmem->distrusted_pool = hmem->their_pool;
		hmem->their_pool = NULL;
	}
	if (!error)
		return hmem->their_pool->shares_card ? VIA_POOL_OPENED_ON_SAME_CARD
						     : VIA_POOL_OPENED;
	if (error == -ENODEV)
		return VIA_POOL_TOO_EARLY;
	via_info("a local peer's device pool cannot be used (%s); its data comes through the host",
		 strerror(-via_fault_errno(error)));
	return VIA_POOL_REFUSED;
}

bool via_hmem_pool_record(struct via_peer *peer, const struct via_record *record,
			  struct via_record *answer)
{
	struct via_hmem *hmem = peer->hmem;
	uint64_t step = record->pool.step;

	if (step == VIA_POOL_OFFER) {
		*answer = (struct via_record){ { .type = VIA_RECORD_POOL },
					       .pool.step = open_their_pool(peer,
									    record->pool.control) };
		return true;
	}
	if (!hmem || hmem->our_pool != VIA_POOL_ON_OFFER) {
		via_violation(peer, "it answered what was not asked");
		return false;
	}
	hmem->shares_card = step == VIA_POOL_OPENED_ON_SAME_CARD;
	hmem->our_pool =
		step == VIA_POOL_OPENED || hmem->shares_card ? VIA_POOL_IN_USE : VIA_POOL_UNOFFERED;
	/* A peer cannot open our pool until it uses a device itself, so we offer it again later. */
	hmem->next_offer_ns = step == VIA_POOL_TOO_EARLY ? via_now_ns() + VIA_CHORE_NS : VIA_NEVER;
	return false;
}
