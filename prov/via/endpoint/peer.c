/* SPDX-License-Identifier: BSD-2-Clause */
/* How peers are found: by address in the queue's table of aliases, and by node in its port table.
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
	    !via_table_put(&peer->queue->by_alias, key, peer))
		return false;
	*via_fifo_push(&peer->aliases, uint64_t) = key;
	return true;
}

void via_peer_forget_aliases(struct via_peer *peer)
{
	struct via_queue *queue = peer->queue;

	for (uint32_t i = 0; i < peer->aliases.count; i++)
		via_table_remove(&queue->by_alias, *via_fifo_at(&peer->aliases, uint64_t, i));
	for (uint32_t i = 0; i < peer->nodes.count; i++) {
		uint64_t node = *via_fifo_at(&peer->nodes, uint64_t, i);

		if (via_port_of(&queue->ports, node) == peer)
			via_port_set(&queue->ports, node, NULL);
	}
	via_fifo_clear(&peer->aliases);
	via_fifo_clear(&peer->nodes);
}

static bool make_room(struct via_queue *queue)
{
	if (!queue->datagrams)
		return false;
	via_list_for_each(peer, &queue->peers, struct via_peer, node) {
		if (via_peer_is_stateless(peer)) {
			via_peer_destroy(peer);
			return true;
		}
	}
	return false;
}

struct via_peer *via_peer_create(struct via_queue *queue, const union via_address *address,
				 unsigned number)
{
	struct via_sender *sender;
	struct via_peer *peer;

	if (queue->peer_count >= queue->domain->settings.max_peers && !make_room(queue)) {
		via_warn("this endpoint has %zu peers; raise FI_VIA_MAX_PEERS", queue->peer_count);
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
	peer->queue = queue;
	peer->sender = sender;
	peer->suspect = queue->connection;
	peer->number = number;
	peer->lane = VIA_LANE_NORMAL;
	peer->heard_ns = peer->poked_ns = queue->now_ns = via_now_ns();
	via_credit_init(&peer->credit);
	via_grant_init(&peer->grant);
	via_list_init(&peer->busy_node);
	via_list_append(&queue->peers, &peer->node);
	queue->peer_count++;
	queue->unanswered_count++;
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
	peer->queue->unanswered_count -= !peer->answered;
	peer->answered = true;
	if (peer->context)
		via_xtp_set_lanes(peer->context, peer->queue->greeting.lane, greeting.lane);
	via_peer_update(peer);
	via_peer_make_busy(peer);
	via_peer_log_path(peer);
}

/*
 * Our own requests go through the new peer unless we have another at that address. If both sides
 * dialled at once, one of them later yields, so that acknowledgements can ride on data.
 */
struct via_peer *via_peer_admit(struct via_queue *queue, const void *bytes, size_t size,
				const union via_address *address)
{
	struct via_greeting greeting;
	struct via_peer *peer, *known;
	uint64_t keys[2];

	if (queue->closing || !read_greeting(&greeting, bytes, size))
		return NULL;
	peer = via_peer_create(queue, address ? address : &greeting.name, greeting.queue);
	if (!peer)
		return NULL;
	/* A child queue sends from a port of its own, and is known by its parent's. */
	if (greeting.queue)
		via_address_set_port(&peer->sender->reached, via_address_port(&greeting.name));
	keys[0] = alias_key(&peer->sender->reached, greeting.queue);
	keys[1] = alias_key(&greeting.name, greeting.queue);
	known = via_table_get(&queue->by_alias, keys[0]);
	if (known && known->answered && known->incarnation != greeting.incarnation) {
		via_peer_forget_aliases(known);
		if (known->context)
			via_peer_end(known, ECONNRESET, "it has restarted");
	} else if (known && known->context && address && !known->twin && !queue->connection &&
		   queue->greeting.incarnation < greeting.incarnation) {
		known->twin = peer->sender;
		known->twin->users++;
		via_peer_make_busy(known);
	}
	for (size_t i = 0; i < via_count_of(keys); i++)
		if (!via_table_get(&queue->by_alias, keys[i]))
			add_alias(peer, keys[i]);
	return peer;
}

bool via_peer_yield(struct via_peer *peer)
{
	struct via_peer *twin = peer->twin->peer;
	bool same = twin && !twin->ended && twin->context && twin->incarnation == peer->incarnation;

	if (!peer->answered || (same && via_peer_has_pending(peer)))
		return false;
	if (same && !via_xtp_drain(peer->context)) {
		peer->queue->emit_due = true;
		return false;
	}
	if (same && via_fifo_prepare(&twin->aliases, uint64_t, peer->aliases.count)) {
		for (; peer->aliases.count; via_fifo_pop(&peer->aliases))
			add_alias(twin, *via_fifo_at(&peer->aliases, uint64_t, 0));
		via_peer_forget_aliases(peer);
	}
	via_sender_release(peer->twin);
	peer->twin = NULL;
	return true;
}

int via_peer_at(struct via_queue *queue, const union via_address *address, unsigned number,
		struct via_peer **found)
{
	uint64_t key = alias_key(address, number);
	struct via_peer *peer = via_table_get(&queue->by_alias, key), *dialled;
	int error;

	if (!peer) {
		peer = dialled = via_peer_create(queue, address, number);
		if (!peer)
			return queue->peer_count >= queue->domain->settings.max_peers ? -FI_ENOSPC
										      : -FI_ENOMEM;
		error = via_local_dial(queue, &peer);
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

int via_peer_resolve(struct via_queue *queue, uint64_t address, struct via_peer **found)
{
	const union via_address *name;
	struct via_peer *peer;
	int error;

	if (!queue->strand)
		return -FI_EOPBADSTATE;
	if (queue->connection)
		return -FI_ENOTCONN;
	if (!queue->av)
		return -FI_ENOAV;
	name = via_av_address(queue->av, via_av_index(queue->av, address));
	if (!name || via_av_context(queue->av, address) >= VIA_CONTEXTS_MAX)
		return -FI_EINVAL;
	error = via_peer_at(queue, name, via_av_context(queue->av, address), &peer);
	if (error)
		return error;
	*found = peer;
	if (peer->number)
		return 0;
	/* The table is only a cache, so a want of memory here is no error. */
	for (uint32_t i = 0; i < peer->nodes.count; i++) {
		if (*via_fifo_at(&peer->nodes, uint64_t, i) == address) {
			via_port_set(&queue->ports, address, peer);
			return 0;
		}
	}
	if (via_fifo_prepare(&peer->nodes, uint64_t, 1) &&
	    via_port_set(&queue->ports, address, peer))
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
