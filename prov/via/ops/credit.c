/* SPDX-License-Identifier: BSD-2-Clause */
/* The sender's side of flow control: offers wait in a table, and are written as credit allows. */
#include <rdma/fi_errno.h>

#include "endpoint/rx.h"

/* Copies of injected messages that a full receiver leaves with us, before -FI_EAGAIN. */
#define ALLOWANCE_MIN VIA_MIB
/* So that a small FI_VIA_UNEXPECTED_DATA does not make the growth of that allowance too slow. */
#define STEP_MIN (16 * VIA_MIB)

void via_credit_init(struct via_credit *credit)
{
	*credit = (struct via_credit){ .left = VIA_WINDOW_MIN, .allowance = ALLOWANCE_MIN };
}

void via_offer_make(struct via_request *request)
{
	uint64_t *words = request->words, data = via_record_data(words);
	unsigned flags = via_head_flags(words[0]);

	words[0] = via_head(VIA_RECORD_OFFER, flags & VIA_RECORD_SPACE, 4, 0);
	words[2] = request->buffer.length;
	if (flags & VIA_RECORD_HAS_DATA)
		via_record_extend(words, VIA_RECORD_HAS_DATA, data);
}

void via_offer_add(struct via_peer *peer, struct via_request *request)
{
	request->words[3] = peer->next_offer;
	request->claimed = false;
	if (!via_table_put(&peer->offers, via_offer_number(peer->next_offer), request)) {
		via_fail(peer->ep->strand, request, FI_ENOMEM, "there is no memory for an offer");
		return;
	}
	peer->next_offer++;
	peer->copied_offers += via_copy_cost(request);
	peer->ep->offer_count++;
	if (!via_offers_list(peer))
		via_peer_make_busy(peer);
}

/* Moves on to the next offer that the receiver may still want to hear of. */
static struct via_request *next_to_list(struct via_peer *peer, uint64_t *number)
{
	for (; *number != peer->next_offer; ++*number) {
		struct via_request *offer = via_table_get(&peer->offers, via_offer_number(*number));

		if (offer && !offer->claimed)
			return offer;
	}
	return NULL;
}

bool via_offers_list(struct via_peer *peer)
{
	const struct via_request *writing = peer->backlog[VIA_CHANNEL_REQUEST].first;
	struct via_credit *credit = &peer->credit;
	struct via_request *offer = next_to_list(peer, &credit->next_listed);

	while (offer && credit->left > 0) {
		uint64_t words[VIA_RECORD_WORDS_MAX], following = credit->next_listed + 1;

		memcpy(words, offer->words, sizeof(words));
		words[3] = via_offer_word(credit->next_listed, credit->pass);
		offer = next_to_list(peer, &following);
		if (offer)
			words[0] |= via_head(0, VIA_RECORD_PARTIAL, 0, 0);
		if ((writing && writing->begun) ||
		    !via_write_whole(peer, VIA_CHANNEL_REQUEST, words, NULL))
			return false;
		credit->left -= VIA_MESSAGE_COST;
		credit->next_listed = following;
	}
	return true;
}

/*
 * A receiver that waits may be waiting for us to get past our injects, so we must copy on. Or it
 * waits for another, while we would fill all memory. So the allowance grows with the square root
 * of the time: to half of FI_VIA_UNEXPECTED_DATA at once, and to four times that in four seconds.
 */
static void stretch(struct via_credit *credit, const struct via_settings *settings)
{
	size_t step = via_max(settings->unexpected_data / 2, STEP_MIN);

	credit->allowance = credit->allowance < step
				    ? step
				    : credit->allowance + step / (2 * (credit->allowance / step));
}

void via_credit_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	struct via_credit *credit = &peer->credit;
	uint64_t behind = via_offer_number(credit->next_listed - in->words[2]);
	struct via_request *claimed;
	struct via_credit_word word;

	(void)gathered;
	memcpy(&word, &in->words[1], sizeof(word));
	if (word.flow > VIA_FLOW_SCAN || credit->left > INT32_MAX ||
	    (word.flags & VIA_CREDIT_REWIND && behind > credit->next_listed)) {
		via_violation(peer, "it gave credit that makes no sense");
		return;
	}
	credit->left += word.amount;
	credit->flow = word.flow;
	credit->pass = word.pass;
	if (word.flags & VIA_CREDIT_REWIND)
		credit->next_listed -= behind;
	if (word.flags & VIA_CREDIT_CLAIM && (claimed = via_table_get(&peer->offers, in->words[3])))
		claimed->claimed = true;
	if (word.flow == VIA_FLOW_EAGER)
		credit->allowance = ALLOWANCE_MIN;
	else if (word.flags & VIA_CREDIT_WAITING && peer->copied_offers >= credit->allowance)
		stretch(credit, &peer->ep->domain->settings);
	via_peer_update(peer);
	via_peer_make_busy(peer);
}
