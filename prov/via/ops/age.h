/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How long operations have waited. To keep posting cheap, it reads no clock: the first periodic
 * review that finds an operation gives it a timestamp. An age may therefore be too small by up to
 * the time between two reviews.
 */
#pragma once

#include "endpoint/ep.h"

/* Inside the strand. Afterwards each posted receive and unmatched send has its `since_ns`. */
void via_ages_review(struct via_ep *ep, uint64_t now_ns);
/*
 * Returns the first operation that waits for the peer or for the path to it, or NULL if none does.
 * Sets `awaits` to a text that says what the operation waits for.
 */
const struct via_request *via_first_under_way(const struct via_peer *peer, const char **awaits);
