/* SPDX-License-Identifier: BSD-2-Clause */
/* The extension: the symmetric heap, handles and paging. */
#include <sys/mman.h>
#include <sys/resource.h>

#include "harness/observe.h"

TEST(r29_offsets_are_equal_though_addresses_differ, .ranks = 3, .placement = "001",
     .paths = PATH_AUTO | PATH_LOSSY)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA, .mr_mode = FI_MR_VIRT_ADDR);
	struct op *bystander = RECEIVE(e, .ignore = UINT64_MAX);
	unsigned next = (job.rank + 1) % 3, ranks[3];
	struct fi_via_ops *via = extension(e);
	void *first, *block, *again, *direct;
	struct fi_via_heap *heap;
	struct fi_via_npa npa;

	fresh_mapping((job.rank + 1) * 64 * MIB);
	CHECK_OK(via->heap_create(e->ep, e->peers, 3, 8 * MIB, &heap));
	CHECK_OK(via->heap_alloc(heap, 100, 0, &first));
	CHECK_OK(via->heap_alloc(heap, MIB, 4096, &block));
	CHECK_EQ((uintptr_t)block % 4096, 0);
	CHECK(broadcast(0, (uintptr_t)block) != broadcast(1, (uintptr_t)block));
	CHECK_OK(via->heap_translate(heap, block, next, &npa));
	AWAIT(e, WRITE(e, .peer = &npa.node, .address = npa.addr, .key = npa.key,
		       .buffer = patterned(MIB, next), .size = MIB));
	CHECK_OK(via->heap_barrier(heap));
	CHECK_PATTERN(block, MIB, job.rank);
	CHECK_OK(via->heap_pointer(heap, block, next, &direct));
	CHECK_EQ(direct != NULL, job.rank == 0);
	if (direct)
		CHECK_PATTERN(direct, MIB, next);
	CHECK_OK(via->heap_allgather(heap, &job.rank, sizeof(job.rank), ranks));
	CHECK(ranks[0] == 0 && ranks[1] == 1 && ranks[2] == 2);
	CHECK_EQ(via->heap_translate(heap, (char *)first + 8 * MIB, 0, &npa), -FI_EINVAL);
	CHECK_EQ(via->heap_translate(heap, first, 3, &npa), -FI_EINVAL);

	CHECK_EQ(via->heap_alloc(heap, 100 + (job.rank == 2), 0, &again), -FI_EINVAL);
	CHECK_EQ(via->heap_free(heap, job.rank ? block : first), -FI_EINVAL);
	CHECK_EQ(via->heap_alloc(heap, 7 * MIB, 0, &again), -FI_ENOMEM);
	CHECK_OK(via->heap_free(heap, block));
	CHECK_OK(via->heap_free(heap, first));
	CHECK_OK(via->heap_alloc(heap, 8 * MIB, 0, &again));
	CHECK(again == first);
	CHECK_OK(via->heap_destroy(heap));
	CHECK_EQ(via->heap_create(e->ep, e->peers, 3, (1 + job.rank) * MIB, &heap), -FI_EINVAL);
	CHECK(!bystander->done);
}

TEST(a_handle_leads_to_its_segment_and_to_nothing_else, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = LONE_ENDPOINT(.caps = FI_RMA);
	struct fi_via_handle mine, all[2], damaged, *theirs = &all[!job.rank];
	struct fi_via_ops *via = extension(e);
	struct fi_via_import *import, *refused;
	struct fid_mr *mr;
	void *memory;

	CHECK_OK(via->segment_create(e->domain, MIB, &memory, &mr));
	CHECK_OK(via->segment_export(e->ep, mr, &mine));
	allgather(&mine, sizeof(mine), all);
	CHECK_OK(via->segment_import(e->ep, theirs, &import));
	CHECK(import->size == MIB && !!import->pointer == (job.path == PATH_SHM));
	AWAIT(e, WRITE(e, .peer = &import->npa.node, .address = import->npa.addr,
		       .key = import->npa.key, .buffer = patterned(MIB, 1), .size = MIB));
	BARRIER();
	CHECK_PATTERN(import->pointer ? import->pointer : memory, MIB, 1);
	for (size_t i = 0; i < sizeof(damaged); i++) {
		damaged = *theirs;
		damaged.bytes[i] ^= 0x10;
		CHECK_EQ(via->segment_import(e->ep, &damaged, &refused), -FI_EINVAL);
	}
	BARRIER();
	CHECK_OK(fi_close(&mr->fid));
	BARRIER();
	CHECK_EQ(via->segment_import(e->ep, theirs, &refused), -FI_ENOKEY);
	CHECK_OK(via->segment_close(import));

	/* An application's key can come back, and a handle must not come back with it. */
	mr = region_open(e, allocate(64), 64, 5);
	CHECK_OK(via->segment_export(e->ep, mr, &mine));
	close_early(e, &mr->fid);
	region_open(e, allocate(64), 64, 5);
	allgather(&mine, sizeof(mine), all);
	CHECK_EQ(via->segment_import(e->ep, theirs, &refused), -FI_ENOKEY);
}

static size_t pages_present(void *start, size_t size)
{
	size_t pages = size / sysconf(_SC_PAGESIZE), present = 0;
	unsigned char *map = allocate(pages);

	CHECK_OK(mincore(start, size, map));
	while (pages--)
		present += map[pages] & 1;
	return present;
}

TEST(pages_come_on_demand_unless_asked_for, .ranks = 1, .paths = PATH_SHM)
{
	struct fi_via_ops *via;
	struct endpoint *e;
	struct fid_mr *mr;
	char *memory;

	log_enable();
	e = LONE_ENDPOINT(.caps = FI_RMA);
	via = extension(e);
	CHECK_OK(via->segment_create(e->domain, 8 * MIB, (void **)&memory, &mr));
	own(e, &mr->fid);
	CHECK_EQ(pages_present(memory, 8 * MIB), 0);
	CHECK_EQ(via->page(memory, MIB, FI_VIA_NUMA_NODE, 4000), -FI_EINVAL);
	CHECK_OK(via->page(memory + MIB, MIB, FI_VIA_PREFETCH, 0));
	CHECK_EQ(pages_present(memory + MIB, MIB), MIB / sysconf(_SC_PAGESIZE));
#ifndef __SANITIZE_ADDRESS__ /* which makes mlock do nothing */
	drop_privileges();
	CHECK_OK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 64 * KIB, 64 * KIB }));
	CHECK_OK(via->page(memory, 64 * KIB, FI_VIA_PIN, 0));
	CHECK_OK(via->page(memory, 64 * KIB, FI_VIA_UNPIN, 0));
	CHECK_EQ(via->page(memory, MIB, FI_VIA_PIN, 0), -EDQUOT);
	CHECK_EQ(log_count("RLIMIT_MEMLOCK"), 1);
#endif
}
