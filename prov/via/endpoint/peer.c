/* SPDX-License-Identifier: BSD-2-Clause */
/* How peers are found: by address in the endpoint's table of aliases, and by node in its port
 * table.
 */
#include "endpoint/peer.h"

#include <rdma/fi_errno.h>
#include <via/log.h>
#include <via/system.h>

static uint64_t alias_key(const union via_address *address, unsigned number)
{
	return via_hash(via_address_key(address)) + number;
}

static bool add_alias(struct via_peer *peer, uint64_t key)
{
	if (!via_fifo_prepare(&peer->aliases, uint64_t, 1) ||
	    !via_table_put(&peer->ep->by_alias, key, peer))
		return false;
	*via_fifo_push(&peer->aliases, uint64_t) = key;
	return true;
}

void via_peer_forget_aliases(struct via_peer *peer)
{
	struct via_ep *ep = peer->ep;

	for (uint32_t i = 0; i < peer->aliases.count; i++)
		via_table_remove(&ep->by_alias, *via_fifo_at(&peer->aliases, uint64_t, i));
	for (uint32_t i = 0; i < peer->nodes.count; i++) {
		uint64_t node = *via_fifo_at(&peer->nodes, uint64_t, i);

		if (via_port_of(&ep->ports, node) == peer)
			via_port_set(&ep->ports, node, NULL);
	}
	via_fifo_clear(&peer->aliases);
	via_fifo_clear(&peer->nodes);
}

static bool make_room(struct via_ep *ep)
{
	if (!ep->datagrams)
		return false;
	via_list_for_each(peer, &ep->peers, struct via_peer, node) {
		if (via_peer_is_stateless(peer)) {
			via_peer_destroy(peer);
			return true;
		}
	}
	return false;
}

struct via_peer *via_peer_create(struct via_ep *ep, const union via_address *address,
				 unsigned number)
{
	struct via_sender *sender;
	struct via_peer *peer;

	if (ep->peer_count >= ep->domain->settings.max_peers && !make_room(ep)) {
		via_warn("this endpoint has %zu peers; raise FI_VIA_MAX_PEERS", ep->peer_count);
		return NULL;
	}
	peer = calloc(1, sizeof(*peer));
	sender = malloc(sizeof(*sender));
	if (!peer || !sender) {
		free(peer);
		free(sender);
		return NULL;
	}
	*sender = (struct via_sender){ .source = VIA_NO_SOURCE,
				       .peer = peer,
				       .users = 1,
				       .reached = *address,
				       .name = *address };
	peer->ep = ep;
	peer->sender = sender;
	peer->suspect = ep->connection;
	peer->number = number;
	peer->lane = VIA_LANE_NORMAL;
	peer->heard_ns = peer->poked_ns = ep->now_ns = via_now_ns();
	via_credit_init(&peer->credit);
	via_grant_init(&peer->grant);
	via_list_init(&peer->busy_node);
	via_list_append(&ep->peers, &peer->node);
	ep->peer_count++;
	ep->unanswered_count++;
	return peer;
}

static bool read_greeting(struct via_greeting *greeting, const void *bytes, size_t size)
{
	union via_address name;

	if (size < sizeof(*greeting))
		return false;
	memcpy(greeting, bytes, sizeof(*greeting));
	name = greeting->name;
	return !via_address_import(&greeting->name, &name, sizeof(name)) &&
	       greeting->lane < VIA_LANE_COUNT;
}

void via_peer_greeted(struct via_peer *peer, const void *bytes, size_t size)
{
	struct via_greeting greeting;

	if (!read_greeting(&greeting, bytes, size)) {
		via_peer_end(peer, EPROTO, "its greeting is malformed");
		return;
	}
	peer->sender->name = greeting.name;
	peer->sender->local = via_address_is_local(&greeting.name);
	peer->sender->generation = 0;
	peer->incarnation = greeting.incarnation;
	peer->lane = greeting.lane;
	peer->directory_place = peer->pair ? greeting.directory : 0;
	peer->ep->unanswered_count -= !peer->answered;
	peer->answered = true;
	if (peer->circuit)
		via_xtp_set_lanes(peer->circuit, peer->ep->greeting.lane, greeting.lane);
	via_peer_update(peer);
	via_peer_make_busy(peer);
	via_peer_log_path(peer);
}

/*
 * Our own requests go through the new peer unless we have another at that address. If both sides
 * dialled at once, one of them later yields, so that acknowledgements can ride on data.
 */
struct via_peer *via_peer_admit(struct via_ep *ep, const void *bytes, size_t size,
				const union via_address *address)
{
	struct via_greeting greeting;
	struct via_peer *peer, *known;
	uint64_t keys[2];

	if (ep->closing || !read_greeting(&greeting, bytes, size))
		return NULL;
	peer = via_peer_create(ep, address ? address : &greeting.name, greeting.ep);
	if (!peer)
		return NULL;
	/* A child endpoint sends from a port of its own, and is known by its parent's. */
	if (greeting.ep)
		via_address_set_port(&peer->sender->reached, via_address_port(&greeting.name));
	keys[0] = alias_key(&peer->sender->reached, greeting.ep);
	keys[1] = alias_key(&greeting.name, greeting.ep);
	known = via_table_get(&ep->by_alias, keys[0]);
	if (known && known->answered && known->incarnation != greeting.incarnation) {
		via_peer_forget_aliases(known);
		if (known->circuit)
			via_peer_end(known, ECONNRESET, "it has restarted");
	} else if (known && known->circuit && address && !known->successor && !ep->connection &&
		   ep->greeting.incarnation < greeting.incarnation) {
		known->successor = peer->sender;
		known->successor->users++;
		via_peer_make_busy(known);
	}
	for (size_t i = 0; i < via_count_of(keys); i++)
		if (!via_table_get(&ep->by_alias, keys[i]))
			add_alias(peer, keys[i]);
	return peer;
}

bool via_peer_yield(struct via_peer *peer)
{
	struct via_peer *successor = peer->successor->peer;
	bool same = successor && !successor->ended && successor->circuit &&
		    successor->incarnation == peer->incarnation;

	if (!peer->answered || (same && via_peer_has_pending(peer)))
		return false;
	if (same && !via_xtp_drain(peer->circuit)) {
		peer->ep->emit_due = true;
		return false;
	}
	if (same && via_fifo_prepare(&successor->aliases, uint64_t, peer->aliases.count)) {
		for (; peer->aliases.count; via_fifo_pop(&peer->aliases))
			add_alias(successor, *via_fifo_at(&peer->aliases, uint64_t, 0));
		via_peer_forget_aliases(peer);
	}
	via_sender_release(peer->successor);
	peer->successor = NULL;
	return true;
}

int via_peer_at(struct via_ep *ep, const union via_address *address, unsigned number,
		struct via_peer **found)
{
	uint64_t key = alias_key(address, number);
	struct via_peer *peer = via_table_get(&ep->by_alias, key), *dialled;
	int error;

	if (!peer) {
		peer = dialled = via_peer_create(ep, address, number);
		if (!peer)
			return ep->peer_count >= ep->domain->settings.max_peers ? -FI_ENOSPC
										: -FI_ENOMEM;
		error = via_local_dial(ep, &peer);
		if (error)
			error = via_remote_dial(peer);
		if (!error && !add_alias(peer, key))
			error = -FI_ENOMEM;
		if (error || peer != dialled)
			via_peer_destroy(dialled);
		if (error)
			return error;
	}
	*found = peer;
	return 0;
}

int via_peer_resolve(struct via_ep *ep, uint64_t address, struct via_peer **found)
{
	const union via_address *name;
	struct via_peer *peer;
	int error;

	if (!ep->strand)
		return -FI_EOPBADSTATE;
	if (ep->connection)
		return -FI_ENOTCONN;
	if (!ep->av)
		return -FI_ENOAV;
	name = via_av_address(ep->av, via_av_index(ep->av, address));
	if (!name || via_av_context(ep->av, address) >= VIA_CONTEXTS_MAX)
		return -FI_EINVAL;
	error = via_peer_at(ep, name, via_av_context(ep->av, address), &peer);
	if (error)
		return error;
	*found = peer;
	if (peer->number)
		return 0;
	/* The table is only a cache, so a want of memory here is no error. */
	for (uint32_t i = 0; i < peer->nodes.count; i++) {
		if (*via_fifo_at(&peer->nodes, uint64_t, i) == address) {
			via_port_set(&ep->ports, address, peer);
			return 0;
		}
	}
	if (via_fifo_prepare(&peer->nodes, uint64_t, 1) && via_port_set(&ep->ports, address, peer))
		*via_fifo_push(&peer->nodes, uint64_t) = address;
	return 0;
}

const char *via_peer_path(const struct via_peer *peer)
{
	return peer->route ? via_route_kind(peer->route) : "shm";
}

void via_peer_log_path(struct via_peer *peer)
{
	const char *path = via_peer_path(peer);
	const char *reason = peer->route ? via_route_reason(peer->route) : "";
	char text[VIA_ADDRESS_TEXT_MAX];

	if (path != peer->logged_path)
		via_info("peer %s: path %s%s%s", via_address_format(&peer->sender->reached, text),
			 path, *reason ? "; " : "", reason);
	peer->logged_path = path;
}
