/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A queue is what every kind of endpoint is made of: an address, the two paths to and from it, and
 * the peers on them. A scalable endpoint has one for each context.
 */
#pragma once

#include <rdma/fi_ext_via.h>

#include "mmu/port.h"
#include "ops/receive_queue.h"

struct via_connection;

/* The ports of the queues that share one address. */
struct via_family {
	_Atomic uint16_t ports[VIA_CONTEXTS_MAX];
};

struct via_queue {
	struct via_strand *home;   /* to enter */
	struct via_strand *strand; /* what that has been merged into; NULL until enabled */
	struct via_port_table ports;
	uint64_t address_mask; /* 0 if connected: all addresses mean the partner */
	struct via_outlet tx, rx;
	struct via_inbox *inbox;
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
	struct via_family *family;
	struct via_greeting greeting;
	union via_address bound;
	int dscp;
	int loss_error; /* why a peer that lacked data was last lost */
	struct via_key key;
	struct via_table join_counts; /* of collective groups, by the hash of their members */
	struct via_list collectives;
	struct fi_via_stats totals; /* of the peers that have ended */
	struct via_inbox own_inbox;
};

struct via_queue_config {
	struct via_domain *domain;
	union via_address address;	/* may be a wildcard, and may have port 0 */
	const struct via_queue *parent; /* whose address it shares */
	struct via_family *family;
	unsigned number;
	uint32_t traffic_class;
	const struct via_key *key; /* NULL: the domain's */
};

/* Takes the address. Nothing is received before via_queue_enable. Errors are explained in the log.
 */
int via_queue_open(const struct via_queue_config *config, struct via_queue **queue);
/* Only before it is enabled. */
int via_queue_rename(struct via_queue *queue, const union via_address *address);
int via_queue_enable(struct via_queue *queue);
void via_queue_set_av(struct via_queue *queue, struct via_av *av);
void via_queue_set_class(struct via_queue *queue, uint32_t traffic_class);
/* Each silently drops what is pending in one direction, after sending what was injected. */
void via_queue_stop_sending(struct via_queue *queue);
void via_queue_stop_receiving(struct via_queue *queue);
/* Inside the strand: nothing more is written to receive buffers, or reported. */
void via_queue_forsake_receives(struct via_queue *queue, struct via_strand *strand,
				struct via_inbox *inbox);
void via_queue_close(struct via_queue *queue);

void via_remote_emit(struct via_queue *queue);
/* Leaves what would not fill a batch for the peer, since more follows. Returns whether any left. */
bool via_remote_emit_bulk(struct via_peer *peer);

/* Sends what xtp has ready, unless a poll is under way, which will. */
VIA_INLINE void via_queue_flush(struct via_queue *queue)
{
	if (queue->emit_due && !queue->polling)
		via_remote_emit(queue);
}

VIA_INLINE uint64_t via_source_of(const struct via_queue *queue, struct via_sender *sender)
{
	if (via_unlikely(queue->av && sender->generation != queue->av->generation))
		via_sender_look_up(sender, queue->av);
	return sender->source;
}

/* local.c and remote.c: the two paths, as the engine uses them. */
int via_local_open(struct via_queue *queue);
int via_local_dial(struct via_queue *queue, struct via_peer **peer);
int via_remote_open(struct via_queue *queue);
int via_remote_dial(struct via_peer *peer);
/* A peer that has only had datagrams has a route, and no context yet. */
int via_remote_open_context(struct via_peer *peer);
void via_remote_close(struct via_queue *queue);
int via_queue_join(struct via_queue *queue, const union via_address *group);
void via_queue_leave(struct via_queue *queue, const union via_address *group);
