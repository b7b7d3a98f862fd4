/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The objects that a collective's address can point to: an address vector set, or a joined group.
 */
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

#include "ofi/object.h"
#include "ops/collective.h"

struct via_fid_av_set {
	struct fid_av_set fid;
	struct via_fid_object object;
	struct via_fid_av *av;
	uint64_t *members;
	size_t count;
	struct via_group *group; /* made when the set itself is first used in a collective */
};

/* A multicast group has an entry in the address vector; a collective one has a `group`. */
struct via_fid_mc {
	struct fid_mc fid;
	struct via_fid_object object;
	struct via_fid_ep *endpoint;
	struct via_group *group;
	union via_address address;
	bool listening;
};
