/* SPDX-License-Identifier: BSD-2-Clause */
/* Endless flows on networks like real ones. Virtual time gives the same figures on every machine.
 */
#include <criterion/criterion.h>

#include "xtp/simulator.h"

#define US VIA_MICROSECOND
#define MS VIA_MILLISECOND

/* What Linux lets an ordinary user's socket hold. */
enum { SMALL_BUFFER = 212992 };

struct network {
	unsigned gigabits;
	uint64_t round_trip_ns;
	struct weather weather;	  /* without a queue, it gets one of a round trip, or 256 KiB */
	size_t buffer;		  /* 0: SMALL_BUFFER */
	unsigned senders;	  /* to node 0; 0: one */
	unsigned uplink_gigabits; /* 0: as the port */
	enum via_lane lane;	  /* of the data */
};

struct figures {
	double share, neighbours_share; /* of the port, which headers keep under 96% */
	double resent;
	uint64_t dropped, queue_ns;
};

static uint64_t bytes_per_second(unsigned gigabits)
{
	return gigabits * UINT64_C(125000000);
}

static void build(struct simulator *s, const struct network *network)
{
	uint64_t rate = bytes_per_second(network->gigabits);

	*s = (struct simulator){ .weather = network->weather,
				 .seed = 1,
				 .receive_budget =
					 network->buffer ? network->buffer : SMALL_BUFFER };
	s->weather.bytes_per_second = rate;
	s->weather.delay_ns = network->round_trip_ns / 2;
	if (!s->weather.queue_bytes)
		s->weather.queue_bytes =
			via_max(rate * network->round_trip_ns / VIA_SECOND, 256 * VIA_KIB);
	simulator_start(s, 1 + via_max(network->senders, 1), NULL);
	for (unsigned i = 1; i < s->node_count; i++)
		s->nodes[i].uplink_rate = network->uplink_gigabits
						  ? bytes_per_second(network->uplink_gigabits)
						  : rate;
}

static void open_flows(struct simulator *s, enum via_lane lane)
{
	for (unsigned i = 1; i < s->node_count; i++)
		via_xtp_set_lanes(simulator_open(s, i, 0, UINT64_MAX)->circuit,
				  (enum via_lane[]){ lane, lane, lane });
}

static void start(struct simulator *s, const struct network *network)
{
	build(s, network);
	open_flows(s, network->lane);
}

/* Runs for so many round trips, or as long as the port takes for so many MiB if that is longer. */
static void run(struct simulator *s, unsigned round_trips, unsigned mebibytes)
{
	simulator_run(s, via_max(2 * s->weather.delay_ns * round_trips,
				 mebibytes * VIA_MIB * VIA_SECOND / s->weather.bytes_per_second));
}

struct totals {
	uint64_t received, sent, resent;
};

static struct totals add_up(struct simulator *s)
{
	struct totals totals = { 0 };

	for (unsigned i = 1; i < s->node_count; i++) {
		struct flow *flow =
			via_container_of(s->nodes[i].flows.next, struct flow, node_link);

		cr_assert_eq(flow->error, 0);
		totals.sent += flow->circuit->frames_sent;
		totals.resent += flow->circuit->frames_resent;
		for (unsigned channel = 0; flow->other && channel < VIA_CHANNEL_COUNT; channel++)
			totals.received += flow->other->received[channel];
	}
	return totals;
}

/* Runs as above, and stops the simulator. */
static struct figures measure(struct simulator *s, unsigned round_trips, unsigned mebibytes)
{
	struct totals before = add_up(s), after;
	uint64_t start_ns = s->now_ns;
	struct figures figures;
	double capacity;

	s->frames_dropped = s->frames_queued = s->queued_ns = s->neighbour.delivered_bytes = 0;
	run(s, round_trips, mebibytes);
	after = add_up(s);
	capacity = (double)(s->now_ns - start_ns) * (double)s->weather.bytes_per_second / 1e9;
	figures = (struct figures){
		.share = (double)(after.received - before.received) / capacity,
		.neighbours_share = (double)s->neighbour.delivered_bytes / capacity,
		.resent =
			(double)(after.resent - before.resent) / (double)(after.sent - before.sent),
		.dropped = s->frames_dropped,
		.queue_ns = s->queued_ns / via_max(s->frames_queued, 1),
	};
	cr_log_info("%.0f Gbit/s, %.0f us: %.1f%% of the port, TCP %.1f%%, %.2f%% resent, queue "
		    "%.0f us",
		    (double)s->weather.bytes_per_second / 125e6, (double)s->weather.delay_ns / 500,
		    100 * figures.share, 100 * figures.neighbours_share, 100 * figures.resent,
		    (double)figures.queue_ns / 1000);
	simulator_stop(s);
	return figures;
}

/* The steady state. */
static struct figures try(struct network network, unsigned round_trips, unsigned mebibytes)
{
	struct simulator s;

	start(&s, &network);
	run(&s, round_trips, mebibytes);
	return measure(&s, round_trips, mebibytes);
}

Test(one_flow, fills_the_link_at_any_round_trip_with_small_buffers)
{
	static const struct {
		unsigned gigabits, microseconds;
	} paths[] = { { 1, 10 },    { 1, 2000 }, { 1, 20000 }, { 10, 100 },
		      { 10, 2000 }, { 25, 10 },	 { 25, 200 },  { 25, 480 },
		      { 25, 520 },  { 100, 10 }, { 100, 50 },  { 100, 200 } };

	for (size_t i = 0; i < sizeof(paths) / sizeof(*paths); i++) {
		struct network network = { .gigabits = paths[i].gigabits,
					   .round_trip_ns = paths[i].microseconds * US };

		cr_expect_gt(try(network, 24, 8).share, 0.85, "path %zu", i);
	}
}

Test(one_flow, on_a_path_that_holds_more_sends_a_channel_window_each_round_trip)
{
	struct simulator s;

	start(&s, &(struct network){ .gigabits = 100, .round_trip_ns = 20 * MS });
	run(&s, 36, 0);
	cr_assert_gt(measure(&s, 4, 0).share * (double)bytes_per_second(100) * 0.02,
		     0.85 * XTP_CHANNEL_WINDOW);
}

Test(one_flow, fills_the_link_again_after_its_route_has_grown_longer)
{
	struct simulator s;

	start(&s, &(struct network){ .gigabits = 10, .round_trip_ns = 20 * US });
	run(&s, 0, 4);
	s.weather.delay_ns = 250 * US;
	run(&s, 600, 0);
	cr_assert_gt(measure(&s, 20, 0).share, 0.85);
}

Test(one_flow, keeps_the_link_full_under_random_loss)
{
	for (unsigned percent = 1; percent <= 2; percent++) {
		struct network network = { .gigabits = 10,
					   .round_trip_ns = 100 * US,
					   .weather.loss = 100 * percent,
					   .buffer = 4 * VIA_MIB };

		cr_expect_gt(try(network, 0, 32).share, 0.8);
	}
}

Test(one_flow, fills_the_link_under_interrupt_moderation_in_any_lane)
{
	for (enum via_lane lane = VIA_LANE_NORMAL; lane <= VIA_LANE_BULK; lane++) {
		struct network network = { .gigabits = 10,
					   .round_trip_ns = 20 * US,
					   .weather.moderation_ns = 125 * US,
					   .buffer = 4 * VIA_MIB,
					   .lane = lane };

		cr_expect_gt(try(network, 0, 32).share, 0.85);
	}
}

Test(one_flow, overflows_no_small_buffer_under_interrupt_moderation)
{
	struct network network = { .gigabits = 25,
				   .round_trip_ns = 20 * US,
				   .weather = { .moderation_ns = 125 * US,
						.socket_bytes = SMALL_BUFFER * 5 / 4 } };
	struct figures figures = try(network, 0, 8);

	cr_assert_lt(figures.resent, 0.01);
	/* The buffer is the limit: it is filled once in two interrupts at least. */
	cr_assert_gt(figures.share * (double)bytes_per_second(25) * 250e-6, 0.85 * SMALL_BUFFER);
}

Test(pacing, takes_a_fast_sender_through_a_shallow_queue_even_with_late_timers)
{
	for (uint64_t slack_ns = 0; slack_ns <= 200 * US; slack_ns += 200 * US) {
		struct network network = { .gigabits = 1,
					   .round_trip_ns = 10 * MS,
					   .weather = { .queue_bytes = 192 * VIA_KIB,
							.timer_slack_ns = slack_ns },
					   .uplink_gigabits = 25 };
		struct figures figures = try(network, 100, 0);

		cr_expect_gt(figures.share, 0.7);
		cr_expect_lt(figures.resent, 0.02);
	}
}

Test(pacing, lets_a_short_burst_into_an_idle_path_leave_at_once)
{
	static const char burst[64 * VIA_KIB];
	struct simulator s;
	struct flow *flow;

	build(&s, &(struct network){ .gigabits = 1, .round_trip_ns = 20 * MS });
	flow = simulator_open(&s, 1, 0, VIA_MIB);
	cr_assert(simulator_settle(&s, VIA_SECOND));
	cr_assert(via_xtp_lend(flow->circuit, VIA_CHANNEL_DATA, burst, sizeof(burst)));
	while (via_xtp_emit(s.nodes[1].xtp, s.now_ns, &(void *){ NULL }))
		continue;
	cr_assert_eq(via_xtp_unsent(flow->circuit), 0);
	simulator_stop(&s);
}

Test(sharing, sixteen_senders_resend_little_at_any_speed)
{
	static const unsigned speeds[] = { 1, 10, 25, 100 };

	for (size_t i = 0; i < 2 * sizeof(speeds) / sizeof(*speeds); i++) {
		struct network network = { .gigabits = speeds[i / 2],
					   .round_trip_ns = 20 * US,
					   .buffer = i % 2 ? 4 * VIA_MIB : SMALL_BUFFER,
					   .senders = 16 };
		struct figures figures = try(network, 0, 24);

		cr_expect_gt(figures.share, 0.85, "case %zu", i);
		cr_expect_lt(figures.resent, 0.02, "case %zu", i);
	}
}

Test(sharing, marks_keep_the_queue_short_with_no_loss)
{
	for (unsigned senders = 1; senders <= 8; senders *= 8) {
		struct network network = { .gigabits = 25,
					   .round_trip_ns = 40 * US,
					   .weather = { .queue_bytes = VIA_MIB,
							.marking_bytes = 96 * VIA_KIB },
					   .buffer = 4 * VIA_MIB,
					   .senders = senders,
					   .uplink_gigabits = 100 };
		struct figures figures = try(network, 0, 24);

		cr_expect_gt(figures.share, 0.85);
		cr_expect_eq(figures.dropped, 0);
		cr_expect_lt(figures.queue_ns, 40 * US);
	}
}

Test(sharing, tcp_and_we_each_keep_a_quarter_whoever_came_first)
{
	static const unsigned speeds[] = { 1, 25, 100 };

	for (size_t i = 0; i < 2 * sizeof(speeds) / sizeof(*speeds); i++) {
		struct simulator s;
		struct figures figures;

		build(&s, &(struct network){ .gigabits = speeds[i / 2],
					     .round_trip_ns = 20 * US,
					     .buffer = 4 * VIA_MIB });
		for (unsigned turn = 0; turn < 2; turn++) {
			if (turn == i % 2)
				open_flows(&s, VIA_LANE_NORMAL);
			else
				simulator_add_neighbour(&s);
			run(&s, 0, turn ? 32 : 8);
		}
		figures = measure(&s, 0, 128);
		cr_expect_gt(figures.share, 0.25, "case %zu", i);
		cr_expect_gt(figures.neighbours_share, 0.25, "case %zu", i);
	}
}

Test(sharing, the_bulk_lane_keeps_a_deep_queue_short)
{
	for (unsigned senders = 1; senders <= 4; senders *= 4) {
		struct network network = { .gigabits = 10,
					   .round_trip_ns = 20 * US,
					   .weather.queue_bytes = 16 * VIA_MIB,
					   .buffer = 4 * VIA_MIB,
					   .senders = senders,
					   .uplink_gigabits = 25,
					   .lane = VIA_LANE_BULK };
		struct figures figures = try(network, 0, 48);

		cr_expect_gt(figures.share, 0.85);
		cr_expect_lt(figures.queue_ns, 120 * US);
	}
}

Test(sharing, the_bulk_lane_spreads_a_small_window_over_four_batches)
{
	static const uint8_t bytes[VIA_MIB];
	const enum via_lane lanes[] = { VIA_LANE_BULK, VIA_LANE_BULK, VIA_LANE_BULK };
	unsigned batches = 0;
	struct simulator s;
	struct flow *flow;

	build(&s, &(struct network){ .gigabits = 1, .round_trip_ns = 20 * US });
	flow = simulator_open(&s, 1, 0, 1);
	cr_assert(simulator_settle(&s, VIA_SECOND));
	via_xtp_set_lanes(flow->circuit, lanes);
	cr_assert(via_xtp_lend(flow->circuit, VIA_CHANNEL_DATA, bytes, sizeof(bytes)));
	while (via_xtp_emit(s.nodes[1].xtp, s.now_ns, &(void *){ NULL }))
		batches++;
	cr_assert_lt(flow->circuit->congestion.in_flight, VIA_BATCH_BYTES);
	cr_assert_geq(batches, 4);
	simulator_stop(&s);
}

Test(overtaking, by_short_batches_does_not_pass_for_loss)
{
	for (unsigned gigabits = 1; gigabits <= 10; gigabits *= 10) {
		struct simulator s;
		struct figures figures;

		/* With data both ways, each side's status overtakes its own bulk. */
		build(&s, &(struct network){
				  .gigabits = gigabits,
				  .round_trip_ns = 20 * US,
				  .weather = { .few_first = true, .queue_bytes = 16 * VIA_MIB },
				  .buffer = 4 * VIA_MIB });
		s.nodes[0].uplink_rate = s.nodes[1].uplink_rate;
		s.answer_goal = UINT64_MAX;
		open_flows(&s, VIA_LANE_NORMAL);
		figures = measure(&s, 0, 32);
		cr_expect_eq(figures.dropped, 0);
		cr_expect_lt(figures.resent, 0.002);
		cr_expect_gt(figures.share, 0.85);
	}
}
