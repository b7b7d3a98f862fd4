/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A missing name is an error to the MPI, and by default a fatal one. So for the length of each call
 * the program's error handlers are replaced by MPI_ERRORS_RETURN.
 */
#include "directory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <via/base.h>
#include <via/job.h>

#include "library.h"
#include "presence.h"

enum { THREAD_MULTIPLE = 3, PORT_NAME_MAX = 1024 };

/* An error without a communicator goes to MPI_COMM_WORLD in MPI 3, and to MPI_COMM_SELF in 4. */
static mpi_handle comms[2], errors_return, no_info;
static uint64_t scope;

/*
 * Hydra and Open MPI's mpirun keep names. Under another launcher the MPI may print a complaint.
 * Hydra gives spawned worlds nothing by which to tell one from another.
 */
static bool launcher_keeps_names(void)
{
	return getenv("OMPI_COMM_WORLD_RANK") ||
	       (getenv("MPI_LOCALRANKID") && !getenv("PMI_SPAWNED"));
}

void directory_init(uint64_t terms)
{
	comms[0] = mpi.world;
	comms[1] = mpi.self;
	errors_return = mpi_constant(0x54000001, "ompi_mpi_errors_return");
	no_info = mpi_constant(0x1c000000, "ompi_mpi_info_null");
	/* Several jobs may share a name server. */
	scope = hash_variable(hash_variable(terms, VIA_MPI_PRELOAD), "PMIX_NAMESPACE");
}

static bool returns_errors(mpi_handle comm)
{
	union mpi_result handler = { .open_mpi = 0 };
	bool returns;

	mpi.Comm_get_errhandler(comm, &handler);
	returns = mpi_handle_of(handler) == errors_return;
	mpi.Errhandler_free(&handler);
	return returns;
}

/* Other threads would notice a change of handlers. mpi4py has threads, and needs no change. */
bool directory_is_usable(void)
{
	static bool decided, usable;
	int level;

	if (!decided)
		usable = launcher_keeps_names() && !mpi.Query_thread(&level) &&
			 (level != THREAD_MULTIPLE ||
			  (returns_errors(comms[0]) && returns_errors(comms[1])));
	decided = true;
	return usable;
}

/* MPI_Publish_name and MPI_Lookup_name have the same prototype. */
static bool ask(int (*function)(const char *name, mpi_handle info, char *port), uint64_t key)
{
	union mpi_result handlers[via_count_of(comms)] = { 0 };
	char name[48], port[PORT_NAME_MAX] = "present";
	int error;

	snprintf(name, sizeof(name), "via-%016" PRIx64 "-%016" PRIx64, scope, key);
	for (size_t i = 0; i < via_count_of(comms); i++) {
		mpi.Comm_get_errhandler(comms[i], &handlers[i]);
		if (mpi_handle_of(handlers[i]) != errors_return)
			mpi.Comm_set_errhandler(comms[i], errors_return);
	}
	error = function(name, no_info, port);
	for (size_t i = 0; i < via_count_of(comms); i++) {
		if (mpi_handle_of(handlers[i]) != errors_return)
			mpi.Comm_set_errhandler(comms[i], mpi_handle_of(handlers[i]));
		mpi.Errhandler_free(&handlers[i]);
	}
	return !error;
}

bool directory_has(uint64_t key)
{
	return ask(mpi.Lookup_name, key);
}

/* Launchers differ on whether a second copy of a name is an error. */
void directory_publish(uint64_t key)
{
	if (!directory_has(key))
		ask(mpi.Publish_name, key);
}
