/* SPDX-License-Identifier: BSD-2-Clause */
/* Dates the operations that have begun to wait since the last review. */
#include "ops/age.h"

#include "ops/state.h"

const struct via_request *via_first_under_way(const struct via_peer *peer, const char **awaits)
{
	const struct via_ops_peer *ops = via_ops_peer(peer);
	const struct via_request *sending = peer->tx.backlog[VIA_CHANNEL_DATA].first;
	const struct {
		const struct via_request *request;
		const char *awaits;
	} places[] = {
		{ ops->transfers.finishing.first, "the peer's confirmation" },
		{ sending && sending->binding ? sending : NULL, "room on the path" },
		{ ops->asked.requests.first, "the peer's answer" },
		{ ops->transfers.sinks[VIA_TRANSFER_READ].first, "the peer's answer" },
		{ peer->tx.backlog[VIA_CHANNEL_REQUEST].first, peer->state == VIA_PEER_DIALLING
								       ? "the peer's first answer"
								       : "room on the path" },
		{ ops->transfers.sinks[VIA_TRANSFER_SEND].first, "the sender's data" },
	};

	for (size_t i = 0; i < via_count_of(places); i++) {
		if (places[i].request && places[i].request->entry.flags) {
			*awaits = places[i].awaits;
			return places[i].request;
		}
	}
	return NULL;
}

static void date_receives(struct via_list *posted, uint64_t now_ns)
{
	for (struct via_list *node = posted->prev; node != posted; node = node->prev) {
		struct via_request *receive =
			via_container_of(node, struct via_request, match.node);

		if (receive->match.dated)
			return;
		receive->match.dated = true;
		receive->since_ns = now_ns;
	}
}

static void date_sends(struct via_ops_peer *ops, uint64_t now_ns)
{
	for (; ops->ages.next_number != ops->credit.next_number; ops->ages.next_number++) {
		struct via_request *send =
			via_table_get(&ops->credit.waiting, ops->ages.next_number);

		if (send)
			send->since_ns = now_ns;
	}
}

/*
 * Notes since when the peer's first operation has made no progress. Requests are recycled, so an
 * equal pointer does not prove that: the byte counts must be unchanged too.
 */
static void date_standstill(struct via_peer *peer, uint64_t now_ns)
{
	struct via_ages *ages = &via_ops_peer(peer)->ages;
	uint64_t bytes = peer->rx.bytes + peer->path.bytes_sent;
	const char *awaits;
	const struct via_request *first = via_first_under_way(peer, &awaits);

	if (first != ages->first || bytes != ages->bytes)
		ages->still_ns = now_ns;
	ages->first = first;
	ages->bytes = bytes;
}

void via_ages_review(struct via_ep *ep, uint64_t now_ns)
{
	for (unsigned space = 0; space < VIA_SPACES; space++)
		date_receives(&via_ops_ep(ep)->receives->matchers[space].posted.entries, now_ns);
	via_for_each_peer(peer, ep) {
		date_sends(via_ops_peer(peer), now_ns);
		date_standstill(peer, now_ns);
	}
}
