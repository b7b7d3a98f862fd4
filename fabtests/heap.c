/* SPDX-License-Identifier: BSD-2-Clause */
/* The extension: the symmetric heap, handles and paging. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "harness/observe.h"

TEST(offsets_are_equal_though_addresses_differ, ANY_MEMORY, .ranks = 3, .placement = "001",
     .paths = PATH_AUTO | PATH_LOSSY)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA, .mr_mode = FI_MR_VIRT_ADDR);
	struct op *bystander = RECEIVE(e, .ignore = UINT64_MAX);
	unsigned next = (job.rank + 1) % 3, ranks[3];
	struct fi_via_ops *via = extension(e);
	void *first, *block, *again, *direct;
	struct fi_via_heap *heap, *decoy = NULL;
	struct fi_via_npa npa;

	/* A mapping of another size might fill another gap, of which a GPU's driver leaves many. */
	if (job.rank == 1)
		CHECK_OK(via->heap_create(e->ep, &e->peers[1], 1, 8 * MIB, &decoy));
	CHECK_OK(via->heap_create(e->ep, e->peers, 3, 8 * MIB, &heap));
	if (decoy)
		CHECK_OK(via->heap_destroy(decoy));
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

enum heap_call {
	BARRIER_CALL,
	ALLOC_CALL,
	SHORT_GATHER,
	LONG_GATHER,
	FREE_CALL,
	DESTROY_CALL,
	CALLS
};

static int call_heap(struct fi_via_ops *via, struct fi_via_heap *heap, enum heap_call call,
		     void **block)
{
	static char mine[2 * EAGER_SIZE], all[RANKS_MAX * sizeof(mine)];

	switch (call) {
	case BARRIER_CALL:
		return via->heap_barrier(heap);
	case ALLOC_CALL:
		return via->heap_alloc(heap, 64, 0, block);
	case FREE_CALL:
		return via->heap_free(heap, *block);
	case DESTROY_CALL:
		return via->heap_destroy(heap);
	default:
		return via->heap_allgather(heap, mine, call == LONG_GATHER ? sizeof(mine) : 8, all);
	}
}

TEST(unequal_calls_are_refused_everywhere_and_change_nothing, .ranks = 5, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);
	struct fi_via_ops *via = extension(e);
	struct fi_via_heap *heap;
	void *first, *second;

	CHECK_OK(via->heap_create(e->ep, e->peers, job.ranks, MIB, &heap));
	CHECK_OK(via->heap_alloc(heap, 64, 0, &first));
	for (unsigned i = 0; i < CALLS * CALLS; i++) {
		unsigned odd = i / CALLS, usual = i % CALLS;
		void *block = first;

		note("call %u against %u", odd, usual);
		if (odd != usual)
			CHECK_EQ(call_heap(via, heap, job.rank == i % job.ranks ? odd : usual,
					   &block),
				 -FI_EINVAL);
	}
	CHECK_OK(via->heap_alloc(heap, 64, 0, &second));
	CHECK(second == (char *)first + 64);
	CHECK_OK(via->heap_destroy(heap));
}

/* Each digit of the list is a rank. */
static int create_among(struct endpoint *e, const char *list)
{
	fi_addr_t members[RANKS_MAX];
	struct fi_via_heap *heap;
	size_t count = 0;
	int error;

	for (; list[count]; count++)
		members[count] = e->peers[list[count] - '0'];
	error = extension(e)->heap_create(e->ep, members, count, 4096, &heap);
	return error ? error : extension(e)->heap_destroy(heap);
}

TEST(unequal_lists_of_members_are_refused_and_the_next_heap_is_made, .ranks = 4,
     .paths = PATH_EACH_KIND)
{
	/*
	 * A rank without a list makes no call. If `late` is set, a barrier follows the refusal, and
	 * the ranks in it call only after that. Otherwise each tries again at once.
	 */
	static const struct {
		const char *what, *lists[4], *right, *late;
	} rows[] = {
		{ "another order", { "012", "012", "021" }, "012", NULL },
		{ "four orders", { "0123", "1230", "2301", "3012" }, "0123", NULL },
		{ "another order, one late", { "0123", "0123", "1023", "0123" }, "0123", "3" },
		{ "one fewer of three", { "012", "01", "012" }, "012", NULL },
		{ "one fewer of four", { "0123", "0123", "123", "0123" }, "0123", NULL },
		{ "one fewer, who is late", { "0123", "0123", "012", "0123" }, "0123", "3" },
		{ "one more, who calls", { "012", "012", "0123", "0123" }, "0123", NULL },
		{ "another member, who calls", { "012", "013", "012", "013" }, "0123", NULL },
		{ "another member", { "012", "312", "012" }, "012", NULL },
		{ "one more, and all go on", { "01", "013" }, "0123", "" },
		{ "one more", { "012", "012", "0123" }, "012", NULL },
	};
	unsigned refusals = 0;
	struct endpoint *e;

	log_enable();
	e = ENDPOINT(.caps = FI_RMA);
	for (size_t i = 0; i < sizeof(rows) / sizeof(*rows); i++) {
		const char *list = rows[i].lists[job.rank];
		bool late = rows[i].late && strchr(rows[i].late, '0' + (int)job.rank);

		note("%s", rows[i].what);
		if (late)
			BARRIER();
		if (list) {
			CHECK_EQ(create_among(e, list), -FI_EINVAL);
			CHECK_EQ(log_count("unequal lists"), ++refusals);
		}
		if (rows[i].late && !late)
			BARRIER();
		if (strchr(rows[i].right, '0' + (int)job.rank))
			CHECK_OK(create_among(e, rows[i].right));
		BARRIER();
	}
}

TEST(members_that_are_making_other_heaps_are_waited_for, .ranks = 4, .paths = PATH_EACH_KIND)
{
	static const char *const lists[] = { "01", "012", "12", "3210", "03", "0123", "0123" };
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);

	for (size_t i = 0; i < 3 * sizeof(lists) / sizeof(*lists); i++) {
		const char *list = lists[i % (sizeof(lists) / sizeof(*lists))];

		if (strchr(list, '0' + (int)job.rank))
			CHECK_OK(create_among(e, list));
	}
}

TEST(a_member_that_dies_before_it_calls_fails_the_creation, .ranks = 4, .paths = PATH_SHM)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);

	CHECK_OK(create_among(e, "0123"));
	BARRIER();
	if (job.rank == 3)
		IDLE_UNTIL(false);
	if (job.rank == 0)
		rank_kill(3);
	CHECK(create_among(e, "0123") < 0);
	CHECK_OK(create_among(e, "012"));
}

/* In each round one more rank dies, and the survivors stay, so that nobody is freed by an exit. */
TEST(every_survivor_gets_out_of_a_heap_whose_member_dies, .ranks = 7, .paths = PATH_EACH_KIND,
     .seconds = 120)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);
	struct fi_via_ops *via = extension(e);
	atomic_uint *calls = job.board;

	for (unsigned victim = job.ranks - 1; victim >= 2; victim--) {
		struct fi_via_heap *heap;
		void *block = NULL;

		/* Rank 0 is no member, and ends the victim wherever it is. */
		if (job.rank == 0) {
			IDLE_UNTIL(calls[victim] >= 5 + victim);
			rank_kill(victim);
		} else {
			CHECK_OK(via->heap_create(e->ep, e->peers + 1, victim, MIB, &heap));
			for (unsigned i = 0; !call_heap(via, heap, i % DESTROY_CALL, &block); i++)
				calls[victim] += job.rank == victim;
			CHECK(via->heap_barrier(heap) < 0);
			CHECK(via->heap_destroy(heap) < 0);
		}
		BARRIER();
	}
}

/* Returns whether the next rank's heap could be mapped. */
static bool use_a_heap(struct endpoint *e, size_t size)
{
	struct fi_via_ops *via = extension(e);
	struct fi_via_heap *heap;
	struct fi_via_npa npa;
	char *block, *last;
	void *direct;

	CHECK_OK(via->heap_create(e->ep, e->peers, 2, size, &heap));
	CHECK_OK(via->heap_alloc(heap, size, 0, (void **)&block));
	last = block + size - 8;
	CHECK(!*block && !*last);
	*block = 1;
	CHECK_OK(via->heap_barrier(heap));
	CHECK_OK(via->heap_pointer(heap, last, !job.rank, &direct));
	CHECK_OK(via->heap_translate(heap, last, !job.rank, &npa));
	AWAIT(e,
	      WRITE(e, .address = npa.addr, .key = npa.key, .buffer = patterned(8, 1), .size = 8));
	CHECK_OK(via->heap_barrier(heap));
	CHECK_PATTERN(last, 8, 1);
	CHECK_OK(via->heap_destroy(heap));
	return direct;
}

TEST(a_file_size_limit_stops_no_heap_or_segment, .paths = PATH_RELIABLE)
{
	struct endpoint *e;
	struct fid_mr *mr;
	void *memory;

	CHECK_OK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ 256 * MIB, 256 * MIB }));
	e = ENDPOINT(.caps = FI_RMA);
	for (size_t i = 0; i < 20; i++)
		CHECK_EQ(use_a_heap(e, (1 + i % 3) * 64 * MIB), job.path == PATH_SHM);
	CHECK(!use_a_heap(e, 512 * MIB));
	for (size_t i = 0; i < 100; i++) {
		CHECK_OK(extension(e)->segment_create(e->domain, 4 * MIB, &memory, &mr));
		CHECK_EQ((*(char *)memory)++, 0);
		CHECK_OK(fi_close(&mr->fid));
	}
	e = ENDPOINT();
	pass_round(e, 8, 0);
	CHECK_EQ(stats_of(e).local_peers, job.path == PATH_SHM);
}

static void *create_and_close_segments(void *endpoint)
{
	struct endpoint *e = endpoint;
	struct fid_mr *mr;
	void *memory;

	while (!*(atomic_bool *)job.board) {
		CHECK_OK(extension(e)->segment_create(e->domain, 4096, &memory, &mr));
		CHECK_OK(fi_close(&mr->fid));
	}
	return NULL;
}

/* Allocates nothing, since it runs in the child of a threaded process. */
static bool shares_with_parent(void)
{
	static char maps[1 << 20];
	int file = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
	char *end = maps, *rest = maps;

	for (ssize_t got; (got = read(file, end, maps + sizeof(maps) - 1 - end)) > 0;)
		end += got;
	for (const char *line; (line = strsep(&rest, "\n"));)
		if (strstr(line, " rw-s ") && strstr(line, "memfd:via"))
			return true;
	return end == maps;
}

TEST(a_child_forked_while_a_thread_makes_segments_shares_none, .ranks = 1, .paths = PATH_SHM,
     .seconds = 120)
{
	struct endpoint *e = DOMAIN(.caps = FI_RMA, .threading = FI_THREAD_SAFE);
	pthread_t thread;
	int status = 0;

	CHECK_OK(pthread_create(&thread, NULL, create_and_close_segments, e));
	for (unsigned i = 0; i < rounds(200, 20000) && !status; i++) {
		pid_t child = fork();

		if (!child)
			_exit(shares_with_parent());
		CHECK_EQ(waitpid(child, &status, 0), child);
	}
	*(atomic_bool *)job.board = true;
	CHECK_OK(pthread_join(thread, NULL));
	CHECK_EQ(status, 0);
}

TEST(a_handle_leads_to_its_segment_and_to_nothing_else, ANY_MEMORY, .paths = PATH_EACH_KIND)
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
