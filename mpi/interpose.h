/* SPDX-License-Identifier: BSD-2-Clause */
/* What a preloaded library needs to stand between a program and its MPI. */
#pragma once

#define EXPORTED __attribute__((visibility("default")))

struct mpi_entry {
	void *own;	/* the MPI's PMPI_ function */
	void *profiler; /* the next MPI_ function, unless that is the MPI's too */
};

/* The definition that a caller would get without this library, or NULL. */
void *find_next(const char *name);
/* For example, "Bcast" and "_c" find PMPI_Bcast_c and MPI_Bcast_c. */
struct mpi_entry find_entry(const char *call, const char *suffix);
/* A variable of the MPI's. A program may hold its own copy, which is then the one in use. */
void *find_object(const char *name);
