/* SPDX-License-Identifier: BSD-2-Clause */
/* A silent or lossy route: what via blames on the network, and what on a peer that is stopped. */
#include "harness/tcp.h"

/* A pause that was taken for a firewall would leave a tunnel, whose end is logged. */
TEST(a_pause_is_not_a_firewall_and_takes_few_descriptors, .paths = PATH_AUTO)
{
	enum { PEERS = 12, MAX_STREAMS = 2, URGENT_EXTRAS = 4 };
	struct endpoint *e[PEERS];
	struct op *ops[PEERS];
	unsigned most = 0;

	log_enable();
	setting("MAX_STREAMS", "2");
	for (unsigned i = 0; i < PEERS; i++)
		pass_round(e[i] = ENDPOINT(), 8, i);
	BARRIER();
	if (job.rank == 0) {
		rank_stop(1);
		for (unsigned i = 0; i < PEERS; i++)
			ops[i] = SEND(e[i], .tag = PEERS, .flags = FI_DELIVERY_COMPLETE);
		WAIT_UNTIL(tcp_use("").connections);
		for (unsigned look = 0; look < 50; look++) {
			unsigned connections = tcp_use("").connections;

			most = connections > most ? connections : most;
			attend_ms(20);
		}
		rank_continue(1);
		CHECK_LE(most, MAX_STREAMS + URGENT_EXTRAS);
		for (unsigned i = 0; i < PEERS; i++)
			AWAIT(e[i], ops[i]);
	}
	BARRIER();
	WAIT_UNTIL(!tcp_use("").connections);
	BARRIER();
	CHECK_EQ(log_count("UDP passes again"), 0);
}

/* The messages are too short to count as bulk, so only a tunnel can bring them by TCP. */
TEST(a_route_that_polices_udp_is_left, .paths = PATH_AUTO, .own_network = true)
{
	enum { BURST = 100, SIZE = 1000 };
	static char out[BURST][SIZE], in[BURST][SIZE];
	struct op *ops[BURST][2];
	struct endpoint *e;
	uint64_t seed = 0;

	switch_drop(job.host, "ether type 0x88b5");
	e = ENDPOINT();
	pass_round(e, 8, 0);
	host_rule(job.host, "input", "meta l4proto udp limit rate over 200 kbytes/second drop");
	do {
		pattern_fill(out, sizeof(out), ++seed);
		for (unsigned i = 0; i < BURST; i++) {
			ops[i][0] = RECEIVE(e, .buffer = in[i], .size = SIZE);
			ops[i][1] = SEND(e, .buffer = out[i], .size = SIZE);
		}
		for (unsigned i = 0; i < BURST; i++) {
			AWAIT(e, ops[i][0]);
			AWAIT(e, ops[i][1]);
		}
		CHECK_PATTERN(in, sizeof(in), seed);
	} while (!broadcast(0, tcp_use("").receiving) || !broadcast(1, tcp_use("").receiving));
	CHECK_EQ(stats_of(e).peers_lost, 0);
}

static const struct fate {
	const char *name;
	int error;
} fates[] = { { "until_it_goes_on", 0 }, { "until_its_host_dies", FI_ETIMEDOUT } };

TEST(a_stopped_process_outlasts_the_timeout, ROWS(fates), .paths = PATH_AUTO, .own_network = true)
{
	const struct fate *fate = job.row;
	struct endpoint *e;
	struct op *op;

	impatient_rank(0, "1");
	e = ENDPOINT();
	pass_round(e, 8, 0);
	BARRIER();
	if (job.rank == 1)
		return;
	rank_stop(1);
	op = SEND(e, .flags = FI_DELIVERY_COMPLETE);
	attend_ms(2000);
	CHECK(!op->done);
	if (fate->error)
		switch_drop(1, "");
	else
		rank_continue(1);
	CHECK_EQ(FINISH(e, op), fate->error);
	if (fate->error)
		rank_kill(1);
}

TEST(frames_and_bulk_share_one_connection_where_udp_is_blocked, .paths = PATH_AUTO,
     .own_network = true)
{
	struct endpoint *e;

	log_enable();
	switch_drop(job.host, "ether type 0x88b5");
	switch_drop(job.host, "meta l4proto udp");
	e = open_one_circuit();
	do
		pass_bulk(e);
	while (!broadcast(0, log_count("a stream is open")));
	pass_bulk_until_streamed(e, "", 1);
	/* Both sides may have called, and the call that lost may take a moment to close. */
	while (broadcast(0, tcp_use("").connections) > 1 ||
	       broadcast(1, tcp_use("").connections) > 1)
		pass_bulk(e);
	CHECK_EQ(tcp_use("").connections, 1);
	BARRIER();
}
