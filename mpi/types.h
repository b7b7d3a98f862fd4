/* SPDX-License-Identifier: BSD-2-Clause */
/* The MPI's predefined datatypes and operations, in libfabric's terms. */
#pragma once

#include <rdma/fi_domain.h>

#include "library.h"

struct type {
	mpi_handle handle;
	size_t size;
	enum fi_datatype element;
	unsigned parts; /* elements in one item: 2 for a complex number */
	unsigned ops;	/* a bit for each fi_op that via may do on it */
};

/* Call it once, while the MPI is initialized. */
void types_init(void);
/* NULL unless the type is a predefined one that we know. Those have no gaps. */
const struct type *type_find(mpi_handle handle);
/* Whether via may do the MPI's operation on the type, and as which of its own. */
bool type_allows(const struct type *type, mpi_handle op, enum fi_op *as);

extern mpi_handle type_byte, type_int;
