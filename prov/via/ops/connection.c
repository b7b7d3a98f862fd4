/* SPDX-License-Identifier: BSD-2-Clause */
/* The three steps of a connection, and its end. */
#include "ops/connection.h"

#include <rdma/fi_errno.h>
#include <via/library.h>
#include <via/system.h>
#include <via/times.h>

#include "core/helper.h"
#include "ops/drain.h"
#include "ops/ep.h"
#include "ops/issue.h"
#include "ops/reply.h"

enum step { STEP_REQUEST, STEP_ACCEPT, STEP_REJECT, STEP_REFER, STEP_PUNCH };

/*
 * NAT and stateful firewalls let the accepting endpoint in only after the client has sent to it.
 * So the listener refers the client to that endpoint's port, and the client sends a hole punch
 * there.
 */
struct referral {
	uint64_t ticket;
	uint32_t port;
	uint32_t translated; /* the hole punch is certainly needed */
};

static void announce(struct via_connection *connection, enum via_connection_state state,
		     const void *data, size_t size)
{
	struct fi_eq_cm_entry entry = { .fid = connection->fid };

	connection->state = state;
	if (connection->eq)
		via_eq_post(connection->eq, state == VIA_CONNECTED ? FI_CONNECTED : FI_SHUTDOWN,
			    &entry, sizeof(entry), data, size);
}

static void fail(struct via_connection *connection, int error, bool is_text, const void *data,
		 size_t size)
{
	connection->state = VIA_DISCONNECTED;
	if (connection->eq)
		via_eq_post_error(connection->eq,
				  &(struct fi_eq_err_entry){ .fid = connection->fid,
							     .context = connection->fid->context,
							     .err = -error,
							     .prov_errno = is_text ? -error : 0,
							     .err_data = (void *)data,
							     .err_data_size = size });
}

static void step_confirmed(struct via_strand *strand, struct via_request *parent,
			   struct via_request *step)
{
	struct via_connection *connection = parent->entry.op_context;

	if (step->error && connection->state == VIA_CONNECTING)
		fail(connection, step->error == -FI_EREMOTEIO ? -FI_ECONNREFUSED : step->error,
		     step->detail, step->detail, step->detail_size);
	else if (step->error && connection->accepted && connection->partner)
		via_peer_end(connection->partner, -ECONNREFUSED,
			     "it no longer wants the connection");
	via_request_free(strand, step);
}

int via_connection_init(struct via_connection *connection, struct via_ep *ep, struct fid *fid)
{
	*connection =
		(struct via_connection){ .ep = ep,
					 .fid = fid,
					 .deadline_ns = VIA_NEVER,
					 .punch_ns = VIA_NEVER,
					 .confirmation = calloc(1, sizeof(struct via_request)) };
	via_list_init(&connection->connreqs);
	if (!connection->confirmation)
		return -FI_ENOMEM;
	connection->confirmation->entry.op_context = connection;
	connection->confirmation->part_ended = step_confirmed;
	via_ops_ep(ep)->connection = connection;
	return via_random(&connection->token, sizeof(connection->token));
}

static int send_step(struct via_connection *connection, const union via_address *address,
		     enum step step, uint64_t token, const void *data, size_t size,
		     struct via_peer **peer)
{
	struct via_ep *ep = connection->ep;
	int error = via_peer_at(ep, address, 0, peer);
	struct via_request *request = error ? NULL : via_request_new(ep->poller.strand);

	if (!request)
		return error ? error : -FI_ENOMEM;
	via_buffer_one(&request->buffer, data, data ? via_min(size, VIA_CM_DATA_MAX) : 0);
	request->record = (struct via_record){ via_head(VIA_RECORD_CONNECT, VIA_RECORD_CONFIRM,
							request->buffer.length),
					       .connect = { step, token } };
	request->entry.flags = 0;
	request->flags = FI_INJECT;
	request->binding = NULL;
	request->parent = step <= STEP_ACCEPT ? connection->confirmation : NULL;
	via_issue(*peer, request, true);
	via_paths_flush(&ep->paths);
	via_helper_hand_over(ep->poller.strand);
	return 0;
}

static int take_partner(struct via_connection *connection, struct via_peer *peer)
{
	connection->partner = peer;
	via_rx_admit(peer);
	return via_peers_set_partner(connection->ep, peer);
}

void via_connection_bind(struct via_connection *connection, struct via_eq *eq)
{
	connection->eq = eq;
}

int via_connection_listen(struct via_connection *connection, const struct fi_info *info)
{
	connection->info = info;
	connection->state = VIA_LISTENING;
	return via_ep_enable(connection->ep);
}

int via_connection_connect(struct via_connection *connection, const union via_address *address,
			   const void *data, size_t size)
{
	struct via_strand *strand = via_enter_control(connection->ep->home);
	int error = -FI_EOPBADSTATE;

	if (connection->state == VIA_UNCONNECTED)
		error = send_step(connection, address, STEP_REQUEST, connection->token, data, size,
				  &connection->partner);
	if (!error) {
		connection->state = VIA_CONNECTING;
		connection->far_name = *address;
	}
	via_leave_control(strand);
	return error;
}

static void forget(struct via_connreq *connreq)
{
	if (connreq->listener)
		connreq->listener->connreq_count--;
	via_list_remove(&connreq->node);
	free(connreq);
}

void via_connection_take(struct via_connection *connection, struct via_connreq *connreq)
{
	struct via_ep *listener = connreq->listener->ep;
	struct via_strand *strand = via_enter_control(listener->home);
	const union via_address *name = &connection->ep->greeting.name;
	struct referral referral = { via_address_ticket(name), via_address_port(name),
				     connreq->translated };
	struct via_peer *peer;

	if (connreq->remote) {
		via_paths_share_listener(&connection->ep->paths,
					 via_address_port(&listener->greeting.name));
		send_step(connreq->listener, &connreq->address, STEP_REFER, connreq->token,
			  &referral, sizeof(referral), &peer);
	}
	connection->state = VIA_REQUESTED;
	connection->token = connreq->token;
	connection->far_name = connreq->name;
	connection->far_address = connreq->address;
	via_list_remove(&connreq->node);
	connreq->listener->connreq_count--;
	connreq->listener = NULL;
	connection->taken = connreq;
	via_leave_control(strand);
}

int via_connection_accept(struct via_connection *connection, const void *data, size_t size)
{
	struct via_strand *strand = via_enter_control(connection->ep->home);
	int error = -FI_EOPBADSTATE;
	struct via_peer *peer;

	if (connection->state == VIA_REQUESTED)
		error = via_peer_at(connection->ep, &connection->far_address, 0, &peer);
	if (!error)
		error = take_partner(connection, peer);
	/*
	 * Post FI_CONNECTED before sending ACCEPT, so that the event precedes whatever the client
	 * does in response.
	 */
	if (!error) {
		via_net_await_hole_punch(&peer->path);
		connection->accepted = true;
		announce(connection, VIA_CONNECTED, NULL, 0);
		if (send_step(connection, &connection->far_address, STEP_ACCEPT, connection->token,
			      data, size, &peer))
			via_peer_end(connection->partner, -ENOMEM,
				     "there is no memory to accept it");
	}
	via_leave_control(strand);
	return error;
}

static int reject(struct via_connreq *connreq, const void *data, size_t size)
{
	struct via_peer *peer;

	return send_step(connreq->listener, &connreq->address, STEP_REJECT, connreq->token, data,
			 size, &peer);
}

int via_connection_reject(struct via_connreq *connreq, const void *data, size_t size)
{
	struct via_strand *strand;
	int error;

	if (!connreq->listener)
		return -FI_EOPBADSTATE;
	strand = via_enter_control(connreq->listener->ep->home);
	error = reject(connreq, data, size);
	forget(connreq);
	via_leave_control(strand);
	return error;
}

int via_connection_shut_down(struct via_connection *connection)
{
	struct via_strand *strand = via_enter_control(connection->ep->home);
	int error = connection->state < VIA_CONNECTING ? -FI_ENOTCONN : 0;

	if (connection->partner)
		strand = via_ep_drain(connection->ep, strand, NULL);
	if (connection->partner)
		via_peer_part(connection->partner);
	via_leave_control(strand);
	return error;
}

void via_connection_close(struct via_connection *connection)
{
	bool requested = connection->state == VIA_REQUESTED && !via_ep_enable(connection->ep);
	struct via_strand *strand = via_enter_control(connection->ep->home);
	struct via_peer *peer;

	connection->eq = NULL;
	connection->state = VIA_DISCONNECTED;
	if (requested)
		send_step(connection, &connection->far_address, STEP_REJECT, connection->token,
			  NULL, 0, &peer);
	via_list_for_each(connreq, &connection->connreqs, struct via_connreq, node) {
		reject(connreq, NULL, 0);
		connreq->listener = NULL;
	}
	via_leave_control(strand);
}

void via_connreqs_free(struct via_list *connreqs)
{
	via_list_for_each(connreq, connreqs, struct via_connreq, node)
		forget(connreq);
}

void via_connection_clear(struct via_connection *connection)
{
	free(connection->confirmation);
	free(connection->taken);
	*connection = (struct via_connection){ 0 };
}

/* Starts a timeout for the acceptance, because the peer that could report a refusal has gone. */
static void await_acceptance(struct via_connection *connection)
{
	struct via_ep *ep = connection->ep;

	connection->waited = via_stopwatch_start(via_now_ns());
	connection->deadline_ns = ep->domain->settings.peer_timeout_ns;
	via_ep_set_alarm(ep, 0);
}

void via_connection_peer_ended(struct via_peer *peer, int error, const char *cause)
{
	struct via_ep *ep = peer->ep;
	struct via_connection *connection = via_ep_connection(ep);

	if (peer == connection->punched) {
		connection->punched = NULL;
		await_acceptance(connection);
	}
	if (peer != connection->partner)
		return;
	connection->partner = NULL;
	via_peers_set_partner(ep, NULL);
	/* A listener may close as soon as it has passed our request on. */
	if (connection->state == VIA_CONNECTING && peer->error == -ESHUTDOWN) {
		await_acceptance(connection);
	} else if (connection->state == VIA_CONNECTING) {
		fail(connection, error, true, cause, strlen(cause) + 1);
	} else if (connection->state == VIA_CONNECTED) {
		announce(connection, VIA_DISCONNECTED, NULL, 0);
	}
}

static void punch_hole(struct via_connection *connection)
{
	connection->punch_ns = VIA_NEVER;
	if (via_peer_at(connection->ep, &connection->referred, 0, &connection->punched))
		return;
	if (connection->punched->state == VIA_PEER_DIALLING)
		via_net_set_listener_port(&connection->punched->path,
					  via_address_port(&connection->far_name));
	send_step(connection, &connection->referred, STEP_PUNCH, connection->token, NULL, 0,
		  &connection->punched);
}

void via_connection_review(struct via_ep *ep)
{
	static const char cause[] =
		"the other side has closed, and nothing accepted the connection";
	struct via_connection *connection = via_ep_connection(ep);

	if (connection->state != VIA_CONNECTING)
		return;
	if (ep->paths.now_ns >= connection->punch_ns)
		punch_hole(connection);
	via_ep_set_alarm(ep, connection->punch_ns);
	if (connection->deadline_ns == VIA_NEVER)
		return;
	if (via_stopwatch_read(&connection->waited, ep->paths.now_ns, VIA_REVIEW_NS) >
	    connection->deadline_ns)
		fail(connection, -FI_ETIMEDOUT, true, cause, sizeof(cause));
	else
		via_ep_set_alarm(ep, via_next_multiple(ep->paths.now_ns, VIA_REVIEW_NS));
}

static struct fi_info *describe(const struct via_connection *listener, const struct via_peer *peer,
				struct via_connreq *connreq)
{
	union via_address name = listener->ep->greeting.name;
	struct fi_info draft = *listener->info;

	via_net_near_address(&peer->path, &name);
	draft.src_addr = via_address_same_host(&name, &listener->ep->greeting.name)
				 ? &listener->ep->greeting.name
				 : &name;
	draft.dest_addr = &connreq->name;
	draft.src_addrlen = via_address_size(draft.src_addr);
	draft.dest_addrlen = via_address_size(draft.dest_addr);
	draft.handle = &connreq->fid;
	return via_library_copy_info(&draft);
}

static bool add_connreq(struct via_connection *listener, const struct via_peer *peer,
			uint64_t token, const void *data, size_t size)
{
	bool has_room = listener->connreq_count < listener->ep->domain->settings.max_peers;
	struct via_connreq *connreq = has_room ? malloc(sizeof(*connreq)) : NULL;
	struct fi_eq_cm_entry entry = { .fid = listener->fid };

	if (!connreq)
		return false;
	*connreq = (struct via_connreq){ .fid.fclass = FI_CLASS_CONNREQ,
					 .listener = listener,
					 .name = *via_sender_address(peer->sender),
					 .remote = via_path_has_circuit(&peer->path),
					 .translated = peer->name_alias,
					 .address = peer->sender->reached,
					 .token = token };
	via_list_append(&listener->connreqs, &connreq->node);
	listener->connreq_count++;
	entry.info = describe(listener, peer, connreq);
	if (entry.info && !via_eq_post_request(listener->eq, &entry, data, size))
		return true;
	via_library_free_info(entry.info);
	forget(connreq);
	return false;
}

static void take_referral(struct via_connection *connection, const uint8_t *body)
{
	struct referral referral;

	memcpy(&referral, body, sizeof(referral));
	connection->referred = connection->far_name;
	via_address_set_port(&connection->referred, referral.port);
	via_address_set_ticket(&connection->referred, referral.ticket);
	/* Most acceptances come soon, which spares their clients the hole punch. */
	connection->punch_ns = via_now_ns() + (referral.translated ? 0 : VIA_RESPONSE_NS);
	via_ep_set_alarm(connection->ep, connection->punch_ns);
}

static void take_hole_punch(struct via_connection *connection, struct via_peer *peer)
{
	if (connection->state == VIA_REQUESTED)
		connection->far_address = peer->sender->reached;
	else if (connection->accepted && connection->partner)
		via_peer_follow(connection->partner, peer);
}

void via_connect_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	struct via_connection *connection = via_ep_connection(peer->ep);
	bool awaited = connection && connection->state == VIA_CONNECTING &&
		       connection->token == rx->record.connect.token;
	size_t size = rx->record.head.length;
	int error = 0;

	if (rx->record.connect.step == STEP_REQUEST && connection &&
	    connection->state == VIA_LISTENING)
		error = add_connreq(connection, peer, rx->record.connect.token, body, size)
				? 0
				: -ECONNREFUSED;
	else if (rx->record.connect.step == STEP_ACCEPT && awaited &&
		 !take_partner(connection, peer))
		announce(connection, VIA_CONNECTED, body, size);
	else if (rx->record.connect.step == STEP_REJECT && awaited)
		fail(connection, -FI_ECONNREFUSED, false, body, size);
	else if (rx->record.connect.step == STEP_REFER && awaited &&
		 size == sizeof(struct referral))
		take_referral(connection, body);
	else if (rx->record.connect.step == STEP_PUNCH && connection &&
		 connection->token == rx->record.connect.token)
		take_hole_punch(connection, peer);
	else
		error = -ECONNREFUSED;
	via_reply_outcome(peer, VIA_CHANNEL_REQUEST, error);
}
