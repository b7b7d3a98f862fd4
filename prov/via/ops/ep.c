/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opens and closes endpoints. Closing lets go of the application's receive buffers first, and only
 * then waits for peers to take what was sent.
 */
#include "ops/ep.h"

#include <rdma/fi_errno.h>

#include "core/helper.h"
#include "core/progress.h"
#include "endpoint/device/hmem.h"
#include "ops/arrival.h"
#include "ops/collective.h"
#include "ops/drain.h"
#include "ops/report.h"
#include "ops/snapshot.h"
#include "ops/transfer.h"
#include "ops/trigger.h"

void via_ops_init(void)
{
	static const struct via_helper_duties duties = { via_snapshot_open, via_snapshot_close,
							 via_strands_exit };

	via_helper_assign(&duties);
}

int via_ep_open(const struct via_ep_config *config, struct via_ep **opened)
{
	struct via_ops_ep *whole =
		aligned_alloc(VIA_CACHE_LINE, via_round_up(sizeof(*whole), VIA_CACHE_LINE));
	struct via_ep *ep = whole ? &whole->ep : NULL;
	int error;

	if (!whole)
		return -ENOMEM;
	memset(whole, 0, offsetof(struct via_ops_ep, scratch));
	error = via_ep_init(ep, &via_operations, config);
	if (error) {
		free(whole);
		return error;
	}
	whole->receives = &whole->own_receives;
	via_receive_queue_init(whole->receives, ep->home, ep->domain, &ep->bindings.rx);
	via_collectives_init(ep);
	via_exit_watch(ep->key.size);
	*opened = ep;
	return 0;
}

int via_ep_share_receives(struct via_ep *ep, struct via_receive_queue *shared)
{
	struct via_strand *strand;

	if (via_ep_shares_receives(ep))
		return -FI_EINVAL;
	via_domain_join_strands(ep->domain, ep->home, shared->home);
	strand = via_enter_control(ep->home);
	via_ops_ep(ep)->receives = shared;
	via_leave_control(strand);
	return 0;
}

void via_ep_stop_sending(struct via_ep *ep)
{
	struct via_cq *cq = ep->bindings.tx.cq;
	struct via_strand *strand;

	via_triggers_drop(ep->domain, ep);
	strand = via_enter_control(ep->home);
	via_ep_unbind_tx(ep);
	if (ep->poller.strand) {
		strand = via_ep_drain(ep, strand, cq);
		via_for_each_peer(peer, ep)
			if (via_peer_must_part(peer))
				via_peer_part(peer);
	}
	via_leave_control(strand);
}

void via_ep_discard_receives(struct via_ep *ep, struct via_strand *strand,
			     struct via_receive_queue *receives)
{
	via_ep_unbind_rx(ep);
	via_paths_recall(&ep->paths, NULL);
	via_hmem_recall(ep);
	via_for_each_peer(peer, ep) {
		via_arrival_discard(peer);
		via_transfers_discard(peer, VIA_TRANSFER_SEND);
	}
	via_receive_queue_drop_receives(strand, receives);
}

void via_ep_stop_receiving(struct via_ep *ep)
{
	struct via_receive_queue *own = &via_ops_ep(ep)->own_receives;
	struct via_strand *strand;

	via_triggers_drop(ep->domain, own);
	strand = via_enter_control(ep->home);
	via_ep_discard_receives(ep, strand, own);
	via_leave_control(strand);
}

void via_ep_close(struct via_ep *ep)
{
	struct via_ops_ep *whole = via_ops_ep(ep);
	struct via_cq *cq = ep->bindings.tx.cq;
	struct via_strand *strand;

	via_triggers_drop(ep->domain, ep);
	strand = via_enter_control(ep->home);
	via_ep_unbind_tx(ep);
	via_ep_begin_closing(ep, false);
	via_collectives_abandon(ep);
	via_leave_control(strand);
	via_ep_stop_receiving(ep);

	strand = via_enter_control(ep->home);
	/* What still arrives must not take the receives of a shared queue. */
	via_receive_queue_drop_messages(whole->receives, ep);
	whole->receives = &whole->own_receives;
	if (ep->poller.strand)
		strand = via_ep_drain(ep, strand, cq);
	via_for_each_peer(peer, ep)
		via_peer_part(peer);
	via_ep_disable(ep);
	via_run_tasks(strand);
	if (ep->domain->settings.stats)
		via_report_print(ep);
	via_report_to_launcher(ep);
	via_receive_queue_clear(&whole->own_receives);
	via_collectives_clear(ep);
	via_leave_control(strand);
	via_ep_clear(ep);
	free(whole);
}
