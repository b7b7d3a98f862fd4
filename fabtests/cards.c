/* SPDX-License-Identifier: BSD-2-Clause */
/* Several streams to one peer: one for each network that two hosts share, and FI_VIA_FLOWS. */
#include "harness/tcp.h"

/* Joins the two hosts by a cable between cards named eth<number>, in 10.<77 + number>.0.0/24. */
static void add_network(unsigned number)
{
	int partner = (int)broadcast(1, getpid());

	if (job.rank == 0)
		host_run(0,
			 "ip link add eth%u index %u type veth peer name eth%u index %u netns %d",
			 number, 30 + number, number, 40 + number, partner);
	BARRIER();
	host_run(job.host,
		 "card=eth%u; ip address add 10.%u.0.%u/24 dev $card; ip link set $card up;"
		 "until ip link show $card | grep -q 'state UP'; do sleep 0.02; done",
		 number, 77 + number, job.host + 1);
	BARRIER();
}

static const struct loss {
	const char *name, *command;
} losses[] = {
	{ "the_second_going_down", "ip link set eth1 down" },
	{ "the_first_going_down", "ip link set eth0 down" },
	{ "the_second_falling_silent", "tc qdisc add dev eth1 root pfifo limit 0" },
	{ "the_first_falling_silent", "tc qdisc add dev eth0 root pfifo limit 0" },
};

static void lose_a_card_during_bulk(struct endpoint *e)
{
	struct op *sent = SEND(e, .buffer = patterned(16 * MIB, 2), .size = 16 * MIB, .tag = 2);

	if (job.rank == 1)
		host_run(1, "%s", ((const struct loss *)job.row)->command);
	receive_pattern(e, 16 * MIB, 2);
	AWAIT(e, sent);
	pass_bulk(e);
	BARRIER();
	CHECK_EQ(stats_of(e).peers_lost, 0);
}

TEST(bulk_takes_both_cards_and_outlives, ROWS(losses), .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e;

	add_network(1);
	e = open_without_trials();
	pass_bulk_until_streamed(e, "10.77.", 1);
	pass_bulk_until_streamed(e, "10.78.", 1);
	lose_a_card_during_bulk(e);
}

/* Here there are raw frames and trials too, so the streams need only have been open once. */
TEST(with_no_setting_bulk_outlives, ROWS(losses), .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e;

	log_enable();
	add_network(1);
	e = open_one_circuit();
	do
		pass_bulk(e);
	while (!broadcast(0, log_count("a further stream is open")) ||
	       !broadcast(1, log_count("a further stream is open")) ||
	       !broadcast(0, log_count("path raw+udp")));
	lose_a_card_during_bulk(e);
}

TEST(the_main_card_is_used_again_after_its_stream_was_reset, .paths = PATH_AUTO,
     .own_network = true)
{
	struct endpoint *e;

	add_network(1);
	e = open_without_trials();
	pass_bulk_until_streamed(e, "10.78.", 1);
	host_rule(job.host, "input", "iifname eth0 tcp flags & rst == 0 reject with tcp reset");
	while (broadcast(0, tcp_use("10.77.").receiving) ||
	       broadcast(1, tcp_use("10.77.").receiving))
		pass_bulk(e);
	host_run(job.host, "nft flush ruleset");
	pass_bulk_until_streamed(e, "10.77.", 1);
}

static const struct chooser {
	const char *name, *interfaces[2]; /* by rank */
} choosers[] = {
	{ "on_one_side", { "^eth1", NULL } },
	{ "on_the_other", { NULL, "eth0,eth2" } },
};

/* All further cards are dialled at once, so the one that is left out has had its chance. */
TEST(bulk_takes_no_card_that_the_setting_leaves_out, ROWS(choosers), .paths = PATH_AUTO,
     .own_network = true)
{
	struct endpoint *e;

	add_network(1);
	add_network(2);
	setting("IFACE", ((const struct chooser *)job.row)->interfaces[job.rank]);
	e = open_without_trials();
	pass_bulk_until_streamed(e, "10.79.", 1);
	CHECK_EQ(tcp_use("10.78.").connections, 0);
}

TEST(three_flows_are_three_connections_that_all_carry_bulk, .paths = PATH_AUTO)
{
	struct endpoint *e;

	setting("FLOWS", "3");
	e = open_without_trials();
	pass_bulk_until_streamed(e, "", 3);
	CHECK_EQ(tcp_use("").connections, 3);
	BARRIER();
}

static const struct count {
	const char *name;
} bad_counts[] = { { "0" }, { "9" }, { "-1" }, { "many" }, { "unlimited" } };

TEST(a_bad_number_of_flows_is_an_error, ROWS(bad_counts), .ranks = 1, .paths = PATH_AUTO)
{
	struct fi_info *hints, *list;

	log_enable();
	setting("FLOWS", ((const struct count *)job.row)->name);
	hints = hints_for(&(struct setup){ 0 });
	CHECK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list) < 0);
	CHECK_LE(1, log_count("use a number from 1 to 8"));
	fi_freeinfo(hints);
}
