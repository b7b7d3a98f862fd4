/* SPDX-License-Identifier: BSD-2-Clause */
/* What someone without an endpoint's ticket can learn from its frames, or do with frames of his
 * own. */
#include <criterion/criterion.h>
#include <errno.h>
#include <via/buffer.h>

#include "xtp/simulator.h"

/* The simulator's odd nodes have a ticket. */
enum { CALLER, PRIVATE };

static struct simulator s = { .weather = { .delay_ns = 20 * VIA_MICROSECOND,
					   .queue_bytes = VIA_MIB } };

static void start(void)
{
	simulator_start(&s, 2, NULL);
}

static void stop(void)
{
	simulator_stop(&s);
}

TestSuite(ticket, .init = start, .fini = stop);

static size_t take_frame(unsigned node, uint8_t frame[VIA_FRAME_MAX])
{
	const struct via_batch *batch =
		via_xtp_emit(s.nodes[node].xtp, s.now_ns, &(void *){ NULL });

	cr_assert(batch);
	return via_gather(frame, batch->iov, batch->frames[0].iov_count);
}

static void give_frame(unsigned node, const uint8_t *frame, size_t length, enum via_link_kind link)
{
	struct via_origin origin = { .address.ipv4 = { .sin_family = AF_INET,
						       .sin_port = htons(!node + 1) },
				     .link = link };

	via_xtp_receive(s.nodes[node].xtp,
			&(struct via_arrival){ frame, length, length, &origin, false }, s.now_ns);
}

static struct flow *open_circuit(void)
{
	struct flow *flow = simulator_open(&s, CALLER, PRIVATE, 10);

	cr_assert(simulator_settle(&s, VIA_SECOND) && flow_complete(flow));
	return flow;
}

Test(ticket, a_wrong_one_is_refused_and_leaves_no_state)
{
	const struct via_xtp *callee = s.nodes[PRIVATE].xtp;
	struct flow *flow;

	s.nodes[PRIVATE].ticket++;
	flow = simulator_open(&s, CALLER, PRIVATE, 10);
	simulator_run(&s, VIA_MILLISECOND);
	cr_assert_eq(flow->error, -EACCES);
	cr_assert(!callee->id_count && !callee->half_open && !callee->accepted.count);
}

Test(ticket, a_first_frame_shows_neither_the_callee_s_nor_the_caller_s)
{
	static uint8_t frame[VIA_FRAME_MAX];
	uint64_t secrets[] = { s.nodes[PRIVATE].ticket, via_hash(7) };
	size_t length;

	s.nodes[CALLER].greeting = secrets[1];
	via_xtp_open(s.nodes[CALLER].xtp, &s, 0, secrets[0], 1472, s.now_ns);
	length = take_frame(CALLER, frame);
	for (size_t i = 0; i < via_count_of(secrets); i++)
		cr_assert_null(memmem(frame, length, &secrets[i], sizeof(secrets[i])));
}

/* The frame's own CRC is right, as it is for whoever makes one. */
Test(ticket, an_answer_without_its_proof_opens_no_circuit)
{
	struct flow *flow = simulator_open(&s, CALLER, PRIVATE, 10);
	struct xtp_long answer = { .type = XTP_LONG,
				   .version = XTP_VERSION,
				   .detail = 1472,
				   .from_nonce = 1,
				   .to_nonce = flow->circuit->nonce,
				   .to_id = flow->circuit->id,
				   .number = 1 };

	answer.crc = via_crc(UINT32_MAX, &answer, sizeof(answer));
	give_frame(CALLER, (uint8_t *)&answer, sizeof(answer), VIA_LINK_UDP);
	cr_assert_not(via_xtp_is_answered(flow->circuit));
	cr_assert(simulator_settle(&s, VIA_SECOND) && flow_complete(flow));
}

Test(ticket, a_short_frame_needs_its_verification_tag_beside_its_crc)
{
	static uint8_t frame[VIA_FRAME_MAX];
	struct flow *flow = open_circuit();
	uint64_t before = flow->other->circuit->frames_received;
	size_t length;

	via_xtp_probe(flow->circuit, s.now_ns);
	length = take_frame(CALLER, frame);
	for (unsigned wrong = 2; wrong--;) {
		frame[offsetof(struct xtp_short, verification)] ^= 1;
		give_frame(PRIVATE, frame, length, VIA_LINK_UDP);
		cr_assert_eq(flow->other->circuit->frames_received, before + !wrong);
	}
}

Test(ticket, raw_frames_count_only_while_frames_come_by_ip_too)
{
	static const struct {
		uint64_t pause_ns;
		enum via_link_kind link;
		bool taken;
	} steps[] = { { VIA_RAW_LEASE_NS / 2, VIA_LINK_RAW, true },
		      { VIA_RAW_LEASE_NS, VIA_LINK_RAW, false },
		      { 0, VIA_LINK_UDP, true },
		      { 0, VIA_LINK_RAW, true } };
	static uint8_t frame[VIA_FRAME_MAX];
	struct flow *flow = open_circuit();
	size_t length;

	s.nodes[PRIVATE].xtp->config.raw_needs_ip = true;
	via_xtp_probe(flow->circuit, s.now_ns);
	length = take_frame(CALLER, frame);
	for (size_t i = 0; i < via_count_of(steps); i++) {
		uint64_t before = flow->other->circuit->frames_received;

		s.now_ns += steps[i].pause_ns;
		give_frame(PRIVATE, frame, length, steps[i].link);
		cr_assert_eq(flow->other->circuit->frames_received, before + steps[i].taken);
	}
}
