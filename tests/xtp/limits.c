/* SPDX-License-Identifier: BSD-2-Clause */
/* How long a circuit waits for its peer, and how much peers can make an endpoint keep. */
#include <criterion/criterion.h>
#include <errno.h>

#include "xtp/simulator.h"

#define NEARBY .delay_ns = 10 * VIA_MICROSECOND
#define HOUR (3600 * VIA_SECOND)

static struct flow *established(struct simulator *s)
{
	struct flow *flow;

	simulator_start(s, 2, NULL);
	flow = simulator_open(s, 0, 1, 10);
	cr_assert(simulator_settle(s, VIA_SECOND));
	simulator_run(s, VIA_SECOND);
	return flow;
}

/* The peer has accepted the flow, but from then on all frames are lost, and the opener waits on. */
static struct flow *accepted_unheard(struct simulator *s)
{
	struct flow *flow;

	simulator_start(s, 2, NULL);
	flow = simulator_open(s, 0, 1, 10);
	s->nodes[0].xtp->config.peer_timeout_ns = VIA_TIMEOUT_OFF;
	s->weather.loss = 10000;
	simulator_run(s, VIA_MILLISECOND);
	return flow;
}

static void close_flow(struct flow *flow)
{
	via_xtp_close(flow->circuit);
	flow->circuit = NULL;
}

Test(silence, counts_only_while_we_run)
{
	struct simulator s = { .weather = { NEARBY } };
	struct flow *flow = established(&s);

	s.weather.loss = 10000;
	via_xtp_probe(flow->circuit, s.now_ns);
	simulator_run(&s, 10 * VIA_SECOND);
	s.nodes[0].paused_until_ns = s.now_ns + HOUR;
	simulator_run(&s, HOUR + 9 * VIA_SECOND);
	cr_assert_eq(flow->error, 0);
	simulator_run(&s, 2 * VIA_SECOND);
	cr_assert_eq(flow->error, -ETIMEDOUT);
	simulator_stop(&s);
}

Test(silence, without_a_timeout_ends_only_half_open_circuits_that_crowd_out_others)
{
	struct simulator s = { .weather = { NEARBY } };
	struct flow *flow;

	simulator_start(&s, 2, NULL);
	for (unsigned i = 0; i < 2; i++)
		s.nodes[i].xtp->config.peer_timeout_ns = VIA_TIMEOUT_OFF;
	flow = simulator_open(&s, 0, 1, 10);
	s.weather.loss = 10000;
	simulator_run(&s, HOUR);
	cr_assert(!flow->error && !flow->other->error);
	s.nodes[1].xtp->config.max_half_open = 1;
	simulator_run(&s, HOUR);
	cr_assert(!flow->error && flow->other->error == -ETIMEDOUT);
	cr_assert_eq(s.nodes[1].xtp->accepted.count, 0);
	simulator_stop(&s);
}

static void report_closed(struct simulator *s, struct flow *flow, unsigned tenths)
{
	for (unsigned i = 0; i < tenths && !flow->error; i++) {
		via_xtp_port_closed(flow->circuit, s->now_ns);
		simulator_run(s, 100 * VIA_MILLISECOND);
	}
}

Test(closed_port, is_believed_only_if_reports_go_on_and_the_peer_is_silent)
{
	struct simulator s = { .weather = { NEARBY } };
	struct flow *flow = established(&s);

	report_closed(&s, flow, 50);
	cr_assert_eq(flow->error, 0);
	s.weather.loss = 10000;
	report_closed(&s, flow, 5);
	simulator_run(&s, 11 * VIA_SECOND);
	report_closed(&s, flow, 2);
	s.nodes[0].paused_until_ns = s.now_ns + HOUR;
	simulator_run(&s, HOUR);
	report_closed(&s, flow, 2);
	cr_assert_eq(flow->error, 0);
	report_closed(&s, flow, 10);
	cr_assert_eq(flow->error, -ECONNRESET);
	simulator_stop(&s);
}

Test(closed_port, refuses_a_first_contact_unless_the_answer_is_just_behind)
{
	for (unsigned answered = 0; answered < 2; answered++) {
		struct simulator s = { .weather = { NEARBY, .loss = answered ? 0 : 10000 } };
		struct flow *flow;

		simulator_start(&s, 2, NULL);
		flow = simulator_open(&s, 0, 1, 10);
		report_closed(&s, flow, 1);
		cr_assert_eq(flow->error, answered ? 0 : -ECONNREFUSED);
		simulator_stop(&s);
	}
}

/* The simulator fails the test if the first frame is accepted again. */
Test(time_wait_circuits, outlive_a_suspension_and_the_repeats_of_their_opener)
{
	struct simulator s = { .weather = { NEARBY } };
	struct flow *flow = accepted_unheard(&s);

	close_flow(flow->other);
	s.nodes[1].paused_until_ns = s.now_ns + HOUR;
	simulator_run(&s, HOUR);
	for (unsigned i = 0; i < 10; i++) {
		simulator_run(&s, 30 * VIA_SECOND);
		cr_assert_eq(s.nodes[1].xtp->accepted.count, 1);
		simulator_replay_first_packet(&s);
	}
	simulator_run(&s, 41 * VIA_SECOND);
	cr_assert_eq(s.nodes[1].xtp->accepted.count, 0);
	simulator_stop(&s);
}

Test(time_wait_circuits, that_have_expired_still_keep_a_first_message_from_arriving_twice)
{
	struct simulator s = { .weather = { NEARBY } };
	struct flow *flow = accepted_unheard(&s);

	close_flow(flow->other);
	simulator_run(&s, 100 * VIA_SECOND);
	cr_assert_eq(s.nodes[1].xtp->accepted.count, 0);
	s.weather.loss = 0;
	simulator_run(&s, VIA_SECOND);
	cr_assert_eq(flow->error, -ECONNREFUSED);
	simulator_stop(&s);
}

Test(time_wait_circuits, at_their_limit_hold_up_first_contacts_until_one_expires)
{
	struct simulator s = { .weather = { NEARBY } };
	struct flow *flow;

	simulator_start(&s, 3, NULL);
	s.nodes[0].xtp->config.wall_ns += HOUR;
	s.nodes[1].xtp->time_wait_count = XTP_TIME_WAIT_MAX - 1;
	flow = simulator_open(&s, 0, 1, 10);
	cr_assert(simulator_settle(&s, VIA_SECOND));
	close_flow(flow->other);
	simulator_run(&s, 30 * VIA_SECOND);
	flow = simulator_open(&s, 2, 1, 10);
	simulator_run(&s, 9 * VIA_SECOND);
	cr_assert(!flow->other && !flow->error);
	simulator_run(&s, 2 * VIA_SECOND);
	cr_assert(flow_complete(flow));
	simulator_stop(&s);
}

Test(fragments, of_all_peers_share_one_limit_and_flows_move_without_any_room)
{
	for (size_t room = 0; room <= 20 * VIA_KIB; room += 20 * VIA_KIB) {
		struct simulator s = { .weather = { NEARBY, .loss = 300, .refusal = 100 } };
		struct flow *flows[4];
		struct via_xtp *xtp;

		simulator_start(&s, 5, NULL);
		xtp = s.nodes[0].xtp;
		xtp->held = XTP_HELD_MAX - room;
		for (unsigned i = 0; i < 4; i++)
			flows[i] = simulator_open(&s, 1 + i, 0, 300 * VIA_KIB);
		for (unsigned i = 0; i < 1000; i++) {
			size_t held = 0;

			simulator_run(&s, 10 * VIA_MICROSECOND);
			via_list_for_each(flow, &s.nodes[0].flows, struct flow, node_link)
				for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
					held += flow->circuit->in[channel].memory;
			cr_assert_leq(held, room);
		}
		cr_assert(simulator_settle(&s, HOUR));
		for (unsigned i = 0; i < 4; i++)
			cr_assert(flow_complete(flows[i]));
		cr_assert_eq(xtp->held, XTP_HELD_MAX - room);
		simulator_stop(&s);
	}
}

Test(farewell, tells_each_side_what_arrived_whenever_both_close_and_whatever_is_lost)
{
	for (uint64_t seed = 1; seed <= 300; seed++) {
		struct simulator s = { .seed = seed, .first_seed = seed, .weather = { NEARBY } };
		struct flow *ends[2];

		s.answer_goal = simulator_random(&s) % 3 * 5000;
		simulator_start(&s, 2, seed % 4 ? NULL : "a key");
		ends[0] = simulator_open(&s, 0, 1, 1 + simulator_random(&s) % 20000);
		while (!(ends[1] = ends[0]->other))
			simulator_run(&s, 10 * VIA_MICROSECOND);
		for (unsigned i = 0; i < 2; i++) {
			/* Up to a blackout, which ends within the timeout. */
			s.weather.loss = simulator_random(&s) % 6 * 2000;
			simulator_run(&s, simulator_random(&s) % (VIA_MICROSECOND << seed % 22));
			simulator_leave(ends[(seed + i) % 2]);
		}
		simulator_run(&s, 3 * VIA_SECOND);
		s.weather.loss = via_min(s.weather.loss, 5000);
		simulator_run(&s, 60 * VIA_SECOND);
		for (unsigned i = 0; i < 2; i++)
			cr_assert(ends[i]->error == -ESHUTDOWN && !ends[i]->doubts, "seed %u: %s",
				  (unsigned)seed, ends[i]->cause ? ends[i]->cause : "no end");
		simulator_stop(&s);
	}
}
