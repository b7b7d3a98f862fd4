/* SPDX-License-Identifier: BSD-2-Clause */
/* The engine, with a peer that sends any records while the application posts any operations. */
#include <rdma/fi_tagged.h>

#include "endpoint/rx.h"
#include "fuzz/input.h"
#include "isolate.h"
#include "ops/access.h"
#include "ops/send.h"

enum { MEMORY_SIZE = 80000 };

static struct via_domain domain;
static struct via_ep *ep;
static struct via_region region;
static struct via_av av;
static struct via_cq cq;
static char *memory;

static void set_up(void)
{
	union via_address address = { .ipv4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } } };
	uint64_t index;

	isolate_network();
	setenv("FI_VIA_SHM", "off", 1);
	setenv("FI_VIA_LINK", "udp", 1);
	setenv("FI_VIA_UNEXPECTED_COUNT", "6", 1);
	setenv("FI_VIA_UNEXPECTED_DATA", "300", 1);
	memory = calloc(1, MEMORY_SIZE);
	region.segment.rights = VIA_RIGHT_READ | VIA_RIGHT_WRITE;
	via_buffer_one(&region.segment.memory, calloc(1, 10000), 10000);
	if (via_domain_init(&domain, false, false) || via_region_register(&region, &domain, 0) ||
	    via_ep_open(&(struct via_ep_config){ .domain = &domain, .address = address }, &ep) ||
	    via_cq_init(&cq, ep->home, sizeof(struct fi_cq_tagged_entry), FI_WAIT_NONE, NULL))
		abort();
	via_av_init(&av, &domain, 0);
	via_address_set_port(&address, 1);
	via_av_insert(&av, &address, &index);
	via_ep_set_av(ep, &av);
	via_ep_enable(ep);
	/* The helper would make a run depend on time. */
	via_helper_pause();
}

/* A head that is mostly well formed, so that the handlers are reached. */
static void deliver_record(struct via_peer *peer, struct input *input)
{
	static const uint8_t arguments[] = { 1, 3, 3, 3, 3, 2, 1, 1, 0, 2, 1, 3, 0, 0, 0, 0 };
	unsigned type = take(input, 1) % 16, flags = take(input, 1), body = take(input, 1),
		 cut = take(input, 1);
	size_t count = 1 + arguments[type] + !!(flags & VIA_RECORD_HAS_DATA) +
		       !!(flags & VIA_RECORD_CHECKED);
	enum via_channel channel = type < VIA_RECORD_DONE   ? VIA_CHANNEL_REQUEST
				   : type < VIA_RECORD_DATA ? VIA_CHANNEL_REPLY
							    : VIA_CHANNEL_DATA;
	uint64_t record[VIA_RECORD_WORDS_MAX + 32] = { via_head(type, flags, count, body) };
	size_t size = 8 * count + body - (cut > 250 && body);

	for (size_t i = 1; i < count; i++)
		record[i] =
			take(input, flags & 0x80 || (type == VIA_RECORD_ATOMIC && i == 3) ? 8 : 2);
	cut = via_min(cut, size);
	if (via_rx_deliver(peer, channel, record, cut) == cut)
		via_rx_deliver(peer, channel, (char *)record + cut, size - cut);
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
				     .targets = { { 0, length, 0 } } };

	via_buffer_one(&message.buffer, memory + MEMORY_SIZE - length, length);
	access.source = access.result = message.buffer;
	message.flags = FI_COMPLETION | (action ? sends[choice % 4] : receives[choice % 6]);
	if (action == 0)
		via_receive_inside(ep->strand, ep->receives, &message);
	else if (action == 1)
		via_send_inside(ep, &message);
	else
		via_access_inside(ep, &access);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct input input = { bytes, size };
	struct via_strand *strand;
	struct via_peer *peer;
	uint8_t noise[64];

	if (!ep)
		set_up();
	ep->tx.cq = ep->rx.cq = &cq;
	strand = via_enter(ep->home);
	while (input.left && !via_peer_for(ep, 0, &peer)) {
		unsigned action = take(&input, 1) % 8;

		if (!peer->answered)
			via_peer_greeted(peer, &ep->greeting, sizeof(ep->greeting));
		if (action < 3)
			post(action, &input);
		else if (action == 3)
			via_rx_deliver(peer, take(&input, 1) % 3, noise,
				       take_bytes(&input, noise, 1 + size % 64));
		else
			deliver_record(peer, &input);
		via_strand_poll(strand, false);
	}
	via_list_for_each(left, &ep->peers, struct via_peer, node)
		via_peer_destroy(left);
	via_receive_queue_drop_receives(strand, ep->receives);
	via_receive_queue_drop_messages(ep->receives, NULL);
	if (ep->receives->count || ep->receives->data)
		abort();
	for (struct via_request *request; (request = via_requests_pop(&cq.entries));)
		via_request_destroy(request);
	via_leave(strand);
	return 0;
}
