/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint, with a peer that sends any records while the application posts any operations. */
#include <rdma/fi_tagged.h>

#include "fuzz/input.h"
#include "ops/access.h"
#include "ops/region.h"
#include "ops/send.h"
#include "ops/stand.h"

enum { MEMORY_SIZE = 80000, REGION_SIZE = 10000 };

static struct stand stand;
static struct via_region region;
static char *memory;

static void set_up(void)
{
	struct via_buffer exposed;

	setenv("FI_VIA_MESSAGE_MEMORY", "60K", 1);
	setenv("FI_VIA_UNEXPECTED_DATA", "300", 1);
	memory = calloc(1, MEMORY_SIZE);
	stand_open(&stand);
	via_buffer_one(&exposed, calloc(1, REGION_SIZE), REGION_SIZE);
	via_leave(stand.strand);
	if (via_region_register(&region, &stand.domain, &exposed, 0,
				VIA_RIGHT_READ | VIA_RIGHT_WRITE, 0))
		abort();
	via_enter(stand.strand);
}

/* One that is mostly well formed, so that the handlers are reached. It comes in two pieces. */
static void deliver_record(struct via_peer *peer, struct input *input)
{
	unsigned type = take(input, 1) % VIA_RECORD_TYPES, flags = take(input, 1);
	size_t body = take(input, 1), cut = take(input, 1), size;
	struct via_record record = { .head = via_head(type, flags, body) };
	enum via_channel channel =
		type == VIA_RECORD_WRITE && cut % 2 ? VIA_CHANNEL_DATA : stand_channel(type);
	uint8_t bytes[VIA_RECORD_SIZE_MAX + UINT8_MAX] = { 0 };

	for (size_t i = 0; i < via_count_of(record.arguments); i++)
		record.arguments[i] =
			take(input, flags & 0x80 || (type == VIA_RECORD_ATOMIC && i == 2) ? 8 : 2);
	via_record_encode(bytes, &record);
	size = via_record_size(record.head) + body - (cut > 250 && body);
	cut = via_min(cut, size);
	if (stand_deliver(peer, channel, bytes, cut))
		stand_deliver(peer, channel, bytes + cut, size - cut);
}

/* Enough to fill the receiver, so that it takes no more. */
static void deliver_flood(struct via_peer *peer, struct input *input)
{
	struct via_record rts = { via_head(VIA_RECORD_RTS, VIA_RECORD_INJECTED, 0),
				  .message.size = 8 };
	uint8_t bytes[VIA_RECORD_SIZE_MAX];

	for (unsigned count = 3 * take(input, 1); count--; rts.message.number++) {
		via_record_encode(bytes, &rts);
		stand_deliver(peer, VIA_CHANNEL_REQUEST, bytes, via_record_size(rts.head));
	}
	via_grants_review(stand.ep);
}

static void post(unsigned action, struct input *input)
{
	static const uint64_t receives[] = { 0,	       FI_MULTI_RECV,
					     FI_PEEK,  FI_PEEK | FI_CLAIM,
					     FI_CLAIM, FI_PEEK | FI_DISCARD };
	static const uint64_t sends[] = { 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE, FI_FENCE };
	unsigned choice = take(input, 1);
	size_t length = take(input, 1) * (choice > 200 ? 300 : 1);
	struct via_message message = { .space = choice / 8 % 2,
				       .ignore = UINT64_MAX,
				       .context = memory };
	struct via_access access = { .kind = FI_RMA | (choice % 2 ? FI_READ : FI_WRITE),
				     .flags = FI_COMPLETION,
				     .length = length,
				     .target_count = 1,
				     .targets[0].length = length };

	via_buffer_one(&message.buffer, memory + MEMORY_SIZE - length, length);
	access.source = access.result = message.buffer;
	message.flags = FI_COMPLETION | (action ? sends[choice % 4] : receives[choice % 6]);
	if (action == 0)
		via_receive_inside(stand.strand, via_ep_receives(stand.ep), &message);
	else if (action == 1)
		via_send_inside(stand.ep, &message);
	else
		via_access_inside(stand.ep, &access);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct input input = { bytes, size };
	struct via_receive_queue *receives;
	uint8_t noise[64];

	if (!stand.ep)
		set_up();
	receives = via_ep_receives(stand.ep);
	while (input.left) {
		struct via_peer *peer = stand_peer(&stand);
		unsigned action = take(&input, 1) % 9;

		if (action < 3)
			post(action, &input);
		else if (action == 3)
			stand_deliver(peer, take(&input, 1) % VIA_CHANNEL_COUNT, noise,
				      take_bytes(&input, noise, 1 + size % 64));
		else if (action == 4)
			deliver_flood(peer, &input);
		else
			deliver_record(peer, &input);
		via_strand_poll(stand.strand, false);
	}
	via_for_each_peer(left, stand.ep)
		via_peer_part(left);
	via_receive_queue_drop_receives(stand.strand, receives);
	via_receive_queue_drop_messages(receives, NULL);
	for (struct via_request *request; (request = via_requests_pop(&stand.cq.entries));)
		via_request_free(stand.strand, request);
	if (receives->count || receives->data || via_ops_ep(stand.ep)->grants.promised ||
	    via_copies_memory)
		abort();
	stand.cq.length = 0;
	return 0;
}
