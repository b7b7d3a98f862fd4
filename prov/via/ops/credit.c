/* SPDX-License-Identifier: BSD-2-Clause */
/* The sender's side of flow control: sends wait in a table, and their RTSs leave as credit allows.
 */
#include <rdma/fi_errno.h>

#include "ops/send.h"

/* Copies of injected messages that a full receiver leaves with us, before -FI_EAGAIN. */
#define ALLOWANCE_MIN VIA_MIB
/* So that a small FI_VIA_UNEXPECTED_DATA does not make the growth of that allowance too slow. */
#define STEP_MIN (16 * VIA_MIB)

static struct via_credit *credit_of(const struct via_peer *peer)
{
	return &via_ops_peer(peer)->credit;
}

void via_credit_init(struct via_peer *peer)
{
	*credit_of(peer) =
		(struct via_credit){ .left = VIA_WINDOW_MIN, .allowance = ALLOWANCE_MIN };
}

/* A message with its data must not overtake an RTS that is yet to be written. */
static void update(struct via_credit *credit)
{
	credit->never_listed = via_max(credit->never_listed, credit->next_listed);
	credit->eager_above =
		credit->flow == VIA_FLOW_EAGER && credit->next_listed == credit->next_number
			? 0
			: INT64_MAX;
}

static size_t copy_cost(const struct via_request *request)
{
	return request->flags & FI_INJECT ? sizeof(*request) + request->buffer.length : 0;
}

/* An inject that asks for no confirmation: it would have completed, had the receiver had room. */
static bool is_detached(const struct via_request *send)
{
	return (send->flags & (FI_INJECT | VIA_CONFIRMED_LEVELS)) == FI_INJECT;
}

void via_credit_release_copy(struct via_peer *peer, const struct via_request *request)
{
	assert(credit_of(peer)->copied >= copy_cost(request));
	credit_of(peer)->copied -= copy_cost(request);
}

void via_rts_add(struct via_peer *peer, struct via_request *request)
{
	struct via_credit *credit = credit_of(peer);

	request->record.message.number = credit->next_number;
	request->claimed = false;
	if (!via_table_put(&credit->waiting, request->record.message.number, request)) {
		via_fail(via_peer_strand(peer), request, -FI_ENOMEM,
			 "there is no memory to list it");
		return;
	}
	credit->next_number++;
	credit->detached += is_detached(request);
	credit->copied += copy_cost(request);
	via_ops_ep(peer->ep)->waiting_sends++;
	if (!via_rts_write_listed(peer))
		via_tx_await_room(peer);
}

struct via_request *via_rts_take(struct via_peer *peer, uint64_t number, size_t size)
{
	struct via_request *request = via_table_get(&credit_of(peer)->waiting, number);

	if (!request || size > request->buffer.length)
		return NULL;
	via_table_remove(&credit_of(peer)->waiting, number);
	credit_of(peer)->detached -= is_detached(request);
	via_ops_ep(peer->ep)->waiting_sends--;
	return request;
}

/* Moves on to the next send that the receiver may still want to hear of. */
static struct via_request *next_to_list(const struct via_credit *credit, uint64_t *number)
{
	for (; *number != credit->next_number; ++*number) {
		struct via_request *send =
			via_table_get(&credit->waiting, *number & VIA_RTS_NUMBER_MASK);

		if (send && !send->claimed)
			return send;
	}
	return NULL;
}

bool via_rts_write_listed(struct via_peer *peer)
{
	const struct via_request *writing = peer->tx.backlog[VIA_CHANNEL_REQUEST].first;
	struct via_credit *credit = credit_of(peer);
	struct via_request *send = next_to_list(credit, &credit->next_listed);
	bool has_room = !(writing && writing->begun);

	while (send && credit->left > 0 && has_room) {
		uint64_t following = credit->next_listed + 1;
		struct via_record rts = send->record;

		rts.message.pass = credit->pass;
		send = next_to_list(credit, &following);
		rts.head.flags |= send ? VIA_RECORD_MORE : 0;
		has_room = via_tx_write(peer, VIA_CHANNEL_REQUEST, &rts, NULL);
		if (has_room) {
			via_credit_spend(peer, 0);
			credit->next_listed = following;
		}
	}
	update(credit);
	return has_room;
}

/*
 * A full receiver says four times a second that it is waiting. If it waits for a message of ours
 * that lies behind the injects, we must go on copying them, or both stand still. If it waits for
 * another peer, copying only fills our memory. We cannot tell which, so the allowance grows ever
 * more slowly, with the square root of the time: to one step at once, and to four in four seconds.
 */
static void stretch(struct via_credit *credit, const struct via_settings *settings)
{
	size_t step = via_max(settings->unexpected_data / 2, STEP_MIN);

	credit->allowance = credit->allowance < step
				    ? step
				    : credit->allowance + step / (2 * (credit->allowance / step));
}

void via_credit_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	const struct via_credit_record *given = &rx->record.credit;
	struct via_credit *credit = credit_of(peer);
	uint64_t behind = (credit->next_listed - given->rewind_to) & VIA_RTS_NUMBER_MASK;
	struct via_request *claimed;

	(void)body;
	if (given->flow > VIA_FLOW_SCAN || credit->left > INT32_MAX ||
	    (given->flags & VIA_CREDIT_REWIND && behind > credit->next_listed)) {
		via_violation(peer, "it gave credit that makes no sense");
		return;
	}
	credit->left += given->amount;
	credit->flow = given->flow;
	credit->pass = given->pass;
	if (given->flags & VIA_CREDIT_REWIND)
		credit->next_listed -= behind;
	if (given->flags & VIA_CREDIT_CLAIM &&
	    (claimed = via_table_get(&credit->waiting, given->claimed)))
		claimed->claimed = true;
	if (given->flow == VIA_FLOW_EAGER)
		credit->allowance = ALLOWANCE_MIN;
	else if (given->flags & VIA_CREDIT_WAITING && credit->copied >= credit->allowance)
		stretch(credit, &peer->ep->domain->settings);
	update(credit);
	via_peer_make_busy(peer);
}

/* A peer that closes discards its unexpected messages, and so too the injects that we kept for it.
 */
size_t via_rts_fail(struct via_peer *peer, int error, const char *cause)
{
	struct via_table *waiting = &credit_of(peer)->waiting;
	size_t count = waiting->count;

	for (size_t i = 0; i < waiting->capacity; i++) {
		struct via_request *send = waiting->entries[i].value;

		if (send && peer->error == -ESHUTDOWN && is_detached(send))
			via_complete(via_peer_strand(peer), send);
		else if (send)
			via_fail(via_peer_strand(peer), send, error, cause);
	}
	via_ops_ep(peer->ep)->waiting_sends -= count;
	credit_of(peer)->detached = 0;
	via_table_clear(waiting);
	return count;
}
