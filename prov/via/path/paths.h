/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What all of an endpoint's paths share: its addresses in shared memory and on the network, and the
 * poll. Every poll checks shared memory. While there are remote peers, polls also read the clock
 * and the sockets. Otherwise they do so rarely, to keep that cost off the local fast path.
 */
#pragma once

#include <via/tally.h>
#include <via/timer.h>

#include "core/record.h"
#include "core/strand.h"
#include "core/watchlist.h"
#include "link/link.h"
#include "shm_ext/shm.h"
#include "xtp/xtp.h"

struct via_path;
struct via_paths;
struct via_streams;

/*
 * The UDP port of each context of a scalable endpoint. Peers know only the first context's port,
 * and are redirected from there.
 */
struct via_port_map {
	_Atomic uint16_t ports[VIA_CONTEXTS_MAX];
};

/*
 * Callbacks may write to any path, but may not poll or close a path. The exception is `accept`,
 * which may close a stateless path to make room. Errors are negative errnos.
 */
struct via_path_callbacks {
	/*
	 * A peer makes first contact. `origin` is its network address, or NULL for a local peer.
	 * `proven` says whether it has shown that it receives at that address. Returns a fresh
	 * path, or NULL to refuse.
	 */
	struct via_path *(*accept)(struct via_paths *paths, const void *greeting, size_t size,
				   const union via_address *origin, bool proven);
	/* The path is writable. Precedes any data. */
	void (*answered)(struct via_path *path, const void *greeting, size_t size);
	/* -ESHUTDOWN: the peer closed in good order. `cause` outlives the path. */
	void (*ended)(struct via_path *path, int error, const char *cause);
	/* The path needs a call of via_path_serve, outside any callback. */
	void (*needs_service)(struct via_path *path);
	/*
	 * As in via_shm_callbacks. These take the path as a void pointer, so that shared memory and
	 * xtp can call them directly, without a wrapper.
	 */
	size_t (*deliver)(void *path, enum via_channel channel, const void *bytes, size_t length);
	struct iovec (*place)(void *path, enum via_channel channel);
	void (*placed)(void *path, enum via_channel channel, size_t length);
	bool (*is_unseen)(void *path, enum via_channel channel); /* as in via_xtp_callbacks */
	void (*fetch)(void *path, enum via_channel channel, uint64_t offset, size_t length);
	void (*datagram)(struct via_paths *paths, const void *greeting, size_t greeting_size,
			 const void *bytes, size_t length, const union via_address *origin);
};

/* Whatever it points to outlives the paths. */
struct via_paths_config {
	struct via_path_callbacks callbacks;
	const struct via_poller *poller;
	struct via_timer_heap
		*timers; /* the owner runs them, after each poll that read the clock */
	const struct via_settings *settings;
	const struct via_key *key;
	/* If the greeting's name has no port, via_paths_open fills in the one that it binds. */
	struct via_greeting *greeting;
	struct via_port_map *port_map; /* NULL unless the endpoint is scalable */
	union via_address bound;
	int dscp; /* -1: by lane */
	bool datagrams;
	bool network_only; /* whatever the settings say of shared memory */
};

struct via_paths {
	struct via_shm *shm; /* NULL: none */
	uint32_t polls;
	/*
	 * The strand's poll count when the clock was last read, and how many polls may pass before
	 * it is read again.
	 */
	uint32_t clocked_at, skips;
	size_t remote_count, asking_count, arrived_bytes;
	size_t neighbour_count; /* remote peers that run on our kernel, or have yet to tell */
	bool emit_due;		/* xtp may have frames to send */
	bool paused;		/* the link's send queue is full, so frames wait */
	bool polling;
	/*
	 * Ranks that we cannot see may be competing for our core. Local peers, if we have any, give
	 * better evidence.
	 */
	bool unseen_ranks;
	struct via_link *link;
	struct via_xtp *xtp;
	struct via_streams *streams; /* NULL: none */
	bool streams_tried;
	uint64_t now_ns, serve_ns;
	size_t spare_pieces; /* how many pieces of revocably lent memory this poll has the time to
				copy */
	uint64_t posted_ns;  /* when the clock was last read for a post of a burst */
	bool in_burst;	     /* a burst of posts is under way, and no poll has ended it */
	/*
	 * A score of how often the program has lately computed after a burst, instead of polling.
	 * See burst.c.
	 */
	uint8_t lateness;
	struct via_list remote;
	struct via_shm_callbacks shm_callbacks;
	struct via_xtp_callbacks xtp_callbacks;
	struct via_paths_config config;
};

/*
 * Binds the endpoint's address. Errors are explained in the log. via_paths_close is safe after a
 * failure too.
 */
int via_paths_open(struct via_paths *paths, const struct via_paths_config *config);
/* May be called only before the first path is made. */
void via_paths_permit_shared_memory(struct via_paths *paths, bool permitted);
void via_paths_close(struct via_paths *paths);
/* Stops using every descriptor. Call it before all paths are closed, and again after. */
void via_paths_sever(struct via_paths *paths);

static inline bool via_paths_are_open(const struct via_paths *paths)
{
	return paths->xtp;
}

/* The part of a poll that reads the clock into `now_ns`. Returns the number of events. */
unsigned via_paths_poll_by_the_clock(struct via_paths *paths, bool thorough);
/* Adds what a sleeper must watch. Returns false if there is work already. */
bool via_paths_arm(struct via_paths *paths, struct via_watchlist *watchlist, uint64_t now_ns);
/*
 * Adds the memory words that change when there is work. Returns for how many polls it is enough to
 * check only those words, or 0.
 */
uint32_t via_paths_watch_idle(struct via_paths *paths, struct via_watches *watches);
void via_paths_assess_contention(struct via_paths *paths, struct via_cpu_contention *contention);
/*
 * Takes `memory` back from all paths. Local peers stop using it, as in via_shm_recall, and remote
 * paths copy the parts of it that were lent to them revocably.
 */
void via_paths_recall(struct via_paths *paths, const struct via_buffer *memory);
/* Where peers count their accesses through mappings, by via_tally_kind; NULL if they make none. */
struct via_shared_tally *via_paths_tallies(struct via_paths *paths);
/*
 * Lets peers open TCP streams to us through the listener of another endpoint of this process, which
 * has this port.
 */
void via_paths_share_listener(struct via_paths *paths, uint16_t listener_port);
/* Frames that belonged to no peer. */
uint64_t via_paths_strays(const struct via_paths *paths);
int via_paths_join(struct via_paths *paths, const union via_address *group);
void via_paths_leave(struct via_paths *paths, const union via_address *group);
/*
 * Initialises libcrypto, which cleans up in an exit handler. Exit handlers that we register after
 * this call run before that one, and so can still encrypt.
 */
void via_paths_start_ciphers(void);
void via_net_emit(struct via_paths *paths);

/* Sends what is ready, unless a poll is under way, which will. */
VIA_INLINE void via_paths_flush(struct via_paths *paths)
{
	if (paths->emit_due && !paths->polling)
		via_net_emit(paths);
}

/* Returns the number of events. */
VIA_INLINE unsigned via_paths_begin_poll(struct via_paths *paths)
{
	paths->polls++;
	paths->polling = true;
	return paths->shm ? via_shm_poll(paths->shm) : 0;
}

VIA_INLINE uint32_t via_paths_skipped(const struct via_paths *paths,
				      const struct via_strand *strand)
{
	return atomic_load_explicit(&strand->polls, memory_order_relaxed) - paths->clocked_at;
}

VIA_INLINE bool via_paths_need_clock(struct via_paths *paths, const struct via_strand *strand,
				     unsigned events)
{
	return via_paths_skipped(paths, strand) >= paths->skips || (!events && paths->remote_count);
}

VIA_INLINE void via_paths_end_poll(struct via_paths *paths)
{
	paths->polling = false;
	via_paths_flush(paths);
}
