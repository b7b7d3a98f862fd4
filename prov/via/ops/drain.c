/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Leaving in good order: what was injected is delivered first, and peers are then told. The wait
 * has no deadline of its own, since liveness ends the dead. Two that wait for each other to receive
 * would never end, so each says that it is parting, and is then owed no data.
 */
#include "ops/drain.h"

#include <via/system.h>

#include "core/progress.h"
#include "endpoint/device/hmem.h"
#include "ops/reply.h"

/* A peer that misses only our answers is not worth the whole timeout: it may be gone already. */
#define COURTESY_NS (2 * VIA_SECOND)
/* Most waits are one round trip, and end before a nap would, or the word that we are parting. */
#define SPIN_NS (200 * VIA_MICROSECOND)
#define ANNOUNCE_NS (10 * VIA_MILLISECOND)
#define NAP_MAX_NS VIA_MILLISECOND
/* A round that took longer was interrupted. */
#define ROUND_MAX_NS (20 * NAP_MAX_NS)

static bool is_injected(const struct via_request *request)
{
	return request->flags & FI_INJECT;
}

/* It uses the caller's buffer or context. An injected atomic may still have a result to store. */
static bool is_unfinished(const struct via_request *request)
{
	return request->binding && (request->entry.flags & FI_READ ||
				    (request->flags & (FI_INJECT | FI_COMPLETION)) != FI_INJECT);
}

static bool holds(const struct via_requests *list,
		  bool (*wanted)(const struct via_request *request))
{
	for (const struct via_request *request = list->first; request; request = request->next)
		if (wanted(request))
			return true;
	return false;
}

static bool is_under_way(const struct via_peer *peer, enum via_channel channel)
{
	return via_path_call(&peer->path, undelivered, channel);
}

bool via_peer_lacks_data(const struct via_peer *peer)
{
	return via_ops_peer(peer)->credit.copied || via_hmem_lends(peer) ||
	       holds(&peer->tx.backlog[VIA_CHANNEL_REQUEST], is_injected) ||
	       is_under_way(peer, VIA_CHANNEL_REQUEST) || is_under_way(peer, VIA_CHANNEL_DATA);
}

bool via_peer_must_part(const struct via_peer *peer)
{
	const struct via_ops_peer *ops = via_ops_peer(peer);
	const struct via_table *waiting = &ops->credit.waiting;

	for (size_t i = 0; waiting->count && i < waiting->capacity; i++)
		if (waiting->entries[i].value && is_unfinished(waiting->entries[i].value))
			return true;
	return ops->parting.ours || ops->asked.count || ops->transfers.reads ||
	       ops->transfers.finishing.first ||
	       holds(&peer->tx.backlog[VIA_CHANNEL_REQUEST], is_unfinished) ||
	       holds(&peer->tx.backlog[VIA_CHANNEL_DATA], is_unfinished);
}

void via_parting_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	(void)rx;
	(void)body;
	via_ops_peer(peer)->parting.theirs = true;
}

static bool is_owed_data(const struct via_peer *peer)
{
	return !via_ops_peer(peer)->parting.theirs && via_peer_lacks_data(peer);
}

void via_drain_note_end(struct via_peer *peer)
{
	if (via_peer_is_lost(peer) && !peer->ep->attributes.datagrams && is_owed_data(peer))
		via_ops_ep(peer->ep)->loss_error = peer->error;
}

void via_report_loss(struct via_strand *strand, struct via_binding *binding, int error,
		     const char *cause)
{
	struct via_request *request = via_request_new(strand);

	if (!request)
		return;
	request->entry = (struct fi_cq_tagged_entry){ .flags = FI_SEND };
	request->flags = VIA_OWN_COUNTER;
	request->counter = 0;
	request->binding = binding;
	via_fail(strand, request, error, cause);
}

enum via_debt via_drain_look(const struct via_drain *drain, struct via_peer *peer)
{
	struct via_ops_peer *ops = via_ops_peer(peer);
	bool draining;

	if (via_peer_has_ended(peer))
		return VIA_DEBT_NONE;
	if (drain->data_owed_ns > ANNOUNCE_NS && !ops->parting.ours &&
	    peer->state == VIA_PEER_OPEN) {
		ops->parting.ours = true;
		via_reply(peer, &(struct via_record){ .head.type = VIA_RECORD_PARTING }, NULL);
	}
	draining = via_path_call(&peer->path, draining);
	if (is_owed_data(peer))
		return VIA_DEBT_DATA;
	return draining || ops->replies.dones_owed || !via_tx_is_idle(peer) ? VIA_DEBT_COURTESY
									    : VIA_DEBT_NONE;
}

bool via_drain_continues(struct via_drain *drain, enum via_debt debt)
{
	uint64_t now_ns = via_now_ns();

	if (drain->looked_ns)
		drain->waited_ns += via_min(now_ns - drain->looked_ns, ROUND_MAX_NS);
	drain->looked_ns = now_ns;
	if (debt == VIA_DEBT_DATA)
		drain->data_owed_ns = drain->waited_ns;
	return debt != VIA_DEBT_NONE && drain->waited_ns - drain->data_owed_ns < COURTESY_NS;
}

/* The peer may be a thread of this process, or share our core. */
void via_drain_nap(const struct via_drain *drain)
{
	if (drain->waited_ns > SPIN_NS)
		nanosleep(&(struct timespec){ 0, via_min(drain->waited_ns / 8, NAP_MAX_NS) }, NULL);
}

struct via_strand *via_ep_drain(struct via_ep *ep, struct via_strand *strand, struct via_cq *cq)
{
	struct via_drain drain = { 0 };

	via_ops_ep(ep)->loss_error = 0;
	for (;;) {
		enum via_debt debt = VIA_DEBT_NONE;
		unsigned events;

		via_for_each_peer(peer, ep)
			if (ep->state != VIA_EP_OPEN || ep->attributes.connected ||
			    via_peer_must_part(peer))
				debt = via_max(debt, via_drain_look(&drain, peer));
		if (!via_drain_continues(&drain, debt))
			break;
		strand->polls++;
		events = via_strand_poll(strand, true);
		via_leave_control(strand);
		if (!events)
			via_drain_nap(&drain);
		strand = via_enter_control(ep->home);
	}
	if (via_ops_ep(ep)->loss_error && cq)
		via_report_loss(strand, &(struct via_binding){ .cq = cq },
				via_ops_ep(ep)->loss_error,
				"a peer was lost during fi_close, before it had all that was sent");
	return strand;
}
