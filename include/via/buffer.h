/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A caller's memory, in a few pieces that are addressed as if they were one. Its bytes are reached
 * only through the functions here: read, write, copy, crc, and expose for code that works in place.
 * All stop at the buffer's end.
 *
 * The CPU must not touch a device's memory. A buffer on a device therefore has an extra first piece
 * of length 0, whose base points to its copier. The inline fast paths find no room in that piece
 * and fall back to the slow paths, so they need no test for devices.
 */
#pragma once

#include <sys/uio.h>
#include <via/base.h>

enum { VIA_IOV_MAX = 4 };

/* Copies to or from a device, and waits for that. Returns 0 or an error. */
struct via_copier {
	int (*copy)(struct via_copier *copier, void *to, const void *from, size_t length);
};

struct via_buffer {
	size_t length;
	size_t count;
	struct iovec iov[VIA_IOV_MAX + 1];
};

VIA_INLINE bool via_buffer_on_device(const struct via_buffer *buffer)
{
	return via_unlikely(buffer->count > VIA_IOV_MAX);
}

/* NULL for host memory. */
static inline struct via_copier *via_buffer_copier(const struct via_buffer *buffer)
{
	return via_buffer_on_device(buffer) ? buffer->iov[0].iov_base : NULL;
}

void via_buffer_set_copier(struct via_buffer *buffer, struct via_copier *copier);

static inline void via_buffer_one(struct via_buffer *buffer, const void *start, size_t length)
{
	buffer->length = length;
	buffer->count = 1;
	buffer->iov[0] = (struct iovec){ (void *)start, length };
}

VIA_INLINE void via_buffer_assign(struct via_buffer *to, const struct via_buffer *from)
{
	if (via_likely(from->count == 1))
		via_buffer_one(to, from->iov[0].iov_base, from->length);
	else
		*to = *from;
}

/* False if there are too many pieces, or their lengths overflow. */
VIA_INLINE bool via_buffer_set(struct via_buffer *buffer, const struct iovec *iov, size_t count)
{
	via_buffer_one(buffer, NULL, 0);
	if (count > VIA_IOV_MAX || (count && !iov))
		return false;
	for (size_t i = 0; i < count; i++) {
		buffer->iov[i] = iov[i];
		if (__builtin_add_overflow(buffer->length, iov[i].iov_len, &buffer->length))
			return false;
	}
	buffer->count = via_max(count, 1);
	return true;
}

void via_buffer_slice(const struct via_buffer *buffer, size_t offset, size_t length,
		      struct via_buffer *slice);
/* Reading, writing and copying return 0, or for a device its copier's error. */
int via_buffer_read_pieces(const struct via_buffer *buffer, size_t offset, void *to, size_t length);
int via_buffer_write_pieces(const struct via_buffer *buffer, size_t offset, const void *from,
			    size_t length);
/* In host memory the two may overlap. */
int via_buffer_copy(const struct via_buffer *to, const struct via_buffer *from);
/* Like via_buffer_copy, but calls `copier` for each contiguous stretch. */
int via_buffer_copy_by(struct via_copier *copier, const struct via_buffer *to,
		       const struct via_buffer *from);
int via_buffer_store_pieces(const struct via_buffer *to, const struct via_buffer *from);
uint32_t via_buffer_crc(const struct via_buffer *buffer, size_t length);

/* Copies whole pieces end to end, and returns their length. */
static inline size_t via_gather(void *to, const struct iovec *pieces, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; length += pieces[i++].iov_len)
		via_copy((char *)to + length, pieces[i].iov_base, pieces[i].iov_len);
	return length;
}

/*
 * Returns the address of the byte at `offset`, and in *length how many bytes are contiguous from
 * there. Beyond the end, returns NULL and a length of 0.
 */
VIA_INLINE void *via_buffer_expose(const struct via_buffer *buffer, size_t offset, size_t *length)
{
	for (const struct iovec *piece = buffer->iov; piece < buffer->iov + buffer->count;
	     offset -= piece++->iov_len) {
		if (via_likely(offset < piece->iov_len)) {
			*length = piece->iov_len - offset;
			return (void *)((uintptr_t)piece->iov_base + offset);
		}
	}
	*length = 0;
	return NULL;
}

/* The address of the first piece, which is the whole if `count` is 1. */
VIA_INLINE void *via_buffer_start(const struct via_buffer *buffer)
{
	return buffer->iov[0].iov_base;
}

/* The same for a buffer that may be on a device. */
static inline void *via_buffer_address(const struct via_buffer *buffer)
{
	return buffer->iov[via_buffer_on_device(buffer)].iov_base;
}

/* Moves the first `length` bytes of `buffer` to `part`. The buffer must have a single piece. */
static inline void via_buffer_split(struct via_buffer *buffer, size_t length,
				    struct via_buffer *part)
{
	struct via_copier *copier = via_buffer_copier(buffer);
	char *start = via_buffer_address(buffer);

	via_buffer_one(part, start, length);
	via_buffer_one(buffer, length ? start + length : start, buffer->length - length);
	if (copier) {
		via_buffer_set_copier(part, copier);
		via_buffer_set_copier(buffer, copier);
	}
}

/* Whether the buffer's first piece holds at least `length` bytes. */
VIA_INLINE bool via_buffer_begins_with(const struct via_buffer *buffer, size_t length)
{
	return length <= buffer->iov[0].iov_len;
}

VIA_INLINE int via_buffer_read(const struct via_buffer *buffer, size_t offset, void *to,
			       size_t length)
{
	if (via_unlikely(offset + length > buffer->iov[0].iov_len))
		return via_buffer_read_pieces(buffer, offset, to, length);
	via_copy(to, (const void *)((uintptr_t)buffer->iov[0].iov_base + offset), length);
	return 0;
}

VIA_INLINE int via_buffer_write(const struct via_buffer *buffer, size_t offset, const void *from,
				size_t length)
{
	if (via_unlikely(offset + length > buffer->iov[0].iov_len))
		return via_buffer_write_pieces(buffer, offset, from, length);
	via_copy((void *)((uintptr_t)buffer->iov[0].iov_base + offset), from, length);
	return 0;
}

/* A remote write of up to this size may be a flag that another thread is polling. */
enum { VIA_WATCHED_MAX = VIA_CACHE_LINE };

/*
 * As via_buffer_copy between two buffers of one length, for a remote write. Up to VIA_WATCHED_MAX,
 * it stores each byte once, and each aligned word whole. memcpy stores the ends of a short copy
 * separately though they overlap, so a waiter that cleared a flag could find it set again.
 */
VIA_INLINE int via_buffer_store(const struct via_buffer *to, const struct via_buffer *from,
				size_t length)
{
	if (via_likely(length == sizeof(uint64_t) && via_buffer_begins_with(to, length) &&
		       via_buffer_begins_with(from, length))) {
		via_store64(via_buffer_start(to), via_load64(via_buffer_start(from)));
		return 0;
	}
	struct via_buffer sink, source; /* so that the caller's can stay in registers */

	via_buffer_assign(&sink, to);
	via_buffer_assign(&source, from);
	return via_buffer_store_pieces(&sink, &source);
}
