/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How via reaches other libraries, so that one binary loads in any process.
 *
 * libfabric loads every provider that it finds into every program, used or not. So via links with
 * libfabric and the C library alone, and loads each other library when it first needs it.
 *
 * The libfabric that loads via may be older or newer than the one that via was built with. It may
 * also be a copy inside the program, with hidden symbols, as in MPICH's default build. The shared
 * one that via calls is then never initialized: it knows none of the core's settings, and logs
 * nothing.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct fi_info;

enum { VIA_LIBRARY_REASON_MAX = 256 };

/* Applied to one list of functions, these make the members of a table and the names to look up. */
#define VIA_LIBRARY_POINTER(function) __typeof__(function) *(function);
#define VIA_LIBRARY_NAME(function) #function,

/*
 * Loads a library for the rest of the process's life. `table` is a structure with one pointer for
 * each of `names`, which end with NULL. Returns the handle, or NULL if the library or a function is
 * missing. The loader's reason then goes to the log, and to `reason` unless that is NULL.
 */
void *via_library_load(const char *soname, const char *const *names, void *table,
		       char reason[VIA_LIBRARY_REASON_MAX]);

/* Whether the libfabric that we call is not the one that calls us. */
bool via_library_is_embedded(void);
/* FI_PROVIDER, or NULL. */
const char *via_library_providers(void);

/* The bytes of libfabric's growing structures that every release from 1.17 on has. */
#define VIA_SIZE_THROUGH(type, member) (offsetof(type, member) + sizeof(((type *)0)->member))
#define VIA_OLDEST_INFO_SIZE (offsetof(struct fi_info, nic) + sizeof(void *))
#define VIA_OLDEST_TX_ATTR_SIZE VIA_SIZE_THROUGH(struct fi_tx_attr, tclass)
#define VIA_OLDEST_RX_ATTR_SIZE VIA_SIZE_THROUGH(struct fi_rx_attr, iov_limit)
#define VIA_OLDEST_EP_ATTR_SIZE VIA_SIZE_THROUGH(struct fi_ep_attr, auth_key)
#define VIA_OLDEST_DOMAIN_ATTR_SIZE VIA_SIZE_THROUGH(struct fi_domain_attr, tclass)
#define VIA_OLDEST_FABRIC_ATTR_SIZE VIA_SIZE_THROUGH(struct fi_fabric_attr, api_version)

/*
 * The provider's fi_dupinfo and fi_freeinfo. A copy holds the fields of libfabric 1.17, with zeroed
 * room for newer ones. A copy of NULL is an empty entry.
 */
struct fi_info *via_library_copy_info(const struct fi_info *info);
void via_library_free_info(struct fi_info *info);
