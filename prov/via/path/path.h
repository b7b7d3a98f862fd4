/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A path gives an endpoint three reliable channels to one peer, through shared memory (shm.c) or
 * the network (net/). What both kinds do is in via_path_ops. The functions named via_local_* and
 * via_net_* belong to one kind.
 * All calls are made inside the endpoint's strand.
 */
#pragma once

#include <rdma/fi_ext_via.h>
#include <via/job.h>

#include "path/paths.h"
#include "shm_ext/mappable.h"

/*
 * A body up to this size is copied straight into reserved room. A longer one is passed to the path,
 * which may have a faster method.
 */
enum { VIA_PATH_SHORT_MAX = 1024 };

/*
 * The operations that local and remote paths share. The first five may be called only if
 * via_path_has_channels.
 */
struct via_path_ops {
	/* Writes a head and the start of a body, all or nothing. */
	bool (*write_whole)(struct via_path *path, enum via_channel channel, const void *head,
			    size_t head_size, const struct via_buffer *body, size_t length);
	/* Passes on some of the bytes of a body that is `total` long, and returns how many. */
	size_t (*write)(struct via_path *path, enum via_channel channel, const void *bytes,
			size_t length, size_t total);
	/*
	 * Whether the memory that was lent up to `position` is no longer in use, even if the peer
	 * has not confirmed it.
	 */
	bool (*returned)(const struct via_path *path, enum via_channel channel, uint64_t position);
	/* Whether bytes would be lost if the peer died now. */
	bool (*unread)(const struct via_path *path, enum via_channel channel);
	/* A measure of what was written and has yet to leave; 0 if nothing has. */
	size_t (*unsent)(const struct via_path *path);

	void (*close)(struct via_path *path);
	/*
	 * Returns the name of the path's transport, and sets *reason to why no faster one is used.
	 */
	const char *(*describe)(const struct via_path *path, const char **reason);
	void (*add_stats)(const struct via_path *path, struct fi_via_stats *stats);
	/* Adds to the figures of a job's report. */
	void (*add_figures)(const struct via_path *path, uint64_t figures[VIA_FIGURES]);
};

struct via_path {
	struct via_shm_pair *pair; /* NULL on the network */
	struct via_xtp_circuit *circuit;
	const struct via_path_ops *ops;
	struct via_paths *paths;
	uint64_t bytes_sent;
	uint32_t burst_poll, burst_length; /* posts in a row, since the poll of that number */
	struct via_route *route;
	struct via_stream *tunnel;     /* NULL: frames take the route */
	struct via_steering *steering; /* NULL until it has had bulk or trouble */
	uint64_t bytes_streamed;
	uint64_t patient_ns;  /* until then, a report that its port is closed does not count */
	struct via_list node; /* among the network's */
	union via_address address;
	uint16_t context;
	uint8_t hindrances; /* the VIA_HINDRANCE_* bits of past events, for the report */
	bool neighbour;	    /* it counts in neighbour_count */
	enum { VIA_PATH_ASKING, VIA_PATH_SETTLED, VIA_PATH_REROUTING, VIA_PATH_GIVEN_UP } state;
	int send_error; /* the latest, which may explain a silence */
};

/* A local path is a pair of rings. No descriptor tells when a full one has room again. */
VIA_INLINE bool via_path_is_local(const struct via_path *path)
{
	return path->pair;
}

/* A remote path takes the network. One that is not yet dialled, or closed, is of neither kind. */
VIA_INLINE bool via_path_is_remote(const struct via_path *path)
{
	return path->route;
}

/*
 * A remote path with channels has a circuit. Unlike a local path, it needs probes to see that the
 * peer has died or restarted, its channels may overtake one another, and if both sides dial at once
 * there are two.
 */
VIA_INLINE bool via_path_has_circuit(const struct via_path *path)
{
	return path->circuit;
}

/* A stateless path has carried only datagrams, and may be closed at any time. */
VIA_INLINE bool via_path_is_stateless(const struct via_path *path)
{
	return via_path_is_remote(path) && !via_path_has_circuit(path);
}

VIA_INLINE bool via_path_has_channels(const struct via_path *path)
{
	return via_path_is_local(path) || via_path_has_circuit(path);
}

/* Initialises a path, which leads nowhere until it is dialled or accepted. */
void via_path_init(struct via_path *path, struct via_paths *paths, const union via_address *address,
		   unsigned context);
/* Returns 0 or a negative errno. -EISCONN: *known already leads there, under another address. */
int via_path_dial(struct via_path *path, struct via_path **known);
/*
 * Marks a path that its owner will soon close, so that via_path_dial no longer returns it as
 * `known`.
 */
void via_path_give_up(struct via_path *path);
/* Must not be called from inside a callback. */
void via_path_close(struct via_path *path);
/*
 * Replaces shared memory, which failed before it carried any data, by the network. Called after the
 * `needs_service` callback.
 */
void via_path_reroute(struct via_path *path);

/* Maps part of the peer's memory. Returns NULL on failure, and if the path is not local. */
void *via_local_map(struct via_path *path, uint64_t offset, size_t size);

/* Only for a local path. Each mapping is undone before the path closes. */
void via_local_unmap(struct via_path *path, void *start);
/* Keeps a mapping beyond the close. */
void via_local_view(struct via_path *path, void *start, struct via_view *view);
/*
 * via_local_tallies returns the peer's counters of accesses through mappings, indexed by
 * via_tally_kind. via_local_wake wakes the peer if it sleeps, so that it sees them change.
 */
struct via_shared_tally *via_local_tallies(struct via_path *path);
void via_local_wake(struct via_path *path);
/* Lends bytes of our device pool, by their offset. The peer must have opened that pool. */
bool via_local_refer(struct via_path *path, enum via_channel channel, uint64_t offset,
		     size_t length, uint64_t *position);
/* Whether the peer has closed the path, and so may have changed what it referred us to. */
bool via_local_has_left(const struct via_path *path);

/* Only for a remote path. */
void via_net_posted(struct via_path *path, uint64_t flags);
void via_net_send_datagram(struct via_path *path, const void *head, size_t head_size,
			   const struct via_buffer *body);
/* Gives a stateless path a circuit. */
int via_net_establish(struct via_path *path);

/*
 * The next four functions need a path with a circuit. via_net_lend_revocably is as `write`, but may
 * go on reading the caller's bytes, instead of a copy, until via_paths_recall.
 */
size_t via_net_lend_revocably(struct via_path *path, enum via_channel channel, const void *bytes,
			      size_t length, size_t total);
/* The bytes stay in use until via_net_confirm is given the position, or the path closes. */
bool via_net_lend(struct via_path *path, enum via_channel channel, const void *bytes, size_t length,
		  uint64_t *position);
/* Returns false if the peer cannot have had all up to there. */
bool via_net_confirm(struct via_path *path, enum via_channel channel, uint64_t position);
/*
 * Call this a few times a second. Returns how long the path may be idle before it needs a
 * keep-alive probe.
 */
uint64_t via_net_review(struct via_path *path);

/* On a path without a circuit, these do nothing and return false. */
void via_net_set_lanes(struct via_path *path, const enum via_lane lanes[VIA_CHANNEL_COUNT]);
/* Whether bytes would be lost if we left now. If so, the peer is asked to acknowledge them. */
bool via_net_draining(struct via_path *path);
bool via_net_undelivered(const struct via_path *path, enum via_channel channel);
/*
 * Call the first when lent memory may have been freed: each channel then stops before its first
 * lent byte. The second says whether the peer has acknowledged everything up to that stop.
 */
void via_net_withhold_lent(struct via_path *path);
bool via_net_withheld(const struct via_path *path, enum via_channel channel);
void via_net_probe(struct via_path *path);
/* Says that we are done. Returns whether the peer has yet to show that it heard. */
bool via_net_farewell(struct via_path *path);
/*
 * If the peer reaches us at another of our addresses than the one in `name`, puts that address
 * there.
 */
void via_net_near_address(const struct via_path *path, union via_address *name);
/* Appends the circuit's fields to a peer's line in a report. */
void via_net_report(const struct via_path *path, FILE *out);

/*
 * For a connection through NAT or a firewall; on other paths these do nothing. The accepting side's
 * dial may be refused, so it waits for the client's hole punch, and then follows the path by which
 * that came. A firewall may let the client through only to the listener's port, so the client is
 * told to try that port for TCP.
 */
void via_net_await_hole_punch(struct via_path *path);
void via_net_follow(struct via_path *path, const struct via_path *leader);
void via_net_set_listener_port(struct via_path *path, uint16_t listener_port);

/* Whether long requests go by a TCP stream, on a path that has a circuit. */
enum via_streaming {
	VIA_STREAMING_NONE,
	VIA_STREAMING_WITH_COPY,
	VIA_STREAMING_WITHOUT_COPY, /* it needs no lasting copy of what is lent to it revocably */
};

enum via_streaming via_net_streaming(const struct via_path *path);
/*
 * Sends the requests that were passed to via_net_lend_revocably. Returns 0 if the caller may reuse
 * their memory now, which `let_go` forces by making a copy. Otherwise it returns a position, and
 * the memory is free once via_net_revoke_some returns at least that.
 */
uint64_t via_net_send_revocable(struct via_path *path, bool let_go);
uint64_t via_net_revoke_some(struct via_path *path);

static inline bool via_path_unread(const struct via_path *path, enum via_channel channel)
{
	return via_path_has_channels(path) && path->ops->unread(path, channel);
}

static inline size_t via_path_unsent(const struct via_path *path)
{
	return via_path_has_channels(path) ? path->ops->unsent(path) : 0;
}

static inline bool via_path_lends(const struct via_path *path, size_t length)
{
	return length > VIA_COPIED_MAX && via_path_has_circuit(path);
}

/*
 * Whether messages can be sent without a circuit. They cannot under a job key, since replays could
 * not be detected, nor to a later context of a scalable endpoint, whose port is learnt only by
 * opening a circuit.
 */
static inline bool via_path_takes_datagrams(const struct via_path *path)
{
	return via_path_is_remote(path) && !path->paths->config.key->size && !path->context;
}

VIA_INLINE void via_path_serve(struct via_path *path)
{
	if (via_unlikely(path->state == VIA_PATH_REROUTING))
		via_path_reroute(path);
}

/* Contiguous room for at most VIA_RESERVE_MAX bytes, or NULL. A commit of that length follows. */
VIA_INLINE void *via_path_reserve(struct via_path *path, enum via_channel channel, size_t length)
{
	return path->pair ? via_shm_reserve(path->pair, length)
			  : via_xtp_reserve(path->circuit, channel, length);
}

VIA_INLINE void via_path_commit(struct via_path *path, enum via_channel channel, size_t length)
{
	if (path->pair) {
		via_shm_commit(path->pair, channel, length);
	} else {
		via_xtp_commit(path->circuit, channel, length);
		path->paths->emit_due = true;
	}
	path->bytes_sent += length;
}

/*
 * Call this after each of the application's posts, with its flags. It sends what was written, or
 * holds it back to be batched with later posts.
 */
VIA_INLINE void via_path_posted(struct via_path *path, uint64_t flags)
{
	if (!path->pair)
		via_net_posted(path, flags);
}

/* Whether the peer may have taken bytes that `write` has not yet reported as gone. */
VIA_INLINE bool via_path_write_open(const struct via_path *path)
{
	return path->pair && via_unlikely(via_shm_awaits_collection(path->pair));
}
