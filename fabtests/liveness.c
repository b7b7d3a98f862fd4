/* SPDX-License-Identifier: BSD-2-Clause */
/* Remote peers that only seem dead: behind a firewall's reload, suspended with us, or debugged. */
#include "harness/observe.h"

/* The third rank is the scheduler. The two others are silent together, and never alone for long. */
TEST(a_job_outlives_a_suspension_longer_than_the_timeout, .ranks = 3,
     .paths = PATH_UDP | PATH_RAW | PATH_AUTO)
{
	atomic_uint *step = job.board;
	struct endpoint *e;
	struct op *op;

	setting("PEER_TIMEOUT", "3");
	e = ENDPOINT();
	pass_round(e, 8, 0);
	BARRIER();
	if (job.rank == 0) {
		rank_stop(1);
		op = SEND(e, .flags = FI_DELIVERY_COMPLETE);
		attend_ms(300);
		*step = 1;
		WAIT_UNTIL(*step == 2);
		attend_ms(300);
		rank_continue(1);
		AWAIT(e, op);
	} else if (job.rank == 2) {
		WAIT_UNTIL(*step == 1);
		rank_stop(0);
		sleep_ms(3500);
		*step = 2;
		rank_continue(0);
	}
}

TEST(without_a_timeout_a_stopped_peer_is_waited_for_and_a_dead_one_is_found,
     .paths = PATH_SHM | PATH_UDP | PATH_AUTO)
{
	struct endpoint *e;
	struct op *op;

	setting("PEER_TIMEOUT", "off");
	e = ENDPOINT();
	pass_round(e, 8, 0);
	BARRIER();
	if (job.rank == 1)
		WAIT_UNTIL(false);
	rank_stop(1);
	op = SEND(e, .flags = FI_DELIVERY_COMPLETE);
	attend_ms(500);
	CHECK(!op->done);
	rank_continue(1);
	AWAIT(e, op);
	rank_kill(1);
	CHECK(FINISH(e, SEND(e, .flags = FI_DELIVERY_COMPLETE)) != 0);
}

/* The rule counts packets, so that its length does not depend on the machine. */
TEST(a_few_rejections_by_a_firewall_end_nothing, .paths = PATH_UDP | PATH_AUTO, .own_network = true)
{
	struct endpoint *e = ENDPOINT();

	pass_round(e, 8, 0);
	BARRIER();
	host_run(job.host,
		 "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; };"
		 "add rule ip t c meta l4proto udp numgen inc mod 1000000 < 3 counter reject'");
	BARRIER();
	pass_round(e, MIB, 1);
	host_run(job.host, "nft list table ip t | grep -q 'packets 3 '");
	CHECK_EQ(stats_of(e).peers_lost, 0);
}
