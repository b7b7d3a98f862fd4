/* SPDX-License-Identifier: BSD-2-Clause */
/* The protocol in the simulator. SIMULATOR_SEEDS and SIMULATOR_FIRST_SEED choose a longer run. */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "xtp/simulator.h"

#define GIGABIT .bytes_per_second = 125000000, .queue_bytes = 128 * VIA_KIB
#define NEARBY .delay_ns = 10 * VIA_MICROSECOND
#define LONG_ENOUGH (300 * VIA_SECOND)

static uint64_t from_environment(const char *name, uint64_t otherwise)
{
	return getenv(name) ? strtoull(getenv(name), NULL, 10) : otherwise;
}

static unsigned perhaps(struct simulator *s, unsigned most)
{
	return simulator_random(s) % 2 ? simulator_random(s) % most : 0;
}

/* Returns whether a node was restarted. */
static bool disturb(struct simulator *s)
{
	unsigned node = simulator_random(s) % s->node_count, choice = simulator_random(s) % 10;

	if (choice == 0)
		simulator_restart(s, node);
	else if (choice == 1)
		s->nodes[node].paused_until_ns = s->now_ns + simulator_random(s) % (2 * VIA_SECOND);
	else if (choice == 2)
		s->weather.mtu = VIA_XTP_FRAME_MIN + simulator_random(s) % 1000;
	else if (choice == 3 && s->first_packet)
		simulator_replay_first_packet(s);
	return choice == 0;
}

/* From 100 Mbit/s to 1.6 Gbit/s, in steps of two: a sender twice as fast loses every other frame.
 */
static uint64_t some_rate(struct simulator *s)
{
	return UINT64_C(12500000) << simulator_random(s) % 5;
}

/* Long flows need a calm start, to open their windows far enough to overrun a queue. */
static void try_seed(uint64_t seed, bool long_flows)
{
	struct simulator s = { .seed = seed, .first_seed = seed };
	bool restarted = false;

	s.weather = (struct weather){ perhaps(&s, 2000),
				      perhaps(&s, 500),
				      perhaps(&s, 300),
				      perhaps(&s, 3000),
				      1000 + perhaps(&s, 3000000),
				      1 + perhaps(&s, 5000000),
				      .bytes_per_second = 125000000 * (uint64_t)perhaps(&s, 3),
				      .queue_bytes = 16 * VIA_KIB + perhaps(&s, 200000),
				      .refusal = perhaps(&s, 500),
				      .alternation = perhaps(&s, long_flows ? 20 : 1000) };
	if (long_flows) {
		s.weather.loss = s.weather.corruption = s.weather.delaying = 0;
		s.receive_budget = 200 * VIA_KIB + perhaps(&s, 4 * VIA_MIB);
	}
	s.answer_goal = perhaps(&s, 20000);
	simulator_start(&s, 3, seed % 8 ? NULL : "a job key");
	for (unsigned i = 0; i < 3 && (long_flows || seed % 2); i++) {
		s.nodes[i].port_rate = some_rate(&s);
		s.nodes[i].uplink_rate = some_rate(&s);
	}
	for (unsigned i = 0; i < (long_flows ? 2 : 5); i++) {
		unsigned from = simulator_random(&s) % 3;

		simulator_open(&s, from, (from + 1 + simulator_random(&s) % 2) % 3,
			       long_flows ? VIA_MIB : 1 + perhaps(&s, 60000));
		simulator_run(&s, perhaps(&s, 2000000));
		restarted |= disturb(&s);
	}
	if (!simulator_settle(&s, LONG_ENOUGH))
		cr_assert_fail("seed %llu hangs", (unsigned long long)seed);
	for (struct node *node = s.nodes; node < s.nodes + s.node_count; node++)
		via_list_for_each(flow, &node->flows, struct flow, node_link)
			if (flow->error ? !restarted
					: flow->other && !flow_complete(flow) && !restarted)
				cr_assert_fail("seed %llu: a flow is incomplete, with error %d",
					       (unsigned long long)seed, flow->error);
	simulator_stop(&s);
}

static void try_seeds(bool long_flows)
{
	uint64_t first = from_environment("SIMULATOR_FIRST_SEED", 1);
	/* A seed with long flows costs as much as twenty without. */
	uint64_t count = from_environment("SIMULATOR_SEEDS", 2000) / (long_flows ? 20 : 1);

	for (uint64_t seed = first; seed < first + via_max(count, 1); seed++)
		try_seed(seed, long_flows);
}

Test(protocol, delivers_exactly_once_in_any_weather)
{
	try_seeds(false);
}

Test(protocol, long_flows_keep_moving_between_ports_of_any_rates)
{
	try_seeds(true);
}

Test(protocol, more_holes_than_a_status_can_name_are_all_filled)
{
	struct simulator s = { .weather = { NEARBY, .bytes_per_second = 12500000,
					    .queue_bytes = 256 * VIA_KIB },
			       .receive_budget = 4 * VIA_MIB };
	struct flow *flow;

	simulator_start(&s, 2, NULL);
	s.nodes[0].uplink_rate = 2 * s.weather.bytes_per_second;
	flow = simulator_open(&s, 0, 1, 8 * VIA_MIB);
	/* The port needs 2.1 s for this. */
	cr_assert(simulator_settle(&s, 2500 * VIA_MILLISECOND) && flow_complete(flow));
	simulator_stop(&s);
}

Test(protocol, the_oldest_data_gets_through_while_newer_data_takes_every_good_turn)
{
	/* This seed loses one piece in each round, for as long as there is newer data. */
	try_seed(2598, true);
}

Test(protocol, a_lone_frame_gets_through_a_port_that_drops_every_other)
{
	struct simulator s = { .weather = { NEARBY } };
	struct flow *flow;

	simulator_start(&s, 2, NULL);
	s.nodes[1].alternating = UINT64_C(1) << 40;
	flow = simulator_open(&s, 0, 1, 10);
	cr_assert(simulator_settle(&s, LONG_ENOUGH) && flow_complete(flow));
	simulator_stop(&s);
}

Test(protocol, the_first_message_waits_for_nothing_and_later_ones_have_short_headers)
{
	struct simulator s = { .weather = { NEARBY } };
	struct flow *flow;

	simulator_start(&s, 2, NULL);
	flow = simulator_open(&s, 0, 1, 10);
	simulator_run(&s, 11 * VIA_MICROSECOND);
	cr_assert(flow_complete(flow));
	cr_assert(simulator_settle(&s, VIA_SECOND));
	memset(via_xtp_reserve(flow->circuit, VIA_CHANNEL_REQUEST, 1), 0, 1);
	via_xtp_commit(flow->circuit, VIA_CHANNEL_REQUEST, 1);
	cr_assert_eq(via_xtp_emit(s.nodes[0].xtp, s.now_ns, &(void *){ NULL })->frames[0].length,
		     16 + 7 + 1);
	simulator_stop(&s);
}

Test(protocol, a_replayed_first_frame_is_not_delivered)
{
	for (unsigned way = 0; way < 4; way++) {
		struct simulator s = { .weather = { NEARBY } };
		struct flow *flow;

		simulator_start(&s, 2, way / 2 ? "a job key" : NULL);
		flow = simulator_open(&s, 0, 1, 10);
		cr_assert(simulator_settle(&s, VIA_SECOND) && flow_complete(flow));
		simulator_run(&s, VIA_MILLISECOND);
		if (way % 2) {
			simulator_restart(&s, 1);
		} else {
			via_xtp_close(flow->other->circuit);
			flow->other->circuit = NULL;
		}
		simulator_replay_first_packet(&s);
		simulator_run(&s, VIA_MILLISECOND);
		cr_assert_eq(s.nodes[1].xtp->accepted.count, 0);
		/* The cookie that the replay earned may have made it ask already. */
		if (!flow->error)
			via_xtp_probe(flow->circuit, s.now_ns);
		/* Under a key, a refusal is believed once it has been repeated for a second. */
		simulator_run(&s, way / 2 ? 2 * VIA_SECOND : VIA_SECOND);
		cr_assert_eq(flow->error, -ECONNRESET);
		simulator_stop(&s);
	}
}

Test(protocol, a_first_frame_from_a_clock_that_is_ahead_is_not_delivered_twice)
{
	struct simulator s = { .weather = { NEARBY } };
	struct flow *flow;

	simulator_start(&s, 2, NULL);
	s.nodes[0].xtp->config.wall_ns += 2 * VIA_SECOND;
	simulator_run(&s, VIA_MILLISECOND);
	flow = simulator_open(&s, 0, 1, 10);
	cr_assert(simulator_settle(&s, VIA_SECOND) && flow_complete(flow));
	simulator_run(&s, VIA_MILLISECOND);
	via_xtp_close(flow->other->circuit);
	flow->other->circuit = NULL;
	simulator_run(&s, 3 * VIA_SECOND);
	/* The simulator fails the test if it is accepted again. */
	simulator_replay_first_packet(&s);
	simulator_run(&s, VIA_MILLISECOND);
	simulator_stop(&s);
}

Test(protocol, a_receiver_that_takes_nothing_still_notices_death)
{
	struct simulator s = { .weather = { NEARBY, .refusal = 10000 } };
	struct flow *flow;

	simulator_start(&s, 2, NULL);
	flow = simulator_open(&s, 0, 1, 1);
	simulator_run(&s, VIA_SECOND);
	s.weather.loss = 10000;
	via_xtp_probe(flow->other->circuit, s.now_ns);
	simulator_run(&s, 21 * VIA_SECOND);
	cr_assert_eq(flow->other->error, -ETIMEDOUT);
	simulator_stop(&s);
}

Test(protocol, numbers_and_offsets_wrap)
{
	const uint64_t near = (UINT64_C(1) << 32) - 100;
	struct simulator s = { .weather = { NEARBY, .loss = 500, .delaying = 500,
					    .jitter_ns = 100000 } };
	struct flow *flow;

	simulator_start(&s, 2, NULL);
	flow = simulator_open(&s, 0, 1, 1);
	cr_assert(simulator_settle(&s, VIA_SECOND));
	simulator_run(&s, VIA_SECOND);
	flow->circuit->next_number = near;
	flow->other->circuit->largest = near - 1;
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		struct xtp_outflow *out = &flow->circuit->out[channel];

		out->taken = out->sent = out->end = flow->other->circuit->in[channel].taken = near;
	}
	flow->goal = VIA_MIB;
	via_xtp_probe(flow->circuit, s.now_ns);
	cr_assert(simulator_settle(&s, LONG_ENOUGH) && flow_complete(flow));
	cr_assert_gt(flow->circuit->next_number, UINT64_C(1) << 32);
	simulator_stop(&s);
}

Test(protocol, silence_ends_in_a_timeout_and_an_unproven_address_gets_no_bulk)
{
	struct simulator s = { .weather = { NEARBY }, .answer_goal = 10 * VIA_MIB };
	struct flow *flow;

	simulator_start(&s, 2, NULL);
	flow = simulator_open(&s, 0, 1, 10);
	s.weather.loss = 10000;
	simulator_run(&s, 19 * VIA_SECOND);
	cr_assert_eq(flow->error, 0);
	cr_assert_leq(flow->other->circuit->out[0].sent + flow->other->circuit->out[2].sent,
		      2 * 1472);
	simulator_run(&s, 2 * VIA_SECOND);
	cr_assert(flow->error == -ETIMEDOUT && flow->other->error == -ETIMEDOUT);
	simulator_stop(&s);
}

Test(protocol, another_version_is_refused_by_name)
{
	struct simulator s = { .weather = { NEARBY, .loss = 10000 } };
	struct xtp_long header = { .type = XTP_REFUSE,
				   .version = XTP_VERSION + 1,
				   .detail = XTP_REFUSE_VERSION };
	struct flow *flow;

	simulator_start(&s, 2, NULL);
	flow = simulator_open(&s, 0, 1, 10);
	header.to_nonce = flow->circuit->nonce;
	header.crc = via_crc(UINT32_MAX, &header, sizeof(header));
	via_xtp_receive(s.nodes[0].xtp,
			&(struct via_arrival){ (void *)&header, sizeof(header), sizeof(header),
					       &(struct via_origin){ .link = 0 }, false },
			s.now_ns);
	cr_assert_eq(flow->error, -EPROTO);
	for (int version = XTP_VERSION; version <= XTP_VERSION + 1; version++) {
		char name[32];

		snprintf(name, sizeof(name), "version %d", version);
		cr_assert(strstr(flow->cause, name));
	}
	simulator_stop(&s);
}

struct outcome {
	double share_of_link, resent;
};

/* All other nodes send to node 0. Virtual time makes these figures the same on every machine. */
static struct outcome converge(struct weather weather, unsigned senders, uint64_t bytes_each)
{
	struct simulator s = { .weather = weather, .seed = 1 };
	uint64_t start_ns, sent = 0, resent = 0;
	struct outcome outcome;

	simulator_start(&s, senders + 1, NULL);
	start_ns = s.now_ns;
	for (unsigned i = 1; i <= senders; i++)
		simulator_open(&s, i, 0, bytes_each / VIA_CHANNEL_COUNT);
	cr_assert(simulator_settle(&s, LONG_ENOUGH));
	for (unsigned i = 1; i <= senders; i++) {
		struct flow *flow = via_container_of(s.nodes[i].flows.next, struct flow, node_link);

		cr_assert(flow_complete(flow), "sender %u ended with %d", i, flow->error);
		sent += flow->circuit->frames_sent;
		resent += flow->circuit->frames_resent;
	}
	cr_assert_leq(s.most_memory, 3 * XTP_CHANNEL_WINDOW);
	outcome = (struct outcome){ (double)(senders * bytes_each) * 1e9 /
					    (double)(s.now_ns - start_ns) /
					    (double)weather.bytes_per_second,
				    (double)resent / (double)sent };
	cr_log_info("%u senders: %.1f%% of the link, %.3f%% sent again", senders,
		    100 * outcome.share_of_link, 100 * outcome.resent);
	simulator_stop(&s);
	return outcome;
}

Test(congestion, sixteen_senders_share_a_shallow_queue)
{
	struct outcome outcome = converge((struct weather){ NEARBY, GIGABIT }, 16, 16 * VIA_MIB);

	cr_assert_gt(outcome.share_of_link, 0.9);
	cr_assert_lt(outcome.resent, 0.02);
}

Test(congestion, a_thousand_senders_all_finish)
{
	cr_assert_gt(
		converge((struct weather){ NEARBY, GIGABIT }, 1000, 96 * VIA_KIB).share_of_link,
		0.5);
}

Test(congestion, reordering_is_not_loss)
{
	/* At this rate, 64 frames take 775 microseconds. */
	struct weather weather = { NEARBY, .bytes_per_second = 125000000,
				   .queue_bytes = 16 * VIA_MIB, .delaying = 1000,
				   .jitter_ns = 775 * VIA_MICROSECOND };

	cr_assert_lt(converge(weather, 1, 192 * VIA_MIB).resent, 0.001);
}

Test(congestion, a_long_path_fills_within_default_buffers)
{
	struct weather weather = { .delay_ns = 10 * VIA_MILLISECOND,
				   .bytes_per_second = 125000000,
				   .queue_bytes = 2500000 };

	cr_assert_gt(converge(weather, 1, 768 * VIA_MIB).share_of_link, 0.85);
}

Test(seal, the_keyed_hash_is_siphash)
{
	const uint64_t secret[] = { UINT64_C(0x0706050403020100), UINT64_C(0x0f0e0d0c0b0a0908) };

	cr_assert_eq(via_keyed_hash(secret, NULL, 0), UINT64_C(0x726fdb47dd0e0e31));
	cr_assert_eq(via_keyed_hash(secret, secret, 1), UINT64_C(0x93f5f5799a932462));
}
