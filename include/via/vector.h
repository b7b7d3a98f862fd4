/* SPDX-License-Identifier: BSD-2-Clause */
/* A buffer in a few pieces, addressed as if it were one. Copies stop at its end. */
#pragma once

#include <sys/uio.h>
#include <via/base.h>

enum { VIA_IOV_MAX = 4 };

struct via_vector {
	size_t length;
	size_t count;
	struct iovec iov[VIA_IOV_MAX];
};

static inline void via_vector_one(struct via_vector *vector, const void *start, size_t length)
{
	vector->length = length;
	vector->count = 1;
	vector->iov[0] = (struct iovec){ (void *)start, length };
}

VIA_INLINE void via_vector_assign(struct via_vector *to, const struct via_vector *from)
{
	if (via_likely(from->count == 1))
		via_vector_one(to, from->iov[0].iov_base, from->length);
	else
		*to = *from;
}

/* False if there are too many pieces, or their lengths overflow. */
VIA_INLINE bool via_vector_set(struct via_vector *vector, const struct iovec *iov, size_t count)
{
	via_vector_one(vector, NULL, 0);
	if (count > VIA_IOV_MAX || (count && !iov))
		return false;
	for (size_t i = 0; i < count; i++) {
		vector->iov[i] = iov[i];
		if (__builtin_add_overflow(vector->length, iov[i].iov_len, &vector->length))
			return false;
	}
	vector->count = via_max(count, 1);
	return true;
}

void via_vector_slice(const struct via_vector *vector, size_t offset, size_t length,
		      struct via_vector *slice);
void via_vector_gather_pieces(const struct via_vector *vector, size_t offset, void *to,
			      size_t length);
void via_vector_scatter_pieces(const struct via_vector *vector, size_t offset, const void *from,
			       size_t length);
uint32_t via_vector_crc(const struct via_vector *vector, size_t length);

/* Copies whole pieces end to end, and returns their length. */
static inline size_t via_gather(void *to, const struct iovec *pieces, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; length += pieces[i++].iov_len)
		via_copy((char *)to + length, pieces[i].iov_base, pieces[i].iov_len);
	return length;
}

/* What is contiguous from an offset on; empty beyond the end. */
VIA_INLINE struct iovec via_vector_at(const struct via_vector *vector, size_t offset)
{
	for (const struct iovec *piece = vector->iov; piece < vector->iov + vector->count;
	     offset -= piece++->iov_len)
		if (via_likely(offset < piece->iov_len))
			return (struct iovec){ (void *)((uintptr_t)piece->iov_base + offset),
					       piece->iov_len - offset };
	return (struct iovec){ NULL, 0 };
}

VIA_INLINE void via_vector_gather(const struct via_vector *vector, size_t offset, void *to,
				  size_t length)
{
	if (via_likely(offset + length <= vector->iov[0].iov_len))
		via_copy(to, (const void *)((uintptr_t)vector->iov[0].iov_base + offset), length);
	else
		via_vector_gather_pieces(vector, offset, to, length);
}

VIA_INLINE void via_vector_scatter(const struct via_vector *vector, size_t offset, const void *from,
				   size_t length)
{
	if (via_likely(offset + length <= vector->iov[0].iov_len))
		via_copy((void *)((uintptr_t)vector->iov[0].iov_base + offset), from, length);
	else
		via_vector_scatter_pieces(vector, offset, from, length);
}
