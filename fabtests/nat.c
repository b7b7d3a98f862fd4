/* SPDX-License-Identifier: BSD-2-Clause */
/* Peers behind NAT: who they are, and where they are once their address has changed. */
#include <stdio.h>

#include "harness/tcp.h"

/* The host has a private address of its own, and its packets leave from a public one. */
static struct endpoint *open_behind_nat(const char *private_port, const char *public_address)
{
	char rule[128];

	host_run(job.host, "ip address add 172.17.0.2/32 dev lo");
	snprintf(rule, sizeof(rule), "meta l4proto { udp, tcp } snat ip to %s", public_address);
	host_rule(job.host, "postrouting", rule);
	return LONE_ENDPOINT(.node = "172.17.0.2", .service = private_port);
}

/* Takes a message from a stranger, and returns where FI_SOURCE_ERR says that he is. */
static fi_addr_t meet_stranger(struct endpoint *e, uint64_t tag)
{
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_tagged_entry entry;
	fi_addr_t address;

	CHECK_OK(fi_trecv(e->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	WAIT_UNTIL(fi_cq_read(e->cq, &entry, 1) == -FI_EAVAIL);
	CHECK_EQ(fi_cq_readerr(e->cq, &error, 0), 1);
	CHECK_EQ(error.err, FI_EADDRNOTAVAIL);
	CHECK_EQ(fi_av_insert(e->av, error.err_data, 1, &address, 0, NULL), 1);
	return address;
}

static struct endpoint *introduce_to_server(struct endpoint *e)
{
	allgather(&e->name, sizeof(e->name), e->names);
	if (job.rank)
		e->partner = address_insert(e, &e->names[0]);
	return e;
}

static struct endpoint *open_server(void)
{
	return LONE_ENDPOINT(.caps = FI_SOURCE | FI_SOURCE_ERR, .unattended = true);
}

TEST(twins_get_their_own_answers_and_their_common_name_leads_to_neither, .ranks = 3,
     .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e = introduce_to_server(
		job.rank ? open_behind_nat("7000", host_address(job.host)) : open_server());
	fi_addr_t twins[3];

	if (job.rank) {
		send_pattern(e, 0, job.rank);
		receive_pattern(e, 100, job.rank);
		BARRIER();
		CHECK_EQ(stats_of(e).unexpected_messages, 0);
		return;
	}
	for (unsigned rank = 1; rank < 3; rank++)
		twins[rank] = meet_stranger(e, rank);
	CHECK_EQ(fi_tinject(e->ep, NULL, 0, address_insert(e, &e->names[2]), 2), -FI_EADDRNOTAVAIL);
	for (unsigned rank = 1; rank < 3; rank++)
		CHECK_OK(fi_tinject(e->ep, patterned(100, rank), 100, twins[rank], rank));
	BARRIER();
}

static const struct keying {
	const char *name, *key;
} keyings[] = { { "plain", NULL }, { "under_a_job_key", OUR_KEY } };

/* TCP is shut out, so that no tunnel can stand in. The server is the first to send. */
TEST(a_client_is_known_by_its_name_and_followed_to_a_new_address, ROWS(keyings), .paths = PATH_AUTO,
     .own_network = true)
{
	struct endpoint *e;

	setting("JOB_KEY", ((const struct keying *)job.row)->key);
	switch_drop(job.host, "meta l4proto tcp");
	e = introduce_to_server(job.rank ? open_behind_nat(NULL, "10.77.0.2:5000")
					 : LONE_ENDPOINT(.caps = FI_SOURCE));
	if (job.rank) {
		send_pattern(e, 8, 1);
		receive_pattern(e, 8, 2);
		host_run(1, "ip address add 10.77.0.9/24 dev eth0; nft flush ruleset");
		host_rule(1, "postrouting", "meta l4proto udp snat ip to 10.77.0.9:6000");
		host_run(1, "conntrack -F 2>/dev/null");
	} else {
		e->partner = address_insert(e, &e->names[1]);
		CHECK_EQ(receive_pattern(e, 8, 1)->source, e->partner);
		send_pattern(e, 8, 2);
	}
	BARRIER();
	if (job.rank) {
		receive_pattern(e, MIB, 3);
		send_pattern(e, 8, 4);
	} else {
		send_pattern(e, MIB, 3);
		CHECK_EQ(receive_pattern(e, 8, 4)->source, e->partner);
	}
	CHECK_EQ(stats_of(e).peers_lost, 0);
}

/* The client has no bulk of its own, and so calls only because the server asks it to. */
TEST(bulk_reaches_a_client_by_a_stream_that_it_opened, .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e = introduce_to_server(job.rank ? open_behind_nat(NULL, host_address(1))
							  : open_server());
	char *buffer = job.rank ? blank(MIB) : patterned(MIB, 2);

	if (job.rank) {
		host_rule(1, "input", "ct state new drop");
		send_pattern(e, 0, 1);
	} else {
		e->partner = meet_stranger(e, 1);
	}
	do
		AWAIT(e, job.rank ? RECEIVE(e, .buffer = buffer, .size = MIB)
				  : SEND(e, .buffer = buffer, .size = MIB));
	while (!broadcast(1, tcp_use("").receiving));
	CHECK_PATTERN(buffer, MIB, 2);
}

/* Both clients are on host 1, whose NAT has only one port to give. */
TEST(a_client_that_inherits_a_living_one_s_port_is_another_peer, .ranks = 3, .placement = "011",
     .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e = job.rank == 1 ? open_behind_nat("7000", "10.77.0.2:5000") : NULL;
	fi_addr_t clients[3] = { 0 };

	BARRIER();
	e = introduce_to_server(e		? e
				: job.rank == 2 ? LONE_ENDPOINT(.node = "172.17.0.2")
						: open_server());
	for (unsigned rank = 1; rank < 3; rank++) {
		if (job.rank == rank)
			send_pattern(e, 0, rank);
		if (job.rank == 0)
			clients[rank] = meet_stranger(e, rank);
		BARRIER();
		if (job.rank == 1 && rank == 1)
			host_run(1, "nft insert rule inet t postrouting udp sport 7000"
				    " snat ip to 10.77.0.2:6000; conntrack -F 2>/dev/null");
		BARRIER();
	}
	for (unsigned rank = 1; rank < 3 && job.rank == 0; rank++)
		CHECK_OK(fi_tinject(e->ep, patterned(100, rank), 100, clients[rank], rank));
	if (job.rank)
		receive_pattern(e, 100, job.rank);
	BARRIER();
	CHECK_EQ(stats_of(e).unexpected_messages, 0);
}

TEST(a_wildcard_endpoint_answers_from_the_address_that_was_called, .paths = PATH_UDP,
     .own_network = true)
{
	struct endpoint *e;

	if (job.rank)
		host_run(1, "ip address add 10.77.0.9/24 dev eth0");
	else
		host_rule(0, "input", "meta l4proto udp ct state new drop");
	e = LONE_ENDPOINT(.service = job.rank ? "4711" : NULL);
	BARRIER();
	if (job.rank) {
		receive_pattern(e, MIB, 1);
		return;
	}
	CHECK_EQ(fi_av_insertsvc(e->av, "10.77.0.9", "4711", &e->partner, 0, NULL), 1);
	send_pattern(e, MIB, 1);
}
