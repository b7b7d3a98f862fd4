/* SPDX-License-Identifier: BSD-2-Clause */
/* A counter of reads and writes advances in the order of posting, as Intel MPI takes for granted.
 */
#include "harness/observe.h"

enum { SLOW = 1, QUICK = 2, SIZE = 256 * KIB, NO_KEY = 9 };

static const struct access {
	const char *name;
	size_t size;
	const char *adopt;
} accesses[] = { { "short", 8, NULL }, { "long", SIZE, NULL }, { "direct", 8, "on" } };

/* One counter for reads and writes. Only the quick rank's region may be mapped by its peers. */
static struct endpoint *counted_endpoint(struct fid_cntr **counter)
{
	struct endpoint *e;

	setting("ADOPT", job.rank == QUICK ? ((const struct access *)job.row)->adopt : NULL);
	e = DOMAIN(.caps = FI_RMA | FI_ATOMIC);
	*counter = counter_open(e);
	CHECK_OK(fi_endpoint(e->domain, e->info, &e->ep, NULL));
	own(e, &e->ep->fid);
	endpoint_bind(e, e->ep, FI_TRANSMIT | FI_RECV);
	CHECK_OK(fi_ep_bind(e->ep, &e->av->fid, 0));
	CHECK_OK(fi_ep_bind(e->ep, &(*counter)->fid, FI_READ | FI_WRITE));
	CHECK_OK(fi_enable(e->ep));
	e->name = name_of(&e->ep->fid);
	endpoint_introduce(e);
	region_open(e, fresh_mapping(SIZE), SIZE, 0);
	BARRIER();
	for (unsigned rank = SLOW; job.rank == 0 && rank <= QUICK; rank++)
		AWAIT(e, READ(e, .buffer = blank(8), .size = 8, .peer = &e->peers[rank]));
	IDLE_BARRIER();
	CHECK_OK(fi_cntr_set(*counter, 0));
	return e;
}

TEST(no_access_is_counted_before_an_earlier_one, ROWS(accesses), .ranks = 3, .paths = PATH_RELIABLE)
{
	size_t size = ((const struct access *)job.row)->size;
	struct fid_cntr *counter;
	struct endpoint *e = counted_endpoint(&counter);
	const fi_addr_t *quick = &e->peers[QUICK];
	struct op *slow;

	if (job.rank != 0)
		return;
	rank_stop(SLOW);
	AWAIT(e, WRITE(e, .buffer = zeroed(size), .size = size, .peer = quick));
	slow = READ(e, .buffer = blank(size), .size = size, .peer = &e->peers[SLOW]);
	AWAIT(e, READ(e, .buffer = blank(size), .size = size, .peer = quick));
	AWAIT_ERROR(e, WRITE(e, .key = NO_KEY, .peer = quick), FI_ENOKEY);
	AWAIT(e, ATOMIC(e, .buffer = word_new(1), .size = 1, .datatype = FI_UINT64,
			.operation = FI_SUM, .peer = quick));
	CHECK_EQ(fi_cntr_read(counter), 1);
	CHECK_EQ(fi_cntr_readerr(counter), 1);
	rank_continue(SLOW);
	AWAIT(e, slow);
	CHECK_EQ(fi_cntr_read(counter), 4);
}

TEST(an_access_that_fails_lets_later_ones_be_counted, ROWS(accesses), .ranks = 3,
     .paths = PATH_RELIABLE)
{
	size_t size = ((const struct access *)job.row)->size;
	struct fid_cntr *counter;
	struct endpoint *e = counted_endpoint(&counter);
	struct op *slow;

	if (job.rank != 0)
		return;
	rank_stop(SLOW);
	slow = READ(e, .buffer = blank(size), .size = size, .key = NO_KEY, .peer = &e->peers[SLOW]);
	AWAIT(e, READ(e, .buffer = blank(size), .size = size, .peer = &e->peers[QUICK]));
	CHECK_EQ(fi_cntr_read(counter), 0);
	rank_continue(SLOW);
	AWAIT_ERROR(e, slow, FI_ENOKEY);
	CHECK_EQ(fi_cntr_read(counter), 1);
	CHECK_EQ(fi_cntr_readerr(counter), 1);
}
