/* SPDX-License-Identifier: BSD-2-Clause */
/* Remote memory access and atomics, on the target's side. Each passes the R-MMU before it acts. */
#pragma once

#include "endpoint/tx.h"

via_begin_step via_write_begin, via_atomic_begin;
via_piece_step via_write_piece;
via_failed_step via_write_failed;
via_end_step via_write_end, via_read_end, via_atomic_end;

/*
 * As via_rx_deliver, but with a fast path for a single record of the named type. Call these only
 * when no request is partly received.
 */
size_t via_write_deliver(struct via_peer *peer, const uint8_t *bytes, size_t length);
size_t via_read_deliver(struct via_peer *peer, const uint8_t *bytes, size_t length);
size_t via_atomic_deliver(struct via_peer *peer, const uint8_t *bytes, size_t length);
