/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How long this process has waited, for `via run --report`: the time in which some thread was in a
 * blocking call, or kept polling and found nothing. All calls are thread-safe.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Only the first call counts, and nothing stops the timing. */
void via_waiting_start_timing(uint64_t now_ns);
bool via_waiting_is_timed(void);

/* Each of these follows a call of the application's, and takes its start and its end. */
void via_waiting_blocked(uint64_t start_ns, uint64_t end_ns);
void via_waiting_polled(uint64_t start_ns, uint64_t end_ns, bool found);

struct via_lap {
	uint64_t elapsed_ns, waited_ns;
};

/* The times since the previous lap, or since the start. */
struct via_lap via_waiting_lap(uint64_t now_ns);
