/* SPDX-License-Identifier: BSD-2-Clause */
/* Every collective, with group sizes that are and are not powers of two. */
#include <rdma/fi_collective.h>
#include <rdma/fi_ext_via.h>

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
	size_t all = g.size * count, own = job.rank * count;
	uint32_t *in, *out = zeroed(all * 4), *values = allocate(all * 4);
	struct endpoint *e = g.e;
	bool is_root = job.rank == root;
	struct op *op;

#define RUN(call, ...)                                                                             \
	note(#call " of %zu among %u", count, g.size);                                             \
	CHECK_OK(call(e->ep, in, count, NULL, out, NULL, g.address, __VA_ARGS__, 0,                \
		      op = op_new()));                                                             \
	AWAIT(e, op);
#define EXPECT(length, wanted)                                                                     \
	data_copy(values, out, all * 4);                                                           \
	for (size_t i = 0; i < (length); i++)                                                      \
		CHECK_EQ(values[i], wanted);
	for (size_t i = 0; i < all; i++)
		values[i] = value(job.rank, i);
	in = copy_of(values, all * 4);
	RUN(fi_allreduce, FI_UINT32, FI_SUM) EXPECT(count, sum(g.size, i));
	RUN(fi_allgather, FI_UINT32) EXPECT(all, value(i / count, i % count));
	RUN(fi_alltoall, FI_UINT32) EXPECT(all, value(i / count, own + i % count));
	RUN(fi_reduce_scatter, FI_UINT32, FI_SUM) EXPECT(count, sum(g.size, own + i));
	RUN(fi_reduce, root, FI_UINT32, FI_MAX) EXPECT(is_root ? count : 0, value(g.size - 1, i));
	RUN(fi_scatter, root, FI_UINT32) EXPECT(count, value(root, own + i));
	RUN(fi_gather, root, FI_UINT32) EXPECT(is_root ? all : 0, value(i / count, i % count));
	data_copy(out, in, count * 4);
	CHECK_OK(fi_broadcast(e->ep, out, count, NULL, g.address, root, FI_UINT32, 0,
			      op = op_new()));
	AWAIT(e, op);
	EXPECT(count, value(root, i));
}

TEST(all_nine_in_groups_of_every_size, ANY_MEMORY, .ranks = 7, .paths = PATH_EACH_KIND)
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

static struct group join_all(void)
{
	struct fid_eq *eq;
	struct endpoint *e = endpoint_with_eq(DOMAIN(.caps = FI_COLLECTIVE), &eq);

	return join(e, eq, job.ranks);
}

/* Around each change of method: in lines, staged whole, in shares, and in several pieces. */
static void try_every_method(void)
{
	static const size_t counts[] = { 1, 12, 13, 300, 2049, 70001 };
	struct group g = join_all();

	for (unsigned i = 0; i < COUNT(counts); i++)
		try_all(g, counts[i], i * 3 % g.size);
}

TEST(two_members_on_one_host_use_every_method, .paths = PATH_SHM)
{
	try_every_method();
}

TEST(many_members_on_one_host_form_a_tree, .ranks = 10, .paths = PATH_SHM)
{
	try_every_method();
}

TEST(one_member_speaks_for_each_host, .ranks = 6, .placement = "010201", .paths = PATH_AUTO)
{
	try_every_method();
}

TEST(hosts_with_equal_runs_of_ranks_gather_through_speakers, .ranks = 6, .placement = "001122",
     .paths = PATH_AUTO)
{
	try_every_method();
}

/* Sums of these depend on their order, and a minimum of the two zeroes on its operands' order. */
static void compare_bits_in_place_and_not(void)
{
	struct group g = join_all();
	struct op *op;

	for (size_t count = 2; count < 300000; count *= 19) {
		for (enum fi_op how = FI_MIN; how <= FI_SUM; how += FI_SUM - FI_MIN) {
			size_t size = count * sizeof(double);
			double *in = allocate(size), *out = allocate(size);
			uint64_t digest = 0, digests[RANKS_MAX], word;

			for (size_t i = 0; i < count; i++)
				in[i] = (i + job.rank) % 2 ? -0.0 : 0.0;
			for (size_t i = 0; how == FI_SUM && i < count; i++)
				in[i] = 1.0 / (value(job.rank, i) % 997 + 3);
			for (unsigned in_place = 0; in_place < 2; in_place++) {
				CHECK_OK(fi_allreduce(g.e->ep, in, count, NULL, in_place ? in : out,
						      NULL, g.address, FI_DOUBLE, how, 0,
						      op = op_new()));
				AWAIT(g.e, op);
			}
			for (size_t i = 0; i < count; i++) {
				memcpy(&word, &out[i], sizeof(word));
				digest = digest * 31 + word + (word >> 63);
			}
			CHECK(!memcmp((void *)in, (void *)out, size));
			allgather(&digest, sizeof(digest), digests);
			CHECK_EQ(digest, digests[0]);
		}
	}
}

TEST(all_get_the_same_bits_in_place_and_not, .ranks = 5, .placement = "00120",
     .paths = PATH_RELIABLE)
{
	compare_bits_in_place_and_not();
}

TEST(two_members_get_the_same_bits_in_place_and_not, .paths = PATH_SHM)
{
	compare_bits_in_place_and_not();
}

/* In the order of the ranks, the first two would be lost in the third, and the sum would be 2. */
TEST(long_sums_on_one_host_are_added_in_pairs, .ranks = 6, .paths = PATH_SHM)
{
	static const double terms[] = { 1, 1, 0x1p100, -0x1p100, 1, 1 };
	struct group g = join_all();

	for (size_t count = 7; count < 50000; count *= 9) {
		double *sums = allocate(count * sizeof(*sums));
		struct op *op = op_new();

		for (size_t i = 0; i < count; i++)
			sums[i] = terms[job.rank];
		CHECK_OK(fi_allreduce(g.e->ep, sums, count, NULL, sums, NULL, g.address, FI_DOUBLE,
				      FI_SUM, 0, op));
		AWAIT(g.e, op);
		for (size_t i = 0; i < count; i++)
			CHECK_EQ((uint64_t)sums[i], 4);
	}
}

TEST(the_last_member_to_call_may_end_at_once, .paths = PATH_SHM)
{
	struct group g = join_all();
	struct fi_cq_tagged_entry entry;

	for (uint64_t turn = 0; turn < 100; turn++) {
		bool is_last = turn % 2 == job.rank;
		struct op *op = is_last ? NULL : op_new();
		uint64_t sum = turn + job.rank;

		if (is_last)
			BARRIER();
		CHECK_EQ(fi_allreduce(g.e->ep, &sum, 1, NULL, &sum, NULL, g.address, FI_UINT64,
				      FI_SUM, FI_VIA_AT_ONCE, op),
			 is_last);
		if (is_last) {
			CHECK_EQ(fi_cq_read(g.e->cq, &entry, 1), -FI_EAGAIN);
		} else {
			BARRIER();
			AWAIT(g.e, op);
		}
		CHECK_EQ(sum, 2 * turn + 1);
		BARRIER();
	}
}

TEST(a_call_that_fails_at_once_has_its_error_entry, .paths = PATH_SHM)
{
	struct group g = join_all();
	struct op *op = op_new();
	uint64_t words[2] = { 0 };

	if (job.rank)
		BARRIER();
	CHECK_OK(fi_allreduce(g.e->ep, words, 1 + job.rank, NULL, words, NULL, g.address, FI_UINT64,
			      FI_SUM, FI_VIA_AT_ONCE, op));
	if (!job.rank)
		BARRIER();
	CHECK_EQ(FINISH(g.e, op), FI_EINVAL);
}

TEST(a_reduce_and_an_allgather_work_in_place, .ranks = 4, .placement = "0010",
     .paths = PATH_RELIABLE)
{
	struct group g = join_all();
	struct op *op;

	for (size_t count = 1; count < 100000; count *= 40) {
		uint32_t *all = allocate(4 * count * g.size), *own = all + job.rank * count;

		for (size_t i = 0; i < count; i++)
			own[i] = value(job.rank, i);
		CHECK_OK(fi_allgather(g.e->ep, own, count, NULL, all, NULL, g.address, FI_UINT32, 0,
				      op = op_new()));
		AWAIT(g.e, op);
		for (size_t i = 0; i < count * g.size; i++)
			CHECK_EQ(all[i], value(i / count, i % count));
		CHECK_OK(fi_reduce(g.e->ep, own, count, NULL, job.rank == 3 ? own : NULL, NULL,
				   g.address, 3, FI_UINT32, FI_SUM, 0, op = op_new()));
		AWAIT(g.e, op);
		for (size_t i = 0; i < count; i++)
			CHECK_EQ(own[i], job.rank == 3 ? sum(g.size, i) : value(job.rank, i));
	}
}

TEST(local_members_send_no_messages, .ranks = 3, .paths = PATH_SHM)
{
	struct group g = join_all();
	uint32_t *words = zeroed(MIB);
	uint64_t sent;
	struct op *op;

	BARRIER();
	sent = stats_of(g.e).bytes_sent;
	CHECK_OK(fi_allreduce(g.e->ep, words, MIB / 4, NULL, words, NULL, g.address, FI_UINT32,
			      FI_SUM, 0, op = op_new()));
	AWAIT(g.e, op);
	CHECK_LE(stats_of(g.e).bytes_sent - sent, KIB);
}

TEST(a_root_that_runs_ahead_overwrites_nothing, .ranks = 3, .paths = PATH_SHM)
{
	enum { CALLS = 200 };
	struct group g = join_all();
	uint32_t words[CALLS] = { 0 };
	struct op *ops[CALLS];

	if (job.rank)
		BARRIER();
	for (unsigned i = 0; i < CALLS; i++) {
		words[i] = job.rank ? 0 : i;
		CHECK_OK(fi_broadcast(g.e->ep, &words[i], 1, NULL, g.address, 0, FI_UINT32, 0,
				      ops[i] = op_new()));
	}
	if (!job.rank)
		BARRIER();
	for (unsigned i = 0; i < CALLS; i++) {
		AWAIT(g.e, ops[i]);
		CHECK_EQ(words[i], i);
	}
}

/* There are more groups than an endpoint has stages. */
TEST(long_calls_of_many_groups_may_start_in_any_order, .paths = PATH_SHM)
{
	enum { GROUPS = 40, WORDS = 1000 };
	struct fid_eq *eq;
	struct endpoint *e = endpoint_with_eq(DOMAIN(.caps = FI_COLLECTIVE), &eq);
	uint32_t(*words)[WORDS] = allocate(GROUPS * sizeof(*words));
	struct group groups[GROUPS];
	struct op *ops[GROUPS];

	for (unsigned i = 0; i < GROUPS; i++)
		groups[i] = join(e, eq, 2);
	for (unsigned lap = 0; lap < 3; lap++) {
		for (unsigned i = 0; i < GROUPS; i++) {
			unsigned at = job.rank && lap != 1 ? GROUPS - 1 - i : i;

			for (unsigned j = 0; j < WORDS; j++)
				words[at][j] = value(job.rank, lap + at + j);
			CHECK_OK(fi_allreduce(e->ep, words[at], WORDS, NULL, words[at], NULL,
					      groups[at].address, FI_UINT32, FI_SUM, 0,
					      ops[at] = op_new()));
		}
		for (unsigned i = 0; i < GROUPS; i++) {
			AWAIT(e, ops[i]);
			for (unsigned j = 0; j < WORDS; j++)
				CHECK_EQ(words[i][j], sum(2, lap + i + j));
		}
	}
}

TEST(unequal_lengths_fail_and_the_group_goes_on, .ranks = 5, .placement = "01230",
     .paths = PATH_RELIABLE)
{
	static const size_t counts[][2] = {
		{ 1, 2 }, { 1, 100000 }, { 100000, 50000 }, { 100000, 1 }
	};
	struct group g = join_all();
	uint32_t *words = zeroed(400000);
	struct op *op;

	for (unsigned i = 0; i < COUNT(counts); i++) {
		CHECK_OK(fi_allreduce(g.e->ep, words, counts[i][job.rank == 1], NULL, words, NULL,
				      g.address, FI_UINT32, FI_SUM, 0, op = op_new()));
		CHECK(FINISH(g.e, op) != 0);
	}
	try_all(g, 3, 1);
}

/* The odd one is the root, an inner member and a leaf of the tree. */
TEST(a_broadcast_of_unequal_lengths_leaves_nobody_waiting, .ranks = 4, .paths = PATH_RELIABLE)
{
	struct group g = join_all();
	uint32_t *words = zeroed(400000);
	struct op *op;

	for (unsigned i = 0; i < 6; i++) {
		unsigned odd = i / 2 ? i / 2 + 1 : 0;
		int error;

		CHECK_OK(fi_broadcast(g.e->ep, words, (job.rank == odd) == i % 2 ? 1 : 100000, NULL,
				      g.address, 0, FI_UINT32, 0, op = op_new()));
		error = FINISH(g.e, op);
		CHECK(error || job.rank != (odd ? odd : 3));
	}
	try_all(g, 3, 1);
}

/* The other member comes while we spin, as we fall asleep, and long after. */
TEST(a_member_may_sleep_in_a_barrier, .paths = PATH_SHM)
{
	struct fid_eq *eq;
	struct endpoint *e =
		endpoint_with_eq(DOMAIN(.caps = FI_COLLECTIVE, .wait = FI_WAIT_UNSPEC), &eq);
	struct group g = join(e, eq, 2);
	struct fi_cq_tagged_entry entry;

	for (unsigned i = 0; i < 200; i++) {
		if (i % 2 == job.rank)
			usleep(i % 4 < 2 ? i : 3000);
		CHECK_OK(fi_barrier(e->ep, g.address, NULL));
		CHECK_EQ(fi_cq_sread(e->cq, &entry, 1, NULL, -1), 1);
	}
}

TEST(a_member_may_close_while_its_data_is_unread, .paths = PATH_SHM)
{
	struct fid_eq *eq;
	struct endpoint *e = endpoint_with_eq(DOMAIN(.caps = FI_COLLECTIVE), &eq);
	uint32_t word = job.rank ? 0 : 77;
	struct fi_eq_entry entry;
	struct op *op = op_new();
	struct fid_mc *mc;

	CHECK_OK(fi_join_collective(e->ep, FI_ADDR_NOTAVAIL, set_of_first(e, 2), 0, &mc, e));
	eq_await(eq, FI_JOIN_COMPLETE, &entry, sizeof(entry));
	if (job.rank)
		BARRIER();
	CHECK_OK(fi_broadcast(e->ep, &word, 1, NULL, fi_mc_addr(mc), 0, FI_UINT32, 0, op));
	AWAIT(e, op);
	CHECK_OK(fi_close(&mc->fid));
	if (!job.rank)
		BARRIER();
	CHECK_EQ(word, 77);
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

TEST(a_dead_member_fails_the_collective_for_all, ANY_MEMORY, .ranks = 5, .paths = PATH_RELIABLE)
{
	struct fid_eq *eq;
	struct endpoint *e = endpoint_with_eq(DOMAIN(.caps = FI_COLLECTIVE), &eq);
	struct group g = join(e, eq, 5);
	struct op *op = op_new();
	uint64_t *number = word_new(1);

	BARRIER();
	if (job.rank == 3)
		IDLE_UNTIL(false);
	CHECK_OK(fi_allreduce(e->ep, number, 1, NULL, number, NULL, g.address, FI_UINT64, FI_SUM, 0,
			      op));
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

/* Each rank has two of the four members, and the root sends to both of the other rank's. */
TEST(members_may_share_a_receive_context, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = DOMAIN(.caps = FI_COLLECTIVE);
	uint32_t in[4] = { 10, 11, 12, 13 }, out[2];
	unsigned ranks[2] = { job.rank, 3 - job.rank };
	struct fid_eq *eq = eq_open(e);
	struct name mine[2], all[2][2];
	struct fid_ep *shared, *eps[2];
	struct fi_eq_entry entry;
	struct fid_mc *mcs[2];

	CHECK_OK(fi_srx_context(e->domain, NULL, &shared, NULL));
	own(e, &shared->fid);
	e->info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	for (unsigned i = 0; i < 2; i++) {
		CHECK_OK(fi_endpoint(e->domain, e->info, &eps[i], NULL));
		own(e, &eps[i]->fid);
		CHECK_OK(fi_ep_bind(eps[i], &shared->fid, 0));
		CHECK_OK(fi_ep_bind(eps[i], &e->av->fid, 0));
		CHECK_OK(fi_ep_bind(eps[i], &eq->fid, 0));
		endpoint_bind(e, eps[i], FI_TRANSMIT | FI_RECV);
		CHECK_OK(fi_enable(eps[i]));
		mine[i] = name_of(&eps[i]->fid);
	}
	allgather(mine, sizeof(mine), all);
	for (unsigned rank = 0; rank < 4; rank++)
		address_insert(e, &all[rank == 1 || rank == 2][rank / 2]);
	for (unsigned i = 0; i < 2; i++) {
		CHECK_OK(fi_join_collective(eps[i], FI_ADDR_NOTAVAIL, set_of_first(e, 4), 0,
					    &mcs[i], e));
		own(e, &mcs[i]->fid);
	}
	for (unsigned i = 0; i < 2; i++)
		eq_await(eq, FI_JOIN_COMPLETE, &entry, sizeof(entry));
	for (unsigned first = 0; first < 2; first++) {
		struct op *ops[2] = { op_new(), op_new() };

		out[0] = out[1] = 0;
		for (unsigned i = first; i < first + 2; i++)
			CHECK_OK(fi_scatter(eps[i % 2], in, 1, NULL, &out[i % 2], NULL,
					    fi_mc_addr(mcs[i % 2]), 0, FI_UINT32, 0, ops[i % 2]));
		for (unsigned i = 0; i < 2; i++) {
			AWAIT(e, ops[i]);
			CHECK_EQ(out[i], in[ranks[i]]);
		}
	}
}
