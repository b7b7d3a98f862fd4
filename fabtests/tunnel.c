/* SPDX-License-Identifier: BSD-2-Clause */
/* Tunnels: frames take TCP where UDP does not pass, and only for as long. */
#include <arpa/inet.h>
#include <errno.h>

#include "harness/observe.h"

static const struct wall {
	const char *name, *hook, *rules[2]; /* by host */
	const char *key;
} walls[] = {
	{ "dropped", "input", { "meta l4proto udp drop", "meta l4proto udp drop" }, NULL },
	{ "dropped_one_way", "input", { "meta l4proto udp drop", NULL }, NULL },
	{ "dropped_the_other_way", "input", { NULL, "meta l4proto udp drop" }, NULL },
	{ "rejected", "input", { "meta l4proto udp reject", "meta l4proto udp reject" }, NULL },
	{ "forbidden_to_the_sender", "output", { "meta l4proto udp drop", NULL }, NULL },
	{ "dropped_under_a_job_key", "input", { NULL, "meta l4proto udp drop" }, OUR_KEY },
	{ "dropped_with_every_call_to_one_side",
	  "input",
	  { "meta l4proto { udp, tcp } ct state new drop", "meta l4proto udp drop" },
	  NULL },
};

static void raise_wall(const struct wall *wall)
{
	switch_drop(job.host, "ether type 0x88b5");
	if (wall->rules[job.host])
		host_rule(job.host, wall->hook, wall->rules[job.host]);
	BARRIER();
}

static struct endpoint *open_for(const struct wall *wall)
{
	log_enable();
	setting("JOB_KEY", wall->key);
	return ENDPOINT();
}

static void exchange(struct endpoint *e)
{
	for (size_t size = 1; size <= MIB; size *= 16)
		pass_round(e, size, size);
	BARRIER();
	CHECK_EQ(stats_of(e).peers_lost, 0);
}

TEST(a_job_runs_where_udp_is, ROWS(walls), .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e = open_for(job.row);

	raise_wall(job.row);
	if (job.rank == 0)
		send_pattern(e, 8, 1);
	else
		receive_pattern(e, 8, 1);
	exchange(e);
}

TEST(both_sides_dial_at_once_where_udp_is, ROWS(walls), .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e = open_for(job.row);

	raise_wall(job.row);
	exchange(e);
}

TEST(a_transfer_goes_on_once_udp_is, ROWS(walls), .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e = open_for(job.row);
	struct op *sent;

	exchange(e);
	sent = SEND(e, .buffer = patterned(8 * MIB, 2), .size = 8 * MIB, .tag = 2);
	raise_wall(job.row);
	receive_pattern(e, 8 * MIB, 2);
	AWAIT(e, sent);
	exchange(e);
}

TEST(frames_return_to_udp_when_it_passes_again, .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e = open_for(walls);

	raise_wall(walls);
	exchange(e);
	host_run(job.host, "nft flush ruleset");
	while (!broadcast(0, log_count("UDP passes again")) &&
	       !broadcast(1, log_count("UDP passes again")))
		pass_round(e, 8, 0);
	switch_drop(job.host, "meta l4proto tcp");
	exchange(e);
}

TEST(the_death_of_a_peer_is_seen_through_a_tunnel, .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e;

	setting("PEER_TIMEOUT", "off");
	e = open_for(walls);
	raise_wall(walls);
	if (job.rank == 1) {
		receive_pattern(e, 8, 1);
		IDLE_BARRIER();
	}
	send_pattern(e, 8, 1);
	rank_kill(1);
	AWAIT_ERROR(e, SEND(e, .flags = FI_DELIVERY_COMPLETE), FI_ECONNRESET);
}

TEST(a_stranger_with_a_tunnel_and_no_circuit_is_hung_up_on, .ranks = 1, .paths = PATH_AUTO)
{
	const char hello[16] = "via\4";
	struct endpoint *e = LONE_ENDPOINT();
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	char answer[100];
	ssize_t length;

	CHECK_OK(connect(fd, (void *)e->name.bytes, sizeof(struct sockaddr_in)));
	CHECK_EQ(send(fd, hello, sizeof(hello), 0), sizeof(hello));
	WAIT_UNTIL((length = recv(fd, answer, sizeof(answer), MSG_DONTWAIT)) >= 0);
	CHECK_EQ(length, sizeof(hello));
	WAIT_UNTIL((length = recv(fd, answer, sizeof(answer), MSG_DONTWAIT)) >= 0 ||
		   errno != EAGAIN);
	CHECK_LE(length, 0);
	close(fd);
}
