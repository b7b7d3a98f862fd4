/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Identity: which peer a caller is, and which peer an address means. An endpoint is known by
 *
 * - its name, the address that it gives for itself. The name may hold a ticket, a secret that
 *   also tells it from earlier owners of its port;
 * - the address at which we reach it, which differs from its name behind NAT; and
 * - its incarnation, a random number that it draws when it opens.
 *
 * An alias is a hash of an address and a context. The table `by_alias` leads from the address at
 * which a peer is reached to the peer that our posts use. A program may know a peer behind NAT only
 * by its name, so `by_name` leads from that name to a ring of all the peers that have it. Private
 * addresses recur. A name that several endpoints have is ambiguous, and leads to none of them
 * unless its ticket tells which is meant.
 *
 * Every first contact makes a new peer. If we have a peer at that address already, then
 *
 * - with the same incarnation, both sides dialled at once: see via_identity_move_to_successor;
 * - with another incarnation, that endpoint has restarted, and the new peer replaces the old;
 * - unless the two have different names behind one NAT: see address_for.
 */
#include <rdma/fi_errno.h>
#include <via/log.h>

#include "endpoint/tx.h"

static struct via_peer *next_of_name(const struct via_peer *peer)
{
	return via_container_of(peer->same_name.next, struct via_peer, same_name);
}

static struct via_peer *previous_of_name(const struct via_peer *peer)
{
	return via_container_of(peer->same_name.prev, struct via_peer, same_name);
}

/*
 * The newest peers of a name are last in its ring, and all older ones have had the same verdict. So
 * a walk from the end can stop at the first peer that already has the `ambiguous` in question.
 */
static bool has_verdict(const struct via_peer *peer, bool ambiguous)
{
	return peer->name_reviewed && peer->sender->nameless == ambiguous;
}

/*
 * Whether another endpoint has the same name. That may be another peer behind NAT, a peer that we
 * reach directly, or our own endpoint.
 */
static bool is_ambiguous(struct via_ep *ep, const struct via_peer *first, uint64_t alias)
{
	const struct via_peer *direct = via_table_get(&ep->peers.by_alias, alias);

	for (const struct via_peer *peer = previous_of_name(first);
	     peer != first && !has_verdict(peer, false); peer = previous_of_name(peer))
		if (peer->incarnation != first->incarnation)
			return true;
	return (direct && direct->state == VIA_PEER_OPEN &&
		direct->incarnation != first->incarnation) ||
	       (alias == via_alias_of(&ep->greeting.name, ep->greeting.context) &&
		ep->greeting.incarnation != first->incarnation);
}

/* A peer with this alias has come or gone, so the name may have begun or ceased to be ambiguous. */
static void review_name(struct via_ep *ep, uint64_t alias)
{
	struct via_peer *first = via_table_get(&ep->peers.by_name, alias), *peer = first;
	bool ambiguous = first && is_ambiguous(ep, first, alias);

	if (!first)
		return;
	do {
		peer = previous_of_name(peer);
		if (has_verdict(peer, ambiguous))
			return;
		peer->name_reviewed = true;
		if (peer->sender->nameless != ambiguous) {
			peer->sender->nameless = ambiguous;
			peer->sender->generation = 0;
			via_peer_forget_nodes(peer);
			/*
			 * The clash may be one endpoint that restarted. A probe ends the old peer
			 * if so.
			 */
			via_net_probe(&peer->path);
		}
	} while (peer != first);
}

static void join_name(struct via_peer *peer, uint64_t alias)
{
	struct via_table *by_name = &peer->ep->peers.by_name;
	struct via_peer *first = via_table_get(by_name, alias);

	if (first)
		via_list_append(&first->same_name, &peer->same_name);
	else if (!via_table_put(by_name, alias, peer))
		return;
	peer->name_alias = alias;
}

static void leave_name(struct via_peer *peer)
{
	struct via_table *by_name = &peer->ep->peers.by_name;
	uint64_t alias = peer->name_alias;

	if (!alias)
		return;
	if (via_table_get(by_name, alias) == peer &&
	    (via_list_empty(&peer->same_name) ||
	     !via_table_put(by_name, alias, next_of_name(peer))))
		via_table_remove(by_name, alias);
	via_list_remove(&peer->same_name);
	peer->name_alias = 0;
	review_name(peer->ep, alias);
}

/* Gives NULL if no peer behind NAT has that name, and fails if the name is ambiguous. */
static int find_by_name(struct via_ep *ep, const union via_address *name, unsigned context,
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
			if ((peer = next_of_name(peer)) == first)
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

bool via_identity_add_alias(struct via_peer *peer, uint64_t alias)
{
	/*
	 * A peer can end while it is being dialled. It must then stay out of the table, since
	 * nothing would remove it again.
	 */
	if (via_peer_has_ended(peer))
		return true;
	if (!via_fifo_prepare(&peer->aliases, uint64_t, 1) ||
	    !via_table_put(&peer->ep->peers.by_alias, alias, peer))
		return false;
	*via_fifo_push(&peer->aliases, uint64_t) = alias;
	return true;
}

void via_identity_forget(struct via_peer *peer)
{
	for (uint32_t i = 0; i < peer->aliases.count; i++) {
		uint64_t alias = *via_fifo_at(&peer->aliases, uint64_t, i);

		via_table_remove(&peer->ep->peers.by_alias, alias);
		review_name(peer->ep, alias);
	}
	via_fifo_clear(&peer->aliases);
	via_peer_forget_nodes(peer);
	leave_name(peer);
}

int via_identity_find(struct via_ep *ep, const union via_address *address, unsigned context,
		      struct via_peer **found)
{
	*found = via_table_get(&ep->peers.by_alias, via_alias_of(address, context));
	/* Another endpoint had that port before, or has it now. */
	if (*found && !via_sender_may_be((*found)->sender, address)) {
		via_identity_forget(*found);
		*found = NULL;
	}
	return *found ? 0 : find_by_name(ep, address, context, found);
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

/*
 * Whether the greeting comes from another endpoint than the open peer `known`, which may be NULL.
 */
static bool is_another(const struct via_peer *known, const struct via_greeting *greeting)
{
	return known && known->state == VIA_PEER_OPEN &&
	       known->incarnation != greeting->incarnation;
}

/*
 * Ends `known`, whose place a restarted endpoint has taken. A shared-memory path detects the old
 * endpoint's death by itself, so only a circuit is ended here.
 */
static void replace(struct via_peer *known)
{
	via_identity_forget(known);
	if (via_path_has_circuit(&known->path))
		via_peer_end(known, -ECONNRESET, "it has restarted");
}

/*
 * Chooses the address under which a caller is filed. A NAT may give a live client's former port to
 * a new client. The new one is then filed under the next port that no peer uses.
 */
static union via_address address_for(struct via_ep *ep, const struct via_greeting *greeting,
				     const union via_address *origin)
{
	union via_address address = *origin;

	/*
	 * Each further context of a scalable endpoint sends from its own port, but is known by the
	 * port of context 0.
	 */
	if (greeting->context)
		via_address_set_port(&address, via_address_port(&greeting->name));
	for (unsigned step = 0; step < UINT16_MAX; step++) {
		const struct via_peer *known = via_table_get(
			&ep->peers.by_alias, via_alias_of(&address, greeting->context));

		if (!is_another(known, greeting) ||
		    (!step &&
		     (!known->name_alias || known->sender->local ||
		      known->name_alias == via_alias_of(&greeting->name, greeting->context))))
			break;
		via_address_set_port(&address, via_address_port(&address) % UINT16_MAX + 1);
	}
	return address;
}

/*
 * Enters a caller from behind NAT under its name. Only one endpoint at a time has a name with one
 * ticket, or in one network namespace, so a peer that matches in that too has restarted.
 */
static void register_name(struct via_peer *peer, const struct via_greeting *greeting)
{
	uint64_t alias = via_alias_of(&greeting->name, greeting->context);
	uint64_t identity = via_address_identity(&greeting->name);
	struct via_peers *peers = &peer->ep->peers;
	struct via_peer *holders[] = { via_table_get(&peers->by_alias, alias),
				       via_table_get(&peers->by_name, alias) };

	for (size_t i = 0; i < via_count_of(holders); i++)
		if (is_another(holders[i], greeting) && identity &&
		    identity == via_address_identity(&holders[i]->sender->name))
			replace(holders[i]);
	join_name(peer, alias);
}

/*
 * Only a contact over the network has an `origin`, the address from which it came. That may be
 * forged, so a caller replaces no peer until it has `proven` that it receives there.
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
	reached = origin ? address_for(ep, &greeting, origin) : greeting.name;
	alias = via_alias_of(&reached, greeting.context);
	if ((!proven && is_another(via_table_get(&ep->peers.by_alias, alias), &greeting)) ||
	    via_peer_create(ep, &reached, greeting.context, &peer))
		return NULL;
	peer->incarnation = greeting.incarnation;
	known = via_table_get(&ep->peers.by_alias, alias);
	if (is_another(known, &greeting)) {
		replace(known);
	} else if (known && via_path_has_circuit(&known->path) && origin && !known->successor &&
		   !ep->attributes.connected && ep->greeting.incarnation < greeting.incarnation) {
		known->successor = via_sender_hold(peer->sender);
		via_peer_make_busy(known);
	}
	if (!via_table_get(&ep->peers.by_alias, alias))
		via_identity_add_alias(peer, alias);
	if (via_address_key(&reached) != via_address_key(&greeting.name))
		register_name(peer, &greeting);
	return &peer->path;
}

void via_peer_follow(struct via_peer *peer, struct via_peer *guide)
{
	if (peer->state != VIA_PEER_DIALLING || guide->state != VIA_PEER_OPEN)
		return;
	if (!peer->guide)
		peer->guide = via_sender_hold(guide->sender);
	via_net_follow(&peer->path, &guide->path);
}

/*
 * If we are dialling the caller at this address, our dial takes the route by which its call came.
 */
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
	peer->directory = via_path_is_local(path) ? greeting.directory : 0;
	review_name(peer->ep, via_alias_of(&greeting.name, path->context));
	guide_our_dial(peer, &peer->sender->reached);
	if (peer->name_alias && !peer->sender->nameless)
		guide_our_dial(peer, &greeting.name);
	via_peer_set_lanes(peer, false);
	via_tx_update(peer);
	via_peer_make_busy(peer);
	via_peer_log_path(peer);
}

/*
 * After both sides have dialled at once, each sends on its own path, and acknowledgements cannot
 * ride on data. So the side with the lower incarnation moves its sending to the path that the other
 * opened, its successor, as soon as that can reorder nothing.
 */
bool via_identity_move_to_successor(struct via_peer *peer)
{
	struct via_peer *successor = peer->successor->peer;
	bool same = successor && successor->state == VIA_PEER_OPEN &&
		    successor->incarnation == peer->incarnation;

	if (peer->state != VIA_PEER_OPEN ||
	    (same && (peer->ep->ops->pending(peer) || via_net_draining(&peer->path))))
		return false;
	if (same && via_fifo_prepare(&successor->aliases, uint64_t, peer->aliases.count)) {
		for (; peer->aliases.count; via_fifo_pop(&peer->aliases))
			via_identity_add_alias(successor,
					       *via_fifo_at(&peer->aliases, uint64_t, 0));
		via_identity_forget(peer);
	}
	via_sender_release(peer->successor);
	peer->successor = NULL;
	return true;
}
