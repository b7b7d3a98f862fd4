/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One endpoint whose peer is played by the test: what is sent goes nowhere, and records are handed
 * in as its path would. Nothing runs by itself. Settings come from the environment.
 */
#pragma once

#include "core/helper.h"
#include "core/progress.h"
#include "isolate.h"
#include "ops/ep.h"

struct stand {
	struct via_domain domain;
	struct via_av av;
	struct via_cq cq;
	struct via_ep *ep;
	struct via_strand *strand; /* entered */
};

static inline void stand_open(struct stand *stand)
{
	union via_address address = { .ipv4 = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } } };
	uint64_t index;

	isolate_network();
	setenv("FI_VIA_SHM", "off", 1);
	setenv("FI_VIA_LINK", "udp", 1);
	via_ops_init();
	if (via_domain_init(&stand->domain, false, false) ||
	    via_ep_open(&(struct via_ep_config){ .domain = &stand->domain, .address = address },
			&stand->ep) ||
	    via_cq_init(&stand->cq, stand->ep->home, sizeof(struct fi_cq_tagged_entry), 0,
			FI_WAIT_NONE, NULL) ||
	    via_ep_bind_cq(stand->ep, &stand->cq, FI_TRANSMIT | FI_RECV))
		abort();
	via_av_init(&stand->av, &stand->domain, 0);
	via_address_set_port(&address, 1);
	via_av_insert(&stand->av, &address, &index);
	via_ep_set_av(stand->ep, &stand->av);
	via_ep_enable(stand->ep);
	via_helper_pause();
	stand->strand = via_enter(stand->ep->home);
}

/* The peer at node 0, which has answered; a new one if the last has ended. */
static inline struct via_peer *stand_peer(struct stand *stand)
{
	struct via_peer *peer;

	if (via_peer_for(stand->ep, 0, &peer))
		abort();
	if (peer->state == VIA_PEER_DIALLING)
		via_peer_answered(&peer->path, &stand->ep->greeting, sizeof(stand->ep->greeting));
	return peer;
}

/* Returns whether all was taken. */
static inline bool stand_deliver(struct via_peer *peer, enum via_channel channel, const void *bytes,
				 size_t length)
{
	return via_operations.deliver(&peer->path, channel, bytes, length) == length;
}

static inline enum via_channel stand_channel(unsigned type)
{
	return __builtin_ctz(via_record_formats[type].channels);
}
