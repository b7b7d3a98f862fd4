/* SPDX-License-Identifier: BSD-2-Clause */
/* What an endpoint can tell of itself: to the extension, at its close, and to `via stat`. */
#pragma once

#include <rdma/fi_ext_via.h>
#include <stdio.h>

#include "endpoint/ep.h"

/* Inside the strand. */
void via_stats_retire(const struct via_peer *peer);
void via_stats_count_datagram(struct via_ep *ep, const struct via_record *record);
void via_stats_read(struct via_ep *ep, struct fi_via_stats *stats);
/* Counts a message or a one-sided operation of the application's by its size. */
void via_report_count(struct via_ep *ep, size_t size);
/* Once its peers have gone. */
void via_report_to_launcher(struct via_ep *ep);
void via_report_print(struct via_ep *ep);
size_t via_stats_pending(const struct via_peer *peer);
/* One line of counters. A closing endpoint counts all the peers that it has had. */
void via_report_write(FILE *out, struct via_ep *ep, bool closing);
