/* SPDX-License-Identifier: BSD-2-Clause */
/* Leaving in good order: what was injected is delivered first, and peers are then told. */
#include <via/log.h>
#include <via/system.h>

#include "engine/peer/peer.h"
#include "engine/progress/progress.h"

/* A peer that misses only our answers is not worth the whole timeout: it may be gone already. */
#define COURTESY_NS (2 * VIA_SECOND)
#define SPIN_NS (200 * VIA_MICROSECOND)

enum debt { DEBT_NONE, DEBT_ANSWERS, DEBT_DATA };

static enum debt debt_to(struct via_peer *peer)
{
	bool settled = !peer->context || via_xtp_drain(peer->context);

	peer->queue->emit_due |= !settled;
	if (peer->ended)
		return DEBT_NONE;
	if (peer->backlog[VIA_CHANNEL_REQUEST].first || peer->copied_offers ||
	    (!settled && (via_xtp_unacknowledged(peer->context, VIA_CHANNEL_REQUEST) ||
			  via_xtp_unacknowledged(peer->context, VIA_CHANNEL_DATA))))
		return DEBT_DATA;
	return !settled || peer->dones_owed || peer->backlog[VIA_CHANNEL_REPLY].first ? DEBT_ANSWERS
										      : DEBT_NONE;
}

struct via_strand *via_queue_drain(struct via_queue *queue, struct via_strand *strand)
{
	uint64_t timeout_ns = queue->domain->settings.peer_timeout_ns, start_ns = via_now_ns();

	for (;;) {
		uint64_t waited_ns = via_now_ns() - start_ns;
		enum debt debt = DEBT_NONE;

		via_list_for_each(peer, &queue->peers, struct via_peer, node)
			debt = via_max(debt, debt_to(peer));
		if (debt == DEBT_NONE || (debt == DEBT_ANSWERS && waited_ns > COURTESY_NS))
			return strand;
		if (waited_ns > timeout_ns + COURTESY_NS) {
			via_warn("closing with data that a peer did not take within "
				 "FI_VIA_PEER_TIMEOUT");
			return strand;
		}
		strand->polls++;
		if (via_strand_poll(strand, true))
			continue;
		/* The peer may be a thread of this process, or share our core. */
		via_leave_control(strand);
		if (waited_ns > SPIN_NS)
			nanosleep(&(struct timespec){ 0, via_min(waited_ns / 8, VIA_MILLISECOND) },
				  NULL);
		strand = via_enter_control(queue->home);
	}
}

static void say_farewell(struct via_peer *peer)
{
	if (!peer->context || peer->ended)
		return;
	via_xtp_farewell(peer->context);
	via_remote_emit(peer->queue);
}

void via_peer_part(struct via_peer *peer)
{
	say_farewell(peer);
	via_peer_destroy(peer);
}

/* The application's buffers may be gone by now, so nothing is received and no data is sent. */
void via_strand_take_leave(struct via_strand *strand)
{
	via_list_for_each(queue, &strand->queues, struct via_queue, strand_node) {
		via_list_for_each(peer, &queue->peers, struct via_peer, node)
			if (peer->context && !peer->ended)
				via_xtp_farewell(peer->context);
		via_remote_emit(queue);
	}
}
