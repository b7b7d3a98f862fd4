/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The arithmetic of fi_atomic(3): every operation on every datatype. Datatypes and operations are
 * libfabric's numbers, and may come from a peer or a newer library: check them with
 * via_atomic_valid before applying them.
 */
#pragma once

#include <rdma/fi_domain.h>
#include <via/base.h>

enum via_atomic_form { VIA_ATOMIC_PLAIN, VIA_ATOMIC_FETCH, VIA_ATOMIC_COMPARE };

/* The size of one element in bytes, or 0 for an unknown datatype. */
size_t via_datatype_size(unsigned datatype);

/* How many elements of a known datatype, whose size is a power of two, a length holds. */
static inline size_t via_atomic_count(unsigned datatype, size_t length)
{
	return length >> __builtin_ctzll(via_datatype_size(datatype));
}

bool via_atomic_valid(unsigned datatype, unsigned op, enum via_atomic_form form);

/* Whether CPU atomics serve this target, so that other processes may work on a mapping of it. */
bool via_atomic_lock_free(unsigned datatype, const void *target);

void via_atomic_apply_any(unsigned datatype, unsigned op, void *target, const void *operand,
			  const void *compare, void *result, size_t count);

/*
 * Applies `op` to `count` elements. It is atomic per element, and ordered as a lock would be. Any
 * pointer may be unaligned; `operand`, `compare` and `result` may be NULL where unused, and
 * `result` may be the same as either of the others. Wide or misaligned targets go under locks that
 * only this process sees.
 */
VIA_INLINE void via_atomic_apply(unsigned datatype, unsigned op, void *target, const void *operand,
				 const void *compare, void *result, size_t count)
{
	bool is_word = count == 1 && (datatype == FI_INT64 || datatype == FI_UINT64) &&
		       !((uintptr_t)target % sizeof(uint64_t));
	uint64_t before, *word = target;

	/* Most atomics serve counters and locks, so those operations have a fast path. */
	if (is_word && op == FI_SUM) {
		assert(operand);
		before = __atomic_fetch_add(word, via_load64(operand), __ATOMIC_SEQ_CST);
	} else if (is_word && op == FI_CSWAP) {
		assert(operand && compare);
		before =
			__sync_val_compare_and_swap(word, via_load64(compare), via_load64(operand));
	} else {
		via_atomic_apply_any(datatype, op, target, operand, compare, result, count);
		return;
	}
	if (result)
		via_store64(result, before);
}

/*
 * Not atomic, for collectives: `length` bytes of `result` become `left` op `right`. It may be the
 * same as either. The operation is FI_BXOR or below, and valid in the plain form.
 */
void via_reduce(unsigned datatype, unsigned op, void *result, const void *left, const void *right,
		size_t length);
