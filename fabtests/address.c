/* SPDX-License-Identifier: BSD-2-Clause */
/* Names and address vectors. */
#include <arpa/inet.h>
#include <stdio.h>

#include "harness/observe.h"

static struct sockaddr_in address_at(uint32_t host, uint16_t port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { htonl(host) }, { 0 } };
}

TEST(a_table_hands_out_the_lowest_free_index, .ranks = 1, .paths = PATH_SHM)
{
	struct endpoint *e = LONE_ENDPOINT();
	struct sockaddr_in given[] = { address_at(0x0a4d0101, 1),
				       { 0 },
				       address_at(0x0a4d0101, 2) };
	struct sockaddr_in found;
	fi_addr_t indexes[4];
	int errors[3];
	size_t size = 4;

	CHECK_EQ(fi_av_insert(e->av, given, 3, indexes, FI_SYNC_ERR, errors), 2);
	CHECK(indexes[0] == 0 && indexes[1] == FI_ADDR_NOTAVAIL && indexes[2] == 1);
	CHECK(!errors[0] && errors[1] == FI_EINVAL && !errors[2]);
	CHECK_OK(fi_av_remove(e->av, indexes, 1, 0));
	CHECK_EQ(fi_av_lookup(e->av, 0, &found, &size), -FI_EINVAL);
	CHECK_EQ(fi_av_insertsym(e->av, "10.77.1.255", 2, "7", 2, indexes, 0, NULL), 4);
	CHECK(indexes[0] == 0 && indexes[1] == 2 && indexes[3] == 4);
	CHECK_OK(fi_av_lookup(e->av, 4, &found, &size));
	CHECK_EQ(size, sizeof(found));
	CHECK_OK(fi_av_lookup(e->av, 4, &found, &size));
	CHECK(ntohl(found.sin_addr.s_addr) == 0x0a4d0200 && ntohs(found.sin_port) == 8);
	size = 1;
	CHECK_EQ(fi_getname(&e->ep->fid, &found, &size), -FI_ETOOSMALL);
	CHECK_EQ(size, sizeof(found));
}

TEST(removing_a_peer_loses_nothing, .paths = PATH_EACH_KIND)
{
	struct endpoint *e = ENDPOINT(.av_type = FI_AV_MAP);

	for (unsigned i = 0; i < 20; i++) {
		pass_round(e, 3000, i);
		if (job.rank == 0) {
			CHECK_OK(fi_av_remove(e->av, &e->partner, 1, 0));
			CHECK_EQ(fi_tinject(e->ep, NULL, 0, e->partner, 0), -FI_EINVAL);
			e->partner = address_insert(e, &e->names[1]);
		}
	}
}

TEST(ipv6)
{
	struct endpoint *e = ENDPOINT(.address_format = FI_SOCKADDR_IN6);

	CHECK_EQ(e->name.size, sizeof(struct sockaddr_in6));
	for (unsigned i = 0; i < 40; i++)
		pass_round(e, i % 10 ? 100 : MIB, i);
}

TEST(a_wildcard_endpoint_is_reached_by_host_and_service)
{
	struct endpoint *e = LONE_ENDPOINT(.service = job.rank ? "4711" : NULL);

	BARRIER();
	if (job.rank == 1) {
		receive_pattern(e, 100, 1);
		return;
	}
	CHECK_EQ(fi_av_insertsvc(e->av, job.path == PATH_SHM ? "127.0.0.1" : host_address(1),
				 "4711", &e->partner, 0, NULL),
		 1);
	send_pattern(e, 100, 1);
	CHECK_EQ(stats_of(e).local_peers, job.path == PATH_SHM);
}

TEST(a_named_vector_is_shared_between_processes, .paths = PATH_SHM)
{
	struct endpoint *e = DOMAIN(.caps = FI_SHARED_AV);
	struct fi_av_attr attr = { .name = "shared", .flags = job.rank ? FI_READ : 0 };

	for (unsigned rank = 0; rank < 2; rank++) {
		if (job.rank == rank) {
			CHECK_OK(fi_av_open(e->domain, &attr, &e->av, NULL));
			own(e, &e->av->fid);
		}
		BARRIER();
	}
	endpoint_enable(e);
	allgather(&e->name, sizeof(e->name), e->names);
	for (unsigned rank = 0; job.rank == 0 && rank < 2; rank++)
		address_insert(e, &e->names[rank]);
	if (job.rank == 1)
		CHECK_EQ(fi_av_insert(e->av, e->name.bytes, 1, NULL, 0, NULL), -FI_EACCES);
	BARRIER();
	CHECK(attr.map_addr);
	e->partner = ((fi_addr_t *)attr.map_addr)[!job.rank];
	pass_round(e, 100, 1);
	/* The other rank's copy of the old entry must not stand for the new one. */
	if (job.rank == 0) {
		CHECK_OK(fi_av_remove(e->av, &(fi_addr_t){ 0 }, 1, 0));
		CHECK_EQ(address_insert(e, &e->name), 2);
	}
	BARRIER();
	e->partner = job.rank ? 2 : 1;
	pass_round(e, 100, 2);
}

static int open_named(struct endpoint *e, uint64_t flags, struct fid_av **av)
{
	return fi_av_open(e->domain, &(struct fi_av_attr){ .name = "kept", .flags = flags }, av,
			  NULL);
}

static const struct leaving {
	const char *name;
	bool killed;
} leavings[] = { { "closes", false }, { "is_killed", true } };

TEST(a_named_vector_outlives_its_creator, ROWS(leavings), .ranks = 3, .paths = PATH_SHM)
{
	bool killed = ((const struct leaving *)job.row)->killed;
	struct sockaddr_in address = address_at(0x0a4d0101, job.rank + 1);
	struct endpoint *e = DOMAIN(.caps = FI_SHARED_AV);
	struct fid_av *av;
	fi_addr_t index;
	atomic_uint *turn = job.board;

	IDLE_UNTIL(*turn == (job.rank == 2 ? 3 : job.rank));
	CHECK_OK(open_named(e, 0, &av));
	CHECK_EQ(fi_av_insert(av, &address, 1, &index, 0, NULL), 1);
	CHECK_EQ(index, job.rank);
	if (job.rank == 1 && killed) {
		rank_kill(0);
		++*turn;
	}
	++*turn;
	if (job.rank == 0) {
		IDLE_UNTIL(*turn == 2 && !killed);
		CHECK_OK(fi_close(&av->fid));
		++*turn;
	}
	BARRIER();
	if (job.rank)
		CHECK_OK(fi_close(&av->fid));
	BARRIER();
	CHECK_EQ(open_named(e, FI_READ, &av), -FI_ENOENT);
}
