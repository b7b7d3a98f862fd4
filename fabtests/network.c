/* SPDX-License-Identifier: BSD-2-Clause */
/* Finding the way, and keeping it: interfaces, firewalls, MTUs, links and job keys. */
#include <arpa/inet.h>
#include <errno.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>

#include "harness/observe.h"

static void sweep(struct endpoint *e)
{
	for (size_t size = 1; size <= 4 * MIB; size *= 4)
		for (unsigned i = 0; i < (size < KIB ? 10 : 1); i++)
			pass_round(e, size, size);
}

TEST(the_good_link_is_found_among_useless_ones, .paths = PATH_RELIABLE, .own_network = true)
{
	struct endpoint *e, *hasty;
	struct op *lost;

	if (job.rank == job.host)
		host_run(job.host,
			 "{ echo link add dead0 index 2 up type veth peer name dead1 index 4;"
			 "  echo address add 10.8.0.2 peer 10.8.0.1 dev dead0;"
			 "  echo link add docker0 index 3 up type bridge;"
			 "  echo address add 172.17.0.1/16 dev docker0;"
			 "  for n in $(seq 15); do echo link add br$n up type bridge;"
			 "    echo address add 172.18.$n.1/24 dev br$n; done; } | ip -batch -");
	BARRIER();
	e = ENDPOINT();
	CHECK(!strcmp(e->info->domain_attr->name, "eth0"));
	sweep(e);
	BARRIER();
	if (job.rank == 1 || job.path == PATH_SHM)
		return;
	setting("PEER_TIMEOUT", "1");
	hasty = LONE_ENDPOINT();
	hasty->partner = address_insert(hasty, &e->names[1]);
	reach_partner(hasty);
	host_run(0, "ip link set eth0 down");
	lost = AWAIT_ERROR(hasty, SEND(hasty, .flags = FI_DELIVERY_COMPLETE), FI_ETIMEDOUT);
	CHECK(strstr(lost->reason, host_address(1)));
	host_run(0, "ip link set eth0 up");
}

static const struct outage {
	const char *name, *before, *during;
} outages[] = {
	{ "loopback_only", "ip link del eth0", "true" },
	{ "loopback_down", "ip link del eth0; ip link set lo down", "true" },
	{ "link_removed", "true", "ip link del eth0" },
	{ "udp_blocked",
	  "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; };"
	  "add rule ip t c meta l4proto udp drop'",
	  "true" },
};

TEST(a_local_job_needs_no_network, ROWS(outages), .ranks = 4, .paths = PATH_SHM,
     .own_network = true)
{
	const struct outage *outage = job.row;
	struct endpoint *e;

	if (job.rank == 0)
		host_run(0, "%s", outage->before);
	BARRIER();
	e = ENDPOINT();
	pass_round(e, MIB, 1);
	if (job.rank == 0)
		host_run(0, "%s", outage->during);
	BARRIER();
	AWAIT(e, SEND(e, .peer = &e->peers[job.rank ^ 2], .tag = 2));
	AWAIT(e, RECEIVE(e, .tag = 2));
}

TEST(closing_behind_a_firewall_ends_and_says_why, .paths = PATH_AUTO, .own_network = true)
{
	struct endpoint *e;

	log_enable();
	setting("PEER_TIMEOUT", "0.5");
	e = ENDPOINT();
	if (job.rank == 1)
		return;
	switch_drop(0, "meta l4proto { udp, tcp }");
	SEND(e, .call = CALL_INJECT);
	endpoint_close(e);
	CHECK_EQ(log_count("it never answered"), 1);
}

static const struct narrowing {
	const char *name;
	unsigned mtus[2], hop, later_hop;
} narrowings[] = {
	{ "unequal_ends", { 9000, 1500 }, 9000, 9000 },
	{ "silent_hop", { 9000, 9000 }, 1400, 1400 },
	{ "shrinking_hop", { 9000, 9000 }, 9000, 1280 },
};

TEST(the_path_mtu_is_found, ROWS(narrowings), .slow_on = PATH_UDP | PATH_AUTO,
     .paths = PATH_UDP | PATH_RAW | PATH_AUTO, .own_network = true)
{
	const struct narrowing *row = job.row;
	struct endpoint *e;
	struct op *sent;

	log_enable();
	host_run(job.host, "ip link set eth0 mtu %u gso_max_segs 1", row->mtus[job.rank]);
	host_run(SWITCH, "ip link set port%u mtu %u", job.host, job.rank ? row->hop : 9000);
	BARRIER();
	e = ENDPOINT();
	sweep(e);
	sent = SEND(e, .buffer = patterned(16 * MIB, 1), .size = 16 * MIB, .tag = 1);
	if (job.rank == 1)
		host_run(SWITCH, "ip link set port1 mtu %u", row->later_hop);
	receive_pattern(e, 16 * MIB, 1);
	AWAIT(e, sent);
	sweep(e);
	CHECK_EQ(log_count("large frames do not arrive") > 0, row->later_hop < 9000);
}

TEST(a_sender_faster_than_the_port_of_its_peer_gets_through,
     .paths = PATH_UDP | PATH_RAW | PATH_AUTO, .own_network = true)
{
	struct endpoint *e;

	if (job.rank == 0) {
		host_run(0, "ip link set eth0 gso_max_segs 1;"
			    "tc qdisc add dev eth0 root tbf rate 200mbit burst 4kb limit 16mb");
		host_run(SWITCH,
			 "tc qdisc add dev port1 root tbf rate 100mbit burst 4kb limit 256kb");
	}
	BARRIER();
	e = ENDPOINT();
	if (job.rank == 0)
		send_pattern(e, 8 * MIB, 1);
	else
		receive_pattern(e, 8 * MIB, 1);
}

TEST(messages_pass_a_switch_that_drops_every_other_frame, .paths = PATH_UDP | PATH_RAW | PATH_AUTO,
     .own_network = true)
{
	struct endpoint *e;

	host_run(job.host, "ip link set eth0 gso_max_segs 1");
	e = ENDPOINT();
	pass_round(e, 8, 0);
	if (job.rank == 0)
		switch_drop(0, "ether type != arp numgen inc mod 2 == 0");
	BARRIER();
	for (size_t size = 1; size <= 64 * KIB; size *= 4)
		pass_round(e, size, size);
}

TEST(all_traffic_stays_in_the_port_range, .paths = PATH_UDP, .own_network = true)
{
	struct endpoint *e;
	struct fid_ep *ninth;

	log_enable();
	setting("PORT_RANGE", "5000 - 5007");
	switch_drop(job.host, "udp dport != 5000-5007");
	switch_drop(job.host, "udp sport != 5000-5007");
	for (unsigned i = 0; i < 8; i++) {
		e = ENDPOINT();
		pass_round(e, 100 * KIB, i);
	}
	CHECK_EQ(fi_endpoint(e->domain, e->info, &ninth, NULL), -FI_EADDRINUSE);
	CHECK_LE(1, log_count("FI_VIA_PORT_RANGE"));
}

TEST(foreign_packets_are_counted_and_dropped, .paths = PATH_UDP)
{
	enum { PACKETS = 60 };
	struct endpoint *e = ENDPOINT();
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	pass_round(e, 8, 0);
	for (unsigned i = 0; i < PACKETS; i++) {
		unsigned char *packet = patterned(200, i);

		packet[0] = i % 2 ? 0x56 : 0x80;
		CHECK_LE(1, sendto(fd, packet, 1 + 3 * i, 0, (void *)e->names[!job.rank].bytes,
				   sizeof(struct sockaddr_in)));
	}
	close(fd);
	WAIT_UNTIL(stats_of(e).frames_rejected == PACKETS);
	pass_round(e, MIB, 1);
}

TEST(raw_frames_are_used_once_they_pass_and_left_when_they_stop, .paths = PATH_AUTO,
     .own_network = true)
{
	struct endpoint *e;

	log_enable();
	e = ENDPOINT();
	while (!broadcast(0, log_count("path raw+udp")))
		sweep(e);
	switch_drop(job.host, "ether type 0x88b5");
	BARRIER();
	sweep(e);
}

TEST(the_raw_link_sends_no_ip_packet, .paths = PATH_RAW, .own_network = true)
{
	switch_drop(job.host, "ether type != 0x88b5");
	BARRIER();
	sweep(ENDPOINT());
}

TEST(without_offloads_or_privilege, .paths = PATH_AUTO)
{
	setting("OFFLOAD", job.rank ? "off" : "on");
	if (job.rank == 0)
		drop_privileges();
	sweep(ENDPOINT());
}

TEST(lanes_mark_their_packets, .paths = PATH_UDP, .own_network = true)
{
	struct setup setup = { 0 };

	setup.hints = hints_for(&setup);
	setup.hints->tx_attr->tclass = FI_TC_LOW_LATENCY;
	switch_drop(job.host, "ip dscp != ef udp length > 400");
	BARRIER();
	sweep(ENDPOINT(.hints = setup.hints));
}

static const struct keying {
	const char *name, *keys[2];
	bool agrees;
} keyings[] = {
	{ "same", { OUR_KEY, OUR_KEY }, true },
	{ "other", { OUR_KEY, THEIR_KEY }, false },
	{ "one_side", { OUR_KEY, NULL }, false },
};

static bool saw_on_the_wire(int fd, const char *text)
{
	static char frame[70000];
	bool seen = false;

	for (ssize_t length; (length = recv(fd, frame, sizeof(frame), MSG_DONTWAIT)) > 0;)
		seen |= memmem(frame, length, text, strlen(text)) != NULL;
	return seen;
}

TEST(a_job_key_hides_the_data_and_keeps_strangers_out, ROWS(keyings), .paths = PATH_NETWORK)
{
	const struct keying *keying = job.row;
	static char text[] = "attack at dawn";
	int fd = socket(AF_PACKET, SOCK_RAW, htons(ETH_P_ALL));
	struct endpoint *e;

	log_enable();
	setting("JOB_KEY", keying->keys[job.rank]);
	e = ENDPOINT();
	CHECK_EQ(FINISH(e, SEND(e, .buffer = text, .size = sizeof(text), .tag = 77)),
		 keying->agrees ? 0 : FI_EKEYREJECTED);
	BARRIER();
	CHECK_EQ(stats_of(e).unexpected_messages, keying->agrees);
	/* Plain text that the switch drops is seen only by its sender. */
	if (keying->keys[1] || job.rank == 1)
		CHECK_EQ(saw_on_the_wire(fd, text), !keying->keys[1]);
	close(fd);
	BARRIER();
	if (keying->agrees)
		sweep(e);
	CHECK_EQ(log_count(OUR_KEY), 0);
}

TEST(an_auth_key_takes_the_place_of_the_setting, .ranks = 3, .paths = PATH_UDP)
{
	struct fi_info *hints;
	struct endpoint *e;

	setting("JOB_KEY", job.rank == 0 ? "ours" : "theirs");
	hints = hints_for(&(struct setup){ 0 });
	if (job.rank == 1) {
		hints->ep_attr->auth_key = (uint8_t *)strdup("ours");
		hints->ep_attr->auth_key_size = 4;
	}
	e = ENDPOINT(.hints = hints);
	if (job.rank)
		CHECK_EQ(FINISH(e, SEND(e, .peer = &e->peers[0])),
			 job.rank == 1 ? 0 : FI_EKEYREJECTED);
}
