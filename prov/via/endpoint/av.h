/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An address vector is only a list of addresses. Peers belong to endpoints, so a peer may exist
 * before its entry is inserted and after it is removed. Any strand of the domain may read the
 * vector, and a change locks them all.
 */
#pragma once

#include <via/address.h>
#include <via/table.h>

#include "core/match.h"
#include "endpoint/domain.h"

struct via_av_file;
struct via_ep;
struct via_peer;

struct via_av_entry {
	union via_address address;
	uint32_t users; /* insertions; 0: free */
};

struct via_av {
	struct via_domain *domain;
	struct via_av_entry *entries;
	size_t count, capacity;
	size_t first_free;	  /* nothing below it is free */
	struct via_table indexes; /* address key to index + 1 */
	uint64_t generation;
	unsigned context_bits;
	bool removed;	    /* an entry or its user ID was removed since via_av_begin */
	bool ids_only;	    /* an entry without a user ID is reported as no source */
	uint64_t *user_ids; /* by index. They are this process's own, even in a named vector */
	size_t user_id_count;
	struct via_list eps;
	struct via_av_file *file; /* of a named one */
};

void via_av_init(struct via_av *av, struct via_domain *domain, unsigned context_bits);
void via_av_clear(struct via_av *av);

/* Insertions and removals come between these. An address inserted twice keeps its index. */
void via_av_begin(struct via_av *av);
void via_av_end(struct via_av *av);
/*
 * Applies the changes that other processes have made to a named vector. Do not call this inside a
 * strand.
 */
bool via_av_refresh(struct via_av *av);
int via_av_insert(struct via_av *av, const union via_address *address, uint64_t *index);
int via_av_remove(struct via_av *av, uint64_t index);
/* What completions report in place of the index. -EINVAL if there is no such entry. */
int via_av_set_user_id(struct via_av *av, uint64_t index, uint64_t id);
/* Makes an entry equal to that of another process. */
int via_av_place(struct via_av *av, uint64_t index, const struct via_av_entry *entry);

static inline uint64_t via_av_index(const struct via_av *av, uint64_t address)
{
	return address & UINT64_MAX >> av->context_bits;
}

static inline uint64_t via_av_context(const struct via_av *av, uint64_t address)
{
	return av->context_bits ? address >> (64 - av->context_bits) : 0;
}

static inline const union via_address *via_av_address(const struct via_av *av, uint64_t index)
{
	return index < av->count && av->entries[index].users ? &av->entries[index].address : NULL;
}

/* VIA_NO_SOURCE if it is not there. */
static inline uint64_t via_av_find(const struct via_av *av, const union via_address *address)
{
	return (uint64_t)(uintptr_t)via_table_get(&av->indexes, via_address_key(address)) - 1;
}

/*
 * The identity of a message's sender. It is reference-counted, so that unexpected messages can keep
 * it after the peer has ended.
 */
struct via_sender {
	/* `source` is valid while `generation` equals the address vector's. */
	uint64_t source, generation;
	uint64_t reported;     /* in completions: the source, or its user ID */
	struct via_ep *ep;     /* our endpoint, which receives the messages */
	struct via_peer *peer; /* NULL once the peer has ended */
	size_t users;
	bool local;
	bool nameless;		   /* another peer has the same name */
	union via_address reached; /* the address at which we reach the sender */
	union via_address name;	   /* the address that the sender gives for itself */
};

/* Returns a sender with one reference, or NULL without memory. */
struct via_sender *via_sender_create(struct via_ep *ep, const union via_address *address,
				     struct via_peer *peer);
/* `at_home` says that the sender runs in our network namespace. */
void via_sender_set_name(struct via_sender *sender, const union via_address *name, bool at_home);

/*
 * Whether `address` can refer to this sender. Anyone may contact a public endpoint under any name,
 * so an address that has a ticket matches only a sender with the same ticket.
 */
static inline bool via_sender_may_be(const struct via_sender *sender,
				     const union via_address *address)
{
	uint64_t ticket = via_address_ticket(address);

	return !ticket || ticket == via_address_ticket(&sender->reached);
}

/*
 * The address at which to answer the sender. Behind NAT this differs from the sender's name, which
 * leads nowhere or to another host.
 */
const union via_address *via_sender_address(const struct via_sender *sender);

static inline struct via_sender *via_sender_hold(struct via_sender *sender)
{
	sender->users++;
	return sender;
}

/* `av` may be NULL. */
void via_sender_look_up(struct via_sender *sender, const struct via_av *av);
void via_sender_release(struct via_sender *sender);

/* av_file.c: a named vector lives in a memfd, which the processes that hold it pass on. */
int via_av_file_open(struct via_av *av, const char *name, size_t count, bool must_exist,
		     void **map);
void via_av_file_close(struct via_av *av);
/* Lock and unlock the file against other processes. Locking also applies their changes. */
void via_av_file_lock(struct via_av *av);
void via_av_file_unlock(struct via_av *av);
int via_av_file_store(struct via_av *av, uint64_t index);
bool via_av_file_changed(const struct via_av *av);
