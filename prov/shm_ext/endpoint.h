/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's shared-memory state, and the functions that the files of this folder share. */
#pragma once

#include "shm_ext/arena.h"
#include "shm_ext/shm.h"

/*
 * The number of polled rings is limited because each costs every poll a load, and that of
 * connections awaiting their hello because each holds a descriptor.
 */
enum { VIA_SHM_POLLED_MAX = 24, VIA_SHM_CALLERS_MAX = 16 };
/*
 * The most local peers of an endpoint. Their rings take 288 MiB, and this allows 8 endpoints for
 * each core of the largest hosts.
 */
enum { VIA_SHM_PAIRS_MAX = 8192 };
/*
 * The most pool blocks that one pair may hold: enough to keep the writer and the reader both
 * copying, and few enough to stay in the cache.
 */
enum { VIA_SHM_BLOCKS_PER_PAIR = 8 };
/* The longest piece of a long body. Two such pieces fit in a block. */
enum { VIA_SHM_PIECE_MAX = 32 * 1024 };
/*
 * Bounds on one transfer by cross-memory attach (CMA). A shorter one is not worth its system calls,
 * and a longer one would hold up a poll.
 */
enum { VIA_SHM_CMA_MIN = 8 * 1024, VIA_SHM_CMA_MAX = 1 << 20 };

/* Where an endpoint has its sockets. */
enum via_shm_place { VIA_SHM_ABSTRACT, VIA_SHM_FOLDER, VIA_SHM_PLACES };

struct via_shm {
	struct via_shm_header *header;
	uint64_t doorbells_owed; /* a bit for each doorbell whose rings have unread slots */
	unsigned polled_count;
	struct via_shm_pair *polled[VIA_SHM_POLLED_MAX];
	const struct via_shm_callbacks *callbacks;
	void *owner;
	enum via_cma cma;
	const struct via_key *key;
	uint64_t ticket;
	size_t cma_transfers; /* under way, in both directions */

	struct via_shm_block {
		struct via_shm_pair *holder; /* NULL: free */
		uint32_t until;
	} blocks[VIA_SHM_BLOCKS];

	struct via_list pairs, doorbell_pairs[VIA_SHM_DOORBELLS];
	unsigned pair_count; /* with the disconnected ones whose peers have yet to leave */
	unsigned next_doorbell, hellos_owed;
	/*
	 * The doorbells of rings that we have just stopped polling, and when to check those
	 * rings once more. A writer may not yet have seen that it must ring.
	 */
	uint64_t doorbells_in_grace, grace_ns;
	uint64_t sweep_ns, probe_ns;
	uint64_t deaf_until_ns; /* when to reopen a listener that was shut; 0 while it is open */
	uid_t user;		/* the user who created the listener */
	struct via_process *self;
	int listeners[VIA_SHM_PLACES], wake_fds[VIA_SHM_PLACES]; /* negative: none */
	struct via_folder folder;
	/* Connections whose hello has not yet come. */
	struct via_shm_caller {
		int fd;
		uint64_t since_ns;
	} callers[VIA_SHM_CALLERS_MAX];
	unsigned caller_count;
	char clash[VIA_CLASH_MAX];
	struct via_shm_hello hello; /* the part that is the same for all pairs */
};

/* pair.c */
int via_pair_create(struct via_shm *shm, const char *name, struct via_shm_pair **pair);
int via_pair_attach(struct via_shm_pair *pair, struct via_process *process,
		    const struct via_shm_hello *hello);
/* Calls `answered` if the peer has by now mapped our ring. Returns whether it has. */
bool via_pair_settle(struct via_shm_pair *pair);
/* Makes sure that the peer never maps our ring. Returns false if it is too late. */
bool via_pair_withdraw(struct via_shm_pair *pair);
void via_pair_end(struct via_shm_pair *pair, int error, const char *cause);
/* Whether the peer will never read or write again. */
bool via_pair_abandoned(const struct via_shm_pair *pair);
void via_pair_destroy(struct via_shm_pair *pair);
void via_header_release(struct via_process *process, struct via_shm_header *header,
			uint64_t offset);

/* proof.c: both return false if libcrypto fails. */
bool via_proof_of_hello(const struct via_shm *shm, const struct via_shm_hello *hello,
			const char *addressee, uint64_t *proof);
bool via_proof_of_receipt(const struct via_shm *shm, uint64_t process, uint64_t ring,
			  uint64_t *receipt);

/* reader.c */
void via_reader_detach(struct via_shm_pair *pair);
/* Stops polling the rings that were idle since the last call, or all of them. */
void via_reader_park(struct via_shm *shm, bool all, uint64_t now_ns);

/* writer.c */
void via_writer_reclaim(struct via_shm *shm);
void via_writer_release(struct via_shm_pair *pair);

/* bulk.c */
/*
 * Chooses cached or uncached stores for a piece: whichever has lately been faster, or now and then
 * the other, to time it again.
 */
enum via_shm_method via_bulk_choose(struct via_shm_pair *pair, size_t length);
/* The reader notes what a piece cost it, and publishes that for the writer. */
void via_bulk_was_read(struct via_shm_pair *pair, enum via_shm_method method, uint64_t took_ns,
		       size_t length);

/*
 * Whether to time the copy of a piece. Reading the clock is costly, so only one piece in eight is
 * timed. A piece whose method differs from the previous one's is always timed, since it may be one
 * of the rare trials of the slower method.
 */
static inline bool via_bulk_times(size_t length, uint32_t slot, enum via_shm_method method,
				  enum via_shm_method *previous)
{
	bool changed = method != *previous;

	if (length < VIA_SHM_TIMED_MIN)
		return false;
	*previous = method;
	return changed || via_hash(slot) % 8 == 0;
}

/* cma.c */
/*
 * Offers bytes to the reader by CMA. The ring must have a free slot, and no earlier offer may be
 * outstanding.
 */
void via_cma_offer(struct via_shm_pair *pair, enum via_channel channel, const void *bytes,
		   size_t length, bool standby);
/* Returns how many bytes the reader took, or -EAGAIN while the channel has to wait for it. */
ssize_t via_cma_collect(struct via_shm_pair *pair, enum via_channel channel);
/*
 * For a slot that holds a CMA transfer. Returns false while the writer is still copying its half,
 * or may yet withdraw a standby offer.
 */
bool via_cma_take(struct via_shm_pair *pair, enum via_channel channel, uint64_t from, size_t length,
		  bool standby);
void via_cma_end(struct via_shm_pair *pair);

/* sockets.c */
int via_sockets_open(struct via_shm *shm);
void via_sockets_close(struct via_shm *shm);
/* Makes new listeners in place of those that were shut. */
int via_sockets_listen_again(struct via_shm *shm);
/* Returns a connection or a negative errno. -ECONNREFUSED: nobody has that name. */
int via_sockets_connect(const struct via_shm *shm, const char *name);
void via_sockets_wake(const struct via_shm_pair *pair);
/* Our own socket name of the same kind as `theirs`: abstract, or in the folder. */
const char *via_sockets_name_for(const struct via_shm *shm, const char *theirs);
/* Whether a new descriptor is one of those that are left to the program. */
bool via_fd_is_among_the_last(int fd);

/* contact.c */
unsigned via_contact_serve(struct via_shm *shm, uint64_t now_ns);
/*
 * Checks on a pair that has had no answer. Ends it if the peer's socket is gone, and repeats the
 * hello at doubling intervals.
 */
void via_contact_probe(struct via_shm_pair *pair);

/* What the kernel says came with a hello: a descriptor or -1, and from which process. */
struct via_shm_sender {
	int fd;
	pid_t pid;
	bool stranger; /* another user */
};

void via_contact_hello(struct via_shm *shm, const struct via_shm_hello *hello, size_t size,
		       struct via_shm_sender sender);
