/* SPDX-License-Identifier: BSD-2-Clause */
/* The stream link: bulk takes TCP where it can, and frames carry on where it cannot. */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "harness/tcp.h"

enum { KEY = 7, LONG = 4 << 20 };
/* Statuses and short records still take frames. The data alone would take 2,900. */
enum { FEW_FRAMES = 500 };

static uint64_t frames_of(struct endpoint *e)
{
	struct fi_via_stats stats = stats_of(e);

	return stats.frames_sent + stats.frames_received;
}

/* Repeats an exchange until rank 0 has seen one pass without frames. */
static void until_streamed(struct endpoint *e, void (*exchange)(struct endpoint *e))
{
	uint64_t before;

	do {
		before = frames_of(e);
		exchange(e);
		BARRIER();
	} while (broadcast(0, frames_of(e) - before) > FEW_FRAMES);
}

/* Buffers are used again, since an exchange may be repeated many times. */
static void exchange_messages_of(struct endpoint *e, size_t size)
{
	static char out[LONG], in[LONG + BLANK_MARGIN];
	static uint64_t seed;
	struct op *ops[2 * LONG / (8 << 10)];
	size_t count = 0;

	pattern_fill(out, LONG, ++seed);
	for (size_t at = 0; at < LONG; at += size) {
		ops[count++] = RECEIVE(e, .buffer = in + at, .size = size, .tag = 1);
		ops[count++] = SEND(e, .buffer = out + at, .size = size, .tag = 1);
	}
	while (count)
		AWAIT(e, ops[--count]);
	CHECK_PATTERN(in, LONG, seed);
}

static void exchange_long(struct endpoint *e)
{
	exchange_messages_of(e, LONG);
}

static void exchange_middling(struct endpoint *e)
{
	exchange_messages_of(e, 8 * KIB);
}

static void write_and_read(struct endpoint *e)
{
	static char out[LONG], in[LONG];
	static uint64_t seed;

	pattern_fill(out, LONG, ++seed);
	AWAIT(e, WRITE(e, .buffer = out, .size = LONG, .key = KEY, .flags = FI_DELIVERY_COMPLETE));
	AWAIT(e, READ(e, .buffer = in, .size = LONG, .key = KEY));
	CHECK_PATTERN(in, LONG, seed);
}

static const struct variant {
	const char *name, *setting, *value;
} variants[] = {
	{ "unasked", "LINK", NULL },
	{ "forced", "LINK", " TCP" },
	{ "under_a_job_key", "JOB_KEY", OUR_KEY },
};

TEST(long_sends_writes_and_reads_take_a_stream, ROWS(variants), .paths = PATH_AUTO)
{
	const struct variant *variant = job.row;
	struct endpoint *e;

	setting(variant->setting, variant->value);
	e = ENDPOINT(.caps = FI_RMA);
	region_open(e, allocate(LONG), LONG, KEY);
	BARRIER();
	until_streamed(e, exchange_long);
	until_streamed(e, exchange_middling);
	until_streamed(e, write_and_read);
}

TEST(what_is_written_after_a_failure_never_arrives, .paths = PATH_AUTO, .own_network = true)
{
	enum { SIZE = 100 << 10 };
	char *region = blank(SIZE), *out = patterned(SIZE, 1);
	struct endpoint *e;
	uint64_t before;
	struct op *op;

	setting("LINK", "tcp");
	setting("PEER_TIMEOUT", job.rank ? "off" : "1");
	e = ENDPOINT(.caps = FI_RMA);
	region_open(e, region, SIZE, KEY);
	until_streamed(e, exchange_long);
	before = stats_of(e).bytes_received;
	BARRIER();
	if (job.rank == 0) {
		rank_stop(1);
		/* The whole write must be in rank 1's kernel before the network fails. */
		before = tcp_use("").bytes_acknowledged;
		op = WRITE(e, .buffer = out, .size = SIZE, .key = KEY);
		WAIT_UNTIL(tcp_use("").bytes_acknowledged >= before + SIZE);
		attend_ms(20);
		switch_drop(0, "meta l4proto { tcp, udp }");
		switch_drop(1, "meta l4proto { tcp, udp }");
		AWAIT_ERROR(e, op, FI_ETIMEDOUT);
		pattern_fill(out, SIZE, 2);
		rank_continue(1);
	} else {
		WAIT_UNTIL(stats_of(e).bytes_received >= before + SIZE);
		CHECK_PATTERN(region, SIZE, 1);
		switch_mend();
	}
}

static const struct firewall {
	const char *name, *verdict;
} firewalls[] = { { "dropped", "drop" }, { "reset", "reject with tcp reset" } };

static void raise_firewall(const char *match)
{
	char rule[128];

	snprintf(rule, sizeof(rule), "meta l4proto tcp %s %s", match,
		 ((const struct firewall *)job.row)->verdict);
	host_rule(1, "input", rule);
}

TEST(frames_carry_bulk_where_tcp_is, ROWS(firewalls), .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e;

	log_enable();
	if (job.rank == 1)
		raise_firewall("");
	BARRIER();
	e = ENDPOINT();
	for (unsigned i = 0; i < 3; i++)
		exchange_long(e);
	CHECK_EQ(log_count("a stream is open"), 0);
}

TEST(nothing_is_lost_or_repeated_when_a_stream_is, ROWS(firewalls), .paths = PATH_AUTO,
     .own_network = true)
{
	struct endpoint *e;

	log_enable();
	setting("LINK", "tcp");
	e = ENDPOINT(.caps = FI_RMA);
	region_open(e, allocate(LONG), LONG, KEY);
	until_streamed(e, exchange_long);
	if (job.rank == 1)
		raise_firewall("quota over 6 mbytes");
	BARRIER();
	write_and_read(e);
	exchange_middling(e);
	exchange_long(e);
	BARRIER();
	CHECK_LE(1, broadcast(0, log_count("no stream, as it")));
	AWAIT_ERROR(e, RECEIVE(e, .tag = 1, .flags = FI_PEEK), FI_ENOMSG);
}

TEST(a_region_that_closes_is_read_no_more, .paths = PATH_AUTO, .own_network = true)
{
	char *memory = fresh_mapping(LONG), *in = blank(LONG);
	struct endpoint *e;
	struct fid_mr *mr;
	struct op *op = NULL;
	uint64_t sent;

	setting("LINK", "tcp");
	e = ENDPOINT(.caps = FI_RMA);
	pattern_fill(memory, LONG, 1);
	mr = region_open(e, memory, LONG, KEY);
	until_streamed(e, exchange_long);
	sent = stats_of(e).bytes_sent;
	if (job.rank == 1)
		switch_drop(1, "meta l4proto tcp");
	BARRIER();
	if (job.rank == 0) {
		op = READ(e, .buffer = in, .size = LONG, .key = KEY);
	} else {
		WAIT_UNTIL(stats_of(e).bytes_sent >= sent + LONG);
		close_early(e, &mr->fid);
		CHECK_OK(munmap(memory, LONG));
	}
	if (op && !FINISH(e, op))
		CHECK_PATTERN(in, LONG, 1);
}

TEST(strangers_get_nothing_and_few_descriptors, .paths = PATH_AUTO)
{
	enum { STRANGERS = 90, CALLERS_MAX = 8 };
	struct endpoint *e = ENDPOINT();
	int fds[STRANGERS] = { 0 };
	size_t before;
	char byte;

	pass_round(e, 8, 0);
	before = open_descriptors();
	BARRIER();
	for (unsigned i = 0; i < STRANGERS && job.rank == 0; i++) {
		const size_t sizes[] = { 0, 1, 200 };

		fds[i] = socket(AF_INET, SOCK_STREAM, 0);
		CHECK_OK(connect(fds[i], (void *)e->names[1].bytes, sizeof(struct sockaddr_in)));
		CHECK_EQ(send(fds[i], patterned(200, i), sizes[i % 3], 0), sizes[i % 3]);
	}
	if (job.rank == 0)
		WAIT_UNTIL(recv(fds[STRANGERS - 1], &byte, 1, MSG_DONTWAIT) >= 0 ||
			   errno != EAGAIN);
	BARRIER();
	if (job.rank == 1) {
		progress(e);
		CHECK_LE(open_descriptors(), before + CALLERS_MAX + 2);
	}
	BARRIER();
	until_streamed(e, exchange_long);
	for (unsigned i = 0; i < STRANGERS && job.rank == 0; i++) {
		CHECK_LE(recv(fds[i], &byte, 1, MSG_DONTWAIT), 0);
		close(fds[i]);
	}
}

static const struct quota {
	const char *name, *setting, *value;
	unsigned streams;
} quotas[] = {
	{ "two_allowed", "MAX_STREAMS", "2", 2 },
	{ "none_allowed", "MAX_STREAMS", "Off", 0 },
	{ "udp_asked_for", "LINK", "udp", 0 },
	{ "raw_asked_for", "LINK", "raw", 0 },
};

TEST(streams_are_no_more_than_the_settings_allow, ROWS(quotas), .paths = PATH_AUTO)
{
	enum { PEERS = 6 };
	const struct quota *quota = job.row;
	struct endpoint *e[PEERS];

	setting(quota->setting, quota->value);
	for (unsigned i = 0; i < PEERS; i++)
		e[i] = ENDPOINT();
	for (unsigned round = 0;
	     round < 3 * PEERS || broadcast(0, tcp_use("").connections) < quota->streams / 2;
	     round++)
		pass_round(e[round % PEERS], 100 * KIB, round);
	BARRIER();
	attend_ms(20);
	CHECK_LE(tcp_use("").connections, quota->streams);
}

enum { CROWD = 1000, CROWD_RANKS = 4, CROWD_SIZE = 20 << 10 };

static void limit_descriptors(rlim_t count)
{
	struct rlimit limit;

	CHECK_OK(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = count;
	if (setrlimit(RLIMIT_NOFILE, &limit))
		skip("ulimit -Hn is below %ju", (uintmax_t)count);
}

/* Rank 0 stands for one rank of an all-to-all, and the others' endpoints for the rest of it. */
TEST(a_thousand_peers_exchange_bulk_within_1024_descriptors, .paths = PATH_AUTO,
     .slow_on = PATH_AUTO, .ranks = 1 + CROWD_RANKS, .placement = "01122", .seconds = 120)
{
	static struct endpoint *ends[CROWD];
	static struct op *ops[CROWD][2];
	static fi_addr_t peers[CROWD];
	unsigned count = job.rank ? CROWD / CROWD_RANKS : CROWD;
	unsigned first = job.rank ? (job.rank - 1) * count : 0;
	struct name *names = job.board;
	char *in = allocate((size_t)count * CROWD_SIZE),
	     *out = allocate((size_t)count * CROWD_SIZE);
	struct endpoint *e;

	limit_descriptors(job.rank ? 4096 : 1024);
	setting("MAX_STREAMS", "1000");
	e = ENDPOINT();
	for (unsigned i = 0; i < count && job.rank; i++) {
		ends[i] = endpoint_enable(domain_share(e));
		names[first + i] = ends[i]->name;
	}
	BARRIER();
	for (unsigned i = 0; i < count; i++) {
		ends[i] = job.rank ? ends[i] : e;
		peers[i] = address_insert(ends[i], job.rank ? &e->names[0] : &names[i]);
	}
	for (unsigned round = 0; round < 3; round++) {
		bool stalling = job.rank == 0 && round == 1;

		for (unsigned rank = 1; stalling && rank <= CROWD_RANKS; rank++)
			rank_stop(rank);
		for (size_t i = 0; i < count; i++) {
			uint64_t tag = round * CROWD + first + i;

			pattern_fill(out + i * CROWD_SIZE, CROWD_SIZE, tag);
			ops[i][0] = RECEIVE(ends[i], .buffer = in + i * CROWD_SIZE,
					    .size = CROWD_SIZE, .tag = tag);
			ops[i][1] = SEND(ends[i], .buffer = out + i * CROWD_SIZE,
					 .size = CROWD_SIZE, .tag = tag, .peer = &peers[i]);
		}
		if (stalling) {
			attend_ms(1000);
			CHECK_LE(open_descriptors(), 1024 / 2);
			for (unsigned rank = 1; rank <= CROWD_RANKS; rank++)
				rank_continue(rank);
		}
		for (size_t i = 0; i < count; i++) {
			AWAIT(ends[i], ops[i][0]);
			AWAIT(ends[i], ops[i][1]);
			CHECK_PATTERN(in + i * CROWD_SIZE, CROWD_SIZE, round * CROWD + first + i);
		}
		BARRIER();
	}
	if (job.rank == 0) {
		CHECK_LE(1, tcp_use("").connections);
		CHECK_LE(open_descriptors(), 1024 / 2);
		CHECK_EQ(stats_of(e).peers_lost, 0);
	}
	BARRIER();
}

TEST(an_idle_stream_closes_and_opens_again, .paths = PATH_AUTO)
{
	struct endpoint *e = ENDPOINT();

	until_streamed(e, exchange_long);
	while (tcp_use("").connections) {
		progress(e);
		sleep_ms(50);
	}
	until_streamed(e, exchange_long);
}

TEST(a_stream_keeps_to_the_port_range_and_its_lane, .paths = PATH_AUTO, .own_network = true)
{
	struct setup setup = { 0 };

	setting("LINK", "tcp");
	setting("PORT_RANGE", "5000-5007");
	setup.hints = hints_for(&setup);
	setup.hints->tx_attr->tclass = FI_TC_BULK_DATA;
	switch_drop(job.host, "tcp sport != 5000-5007 tcp dport != 5000-5007");
	switch_drop(job.host, "meta l4proto tcp ip dscp != cs1 meta length > 400");
	BARRIER();
	until_streamed(ENDPOINT(.hints = setup.hints), exchange_long);
}

TEST(a_job_key_hides_what_a_stream_carries, ROWS(variants), .paths = PATH_AUTO)
{
	static const char text[] = "attack at dawn";
	static char message[16 << 10], frame[70000];
	const struct variant *variant = job.row;
	struct endpoint *e;
	bool seen = false;
	int fd;

	setting(variant->setting, variant->value);
	e = ENDPOINT();
	until_streamed(e, exchange_long);
	fd = socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL));
	memcpy(message + 100, text, sizeof(text));
	BARRIER();
	AWAIT(e, job.rank ? RECEIVE(e, .buffer = message, .size = sizeof(message))
			  : SEND(e, .buffer = message, .size = sizeof(message)));
	BARRIER();
	for (ssize_t length; (length = recv(fd, frame, sizeof(frame), MSG_DONTWAIT)) > 0;)
		seen |= memmem(frame, length, text, strlen(text)) != NULL;
	close(fd);
	CHECK_EQ(seen, strcmp(variant->setting, "JOB_KEY") != 0);
}
