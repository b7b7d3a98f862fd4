/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening and closing an endpoint that can do operations. */
#pragma once

#include "ops/state.h"

/* Call this once, before anything is opened. It only registers the helper thread's callbacks. */
void via_ops_init(void);

int via_ep_open(const struct via_ep_config *config, struct via_ep **ep);
/* Makes the endpoint use a shared receive queue. Returns -FI_EINVAL if it already uses one. */
int via_ep_share_receives(struct via_ep *ep, struct via_receive_queue *shared);
/* Each silently drops what is pending in one direction, after sending what was injected. */
void via_ep_stop_sending(struct via_ep *ep);
void via_ep_stop_receiving(struct via_ep *ep);
/*
 * Drops these receives without completions, and makes sure that nothing more is written to their
 * buffers. Call it inside the strand.
 */
void via_ep_discard_receives(struct via_ep *ep, struct via_strand *strand,
			     struct via_receive_queue *receives);
void via_ep_close(struct via_ep *ep);

static inline struct via_receive_queue *via_ep_receives(const struct via_ep *ep)
{
	return via_ops_ep(ep)->receives;
}

static inline bool via_ep_shares_receives(const struct via_ep *ep)
{
	return via_ops_ep(ep)->receives != &via_ops_ep(ep)->own_receives;
}

/* NULL unless it is an FI_EP_MSG or a listener. */
static inline struct via_connection *via_ep_connection(const struct via_ep *ep)
{
	return via_ops_ep(ep)->connection;
}

/* dispatch.c: what the layer below calls. */
extern const struct via_ep_ops via_operations;
