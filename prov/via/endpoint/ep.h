/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What every kind of libfabric endpoint is made of: an address, the paths to and from it, and the
 * peers on them. A scalable endpoint has one via_ep for each context. It moves records, and leaves
 * their meaning to the ops layer, whose callbacks via_ep_init takes.
 *
 * A file name above a structure or beside a field says which file modifies it.
 */
#pragma once

#include <via/timer.h>

#include "core/completion.h"
#include "core/tally.h"
#include "endpoint/av.h"
#include "mmu/port.h"
#include "path/paths.h"

struct via_ep;
struct via_handler;

/* Callbacks into the ops layer. All are called inside the strand. */
struct via_ep_ops {
	/* Bytes to allocate for a peer: the ops layer keeps its state after the via_peer. */
	size_t peer_size;
	const struct via_handler *handlers; /* by type of record */
	/*
	 * Receives a path's bytes. It handles the common records itself, and passes the rest to
	 * via_rx_deliver.
	 */
	size_t (*deliver)(void *path, enum via_channel channel, const void *bytes, size_t length);
	void (*datagram)(struct via_ep *ep, struct via_sender *sender,
			 const struct via_record *record, const uint8_t *body);
	void (*peer_created)(struct via_peer *peer);
	/*
	 * Writes the replies and the backlog that wait for a busy peer. Returns whether all are
	 * written.
	 */
	bool (*serve)(struct via_peer *peer);
	/* Whether operations with the peer are in flight, in either direction. */
	bool (*pending)(const struct via_peer *peer);
	/* Whether the peer's death must be noticed quickly even with no operation in flight. */
	bool (*watched)(const struct via_peer *peer);
	/*
	 * Called just before and just after the peer's path closes. The result of `peer_ending` is
	 * passed on as `in_doubt`.
	 */
	bool (*peer_ending)(struct via_peer *peer);
	void (*peer_ended)(struct via_peer *peer, int error, const char *cause, bool in_doubt);
	/*
	 * While `awaits_memory` is set, each poll calls `poll_memory`, and each preparation for
	 * sleep calls `arm_memory`.
	 */
	unsigned (*poll_memory)(struct via_ep *ep);
	bool (*arm_memory)(struct via_ep *ep, struct via_watchlist *watchlist, uint64_t now_ns);
	/* Periodic checks. Called a few times a second, and before a sleep that may last longer. */
	void (*review)(struct via_ep *ep, uint64_t now_ns);
	/* The time that was given to via_ep_set_alarm has come. */
	void (*alarm)(struct via_ep *ep);
	void (*addresses_changed)(struct via_ep *ep, bool removed);
};

/* What the application asked for. */
struct via_ep_attributes {
	bool inspects; /* buffers are verified, classified or counted, so none takes a fast path */
	bool datagrams, connected, source_errors;
	bool orders_after_reads, orders_after_sends;
	bool orders_writes;   /* writes are ordered with any operation before or after them */
	bool no_p2p;	      /* FI_HMEM_P2P_DISABLED: no device pool, in either direction */
	bool verify, devices; /* from the domain */
};

struct via_ep_config {
	struct via_domain *domain;
	union via_address address;   /* may be a wildcard, and may have port 0 */
	const struct via_ep *parent; /* whose address it shares */
	struct via_port_map *port_map;
	unsigned context;
	uint32_t traffic_class;
	const struct via_key *key; /* NULL: the domain's */
	struct via_ep_attributes attributes;
	bool listens; /* it carries no data, so reading its event queue is progress enough */
};

/* bind.c */
struct via_bindings {
	struct via_binding tx, rx;
	struct via_counter *remote[VIA_TALLY_KINDS];
	struct via_tally tallies[VIA_TALLY_KINDS];
};

/* peer.c */
struct via_peers {
	struct via_port_table ports;
	uint64_t node_mask;   /* 0 on a connected endpoint, so that any address selects its peer */
	struct via_list busy; /* the peers that the next poll has to serve */
	struct via_list all;
	struct via_table by_alias, by_name; /* identity.c */
	size_t count;
	bool severed; /* the program has closed a descriptor of ours, so there can be no peers */
};

/* poll.c */
struct via_timers {
	struct via_timer_heap heap;
	struct via_timer review, alarm;
};

struct via_ep {
	struct via_poller poller;
	/* The strand to pass to via_enter. After a merge, `poller.strand` is the one in use. */
	struct via_strand *home;
	struct via_ep_attributes attributes;
	bool awaits_memory; /* the layer above waits for a peer's store to shared memory */
	enum { VIA_EP_OPEN, VIA_EP_CLOSING, VIA_EP_EXITING } state;
	const struct via_ep_ops *ops;
	struct via_domain *domain;
	struct via_av *av; /* av.c */
	struct via_list av_node;
	struct via_peers peers;
	struct via_bindings bindings;
	struct via_timers timers;
	struct via_paths paths;
	struct via_greeting greeting;
	struct via_key key;
	struct via_list hmem_peers; /* hmem.c */
};

#define via_for_each_ep(ep, strand)                                                                \
	via_list_for_each(ep, &(strand)->pollers, struct via_ep, poller.node)

/*
 * Initialises the endpoint and binds its address. Nothing is received before via_ep_enable. Errors
 * are explained in the log.
 */
int via_ep_init(struct via_ep *ep, const struct via_ep_ops *ops,
		const struct via_ep_config *config);
/*
 * The bound address with its port and ticket. Once this endpoint has closed, a new one that binds
 * this address gets the same name.
 */
union via_address via_ep_bound_address(const struct via_ep *ep);
/* Moves the endpoint to another address. Allowed only before via_ep_enable. */
int via_ep_rename(struct via_ep *ep, const union via_address *address);
/* -FI_EOPBADSTATE for a change once it is enabled. */
int via_ep_permit_shared_memory(struct via_ep *ep, bool permitted);
int via_ep_enable(struct via_ep *ep);
void via_ep_set_class(struct via_ep *ep, uint32_t traffic_class);
int via_ep_join(struct via_ep *ep, const union via_address *group);
void via_ep_leave(struct via_ep *ep, const union via_address *group);
/*
 * Call both inside the strand. via_ep_begin_closing refuses new peers from then on. via_ep_disable
 * stops the polling, and requires that all peers have gone.
 */
void via_ep_begin_closing(struct via_ep *ep, bool exiting);
void via_ep_disable(struct via_ep *ep);
void via_ep_clear(struct via_ep *ep);

/* av.c */
void via_ep_set_av(struct via_ep *ep, struct via_av *av);

/*
 * In bind.c. `events` are fi_ep_bind's flags. Each function returns -FI_EINVAL if one of the events
 * is already bound.
 */
int via_ep_bind_cq(struct via_ep *ep, struct via_cq *cq, uint64_t events);
int via_ep_bind_counter(struct via_ep *ep, struct via_counter *counter, uint64_t events);
/* The same for the receives of a shared context, which has a binding and a strand of its own. */
int via_binding_bind(struct via_domain *domain, struct via_strand *home,
		     struct via_binding *binding, struct via_cq *cq, struct via_counter *counter,
		     uint64_t events);
/* Call these inside the strand. */
void via_ep_start_tallies(struct via_ep *ep);
void via_ep_unbind_tx(struct via_ep *ep);
void via_ep_unbind_rx(struct via_ep *ep);

/* poll.c */
extern const struct via_strand_ops via_eps_ops;
void via_timers_init(struct via_timers *timers);
/*
 * Schedules the `alarm` callback, unless it is already due sooner. A sleeping thread may run it up
 * to VIA_SCHEDULER_TICK_NS late.
 */
void via_ep_set_alarm(struct via_ep *ep, uint64_t when_ns);

VIA_INLINE bool via_source_is_stale(const struct via_ep *ep, const struct via_sender *sender)
{
	return via_likely(ep->av) && sender->generation != ep->av->generation;
}

VIA_INLINE uint64_t via_source_of(const struct via_ep *ep, struct via_sender *sender)
{
	if (via_unlikely(via_source_is_stale(ep, sender)))
		via_sender_look_up(sender, ep->av);
	return sender->source;
}
