/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds the MPI's symbols. Each preloaded library has its own copy of this code. */
#include "interpose.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

static void *base_of(const void *address)
{
	Dl_info info;

	return address && dladdr(address, &info) ? info.dli_fbase : NULL;
}

struct object {
	unsigned index;
	char path[PATH_MAX];
};

static int copy_path(struct dl_phdr_info *info, size_t size, void *context)
{
	struct object *object = context;

	(void)size;
	if (object->index--)
		return 0;
	snprintf(object->path, sizeof(object->path), "%s", info->dlpi_name);
	return 1;
}

/*
 * Python loads its modules, and with them the MPI, outside the global scope, so each loaded object
 * is asked too. The one that answers stays open, which keeps the address valid.
 */
void *find_next(const char *name)
{
	void *found = dlsym(RTLD_NEXT, name);
	struct object object;

	for (unsigned i = 1; !found && (object.index = i, dl_iterate_phdr(copy_path, &object));
	     i++) {
		void *handle = dlopen(object.path, RTLD_LAZY | RTLD_NOLOAD);

		found = handle ? dlsym(handle, name) : NULL;
		if (base_of(found) == base_of(base_of))
			found = NULL;
		if (handle && !found)
			dlclose(handle);
	}
	return found;
}

struct mpi_entry find_entry(const char *call, const char *suffix)
{
	struct mpi_entry entry;
	char name[32];

	snprintf(name, sizeof(name), "PMPI_%s%s", call, suffix);
	entry = (struct mpi_entry){ find_next(name), find_next(name + 1) };
	if (base_of(entry.profiler) == base_of(entry.own))
		entry.profiler = NULL;
	return entry;
}

void *find_object(const char *name)
{
	void *object = dlsym(RTLD_DEFAULT, name);

	return object ? object : find_next(name);
}

/*
 * AddressSanitizer ends a program in which any library is loaded before its own, lest that library
 * replace malloc. This one replaces nothing that the sanitizer does.
 */
EXPORTED const char *__asan_default_options(void) // NOLINT(bugprone-reserved-identifier)
{
	return "verify_asan_link_order=0";
}
