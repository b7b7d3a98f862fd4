/* SPDX-License-Identifier: BSD-2-Clause */
/* The sender's side of flow control: its credit, and the sends that wait for a CTS. */
#include <rdma/fi_errno.h>
#include <via/log.h>

#include "ops/send.h"

static struct via_credit *credit_of(const struct via_peer *peer)
{
	return &via_ops_peer(peer)->credit;
}

void via_credit_init(struct via_peer *peer)
{
	*credit_of(peer) = (struct via_credit){ .left = VIA_WINDOW_MIN };
}

/*
 * If we hold no inject for this peer, one is admitted even when the memory for copies is at its
 * limit, because the peer may be waiting for exactly this message.
 */
int via_credit_admit(struct via_peer *peer, const struct via_message *message)
{
	struct via_credit *credit = credit_of(peer);

	credit->blocked = credit->injects && credit->held &&
			  (message->flags & (FI_INJECT | VIA_INSISTENT)) == FI_INJECT &&
			  !via_credit_allows(peer, message->buffer.length) &&
			  !via_copies_fit(peer->ep);
	return credit->blocked ? -FI_EAGAIN : 0;
}

/*
 * Whether the send is an inject that asks for no confirmation. Such a send would already have
 * completed if the receiver had had room.
 */
static bool is_detached(const struct via_request *send)
{
	return (send->flags & (FI_INJECT | VIA_CONFIRMED_LEVELS)) == FI_INJECT;
}

void via_rts_add(struct via_peer *peer, struct via_request *request)
{
	struct via_credit *credit = credit_of(peer);

	/*
	 * The RTS has already left. If the send cannot be kept, the peer's CTS would find nothing,
	 * so the peer has to end.
	 */
	if (via_request_keep_injected(via_peer_strand(peer), request) ||
	    !via_table_put(&credit->waiting, credit->next_number, request)) {
		via_peer_end(peer, -ENOMEM, "there is no memory to hold a message for it");
		via_fail(via_peer_strand(peer), request, -FI_ENOMEM, peer->cause);
		return;
	}
	credit->next_number++;
	credit->detached += is_detached(request);
	credit->unfinished += via_request_is_unfinished(request);
	credit->injects += via_is_owed_inject(request);
}

struct via_request *via_rts_take(struct via_peer *peer, uint64_t number, size_t size)
{
	struct via_credit *credit = credit_of(peer);
	struct via_request *request = via_table_get(&credit->waiting, number);

	if (!request || size > request->buffer.length)
		return NULL;
	via_table_remove(&credit->waiting, number);
	credit->detached -= is_detached(request);
	credit->unfinished -= via_request_is_unfinished(request);
	return request;
}

void via_credit_transfer_ended(struct via_peer *peer, const struct via_request *request)
{
	credit_of(peer)->injects -= via_is_owed_inject(request);
}

void via_credit_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	static const char cause[] = "it waits, and takes none of the messages that we hold for it, "
				    "so we can send no more; if the job hangs, raise "
				    "FI_VIA_MESSAGE_MEMORY";
	const struct via_credit_record *given = &rx->record.credit;
	struct via_credit *credit = credit_of(peer);
	char text[VIA_REASON_MAX];

	(void)body;
	if (given->flow > VIA_FLOW_WAITING || credit->left > INT32_MAX) {
		via_violation(peer, "it gave credit that makes no sense");
		return;
	}
	credit->left += given->amount;
	credit->held = given->flow != VIA_FLOW_EAGER;
	if (given->flow == VIA_FLOW_WAITING && credit->blocked)
		via_alert(cause, via_peer_explain(peer, cause, text));
	via_peer_make_busy(peer);
}

/*
 * Ends a request to a peer that has ended. A peer that closes in good order discards its unexpected
 * messages, so an inject that we only held for it succeeds, as if it had been sent.
 */
static void give_up(struct via_peer *peer, struct via_request *request, int error,
		    const char *cause)
{
	if (peer->error == -ESHUTDOWN && request->entry.flags & FI_SEND && is_detached(request))
		via_complete(via_peer_strand(peer), request);
	else
		via_fail(via_peer_strand(peer), request, error, cause);
}

static size_t give_up_all(struct via_peer *peer, struct via_requests *list, int error,
			  const char *cause)
{
	size_t count = 0;

	for (struct via_request *next; (next = via_requests_pop(list)); count++)
		give_up(peer, next, error, cause);
	return count;
}

size_t via_requests_fail(struct via_peer *peer, int error, const char *cause)
{
	struct via_table *waiting = &credit_of(peer)->waiting;
	size_t count = give_up_all(peer, &via_ops_peer(peer)->asked.requests, error, cause);

	for (size_t i = 0; i < waiting->capacity; i++)
		if (waiting->entries[i].value)
			give_up(peer, waiting->entries[i].value, error, cause);
	count += waiting->count;
	via_table_clear(waiting);
	return count + give_up_all(peer, &peer->tx.backlog[VIA_CHANNEL_REQUEST], error, cause);
}
