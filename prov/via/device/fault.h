/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A fault is the error of a call to the GPU's driver, encoded as a negative number below every
 * negative errno. It can be passed wherever an errno can, even to a peer. It is turned into an
 * errno and a text only when it is reported to the application.
 */
#pragma once

#include <via/settings.h>

enum { VIA_FAULT_CODES = 1 << 12, VIA_FAULT_CALLS = 1 << 8, VIA_FAULT_FIRST = 1 << 20 };

static inline bool via_is_fault(int64_t error)
{
	return error <= -VIA_FAULT_FIRST &&
	       error > -VIA_FAULT_FIRST - VIA_FAULT_CALLS * VIA_FAULT_CODES;
}

/* Encodes the number of a driver call and the driver's error code as a fault, and logs it. */
int via_fault(unsigned call, unsigned code);
/* Writes which call failed and how, and returns `text`. The driver need not be loaded. */
const char *via_fault_explain(int fault, char text[VIA_REASON_MAX]);
/* Turns a fault into a negative errno. Any other error is returned unchanged. */
int via_fault_errno(int error);
