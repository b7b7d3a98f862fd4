/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One list of datatypes yields one plain kernel each, which knows all the arithmetic. Atomicity is
 * added around it: a single instruction where the CPU has one, else a compare-and-swap loop, else
 * a lock chosen by the element's address. Which of the last two serves an element depends only on
 * its size and alignment, so all who work on it agree.
 */
#include "ops/atomic_kernels.h"

#include <sched.h>
#include <via/system.h>

/*
 * Each row holds a datatype's number, its C type, a type in which its sums and products wrap around
 * without undefined behaviour, and its family of operations.
 */
#define DATATYPES(X)                                                                               \
	X(FI_INT8, int8_t, unsigned, INTEGER)                                                      \
	X(FI_UINT8, uint8_t, unsigned, INTEGER)                                                    \
	X(FI_INT16, int16_t, unsigned, INTEGER)                                                    \
	X(FI_UINT16, uint16_t, unsigned, INTEGER)                                                  \
	X(FI_INT32, int32_t, uint32_t, INTEGER)                                                    \
	X(FI_UINT32, uint32_t, uint32_t, INTEGER)                                                  \
	X(FI_INT64, int64_t, uint64_t, INTEGER)                                                    \
	X(FI_UINT64, uint64_t, uint64_t, INTEGER)                                                  \
	X(FI_INT128, __int128, unsigned __int128, INTEGER)                                         \
	X(FI_UINT128, unsigned __int128, unsigned __int128, INTEGER)                               \
	X(FI_FLOAT, float, float, REAL)                                                            \
	X(FI_DOUBLE, double, double, REAL)                                                         \
	X(FI_LONG_DOUBLE, long double, long double, REAL)                                          \
	X(FI_FLOAT_COMPLEX, float _Complex, float _Complex, COMPLEX)                               \
	X(FI_DOUBLE_COMPLEX, double _Complex, double _Complex, COMPLEX)                            \
	X(FI_LONG_DOUBLE_COMPLEX, long double _Complex, long double _Complex, COMPLEX)

/*
 * Each row holds an operation's number, the condition under which the target changes, and the
 * target's new value. Each family also has the operations of the family above it.
 */
#define COMPLEX_OPS(X)                                                                             \
	X(FI_SUM, true, (wrapping)TARGET + (wrapping)OPERAND)                                      \
	X(FI_PROD, true, (wrapping)TARGET *(wrapping)OPERAND)                                      \
	X(FI_LOR, true, TARGET != 0 || OPERAND != 0)                                               \
	X(FI_LAND, true, TARGET != 0 && OPERAND != 0)                                              \
	X(FI_LXOR, true, (TARGET != 0) != (OPERAND != 0))                                          \
	X(FI_ATOMIC_READ, false, 0)                                                                \
	X(FI_ATOMIC_WRITE, true, OPERAND)                                                          \
	X(FI_CSWAP, COMPARE == TARGET, OPERAND)                                                    \
	X(FI_CSWAP_NE, COMPARE != TARGET, OPERAND)

#define REAL_OPS(X)                                                                                \
	COMPLEX_OPS(X)                                                                             \
	X(FI_MIN, OPERAND < TARGET, OPERAND)                                                       \
	X(FI_MAX, OPERAND > TARGET, OPERAND)                                                       \
	X(FI_CSWAP_LE, COMPARE <= TARGET, OPERAND)                                                 \
	X(FI_CSWAP_LT, COMPARE < TARGET, OPERAND)                                                  \
	X(FI_CSWAP_GE, COMPARE >= TARGET, OPERAND)                                                 \
	X(FI_CSWAP_GT, COMPARE > TARGET, OPERAND)

#define INTEGER_OPS(X)                                                                             \
	REAL_OPS(X)                                                                                \
	X(FI_BOR, true, TARGET | OPERAND)                                                          \
	X(FI_BAND, true, TARGET &OPERAND)                                                          \
	X(FI_BXOR, true, TARGET ^ OPERAND)                                                         \
	X(FI_MSWAP, true, (OPERAND & COMPARE) | (TARGET & ~COMPARE))

#define TARGET (((element *)target)[i].value)
#define OPERAND (((const element *)operand)[i].value)
#define COMPARE (((const element *)compare)[i].value)

#define OP_CASE(number, condition, outcome)                                                        \
	case number:                                                                               \
		for (size_t i = 0; i < count; i++) {                                               \
			if (condition)                                                             \
				TARGET = (plain)(outcome);                                         \
		}                                                                                  \
		break;

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types, and parts of lists */
#define TYPES(type, wrapping_type)                                                                 \
	typedef type plain;                                                                        \
	typedef wrapping_type wrapping;                                                            \
	typedef struct __attribute__((packed, may_alias)) {                                        \
		plain value;                                                                       \
	} element

#define KERNEL(number, type, wrapping_type, family)                                                \
	static void kernel_##number(unsigned op, void *target, const void *operand,                \
				    const void *compare, size_t count)                             \
	{                                                                                          \
		TYPES(type, wrapping_type);                                                        \
                                                                                                   \
		switch (op) {                                                                      \
			family##_OPS(OP_CASE)                                                      \
		}                                                                                  \
	}

/*
 * At -O2, gcc makes vector instructions only of a loop of fixed length whose iterations are
 * independent.
 */
enum { VECTOR_SIZE = 32 };
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif

#define VECTOR_CASE(number, condition, outcome)                                                    \
	case number:                                                                               \
		for (size_t at = 0; (number) <= FI_BXOR && at < length; at += VECTOR_SIZE) {       \
			const char *target = left + at, *operand = right + at, *compare = operand; \
			element *to = (element *)(result + at);                                    \
                                                                                                   \
			(void)compare;                                                             \
			INDEPENDENT                                                                \
			for (size_t i = 0; i < VECTOR_SIZE / sizeof(element); i++)                 \
				to[i].value = (condition) ? (plain)(outcome) : TARGET;             \
		}                                                                                  \
		break;

#define VECTOR_KERNEL(name, type, wrapping_type, family)                                           \
	static void name(unsigned op, char *result, const char *left, const char *right,           \
			 size_t length)                                                            \
	{                                                                                          \
		TYPES(type, wrapping_type);                                                        \
                                                                                                   \
		switch (op) {                                                                      \
			family##_OPS(VECTOR_CASE)                                                  \
		}                                                                                  \
	}

/*
 * With AVX2 a reduction is already limited by memory, so wider vectors would gain nothing. Other
 * architectures get only one version of each kernel.
 */
#ifdef __x86_64__
#define WIDE __attribute__((target("avx2")))
#define HAS_WIDE_VECTORS __builtin_cpu_supports("avx2")
#else
#define WIDE
#define HAS_WIDE_VECTORS false
#endif

#define VECTOR_KERNELS(number, ...)                                                                \
	VECTOR_KERNEL(narrow_##number, __VA_ARGS__) WIDE VECTOR_KERNEL(wide_##number, __VA_ARGS__)

#define OP_BIT(number, condition, outcome) | 1U << (number)
#define ROW(number, type, wrapping_type, family)                                                   \
	[number] = { kernel_##number,                                                              \
		     { narrow_##number, wide_##number },                                           \
		     sizeof(type),                                                                 \
		     0 family##_OPS(OP_BIT) },
/* NOLINTEND(bugprone-macro-parentheses) */

DATATYPES(KERNEL)	  /* NOLINT(readability-function-*) */
DATATYPES(VECTOR_KERNELS) /* NOLINT(readability-function-*) */

static const struct datatype {
	void (*kernel)(unsigned op, void *target, const void *operand, const void *compare,
		       size_t count);
	/* For whole vectors, without and with the wide instructions. */
	void (*vectors[2])(unsigned op, char *result, const char *left, const char *right,
			   size_t length);
	uint32_t size;
	uint32_t ops; /* a bit for each operation that is valid on it */
} datatypes[] = { DATATYPES(ROW) };

enum { LOCK_COUNT = 64, BATCH_WORDS = 32, ELEMENT_MAX = sizeof(long double _Complex) };

/*
 * A taken lock holds its holder's fork generation plus one. A forked child can so tell a lock that
 * was held by one of its parent's threads, which do not exist in the child.
 */
static struct {
	_Alignas(VIA_CACHE_LINE) unsigned holder;
} locks[LOCK_COUNT];

size_t via_datatype_size(unsigned datatype)
{
	return datatype < via_count_of(datatypes) ? datatypes[datatype].size : 0;
}

bool via_atomic_valid(unsigned datatype, unsigned op, enum via_atomic_form form)
{
	enum { UNCOMPARED = (1U << FI_CSWAP) - 1 };
	static const uint32_t ops_of[] = {
		[VIA_ATOMIC_PLAIN] = UNCOMPARED & ~(1U << FI_ATOMIC_READ),
		[VIA_ATOMIC_FETCH] = UNCOMPARED,
		[VIA_ATOMIC_COMPARE] = ~(uint32_t)UNCOMPARED,
	};

	return datatype < via_count_of(datatypes) && op <= FI_MSWAP && form <= VIA_ATOMIC_COMPARE &&
	       (datatypes[datatype].ops & ops_of[form]) >> op & 1;
}

bool via_atomic_lock_free(unsigned datatype, const void *target)
{
	size_t size = via_datatype_size(datatype);

	return size && size <= sizeof(uint64_t) && !((uintptr_t)target & (size - 1));
}

static void apply_locked(unsigned datatype, unsigned op, void *target, const void *operand,
			 const void *compare, void *result)
{
	unsigned *lock = &locks[via_hash((uintptr_t)target) % LOCK_COUNT].holder;
	const struct datatype *type = &datatypes[datatype];
	unsigned holder = via_fork_generation() + 1;
	char before[ELEMENT_MAX];

	while (__atomic_exchange_n(lock, holder, __ATOMIC_ACQUIRE) == holder)
		sched_yield();
	memcpy(before, target, type->size);
	type->kernel(op, target, operand, compare, 1);
	__atomic_store_n(lock, 0, __ATOMIC_RELEASE);
	if (result)
		memcpy(result, before, type->size);
}

/* Defines apply_8 to apply_64, for one aligned element of that many bits. */
#define APPLY(bits)                                                                                \
	VIA_INLINE void apply_##bits(unsigned datatype, unsigned op, void *target,                 \
				     const void *operand, const void *compare, void *result)       \
	{                                                                                          \
		uint##bits##_t *word = target, before, after;                                      \
                                                                                                   \
		if (op == FI_SUM && datatype <= FI_UINT64) {                                       \
			memcpy(&after, operand, sizeof(after));                                    \
			before = __atomic_fetch_add(word, after, __ATOMIC_SEQ_CST);                \
		} else {                                                                           \
			before = __atomic_load_n(word, __ATOMIC_SEQ_CST);                          \
			do {                                                                       \
				after = before;                                                    \
				datatypes[datatype].kernel(op, &after, operand, compare, 1);       \
			} while (after != before && !__atomic_compare_exchange_n(                  \
							    word, &before, after, true,            \
							    __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));  \
		}                                                                                  \
		if (result)                                                                        \
			memcpy(result, &before, sizeof(before));                                   \
	}

APPLY(8)
APPLY(16)
APPLY(32)
APPLY(64)

static VIA_NOINLINE void apply_each(unsigned datatype, unsigned op, char *target,
				    const char *operand, const char *compare, char *result,
				    size_t count)
{
	size_t size = datatypes[datatype].size;
	size_t width = via_atomic_lock_free(datatype, target) ? size : 0;

	for (; count; count--, target += size) {
		if (width == 8)
			apply_64(datatype, op, target, operand, compare, result);
		else if (width == 4)
			apply_32(datatype, op, target, operand, compare, result);
		else if (width == 2)
			apply_16(datatype, op, target, operand, compare, result);
		else if (width == 1)
			apply_8(datatype, op, target, operand, compare, result);
		else
			apply_locked(datatype, op, target, operand, compare, result);
		if (op != FI_ATOMIC_READ)
			operand += size;
		if (op >= FI_CSWAP)
			compare += size;
		if (result)
			result += size;
	}
}

static const char *advance(const char *pointer, size_t length)
{
	return pointer ? pointer + length : NULL;
}

/*
 * For aligned words of lock-free elements. The kernel works on a copy, and each word is then
 * swapped in whole; only one that has changed meanwhile is done again, element by element.
 */
static void apply_words(unsigned datatype, unsigned op, uint64_t *target, const char *operand,
			const char *compare, char *result, size_t words)
{
	size_t per_word = via_atomic_count(datatype, sizeof(*target));
	uint64_t before[BATCH_WORDS], after[BATCH_WORDS];

	for (size_t i = 0; i < words; i++)
		before[i] = after[i] = __atomic_load_n(&target[i], __ATOMIC_SEQ_CST);
	datatypes[datatype].kernel(op, after, operand, compare, words * per_word);
	for (size_t i = 0; i < words; i++)
		if (after[i] != before[i] &&
		    !__sync_bool_compare_and_swap(&target[i], before[i], after[i]))
			apply_each(datatype, op, (char *)&target[i], advance(operand, 8 * i),
				   advance(compare, 8 * i), (char *)&before[i], per_word);
	if (result)
		memcpy(result, before, 8 * words);
}

static VIA_NOINLINE void apply_array(unsigned datatype, unsigned op, char *target,
				     const char *operand, const char *compare, char *result,
				     size_t count)
{
	size_t size = datatypes[datatype].size, length = count * size;
	bool lock_free = via_atomic_lock_free(datatype, target);

	for (size_t at = 0, step; at < length; at += step) {
		char *fetched = result ? result + at : NULL;

		step = via_min((length - at) / 8, BATCH_WORDS) * 8;
		if (lock_free && step && (uintptr_t)(target + at) % 8 == 0) {
			apply_words(datatype, op, (uint64_t *)(target + at), advance(operand, at),
				    advance(compare, at), fetched, step / 8);
		} else {
			step = size;
			apply_each(datatype, op, target + at, advance(operand, at),
				   advance(compare, at), fetched, 1);
		}
	}
}

void via_atomic_apply_any(unsigned datatype, unsigned op, void *target, const void *operand,
			  const void *compare, void *result, size_t count)
{
	if (count == 1)
		apply_each(datatype, op, target, operand, compare, result, 1);
	else
		apply_array(datatype, op, target, operand, compare, result, count);
}

static VIA_NOINLINE void reduce_vectors(const struct datatype *type, unsigned op, char *result,
					const char *left, const char *right, size_t length)
{
	size_t rest = length % VECTOR_SIZE, whole = length - rest;
	char last[VECTOR_SIZE];

	type->vectors[!!HAS_WIDE_VECTORS](op, result, left, right, whole);
	if (!rest)
		return;
	via_copy(last, left + whole, rest);
	type->kernel(op, last, right + whole, NULL, rest / type->size);
	via_copy(result + whole, last, rest);
}

void via_reduce(unsigned datatype, unsigned op, void *result, const void *left, const void *right,
		size_t length)
{
	const struct datatype *type = &datatypes[datatype];

	if (length < VECTOR_SIZE && result == left)
		type->kernel(op, result, right, NULL, length >> __builtin_ctz(type->size));
	else
		reduce_vectors(type, op, result, left, right, length);
}
