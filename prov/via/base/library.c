/* SPDX-License-Identifier: BSD-2-Clause */
/* What via asks of libfabric, in ways that hold if another copy of it has loaded us. */
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <stdlib.h>
#include <string.h>
#include <via/library.h>

/* Releases add fields at the end. This is more than the size of the largest structure. */
enum { GROWTH_MAX = 256 };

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

/* A newer libfabric than ours reads and writes fields for which ours has made no room. */
struct fi_info *via_library_copy_info(const struct fi_info *info)
{
	bool failed = false;
	struct fi_info *copy = widen(fi_dupinfo(info), sizeof(*copy), &failed);

	if (!copy)
		return NULL;
	copy->tx_attr = widen(copy->tx_attr, sizeof(*copy->tx_attr), &failed);
	copy->rx_attr = widen(copy->rx_attr, sizeof(*copy->rx_attr), &failed);
	copy->ep_attr = widen(copy->ep_attr, sizeof(*copy->ep_attr), &failed);
	copy->domain_attr = widen(copy->domain_attr, sizeof(*copy->domain_attr), &failed);
	copy->fabric_attr = widen(copy->fabric_attr, sizeof(*copy->fabric_attr), &failed);
	if (!failed)
		return copy;
	fi_freeinfo(copy);
	return NULL; /* NOLINT(clang-analyzer-unix.Malloc): fi_freeinfo frees it */
}
