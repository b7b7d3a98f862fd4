/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the MPI among the process's libraries, and tells which ABI it has. */
#include "library.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <via/base.h>

struct mpi_library mpi;

static void *library;
static uintptr_t code_start, code_size;

static int find_code(struct dl_phdr_info *info, size_t size, void *function)
{
	for (unsigned i = 0; i < info->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &info->dlpi_phdr[i];

		code_start = info->dlpi_addr + segment->p_vaddr;
		code_size = segment->p_memsz;
		if (segment->p_type == PT_LOAD && mpi_contains(function))
			return 1;
	}
	return 0;
}

/* A library's name for the dynamic linker is its promise of an ABI. */
static enum mpi_abi find_abi(void)
{
	static const struct {
		const char *name;
		enum mpi_abi abi;
	} known[] = { { "libmpi.so.12", ABI_MPICH },
		      { "libmpich.so.12", ABI_MPICH },
		      { "libmpi.so.40", ABI_OPEN_MPI } };

	for (size_t i = 0; i < via_count_of(known); i++) {
		library = dlopen(known[i].name, RTLD_LAZY | RTLD_NOLOAD);
		if (library && dlsym(library, "PMPI_Barrier") == mpi.entries[BARRIER].own &&
		    !dlsym(library, "ompi_mpi_comm_world") == (known[i].abi == ABI_MPICH))
			return known[i].abi;
	}
	return ABI_UNKNOWN;
}

static bool find_functions(void)
{
#define FIND(name) (mpi.name = dlsym(library, "PMPI_" #name))
	return FIND(Initialized) && FIND(Finalized) && FIND(Comm_rank) && FIND(Comm_size) &&
	       FIND(Comm_test_inter) && FIND(Comm_group) && FIND(Comm_create_keyval) &&
	       FIND(Comm_get_attr) && FIND(Comm_set_attr) && FIND(Comm_call_errhandler) &&
	       FIND(Group_translate_ranks) && FIND(Group_free) && FIND(Iprobe) &&
	       FIND(Type_size_x) && FIND(Type_get_extent) && FIND(Pack) && FIND(Unpack) &&
	       FIND(Query_thread) && FIND(Comm_get_errhandler) && FIND(Comm_set_errhandler) &&
	       FIND(Errhandler_free) && FIND(Publish_name) && FIND(Lookup_name);
}

/* A sanitizer would not see what via reads and writes, and so would report wrongly. */
static bool is_sanitized(void)
{
	return dlsym(RTLD_DEFAULT, "__sanitizer_set_report_path");
}

static void find(void)
{
	static const char *const names[CALLS] = { "Barrier", "Bcast", "Reduce", "Allreduce",
						  "Allgather" };

	for (unsigned call = 0; call < CALLS; call++) {
		mpi.entries[call] = find_entry(names[call], "");
		mpi.large_entries[call] = find_entry(names[call], "_c");
		mpi.is_profiled |= mpi.entries[call].profiler || mpi.large_entries[call].profiler;
	}
	mpi.Comm_free = find_entry("Comm_free", "");
	mpi.Comm_disconnect = find_entry("Comm_disconnect", "");
	mpi.abi = is_sanitized() ? ABI_UNKNOWN : find_abi();
	if (mpi.abi && !find_functions())
		mpi.abi = ABI_UNKNOWN;
	if (mpi.abi) {
		dl_iterate_phdr(find_code, mpi.entries[BARRIER].own);
		mpi.world = mpi_constant(0x44000000, "ompi_mpi_comm_world");
		mpi.self = mpi_constant(0x44000001, "ompi_mpi_comm_self");
		mpi.null_comm = mpi_constant(0x04000000, "ompi_mpi_comm_null");
		mpi.null_type = mpi_constant(0x0c000000, "ompi_mpi_datatype_null");
		mpi.in_place = (void *)(intptr_t)(mpi.abi == ABI_MPICH ? -1 : 1);
		mpi.other_error = mpi.abi == ABI_MPICH ? 15 : 16;
	}
	/* The program's next dlerror must not show our failed searches. */
	dlerror();
	mpi.is_found = true;
}

VIA_NOINLINE void mpi_find_once(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, find);
}

bool mpi_contains(const void *address)
{
	return (uintptr_t)address - code_start < code_size;
}

mpi_handle mpi_constant(int mpich, const char *open_mpi)
{
	return mpi.abi == ABI_MPICH ? mpich : (mpi_handle)find_object(open_mpi);
}

bool mpi_takes_device_memory(void)
{
	static const char *const queries[] = { "MPIX_Query_cuda_support", "MPIX_Query_rocm_support",
					       "MPIX_Query_hip_support", "MPIX_Query_ze_support" };
	static const char *const switches[] = { "I_MPI_OFFLOAD", "MV2_USE_CUDA", "MV2_USE_ROCM",
						"MVP_ENABLE_GPU", "MPICH_GPU_SUPPORT_ENABLED" };
	bool takes = false;

	for (size_t i = 0; i < via_count_of(queries); i++) {
		int (*query)(void) = dlsym(library, queries[i]);

		takes |= query && query();
	}
	dlerror();
	for (size_t i = 0; i < via_count_of(switches); i++) {
		const char *value = getenv(switches[i]);

		takes |= value && strcmp(value, "0") != 0;
	}
	return takes;
}

/*
 * A probe makes progress only if it finds nothing, so it asks for a most unlikely message. On
 * MPI_COMM_SELF, MPICH's would make none.
 */
void mpi_progress(void)
{
	enum { TAG = 32749 };
	uint64_t status[8];
	int found;

	mpi.Iprobe(mpi.world_rank, TAG, mpi.world, &found, status);
}

/* A count that is widened to 64 bits suits a parameter of either size, as a handle does. */
VIA_NOINLINE int mpi_forward(void *function, struct mpi_arguments arguments)
{
	typedef intptr_t word;
	const struct mpi_arguments *a = &arguments;

	/* The program took our symbol as a sign that its MPI has the call. */
	if (!function)
		return mpi.abi	       ? mpi.Comm_call_errhandler(a->comm, mpi.other_error),
		       mpi.other_error : -1;
	switch (a->call) {
	case BARRIER:
		return ((int (*)(word))function)(a->comm);
	case BCAST:
		return ((int (*)(void *, word, word, int, word))function)(
			a->output, a->count, a->type, a->root, a->comm);
	case REDUCE:
		return ((int (*)(const void *, void *, word, word, word, int, word))function)(
			a->input, a->output, a->count, a->type, a->op, a->root, a->comm);
	case ALLREDUCE:
		return ((int (*)(const void *, void *, word, word, word, word))function)(
			a->input, a->output, a->count, a->type, a->op, a->comm);
	default:
		return ((int (*)(const void *, word, word, void *, word, word, word))function)(
			a->input, a->input_count, a->input_type, a->output, a->count, a->type,
			a->comm);
	}
}

int mpi_run(struct mpi_arguments arguments)
{
	bool large = arguments.count != (int)arguments.count ||
		     arguments.input_count != (int)arguments.input_count;

	return mpi_forward((large ? mpi.large_entries : mpi.entries)[arguments.call].own,
			   arguments);
}
