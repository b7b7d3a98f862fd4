/* SPDX-License-Identifier: BSD-2-Clause */
#pragma once

#include "library.h"

/* Does the call, by via or by the MPI, and returns its MPI error code. Handles must be clean. */
int collective_run(const struct mpi_arguments *arguments);
