/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The libfabric that loads via need not be the one that via is linked with. A program may have its
 * own, of any version and with hidden symbols, as MPICH's default build has. Ours is then never
 * initialized: it knows none of the core's settings, and logs nothing.
 */
#pragma once

#include <stdbool.h>

struct fi_info;

/* Whether the libfabric that we call is not the one that calls us. */
bool via_library_is_embedded(void);
/* FI_PROVIDER, or NULL. */
const char *via_library_providers(void);
/* fi_dupinfo, for an entry that goes to the application. */
struct fi_info *via_library_copy_info(const struct fi_info *info);
