/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory, descriptors and peers stay within their stated bounds. */
#include <netinet/in.h>
#include <sys/resource.h>

#include "harness/observe.h"

static void be_an_ordinary_user(void)
{
	CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }));
	drop_privileges();
}

TEST(an_endpoint_and_its_addresses_are_small, .ranks = 1, .paths = PATH_SHM)
{
	enum { ADDRESSES = 100000 };
	struct endpoint *e = DOMAIN();
	size_t before = resident_bytes();

	endpoint_enable(e);
	CHECK_MEMORY(resident_bytes() - before, 4 * MIB);
	before = resident_bytes();
	for (uint32_t i = 0; i < ADDRESSES; i++) {
		struct sockaddr_in address = {
			AF_INET, htons(1), { htonl(0x0a000000 + i) }, { 0 }
		};

		CHECK_EQ(fi_av_insert(e->av, &address, 1, NULL, 0, NULL), 1);
	}
	CHECK_MEMORY(resident_bytes() - before, 128 * ADDRESSES);
}

TEST(injected_atomics_are_throttled, .paths = PATH_RELIABLE)
{
	struct endpoint *e = ENDPOINT(.caps = FI_ATOMIC, .counters = FI_WRITE);
	uint64_t sum = 0, one = 1, count = 0;

	region_open(e, &sum, 8, 0);
	pass_round(e, 8, 0);
	if (job.rank == 0) {
		rank_stop(1);
		while (!fi_inject_atomic(e->ep, &one, 1, e->partner, 0, 0, FI_UINT64, FI_SUM))
			CHECK_LE(++count, 5000);
		rank_continue(1);
		for (; count < rounds(200000, 10000000); count++)
			POST(e,
			     fi_inject_atomic(e->ep, &one, 1, e->partner, 0, 0, FI_UINT64, FI_SUM));
		AWAIT_COUNT(e->counters[WRITES], count);
	}
	BARRIER();
	count = broadcast(0, count);
	CHECK_EQ(sum, job.rank ? count : 0);
}

static struct fid_ep *another_endpoint(struct endpoint *e)
{
	struct fid_ep *ep;

	CHECK_OK(fi_endpoint(e->domain, e->info, &ep, NULL));
	CHECK_OK(fi_ep_bind(ep, &e->av->fid, 0));
	endpoint_bind(e, ep, FI_TRANSMIT | FI_RECV);
	CHECK_OK(fi_enable(ep));
	return ep;
}

static void visit_and_vanish(void *server)
{
	struct endpoint *e = LONE_ENDPOINT();

	e->partner = address_insert(e, server);
	AWAIT(e, SEND(e, .flags = FI_DELIVERY_COMPLETE));
	_exit(0);
}

TEST(short_lived_clients_leave_nothing_behind, .paths = PATH_SHM | PATH_UDP, .seconds = 120)
{
	const unsigned clients = rounds(400, 10000);
	size_t memory = 0, descriptors = 0, mappings = 0;
	struct op *op = op_new();
	struct endpoint *e;

	be_an_ordinary_user();
	impatient_rank(1, "2");
	e = ENDPOINT();
	pass_round(e, 8, 1);
	for (unsigned i = 0; i < clients; i++) {
		if (job.rank == 1 && i == 0) {
			memory = resident_bytes();
			descriptors = open_descriptors();
			mappings = shared_mappings().count;
		}
		if (job.rank == 1) {
			AWAIT(e, RECEIVE(e, .op = op));
		} else if (i % 2) {
			child_join(child_start(visit_and_vanish, &e->names[1]));
		} else {
			struct fid_ep *ep = another_endpoint(e);

			SEND(e, .ep = ep, .call = CALL_INJECT);
			CHECK_OK(fi_close(&ep->fid));
		}
	}
	if (job.rank == 0)
		return;
	WAIT_UNTIL(stats_of(e).local_peers + stats_of(e).remote_peers <= 2);
	WAIT_UNTIL(open_descriptors() <= descriptors && shared_mappings().count <= mappings);
	CHECK_MEMORY(resident_bytes(), memory + 8 * MIB);
}

TEST(hundreds_of_local_endpoints_talk, .ranks = 4, .paths = PATH_SHM, .seconds = 240)
{
	const unsigned each = rounds(75, 150), all = 4 * each, reached = rounds(4, all);
	struct fid_ep **eps = allocate(each * sizeof(*eps));
	struct name *names = job.board;
	struct endpoint *e;

	be_an_ordinary_user();
	e = DOMAIN(.counters = FI_RECV, .selective = FI_RECV);
	for (unsigned i = 0; i < each; i++) {
		eps[i] = another_endpoint(e);
		own(e, &eps[i]->fid);
		names[job.rank * each + i] = name_of(&eps[i]->fid);
		/* The first endpoint hears from all, and the others from as many as there is time
		 * for. */
		for (unsigned j = 0; j < reached + (job.rank + i ? 0 : all); j++)
			RECEIVE(e, .ep = eps[i]);
	}
	BARRIER();
	for (unsigned i = 0; i < all; i++)
		address_insert(e, &names[i]);
	for (unsigned i = 0; i < each; i++) {
		SEND(e, .ep = eps[i], .call = CALL_INJECT, .peer = &(fi_addr_t){ 0 });
		for (unsigned j = 0; j < reached; j++)
			SEND(e, .ep = eps[i], .call = CALL_INJECT,
			     .peer = &(fi_addr_t){ (job.rank * each + i + j * 77) % all });
	}
	AWAIT_COUNT(e->counters[RECEIVED], each * reached + (job.rank ? 0 : all));
}

TEST(hundreds_of_senders_need_no_tuning, .ranks = 4, .paths = PATH_AUTO, .seconds = 120)
{
	enum { EACH = 86, FILES = 160 };
	char *data = patterned(MIB, 1);
	struct fid_ep *eps[EACH] = { 0 };
	struct op *ops[3 * EACH] = { 0 };
	struct endpoint *e;
	size_t descriptors;

	be_an_ordinary_user();
	if (job.rank == 0)
		CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ FILES, FILES }));
	e = ENDPOINT();
	descriptors = open_descriptors();
	for (unsigned i = 0; job.rank && i < EACH; i++) {
		eps[i] = another_endpoint(e);
		own(e, &eps[i]->fid);
	}
	for (unsigned i = 0; job.rank && i < EACH; i++)
		ops[i] = SEND(e, .ep = eps[i], .peer = &e->peers[0], .buffer = data, .size = MIB);
	BARRIER();
	for (unsigned i = 0; job.rank == 0 && i < 3 * EACH; i++)
		ops[i] = RECEIVE(e, .buffer = data, .size = MIB);
	for (unsigned i = 0; i < (job.rank ? EACH : 3 * EACH); i++)
		AWAIT(e, ops[i]);
	CHECK_PATTERN(data, MIB, 1);
	/* Streams may take a quarter of the limit, beside their listener and its epoll set. */
	if (job.rank == 0)
		CHECK_LE(open_descriptors(), descriptors + 2 + FILES / 4);
}

TEST(the_limit_on_peers_is_a_clear_refusal, .ranks = 3, .paths = PATH_RELIABLE)
{
	struct endpoint *e;

	setting("MAX_PEERS", job.rank ? NULL : "1");
	e = ENDPOINT();
	if (job.rank == 1)
		AWAIT(e, SEND(e, .peer = &e->peers[0]));
	BARRIER();
	if (job.rank == 2)
		CHECK(strstr(AWAIT_ERROR(e, SEND(e), FI_ECONNREFUSED)->reason, "no more peers"));
	if (job.rank == 0)
		CHECK_EQ(fi_tinject(e->ep, NULL, 0, e->peers[2], 0), -FI_ENOSPC);
}

static void leave_messages(void *server)
{
	struct endpoint *e = LONE_ENDPOINT();
	char *data = allocate(EAGER_SIZE);

	e->partner = address_insert(e, server);
	for (unsigned i = 0; i < 3; i++)
		AWAIT(e, SEND(e, .buffer = data, .size = EAGER_SIZE));
	endpoint_close(e);
}

/* Each stays within the credit that it starts with. */
TEST(short_lived_peers_do_not_together_exceed_the_limits, .paths = PATH_SHM | PATH_UDP)
{
	enum { CLIENTS = 12 };
	char *buffer = allocate(EAGER_SIZE);
	pid_t clients[CLIENTS];
	struct endpoint *e;

	setting("UNEXPECTED_DATA", "256K");
	setting("MESSAGE_MEMORY", "256K");
	e = ENDPOINT();
	if (job.rank == 1) {
		for (unsigned i = 0; i < CLIENTS; i++)
			clients[i] = child_start(leave_messages, &e->names[0]);
		for (unsigned i = 0; i < CLIENTS; i++)
			child_join(clients[i]);
		return;
	}
	WAIT_UNTIL(stats_of(e).unexpected_bytes >= 512 * KIB);
	attend_ms(300);
	for (unsigned i = 0; i < 3 * CLIENTS; i++) {
		CHECK_LE(stats_of(e).unexpected_bytes, 512 * KIB + EAGER_SIZE);
		AWAIT(e, RECEIVE(e, .buffer = buffer, .size = EAGER_SIZE));
	}
}
