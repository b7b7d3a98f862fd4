/* SPDX-License-Identifier: BSD-2-Clause */
/* Probes the peers whose paths cannot see a death by themselves, and logs changes of path. */
#include <via/log.h>
#include <via/system.h>
#include <via/times.h>

#include "endpoint/peer.h"

void via_liveness_init(struct via_peer *peer)
{
	peer->liveness.heard_ns = peer->liveness.probed_ns = via_now_ns();
}

void via_peer_log_path(struct via_peer *peer)
{
	const char *reason, *name = peer->path.ops->describe(&peer->path, &reason);
	char text[VIA_ADDRESS_TEXT_MAX];

	if (name != peer->liveness.logged_path)
		via_info("peer %s: path %s%s%s", via_address_format(&peer->sender->reached, text),
			 name, *reason ? "; " : "", reason);
	peer->liveness.logged_path = name;
}

uint64_t via_peer_silence_ns(const struct via_peer *peer)
{
	return peer->rx.bytes == peer->liveness.bytes_seen ? via_now_ns() - peer->liveness.heard_ns
							   : 0;
}

/* A peer that we wait for is probed often enough for its death to be seen in seconds. */
static void probe(struct via_peer *peer, uint64_t now_ns)
{
	uint64_t timeout_ns = peer->ep->domain->settings.peer_timeout_ns;
	uint64_t idle_max_ns = via_net_review(&peer->path);
	const struct via_ep_ops *ops = peer->ep->ops;
	uint64_t interval_ns = ops->watched(peer) || ops->pending(peer)
				       ? via_min(VIA_CHORE_NS, timeout_ns / 4)
				       : via_min(idle_max_ns, timeout_ns);

	if (now_ns < via_max(peer->liveness.heard_ns, peer->liveness.probed_ns) + interval_ns)
		return;
	peer->liveness.probed_ns = now_ns;
	via_net_probe(&peer->path);
}

void via_peers_review(struct via_ep *ep)
{
	via_peers_check_descriptors(ep);
	via_for_each_peer(peer, ep) {
		if (peer->rx.bytes != peer->liveness.bytes_seen)
			peer->liveness.heard_ns = ep->paths.now_ns;
		peer->liveness.bytes_seen = peer->rx.bytes;
		if (via_path_has_circuit(&peer->path) && !via_peer_has_ended(peer))
			probe(peer, ep->paths.now_ns);
		if (peer->guide && peer->guide->peer)
			via_peer_follow(peer, peer->guide->peer);
		if (peer->state == VIA_PEER_OPEN)
			via_peer_log_path(peer);
	}
}
