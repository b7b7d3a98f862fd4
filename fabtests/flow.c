/* SPDX-License-Identifier: BSD-2-Clause */
/* Flow control: a full receiver stays within its bounds, and still gets what it waits for. */
#include "harness/observe.h"

/* With the limit below: what a peer's credit adds to it. */
enum { BYTES_MAX = 3 << 20, LAST = 1 << 30 };

static const struct limit {
	const char *name;
	size_t size;
	unsigned count; /* far beyond the limit */
	enum call call;
} limits[] = {
	{ "injected", 4000, 2000, CALL_INJECT },
	{ "sent", EAGER_SIZE, 300, CALL_PLAIN },
	{ "short_injected", 8, 14000, CALL_INJECT },
	{ "many_sent", 500, 14000, CALL_PLAIN },
};

static void check_bounds(struct endpoint *e)
{
	CHECK_LE(stats_of(e).unexpected_bytes, BYTES_MAX);
}

/* Message i has the tag i, and begins at byte i % 256 of one pattern. */
static struct op **flood(struct endpoint *e, const struct limit *limit, unsigned rank)
{
	struct op **ops = allocate(limit->count * sizeof(*ops));
	char *data = patterned(limit->size + 256, 1);

	for (unsigned i = 0; i < limit->count; i++)
		ops[i] = SEND(e, .call = limit->call, .peer = &e->peers[rank], .tag = i,
			      .buffer = data + i % 256, .size = limit->size);
	return ops;
}

static void take_flood(struct endpoint *e, const struct limit *limit, unsigned rank)
{
	enum { BATCH = 100 };
	char *data = patterned(limit->size + 256, 1), *buffer = blank(BATCH * limit->size);
	struct op *ops[BATCH] = { 0 };

	for (unsigned first = 0; first < limit->count; first += BATCH) {
		for (unsigned i = 0; i < BATCH; i++)
			ops[i] = RECEIVE(e, .op = ops[i], .peer = &e->peers[rank],
					 .size = limit->size, .ignore = LAST - 1,
					 .buffer = buffer + i * limit->size);
		for (unsigned i = 0; i < BATCH; i++) {
			CHECK_EQ(AWAIT(e, ops[i])->entry.tag, first + i);
			CHECK(!memcmp(buffer + i * limit->size, data + (first + i) % 256,
				      limit->size));
		}
	}
}

static void await_flood(struct endpoint *e, const struct limit *limit, struct op **ops)
{
	for (unsigned i = 0; i < limit->count; i++)
		AWAIT(e, ops[i]);
}

static struct endpoint *limited_endpoint(void)
{
	setting("UNEXPECTED_DATA", "1M");
	return ENDPOINT(.caps = FI_DIRECTED_RECV);
}

TEST(a_later_message_passes_those_beyond_the_limit, ROWS(limits), .ranks = 3,
     .paths = PATH_EACH_KIND, .seconds = 120)
{
	const struct limit *limit = job.row;
	struct endpoint *e = limited_endpoint();
	struct op **ops;

	if (job.rank) {
		ops = flood(e, limit, 0);
		SEND(e, .call = CALL_INJECT, .peer = &e->peers[0], .tag = LAST);
		await_flood(e, limit, ops);
		return;
	}
	AWAIT(e, RECEIVE(e, .tag = LAST, .peer = &e->peers[2]));
	AWAIT(e, RECEIVE(e, .tag = LAST));
	check_bounds(e);
	take_flood(e, limit, 2);
	take_flood(e, limit, 1);
}

TEST(both_sides_may_send_all_before_they_receive, ROWS(limits), .paths = PATH_RELIABLE,
     .seconds = 120)
{
	const struct limit *limit = job.row;
	struct endpoint *e = limited_endpoint();
	struct op **ops = flood(e, limit, !job.rank);

	check_bounds(e);
	take_flood(e, limit, !job.rank);
	await_flood(e, limit, ops);
}

TEST(peeks_and_claims_find_messages_beyond_the_limit, .paths = PATH_RELIABLE, .seconds = 120)
{
	const struct limit *limit = &limits[3];
	struct endpoint *e = limited_endpoint();
	char *buffer = blank(300);
	struct op **ops, *op;

	if (job.rank == 1) {
		ops = flood(e, limit, 0);
		for (size_t size = 100; size <= 300; size += 100)
			SEND(e, .call = CALL_INJECT, .buffer = patterned(size, size), .size = size,
			     .tag = LAST);
		await_flood(e, limit, ops);
		return;
	}
	op = peek_until_found(e, LAST, FI_CLAIM);
	CHECK_EQ(op->entry.len, 100);
	CHECK_EQ(peek_until_found(e, LAST, 0)->entry.len, 200);
	CHECK_EQ(AWAIT(e, RECEIVE(e, .buffer = buffer, .size = 300, .tag = LAST))->entry.len, 200);
	CHECK_EQ(peek_until_found(e, LAST, FI_DISCARD)->entry.len, 300);
	check_bounds(e);
	AWAIT(e,
	      RECEIVE(e, .op = op, .flags = FI_CLAIM, .buffer = buffer, .size = 100, .tag = LAST));
	CHECK_PATTERN(buffer, 100, 100);
	take_flood(e, limit, 1);
	CHECK_EQ(stats_of(e).unexpected_messages, 0);
}

/* Message i has the tag i / RUN % TAGS and the data i. Most wait with the sender when asked for. */
TEST(messages_beyond_the_limit_match_in_order, .paths = PATH_EACH_KIND, .slow_on = PATH_AUTO,
     .seconds = 120)
{
	enum { TAGS = 8, RUN = 500, ALL = 3 * TAGS * RUN, BATCH = 60 };
	struct endpoint *e = limited_endpoint();
	uint64_t *wanted = allocate(ALL * sizeof(*wanted)), seed = job.seed;
	struct op **ops = allocate(ALL * sizeof(*ops));
	char *body = allocate(limits[3].size);
	bool *taken = allocate(ALL);

	for (unsigned i = 0; job.rank == 1 && i < ALL; i++)
		ops[i] = SEND(e, .call = CALL_DATA, .tag = i / RUN % TAGS, .data = i,
			      .buffer = body, .size = limits[3].size);
	for (unsigned i = 0; job.rank == 0 && i < ALL; i++) {
		uint64_t ignore = random_next(&seed) % 4 ? 0 : 3, tag;
		unsigned at = random_next(&seed) % ALL;

		while (taken[at])
			at = (at + 1) % ALL;
		tag = at / RUN % TAGS;
		while (taken[wanted[i]] || (wanted[i] / RUN % TAGS ^ tag) & ~ignore)
			wanted[i]++;
		taken[wanted[i]] = true;
		ops[i] = RECEIVE(e, .tag = tag, .ignore = ignore, .buffer = body,
				 .size = limits[3].size);
		progress(e);
		if (i >= BATCH)
			AWAIT(e, ops[i - BATCH]);
	}
	for (unsigned i = 0; i < ALL; i++)
		CHECK_EQ(AWAIT(e, ops[i])->entry.data, wanted[i]);
}

/* A pause only ends the flood early on a slow machine; with no bound, the count is exceeded. */
static uint64_t post_until_refused(struct endpoint *e, const struct request *request, uint64_t most)
{
	uint64_t count = 0;

	for (uint64_t last_ms = now_ms(); now_ms() - last_ms < 400 || !count;) {
		if (request->buffer)
			*(uint64_t *)request->buffer = count;
		if (!try_post(e, request)) {
			CHECK_LE(++count, most);
			last_ms = now_ms();
		}
	}
	return count;
}

TEST(a_flood_that_nobody_waits_for_is_held_back_and_not_lost, ROWS(limits), .paths = PATH_EACH_KIND)
{
	const struct limit *limit = job.row;
	size_t size = limit->size < SHORT_SIZE ? limit->size : SHORT_SIZE;
	uint64_t *buffer = allocate(size), posted = 0;
	struct op *op = op_new();
	struct endpoint *e;

	setting("MESSAGE_MEMORY", "1M");
	e = limited_endpoint();
	if (job.rank == 0)
		posted = post_until_refused(
			e, REQUEST(VERB_SEND, .call = CALL_INJECT, .buffer = buffer, .size = size),
			size > 500 ? 2000
			: size > 8 ? 20000
				   : 200000);
	BARRIER();
	check_bounds(e);
	posted = broadcast(0, posted);
	for (uint64_t count = 0; count < posted + 2000; count++) {
		*buffer = job.rank == 0 ? count : UINT64_MAX;
		if (job.rank == 1)
			AWAIT(e, RECEIVE(e, .op = op, .buffer = buffer, .size = size));
		else if (count >= posted)
			SEND(e, .call = CALL_INJECT, .buffer = buffer, .size = size);
		CHECK_EQ(*buffer, count);
	}
}

TEST(a_short_unexpected_message_takes_under_100_bytes_which_come_back, .paths = PATH_SHM)
{
	enum { MESSAGES = 500000 };
	struct endpoint *e = ENDPOINT(.caps = FI_DIRECTED_RECV);
	struct op *op = op_new();
	uint64_t word = 0;
	size_t before;

	pass_round(e, 8, 0);
	before = resident_bytes();
	BARRIER();
	for (unsigned i = 0; job.rank == 1 && i <= MESSAGES; i++)
		POST(e, fi_tinjectdata(e->ep, &word, 8, 7, e->partner, i == MESSAGES ? LAST : 1));
	if (job.rank == 1)
		return;
	WAIT_UNTIL(stats_of(e).unexpected_messages > MESSAGES);
	AWAIT(e, RECEIVE(e, .op = op, .buffer = &word, .size = 8, .tag = LAST));
	CHECK_MEMORY(resident_bytes() - before, 100 * MESSAGES);
	for (unsigned i = 0; i < MESSAGES; i++)
		AWAIT(e, RECEIVE(e, .op = op, .buffer = &word, .size = 8, .tag = 1));
	for (unsigned i = 0; i < 100 && resident_bytes() > before + 4 * MIB; i++)
		attend_ms(50);
	CHECK_MEMORY(resident_bytes(), before + 4 * MIB);
}

static const struct blockage {
	const char *name;
	size_t size;
	unsigned teller;
} blockages[] = { { "by_its_copies", SHORT_SIZE, 0 }, { "by_the_receiver", 8, 1 } };

TEST(a_sender_that_stays_blocked_names_the_setting, ROWS(blockages), .paths = PATH_SHM)
{
	const struct blockage *blockage = job.row;
	char *data = allocate(blockage->size);
	atomic_bool *told = job.board;
	struct endpoint *e;

	log_enable();
	setting("MESSAGE_MEMORY", "1M");
	e = limited_endpoint();
	while (!*told) {
		if (job.rank == 0)
			for (unsigned i = 0; i < 1000; i++)
				fi_tinject(e->ep, data, blockage->size, e->partner, 1);
		attend_ms(10);
		if (job.rank == blockage->teller && log_count("raise FI_VIA_MESSAGE_MEMORY"))
			*told = true;
	}
	/* Every inject would fail if the sender polled after the receiver had closed. */
	IDLE_BARRIER();
	endpoint_close(e);
}

TEST(closing_a_flooded_endpoint_frees_its_shared_receive_context, .ranks = 3,
     .paths = PATH_RELIABLE)
{
	struct fid_ep *shared, *eps[2] = { 0 };
	struct name *names = job.board;
	uint64_t word = 0, posted = 0;
	struct endpoint *e;

	setting("UNEXPECTED_DATA", "100K");
	setting("MESSAGE_MEMORY", "100K");
	e = job.rank ? LONE_ENDPOINT() : DOMAIN();
	if (job.rank == 0) {
		CHECK_OK(fi_srx_context(e->domain, e->info->rx_attr, &shared, NULL));
		own(e, &shared->fid);
	}
	for (unsigned i = 0; job.rank == 0 && i < 2; i++) {
		CHECK_OK(fi_endpoint(e->domain, e->info, &eps[i], NULL));
		own(e, &eps[i]->fid);
		CHECK_OK(fi_ep_bind(eps[i], &e->av->fid, 0));
		CHECK_OK(fi_ep_bind(eps[i], &shared->fid, 0));
		endpoint_bind(e, eps[i], FI_TRANSMIT | FI_RECV);
		CHECK_OK(fi_enable(eps[i]));
		names[i] = name_of(&eps[i]->fid);
	}
	BARRIER();
	if (job.rank)
		e->partner = address_insert(e, &names[job.rank - 1]);
	for (unsigned rank = 1; rank < 3; rank++) {
		if (job.rank == rank)
			posted = post_until_refused(
				e,
				REQUEST(VERB_SEND, .call = CALL_INJECT, .buffer = &word, .size = 8),
				200000);
		BARRIER();
	}
	posted = broadcast(2, posted);
	if (job.rank == 0)
		close_early(e, &eps[0]->fid);
	/* Rank 1 gets an error for each of its messages that the closed endpoint had not taken. */
	for (bool more = job.rank == 1; more;) {
		more = stats_of(e).pending_operations;
		more |= progress(e) > 0;
		while (e->events_taken != e->events_added)
			CHECK_EQ(AWAIT_EVENT(e)->error, FI_ECONNRESET);
	}
	if (job.rank == 2)
		SEND(e, .call = CALL_INJECT, .buffer = &posted, .size = 8);
	for (uint64_t i = 0; job.rank == 0 && i <= posted; i++) {
		AWAIT(e, RECEIVE(e, .ep = shared, .buffer = &word, .size = 8));
		CHECK_EQ(word, i);
	}
}

static const struct source {
	const char *name;
	enum verb verb;
} sources[] = { { "remote_data", VERB_WRITE }, { "multi_receive", VERB_SEND } };

TEST(a_peer_cannot_fill_a_completion_queue_without_end, ROWS(sources), .paths = PATH_EACH_KIND)
{
	enum verb verb = ((const struct source *)job.row)->verb;
	struct fi_cq_tagged_entry entry;
	uint64_t posted = 0;
	struct endpoint *e;

	setting("UNEXPECTED_COUNT", "20000");
	e = ENDPOINT(.caps = FI_RMA | FI_MULTI_RECV, .unattended = true);
	region_open(e, allocate(8), 8, 0);
	RECEIVE(e, .untagged = true, .flags = FI_MULTI_RECV, .buffer = allocate(MIB), .size = MIB);
	BARRIER();
	if (job.rank == 0)
		posted = post_until_refused(
			e, REQUEST(verb, .untagged = true, .call = CALL_INJECT_DATA, .data = 7),
			/* Beside the queue's limit: writes that await an answer, or a full path. */
			verb == VERB_WRITE ? 60000 : 20000 + 4 * MIB / 24);
	posted = broadcast(0, posted);
	for (uint64_t i = 0; job.rank == 1 && i < posted; i++) {
		IDLE_UNTIL(fi_cq_read(e->cq, &entry, 1) == 1);
		CHECK_EQ(entry.data, 7);
	}
}

TEST(datagram_peers_make_room_for_new_ones, .ranks = 1, .paths = PATH_UDP)
{
	enum { PEERS_MAX = 4 };
	fi_addr_t addresses[3 * PEERS_MAX];
	struct endpoint *e;

	setting("MAX_PEERS", "4");
	e = LONE_ENDPOINT(.type = FI_EP_DGRAM);
	CHECK_EQ(fi_av_insertsym(e->av, host_address(1), 1, "5000", COUNT(addresses), addresses, 0,
				 NULL),
		 COUNT(addresses));
	for (unsigned i = 0; i < 2 * COUNT(addresses); i++)
		AWAIT(e, SEND(e, .peer = &addresses[i % COUNT(addresses)]));
	CHECK_EQ(stats_of(e).remote_peers, PEERS_MAX);
	CHECK_OK(fi_av_remove(e->av, addresses, COUNT(addresses), 0));
	CHECK_EQ(stats_of(e).remote_peers, 0);
}
