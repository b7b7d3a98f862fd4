/* SPDX-License-Identifier: BSD-2-Clause */
/* The paths of a via_vector that cross its pieces. */
#include <via/crc.h>
#include <via/vector.h>

void via_vector_slice(const struct via_vector *vector, size_t offset, size_t length,
		      struct via_vector *slice)
{
	size_t count = 0, total = 0;

	slice->iov[0] = (struct iovec){ NULL, 0 };
	for (size_t i = 0; i < vector->count && total < length; i++) {
		const struct iovec *piece = &vector->iov[i];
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

void via_vector_gather_pieces(const struct via_vector *vector, size_t offset, void *to,
			      size_t length)
{
	struct via_vector slice;

	via_vector_slice(vector, offset, length, &slice);
	for (size_t i = 0, done = 0; i < slice.count; done += slice.iov[i++].iov_len)
		via_copy((char *)to + done, slice.iov[i].iov_base, slice.iov[i].iov_len);
}

void via_vector_scatter_pieces(const struct via_vector *vector, size_t offset, const void *from,
			       size_t length)
{
	struct via_vector slice;

	via_vector_slice(vector, offset, length, &slice);
	for (size_t i = 0, done = 0; i < slice.count; done += slice.iov[i++].iov_len)
		via_copy(slice.iov[i].iov_base, (const char *)from + done, slice.iov[i].iov_len);
}

uint32_t via_vector_crc(const struct via_vector *vector, size_t length)
{
	uint32_t crc = UINT32_MAX;
	struct via_vector slice;

	via_vector_slice(vector, 0, length, &slice);
	for (size_t i = 0; i < slice.count; i++)
		for (size_t at = 0; at < slice.iov[i].iov_len; at += VIA_MIB)
			crc = via_crc(crc, (char *)slice.iov[i].iov_base + at,
				      via_min(slice.iov[i].iov_len - at, VIA_MIB));
	return crc;
}
