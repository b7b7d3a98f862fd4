/* SPDX-License-Identifier: BSD-2-Clause */
/* A handle's format. */
#include "mmu/handle.h"

#include <errno.h>
#include <via/buffer.h>

enum { HANDLE_VERSION = 1 };

struct format {
	uint8_t magic[3], version;
	union via_address owner;
	uint64_t key, start, size;
	uint32_t reserved, crc;
};

_Static_assert(sizeof(struct format) == VIA_HANDLE_SIZE, "a handle has no padding");

static uint32_t crc_of(const struct format *format)
{
	struct via_buffer buffer;

	via_buffer_one(&buffer, format, sizeof(*format));
	return via_buffer_crc(&buffer, offsetof(struct format, crc));
}

void via_handle_encode(const struct via_handle *handle, uint8_t bytes[VIA_HANDLE_SIZE])
{
	struct format format = { .magic = { 'v', 'i', 'a' },
				 .version = HANDLE_VERSION,
				 .key = handle->key,
				 .start = handle->start,
				 .size = handle->size };

	memcpy(&format.owner, &handle->owner, via_address_size(&handle->owner));
	format.crc = crc_of(&format);
	memcpy(bytes, &format, sizeof(format));
}

int via_handle_decode(const uint8_t bytes[VIA_HANDLE_SIZE], struct via_handle *handle)
{
	struct format format;

	memcpy(&format, bytes, sizeof(format));
	if (memcmp(format.magic, "via", sizeof(format.magic)) != 0 || format.crc != crc_of(&format))
		return -EINVAL;
	if (format.version != HANDLE_VERSION)
		return -EPROTO;
	*handle = (struct via_handle){ .key = format.key,
				       .start = format.start,
				       .size = format.size };
	return via_address_import(&handle->owner, &format.owner, sizeof(format.owner));
}
