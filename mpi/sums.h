/* SPDX-License-Identifier: BSD-2-Clause */
/* Floating-point sums among three or more ranks, added in the order in which the MPI adds them. */
#pragma once

#include "fabric.h"

struct communicator;

/* What is known of the MPI's order for one length and type of vector. */
struct sum_order {
	uint64_t shape, uses;
	enum {
		ORDER_UNKNOWN,
		ORDER_OF_VIA, /* via's allreduce has the same */
		ORDER_LISTED, /* in `additions` */
		ORDER_UNUSABLE
	} state;
	/* Each adds one rank's vector to another's. The last one leaves the sum. */
	struct addition {
		int to, from;
	} * additions;
};

struct sum_orders {
	struct sum_order by_hash[16];
};

/* As floating_reduce. */
int sums_reduce(struct communicator *comm, struct mpi_arguments arguments, struct fabric_call call);
void sums_clear(struct sum_orders *orders);
