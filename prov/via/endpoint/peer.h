/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A peer is another endpoint, as one of ours sees it: a path to it, and the records on their way in
 * both directions. A file name in a comment says which file modifies that part. peer.c modifies the
 * rest.
 */
#pragma once

#include <via/fifo.h>

#include "endpoint/ep.h"
#include "path/path.h"

enum via_peer_state {
	VIA_PEER_DIALLING, /* nothing has come from it yet */
	VIA_PEER_OPEN,
	VIA_PEER_ENDED, /* the next poll fails its work, and frees it */
};

/* tx.c: the records that wait for room. */
struct via_tx {
	bool open; /* a request may be written at once */
	uint32_t counts[VIA_CHANNEL_COUNT];
	struct via_requests backlog[VIA_CHANNEL_COUNT];
	/* Sends that are written, but whose buffer a TCP stream still reads. */
	struct via_requests revocable;
};

/* rx.c: the record that is arriving on a channel. Its handler chooses where the body goes. */
struct via_rx {
	size_t left, done; /* of the body */
	uint8_t staged;	   /* bytes of a head that is coming in pieces */
	uint8_t channel;
	enum via_body {
		VIA_BODY_WHOLE,	 /* to the handler, in one piece at the end */
		VIA_BODY_PLACED, /* into `sink`, by any means */
		VIA_BODY_SUMMED, /* as PLACED, and checksummed into `crc` */
	} body;
	uint32_t crc;
	const struct via_buffer *sink; /* NULL: the body is discarded */
	size_t sink_offset;
	uint8_t *gathered;
	struct via_record record;
	uint8_t staging[VIA_RECORD_SIZE_MAX];
};

/* rx.c */
struct via_received {
	uint64_t bytes, bytes_placed;
	bool screened; /* not yet connected: the only request allowed is CONNECT */
	struct via_rx channels[VIA_CHANNEL_COUNT];
};

/* liveness.c */
struct via_liveness {
	uint64_t heard_ns, probed_ns, bytes_seen;
	const char *logged_path;
};

struct via_peer {
	struct via_path path;
	struct via_ep *ep;
	struct via_sender *sender;
	enum via_peer_state state;
	struct via_list busy_node;
	struct via_tx tx;
	struct via_received rx;
	struct via_liveness liveness;

	bool data_is_theirs; /* as via_peer_set_lanes was last told */
	/* This field and the next two come from the peer's greeting. */
	uint8_t lane;
	uint64_t incarnation, directory;
	struct via_sender
		*successor; /* after a simultaneous open, the peer that we are to move to */
	/*
	 * If the peer has also contacted us, the sender of that contact. Our dial then uses its
	 * route.
	 */
	struct via_sender *guide;
	struct via_fifo aliases, nodes; /* the keys under which the endpoint's two tables hold it */
	uint64_t name_alias;	   /* identity.c: its key in `by_name` if it is behind NAT, or 0 */
	struct via_list same_name; /* identity.c: the ring of the peers with that key */
	struct via_list node;
	bool name_reviewed; /* identity.c: its sender's `nameless` has been set for that ring */
	bool never_used;    /* its dial failed at once, or found the peer under another address */
	int error;	    /* why it ended, or 0 if we left it */
	const char *cause;
	struct via_hmem *hmem; /* hmem.c; may be NULL */
};

#define via_for_each_peer(peer, ep) via_list_for_each(peer, &(ep)->peers.all, struct via_peer, node)

void via_peers_init(struct via_ep *ep);
/* If the program has closed a descriptor of via's, ends every peer, for good, with -EBADF. */
void via_peers_check_descriptors(struct via_ep *ep);
void via_peers_clear(struct via_ep *ep);
/* Serves the busy peers, and frees those that have ended. Returns the number of events. */
unsigned via_peers_serve(struct via_ep *ep);
/* Call this when an entry has been removed from the address vector. */
void via_peers_forget_index(struct via_ep *ep, uint64_t index);
/*
 * Makes every destination address on a connected endpoint select this peer, which may be NULL.
 * Returns 0 or -FI_ENOMEM.
 */
int via_peers_set_partner(struct via_ep *ep, struct via_peer *peer);

/* The paths' callbacks. */
void via_peer_path_ended(struct via_path *path, int error, const char *cause);
void via_peer_needs_service(struct via_path *path);

/* Makes a peer whose path is not open yet. Returns 0 or a negative errno. */
int via_peer_create(struct via_ep *ep, const union via_address *address, unsigned context,
		    struct via_peer **peer);
/* Both find the peer, or dial it if there is none yet. They return 0 or a negative errno. */
int via_peer_at(struct via_ep *ep, const union via_address *address, unsigned context,
		struct via_peer **peer);
int via_peer_resolve(struct via_ep *ep, uint64_t node, struct via_peer **peer);
/*
 * Sets the priority lane of each channel. `data_is_theirs` says that the data channel carries what
 * the peer asked to read, and so takes the peer's lane instead of ours.
 */
void via_peer_set_lanes(struct via_peer *peer, bool data_is_theirs);
/*
 * Marks the peer as ended, so that the next poll fails its operations and frees it. The string
 * `cause` must outlive the peer.
 */
void via_peer_end(struct via_peer *peer, int error, const char *cause);
/* Tells the peer that we are closing, and frees it. Do not call this from a path's callback. */
void via_peer_part(struct via_peer *peer);
/* Writes "peer ADDRESS over PATH: WHAT", and returns `text`. */
const char *via_peer_explain(const struct via_peer *peer, const char *what,
			     char text[VIA_REASON_MAX]);

/* Removes the peer from the port table, so that the next post looks its address up again. */
void via_peer_forget_nodes(struct via_peer *peer);

static inline uint64_t via_alias_of(const union via_address *address, unsigned context)
{
	return via_hash(via_address_key(address)) + context;
}

/* identity.c. The first two are the paths' callbacks. */
struct via_path *via_peer_accept(struct via_paths *paths, const void *greeting, size_t size,
				 const union via_address *origin, bool proven);
void via_peer_answered(struct via_path *path, const void *greeting, size_t size);
/* Gives the peer that this address means, or NULL. Fails if it could mean several. */
int via_identity_find(struct via_ep *ep, const union via_address *address, unsigned context,
		      struct via_peer **found);
/* Makes `alias` lead to the peer. Returns false without memory. */
bool via_identity_add_alias(struct via_peer *peer, uint64_t alias);
/* Removes the peer from all lookup tables, so that no later post finds it. */
void via_identity_forget(struct via_peer *peer);
/*
 * After a simultaneous open, moves our sending to the path that the peer opened. Returns false if
 * the caller must try again later.
 */
bool via_identity_move_to_successor(struct via_peer *peer);
/*
 * The endpoint that we are dialling as `peer` has also called us, as `guide`. Makes our dial take
 * the route of that call, which behind NAT is the only one that works.
 */
void via_peer_follow(struct via_peer *peer, struct via_peer *guide);

/* liveness.c */
void via_liveness_init(struct via_peer *peer);
void via_peer_log_path(struct via_peer *peer);
uint64_t via_peer_silence_ns(const struct via_peer *peer);
/* Probes silent peers and logs changes of path. Called a few times a second. */
void via_peers_review(struct via_ep *ep);

VIA_INLINE struct via_peer *via_peer_of(void *path)
{
	return via_container_of(path, struct via_peer, path);
}

VIA_INLINE struct via_strand *via_peer_strand(const struct via_peer *peer)
{
	return peer->ep->poller.strand;
}

VIA_INLINE bool via_peer_has_ended(const struct via_peer *peer)
{
	return peer->state == VIA_PEER_ENDED;
}

/* Whether the peer ended through a failure, and not because either side closed. */
static inline bool via_peer_is_lost(const struct via_peer *peer)
{
	return peer->error && peer->error != -ESHUTDOWN;
}

/* The fast path of via_peer_for: looks only in the port table, and may return NULL. */
VIA_INLINE struct via_peer *via_peer_known(const struct via_ep *ep, uint64_t node)
{
	return via_port_of(&ep->peers.ports, node & ep->peers.node_mask);
}

VIA_INLINE int via_peer_for(struct via_ep *ep, uint64_t node, struct via_peer **peer)
{
	*peer = via_peer_known(ep, node);
	return via_likely(*peer) ? 0 : via_peer_resolve(ep, node, peer);
}

/*
 * Whether the peer's channels can gain room, or a device copy can finish, without any descriptor
 * becoming ready. Such a peer must be polled.
 */
static inline bool via_peer_hides_room(const struct via_peer *peer)
{
	return via_path_is_local(&peer->path) || peer->hmem;
}

VIA_INLINE void via_peer_make_busy(struct via_peer *peer)
{
	if (via_list_empty(&peer->busy_node))
		via_list_append(&peer->ep->peers.busy, &peer->busy_node);
}

static inline void via_violation(struct via_peer *peer, const char *what)
{
	via_peer_end(peer, -EPROTO, what);
}
