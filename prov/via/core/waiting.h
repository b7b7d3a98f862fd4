/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How long this process has waited, for `via run --report`: the time in which some thread was in a
 * blocking call, or kept polling and found nothing. All calls are thread-safe.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts timing for the rest of the process's life. Later calls have no effect. */
void via_waiting_start_timing(uint64_t now_ns);
bool via_waiting_is_timed(void);

/*
 * Call one of these after each blocking or polling call that the application makes, with the times
 * at which that call started and ended.
 */
void via_waiting_blocked(uint64_t start_ns, uint64_t end_ns);
void via_waiting_polled(uint64_t start_ns, uint64_t end_ns, bool found);

struct via_lap {
	uint64_t elapsed_ns, waited_ns;
};

/* The times since the previous lap, or since the start. */
struct via_lap via_waiting_lap(uint64_t now_ns);
