/* SPDX-License-Identifier: BSD-2-Clause */
/* How a peer's end is noticed, and what becomes of its work: each request ends once, with a cause.
 */
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <via/log.h>

#include "endpoint/rx.h"
#include "ops/access.h"
#include "ops/collective.h"
#include "ops/connection.h"
#include "ops/drain.h"
#include "ops/report.h"
#include "ops/send.h"

#define HEARTBEAT_NS VIA_SECOND
/* Without a timeout, a probe still finds a port that has closed. */
#define IDLE_HEARTBEAT_NS (60 * VIA_SECOND)

void via_peer_end(struct via_peer *peer, int error, const char *cause)
{
	if (peer->ended)
		return;
	peer->ended = true;
	peer->error = error;
	peer->cause = cause;
	via_peer_update(peer);
	via_peer_forget_aliases(peer);
	via_peer_make_busy(peer);
}

bool via_peer_has_pending(const struct via_peer *peer)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (peer->backlog[channel].first || peer->in[channel].left)
			return true;
	return peer->awaiting.first || peer->offers.count || peer->finishing.first ||
	       peer->accepted.first || peer->credit.flow != VIA_FLOW_EAGER;
}

static size_t fail_all(struct via_strand *strand, struct via_requests *list, int error,
		       const char *cause)
{
	size_t count = 0;

	for (struct via_request *request; (request = via_requests_pop(list)); count++)
		via_fail(strand, request, error, cause);
	return count;
}

/* Sends that have completed may have gone down with the peer, and that must not pass in silence. */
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

/* A peer that closes discards its unexpected messages, and so too the injects that we kept for it.
 */
static void end_offer(struct via_peer *peer, struct via_request *offer, int error,
		      const char *cause)
{
	if (peer->error == ESHUTDOWN &&
	    (offer->flags & (FI_INJECT | VIA_CONFIRMED_LEVELS)) == FI_INJECT)
		via_complete(peer->ep->strand, offer);
	else
		via_fail(peer->ep->strand, offer, error, cause);
}

static void fail_pending(struct via_peer *peer, int error, const char *cause, bool in_doubt)
{
	struct via_strand *strand = peer->ep->strand;
	size_t failed = peer->offers.count;

	failed += fail_all(strand, &peer->awaiting, error, cause);
	failed += fail_all(strand, &peer->finishing, error, cause);
	failed += fail_all(strand, &peer->backlog[VIA_CHANNEL_DATA], error, cause);
	for (size_t i = 0; i < peer->offers.capacity; i++)
		if (peer->offers.entries[i].value)
			end_offer(peer, peer->offers.entries[i].value, error, cause);
	peer->ep->offer_count -= peer->offers.count;
	via_table_clear(&peer->offers);
	failed += fail_all(strand, &peer->backlog[VIA_CHANNEL_REQUEST], error, cause);
	fail_all(strand, &peer->backlog[VIA_CHANNEL_REPLY], error, NULL);
	via_rx_abandon(peer, error, cause);
	fail_all(strand, &peer->accepted, error, cause);
	if (in_doubt && !failed && !peer->ep->datagrams)
		via_report_loss(strand, &peer->ep->tx, error, cause);
}

void via_peer_destroy(struct via_peer *peer)
{
	struct via_ep *ep = peer->ep;
	bool lost = peer->error && peer->error != ESHUTDOWN, in_doubt = false;
	/* A dial that found the peer under another address leaves one that stood for nobody. */
	bool was_real = peer->pair || peer->route || peer->error;
	int error = peer->error && peer->error != ESHUTDOWN ? peer->error : FI_ECONNRESET;
	char cause[VIA_REASON_MAX], address[VIA_ADDRESS_TEXT_MAX];

	snprintf(cause, sizeof(cause), "peer %s over %s: %s%s%s",
		 via_address_format(&peer->sender->reached, address), via_peer_path(peer),
		 peer->cause ? peer->cause : "this endpoint has closed",
		 peer->send_error ? "; the last error was: " : "",
		 peer->send_error ? strerror(peer->send_error) : "");
	if (lost || (peer->error && via_peer_has_pending(peer)))
		via_warn("%s", cause);
	if (lost && !peer->parting && !ep->datagrams && via_peer_lacks_data(peer))
		ep->loss_error = error;
	via_stats_add(&ep->totals, peer);
	ep->totals.peers_lost += lost;
	peer->ended = true;
	via_peer_forget_aliases(peer);
	via_grant_clear(peer);
	via_direct_detach(peer);
	if (peer->pair) {
		in_doubt = lost && via_shm_requests_unread(peer->pair);
		via_shm_disconnect(peer->pair);
	}
	if (peer->circuit) {
		in_doubt = lost && via_xtp_unacknowledged(peer->circuit, VIA_CHANNEL_REQUEST);
		via_xtp_close(peer->circuit);
	}
	if (peer->route) {
		via_route_close(peer->route);
		ep->remote_count--;
	}
	peer->sender->peer = NULL;
	fail_pending(peer, error, cause, in_doubt);
	if (ep->connection)
		via_connection_peer_ended(ep, peer, error, cause);
	if (was_real)
		via_collectives_peer_ended(ep, via_source_of(ep, peer->sender), error, cause);
	via_sender_release(peer->sender);
	if (peer->successor)
		via_sender_release(peer->successor);
	via_list_remove(&peer->busy_node);
	via_list_remove(&peer->node);
	ep->peer_count--;
	ep->unanswered_count -= !peer->answered;
	free(peer);
}

/* A peer that we wait for is asked often, and an idle one now and then, so that the dead are freed.
 */
static void poke(struct via_peer *peer, uint64_t timeout_ns)
{
	struct via_ep *ep = peer->ep;
	bool awaited =
		peer->vital || via_peer_has_pending(peer) || !via_list_empty(&ep->collectives);
	uint64_t interval_ns = awaited ? via_min(HEARTBEAT_NS, timeout_ns / 4)
				       : via_min(IDLE_HEARTBEAT_NS, timeout_ns);

	if (ep->now_ns - via_max(peer->heard_ns, peer->poked_ns) < interval_ns)
		return;
	peer->poked_ns = ep->now_ns;
	via_xtp_poke(peer->circuit, ep->now_ns);
	ep->emit_due = true;
}

void via_peers_review(struct via_ep *ep)
{
	uint64_t timeout_ns = ep->domain->settings.peer_timeout_ns;

	via_list_for_each(peer, &ep->peers, struct via_peer, node) {
		if (peer->bytes_received != peer->bytes_reviewed)
			peer->heard_ns = ep->now_ns;
		peer->bytes_reviewed = peer->bytes_received;
		if (peer->circuit) {
			poke(peer, timeout_ns);
			if (peer->answered)
				via_peer_log_path(peer);
		}
	}
	if (ep->connection)
		via_connection_review(ep);
}
