/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The ranks of scripts/bench-network, which meet through files in the current folder.
 *
 *	via-congestion PROVIDER ADDRESS NAME sink SECONDS   takes streams, and answers pings
 *	via-congestion PROVIDER ADDRESS NAME stream SECONDS sends to that sink as fast as it can
 *	via-congestion PROVIDER ADDRESS NAME ping SECONDS   does the same, and pings on another lane
 */
#include <fcntl.h>
#include <rdma/fi_ext_via.h>
#include <stdlib.h>
#include <unistd.h>
#include <via/system.h>

#include "../session.h"

enum {
	MESSAGE = 256 << 10,
	STREAM_DEPTH = 24,
	SINK_DEPTH = 128,
	PINGS_MAX = 1 << 16,
	NAP_US = 150
};

static struct session bulk, urgent;
static uint64_t end_ns;

static void pass_cards(const char *name, bool writes)
{
	struct card cards[2] = { bulk.card, urgent.card };
	int fd = open(name, O_RDWR | O_CREAT, 0600);

	if (fd < 0 || (writes && write(fd, cards, sizeof(cards)) < 0))
		die(EXIT_PROBLEM, "cannot use the file %s", name);
	while (!writes && pread(fd, cards, sizeof(cards), 0) != sizeof(cards))
		usleep(10000);
	close(fd);
	if (!writes) {
		session_meet(&bulk, &cards[0]);
		session_meet(&urgent, &cards[1]);
	}
}

/* Goodput is taken over the middle of the run, when all senders are going. */
static void sink(uint64_t duration_ns)
{
	uint64_t posted = 0, first_ns = 0, counted_from = 0, from_ns = 0, pings = 0, to_ns;

	POST(&urgent, fi_trecv(urgent.ep, urgent.in, sizeof(struct card), NULL, FI_ADDR_UNSPEC, 0,
			       0, &urgent));
	while (!first_ns || via_now_ns() < first_ns + duration_ns * 9 / 10) {
		for (; posted < bulk.completed + SINK_DEPTH; posted++)
			POST(&bulk, fi_trecv(bulk.ep, bulk.in, MESSAGE, NULL, FI_ADDR_UNSPEC, 0, 0,
					     &bulk));
		session_poll(&bulk);
		session_poll(&urgent);
		if (urgent.completed > pings) {
			if (!pings++)
				session_meet(&urgent, (struct card *)urgent.in);
			POST(&urgent, fi_trecv(urgent.ep, urgent.in, 8, NULL, FI_ADDR_UNSPEC, 0, 0,
					       &urgent));
			POST(&urgent, fi_tinject(urgent.ep, urgent.out, 8, urgent.peer, 0));
		}
		if (!first_ns && bulk.completed)
			first_ns = via_now_ns();
		if (first_ns && !from_ns && via_now_ns() > first_ns + duration_ns / 3) {
			from_ns = via_now_ns();
			counted_from = bulk.completed;
		}
	}
	to_ns = via_now_ns();
	printf("goodput_mbit %.0f\n",
	       (double)(bulk.completed - counted_from) * MESSAGE * 8e3 / (double)(to_ns - from_ns));
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static void stream(bool pinging, uint64_t duration_ns)
{
	static double samples[PINGS_MAX];
	uint64_t posted = 0, pings = 0, sent_ns = 0, next_ns = 0, kept = 0;
	struct fi_via_stats stats;
	struct fi_via_ops *via;

	while (via_now_ns() < end_ns) {
		while (posted < bulk.completed + STREAM_DEPTH &&
		       !fi_tsend(bulk.ep, bulk.out, MESSAGE, NULL, bulk.peer, 0, &bulk))
			posted++;
		session_poll(&bulk);
		if (!pinging) {
			usleep(NAP_US);
			continue;
		}
		session_poll(&urgent);
		if (sent_ns && urgent.completed == pings) {
			next_ns = via_now_ns();
			if (kept < PINGS_MAX && end_ns - next_ns < duration_ns * 3 / 4)
				samples[kept++] = (double)(next_ns - sent_ns) / 2000;
			next_ns += VIA_MILLISECOND;
			sent_ns = 0;
		} else if (!sent_ns && via_now_ns() > next_ns) {
			POST(&urgent, fi_trecv(urgent.ep, urgent.in, 8, NULL, FI_ADDR_UNSPEC, 0, 0,
					       &urgent));
			sent_ns = via_now_ns();
			POST(&urgent, fi_tinject(urgent.ep, &urgent.card, pings ? 8 : FI_NAME_MAX,
						 urgent.peer, 0));
			pings++;
		}
	}
	qsort(samples, kept, sizeof(*samples), compare);
	if (pinging)
		printf("p99_us %.0f\n", samples[kept * 99 / 100]);
	if (!fi_open_ops(&bulk.domain->fid, FI_VIA_OPS, 0, (void **)&via, NULL) &&
	    !via->stats(bulk.ep, &stats, sizeof(stats)))
		printf("frames %llu resent %llu\n", (unsigned long long)stats.frames_sent,
		       (unsigned long long)stats.frames_resent);
}

int main(int argc, char **argv)
{
	union via_address address;
	struct session_plan plan = { .address = &address,
				     .caps = FI_TAGGED,
				     .buffer_size = MESSAGE };
	uint64_t duration_ns;
	bool pinging, sinking;

	if (argc != 6 || via_address_resolve(&address, argv[2], NULL, AF_INET, true))
		die(EXIT_USAGE, "this program is run by scripts/bench-network");
	plan.provider = argv[1];
	pinging = !strcmp(argv[4], "ping");
	sinking = !strcmp(argv[4], "sink");
	duration_ns = strtoul(argv[5], NULL, 10) * VIA_SECOND;
	plan.traffic_class = pinging ? FI_TC_BULK_DATA : 0;
	session_open(&bulk, &plan);
	plan.traffic_class = FI_TC_LOW_LATENCY;
	session_open(&urgent, &plan);
	if (bulk.card.error || urgent.card.error)
		die(EXIT_PROBLEM, "cannot open %s", plan.provider);
	pass_cards(argv[3], sinking);
	end_ns = via_now_ns() + duration_ns * 8 / 10;
	if (sinking)
		sink(duration_ns * 7 / 10);
	else
		stream(pinging, duration_ns);
	fflush(stdout);
	/* Whoever left first would fail the others' operations. */
	for (end_ns = via_now_ns() + (sinking ? duration_ns : 0); via_now_ns() < end_ns;) {
		fi_cq_read(bulk.cq, bulk.out, 16);
		fi_trecv(bulk.ep, bulk.in, MESSAGE, NULL, FI_ADDR_UNSPEC, 0, 0, &bulk);
		usleep(1000);
	}
	_exit(0);
}
