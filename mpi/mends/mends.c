/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the MPI's functions at the first call. */
#include "mends.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

struct mended_mpi mpi;

/* Open MPI 6 has a second library, libmpi_abi.so, whose handles and constants are others. */
static bool is_open_mpi(void)
{
	Dl_info info;

	return dladdr(mpi.Start.own, &info) && !strstr(basename(info.dli_fname), "abi") &&
	       (mpi.copy = find_next("ompi_datatype_sndrcv"));
}

static void find_helpers(void)
{
#define FIND(name) mpi.name = find_next("PMPI_" #name)
	FIND(Bsend);
	FIND(Comm_call_errhandler);
	FIND(Get_library_version);
	FIND(Grequest_start);
	FIND(Grequest_complete);
	FIND(Type_commit);
	FIND(Type_contiguous);
	FIND(Type_create_struct);
	FIND(Type_free);
	FIND(Type_get_envelope);
	FIND(Type_get_true_extent);
	FIND(Type_size_x);
	mpi.byte = find_object("ompi_mpi_byte");
	mpi.world = find_object("ompi_mpi_comm_world");
}

static void find(void)
{
#define FIND_ENTRY(name) mpi.name = find_entry(#name, "")
	FIND_ENTRY(Bsend_init);
	FIND_ENTRY(Start);
	FIND_ENTRY(Startall);
	FIND_ENTRY(Request_free);
	FIND_ENTRY(Mrecv);
	FIND_ENTRY(Imrecv);
	FIND_ENTRY(Init);
	FIND_ENTRY(Init_thread);
	mpi.is_open_mpi = is_open_mpi();
	if (mpi.is_open_mpi)
		find_helpers();
	/* The program's next dlerror must not show our failed searches. */
	dlerror();
	mpi.is_found = true;
}

void mends_find_mpi(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!mpi.is_found)
		pthread_once(&once, find);
}
