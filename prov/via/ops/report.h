/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's statistics: for the extension API, for the report at close, and for `via stat`. */
#pragma once

#include <rdma/fi_ext_via.h>
#include <stdio.h>

#include "endpoint/ep.h"

/* Call all of these inside the strand. The first adds an ending peer's counters to the totals. */
void via_stats_retire(const struct via_peer *peer);
void via_stats_count_datagram(struct via_ep *ep, const struct via_record *record);
void via_stats_read(struct via_ep *ep, struct fi_via_stats *stats);
/* Counts a message or a one-sided operation of the application's by its size. */
void via_report_count(struct via_ep *ep, size_t size);
/* Sends the endpoint's figures to `via run`. Call it after the endpoint's peers have ended. */
void via_report_to_launcher(struct via_ep *ep);
void via_report_print(struct via_ep *ep);
size_t via_stats_pending(const struct via_peer *peer);
/* One line of counters. A closing endpoint counts all the peers that it has had. */
void via_report_write(FILE *out, struct via_ep *ep, bool closing);
