/* SPDX-License-Identifier: BSD-2-Clause */
/* The network path: joins a queue's xtp to its link, and takes the calls that come back from both.
 */
#include <via/log.h>
#include <via/system.h>

#include "endpoint/rx.h"

static void fit_frames(struct via_peer *peer)
{
	via_xtp_set_frame_size(peer->context, via_route_frame_size(peer->route));
}

static void *accept_peer(void *owner, const void *greeting, size_t size,
			 const struct via_origin *origin, struct via_xtp_context *context)
{
	struct via_queue *queue = owner;
	struct via_peer *peer = via_peer_admit(queue, greeting, size, &origin->address);

	if (!peer)
		return NULL;
	peer->route = via_route_open(queue->link, &origin->address, origin);
	if (!peer->route) {
		via_peer_end(peer, ENOMEM, "there is no memory for it");
		return NULL;
	}
	queue->remote_count++;
	peer->context = context;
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
	struct via_family *family = ((struct via_queue *)owner)->family;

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

	via_xtp_statistics(peer->context, &statistics);
	via_info("peer %s: %s; frames are now at most %u bytes",
		 via_address_format(&peer->sender->reached, text), what,
		 (unsigned)statistics.frame_size);
	via_route_doubt(peer->route);
}

static void ended(void *peer, int error, const char *cause)
{
	via_peer_end(peer, error, cause);
}

static void reply(void *owner, const struct via_origin *origin, const struct via_batch *batch)
{
	via_link_reply(((struct via_queue *)owner)->link, origin, batch);
}

static const struct via_xtp_callbacks xtp_callbacks = {
	.accept = accept_peer,
	.answered = answered,
	.locate = locate,
	.redirected = redirected,
	.deliver = via_inflow_deliver,
	.datagram = via_datagram_arrived,
	.troubled = troubled,
	.ended = ended,
	.reply = reply,
};

static void arrived(void *owner, const struct via_arrival *arrival)
{
	struct via_queue *queue = owner;

	/* A long poll has many arrivals, and a sender that waits for its status should not. */
	if (queue->arrived_bytes >= 32 * VIA_KIB) {
		queue->arrived_bytes = 0;
		via_remote_emit(queue);
	}
	queue->arrived_bytes += arrival->length;
	via_xtp_receive(queue->xtp, arrival, queue->now_ns);
	queue->emit_due = true;
}

static void note_error(struct via_peer *peer, int error)
{
	if (error == EMSGSIZE) {
		fit_frames(peer);
		return;
	}
	peer->send_error = error;
	if (error == ECONNREFUSED) {
		via_xtp_port_closed(peer->context, peer->queue->now_ns);
		peer->queue->emit_due = true;
	}
}

static void refused(void *owner, const union via_address *address, int error)
{
	struct via_queue *queue = owner;

	via_list_for_each(peer, &queue->peers, struct via_peer, node)
		if (peer->context &&
		    via_address_key(via_route_address(peer->route)) == via_address_key(address))
			note_error(peer, error);
}

static const struct via_link_callbacks link_callbacks = { arrived, refused };

int via_remote_open(struct via_queue *queue)
{
	const struct via_settings *settings = &queue->domain->settings;
	struct via_link_config link = { &link_callbacks,      queue,	  settings, queue->bound,
					queue->greeting.name, queue->dscp };
	struct via_xtp_config xtp = { .callbacks = &xtp_callbacks,
				      .owner = queue,
				      .queue = queue->greeting.queue,
				      .greeting = &queue->greeting,
				      .greeting_size = sizeof(queue->greeting),
				      .key = &queue->key,
				      .now_ns = via_now_ns(),
				      .wall_ns = via_clock_ns(CLOCK_REALTIME),
				      .peer_timeout_ns = settings->peer_timeout_ns,
				      .max_half_open = settings->max_half_open };
	char reason[VIA_REASON_MAX];
	int error = via_link_open(&link, &queue->link, reason);

	if (error) {
		via_warn("%s", reason);
		return error;
	}
	xtp.receive_budget = via_link_capacity(queue->link);
	error = via_random(xtp.seed, sizeof(xtp.seed));
	if (!error && !(queue->xtp = via_xtp_create(&xtp)))
		error = -ENOMEM;
	return error;
}

void via_remote_close(struct via_queue *queue)
{
	if (queue->xtp)
		via_xtp_destroy(queue->xtp);
	if (queue->link)
		via_link_close(queue->link);
	queue->xtp = NULL;
	queue->link = NULL;
}

int via_remote_open_context(struct via_peer *peer)
{
	struct via_queue *queue = peer->queue;

	if (via_address_is_multicast(&peer->sender->reached))
		return -EINVAL;
	peer->context = via_xtp_open(queue->xtp, peer, peer->number,
				     via_route_frame_size(peer->route), via_now_ns());
	if (!peer->context)
		return -ENOMEM;
	via_xtp_set_lanes(peer->context, queue->greeting.lane, VIA_LANE_NORMAL);
	queue->emit_due = true;
	return 0;
}

int via_remote_dial(struct via_peer *peer)
{
	struct via_queue *queue = peer->queue;

	if (peer->sender->reached.any.sa_family != queue->bound.any.sa_family)
		return -EAFNOSUPPORT;
	peer->route = via_route_open(queue->link, &peer->sender->reached, NULL);
	if (!peer->route)
		return -ENOMEM;
	queue->remote_count++;
	return queue->datagrams && !queue->key.size && !peer->number && !peer->rerouting
		       ? 0
		       : via_remote_open_context(peer);
}

static bool send_batch(struct via_queue *queue)
{
	void *pointer;
	const struct via_batch *batch = via_xtp_emit(queue->xtp, queue->now_ns, &pointer);
	struct via_peer *peer = batch ? pointer : NULL;
	int error;

	if (!batch)
		return false;
	error = via_route_send(peer->route, batch, queue->now_ns);
	if (via_unlikely(error))
		note_error(peer, -error);
	if (batch->frame_count > 1)
		queue->now_ns = via_now_ns();
	return true;
}

VIA_NOINLINE void via_remote_emit(struct via_queue *queue)
{
	queue->emit_due = false;
	queue->now_ns = via_now_ns();
	while (send_batch(queue))
		continue;
}

bool via_remote_emit_bulk(struct via_peer *peer)
{
	size_t before = via_xtp_unsent(peer->context);

	if (before < VIA_BATCH_BYTES)
		return false;
	peer->queue->now_ns = via_now_ns();
	while (send_batch(peer->queue) && via_xtp_unsent(peer->context) >= VIA_BATCH_BYTES)
		continue;
	return via_xtp_unsent(peer->context) < before;
}

int via_queue_join(struct via_queue *queue, const union via_address *group)
{
	struct via_strand *strand = via_enter_control(queue->home);
	int error = queue->key.size ? -EOPNOTSUPP : via_link_join(queue->link, group);

	if (queue->key.size)
		via_warn("multicast cannot be used under a job key");
	via_helper_hand_over(strand);
	via_leave_control(strand);
	return error;
}

void via_queue_leave(struct via_queue *queue, const union via_address *group)
{
	struct via_strand *strand = via_enter_control(queue->home);

	via_link_leave(queue->link, group);
	via_leave_control(strand);
}
