/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The slow paths of a via_buffer: accesses that span several pieces, or that touch device memory.
 */
#include <stdlib.h>
#include <via/buffer.h>
#include <via/crc.h>
#include <via/system.h>

void via_buffer_set_copier(struct via_buffer *buffer, struct via_copier *copier)
{
	assert(!via_buffer_on_device(buffer));
	for (size_t i = VIA_IOV_MAX; i; i--)
		buffer->iov[i] =
			i <= buffer->count ? buffer->iov[i - 1] : (struct iovec){ NULL, 0 };
	buffer->iov[0] = (struct iovec){ copier, 0 };
	buffer->count = VIA_IOV_MAX + 1;
}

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
	if (via_buffer_on_device(buffer))
		via_buffer_set_copier(slice, via_buffer_copier(buffer));
}

int via_buffer_copy_by(struct via_copier *copier, const struct via_buffer *to,
		       const struct via_buffer *from)
{
	int error = 0;

	for (size_t at = 0, room, size; !error && at < via_min(to->length, from->length);
	     at += size) {
		void *target = via_buffer_expose(to, at, &room);
		const void *source = via_buffer_expose(from, at, &size);

		size = via_min(size, room);
		assert(target && source);
		if (copier)
			error = copier->copy(copier, target, source, size);
		else
			memmove(target, source, size);
	}
	return error;
}

int via_buffer_copy(const struct via_buffer *to, const struct via_buffer *from)
{
	return via_buffer_copy_by(via_buffer_copier(via_buffer_on_device(to) ? to : from), to,
				  from);
}

static int store_once(struct via_copier *unused, void *to, const void *from, size_t length)
{
	(void)unused;
	for (size_t at = 0, size; at < length; at += size) {
		volatile void *place = (char *)to + at;
		union {
			uint64_t eight;
			uint32_t four;
			uint16_t two;
		} word;

		for (size = sizeof(word); size > length - at || (uintptr_t)place & (size - 1);)
			size /= 2;
		if (size == 8) {
			memcpy(&word, (const char *)from + at, 8);
			*(volatile uint64_t *)place = word.eight;
		} else if (size == 4) {
			memcpy(&word, (const char *)from + at, 4);
			*(volatile uint32_t *)place = word.four;
		} else if (size == 2) {
			memcpy(&word, (const char *)from + at, 2);
			*(volatile uint16_t *)place = word.two;
		} else {
			*(volatile char *)place = ((const char *)from)[at];
		}
	}
	return 0;
}

int via_buffer_store_pieces(const struct via_buffer *to, const struct via_buffer *from)
{
	static struct via_copier once = { store_once };

	if (to->length > VIA_WATCHED_MAX || via_buffer_on_device(to))
		return via_buffer_copy(to, from);
	return to->count == 1 && from->count == 1
		       ? store_once(NULL, via_buffer_start(to), via_buffer_start(from), to->length)
		       : via_buffer_copy_by(&once, to, from);
}

VIA_NOINLINE int via_buffer_read_pieces(const struct via_buffer *buffer, size_t offset, void *to,
					size_t length)
{
	struct via_buffer slice, whole;

	via_buffer_slice(buffer, offset, length, &slice);
	via_buffer_one(&whole, to, length);
	return via_buffer_copy(&whole, &slice);
}

VIA_NOINLINE int via_buffer_write_pieces(const struct via_buffer *buffer, size_t offset,
					 const void *from, size_t length)
{
	struct via_buffer slice, whole;

	via_buffer_slice(buffer, offset, length, &slice);
	via_buffer_one(&whole, from, length);
	return via_buffer_copy(&slice, &whole);
}

/* If a copy from the device fails, the CRC comes out wrong, so the check that uses it fails too. */
static uint32_t crc_on_device(const struct via_buffer *buffer)
{
	enum { PIECE = 16 * VIA_KIB };
	uint32_t crc = UINT32_MAX;
	sigset_t saved;
	char *bytes;

	via_signals_hold(&saved);
	bytes = malloc(PIECE);
	for (size_t at = 0, size; bytes && at < buffer->length; at += size) {
		size = via_min(buffer->length - at, PIECE);
		if (via_buffer_read_pieces(buffer, at, bytes, size))
			break;
		crc = via_crc(crc, bytes, size);
	}
	free(bytes);
	via_signals_release(&saved);
	return crc;
}

uint32_t via_buffer_crc(const struct via_buffer *buffer, size_t length)
{
	uint32_t crc = UINT32_MAX;
	struct via_buffer slice;

	via_buffer_slice(buffer, 0, length, &slice);
	if (via_buffer_on_device(&slice))
		return crc_on_device(&slice);
	for (size_t i = 0; i < slice.count; i++)
		for (size_t at = 0; at < slice.iov[i].iov_len; at += VIA_MIB)
			crc = via_crc(crc, (char *)slice.iov[i].iov_base + at,
				      via_min(slice.iov[i].iov_len - at, VIA_MIB));
	return crc;
}
