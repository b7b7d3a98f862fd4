/* SPDX-License-Identifier: BSD-2-Clause */
/* Each side of flow control, and the reader of records, against a peer that the test plays. */
#include <criterion/criterion.h>

#include "ops/access.h"
#include "ops/drain.h"
#include "ops/send.h"
#include "ops/stand.h"

enum { SIZE = 4096, PER_WINDOW = VIA_WINDOW_MIN / SIZE };

static struct stand stand;
static struct via_peer *peer;
static struct via_ops_peer *ops;
static uint8_t data[VIA_EAGER_MAX];

static void open_with(const char *data_limit, const char *memory_limit)
{
	setenv("FI_VIA_UNEXPECTED_DATA", data_limit, 1);
	setenv("FI_VIA_MESSAGE_MEMORY", memory_limit, 1);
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
	give(&(struct via_record){ .head = via_head(VIA_RECORD_RTS, 0, 0),
				   .message = { tag, 8, number } });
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

/* The circuit acknowledges nothing, but it has room for a window. */
static void spend_credit(void)
{
	cr_assert_eq(inject(PER_WINDOW, SIZE), PER_WINDOW);
}

static bool is_held_back(void)
{
	return !via_list_empty(&ops->grant.node);
}

Test(flow, a_sender_waits_when_its_credit_is_spent)
{
	open_with("1M", "1G");
	cr_assert_eq(inject(10 * PER_WINDOW, SIZE), PER_WINDOW + VIA_BACKLOG_MAX);
	give_credit((struct via_credit_record){ .amount = 3 * SIZE });
	cr_assert_eq(peer->tx.counts[VIA_CHANNEL_REQUEST], VIA_BACKLOG_MAX - 3);
	cr_assert_eq(ops->credit.waiting.count, 0);
}

Test(flow, copies_that_wait_for_credit_keep_to_the_ceiling)
{
	open_with("1M", "100K");
	spend_credit();
	cr_assert_leq(inject(VIA_BACKLOG_MAX, SIZE), 25);
}

Test(flow, a_sender_that_is_held_back_copies_up_to_the_ceiling_however_long_the_receiver_waits)
{
	size_t held;

	open_with("1M", "1M");
	spend_credit();
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_HELD });
	held = inject(VIA_MIB, SIZE);
	cr_assert(held > 200 && held * SIZE <= VIA_MIB && ops->credit.waiting.count == held);
	setenv("FI_VIA_QUIET", "on", 1);
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_WAITING });
	cr_assert_eq(inject(1, SIZE), 0);
	cr_assert_eq(inject(10, VIA_CREDIT_FREE_MAX), 10);
	give(&(struct via_record){ .head.type = VIA_RECORD_CTS, .cts = { 5, SIZE } });
	give(&(struct via_record){ .head.type = VIA_RECORD_FIN });
	cr_assert_eq(inject(2, SIZE), 1);
}

Test(flow, a_receiver_holds_senders_back_when_it_is_full_and_until_it_has_room)
{
	open_with("512K", "1M");
	for (unsigned i = 0; !is_held_back(); i++) {
		cr_assert_lt(i, 8 * PER_WINDOW);
		give_message(SIZE);
	}
	cr_assert_geq(via_ep_receives(stand.ep)->data, 512 * VIA_KIB);
	while (via_ep_receives(stand.ep)->data > 384 * VIA_KIB) {
		cr_assert(is_held_back());
		receive(0, data, SIZE);
	}
	cr_assert(!is_held_back());
}

Test(flow, a_peer_that_goes_on_sending_data_is_ended_within_its_credit)
{
	open_with("512K", "1G");
	for (unsigned i = 0; i < 16 * PER_WINDOW && !via_peer_has_ended(peer); i++) {
		uint8_t bytes[VIA_RECORD_SIZE_MAX + SIZE] = { 0 };

		via_record_encode(
			bytes, &(struct via_record){ .head = via_head(VIA_RECORD_SEND, 0, SIZE) });
		stand_deliver(peer, VIA_CHANNEL_REQUEST, bytes, 16 + SIZE);
	}
	cr_assert_eq(peer->error, -EPROTO);
	cr_assert_leq(via_ep_receives(stand.ep)->data, 2 * VIA_MIB);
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

Test(flow, a_fence_does_not_wait_for_the_match_of_held_injects)
{
	open_with("1M", "1M");
	spend_credit();
	cr_assert_eq(inject(1, SIZE), 1);
	write_word(FI_FENCE);
	cr_assert_eq(ops->asked.count, 0);
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_HELD });
	cr_assert(ops->asked.count == 1 && ops->credit.waiting.count == 1);
}

Test(flow, a_queued_compare_does_not_outlive_its_transmit_context)
{
	struct via_access access = { .kind = FI_ATOMIC | FI_READ,
				     .form = VIA_ATOMIC_COMPARE,
				     .length = 8,
				     .target_count = 1,
				     .targets[0].length = 8 };

	open_with("1M", "1M");
	inject(PER_WINDOW + 1, SIZE);
	cr_assert(!via_peer_must_part(peer));
	/* Nor does an inject whose data is on its way use anything of the caller's. */
	give_credit((struct via_credit_record){ .flow = VIA_FLOW_HELD });
	give(&(struct via_record){ .head.type = VIA_RECORD_CTS, .cts = { 0, SIZE } });
	cr_assert(ops->transfers.finishing.first && !via_peer_must_part(peer));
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

Test(flow, messages_beyond_the_ceiling_wait_in_their_channel_unless_they_match)
{
	struct via_receive_queue *receives;
	uint8_t bytes[VIA_RECORD_SIZE_MAX];

	open_with("1K", "100K");
	receives = via_ep_receives(stand.ep);
	via_record_encode(bytes, &(struct via_record){ .head.type = VIA_RECORD_SEND });
	while (stand_deliver(peer, VIA_CHANNEL_REQUEST, bytes, 16))
		cr_assert_lt(receives->count, 1100);
	cr_assert(receives->count > 1000 && !via_peer_has_ended(peer));
	receive(1, data, 8);
	give_rts(0, 1);
	receive(0, data, 8);
	give_message(0);
}
