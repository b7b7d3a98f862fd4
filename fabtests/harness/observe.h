/* SPDX-License-Identifier: BSD-2-Clause */
/* Looking at via and at the process from a test, and small set-ups that many tests share. */
#pragma once

#include <rdma/fi_ext_via.h>

#include "endpoint.h"

struct fi_via_ops *extension(struct endpoint *e);
struct fi_via_stats stats_of(struct endpoint *e);

#ifdef __SANITIZE_ADDRESS__
#define CHECK_MEMORY(used, limit)                                                                  \
	((void)((used) + (limit))) /* the sanitizer holds on to what is freed */
#else
#define CHECK_MEMORY(used, limit) CHECK_LE(used, limit)
#endif
size_t resident_bytes(void);
size_t open_descriptors(void);
/* What this process has mapped of memfds, in which via keeps all that it shares. */
struct mappings {
	size_t count, bytes;
};
struct mappings shared_mappings(void);
/* Private, anonymous and untouched, as an OpenSHMEM heap is. */
void *fresh_mapping(size_t size);
/* The same, unless job.memory is another kind. */
void *region_memory(size_t size);

/* From now on the system call fails with this errno, in all threads. */
void refuse_system_call(long number, int error);
/* Takes away root's exemption from limits, and CAP_NET_RAW. */
void drop_privileges(void);

/*
 * Sets this rank's PEER_TIMEOUT if it is the one named. A short timeout also hits a living peer
 * that gets no CPU, so only the rank that must give up has one.
 */
void impatient_rank(unsigned rank, const char *seconds);
/* Sends until the partner has a message, however often it is timed out meanwhile. */
void reach_partner(struct endpoint *e);

/* For one child of each of two ranks: an endpoint whose partner is the other's. Uses the board. */
struct endpoint *child_endpoint(void);

struct fid_eq *eq_open(struct endpoint *e);
/* Returns the length of the entry and its data. */
size_t eq_await(struct fid_eq *eq, uint32_t event, void *entry, size_t size);
/* An enabled endpoint that is bound to an event queue, and knows those of all ranks. */
struct endpoint *endpoint_with_eq(struct endpoint *e, struct fid_eq **eq);

/* Has this host's firewall drop UDP, and calls to every TCP port but the name's. */
void admit_only_tcp_to(const struct name *name);
