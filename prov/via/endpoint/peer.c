/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer's life. It is found by address in the table of aliases, and by node in the port table. */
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

static bool add_alias(struct via_peer *peer, uint64_t alias)
{
	if (!via_fifo_prepare(&peer->aliases, uint64_t, 1) ||
	    !via_table_put(&peer->ep->peers.by_alias, alias, peer))
		return false;
	*via_fifo_push(&peer->aliases, uint64_t) = alias;
	return true;
}

static void add_node(struct via_peer *peer, uint64_t node)
{
	bool listed = false;

	for (uint32_t i = 0; i < peer->nodes.count; i++)
		listed |= *via_fifo_at(&peer->nodes, uint64_t, i) == node;
	/* The aliases lead to the peer too, so a want of memory here only costs time. */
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

/* No later post finds it. */
static void unlist(struct via_peer *peer)
{
	for (uint32_t i = 0; i < peer->aliases.count; i++) {
		uint64_t alias = *via_fifo_at(&peer->aliases, uint64_t, i);

		via_table_remove(&peer->ep->peers.by_alias, alias);
		via_namesakes_review(peer->ep, alias);
	}
	via_fifo_clear(&peer->aliases);
	via_peer_forget_nodes(peer);
	via_namesakes_leave(peer);
}

static const char CLOSED_UNDER_US[] = "this program closed a file descriptor that via was using";

void via_peer_end(struct via_peer *peer, int error, const char *cause)
{
	if (via_peer_has_ended(peer))
		return;
	assert(error <= 0);
	if (error == -EBADF || error == -ENOTSOCK)
		via_fd_audit();
	/* Whatever the path saw, the peer is not to blame. */
	if (error && (via_fd_losses() || peer->ep->peers.severed)) {
		error = -EBADF;
		cause = CLOSED_UNDER_US;
	}
	peer->state = VIA_PEER_ENDED;
	peer->error = error;
	peer->cause = cause;
	via_path_give_up(&peer->path);
	via_tx_update(peer);
	unlist(peer);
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

/* A connection that is refused or left is an everyday event, of which the program is told. */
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
		(void)via_path_call(&peer->path, farewell);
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
			if (peer->path.ops->stateless) {
				destroy(peer);
				return true;
			}
		}
	}
	via_warn("this endpoint has %zu peers; raise FI_VIA_MAX_PEERS", ep->peers.count);
	return false;
}

static int create(struct via_ep *ep, const union via_address *address, unsigned context,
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
	via_list_init(&peer->namesakes);
	via_list_append(&ep->peers.all, &peer->node);
	ep->peers.count++;
	via_rx_init(peer);
	via_liveness_init(peer);
	ep->ops->peer_created(peer);
	*created = peer;
	return 0;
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

void via_peer_set_lanes(struct via_peer *peer, bool data_is_theirs)
{
	enum via_lane ours = peer->ep->greeting.lane;
	const enum via_lane lanes[] = { [VIA_CHANNEL_REPLY] = peer->lane,
					[VIA_CHANNEL_REQUEST] = ours,
					[VIA_CHANNEL_DATA] = data_is_theirs ? peer->lane : ours };

	peer->data_is_theirs = data_is_theirs;
	via_path_do(&peer->path, set_lanes, lanes);
}

void via_peer_follow(struct via_peer *peer, struct via_peer *guide)
{
	if (peer->state != VIA_PEER_DIALLING || guide->state != VIA_PEER_OPEN)
		return;
	if (!peer->guide)
		peer->guide = via_sender_hold(guide->sender);
	via_path_do(&peer->path, follow, &guide->path);
}

static void guide_our_dial(struct via_peer *caller, const union via_address *address)
{
	struct via_peer *dialled = via_table_get(&caller->ep->peers.by_alias,
						 via_alias_of(address, caller->path.context));
	uint64_t identity = dialled ? via_address_identity(&dialled->sender->reached) : 0;

	if (dialled && (!identity || identity == via_address_identity(&caller->sender->name)))
		via_peer_follow(dialled, caller);
}

void via_peer_answered(struct via_path *path, const void *bytes, size_t size)
{
	struct via_peer *peer = via_peer_of(path);
	struct via_greeting greeting;

	if (!read_greeting(&greeting, bytes, size)) {
		via_violation(peer, "its greeting is malformed");
		return;
	}
	if (via_peer_has_ended(peer))
		return;
	via_sender_set_name(peer->sender, &greeting.name,
			    greeting.home && peer->ep->greeting.home
				    ? greeting.home == peer->ep->greeting.home
				    : via_address_is_local(&greeting.name));
	peer->state = VIA_PEER_OPEN;
	peer->incarnation = greeting.incarnation;
	peer->lane = greeting.lane;
	peer->directory = path->ops->map ? greeting.directory : 0;
	via_namesakes_review(peer->ep, via_alias_of(&greeting.name, path->context));
	guide_our_dial(peer, &peer->sender->reached);
	if (peer->claim && !peer->sender->nameless)
		guide_our_dial(peer, &greeting.name);
	via_peer_set_lanes(peer, false);
	via_tx_update(peer);
	via_peer_make_busy(peer);
	via_peer_log_path(peer);
}

void via_peer_path_ended(struct via_path *path, int error, const char *cause)
{
	via_tx_collect(via_peer_of(path));
	via_peer_end(via_peer_of(path), error, cause);
}

void via_peer_stirred(struct via_path *path)
{
	via_peer_make_busy(via_peer_of(path));
}

static bool is_another(const struct via_peer *known, const struct via_greeting *greeting)
{
	return known && known->state == VIA_PEER_OPEN &&
	       known->incarnation != greeting->incarnation;
}

static void replace(struct via_peer *known)
{
	unlist(known);
	if (known->path.ops->needs_probes)
		via_peer_end(known, -ECONNRESET, "it has restarted");
}

/*
 * The address by which the caller will be known. A NAT may give a living client's former port to a
 * new client, which then goes by the next port that no peer does.
 */
static union via_address identify(struct via_ep *ep, const struct via_greeting *greeting,
				  const union via_address *origin)
{
	union via_address address = *origin;

	/* A later context sends from a port of its own, and is known by the first one's. */
	if (greeting->context)
		via_address_set_port(&address, via_address_port(&greeting->name));
	for (unsigned step = 0; step < UINT16_MAX; step++) {
		const struct via_peer *known = via_table_get(
			&ep->peers.by_alias, via_alias_of(&address, greeting->context));

		if (!is_another(known, greeting) ||
		    (!step && (!known->claim || known->sender->local ||
			       known->claim == via_alias_of(&greeting->name, greeting->context))))
			break;
		via_address_set_port(&address, via_address_port(&address) % UINT16_MAX + 1);
	}
	return address;
}

/* Only one endpoint at a time has a name with one ticket, or in one network namespace. */
static void claim_name(struct via_peer *peer, const struct via_greeting *greeting)
{
	uint64_t alias = via_alias_of(&greeting->name, greeting->context);
	uint64_t identity = via_address_identity(&greeting->name);
	struct via_peers *peers = &peer->ep->peers;
	struct via_peer *bearers[] = { via_table_get(&peers->by_alias, alias),
				       via_table_get(&peers->by_name, alias) };

	for (size_t i = 0; i < via_count_of(bearers); i++)
		if (is_another(bearers[i], greeting) && identity &&
		    identity == via_address_identity(&bearers[i]->sender->name))
			replace(bearers[i]);
	via_namesakes_join(peer, alias);
}

/*
 * Every first contact makes a peer, which our own posts use unless we have one at that address
 * already. Then either it has restarted, and the new peer replaces the old, or both sides dialled
 * at once. In that case the side with the lower incarnation later moves its sending to the other's
 * path, its successor, so that acknowledgements can ride on data. Only network contacts, which have
 * an `origin`, cross in this way.
 *
 * An origin may be forged, so a caller replaces no peer until it has `proven` that it receives
 * there.
 */
struct via_path *via_peer_accept(struct via_paths *paths, const void *bytes, size_t size,
				 const union via_address *origin, bool proven)
{
	struct via_ep *ep = via_container_of(paths, struct via_ep, paths);
	struct via_greeting greeting;
	struct via_peer *peer, *known;
	union via_address reached;
	uint64_t alias;

	if (ep->state != VIA_EP_OPEN || !read_greeting(&greeting, bytes, size))
		return NULL;
	reached = origin ? identify(ep, &greeting, origin) : greeting.name;
	alias = via_alias_of(&reached, greeting.context);
	if ((!proven && is_another(via_table_get(&ep->peers.by_alias, alias), &greeting)) ||
	    create(ep, &reached, greeting.context, &peer))
		return NULL;
	peer->incarnation = greeting.incarnation;
	known = via_table_get(&ep->peers.by_alias, alias);
	if (is_another(known, &greeting)) {
		replace(known);
	} else if (known && known->path.ops->dials_cross && origin && !known->successor &&
		   !ep->attributes.connected && ep->greeting.incarnation < greeting.incarnation) {
		known->successor = via_sender_hold(peer->sender);
		via_peer_make_busy(known);
	}
	if (!via_table_get(&ep->peers.by_alias, alias))
		add_alias(peer, alias);
	if (via_address_key(&reached) != via_address_key(&greeting.name))
		claim_name(peer, &greeting);
	return &peer->path;
}

/* Moves our sending to the successor, once that can reorder nothing. Returns whether it is done. */
static bool yield(struct via_peer *peer)
{
	struct via_peer *successor = peer->successor->peer;
	bool same = successor && successor->state == VIA_PEER_OPEN &&
		    successor->incarnation == peer->incarnation;

	if (peer->state != VIA_PEER_OPEN ||
	    (same && (peer->ep->ops->pending(peer) || via_path_call(&peer->path, draining))))
		return false;
	if (same && via_fifo_prepare(&successor->aliases, uint64_t, peer->aliases.count)) {
		for (; peer->aliases.count; via_fifo_pop(&peer->aliases))
			add_alias(successor, *via_fifo_at(&peer->aliases, uint64_t, 0));
		unlist(peer);
	}
	via_sender_release(peer->successor);
	peer->successor = NULL;
	return true;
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
		    (!peer->successor || yield(peer)))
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

	*found = via_table_get(&ep->peers.by_alias, alias);
	/* Another endpoint had that port before, or has it now. */
	if (*found && !via_sender_may_be((*found)->sender, address)) {
		unlist(*found);
		*found = NULL;
	}
	error = *found ? 0 : via_namesake_at(ep, address, context, found);
	if (error || *found)
		return error;
	error = create(ep, address, context, &dialled);
	if (error)
		return error;
	path = &dialled->path;
	error = via_path_dial(path, &path);
	if (!error || error == -EISCONN)
		error = add_alias(via_peer_of(path), alias) ? 0 : -FI_ENOMEM;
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
	if (!error)
		add_node(*found, node);
	return error;
}

void via_peers_forget_index(struct via_ep *ep, uint64_t index)
{
	struct via_port_table *ports = &ep->peers.ports;
	struct via_peer *peer = via_port_find(ports, index);
	unsigned bits = ep->av->context_bits;

	if (peer && peer->path.ops->stateless)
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
