/* SPDX-License-Identifier: BSD-2-Clause */
/* Raw frames pass no IP firewall, so unless the user asks for them, they go only where IP does. */
#include "harness/observe.h"

enum { GUARDED, FRIEND, OUTSIDER, KEY = 1, SIZE = 64 };

/* Afterwards the friend sends raw frames to the guarded rank. */
static struct endpoint *open_the_ring(char *memory)
{
	struct endpoint *e;

	log_enable();
	e = ENDPOINT(.caps = FI_RMA);
	region_open(e, memory, SIZE, KEY);
	e->partner = e->peers[job.rank == GUARDED ? FRIEND : GUARDED];
	while (!broadcast(FRIEND, log_count("path raw+udp")))
		if (job.rank != OUTSIDER)
			pass_round(e, 8, 0);
	return e;
}

/* It has the whole name, so only the firewall stands in its way. */
TEST(a_host_that_is_shut_out_does_not_get_in_by_raw_frames, .ranks = 3, .paths = PATH_AUTO,
     .own_network = true)
{
	char *memory = patterned(SIZE, 1);
	struct endpoint *e;
	uint64_t peers;

	if (job.rank == GUARDED)
		host_rule(job.host, "input", "ip saddr 10.77.0.3 drop");
	impatient_rank(OUTSIDER, "0.3");
	setting("LINK", job.rank == OUTSIDER ? "raw" : NULL);
	e = open_the_ring(memory);
	peers = stats_of(e).remote_peers;
	BARRIER();
	if (job.rank == OUTSIDER)
		AWAIT_ERROR(e, WRITE(e, .buffer = zeroed(SIZE), .size = SIZE, .key = KEY),
			    FI_ETIMEDOUT);
	BARRIER();
	CHECK_PATTERN(memory, SIZE, 1);
	CHECK_EQ(stats_of(e).remote_peers, peers);
}

TEST(raw_frames_stop_when_ip_does, .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e;
	int error = 0;

	impatient_rank(FRIEND, "1");
	e = open_the_ring(blank(SIZE));
	if (job.rank == GUARDED)
		host_rule(job.host, "input", "ip saddr 10.77.0.2 drop");
	BARRIER();
	for (uint64_t end_ms = now_ms() + 10000; job.rank == FRIEND && !error; sleep_ms(1)) {
		error = FINISH(e, WRITE(e, .buffer = word_new(1), .size = 8, .key = KEY));
		CHECK(now_ms() < end_ms);
	}
	CHECK_EQ(error, job.rank == FRIEND ? FI_ETIMEDOUT : 0);
}

static const struct hiding {
	const char *name, *node, *arrangement;
} hidings[] = {
	{ "on_loopback", "10.66.0.1", "ip address add 10.66.0.1/32 dev lo" },
	{ "on_another_card", "10.66.0.1",
	  "ip link add other type veth peer name unused; ip link set unused up;"
	  "ip link set other up; ip address add 10.66.0.1/24 dev other" },
};

/* Both sides ask for raw frames here, and the endpoint is a public server. */
TEST(raw_frames_count_only_on_the_endpoint_s_interface, ROWS(hidings), .paths = PATH_RAW,
     .own_network = true)
{
	const struct hiding *hiding = job.row;
	struct endpoint *e;

	if (job.rank == GUARDED)
		host_run(job.host, "%s", hiding->arrangement);
	impatient_rank(FRIEND, "0.3");
	e = job.rank == GUARDED ? LONE_ENDPOINT(.node = hiding->node, .service = "4714")
				: LONE_ENDPOINT();
	endpoint_introduce(e);
	if (job.rank == FRIEND)
		AWAIT_ERROR(e, SEND(e, .tag = 1), FI_ETIMEDOUT);
	BARRIER();
	CHECK_EQ(stats_of(e).remote_peers, 0);
}
