/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Draining: at fi_close and at exit, an endpoint waits until its peers have the data and the
 * replies that are still due to them.
 */
#pragma once

#include <via/timer.h>

#include "core/watchlist.h"
#include "ops/state.h"

/* What is still due to a peer, in rising order of importance. */
enum via_debt {
	VIA_DEBT_NONE,
	VIA_DEBT_COURTESY, /* operations that have not completed, and so may be abandoned */
	VIA_DEBT_ANSWERS,  /* replies and acknowledgements for what it has sent us */
	VIA_DEBT_DATA,	   /* sends that the application was told had succeeded */
};

struct via_drain {
	/* Enters each strand in turn, and calls via_drain_visit. */
	void (*round)(struct via_drain *drain);
	/* Whether the wait concerns this peer. */
	bool (*concerns)(const struct via_drain *drain, const struct via_peer *peer);
	/*
	 * If set, a stalled wait ends even with data undelivered, and we do not wait for peers to
	 * acknowledge our farewell.
	 */
	bool impatient;

	/* The other fields are private to drain.c. Times omit periods in which we did not run. */
	bool saying_farewell;
	struct via_stopwatch waited;
	uint64_t owing_ns, moved_ns;
	size_t least_left;
	/* The results of the current round. */
	enum via_debt debt;
	size_t left;
	bool idle;
	struct via_watchlist watchlist;
};

/* Waits until peers have what was sent and know that we are going, or are gone themselves. */
void via_drain_run(struct via_drain *drain);
/* Polls a strand that the caller has entered, and adds what is due to its peers to the round. */
void via_drain_visit(struct via_drain *drain, struct via_strand *strand);

/*
 * Drains one endpoint. If a peer is lost before it has all its data, an error entry goes to `cq`,
 * which may be NULL. If the endpoint stays open, the wait covers only its connection or the peers
 * for which via_peer_must_part holds. The caller has entered the strand with via_enter_control; it
 * is left during the wait, and the strand that is entered afterwards is returned.
 */
struct via_strand *via_ep_drain(struct via_ep *ep, struct via_strand *strand, struct via_cq *cq);

via_end_step via_parting_end;
/* Notes whether an ended peer was lost with data undelivered. Call it before its path closes. */
void via_drain_note_end(struct via_peer *peer);
/* Reports that sends which had already completed may be lost, by an error entry with no context. */
void via_report_loss(struct via_strand *strand, struct via_binding *binding, int error,
		     const char *cause);

/*
 * Whether the peer must be disconnected when the endpoint stops sending. That is so if we have told
 * it that we are going, or if operations to it still use the caller's memory.
 */
bool via_peer_must_part(const struct via_peer *peer);

/*
 * exit.c. Drains all strands at process exit. It runs on the helper thread, which no longer polls
 * them otherwise. It increments `steps` as it goes, so that another thread can tell if it is stuck.
 */
void via_strands_exit(struct via_list *strands, atomic_uint *steps);
/* Installs the exit handlers, once. `keyed` says that the opening endpoint has a job key. */
void via_exit_watch(bool keyed);
