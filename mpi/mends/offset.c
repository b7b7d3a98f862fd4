/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Persistent sends of a contiguous type whose data begins at an offset, such as one row of a
 * subarray. Open MPI 4 before 4.1.6 leaves the offset out. So we move it from the type to the
 * buffer's address.
 *
 * Open MPI's own all-to-alls and one-sided calls make such sends too, so the call is replaced in
 * its internal table of point-to-point functions. The layout of that is the same in all versions
 * that have the fault.
 */
#include <string.h>

#include "mends.h"

typedef int send_init_function(const void *buffer, size_t count, handle type, int rank, int tag,
			       int mode, handle comm, handle *request);

/* The start of Open MPI's mca_pml_base_module_t. */
struct pml_table {
	void *earlier_functions[9];
	send_init_function *send_init;
};

/* MPI's own calls for making types would crash on the types that Open MPI makes for itself. */
static struct {
	send_init_function *send_init;
	int (*create_hindexed)(int count, const int *lengths, const intptr_t *places, handle old,
			       handle *type);
	int (*commit)(handle type);
	int (*destroy)(handle *type);
} internal;

static int send_init(const void *buffer, size_t count, handle type, int rank, int tag, int mode,
		     handle comm, handle *request)
{
	intptr_t offset, extent;
	handle shifted;
	int64_t size;
	int error;

	if (mpi.Type_get_true_extent(type, &offset, &extent) || !offset ||
	    mpi.Type_size_x(type, &size) || !size || size != extent)
		return internal.send_init(buffer, count, type, rank, tag, mode, comm, request);
	error = internal.create_hindexed(1, &(int){ 1 }, &(intptr_t){ -offset }, type, &shifted);
	if (error)
		return error;
	error = internal.commit(shifted);
	if (!error)
		error = internal.send_init((const void *)((intptr_t)buffer + offset), count,
					   shifted, rank, tag, mode, comm, request);
	/* The request holds a reference of its own. */
	internal.destroy(&shifted);
	return error;
}

static bool has_fault(void)
{
	static const char faulty[] = "Open MPI v4.", mended[] = "Open MPI v4.1.6";
	char version[256]; /* MPI_MAX_LIBRARY_VERSION_STRING */

	return !mpi.Get_library_version(version, &(int){ 0 }) &&
	       !strncmp(version, faulty, strlen(faulty)) && strverscmp(version, mended) < 0;
}

/* Takes and returns the result of MPI_Init, which has filled the table in. */
static int replace_send_init(int error)
{
	struct pml_table *table;

	if (error || !has_fault())
		return error;
	table = find_object("mca_pml");
	internal.create_hindexed = find_next("ompi_datatype_create_hindexed");
	internal.commit = find_next("opal_datatype_commit");
	internal.destroy = find_next("ompi_datatype_destroy");
	internal.send_init = table->send_init;
	table->send_init = send_init;
	return 0;
}

static int init(int *count, char ***arguments)
{
	return replace_send_init(OWN(Init, init)(count, arguments));
}

static int init_thread(int *count, char ***arguments, int wanted, int *given)
{
	return replace_send_init(OWN(Init_thread, init_thread)(count, arguments, wanted, given));
}

MEND(Init, init, (int *count, char ***arguments), (count, arguments))
MEND(Init_thread, init_thread, (int *count, char ***arguments, int wanted, int *given),
     (count, arguments, wanted, given))
