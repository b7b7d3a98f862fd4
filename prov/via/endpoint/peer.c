/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer's life, from its creation or dial to its end. identity.c decides which peer an address or
 * a caller is.
 */
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <via/log.h>

#include "endpoint/device/hmem.h"
#include "endpoint/rx.h"

void via_peers_init(struct via_ep *ep)
{
	ep->peers = (struct via_peers){ .node_mask = ep->attributes.connected ? 0 : UINT64_MAX };
	via_list_init(&ep->peers.busy);
	via_list_init(&ep->peers.all);
}

void via_peers_clear(struct via_ep *ep)
{
	via_port_table_clear(&ep->peers.ports);
	via_table_clear(&ep->peers.by_alias);
	via_table_clear(&ep->peers.by_name);
}

static void add_node(struct via_peer *peer, uint64_t node)
{
	bool listed = false;

	for (uint32_t i = 0; i < peer->nodes.count; i++)
		listed |= *via_fifo_at(&peer->nodes, uint64_t, i) == node;
	/*
	 * The port table is only a cache of the lookup by alias, so a failed allocation here only
	 * costs time.
	 */
	if ((listed || via_fifo_prepare(&peer->nodes, uint64_t, 1)) &&
	    via_port_set(&peer->ep->peers.ports, node, peer) && !listed)
		*via_fifo_push(&peer->nodes, uint64_t) = node;
}

void via_peer_forget_nodes(struct via_peer *peer)
{
	struct via_port_table *ports = &peer->ep->peers.ports;

	for (uint32_t i = 0; i < peer->nodes.count; i++) {
		uint64_t node = *via_fifo_at(&peer->nodes, uint64_t, i);

		if (via_port_find(ports, node) == peer)
			via_port_set(ports, node, NULL);
	}
	via_fifo_clear(&peer->nodes);
}

static const char CLOSED_UNDER_US[] = "this program closed a file descriptor that via was using";

void via_peer_end(struct via_peer *peer, int error, const char *cause)
{
	if (via_peer_has_ended(peer))
		return;
	assert(error <= 0);
	if (error == -EBADF || error == -ENOTSOCK)
		via_fd_audit();
	/*
	 * If the program has closed one of our descriptors, report that as the cause instead of
	 * blaming the peer.
	 */
	if (error && (via_fd_losses() || peer->ep->peers.severed)) {
		error = -EBADF;
		cause = CLOSED_UNDER_US;
	}
	peer->state = VIA_PEER_ENDED;
	peer->error = error;
	peer->cause = cause;
	via_path_give_up(&peer->path);
	via_tx_update(peer);
	via_identity_forget(peer);
	via_peer_make_busy(peer);
}

const char *via_peer_explain(const struct via_peer *peer, const char *what,
			     char text[VIA_REASON_MAX])
{
	int error = via_peer_has_ended(peer) ? peer->path.send_error : 0;
	char address[VIA_ADDRESS_TEXT_MAX];
	const char *reason;

	snprintf(text, VIA_REASON_MAX, "peer %s over %s: %s%s%s",
		 via_address_format(&peer->sender->reached, address),
		 peer->path.ops->describe(&peer->path, &reason), what,
		 error ? "; the last error was: " : "", error ? strerror(-error) : "");
	return text;
}

/*
 * Whether the peer's end is worth an alert. On a connected endpoint a refusal or a disconnect is
 * not: it is normal, and the program gets an event for it.
 */
static bool end_is_a_fault(const struct via_peer *peer)
{
	return via_peer_is_lost(peer) &&
	       (!peer->ep->attributes.connected || peer->error == -ETIMEDOUT ||
		peer->error == -EKEYREJECTED || peer->error == -EACCES || peer->error == -EPROTO);
}

static void destroy(struct via_peer *peer)
{
	struct via_ep *ep = peer->ep;
	char cause[VIA_REASON_MAX];
	bool in_doubt, pending;

	via_peer_end(peer, 0, "this endpoint has closed");
	via_peer_explain(peer, peer->cause, cause);
	pending = peer->error && ep->ops->pending(peer);
	in_doubt = ep->ops->peer_ending(peer);
	if (end_is_a_fault(peer) && (pending || in_doubt || !peer->incarnation))
		via_alert(peer->cause, cause);
	else if (via_peer_is_lost(peer) || pending)
		via_warn("%s", cause);
	via_path_close(&peer->path);
	via_hmem_clear(peer);
	peer->sender->peer = NULL;
	ep->ops->peer_ended(peer, via_peer_is_lost(peer) ? peer->error : -FI_ECONNRESET, cause,
			    in_doubt);
	via_rx_clear(peer);
	via_sender_release(peer->sender);
	if (peer->successor)
		via_sender_release(peer->successor);
	if (peer->guide)
		via_sender_release(peer->guide);
	via_list_remove(&peer->busy_node);
	via_list_remove(&peer->node);
	ep->peers.count--;
	free(peer);
}

void via_peer_part(struct via_peer *peer)
{
	if (!via_peer_has_ended(peer))
		via_net_farewell(&peer->path);
	destroy(peer);
}

void via_peers_check_descriptors(struct via_ep *ep)
{
	if (ep->peers.severed || !via_fd_losses())
		return;
	ep->peers.severed = true;
	via_alert(CLOSED_UNDER_US, CLOSED_UNDER_US);
	via_fd_audit();
	via_paths_sever(&ep->paths);
	via_for_each_peer(peer, ep) {
		via_peer_end(peer, -EBADF, CLOSED_UNDER_US);
		destroy(peer);
	}
	via_paths_sever(&ep->paths);
}

static bool make_room(struct via_ep *ep)
{
	if (ep->peers.count < ep->domain->settings.max_peers)
		return true;
	if (ep->attributes.datagrams) {
		via_for_each_peer(peer, ep) {
			if (via_path_is_stateless(&peer->path)) {
				destroy(peer);
				return true;
			}
		}
	}
	via_warn("this endpoint has %zu peers; raise FI_VIA_MAX_PEERS", ep->peers.count);
	return false;
}

int via_peer_create(struct via_ep *ep, const union via_address *address, unsigned context,
		    struct via_peer **created)
{
	struct via_sender *sender;
	struct via_peer *peer;

	if (ep->peers.severed || via_fd_losses())
		return -FI_EBADF;
	if (!make_room(ep))
		return -FI_ENOSPC;
	peer = calloc(1, ep->ops->peer_size);
	sender = peer ? via_sender_create(ep, address, peer) : NULL;
	if (!sender) {
		free(peer);
		return -FI_ENOMEM;
	}
	via_path_init(&peer->path, &ep->paths, address, context);
	peer->ep = ep;
	peer->sender = sender;
	peer->lane = VIA_LANE_NORMAL;
	via_list_init(&peer->busy_node);
	via_list_init(&peer->same_name);
	via_list_append(&ep->peers.all, &peer->node);
	ep->peers.count++;
	via_rx_init(peer);
	via_liveness_init(peer);
	ep->ops->peer_created(peer);
	*created = peer;
	return 0;
}

void via_peer_set_lanes(struct via_peer *peer, bool data_is_theirs)
{
	enum via_lane ours = peer->ep->greeting.lane;
	const enum via_lane lanes[] = { [VIA_CHANNEL_REPLY] = peer->lane,
					[VIA_CHANNEL_REQUEST] = ours,
					[VIA_CHANNEL_DATA] = data_is_theirs ? peer->lane : ours };

	peer->data_is_theirs = data_is_theirs;
	via_net_set_lanes(&peer->path, lanes);
}

void via_peer_path_ended(struct via_path *path, int error, const char *cause)
{
	via_tx_collect(via_peer_of(path));
	via_peer_end(via_peer_of(path), error, cause);
}

void via_peer_needs_service(struct via_path *path)
{
	via_peer_make_busy(via_peer_of(path));
}

VIA_NOINLINE unsigned via_peers_serve(struct via_ep *ep)
{
	unsigned events = 0;

	via_list_for_each(peer, &ep->peers.busy, struct via_peer, busy_node) {
		uint64_t sent = peer->path.bytes_sent;

		via_path_serve(&peer->path);
		if (via_unlikely(via_peer_has_ended(peer))) {
			destroy(peer);
			events++;
			continue;
		}
		if (ep->ops->serve(peer) && !via_peer_has_ended(peer) &&
		    (!peer->hmem || via_hmem_collect(peer->hmem)) &&
		    (!peer->successor || via_identity_move_to_successor(peer)))
			via_list_remove(&peer->busy_node);
		events += peer->path.bytes_sent != sent;
	}
	return events;
}

int via_peer_at(struct via_ep *ep, const union via_address *address, unsigned context,
		struct via_peer **found)
{
	uint64_t alias = via_alias_of(address, context);
	struct via_peer *dialled;
	struct via_path *path;
	int error;

	error = via_identity_find(ep, address, context, found);
	if (error || *found)
		return error;
	error = via_peer_create(ep, address, context, &dialled);
	if (error)
		return error;
	path = &dialled->path;
	error = via_path_dial(path, &path);
	if (!error || error == -EISCONN)
		error = via_identity_add_alias(via_peer_of(path), alias) ? 0 : -FI_ENOMEM;
	if (!error)
		*found = via_peer_of(path);
	dialled->never_used = *found != dialled;
	if (dialled->never_used)
		destroy(dialled);
	return error;
}

int via_peer_resolve(struct via_ep *ep, uint64_t node, struct via_peer **found)
{
	const union via_address *name;
	int error;

	*found = via_port_find(&ep->peers.ports, node & ep->peers.node_mask);
	if (*found)
		return 0;
	if (!ep->poller.strand)
		return -FI_EOPBADSTATE;
	if (ep->attributes.connected)
		return -FI_ENOTCONN;
	if (!ep->av)
		return -FI_ENOAV;
	name = via_av_address(ep->av, via_av_index(ep->av, node));
	if (!name || via_av_context(ep->av, node) >= VIA_CONTEXTS_MAX)
		return -FI_EINVAL;
	error = via_peer_at(ep, name, via_av_context(ep->av, node), found);
	if (!error && !via_peer_has_ended(*found))
		add_node(*found, node);
	return error;
}

void via_peers_forget_index(struct via_ep *ep, uint64_t index)
{
	struct via_port_table *ports = &ep->peers.ports;
	struct via_peer *peer = via_port_find(ports, index);
	unsigned bits = ep->av->context_bits;

	if (peer && via_path_is_stateless(&peer->path))
		destroy(peer);
	via_port_set(ports, index, NULL);
	for (uint64_t context = 1; ports->named_contexts.count &&
				   context < via_min(UINT64_C(1) << bits, VIA_CONTEXTS_MAX);
	     context++)
		via_port_set(ports, index | context << (64 - bits), NULL);
}

int via_peers_set_partner(struct via_ep *ep, struct via_peer *peer)
{
	return via_port_set(&ep->peers.ports, 0, peer) ? 0 : -FI_ENOMEM;
}
