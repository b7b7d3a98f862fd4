/* SPDX-License-Identifier: BSD-2-Clause */
/* Every collective, with group sizes that are and are not powers of two. */
#include <rdma/fi_collective.h>

#include "harness/observe.h"

struct group {
	struct endpoint *e;
	fi_addr_t address;
	unsigned size;
};

static struct fid_av_set *set_of_first(struct endpoint *e, unsigned count)
{
	struct fi_av_set_attr attr = { .start_addr = 0, .end_addr = count - 1, .stride = 1 };
	struct fid_av_set *set;

	CHECK_OK(fi_av_set(e->av, &attr, &set, NULL));
	own(e, &set->fid);
	return set;
}

static struct group join(struct endpoint *e, struct fid_eq *eq, unsigned size)
{
	struct fi_eq_entry entry;
	struct fid_mc *mc;

	CHECK_OK(fi_join_collective(e->ep, FI_ADDR_NOTAVAIL, set_of_first(e, size), 0, &mc, e));
	own(e, &mc->fid);
	eq_await(eq, FI_JOIN_COMPLETE, &entry, sizeof(entry));
	CHECK(entry.fid == &mc->fid && entry.context == e);
	return (struct group){ e, fi_mc_addr(mc), size };
}

static uint32_t value(unsigned rank, size_t i)
{
	return rank * 1000003 + i;
}

static uint32_t sum(unsigned size, size_t i)
{
	return size * (size - 1) / 2 * 1000003 + size * i;
}

static void try_all(struct group g, size_t count, unsigned root)
{
	uint32_t *in = allocate(g.size * count * 4), *out = allocate(g.size * count * 4);
	struct endpoint *e = g.e;
	size_t all = g.size * count, own = job.rank * count;
	bool is_root = job.rank == root;
	struct op *op;

#define RUN(call, ...)                                                                             \
	note(#call " of %zu among %u", count, g.size);                                             \
	CHECK_OK(call(e->ep, in, count, NULL, out, NULL, g.address, __VA_ARGS__, 0,                \
		      op = op_new()));                                                             \
	AWAIT(e, op);
#define EXPECT(length, wanted)                                                                     \
	for (size_t i = 0; i < (length); i++)                                                      \
		CHECK_EQ(out[i], wanted);
	for (size_t i = 0; i < all; i++)
		in[i] = value(job.rank, i);
	RUN(fi_allreduce, FI_UINT32, FI_SUM) EXPECT(count, sum(g.size, i));
	RUN(fi_allgather, FI_UINT32) EXPECT(all, value(i / count, i % count));
	RUN(fi_alltoall, FI_UINT32) EXPECT(all, value(i / count, own + i % count));
	RUN(fi_reduce_scatter, FI_UINT32, FI_SUM) EXPECT(count, sum(g.size, own + i));
	RUN(fi_reduce, root, FI_UINT32, FI_MAX) EXPECT(is_root ? count : 0, value(g.size - 1, i));
	RUN(fi_scatter, root, FI_UINT32) EXPECT(count, value(root, own + i));
	RUN(fi_gather, root, FI_UINT32) EXPECT(is_root ? all : 0, value(i / count, i % count));
	memcpy(out, in, count * 4);
	CHECK_OK(fi_broadcast(e->ep, out, count, NULL, g.address, root, FI_UINT32, 0,
			      op = op_new()));
	AWAIT(e, op);
	EXPECT(count, value(root, i));
}

TEST(all_nine_in_groups_of_every_size, .ranks = 7, .paths = PATH_EACH_KIND)
{
	struct fid_eq *eq;
	struct endpoint *e = endpoint_with_eq(DOMAIN(.caps = FI_COLLECTIVE), &eq);
	atomic_uint *entered = job.board;

	for (unsigned size = job.rank + 1; size <= job.ranks; size++) {
		struct group g = join(e, eq, size);
		struct op *op = op_new();

		try_all(g, 3, size / 2);
		try_all(g, 20000, size - 1);
		entered[size]++;
		CHECK_OK(fi_barrier(e->ep, g.address, op));
		AWAIT(e, op);
		CHECK_EQ(entered[size], size);
	}
}

TEST(sets_combine_and_serve_without_a_join, .ranks = 3, .paths = PATH_SHM)
{
	struct endpoint *e = ENDPOINT(.caps = FI_COLLECTIVE);
	struct fid_av_set *set = set_of_first(e, 3), *two = set_of_first(e, 2);
	unsigned order[3];
	struct op *op = op_new();
	fi_addr_t address;

	CHECK_OK(fi_av_set_diff(set, two));
	CHECK_OK(fi_av_set_remove(two, 0));
	CHECK_OK(fi_av_set_union(set, two));
	CHECK_OK(fi_av_set_insert(set, 0));
	CHECK_OK(fi_av_set_intersect(set, set_of_first(e, 3)));
	CHECK_OK(fi_av_set_addr(set, &address));
	CHECK_OK(fi_allgather(e->ep, &job.rank, 1, NULL, order, NULL, address, FI_UINT32, 0, op));
	AWAIT(e, op);
	CHECK(order[0] == 2 && order[1] == 1 && order[2] == 0);
}

TEST(a_dead_member_fails_the_collective_for_all, .ranks = 5, .paths = PATH_RELIABLE)
{
	struct fid_eq *eq;
	struct endpoint *e = endpoint_with_eq(DOMAIN(.caps = FI_COLLECTIVE), &eq);
	struct group g = join(e, eq, 5);
	struct op *op = op_new();
	uint64_t number = 1;

	BARRIER();
	if (job.rank == 3)
		IDLE_UNTIL(false);
	CHECK_OK(fi_allreduce(e->ep, &number, 1, NULL, &number, NULL, g.address, FI_UINT64, FI_SUM,
			      0, op));
	if (job.rank == 0)
		rank_kill(3);
	CHECK(FINISH(e, op) != 0);
}

TEST(a_member_may_be_known_under_another_of_its_addresses, .paths = PATH_SHM, .own_network = true)
{
	struct endpoint *e =
		LONE_ENDPOINT(.caps = FI_COLLECTIVE, .service = job.rank ? "4701" : "4700");
	struct op *op = op_new();
	fi_addr_t group;

	CHECK_EQ(fi_av_insertsym(e->av, "127.0.0.1", 1, "4700", 2, e->peers, 0, NULL), 2);
	CHECK_OK(fi_av_set_addr(set_of_first(e, 2), &group));
	e->partner = e->peers[!job.rank];
	BARRIER();
	if (job.rank == 0)
		send_pattern(e, 8, 1);
	else
		receive_pattern(e, 8, 1);
	/* The root sends, so the other member's first step is to wait for it. */
	for (unsigned rank = 2; rank--;) {
		if (job.rank == rank)
			CHECK_OK(fi_broadcast(e->ep, allocate(8), 1, NULL, group, e->peers[0],
					      FI_UINT64, 0, op));
		BARRIER();
	}
	AWAIT(e, op);
}

TEST(a_join_that_never_ends_can_be_closed, .paths = PATH_SHM)
{
	struct fid_eq *eq;
	struct endpoint *e = endpoint_with_eq(DOMAIN(.caps = FI_COLLECTIVE), &eq);
	struct fid_mc *mc;

	if (job.rank == 1)
		return;
	CHECK_OK(fi_join_collective(e->ep, FI_ADDR_NOTAVAIL, set_of_first(e, 2), 0, &mc, e));
	CHECK_EQ(fi_barrier2(e->ep, fi_mc_addr(mc), FI_TRIGGER, NULL), -FI_EBADFLAGS);
	CHECK_OK(fi_close(&mc->fid));
}

TEST(a_query_tells_what_can_be_reduced, .ranks = 1, .paths = PATH_SHM)
{
	struct fi_collective_attr attr = { .op = FI_SUM, .datatype = FI_DOUBLE };
	struct fid_domain *domain = DOMAIN(.caps = FI_COLLECTIVE)->domain;

	CHECK_OK(fi_query_collective(domain, FI_ALLREDUCE, &attr, 0));
	CHECK(attr.datatype_attr.size == sizeof(double) && attr.max_members >= 1000);
	attr.op = FI_BXOR;
	CHECK(fi_query_collective(domain, FI_ALLREDUCE, &attr, 0) < 0);
	CHECK_OK(fi_query_collective(domain, FI_BARRIER, &attr, 0));
}
