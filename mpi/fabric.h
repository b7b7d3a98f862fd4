/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The library's own endpoint, used through libfabric's standard calls. Functions that return an int
 * give 0 or a negative libfabric error. Only one thread at a time may open, insert or join.
 */
#pragma once

#include <rdma/fi_collective.h>

#include "library.h"

struct fabric_name {
	char bytes[64];
};

struct fabric_group {
	struct fid_av_set *set;
	struct fid_mc *mc;
};

struct fabric_call {
	enum mpi_call call;
	const void *input;
	void *output;
	size_t count;
	enum fi_datatype type;
	enum fi_op op;
	fi_addr_t root;
};

/* Opens the endpoint at the first call. Later calls give the same answer. */
int fabric_open(struct fabric_name *name);
int fabric_insert(const struct fabric_name *name, fi_addr_t *address);
/* The first step is local. Take the second only if the first has succeeded at all members. */
int fabric_join_start(struct fabric_group *group, const fi_addr_t *members, int count);
int fabric_join_finish(const struct fabric_group *group);
/* Local. The group may be zeroed, or joined in part. */
void fabric_leave(struct fabric_group *group);
/* Blocks, and lets the MPI make progress meanwhile. */
int fabric_run(const struct fabric_group *group, const struct fabric_call *call);
