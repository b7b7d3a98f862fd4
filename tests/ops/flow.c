/* SPDX-License-Identifier: BSD-2-Clause */
/* Each side of flow control, and the reader of records, against a peer that the test plays. */
#include <criterion/criterion.h>

#include "ops/access.h"
#include "ops/drain.h"
#include "ops/send.h"
#include "ops/stand.h"

enum { SIZE = 4096 - VIA_MESSAGE_COST, PER_WINDOW = VIA_WINDOW_MIN / 4096 };

static struct stand stand;
static struct via_peer *peer;
static struct via_ops_peer *ops;
static uint8_t data[VIA_EAGER_MAX];

static void open_with(const char *data_limit, const char *count_limit)
{
	setenv("FI_VIA_UNEXPECTED_DATA", data_limit, 1);
	setenv("FI_VIA_UNEXPECTED_COUNT", count_limit, 1);
	stand_open(&stand);
	peer = stand_peer(&stand);
	ops = via_ops_peer(peer);
}

static void close_stand(void)
{
	via_peer_part(peer);
	via_leave(stand.strand);
	via_helper_resume();
	via_ep_close(stand.ep);
}

TestSuite(flow, .fini = close_stand);

static void give(const struct via_record *record)
{
	enum via_channel channel = stand_channel(record->head.type);
	uint8_t bytes[VIA_RECORD_SIZE_MAX];

	via_record_encode(bytes, record);
	cr_assert(stand_deliver(peer, channel, bytes, via_record_size(record->head)));
	cr_assert(stand_deliver(peer, channel, data, record->head.length));
}

static void give_credit(struct via_credit_record credit)
{
	give(&(struct via_record){ .head.type = VIA_RECORD_CREDIT, .credit = credit });
	if (!via_peer_has_ended(peer))
		via_operations.serve(peer);
}

static void give_message(size_t length)
{
	give(&(struct via_record){ .head = via_head(VIA_RECORD_SEND, 0, length) });
}

static void give_rts(uint64_t number, uint64_t tag)
{
	give(&(struct via_record){ .head = via_head(VIA_RECORD_RTS, VIA_RECORD_MORE, 0),
				   .message = { tag, 8, number, ops->grant.pass } });
}

/* Returns how many were taken. */
static size_t inject(size_t count, size_t size)
{
	struct via_message message = { .flags = FI_INJECT };
	size_t taken = 0;

	via_buffer_one(&message.buffer, data, size);
	while (taken < count && !via_send_inside(stand.ep, &message))
		taken++;
	return taken;
}

static void receive(uint64_t tag, void *buffer, size_t size)
{
	struct via_message message = { .address = VIA_NO_SOURCE,
				       .tag = tag,
				       .flags = FI_COMPLETION };

	via_buffer_one(&message.buffer, buffer, size);
	cr_assert_eq(via_receive_inside(stand.strand, via_ep_receives(stand.ep), &message), 0);
}

static void write_word(uint64_t flags)
{
	struct via_access access = { .kind = FI_RMA | FI_WRITE,
				     .flags = flags,
				     .length = 8,
				     .target_count = 1,
				     .targets[0].length = 8 };

	via_buffer_one(&access.source, data, 8);
	cr_assert_eq(via_access_inside(stand.ep, &access), 0);
}

/* Leaves one inject whose RTS has no credit. */
static void inject_beyond_credit(void)
{
	const size_t count = VIA_WINDOW_MIN / VIA_MESSAGE_COST + 1;

	give_credit((struct via_credit_record){ .flow = VIA_FLOW_SCAN });
	cr_assert_eq(inject(count, 8), count);
}

Test(flow, a_sender_waits_when_its_credit_is_spent)
{
	const size_t per_window = VIA_WINDOW_MIN / VIA_MESSAGE_COST;

	open_with("1M", "1M");
	cr_assert_eq(inject(2 * per_window, 0), per_window + VIA_BACKLOG_MAX);
	give_credit((struct via_credit_record){ .amount = 10 * VIA_MESSAGE_COST });
	cr_assert_eq(peer->tx.counts[VIA_CHANNEL_REQUEST], VIA_BACKLOG_MAX - 10);
	cr_assert_eq(ops->credit.waiting.count, 0);
}

Test(flow, a_sender_keeps_more_copies_only_for_a_receiver_that_waits)
{
	size_t first;

	open_with("1M", "1M");
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_RENDEZVOUS });
	first = inject(VIA_MIB, SIZE);
	cr_assert(first > 200 && first * SIZE <= VIA_MIB && ops->credit.waiting.count == first);
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_RENDEZVOUS });
	cr_assert_eq(inject(1, SIZE), 0);
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_RENDEZVOUS,
						.flags = VIA_CREDIT_WAITING });
	cr_assert_gt(inject(VIA_MIB, SIZE), 10 * first);
}

Test(flow, a_new_pass_repeats_the_sends_that_are_neither_matched_nor_claimed)
{
	uint64_t before;

	open_with("1M", "1M");
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_SCAN });
	cr_assert_eq(inject(10, 8), 10);
	give(&(struct via_record){ .head.type = VIA_RECORD_CTS, .cts = { 5, 8 } });
	before = peer->path.bytes_sent;
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_SCAN,
						.flags = VIA_CREDIT_REWIND | VIA_CREDIT_CLAIM,
						.rewind_to = 3,
						.claimed = 7 });
	cr_assert_eq(peer->path.bytes_sent - before, 5 * via_record_formats[VIA_RECORD_RTS].size);
	give_credit((struct via_credit_record){ .flags = VIA_CREDIT_REWIND, .rewind_to = 11 });
	cr_assert_eq(peer->error, -EPROTO);
}

Test(flow, a_receiver_asks_for_less_as_it_fills_and_for_more_once_it_has_room)
{
	open_with("512K", "1M");
	for (unsigned i = 0; ops->grant.flow == VIA_FLOW_EAGER; i++) {
		cr_assert_lt(i, 8 * PER_WINDOW);
		give_message(SIZE);
	}
	cr_assert_eq(ops->grant.flow, VIA_FLOW_RENDEZVOUS);
	cr_assert_geq(via_ep_receives(stand.ep)->data, 512 * VIA_KIB);
	while (via_ep_receives(stand.ep)->data >= 384 * VIA_KIB) {
		via_grants_review(stand.ep);
		cr_assert_eq(ops->grant.flow, VIA_FLOW_RENDEZVOUS);
		receive(0, data, SIZE);
	}
	via_grants_review(stand.ep);
	cr_assert_eq(ops->grant.flow, VIA_FLOW_EAGER);
}

Test(flow, a_peer_that_goes_on_sending_data_is_ended_within_its_credit)
{
	open_with("512K", "1M");
	for (unsigned i = 0; i < 16 * PER_WINDOW && !via_peer_has_ended(peer); i++) {
		uint8_t bytes[VIA_RECORD_SIZE_MAX + SIZE] = { 0 };

		via_record_encode(
			bytes, &(struct via_record){ .head = via_head(VIA_RECORD_SEND, 0, SIZE) });
		stand_deliver(peer, VIA_CHANNEL_REQUEST, bytes, 16 + SIZE);
	}
	cr_assert_eq(peer->error, -EPROTO);
	cr_assert_leq(via_ep_receives(stand.ep)->data, 2 * VIA_MIB);
}

Test(flow, a_receive_takes_nothing_that_lies_behind_a_skipped_message)
{
	const struct via_requests *sinks;
	uint64_t number = 0;
	size_t kept;

	open_with("1M", "100");
	sinks = &ops->transfers.sinks[VIA_TRANSFER_SEND];
	while (ops->grant.flow != VIA_FLOW_SCAN)
		give_rts(number++, 1);
	kept = via_ep_receives(stand.ep)->count;
	receive(2, data, 8);
	give_rts(number++, 3);
	receive(3, data, 8);
	give_rts(number++, 3);
	cr_assert_null(sinks->first);
	give_rts(number, 2);
	cr_assert(sinks->first && sinks->first->entry.tag == 2);
	cr_assert_eq(via_ep_receives(stand.ep)->count, kept);
}

Test(flow, records_may_be_cut_anywhere)
{
	const struct via_record record = { via_head(VIA_RECORD_SEND, VIA_RECORD_HAS_DATA, 5),
					   .message.tag = 9, .cq_data = 77 };
	uint8_t bytes[2 * (24 + 5)];

	open_with("1M", "1M");
	for (size_t at = 0; at < sizeof(bytes); at += sizeof(bytes) / 2) {
		via_record_encode(bytes + at, &record);
		memcpy(bytes + at + 24, "tiny", 5);
	}
	for (size_t step = 1; step <= sizeof(bytes); step++) {
		char got[2][5] = { "", "" };

		receive(9, got[0], 5);
		for (size_t at = 0; at < sizeof(bytes); at += step)
			cr_assert(stand_deliver(peer, VIA_CHANNEL_REQUEST, bytes + at,
						via_min(step, sizeof(bytes) - at)));
		receive(9, got[1], 5);
		cr_assert(!strcmp(got[0], "tiny") && !strcmp(got[1], "tiny"));
		cr_assert(stand.cq.length == 2 * step && stand.cq.entries.last->entry.data == 77);
	}
}

Test(flow, an_ordered_write_waits_for_the_first_listing_of_earlier_sends)
{
	open_with("1M", "1M");
	stand.ep->attributes.orders_after_sends = true;
	inject_beyond_credit();
	write_word(0);
	cr_assert_eq(ops->asked.count, 0);
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_SCAN, .amount = 1 });
	cr_assert_eq(ops->asked.count, 1);
	give_credit(
		(struct via_credit_record){ .flow = VIA_FLOW_SCAN, .flags = VIA_CREDIT_REWIND });
	write_word(0);
	cr_assert_eq(ops->asked.count, 2);
}

Test(flow, a_fence_waits_for_held_injects_to_be_listed_but_not_matched)
{
	open_with("1M", "1M");
	inject_beyond_credit();
	write_word(FI_FENCE);
	cr_assert_eq(ops->asked.count, 0);
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_SCAN, .amount = 1 });
	cr_assert_eq(ops->asked.count, 1);
}

Test(flow, a_queued_compare_does_not_outlive_its_transmit_context)
{
	struct via_access access = { .kind = FI_ATOMIC | FI_READ,
				     .form = VIA_ATOMIC_COMPARE,
				     .length = 8,
				     .target_count = 1,
				     .targets[0].length = 8 };

	open_with("1M", "1M");
	inject(VIA_WINDOW_MIN / VIA_MESSAGE_COST + 1, 0);
	cr_assert(!via_peer_must_part(peer));
	via_buffer_one(&access.source, data, 8);
	access.compare = access.result = access.source;
	cr_assert_eq(via_access_inside(stand.ep, &access), 0);
	cr_assert(via_peer_must_part(peer));
}

Test(flow, truncation_does_not_hide_that_the_data_never_came)
{
	open_with("1M", "1M");
	receive(1, data, 4);
	give_rts(0, 1);
	via_peer_part(peer);
	peer = stand_peer(&stand);
	cr_assert_eq(stand.cq.entries.first->error, -FI_ECONNRESET);
}

Test(flow, a_peer_that_ignores_a_scan_is_ended_within_its_credit)
{
	uint8_t bytes[VIA_RECORD_SIZE_MAX];

	open_with("1M", "100");
	receive(1, data, 8);
	via_record_encode(bytes, &(struct via_record){ .head.type = VIA_RECORD_SEND });
	while (!via_peer_has_ended(peer)) {
		stand_deliver(peer, VIA_CHANNEL_REQUEST, bytes, 16);
		via_grants_review(stand.ep);
		cr_assert_lt(via_ep_receives(stand.ep)->count,
			     3 * VIA_WINDOW_MIN / VIA_MESSAGE_COST);
	}
	cr_assert_eq(peer->error, -EPROTO);
}

Test(flow, old_peeks_are_forgotten_and_do_not_count_as_waiting)
{
	struct via_receive_queue *receives;
	size_t count = 0;

	open_with("1M", "100");
	receives = via_ep_receives(stand.ep);
	while (ops->grant.flow == VIA_FLOW_EAGER)
		give_message(0);
	for (uint64_t tag = 1; tag <= 2000; tag++)
		via_scout_peek(stand.strand, receives, 0, &(struct via_match){ .tag = tag }, false);
	via_list_for_each(scout, &receives->scouts, struct via_match, node)
		count++;
	cr_assert_eq(count, 1024);
	for (unsigned look = 0; look < 2; look++) {
		uint64_t sent = peer->path.bytes_sent;

		stand.strand->polls++;
		ops->grant.served_ns = stand.ep->paths.now_ns - VIA_SECOND;
		via_grants_review(stand.ep);
		cr_assert_eq(peer->path.bytes_sent > sent, look == 0);
	}
}
