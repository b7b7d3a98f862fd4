/* SPDX-License-Identifier: BSD-2-Clause */
/* A peer's directory and a handle. Whatever passes the R-MMU must lie inside the segment. */
#include <stdlib.h>
#include <via/crc.h>

#include "fuzz/input.h"
#include "mmu/directory.h"
#include "mmu/handle.h"
#include "mmu/rmmu.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	static struct via_directory directory;
	struct input input = { bytes, size };
	uint64_t key = take(&input, 1), offset = take(&input, 8), length = take(&input, 8), place;
	uint8_t encoded[VIA_HANDLE_SIZE];
	struct via_segment segment;
	struct via_handle handle;
	struct via_spa spa;
	uint32_t crc;

	take_bytes(&input, encoded, sizeof(encoded));
	crc = via_crc(UINT32_MAX, encoded, sizeof(encoded) - sizeof(crc));
	memcpy(encoded + sizeof(encoded) - sizeof(crc), &crc, sizeof(crc));
	if (!via_handle_decode(encoded, &handle) && handle.owner.any.sa_family != AF_INET &&
	    handle.owner.any.sa_family != AF_INET6)
		abort();
	take_bytes(&input, &directory, 1024);
	if (via_directory_find(&directory, key, &segment, &place) &&
	    !via_rmmu_check(&segment, offset, length, VIA_RIGHT_WRITE, &spa) &&
	    (unsigned __int128)(uintptr_t)spa.memory.iov[0].iov_base + length >
		    segment.memory.length)
		abort();
	return 0;
}
