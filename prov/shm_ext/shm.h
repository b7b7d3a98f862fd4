/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shared memory between endpoints on one host. A via_shm serves one endpoint, and a pair is its two
 * single-producer rings with one peer. No call blocks. The caller serialises the calls on a via_shm
 * and its pairs; what the endpoints of a process share is locked inside. Callbacks may write to any
 * pair, but not disconnect one, poll or serve.
 */
#pragma once

#include <poll.h>
#include <sys/uio.h>
#include <via/buffer.h>
#include <via/channel.h>
#include <via/settings.h>
#include <via/system.h>
#include <via/watch.h>

#include "shm_ext/folder.h"
#include "shm_ext/ring.h"

enum { VIA_SHM_FDS_MAX = 4 };
/*
 * Only pieces this long may use stores that bypass the cache. For shorter ones, the trip to memory
 * and back costs more than it saves.
 */
enum { VIA_SHM_TIMED_MIN = 8 * 1024 };

struct via_shm_callbacks {
	/*
	 * A peer makes first contact. Returns the `peer` to keep with the pair, or NULL to refuse.
	 */
	void *(*accept)(void *owner, const void *greeting, size_t size, struct via_shm_pair *pair);
	/*
	 * The pair has become writable. No data has passed either way before this call, so until
	 * then the caller can still switch to another path.
	 */
	void (*answered)(void *peer, const void *greeting, size_t size);
	/*
	 * The next bytes of a channel, valid during the call, in memory that the peer can write.
	 * Returns how many it took; the rest is offered again, and holds up the other channels.
	 */
	size_t (*deliver)(void *peer, enum via_channel channel, const void *bytes, size_t length);
	/*
	 * All that the peer committed has been delivered, and no more will come; the caller must
	 * still disconnect. `error` is a negative errno: ESHUTDOWN if the peer closed in good
	 * order, ECONNRESET if it died, EPROTO for a damaged ring or another version, or whatever
	 * kept a pair from being answered.
	 */
	void (*ended)(void *peer, int error, const char *cause);
	/*
	 * Where a channel's next bytes belong, if they may be put there in place of being
	 * delivered; otherwise empty. The memory is in use until `placed`, a recall or the
	 * disconnection.
	 */
	struct iovec (*place)(void *peer, enum via_channel channel);
	void (*placed)(void *peer, enum via_channel channel, size_t length);
	/*
	 * Optional: the channel's next bytes lie in the peer's device pool, as it said with
	 * via_shm_refer. `offset` and `length` come from the peer, and must be checked.
	 */
	void (*fetch)(void *peer, enum via_channel channel, uint64_t offset, size_t length);
};

struct via_shm_config {
	const struct via_shm_callbacks *callbacks;
	void *owner;
	const char *name; /* of the abstract socket that peers connect to */
	const void *greeting;
	size_t greeting_size;
	enum via_cma cma;
	const struct via_key *key; /* that peers must have too, or NULL; outlives the via_shm */
	uint64_t ticket;	   /* that callers must show */
};

/*
 * Returns 0 or a negative errno; -EACCES if this system cannot tell other users' processes from
 * ours.
 */
int via_shm_open(const struct via_shm_config *config, struct via_shm **shm);
void via_shm_close(struct via_shm *shm);

/* Takes calls from other network namespaces too, through a folder. A failure changes nothing. */
int via_shm_enter_folder(struct via_shm *shm, const char *path, struct via_folder_key key);
/* The name to connect to. Errors are those of via_folder_find. */
int via_shm_find(const struct via_shm *shm, struct via_folder_key key, char name[VIA_SHM_NAME_MAX]);
/* Lifts Yama's rule that only ancestors may attach to this process. */
void via_shm_allow_ptrace(void);

/*
 * Returns 0 or a negative errno. -ECONNREFUSED: nobody has that name. -EACCES: another user has.
 * -EISCONN: *pair is the pair that already leads there. An answer is awaited for as long as
 * the name is there, since a peer that cannot give one refuses, or gives its name up.
 */
int via_shm_connect(struct via_shm *shm, const char *name, uint64_t ticket, void *peer,
		    struct via_shm_pair **pair);
/* What was committed still reaches the peer, even if this process ends. */
void via_shm_disconnect(struct via_shm_pair *pair);

/*
 * Delivers a bounded number of pieces and returns how many. Only CMA transfers make system calls.
 */
unsigned via_shm_poll(struct via_shm *shm);
/*
 * Adds to `watches` the memory words of which one must change before a poll has anything to do.
 * They stay valid until the next call other than a write to a pair. Returns false if there is work
 * already, or if `watches` is full.
 */
bool via_shm_watch(const struct via_shm *shm, struct via_watches *watches);
/* Stops using the endpoint's sockets. After this it can neither connect to a peer nor wake one. */
void via_shm_sever(struct via_shm *shm);
/* The slow work: first contacts, dead peers, idle rings. Returns the number of events. */
unsigned via_shm_serve(struct via_shm *shm, uint64_t now_ns);

/*
 * Prepares for sleep. Returns -EAGAIN if there is work, or else the number of descriptors, which
 * signal first contacts and arrivals. Lowers *deadline_ns to when via_shm_serve is next due.
 */
int via_shm_arm(struct via_shm *shm, struct pollfd fds[VIA_SHM_FDS_MAX], uint64_t now_ns,
		uint64_t *deadline_ns);

/* How many slots the peer has not yet taken. */
size_t via_shm_slots_in_use(const struct via_shm_pair *pair);
/* Whether any of those is on this channel. */
bool via_shm_unread(const struct via_shm_pair *pair, enum via_channel channel);
/* Where peers count their accesses to our memory, by via_tally_kind. */
struct via_shared_tally *via_shm_tallies(struct via_shm *shm);

/*
 * As a reserve, a copy and a commit; from VIA_SHM_TIMED_MIN bytes on, it may find a faster method
 * of copying.
 */
bool via_shm_write_whole(struct via_shm_pair *pair, enum via_channel channel,
			 const struct iovec *parts, size_t count, size_t size);
/*
 * Sends some bytes of a body that is `total` bytes long, and returns how many. If it returns 0, the
 * peer may be copying the bytes by CMA. The caller must then leave them unchanged, and repeat this
 * call before it writes anything else to the channel.
 */
size_t via_shm_write(struct via_shm_pair *pair, enum via_channel channel, const void *bytes,
		     size_t length, size_t total);

/*
 * Tells the peer where a channel's next bytes lie, if there is room. They must stay there until it
 * has taken the ring up to `written`, or until the disconnection, which it can see.
 */
bool via_shm_refer(struct via_shm_pair *pair, enum via_channel channel, uint64_t offset,
		   size_t length);
bool via_shm_has_taken(const struct via_shm_pair *pair, uint32_t until);

static inline bool via_shm_has_left(const struct via_shm_pair *pair)
{
	return !atomic_load(&pair->in->open);
}

/* Whether via_shm_write has to be repeated to learn how much of a CMA transfer the peer took. */
static inline bool via_shm_awaits_collection(const struct via_shm_pair *pair)
{
	return via_unlikely(pair->cma_from) && !pair->withdrawn;
}

/*
 * Withdraws `memory` (NULL: all memory) from CMA transfers. On return no peer writes to it any
 * more, and a peer that is still reading it will discard what it read.
 */
void via_shm_recall(struct via_shm *shm, const struct via_buffer *memory);

/*
 * Publishes the CPU on which we wait, and adds the number of our local peers to `count`. Returns
 * whether one of them shares a CPU with us or with another process. If so, the job has more ranks
 * than cores, even if we see only some of them.
 */
bool via_shm_publish_location(struct via_shm *shm, struct via_thread_location location,
			      size_t *count);
