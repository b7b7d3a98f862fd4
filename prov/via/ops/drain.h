/* SPDX-License-Identifier: BSD-2-Clause */
/* The wait in which an endpoint pays what it owes its peers, at fi_close and at exit. */
#pragma once

#include <via/timer.h>

#include "core/watchlist.h"
#include "ops/state.h"

/* What a peer is still owed, the gravest last. */
enum via_debt {
	VIA_DEBT_NONE,
	VIA_DEBT_COURTESY, /* operations that have not completed, and so may be abandoned */
	VIA_DEBT_ANSWERS,  /* word of what it has delivered to us */
	VIA_DEBT_DATA,	   /* sends that the application was told had succeeded */
};

struct via_drain {
	/* Enters each strand in turn, and calls via_drain_visit. */
	void (*round)(struct via_drain *drain);
	/* Whether the wait concerns this peer. */
	bool (*concerns)(const struct via_drain *drain, const struct via_peer *peer);
	bool impatient; /* it gives up on data too when nothing moves, and awaits no farewell */

	/* The rest is drain.c's. Times leave out what passed while we did not run. */
	bool saying_farewell;
	struct via_stopwatch waited;
	uint64_t owing_ns, moved_ns;
	size_t least_left;
	/* Of one round. */
	enum via_debt debt;
	size_t left;
	bool idle;
	struct via_watchlist watchlist;
};

/* Waits until peers have what was sent and know that we are going, or are gone themselves. */
void via_drain_run(struct via_drain *drain);
/* Makes progress on an entered strand, and adds what it owes to the round. */
void via_drain_visit(struct via_drain *drain, struct via_strand *strand);

/*
 * The wait of one endpoint. `cq`, which may be NULL, hears of a loss. If the endpoint stays, only
 * peers that must part are waited for. The strand was entered for control.
 */
struct via_strand *via_ep_drain(struct via_ep *ep, struct via_strand *strand, struct via_cq *cq);

via_end_step via_parting_end;
/* Just before an ended peer's path closes. */
void via_drain_note_end(struct via_peer *peer);
/* An error entry with no context, for sends that had completed. */
void via_report_loss(struct via_strand *strand, struct via_binding *binding, int error,
		     const char *cause);

/* Whether sends that succeeded have yet to reach a peer that still wants them. */
bool via_peer_is_owed_data(const struct via_peer *peer);
/* Whether it must end if sending stops: it was told so, or has operations on the caller's memory.
 */
bool via_peer_must_part(const struct via_peer *peer);

/* exit.c. On the helper, which attends them no longer. `steps` goes up while it is not stuck. */
void via_strands_exit(struct via_list *strands, atomic_uint *steps);
/* An endpoint is opening: what happens at exit now concerns us. */
void via_exit_watch(bool keyed);
