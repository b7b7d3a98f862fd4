/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The life of a pair. Neither side writes until both have mapped the other's ring, so a first
 * contact that fails loses nothing. The side that leaves first only marks its ring closed, since
 * the other may have slots still to read; the side that leaves last gives both rings' pages back.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "shm_ext/endpoint.h"

int via_pair_create(struct via_shm *shm, const char *name, struct via_shm_pair **created)
{
	struct via_shm_pair *pair;

	if (shm->pair_count == VIA_SHM_PAIRS_MAX)
		return -ENOSPC;
	pair = calloc(1, sizeof(*pair));
	if (!pair)
		return -ENOMEM;
	pair->out_offset = via_arena_carve(shm->self, sizeof(*pair->out));
	if (pair->out_offset &&
	    via_proof_of_receipt(shm, shm->hello.process, pair->out_offset, &pair->receipt))
		pair->out = via_process_map(shm->self, pair->out_offset, sizeof(*pair->out));
	if (!pair->out) {
		free(pair);
		return -ENOMEM;
	}
	atomic_store(&pair->out->open, 1);
	pair->shm = shm;
	pair->own_doorbell = shm->next_doorbell++ % VIA_SHM_DOORBELLS;
	snprintf(pair->name, sizeof(pair->name), "%s", name);
	via_list_init(&pair->doorbell_node);
	via_list_append(&shm->pairs, &pair->node);
	shm->pair_count++;
	*created = pair;
	return 0;
}

/* On success, the pair keeps the caller's reference to the process. */
int via_pair_attach(struct via_shm_pair *pair, struct via_process *process,
		    const struct via_shm_hello *hello)
{
	uint64_t offered = VIA_RING_OFFERED, receipt;
	struct via_shm_ring *in;

	if (hello->ring % 4096 || hello->header % 4096 || hello->doorbell >= VIA_SHM_DOORBELLS)
		return -EPROTO;
	if (!via_proof_of_receipt(pair->shm, hello->process, hello->ring, &receipt))
		return -ENOMEM;
	in = via_process_map(process, hello->ring, sizeof(*in));
	if (!in)
		return -ENOMEM;
	/* A hello can outlive its pair. */
	if (!atomic_load(&in->open)) {
		via_process_unmap(process, in);
		via_arena_punch(process, hello->ring, sizeof(*in));
		return -ESTALE;
	}
	pair->header = via_process_map(process, hello->header, sizeof(*pair->header));
	if (!pair->header) {
		via_process_unmap(process, in);
		return -ENOMEM;
	}
	if (!atomic_compare_exchange_strong(&in->receipt, &offered, receipt)) {
		via_process_unmap(process, pair->header);
		via_process_unmap(process, in);
		return -ESTALE;
	}
	pair->greeting_size = hello->greeting_size;
	memcpy(pair->greeting, hello->greeting, hello->greeting_size);
	pair->in = in;
	pair->in_offset = hello->ring;
	pair->header_offset = hello->header;
	pair->process = process;
	pair->peer_doorbell = hello->doorbell;
	via_list_append(&pair->shm->doorbell_pairs[pair->own_doorbell], &pair->doorbell_node);
	pair->shm->doorbells_owed |= UINT64_C(1) << pair->own_doorbell;
	return 0;
}

bool via_pair_settle(struct via_shm_pair *pair)
{
	if (!pair->answered && atomic_load(&pair->out->receipt) == pair->receipt) {
		pair->answered = true;
		pair->shm->callbacks->answered(pair->peer, pair->greeting, pair->greeting_size);
		via_shm_ring_doorbell(pair);
	}
	return pair->answered;
}

bool via_pair_withdraw(struct via_shm_pair *pair)
{
	uint64_t receipt = VIA_RING_OFFERED;

	return !pair->answered &&
	       (atomic_compare_exchange_strong(&pair->out->receipt, &receipt, VIA_RING_WITHDRAWN) ||
		receipt != pair->receipt);
}

static void silence(struct via_shm_pair *pair)
{
	pair->ended = true;
	pair->write_limit = pair->written;
	pair->shm->hellos_owed -= pair->hello_owed;
	pair->hello_owed = false;
	via_reader_detach(pair);
}

void via_pair_end(struct via_shm_pair *pair, int error, const char *cause)
{
	if (pair->ended)
		return;
	silence(pair);
	pair->shm->callbacks->ended(pair->peer, error, cause);
}

bool via_pair_abandoned(const struct via_shm_pair *pair)
{
	return !pair->in || pair->dead || !atomic_load(&pair->in->open);
}

void via_header_release(struct via_process *process, struct via_shm_header *header, uint64_t offset)
{
	if (!--header->holders)
		via_arena_punch(process, offset, sizeof(*header));
}

void via_pair_destroy(struct via_shm_pair *pair)
{
	bool last = via_pair_abandoned(pair), unseen = via_pair_withdraw(pair);
	struct via_shm *shm = pair->shm;

	/*
	 * The peer may be waiting for a hello that we will never send, so tell it through its ring.
	 */
	if (unseen && !last)
		pair->in->receipt = VIA_RING_WITHDRAWN;
	/*
	 * Each side may believe that it leaves last, so an atomic exchange decides which one
	 * releases a header.
	 */
	if (last && atomic_exchange(&pair->out->holds_header, 0))
		via_header_release(shm->self, shm->header, shm->hello.header);
	if (last && pair->in && atomic_exchange(&pair->in->holds_header, 0))
		via_header_release(pair->process, pair->header, pair->header_offset);
	via_writer_release(pair);
	via_process_unmap(shm->self, pair->out);
	if (last || unseen)
		via_arena_punch(shm->self, pair->out_offset, sizeof(*pair->out));
	if (pair->in) {
		via_process_unmap(pair->process, pair->in);
		via_process_unmap(pair->process, pair->header);
		if (last)
			via_arena_punch(pair->process, pair->in_offset, sizeof(*pair->in));
		via_process_release(pair->process);
	}
	via_list_remove(&pair->node);
	shm->pair_count--;
	free(pair);
}

/* A pair that leaves first stays on the endpoint's list until via_shm_serve finds it abandoned. */
void via_shm_disconnect(struct via_shm_pair *pair)
{
	silence(pair);
	via_cma_end(pair);
	pair->disconnected = true;
	via_writer_reclaim(pair->shm);
	if (pair->block_count) {
		pair->shm->header->holders++;
		pair->out->holds_header = 1;
	}
	atomic_store(&pair->out->open, 0);
	if (via_pair_abandoned(pair) || via_pair_withdraw(pair))
		via_pair_destroy(pair);
	else
		via_shm_ring_doorbell(pair);
}
