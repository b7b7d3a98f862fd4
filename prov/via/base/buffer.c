/* SPDX-License-Identifier: BSD-2-Clause */
/* The paths of a via_buffer that cross its pieces. */
#include <via/buffer.h>
#include <via/crc.h>

void via_buffer_slice(const struct via_buffer *buffer, size_t offset, size_t length,
		      struct via_buffer *slice)
{
	size_t count = 0, total = 0;

	slice->iov[0] = (struct iovec){ NULL, 0 };
	for (size_t i = 0; i < buffer->count && total < length; i++) {
		const struct iovec *piece = &buffer->iov[i];
		size_t skipped = via_min(offset, piece->iov_len);
		size_t taken = via_min(piece->iov_len - skipped, length - total);

		offset -= skipped;
		total += taken;
		if (taken)
			slice->iov[count++] =
				(struct iovec){ (void *)((uintptr_t)piece->iov_base + skipped),
						taken };
	}
	slice->count = via_max(count, 1);
	slice->length = total;
}

void via_buffer_read_pieces(const struct via_buffer *buffer, size_t offset, void *to, size_t length)
{
	struct via_buffer slice;

	via_buffer_slice(buffer, offset, length, &slice);
	for (size_t i = 0, done = 0; i < slice.count; done += slice.iov[i++].iov_len)
		via_copy((char *)to + done, slice.iov[i].iov_base, slice.iov[i].iov_len);
}

void via_buffer_write_pieces(const struct via_buffer *buffer, size_t offset, const void *from,
			     size_t length)
{
	struct via_buffer slice;

	via_buffer_slice(buffer, offset, length, &slice);
	for (size_t i = 0, done = 0; i < slice.count; done += slice.iov[i++].iov_len)
		via_copy(slice.iov[i].iov_base, (const char *)from + done, slice.iov[i].iov_len);
}

void via_buffer_copy(const struct via_buffer *to, const struct via_buffer *from)
{
	for (size_t at = 0, room, size; at < via_min(to->length, from->length); at += size) {
		void *target = via_buffer_expose(to, at, &room);
		const void *source = via_buffer_expose(from, at, &size);

		size = via_min(size, room);
		assert(target && source);
		memmove(target, source, size);
	}
}

uint32_t via_buffer_crc(const struct via_buffer *buffer, size_t length)
{
	uint32_t crc = UINT32_MAX;
	struct via_buffer slice;

	via_buffer_slice(buffer, 0, length, &slice);
	for (size_t i = 0; i < slice.count; i++)
		for (size_t at = 0; at < slice.iov[i].iov_len; at += VIA_MIB)
			crc = via_crc(crc, (char *)slice.iov[i].iov_base + at,
				      via_min(slice.iov[i].iov_len - at, VIA_MIB));
	return crc;
}
