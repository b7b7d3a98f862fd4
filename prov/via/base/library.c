/* SPDX-License-Identifier: BSD-2-Clause */
/* Loads optional libraries, and calls libfabric in ways that suit every version and copy of it. */
#include <dlfcn.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <via/library.h>
#include <via/log.h>

/*
 * New libfabric releases add fields at the end of its structures, so our copies get extra room.
 * This is more than the size of the largest structure.
 */
enum { GROWTH_MAX = 256 };

/*
 * The linker would bind fi_dupinfo and fi_freeinfo to their newest symbol versions, which an older
 * libfabric lacks. These aliases are bound to the versions of 1.17. Each directive stands inside
 * its caller, since link-time optimization may separate a top-level one from the call.
 */
__typeof__(fi_dupinfo) via_oldest_dupinfo;
__typeof__(fi_freeinfo) via_oldest_freeinfo;

static bool find_functions(void *library, const char *const *names, char *table)
{
	for (void *function; *names; names++, table += sizeof(function)) {
		function = dlsym(library, *names);
		if (!function)
			return false;
		memcpy(table, &function, sizeof(function));
	}
	return true;
}

void *via_library_load(const char *soname, const char *const *names, void *table,
		       char reason[VIA_LIBRARY_REASON_MAX])
{
	void *library = dlopen(soname, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
	const char *error;

	if (library && find_functions(library, names, table))
		return library;
	error = dlerror();
	if (reason)
		snprintf(reason, VIA_LIBRARY_REASON_MAX, "%s", error);
	via_info("cannot load %s", error);
	if (library)
		dlclose(library);
	return NULL;
}

bool via_library_is_embedded(void)
{
	char *providers;

	return fi_param_get(NULL, "provider", &providers) == -FI_ENOENT;
}

const char *via_library_providers(void)
{
	char *providers = NULL;

	return fi_param_get(NULL, "provider", &providers) == -FI_ENOENT ? getenv("FI_PROVIDER")
									: providers;
}

static void *widen(void *old, size_t size, bool *failed)
{
	char *new = old ? realloc(old, size + GROWTH_MAX) : NULL;

	*failed |= old && !new;
	if (!new)
		return old;
	memset(new + size, 0, GROWTH_MAX);
	return new;
}

__attribute__((noinline)) void via_library_free_info(struct fi_info *info)
{
	__asm__(".symver via_oldest_freeinfo, fi_freeinfo@FABRIC_1.3");
	via_oldest_freeinfo(info);
}

/*
 * Copies an fi_info into enlarged structures. The program may use a newer copy of libfabric than
 * the one that allocates them, and would then read and write fields beyond their end.
 */
__attribute__((noinline)) struct fi_info *via_library_copy_info(const struct fi_info *info)
{
	bool failed = false;
	struct fi_info *copy;

	__asm__(".symver via_oldest_dupinfo, fi_dupinfo@FABRIC_1.3");
	copy = widen(via_oldest_dupinfo(info), VIA_OLDEST_INFO_SIZE, &failed);
	if (!copy)
		return NULL;
	copy->tx_attr = widen(copy->tx_attr, VIA_OLDEST_TX_ATTR_SIZE, &failed);
	copy->rx_attr = widen(copy->rx_attr, VIA_OLDEST_RX_ATTR_SIZE, &failed);
	copy->ep_attr = widen(copy->ep_attr, VIA_OLDEST_EP_ATTR_SIZE, &failed);
	copy->domain_attr = widen(copy->domain_attr, VIA_OLDEST_DOMAIN_ATTR_SIZE, &failed);
	copy->fabric_attr = widen(copy->fabric_attr, VIA_OLDEST_FABRIC_ATTR_SIZE, &failed);
	if (!failed)
		return copy;
	via_library_free_info(copy);
	return NULL; /* NOLINT(clang-analyzer-unix.Malloc): libfabric frees it */
}
