/* SPDX-License-Identifier: BSD-2-Clause */
/* `via perf`: one side's endpoint, and the others that some conditions put beside it. */
#include <stdlib.h>

#include "perf.h"

enum { WARM_UP_ROUNDS = 40, TAG_WARM_UP = 9 };

#define COLD_BYTES (256 * VIA_MIB)
#define COMPUTE_NS (20 * VIA_MICROSECOND)

static bool open_pair(struct session *session, const struct session_plan *plan, int control)
{
	struct card theirs;

	session_open(session, plan);
	control_exchange(control, &session->card, &theirs, sizeof(theirs));
	if (session->card.error || theirs.error)
		return false;
	session_meet(session, &theirs);
	return true;
}

/* Both sides do the same. `from` may be another session than the one that the other side's reaches.
 */
static void swap_messages(struct session *from, fi_addr_t peer, struct session *to, unsigned count)
{
	for (uint64_t due = to->completed + 1; count--; due++) {
		POST(to, fi_trecv(to->ep, to->in, 0, NULL, FI_ADDR_UNSPEC, TAG_WARM_UP, 0, to));
		while (session_must_retry(from,
					  fi_tinject(from->ep, from->out, 0, peer, TAG_WARM_UP)))
			session_poll(to);
		session_poll(from);
		session_await(to, due);
	}
}

static void add_bystander(struct side *side, struct session_plan plan, int control)
{
	struct session *bystander = &side->bystanders[side->bystander_count++];
	fi_addr_t measured;

	plan.buffer_size = VIA_KIB;
	plan.caps &= ~FI_HMEM;
	plan.out = plan.in = NULL;
	if (!open_pair(bystander, &plan, control) ||
	    fi_av_insert(bystander->av, side->session.their_card.name, 1, &measured, 0, NULL) != 1)
		die(EXIT_PROBLEM, "%s cannot open %zu endpoints", plan.provider,
		    1 + side->bystander_count);
	swap_messages(bystander, bystander->peer, bystander, WARM_UP_ROUNDS);
	swap_messages(bystander, measured, &side->session, 1);
}

static void add_bystanders(struct side *side, const struct session_plan *plan, unsigned conditions,
			   int control)
{
	const char *setting = getenv("FI_VIA_SHM");
	char before[16];

	swap_messages(&side->session, side->session.peer, &side->session, WARM_UP_ROUNDS);
	while (conditions & CROWDED && side->bystander_count < BYSTANDERS_MAX - 1)
		add_bystander(side, *plan, control);
	if (!(conditions & NETWORK_PEER))
		return;
	snprintf(before, sizeof(before), "%s", setting ? setting : "on");
	setenv("FI_VIA_SHM", "off", 1);
	add_bystander(side, *plan, control);
	setenv("FI_VIA_SHM", before, 1);
}

static void use_device(struct side *side, struct session_plan *plan, int control)
{
	bool staged = side->memory == MEMORY_STAGED;
	char ours, theirs;

	device_buffers_open(&side->device, side->memory, plan->buffer_size);
	plan->caps |= staged ? 0 : FI_HMEM;
	plan->out = staged ? side->device.pinned_out : side->device.out;
	plan->in = staged ? side->device.pinned_in : side->device.in;
	plan->device = side->device.device;
	ours = side->device.emulated ? 1 : 0;
	control_exchange(control, &ours, &theirs, 1);
	side->emulated = ours || theirs;
}

bool side_open(struct side *side, const struct order *order, int control, bool across, bool leads)
{
	static const uint64_t caps[] = { FI_TAGGED, FI_RMA, FI_RMA, FI_ATOMIC };
	bool has_bystanders = order->conditions & (CROWDED | NETWORK_PEER);
	union via_address address;
	struct session_plan plan = {
		.provider = order->provider,
		.address = across ? &address : NULL,
		.caps = caps[order->operation] | (has_bystanders ? FI_TAGGED : 0),
		.buffer_size = via_max(2 * order->size,
				       order->conditions & COLD ? COLD_BYTES : WINDOW_BYTES),
		.thread_safe = order->conditions & THREAD_SAFE,
		.automatic = order->conditions & AUTO_PROGRESS,
	};

	if (across)
		control_local_address(control, &address);
	side->bystander_count = 0;
	side->buffer_size = plan.buffer_size;
	side->memory = order->memory;
	if (side->memory != MEMORY_HOST)
		use_device(side, &plan, control);
	if (!open_pair(&side->session, &plan, control))
		return false;
	if (has_bystanders)
		add_bystanders(side, &plan, order->conditions, control);
	if (order->conditions & BUSY && !leads)
		side->session.compute_ns = COMPUTE_NS;
	if (order->conditions & NEIGHBOUR)
		neighbours_start();
	return true;
}

void side_close(struct side *side)
{
	neighbours_stop();
	session_close(&side->session);
	side->session = (struct session){ 0 };
	while (side->bystander_count)
		session_close(&side->bystanders[--side->bystander_count]);
	device_buffers_close(&side->device);
}
