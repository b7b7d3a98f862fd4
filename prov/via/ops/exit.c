/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The process ends with endpoints open. Sends that succeeded are still delivered, from via's own
 * copies. The application's memory may be gone, so none of it is read or written: a channel stops
 * at the first body that lies there, since what follows may not overtake it.
 */
#include <via/log.h>
#include <via/times.h>

#include "core/helper.h"
#include "ops/collective.h"
#include "ops/drain.h"
#include "ops/ep.h"
#include "ops/issue.h"
#include "ops/region.h"
#include "ops/report.h"
#include "ops/transfer.h"
#include "ops/trigger.h"

/* The process was given a status other than 0 to exit with. */
static atomic_bool failed;

struct exiting {
	struct via_drain drain;
	struct via_list strands;
	atomic_uint *steps;
};

static void release_application_memory(struct via_ep *ep)
{
	via_regions_deny_access(ep->domain);
	via_triggers_disable(ep->domain);
	via_ep_begin_closing(ep, true);
	via_ep_unbind_tx(ep);
	via_collectives_abandon(ep);
	via_ep_discard_receives(ep, ep->poller.strand, via_ep_receives(ep));
	via_for_each_peer(peer, ep) {
		via_results_discard(&via_ops_peer(peer)->asked.requests);
		via_results_discard(&peer->tx.backlog[VIA_CHANNEL_REQUEST]);
		via_transfers_discard(peer, VIA_TRANSFER_READ);
		via_net_withhold_lent(&peer->path);
	}
}

/*
 * Whether delivery to the peer can go no further: some channel has reached a body in the
 * application's memory, and no channel has anything else to deliver.
 */
static bool has_stopped(const struct via_peer *peer)
{
	bool stopped = false;

	for (unsigned channel = VIA_CHANNEL_REQUEST; channel <= VIA_CHANNEL_DATA; channel++) {
		const struct via_request *next = peer->tx.backlog[channel].first;

		if (via_net_withheld(&peer->path, channel))
			stopped = true;
		else if (via_net_undelivered(&peer->path, channel) ||
			 (next && !via_request_borrows(next)))
			return false;
		else
			stopped |= !!next;
	}
	return stopped;
}

static bool concerns_exiting(const struct via_drain *drain, const struct via_peer *peer)
{
	return drain->saying_farewell || !has_stopped(peer);
}

/* One wait covers all strands, since their endpoints may be one another's peers. */
static void visit_exiting(struct via_drain *drain)
{
	struct exiting *exiting = via_container_of(drain, struct exiting, drain);

	via_list_for_each(strand, &exiting->strands, struct via_strand, helper_node)
		via_drain_visit(drain, strand);
	++*exiting->steps;
}

/* The strands stay locked throughout, so that threads that are still running cannot post more. */
void via_strands_exit(struct via_list *strands, atomic_uint *steps)
{
	struct exiting exiting = {
		{ .round = visit_exiting, .concerns = concerns_exiting, .impatient = failed },
		.steps = steps,
	};

	via_list_init(&exiting.strands);
	via_list_for_each(strand, strands, struct via_strand, helper_node) {
		/*
		 * If a thread stays in the strand this long, a signal handler has probably
		 * interrupted its call and is now calling exit.
		 */
		if (!via_strand_seize(strand, VIA_RESPONSE_NS)) {
			via_warn("exiting from inside a call; sends that completed may be lost");
			continue;
		}
		++*steps;
		via_list_remove(&strand->helper_node);
		via_list_append(&exiting.strands, &strand->helper_node);
		via_for_each_ep(ep, strand)
			release_application_memory(ep);
	}
	via_drain_run(&exiting.drain);
	via_list_for_each(strand, &exiting.strands, struct via_strand, helper_node) {
		via_for_each_ep(ep, strand) {
			via_for_each_peer(peer, ep) {
				via_peer_part(peer);
				++*steps;
			}
			via_report_to_launcher(ep);
		}
		via_list_remove(&strand->helper_node);
		via_strand_unclaim(strand);
	}
}

/*
 * Only records the exit status. Draining happens later, in libfabric's destructor, since other exit
 * handlers may still send.
 */
static void note_status(int status, void *unused)
{
	(void)unused;
	failed = status;
}

static void watch_status(void)
{
	on_exit(note_status, NULL);
}

/*
 * OpenSSL's exit handler runs before libfabric's destructor, so a process that encrypts must drain
 * earlier. Handlers run in reverse order, so ours is registered after OpenSSL has started.
 */
static void exit_before_ciphers(void)
{
	via_paths_start_ciphers();
	atexit(via_helper_exit);
	watch_status();
}

void via_exit_watch(bool keyed)
{
	static pthread_once_t plain_once = PTHREAD_ONCE_INIT, keyed_once = PTHREAD_ONCE_INIT;

	if (keyed)
		pthread_once(&keyed_once, exit_before_ciphers);
	else
		pthread_once(&plain_once, watch_status);
}
