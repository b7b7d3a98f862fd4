/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer is another endpoint, as one of ours sees it: a path to it, and the work in both
 * directions.
 */
#pragma once

#include <via/fifo.h>

#include "core/helper.h"
#include "endpoint/ep.h"
#include "link/link.h"
#include "ops/flow.h"
#include "shm_ext/shm.h"
#include "xtp/xtp.h"

struct via_mapping;

enum {
	VIA_BACKLOG_MAX = 256,	 /* requests that wait for room, before -FI_EAGAIN */
	VIA_AWAITING_MAX = 4096, /* requests that wait for an answer */
	VIA_WHOLE_MAX = 4096,	 /* a body up to this size is written in one piece with its head */
};

/* The record that is arriving on a channel. */
struct via_rx {
	uint64_t words[VIA_RECORD_WORDS_MAX];
	size_t head_bytes; /* of a head that came in pieces */
	size_t done, left; /* of the body */
	bool gathering;	   /* the body is wanted in one piece, at the end */
	uint8_t *gathered;
	struct via_request *request;
	struct via_unexpected *unexpected;
};

/* The parts so far of a write or an atomic operation that has several targets. */
struct via_parts {
	bool open, failed;
	uint8_t count;
	struct {
		uint64_t key, generation;
	} modified[VIA_IOV_MAX];
};

struct via_peer {
	struct via_shm_pair *pair; /* one of these two is the path */
	struct via_xtp_circuit *circuit;
	struct via_ep *ep;
	struct via_sender *sender;
	bool clear; /* a request may be written at once */
	bool answered, ended;
	bool rerouting; /* shared memory has failed before any use */
	bool suspect;	/* of a connected endpoint, and not its partner */
	bool vital;	/* its death matters even while nothing is pending */
	uint32_t burst_poll, burst_length;
	uint32_t dones_owed;
	uint64_t bytes_sent, bytes_received;
	struct via_credit credit;
	struct via_grant grant;
	struct via_list busy_node;

	struct via_requests backlog[VIA_CHANNEL_COUNT];
	size_t backlog_count[VIA_CHANNEL_COUNT];
	struct via_requests awaiting; /* confirmed requests, in order */
	size_t awaiting_count, long_reads;
	struct via_table offers; /* ours, by number, until they are accepted */
	uint64_t next_offer;
	size_t copied_offers; /* in bytes */
	size_t offers_taken;
	struct via_requests finishing; /* our data, until it is confirmed */
	struct via_requests accepted;  /* receives that wait for its data */
	struct via_rx in[VIA_CHANNEL_COUNT];
	/* The write that is arriving. */
	struct via_spa spa;
	uint64_t spa_generation, segment_generation;
	int write_error;
	uint32_t write_crc;
	bool write_in_pieces;
	struct via_parts parts;

	struct via_directory *directory;
	struct via_mapping *mappings; /* the one used last is first */
	uint64_t directory_place, directory_version, unmapped_key, direct_accesses;

	struct via_route *route;
	struct via_sender
		*successor; /* it dialled us while we dialled it, and we are to move there */
	uint16_t number;    /* of its endpoint */
	uint8_t lane;
	uint64_t incarnation;
	struct via_fifo aliases, nodes; /* the keys under which the endpoint's two tables hold it */
	struct via_list node;
	uint64_t heard_ns, poked_ns, bytes_reviewed;
	bool parting, told_parting; /* it will take no more messages; we have said the same */
	int error, send_error;
	const char *cause;
	const char *logged_path;
};

/* Sets only what all peers have. Returns NULL without memory, or at FI_VIA_MAX_PEERS. */
struct via_peer *via_peer_create(struct via_ep *ep, const union via_address *address,
				 unsigned number);
/* A peer has made first contact, from `address`. */
struct via_peer *via_peer_admit(struct via_ep *ep, const void *greeting, size_t size,
				const union via_address *address);
void via_peer_greeted(struct via_peer *peer, const void *greeting, size_t size);
/* Finds or dials. Returns 0 or a negative errno. */
int via_peer_at(struct via_ep *ep, const union via_address *address, unsigned number,
		struct via_peer **peer);
int via_peer_resolve(struct via_ep *ep, uint64_t address, struct via_peer **peer);

/* Notes the end; the next poll fails what is pending. `cause` outlives the peer. */
void via_peer_end(struct via_peer *peer, int error, const char *cause);
/* Not from inside a path's callback. */
void via_peer_destroy(struct via_peer *peer);
/* A peer that has only had our datagrams holds nothing but a route, and may go at any time. */
static inline bool via_peer_is_stateless(const struct via_peer *peer)
{
	return peer->route && !peer->circuit;
}
/* An error entry with no context, for sends that had completed. */
void via_report_loss(struct via_strand *strand, struct via_binding *binding, int error,
		     const char *cause);
/* Says farewell first. */
void via_peer_part(struct via_peer *peer);
/* Moves our sending to the twin, once that can reorder nothing. Returns whether that is settled. */
bool via_peer_yield(struct via_peer *peer);
void via_peer_forget_aliases(struct via_peer *peer);
bool via_peer_has_pending(const struct via_peer *peer);
const char *via_peer_path(const struct via_peer *peer);
void via_peer_log_path(struct via_peer *peer);
/* Deadlines and liveness, a few times a second. */
void via_peers_review(struct via_ep *ep);

VIA_INLINE int via_peer_for(struct via_ep *ep, uint64_t address, struct via_peer **peer)
{
	*peer = via_port_of(&ep->ports, address & ep->address_mask);
	return via_likely(*peer) ? 0 : via_peer_resolve(ep, address, peer);
}

VIA_INLINE void via_peer_make_busy(struct via_peer *peer)
{
	if (via_list_empty(&peer->busy_node))
		via_list_append(&peer->ep->busy, &peer->busy_node);
}

static inline void via_peer_update(struct via_peer *peer)
{
	peer->clear = peer->answered && !peer->ended && peer->credit.flow == VIA_FLOW_EAGER &&
		      peer->credit.next_listed == peer->next_offer &&
		      !peer->backlog[VIA_CHANNEL_REQUEST].first;
}

VIA_INLINE void *via_peer_reserve(struct via_peer *peer, enum via_channel channel, size_t length)
{
	return peer->pair ? via_shm_reserve(peer->pair, length)
			  : via_xtp_reserve(peer->circuit, channel, length);
}

VIA_INLINE void via_peer_commit(struct via_peer *peer, enum via_channel channel, size_t length)
{
	if (peer->pair) {
		via_shm_commit(peer->pair, channel, length);
	} else {
		via_xtp_commit(peer->circuit, channel, length);
		peer->ep->emit_due = true;
	}
	peer->bytes_sent += length;
}
