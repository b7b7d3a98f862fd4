/* SPDX-License-Identifier: BSD-2-Clause */
/* Remote memory access and atomics, on the target's side. Each passes the R-MMU before it acts. */
#pragma once

#include "endpoint/tx.h"

via_begin_step via_write_begin, via_atomic_begin;
via_piece_step via_write_piece;
via_end_step via_write_end, via_read_end, via_atomic_end;
