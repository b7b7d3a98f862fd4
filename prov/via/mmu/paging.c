/* SPDX-License-Identifier: BSD-2-Clause */
/* Pinning, prefetching and placing pages. */
#include "mmu/paging.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>
#include <via/log.h>
#include <via/topology.h>

/* Newer than some C libraries' headers. */
enum { ADVICE_POPULATE_WRITE = 23, ADVICE_COLLAPSE = 25 };

static int advise(void *start, size_t size, int advice)
{
	size_t skipped = (uintptr_t)start % sysconf(_SC_PAGESIZE);

	return madvise((char *)start - skipped, size + skipped, advice) ? -errno : 0;
}

int via_pages_pin(void *start, size_t size, bool pin)
{
	struct rlimit limit;
	int error;

	if (!(pin ? mlock(start, size) : munlock(start, size)))
		return 0;
	error = errno;
	if (!pin || (error != ENOMEM && error != EPERM) || getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    limit.rlim_cur == RLIM_INFINITY)
		return -error;
	via_warn("cannot pin %zu bytes: RLIMIT_MEMLOCK allows %llu in all; raise ulimit -l", size,
		 (unsigned long long)limit.rlim_cur);
	return -EDQUOT;
}

int via_pages_prefetch(void *start, size_t size)
{
	int error = advise(start, size, ADVICE_POPULATE_WRITE);

	return error == -EINVAL ? advise(start, size, MADV_WILLNEED) : error;
}

/*
 * MADV_COLLAPSE is tried too, since it can merge small pages even where the system gives shared
 * memory no huge pages by itself.
 */
int via_pages_make_huge(void *start, size_t size)
{
	int error = advise(start, size, MADV_HUGEPAGE);

	advise(start, size, ADVICE_COLLAPSE);
	return error;
}

int via_pages_place(void *start, size_t size, uint64_t node)
{
#ifdef HAVE_HWLOC
	struct via_topology hwloc;
	hwloc_obj_t object;
	int error = -EINVAL;

	if (via_topology_open(&hwloc, false)) {
		object = hwloc.get_obj_by_depth(
			hwloc.machine, node == VIA_ALL_NODES ? 0 : HWLOC_TYPE_DEPTH_NUMANODE, 0);
		while (object && node != VIA_ALL_NODES && object->os_index != node)
			object = object->next_cousin;
		if (object)
			error = hwloc.set_area_membind(
					hwloc.machine, start, size, object->nodeset,
					node == VIA_ALL_NODES ? HWLOC_MEMBIND_INTERLEAVE
							      : HWLOC_MEMBIND_BIND,
					HWLOC_MEMBIND_BYNODESET | HWLOC_MEMBIND_MIGRATE)
					? -errno
					: 0;
		via_topology_close(&hwloc);
		return error;
	}
#endif
	via_warn("cannot place %zu bytes at %p on NUMA node %lld: that needs hwloc", size, start,
		 (long long)node);
	return -ENOSYS;
}
