/* SPDX-License-Identifier: BSD-2-Clause */
/* Triggered operations and deferred work. */
#include <rdma/fi_trigger.h>
#include <sys/mman.h>

#include "harness/observe.h"

TEST(triggers_fire_by_threshold_and_then_by_submission, .paths = PATH_RELIABLE)
{
	static const size_t thresholds[] = { 5, 2, 5, 1, 9 }, order[] = { 99, 3, 1, 0, 2, 99 };
	struct endpoint *e = ENDPOINT(.caps = FI_TRIGGER, .selective = FI_TRANSMIT);
	struct fi_triggered_context contexts[COUNT(thresholds)];
	struct fid_cntr *counter = counter_open(e);
	struct fid_ep *alias = e->ep;

	CHECK_OK(fi_ep_alias(e->ep, &alias, FI_TRANSMIT | FI_TRIGGER));
	own(e, &alias->fid);
	for (size_t i = 0; i < COUNT(thresholds); i++) {
		contexts[i] = (struct fi_triggered_context){ FI_TRIGGER_THRESHOLD,
							     { { counter, thresholds[i] } } };
		CHECK_OK(fi_tsend(alias, NULL, 0, NULL, e->partner, i, &contexts[i]));
	}
	SEND(e, .call = CALL_INJECT, .tag = 99);
	CHECK_OK(fi_cntr_add(counter, 8));
	SEND(e, .call = CALL_INJECT, .tag = 99);
	for (size_t i = 0; i < COUNT(order); i++)
		CHECK_EQ(AWAIT(e, RECEIVE(e, .ignore = UINT64_MAX))->entry.tag, order[i]);
}

static int queue(struct endpoint *e, struct fi_deferred_work *work)
{
	return fi_control(&e->domain->fid, FI_QUEUE_WORK, work);
}

/* A write, an atomic, a read, a send and an addition, each started by the one before it. */
TEST(a_chain_of_deferred_work_runs_by_itself, ANY_MEMORY, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA | FI_ATOMIC | FI_TRIGGER, .counters = FI_WRITE,
				      .progress = FI_PROGRESS_AUTO, .threading = FI_THREAD_SAFE);
	struct fid_cntr *steps = counter_open(e), *end = counter_open(e);
	uint64_t *forty = word_new(40), *two = word_new(2), *carried = word_new(0),
		 *received = word_new(0);
	struct fi_rma_iov target = { 0, 8, 0 };
	struct iovec iov[] = { { forty, 8 }, { carried, 8 }, { received, 8 } };
	struct fi_op_rma write = { e->ep,
				   { &iov[0], NULL, 1, e->partner, &target, 1, NULL, 0 },
				   0 };
	struct fi_op_rma read = { e->ep, { &iov[1], NULL, 1, e->partner, &target, 1, NULL, 0 }, 0 };
	struct fi_op_msg send = { e->ep, { &iov[1], NULL, 1, e->partner, NULL, 0 }, 0 };
	struct fi_op_msg receive = { e->ep, { &iov[2], NULL, 1, FI_ADDR_UNSPEC, NULL, 0 }, 0 };
	struct fi_op_atomic add = { e->ep,
				    { &(struct fi_ioc){ two, 1 }, NULL, 1, e->partner,
				      &(struct fi_rma_ioc){ 0, 1, 0 }, 1, FI_UINT64, FI_SUM, NULL,
				      0 },
				    0 };
	struct fi_op_cntr finish = { end, 10 };
	struct fi_deferred_work work[] = {
		{ { { 0 } }, 0, steps, end, FI_OP_RECV, { .msg = &receive } },
		{ { { 0 } }, 1, steps, steps, FI_OP_WRITE, { .rma = &write } },
		{ { { 0 } }, 2, steps, steps, FI_OP_ATOMIC, { .atomic = &add } },
		{ { { 0 } }, 3, steps, steps, FI_OP_READ, { .rma = &read } },
		{ { { 0 } }, 4, steps, steps, FI_OP_SEND, { .msg = &send } },
		{ { { 0 } }, 5, steps, NULL, FI_OP_CNTR_ADD, { .cntr = &finish } },
		{ { { 0 } }, 5, steps, NULL, FI_OP_CNTR_SET, { .cntr = &finish } },
	};

	region_open(e, word_new(0), 8, 0);
	for (size_t i = 0; i < COUNT(work); i++)
		CHECK_OK(queue(e, &work[i]));
	CHECK_OK(fi_control(&e->domain->fid, FI_CANCEL_WORK, &work[6]));
	CHECK_EQ(fi_control(&e->domain->fid, FI_CANCEL_WORK, &work[6]), -FI_ENOENT);
	BARRIER();
	CHECK_OK(fi_cntr_adderr(steps, 1));
	IDLE_UNTIL(word_load(received) == 42);
	AWAIT_COUNT(end, 11);
	CHECK_EQ(fi_cntr_read(e->counters[WRITES]), 0);
	CHECK_EQ(e->events_added, 0);
	BARRIER();
}

TEST(a_triggered_operation_can_be_cancelled_but_not_flushed, .ranks = 1, .paths = PATH_SHM)
{
	struct endpoint *e = ENDPOINT(.caps = FI_TRIGGER);
	struct fid_cntr *counter = counter_open(e), *other = counter_open(e);
	struct fi_deferred_work work = {
		{ { 0 } },	1,
		other,		NULL,
		FI_OP_CNTR_ADD, { .cntr = &(struct fi_op_cntr){ counter, 1 } }
	};
	struct op *ops[4];

	for (size_t i = 0; i < COUNT(ops); i++) {
		ops[i] = op_new();
		memcpy(&ops[i]->context,
		       &(struct fi_triggered_context){ FI_TRIGGER_THRESHOLD, { { counter, 1 } } },
		       sizeof(struct fi_triggered_context));
		CHECK_OK(try_post(e, REQUEST(i % 2 ? VERB_SEND : VERB_RECEIVE, .op = ops[i],
					     .flags = FI_TRIGGER)));
	}
	CHECK_OK(queue(e, &work));
	CHECK_OK(fi_control(&e->domain->fid, FI_FLUSH_WORK, counter));
	for (size_t i = 0; i < 2; i++) {
		CHECK_OK(fi_cancel(&e->ep->fid, ops[i]));
		AWAIT_ERROR(e, ops[i], FI_ECANCELED);
	}
	CHECK_OK(fi_cntr_add(other, 1));
	AWAIT(e, ops[2]);
	AWAIT(e, ops[3]);
}

TEST(a_completion_counter_may_close_before_its_work_ends, .ranks = 1, .paths = PATH_SHM)
{
	struct endpoint *e = ENDPOINT(.caps = FI_TRIGGER);
	struct fid_cntr *start = counter_open(e), *closed = counter_open(e), *successor;
	struct op *op = op_new();
	struct fi_op_msg receive = { e->ep,
				     { NULL, NULL, 0, FI_ADDR_UNSPEC, op, 0 },
				     FI_COMPLETION };
	struct fi_deferred_work work = { { { 0 } }, 0,		start,
					 closed,    FI_OP_RECV, { .msg = &receive } };

	CHECK_OK(queue(e, &work));
	close_early(e, &closed->fid);
	successor = counter_open(e);
	SEND(e, .call = CALL_INJECT, .untagged = true);
	AWAIT(e, op);
	CHECK_EQ(fi_cntr_read(successor), 0);
}

/* The addition makes the counter due again while its triggers are firing. */
TEST(a_triggered_peek_fires_once, .ranks = 1, .paths = PATH_SHM | PATH_UDP)
{
	struct endpoint *e = ENDPOINT(.caps = FI_TRIGGER);
	struct fid_cntr *counter = counter_open(e);
	struct fi_op_cntr add = { counter, 1 };
	struct fi_deferred_work work = { { { 0 } },	  1, counter, NULL, FI_OP_CNTR_ADD,
					 { .cntr = &add } };
	struct op *peeks[2];

	AWAIT(e, SEND(e, .tag = 1, .flags = FI_DELIVERY_COMPLETE));
	CHECK_OK(queue(e, &work));
	for (size_t i = 0; i < COUNT(peeks); i++) {
		peeks[i] = op_new();
		memcpy(&peeks[i]->context,
		       &(struct fi_triggered_context){ FI_TRIGGER_THRESHOLD, { { counter, 1 } } },
		       sizeof(struct fi_triggered_context));
		CHECK_OK(try_post(e, REQUEST(VERB_RECEIVE, .op = peeks[i], .tag = i,
					     .flags = FI_PEEK | FI_TRIGGER)));
	}
	CHECK_OK(fi_cntr_add(counter, 1));
	AWAIT_ERROR(e, peeks[0], FI_ENOMSG);
	AWAIT(e, peeks[1]);
	AWAIT(e, RECEIVE(e, .tag = 1));
	AWAIT_COUNT(counter, 2);
}

/* The values beyond the operand's length lie in memory that cannot be read. */
TEST(a_triggered_inject_keeps_only_the_values_that_it_compares, .ranks = 1, .paths = PATH_SHM)
{
	struct endpoint *e = ENDPOINT(.caps = FI_TRIGGER | FI_ATOMIC);
	struct fid_cntr *counter = counter_open(e);
	uint64_t target = 5, expected = 5, wanted = 7, fetched = 0;
	void *surplus = fresh_mapping(MIB);
	struct fi_ioc operand = { &wanted, 1 }, result = { &fetched, 1 };
	struct fi_ioc compare[] = { { &expected, 1 }, { surplus, 500 } };
	struct op *op = op_new();
	struct fi_msg_atomic message = { .msg_iov = &operand,
					 .iov_count = 1,
					 .addr = e->partner,
					 .rma_iov = &(struct fi_rma_ioc){ 0, 1, 1 },
					 .rma_iov_count = 1,
					 .datatype = FI_UINT64,
					 .op = FI_CSWAP,
					 .context = &op->context };

	region_open(e, &target, sizeof(target), 1);
	CHECK_OK(mprotect(surplus, MIB, PROT_NONE));
	memcpy(&op->context,
	       &(struct fi_triggered_context){ FI_TRIGGER_THRESHOLD, { { counter, 1 } } },
	       sizeof(struct fi_triggered_context));
	CHECK_OK(fi_compare_atomicmsg(e->ep, &message, compare, NULL, COUNT(compare), &result, NULL,
				      1, FI_TRIGGER | FI_INJECT | FI_COMPLETION));
	expected = wanted = 0;
	CHECK_OK(fi_cntr_add(counter, 1));
	AWAIT(e, op);
	CHECK_EQ(fetched, 5);
	CHECK_EQ(target, 7);
}
