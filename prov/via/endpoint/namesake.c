/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Peers that call from another address than their name, as those behind NAT do. An application may
 * know such a peer only by that name, which therefore leads to it. But private addresses recur, so
 * a name that several endpoints bear leads to none of them, unless its ticket tells which is meant.
 */
#include <rdma/fi_errno.h>
#include <via/log.h>

#include "endpoint/peer.h"

static struct via_peer *next_namesake(const struct via_peer *peer)
{
	return via_container_of(peer->namesakes.next, struct via_peer, namesakes);
}

static bool is_contested(struct via_ep *ep, const struct via_peer *first, uint64_t alias)
{
	const struct via_peer *direct = via_table_get(&ep->peers.by_alias, alias);

	for (const struct via_peer *peer = next_namesake(first); peer != first;
	     peer = next_namesake(peer))
		if (peer->incarnation != first->incarnation)
			return true;
	return (direct && direct->state == VIA_PEER_OPEN &&
		direct->incarnation != first->incarnation) ||
	       (alias == via_alias_of(&ep->greeting.name, ep->greeting.context) &&
		ep->greeting.incarnation != first->incarnation);
}

void via_namesakes_review(struct via_ep *ep, uint64_t alias)
{
	struct via_peer *first = via_table_get(&ep->peers.by_name, alias), *peer = first;
	bool contested = first && is_contested(ep, first, alias);

	if (!first)
		return;
	do {
		if (peer->sender->nameless != contested) {
			peer->sender->nameless = contested;
			peer->sender->generation = 0;
			via_peer_forget_nodes(peer);
			/* It may only have restarted, and a probe tells. */
			via_path_do(&peer->path, probe);
		}
	} while ((peer = next_namesake(peer)) != first);
}

void via_namesakes_join(struct via_peer *peer, uint64_t alias)
{
	struct via_table *by_name = &peer->ep->peers.by_name;
	struct via_peer *first = via_table_get(by_name, alias);

	if (first)
		via_list_append(&first->namesakes, &peer->namesakes);
	else if (!via_table_put(by_name, alias, peer))
		return;
	peer->claim = alias;
}

void via_namesakes_leave(struct via_peer *peer)
{
	struct via_table *by_name = &peer->ep->peers.by_name;
	uint64_t alias = peer->claim;

	if (!alias)
		return;
	if (via_list_empty(&peer->namesakes) || !via_table_put(by_name, alias, next_namesake(peer)))
		via_table_remove(by_name, alias);
	via_list_remove(&peer->namesakes);
	peer->claim = 0;
	via_namesakes_review(peer->ep, alias);
}

int via_namesake_at(struct via_ep *ep, const union via_address *name, unsigned context,
		    struct via_peer **found)
{
	struct via_peer *peer = via_table_get(&ep->peers.by_name, via_alias_of(name, context));
	uint64_t identity = via_address_identity(name);
	char text[VIA_ADDRESS_TEXT_MAX];

	*found = NULL;
	if (!peer || via_address_key(name) == via_address_key(&ep->greeting.name))
		return 0;
	if (via_address_ticket(name)) {
		for (struct via_peer *first = peer; !via_sender_may_be(peer->sender, name);)
			if ((peer = next_namesake(peer)) == first)
				return 0;
	} else if (peer->sender->nameless) {
		via_warn(
			"several peers behind NAT are named %s; use the address that FI_SOURCE_ERR "
			"gives",
			via_address_format(name, text));
		return -FI_EADDRNOTAVAIL;
	}
	if (!identity || identity == via_address_identity(&peer->sender->name))
		*found = peer;
	return 0;
}
