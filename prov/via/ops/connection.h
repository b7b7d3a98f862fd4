/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Connections, for FI_EP_MSG. A client asks a listener, and the endpoint that accepts answers
 * from an address of its own. From then on each of the two has one peer, its partner.
 */
#pragma once

#include "core/eq.h"
#include "endpoint/tx.h"

enum via_connection_state {
	VIA_UNCONNECTED,
	VIA_LISTENING,
	VIA_REQUESTED, /* made from a request, and yet to accept it */
	VIA_CONNECTING,
	VIA_CONNECTED,
	VIA_DISCONNECTED,
};

struct via_connection {
	enum via_connection_state state;
	bool accepted; /* by this side */
	struct via_ep *ep;
	struct via_eq *eq;
	struct fid *fid;
	struct via_peer *partner; /* while connecting, the listener */
	struct via_peer *punched;
	union via_address far_name, far_address;
	union via_address referred; /* the endpoint that is going to accept */
	uint64_t punch_ns;
	/* `deadline_ns` is compared with the time on the `waited` stopwatch. */
	uint64_t token, deadline_ns;
	/* How long we have waited to be accepted since the other side closed. */
	struct via_stopwatch waited;
	struct via_request *confirmation; /* the parent of our CONNECT records */
	const struct fi_info *info;	  /* a listener's */
	struct via_list connreqs;
	size_t connreq_count;
	struct via_connreq *taken;
};

/* The handle of an FI_CONNREQ. It lives until it is rejected, or the endpoint that took it closes.
 */
struct via_connreq {
	struct fid fid;
	struct via_connection *listener; /* NULL once it is taken, or the listener has closed */
	struct via_list node;
	union via_address name, address;
	uint64_t token;
	bool remote, translated;
};

/* Call this before the endpoint is enabled. */
int via_connection_init(struct via_connection *connection, struct via_ep *ep, struct fid *fid);
/*
 * Call via_connection_close before the endpoint closes: it rejects the clients that still wait.
 * Their connection requests stay on the list, since the application may still hold them. Call
 * via_connection_clear after the endpoint has closed.
 */
void via_connection_close(struct via_connection *connection);
void via_connection_clear(struct via_connection *connection);
void via_connreqs_free(struct via_list *connreqs);

void via_connection_bind(struct via_connection *connection, struct via_eq *eq);
int via_connection_listen(struct via_connection *connection, const struct fi_info *info);
int via_connection_connect(struct via_connection *connection, const union via_address *address,
			   const void *data, size_t size);
void via_connection_take(struct via_connection *connection, struct via_connreq *connreq);
int via_connection_accept(struct via_connection *connection, const void *data, size_t size);
int via_connection_reject(struct via_connreq *connreq, const void *data, size_t size);
int via_connection_shut_down(struct via_connection *connection);

void via_connection_peer_ended(struct via_peer *peer, int error, const char *cause);
void via_connection_review(struct via_ep *ep);
via_end_step via_connect_end;
