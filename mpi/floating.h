/* SPDX-License-Identifier: BSD-2-Clause */
/* Reductions of floating-point numbers, which via takes only where it gives the MPI's own bits. */
#pragma once

#include "communicator.h"
#include "types.h"

/* A result beside 0 and libfabric's errors: on all ranks, the call is still to do, by the MPI. */
enum { DECLINED = 1 };

static inline bool is_floating(const struct fabric_call *call)
{
	return call->type == FI_FLOAT || call->type == FI_DOUBLE;
}

static inline size_t width_of(const struct fabric_call *call)
{
	return call->type == FI_FLOAT ? sizeof(float) : sizeof(double);
}

/* Whether floating_reduce may take such a call. The same on all ranks. */
bool floating_may_take(const struct communicator *comm, const struct fabric_call *call);
/* `call` is `arguments` in libfabric's terms. */
int floating_reduce(struct communicator *comm, const struct mpi_arguments *arguments,
		    const struct fabric_call *call);
