/* SPDX-License-Identifier: BSD-2-Clause */
/* The queues on the way out of a host: full ones, stuck ones, and the marks that they read. */
#include <arpa/inet.h>
#include <net/ethernet.h>
#include <netinet/ip.h>

#include "harness/observe.h"

/* As an ordinary user gets them, where net.core.wmem_max has Linux's usual value. */
static void shrink_send_buffers(void)
{
	int size = 212992;

	for (int fd = 0; fd < 256; fd++)
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size));
}

static const struct bottleneck {
	const char *name, *limit;
	bool asleep;
} bottlenecks[] = { { "socket", "64mb", false },
		    { "socket_while_asleep", "64mb", true },
		    { "interface", "100kb", false },
		    { "interface_while_asleep", "100kb", true } };

TEST(a_full_send_queue_loses_nothing, ROWS(bottlenecks), .ranks = 4,
     .paths = PATH_UDP | PATH_RAW | PATH_AUTO, .own_network = true)
{
	const struct bottleneck *row = job.row;
	const size_t size = 2 * MIB;
	struct op *sent[RANKS_MAX] = { 0 };
	struct endpoint *e;

	/* What frames take over from a stream would count as sent again. */
	setting("MAX_STREAMS", "off");
	e = ENDPOINT();
	if (job.rank) {
		receive_pattern(e, 8, 0);
		receive_pattern(e, size, 1);
		IDLE_BARRIER();
		return;
	}
	host_run(0, "tc qdisc add dev eth0 root tbf rate 200mbit burst 80kb limit %s", row->limit);
	for (unsigned rank = 1; rank < job.ranks; rank++)
		AWAIT(e, SEND(e, .peer = &e->peers[rank], .buffer = patterned(8, 0), .size = 8,
			      .flags = FI_DELIVERY_COMPLETE));
	shrink_send_buffers();
	for (unsigned rank = 1; rank < job.ranks; rank++)
		sent[rank] = SEND(e, .peer = &e->peers[rank], .buffer = patterned(size, 1),
				  .size = size, .tag = 1);
	if (row->asleep)
		IDLE_BARRIER();
	else
		BARRIER();
	for (unsigned rank = 1; rank < job.ranks; rank++)
		AWAIT(e, sent[rank]);
	/* A refused batch has some 40 frames. */
	CHECK_LE(stats_of(e).frames_resent, 10);
}

static struct op *write_whole(struct endpoint *e, unsigned rank, void *memory, size_t size)
{
	return WRITE(e, .peer = &e->peers[rank], .buffer = memory, .size = size, .key = 1,
		     .flags = FI_DELIVERY_COMPLETE);
}

TEST(an_unreachable_peer_does_not_hold_up_the_others, .ranks = 3, .paths = PATH_UDP | PATH_AUTO,
     .own_network = true)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);
	char *memory = patterned(4 * MIB, 1);
	struct op *stuck;

	region_open(e, memory, 4 * MIB, 1);
	BARRIER();
	if (job.rank)
		return;
	/* The window opens, so that the frames which get stuck are many. */
	AWAIT(e, write_whole(e, 2, memory, 4 * MIB));
	shrink_send_buffers();
	host_run(0, "ip ntable change name arp_cache dev eth0 retrans 60000;"
		    "ip neighbour replace 10.77.0.2 dev eth0 lladdr 02:00:00:00:77:02");
	switch_drop(2, "");
	host_run(0, "ip neighbour del 10.77.0.3 dev eth0");
	stuck = write_whole(e, 2, memory, 4 * MIB);
	for (unsigned i = 0; i < 8; i++)
		AWAIT(e, write_whole(e, 1, memory, 4 * MIB));
	CHECK(!stuck->done);
	switch_mend();
	host_run(0, "ip neighbour replace 10.77.0.3 dev eth0 lladdr 02:00:00:00:77:03");
	AWAIT(e, stuck);
}

static const struct slow_queue {
	const char *name, *limit;
} slow_queues[] = { { "fills_the_socket", "64mb" }, { "refuses", "100kb" } };

TEST(a_slow_peer_does_not_set_the_pace_for_the_others, ROWS(slow_queues), .ranks = 3,
     .paths = PATH_UDP, .own_network = true)
{
	const struct slow_queue *row = job.row;
	struct endpoint *e = ENDPOINT(.caps = FI_RMA);
	char *memory = patterned(8 * MIB, 1);
	struct op *slow;

	region_open(e, memory, 8 * MIB, 1);
	BARRIER();
	if (job.rank)
		return;
	AWAIT(e, write_whole(e, 2, memory, 8 * MIB));
	shrink_send_buffers();
	host_run(0,
		 "tc qdisc add dev eth0 root handle 1: htb;"
		 "tc class add dev eth0 parent 1: classid 1:1 htb rate 2mbit;"
		 "tc qdisc add dev eth0 parent 1:1 bfifo limit %s;"
		 "nft 'add table ip t; add chain ip t c { type filter hook output priority 0; };"
		 "add rule ip t c ip daddr 10.77.0.3 meta priority set 1:1'",
		 row->limit);
	slow = write_whole(e, 2, memory, 8 * MIB);
	/* If the two peers took turns, the slow one would finish first. */
	for (unsigned i = 0; i < 4; i++)
		AWAIT(e, write_whole(e, 1, memory, 8 * MIB));
	CHECK(!slow->done);
	host_run(0, "tc qdisc del dev eth0 root");
	AWAIT(e, slow);
}

TEST(an_endpoint_closes_while_its_frames_wait_for_room, .paths = PATH_UDP | PATH_RAW,
     .own_network = true)
{
	struct endpoint *e = ENDPOINT(.type = FI_EP_DGRAM);
	char *bytes = patterned(KIB, 1);

	if (job.rank == 0) {
		host_run(0, "tc qdisc add dev eth0 root tbf rate 8kbit burst 4kb limit 64mb");
		shrink_send_buffers();
		/* More than the socket and the link together will keep. */
		for (unsigned i = 0; i < 4000; i++)
			SEND(e, .call = CALL_INJECT, .untagged = true, .buffer = bytes,
			     .size = KIB);
	}
	endpoint_close(e);
	if (job.rank == 0)
		host_run(0, "tc qdisc del dev eth0 root");
	BARRIER();
	pass_round(ENDPOINT(), MIB, 1);
}

static const struct marking {
	const char *name;
	uint32_t traffic_class;
	unsigned dscp;
} markings[] = { { "low_latency", FI_TC_LOW_LATENCY, 46 },
		 { "dedicated_access", FI_TC_DEDICATED_ACCESS, 46 },
		 { "scavenger", FI_TC_SCAVENGER, 1 },
		 { "dscp", FI_TC_DSCP | 26, 26 } };

static struct endpoint *endpoint_of_class(uint32_t traffic_class)
{
	struct fi_info *hints = hints_for(&(struct setup){ 0 });

	hints->tx_attr->tclass = traffic_class;
	return ENDPOINT(.hints = hints);
}

TEST(short_messages_carry_their_mark_and_invite_ecn, ROWS(markings), .paths = PATH_UDP | PATH_AUTO)
{
	/* Enough for a route to have taken to raw frames. */
	enum { ROUNDS = 100 };
	const struct marking *row = job.row;
	struct endpoint *e = endpoint_of_class(row->traffic_class);
	int fd = socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, htons(ETH_P_ALL));
	static char text[] = "a marked message";
	unsigned char frame[2048];
	unsigned seen = 0;

	for (unsigned i = 0; i < ROUNDS; i++) {
		AWAIT(e, SEND(e, .buffer = text, .size = sizeof(text)));
		AWAIT(e, RECEIVE(e, .buffer = frame, .size = sizeof(text)));
		for (ssize_t length; (length = recv(fd, frame, sizeof(frame), 0)) > 0;) {
			if (!memmem(frame, length, text, sizeof(text)))
				continue;
			CHECK_EQ(frame[ETH_HLEN - 2] << 8 | frame[ETH_HLEN - 1], ETH_P_IP);
			CHECK_EQ(frame[ETH_HLEN + 1], row->dscp << 2 | IPTOS_ECN_ECT0);
			seen++;
		}
	}
	CHECK_LE(ROUNDS, seen);
	close(fd);
}

TEST(urgent_raw_frames_have_the_highest_priority, .paths = PATH_RAW, .own_network = true)
{
	host_run(job.host,
		 "nft 'add table netdev t;"
		 "add chain netdev t c { type filter hook egress device eth0 priority 0; };"
		 "add rule netdev t c meta length > 400 meta priority != 0:6 drop'");
	pass_round(endpoint_of_class(FI_TC_LOW_LATENCY), KIB, 1);
}

TEST(datagrams_do_not_invite_ecn, .paths = PATH_UDP, .own_network = true)
{
	struct endpoint *e;
	struct op *received;

	switch_drop(job.host, "ip ecn != not-ect");
	e = ENDPOINT(.type = FI_EP_DGRAM);
	received = RECEIVE(e, .untagged = true);
	BARRIER();
	AWAIT(e, SEND(e, .untagged = true));
	AWAIT(e, received);
}
