/* SPDX-License-Identifier: BSD-2-Clause */
/* The network path: joins an endpoint's xtp to its link, and takes the calls that come back from
 * both.
 */
#include <via/log.h>
#include <via/system.h>

#include "endpoint/rx.h"

static void fit_frames(struct via_peer *peer)
{
	via_xtp_set_frame_size(peer->circuit, via_route_frame_size(peer->route));
}

static void *accept_peer(void *owner, const void *greeting, size_t size,
			 const struct via_origin *origin, struct via_xtp_circuit *circuit)
{
	struct via_ep *ep = owner;
	struct via_peer *peer = via_peer_admit(ep, greeting, size, &origin->address);

	if (!peer)
		return NULL;
	peer->route = via_route_open(ep->link, &origin->address, origin);
	if (!peer->route) {
		via_peer_end(peer, ENOMEM, "there is no memory for it");
		return NULL;
	}
	ep->remote_count++;
	peer->circuit = circuit;
	fit_frames(peer);
	via_peer_greeted(peer, greeting, size);
	return peer;
}

static void answered(void *pointer, const void *greeting, size_t size,
		     const struct via_origin *origin)
{
	struct via_peer *peer = pointer;

	via_route_answered(peer->route, origin);
	via_peer_greeted(peer, greeting, size);
}

static uint16_t locate(void *owner, uint32_t number)
{
	struct via_port_map *family = ((struct via_ep *)owner)->family;

	return family && number < VIA_CONTEXTS_MAX ? family->ports[number] : 0;
}

static void redirected(void *peer, const struct via_origin *origin)
{
	via_route_answered(((struct via_peer *)peer)->route, origin);
}

static void troubled(void *pointer, const char *what)
{
	struct via_peer *peer = pointer;
	struct via_xtp_statistics statistics;
	char text[VIA_ADDRESS_TEXT_MAX];

	via_xtp_statistics(peer->circuit, &statistics);
	via_info("peer %s: %s; frames are now at most %u bytes",
		 via_address_format(&peer->sender->reached, text), what,
		 (unsigned)statistics.frame_size);
	via_route_doubt(peer->route);
}

static void ended(void *peer, int error, const char *cause)
{
	via_peer_end(peer, -error, cause);
}

static void reply(void *owner, const struct via_origin *origin, const struct via_batch *batch)
{
	via_link_reply(((struct via_ep *)owner)->link, origin, batch);
}

static const struct via_xtp_callbacks xtp_callbacks = {
	.accept = accept_peer,
	.answered = answered,
	.locate = locate,
	.redirected = redirected,
	.deliver = via_rx_deliver,
	.datagram = via_datagram_arrived,
	.troubled = troubled,
	.ended = ended,
	.reply = reply,
};

static void arrived(void *owner, const struct via_arrival *arrival)
{
	struct via_ep *ep = owner;

	/* A long poll has many arrivals, and a sender that waits for its status should not. */
	if (ep->arrived_bytes >= 32 * VIA_KIB) {
		ep->arrived_bytes = 0;
		via_remote_emit(ep);
	}
	ep->arrived_bytes += arrival->length;
	via_xtp_receive(ep->xtp, arrival, ep->now_ns);
	ep->emit_due = true;
}

static void note_error(struct via_peer *peer, int error)
{
	if (error == EMSGSIZE) {
		fit_frames(peer);
		return;
	}
	peer->send_error = error;
	if (error == ECONNREFUSED) {
		via_xtp_port_closed(peer->circuit, peer->ep->now_ns);
		peer->ep->emit_due = true;
	}
}

static void refused(void *owner, const union via_address *address, int error)
{
	struct via_ep *ep = owner;

	via_list_for_each(peer, &ep->peers, struct via_peer, node)
		if (peer->circuit &&
		    via_address_key(via_route_address(peer->route)) == via_address_key(address))
			note_error(peer, -error);
}

static const struct via_link_callbacks link_callbacks = { arrived, refused };

int via_remote_open(struct via_ep *ep)
{
	const struct via_settings *settings = &ep->domain->settings;
	struct via_link_config link = { &link_callbacks,   ep,	    settings, ep->bound,
					ep->greeting.name, ep->dscp };
	struct via_xtp_config xtp = { .callbacks = &xtp_callbacks,
				      .owner = ep,
				      .context = ep->greeting.ep,
				      .greeting = &ep->greeting,
				      .greeting_size = sizeof(ep->greeting),
				      .key = &ep->key,
				      .now_ns = via_now_ns(),
				      .wall_ns = via_clock_ns(CLOCK_REALTIME),
				      .peer_timeout_ns = settings->peer_timeout_ns,
				      .max_half_open = settings->max_half_open };
	char reason[VIA_REASON_MAX];
	int error = via_link_open(&link, &ep->link, reason);

	if (error) {
		via_warn("%s", reason);
		return error;
	}
	xtp.receive_budget = via_link_capacity(ep->link);
	error = via_random(xtp.seed, sizeof(xtp.seed));
	if (!error && !(ep->xtp = via_xtp_create(&xtp)))
		error = -ENOMEM;
	return error;
}

void via_remote_close(struct via_ep *ep)
{
	if (ep->xtp)
		via_xtp_destroy(ep->xtp);
	if (ep->link)
		via_link_close(ep->link);
	ep->xtp = NULL;
	ep->link = NULL;
}

int via_remote_open_context(struct via_peer *peer)
{
	struct via_ep *ep = peer->ep;

	if (via_address_is_multicast(&peer->sender->reached))
		return -EINVAL;
	peer->circuit = via_xtp_open(ep->xtp, peer, peer->number, via_route_frame_size(peer->route),
				     via_now_ns());
	if (!peer->circuit)
		return -ENOMEM;
	via_xtp_set_lanes(peer->circuit, ep->greeting.lane, VIA_LANE_NORMAL);
	ep->emit_due = true;
	return 0;
}

int via_remote_dial(struct via_peer *peer)
{
	struct via_ep *ep = peer->ep;

	if (peer->sender->reached.any.sa_family != ep->bound.any.sa_family)
		return -EAFNOSUPPORT;
	peer->route = via_route_open(ep->link, &peer->sender->reached, NULL);
	if (!peer->route)
		return -ENOMEM;
	ep->remote_count++;
	return ep->datagrams && !ep->key.size && !peer->number && !peer->rerouting
		       ? 0
		       : via_remote_open_context(peer);
}

static bool send_batch(struct via_ep *ep)
{
	void *pointer;
	const struct via_batch *batch = via_xtp_emit(ep->xtp, ep->now_ns, &pointer);
	struct via_peer *peer = batch ? pointer : NULL;
	int error;

	if (!batch)
		return false;
	error = via_route_send(peer->route, batch, ep->now_ns);
	if (via_unlikely(error))
		note_error(peer, -error);
	if (batch->frame_count > 1)
		ep->now_ns = via_now_ns();
	return true;
}

VIA_NOINLINE void via_remote_emit(struct via_ep *ep)
{
	ep->emit_due = false;
	ep->now_ns = via_now_ns();
	while (send_batch(ep))
		continue;
}

bool via_remote_emit_bulk(struct via_peer *peer)
{
	size_t before = via_xtp_unsent(peer->circuit);

	if (before < VIA_BATCH_BYTES)
		return false;
	peer->ep->now_ns = via_now_ns();
	while (send_batch(peer->ep) && via_xtp_unsent(peer->circuit) >= VIA_BATCH_BYTES)
		continue;
	return via_xtp_unsent(peer->circuit) < before;
}

int via_ep_join(struct via_ep *ep, const union via_address *group)
{
	struct via_strand *strand = via_enter_control(ep->home);
	int error = ep->key.size ? -EOPNOTSUPP : via_link_join(ep->link, group);

	if (ep->key.size)
		via_warn("multicast cannot be used under a job key");
	via_helper_hand_over(strand);
	via_leave_control(strand);
	return error;
}

void via_ep_leave(struct via_ep *ep, const union via_address *group)
{
	struct via_strand *strand = via_enter_control(ep->home);

	via_link_leave(ep->link, group);
	via_leave_control(strand);
}
