/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A handle is 64 bytes that name a segment to any process. It proves nothing: the segment's owner
 * checks the key and the range when the handle is imported.
 */
#pragma once

#include <via/address.h>

enum { VIA_HANDLE_SIZE = 64 };

struct via_handle {
	union via_address owner;
	uint64_t key, start, size;
};

void via_handle_encode(const struct via_handle *handle, uint8_t bytes[VIA_HANDLE_SIZE]);
/* Returns 0, -EINVAL for bytes that are damaged or no handle, or -EPROTO for another version. */
int via_handle_decode(const uint8_t bytes[VIA_HANDLE_SIZE], struct via_handle *handle);
