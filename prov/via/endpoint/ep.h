/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint is what every kind of endpoint is made of: an address, the two paths to and from it,
 * and the peers on them. A scalable endpoint has one for each context.
 */
#pragma once

#include <rdma/fi_ext_via.h>

#include "mmu/port.h"
#include "ops/receive_queue.h"

struct via_connection;

/* The ports of the endpoints that share one address. */
struct via_port_map {
	_Atomic uint16_t ports[VIA_CONTEXTS_MAX];
};

struct via_ep {
	struct via_strand *home;   /* to enter */
	struct via_strand *strand; /* what that has been merged into; NULL until enabled */
	struct via_port_table ports;
	uint64_t address_mask; /* 0 if connected: all addresses mean the partner */
	struct via_binding tx, rx;
	struct via_receive_queue *receives;
	struct via_av *av;
	struct via_shm *shm;
	uint32_t polls, countdown;
	size_t remote_count, arrived_bytes;
	bool emit_due; /* xtp may have frames to send */
	bool polling, closing, exiting;
	bool verify, datagrams, source_errors;
	bool orders_after_reads, orders_after_sends;
	struct via_list busy; /* peers that the next poll has to look at */
	struct via_list strand_node;

	struct via_link *link;
	struct via_xtp *xtp;
	uint64_t now_ns, serve_ns, review_ns;
	uint64_t awake_ns; /* a clock for timeouts, which stands still while we do not run */
	struct via_counter *remote_reads, *remote_writes;
	struct via_domain *domain;
	struct via_list peers, av_node;
	struct via_list held_back; /* peers that flow control does not let send freely */
	uint64_t held_back_ns;	   /* when to look at them next */
	size_t promised;	   /* credit that peers may hold beyond the least */
	size_t offer_count;	   /* of ours, that no receive has accepted */
	struct via_table by_alias;
	size_t peer_count, unanswered_count;
	struct via_connection *connection;
	struct via_port_map *family;
	struct via_greeting greeting;
	union via_address bound;
	int dscp;
	int loss_error; /* why a peer that lacked data was last lost */
	struct via_key key;
	struct via_table join_counts; /* of collective groups, by the hash of their members */
	struct via_list collectives;
	struct fi_via_stats totals; /* of the peers that have ended */
	struct via_receive_queue own_receives;
};

struct via_ep_config {
	struct via_domain *domain;
	union via_address address;   /* may be a wildcard, and may have port 0 */
	const struct via_ep *parent; /* whose address it shares */
	struct via_port_map *family;
	unsigned number;
	uint32_t traffic_class;
	const struct via_key *key; /* NULL: the domain's */
};

/* Takes the address. Nothing is received before via_queue_enable. Errors are explained in the log.
 */
int via_ep_open(const struct via_ep_config *config, struct via_ep **ep);
/* Only before it is enabled. */
int via_ep_rename(struct via_ep *ep, const union via_address *address);
int via_ep_enable(struct via_ep *ep);
void via_ep_set_av(struct via_ep *ep, struct via_av *av);
void via_ep_set_class(struct via_ep *ep, uint32_t traffic_class);
/* Each silently drops what is pending in one direction, after sending what was injected. */
void via_ep_stop_sending(struct via_ep *ep);
void via_ep_stop_receiving(struct via_ep *ep);
/* Inside the strand: nothing more is written to receive buffers, or reported. */
void via_ep_forsake_receives(struct via_ep *ep, struct via_strand *strand,
			     struct via_receive_queue *receives);
void via_ep_close(struct via_ep *ep);

void via_remote_emit(struct via_ep *ep);
/* Leaves what would not fill a batch for the peer, since more follows. Returns whether any left. */
bool via_remote_emit_bulk(struct via_peer *peer);

/* Sends what xtp has ready, unless a poll is under way, which will. */
VIA_INLINE void via_ep_flush(struct via_ep *ep)
{
	if (ep->emit_due && !ep->polling)
		via_remote_emit(ep);
}

VIA_INLINE uint64_t via_source_of(const struct via_ep *ep, struct via_sender *sender)
{
	if (via_unlikely(ep->av && sender->generation != ep->av->generation))
		via_sender_look_up(sender, ep->av);
	return sender->source;
}

/* local.c and remote.c: the two paths, as the engine uses them. */
int via_local_open(struct via_ep *ep);
int via_local_dial(struct via_ep *ep, struct via_peer **peer);
int via_remote_open(struct via_ep *ep);
int via_remote_dial(struct via_peer *peer);
/* A peer that has only had datagrams has a route, and no context yet. */
int via_remote_open_context(struct via_peer *peer);
void via_remote_close(struct via_ep *ep);
int via_ep_join(struct via_ep *ep, const union via_address *group);
void via_ep_leave(struct via_ep *ep, const union via_address *group);
