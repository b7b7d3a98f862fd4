/* SPDX-License-Identifier: BSD-2-Clause */
/* What the kernel says of this process's TCP connections, and traffic that makes via use them. */
#pragma once

#include "observe.h"

struct tcp_use {
	unsigned connections;
	unsigned receiving; /* those that have brought 1 MiB or more */
	uint64_t bytes_received;
	uint64_t bytes_acknowledged; /* of those sent, by the peer's kernel */
};

/* Of the open connections whose own IPv4 address begins with this text. */
struct tcp_use tcp_use(const char *network);

/* As pass_round with 1 MiB, but its buffers are used again, so that it can be repeated at will. */
void pass_bulk(struct endpoint *e);
/* Repeats that until each of two ranks has so many receiving connections on the network. */
void pass_bulk_until_streamed(struct endpoint *e, const char *network, unsigned connections);

/* If both sides made first contact at once, there would be two circuits, each with its streams. */
struct endpoint *open_one_circuit(void);
/*
 * The same, for tests that need bulk to stay on streams. On a busy machine TCP resends a little,
 * and frames could then win a trial and keep the bulk. FI_VIA_LINK=tcp holds no trials.
 */
struct endpoint *open_without_trials(void);
