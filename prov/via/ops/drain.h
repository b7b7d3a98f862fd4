/* SPDX-License-Identifier: BSD-2-Clause */
/* What an endpoint owes its peers before it goes, by fi_close (drain.c) or with its process
 * (exit.c).
 */
#pragma once

#include "ops/state.h"

enum via_debt {
	VIA_DEBT_NONE,
	VIA_DEBT_COURTESY, /* answers, and operations that have not completed */
	VIA_DEBT_DATA,	   /* sends that the application was told had succeeded */
};

/* One wait. Its clock leaves out the time in which we did not run. */
struct via_drain {
	uint64_t looked_ns, waited_ns, data_owed_ns;
};

/* Also asks for acknowledgements and, in a long wait, tells the peer that we are going. */
enum via_debt via_drain_look(const struct via_drain *drain, struct via_peer *peer);
/* Ends a round, given the greatest debt. Returns whether to go on. */
bool via_drain_continues(struct via_drain *drain, enum via_debt debt);
void via_drain_nap(const struct via_drain *drain);

via_end_step via_parting_end;
/* Just before an ended peer's path closes. */
void via_drain_note_end(struct via_peer *peer);
/* An error entry with no context, for sends that had completed. */
void via_report_loss(struct via_strand *strand, struct via_binding *binding, int error,
		     const char *cause);

/* Whether sends that succeeded have yet to reach the peer. */
bool via_peer_lacks_data(const struct via_peer *peer);
/* Whether it must end if sending stops: it was told so, or has operations on the caller's memory.
 */
bool via_peer_must_part(const struct via_peer *peer);

/*
 * Waits until peers have what was sent, or are gone. `cq`, which may be NULL, hears of a loss. If
 * the endpoint stays, only peers that must part are waited for. The strand was entered for control.
 */
struct via_strand *via_ep_drain(struct via_ep *ep, struct via_strand *strand, struct via_cq *cq);

/* On the helper, which attends them no longer. `steps` goes up for as long as it is not stuck. */
void via_strands_exit(struct via_list *strands, atomic_uint *steps);
/* OpenSSL ends before libfabric does, so a process that uses a key must take leave earlier. */
void via_exit_before_ciphers(void);
