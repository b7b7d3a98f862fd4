/* SPDX-License-Identifier: BSD-2-Clause */
/* Long sends on a stream, which wait for no receive and keep no copy of what the peer's kernel has.
 */
#include "harness/tcp.h"

/*
 * The stream is forced, since TCP resends to a receiver that gets no CPU, and via would then try
 * frames. A few more rounds give the sender its credit, and the answer to its ping.
 */
static struct endpoint *open_streaming(void)
{
	struct endpoint *e = open_without_trials();

	pass_bulk_until_streamed(e, "", 1);
	for (unsigned round = 0; round < 3; round++)
		pass_bulk(e);
	BARRIER();
	return e;
}

TEST(a_long_send_completes_before_its_receive_is_posted, .paths = PATH_AUTO)
{
	struct endpoint *e = open_streaming();
	char *out = patterned(MIB, 2);

	if (job.rank == 0) {
		AWAIT(e, SEND(e, .buffer = out, .size = MIB, .tag = 2));
		pattern_fill(out, MIB, 3);
	}
	BARRIER();
	if (job.rank == 1)
		receive_pattern(e, MIB, 2);
}

static const struct room {
	const char *name, *receive_buffer;
} rooms[] = {
	{ "all_in_the_receiver_s_kernel", "4096 4194304 4194304" },
	{ "part_in_the_receiver_s_kernel", "4096 262144 262144" },
};

/* The firewall answers the stopped side's next acknowledgement with a reset. */
TEST(a_long_send_to_a_stopped_peer_completes_and_outlives_a_reset, ROWS(rooms), .paths = PATH_AUTO,
     .own_network = true)
{
	char *out = patterned(MIB, 2);
	struct endpoint *e;

	log_enable();
	write_text("/proc/sys/net/ipv4/tcp_wmem", "4096 4194304 4194304");
	write_text("/proc/sys/net/ipv4/tcp_rmem", ((const struct room *)job.row)->receive_buffer);
	e = open_streaming();
	if (job.rank == 0) {
		unsigned breaks = log_count("no stream, as");

		rank_stop(1);
		AWAIT(e, SEND(e, .buffer = out, .size = MIB, .tag = 2));
		pattern_fill(out, MIB, 3);
		host_rule(0, "input", "tcp flags & rst == 0 reject with tcp reset");
		WAIT_UNTIL(log_count("no stream, as") > breaks);
		rank_continue(1);
	}
	BARRIER();
	if (job.rank == 1)
		receive_pattern(e, MIB, 2);
	pass_round(e, 8, 4);
	CHECK_EQ(stats_of(e).peers_lost, 0);
}

/* TCP acknowledges nothing here, so all of the long send must be copied before it completes. */
TEST(short_sends_by_frames_do_not_count_as_acknowledged_by_tcp, .paths = PATH_AUTO,
     .own_network = true)
{
	enum { SIZE = 100 << 10, NOTES = 8, NOTE_SIZE = 100 };
	struct endpoint *e = open_streaming();
	char *out = patterned(SIZE, 2);

	if (job.rank == 0) {
		struct op *op;

		switch_drop(0, "meta l4proto tcp");
		op = SEND(e, .buffer = out, .size = SIZE, .tag = 2);
		for (unsigned i = 0; i < NOTES; i++)
			SEND(e, .call = CALL_INJECT, .buffer = patterned(NOTE_SIZE, 3),
			     .size = NOTE_SIZE, .tag = 3);
		AWAIT(e, op);
		pattern_fill(out, SIZE, 4);
	} else {
		receive_pattern(e, SIZE, 2);
		for (unsigned i = 0; i < NOTES; i++)
			receive_pattern(e, NOTE_SIZE, 3);
	}
	BARRIER();
	CHECK_EQ(stats_of(e).peers_lost, 0);
}

static const struct fit {
	const char *name;
	size_t size;
} fits[] = {
	{ "whole", MIB },
	{ "cut_within_what_has_come", 10 * KIB },
	{ "cut_within_what_is_to_come", 900 * KIB },
};

TEST(a_long_unexpected_message_is_matched_in_mid_arrival, ROWS(fits), .paths = PATH_AUTO,
     .own_network = true)
{
	size_t size = ((const struct fit *)job.row)->size;
	struct endpoint *e = open_streaming();
	uint64_t before = stats_of(e).bytes_received;
	char *in = blank(size);
	struct op *op;

	if (job.rank == 1)
		host_rule(1, "input", "meta length > 500 quota over 400 kbytes drop");
	BARRIER();
	if (job.rank == 0) {
		send_pattern(e, MIB, 2);
		return;
	}
	WAIT_UNTIL(stats_of(e).bytes_received >= before + 100 * KIB);
	CHECK_EQ(stats_of(e).unexpected_messages, 1);
	op = RECEIVE(e, .buffer = in, .size = size, .tag = 2);
	progress(e);
	CHECK(!op->done);
	host_run(1, "nft flush ruleset");
	CHECK_EQ(FINISH(e, op), size < MIB ? FI_ETRUNC : 0);
	CHECK_EQ(op->overflow, MIB - size);
	CHECK_PATTERN(in, size, 2);
	CHECK_BLANK(in + size, BLANK_MARGIN);
}
