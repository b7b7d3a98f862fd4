/* SPDX-License-Identifier: BSD-2-Clause */
/* The tables of datatypes and operations, with each one's handle in both ABIs. */
#include "types.h"

#include <via/base.h>

enum {
	SUM = 1 << FI_SUM,
	ARITHMETIC = SUM | 1 << FI_PROD,
	EXTREMES = 1 << FI_MIN | 1 << FI_MAX,
	BITWISE = 1 << FI_BAND | 1 << FI_BOR | 1 << FI_BXOR,
	LOGICAL = 1 << FI_LAND | 1 << FI_LOR | 1 << FI_LXOR,
	REAL = ARITHMETIC | EXTREMES,
	FORTRAN_INTEGER = REAL | BITWISE,
	INTEGER = FORTRAN_INTEGER | LOGICAL,
	/* Open MPI's vector code saturates sums of 8 and 16 bits, where via's wrap. */
	NARROW = INTEGER & ~ARITHMETIC,
	/* Some releases of both MPIs compare unsigned numbers as signed. */
	UNSIGNED = INTEGER & ~EXTREMES,
};

/* The commonest come first. A type is left out if the MPI gives it another size. */
static const struct {
	int mpich;
	const char *open_mpi;
	size_t size;
	enum fi_datatype element;
	unsigned parts, ops;
} known_types[] = {
	{ 0x4c00080b, "ompi_mpi_double", 8, FI_DOUBLE, 1, REAL },
	{ 0x4c000405, "ompi_mpi_int", 4, FI_INT32, 1, INTEGER },
	{ 0x4c00081f, "ompi_mpi_dblprec", 8, FI_DOUBLE, 1, REAL },
	{ 0x4c00041b, "ompi_mpi_integer", 4, FI_INT32, 1, FORTRAN_INTEGER },
	{ 0x4c00010d, "ompi_mpi_byte", 1, FI_UINT8, 1, BITWISE },
	{ 0x4c000101, "ompi_mpi_char", 1, FI_UINT8, 1, 0 },
	{ 0x4c00040a, "ompi_mpi_float", 4, FI_FLOAT, 1, REAL },
	{ 0x4c000807, "ompi_mpi_long", 8, FI_INT64, 1, INTEGER },
	{ 0x4c000809, "ompi_mpi_long_long_int", 8, FI_INT64, 1, INTEGER },
	{ 0x4c000406, "ompi_mpi_unsigned", 4, FI_UINT32, 1, UNSIGNED },
	{ 0x4c000808, "ompi_mpi_unsigned_long", 8, FI_UINT64, 1, UNSIGNED },
	{ 0x4c000819, "ompi_mpi_unsigned_long_long", 8, FI_UINT64, 1, UNSIGNED },
	{ 0x4c000439, "ompi_mpi_int32_t", 4, FI_INT32, 1, INTEGER },
	{ 0x4c00083a, "ompi_mpi_int64_t", 8, FI_INT64, 1, INTEGER },
	{ 0x4c00043d, "ompi_mpi_uint32_t", 4, FI_UINT32, 1, UNSIGNED },
	{ 0x4c00083e, "ompi_mpi_uint64_t", 8, FI_UINT64, 1, UNSIGNED },
	{ 0x4c00041c, "ompi_mpi_real", 4, FI_FLOAT, 1, REAL },
	{ 0x4c000427, "ompi_mpi_real4", 4, FI_FLOAT, 1, REAL },
	{ 0x4c000829, "ompi_mpi_real8", 8, FI_DOUBLE, 1, REAL },
	{ 0x4c000430, "ompi_mpi_integer4", 4, FI_INT32, 1, FORTRAN_INTEGER },
	{ 0x4c000831, "ompi_mpi_integer8", 8, FI_INT64, 1, FORTRAN_INTEGER },
	{ 0x4c000840, "ompi_mpi_c_float_complex", 8, FI_FLOAT, 2, SUM },
	{ 0x4c001041, "ompi_mpi_c_double_complex", 16, FI_DOUBLE, 2, SUM },
	{ 0x4c00081e, "ompi_mpi_cplex", 8, FI_FLOAT, 2, SUM },
	{ 0x4c001022, "ompi_mpi_dblcplex", 16, FI_DOUBLE, 2, SUM },
	{ 0x4c00013f, "ompi_mpi_c_bool", 1, FI_UINT8, 1, LOGICAL },
	{ 0x4c000133, "ompi_mpi_cxx_bool", 1, FI_UINT8, 1, LOGICAL },
	{ 0x4c000203, "ompi_mpi_short", 2, FI_INT16, 1, NARROW },
	{ 0x4c000102, "ompi_mpi_unsigned_char", 1, FI_UINT8, 1, NARROW &UNSIGNED },
};

static const struct {
	int mpich;
	enum fi_op op;
	const char *open_mpi;
} known_ops[] = {
	{ 0x58000003, FI_SUM, "ompi_mpi_op_sum" },   { 0x58000001, FI_MAX, "ompi_mpi_op_max" },
	{ 0x58000002, FI_MIN, "ompi_mpi_op_min" },   { 0x58000004, FI_PROD, "ompi_mpi_op_prod" },
	{ 0x58000005, FI_LAND, "ompi_mpi_op_land" }, { 0x58000006, FI_BAND, "ompi_mpi_op_band" },
	{ 0x58000007, FI_LOR, "ompi_mpi_op_lor" },   { 0x58000008, FI_BOR, "ompi_mpi_op_bor" },
	{ 0x58000009, FI_LXOR, "ompi_mpi_op_lxor" }, { 0x5800000a, FI_BXOR, "ompi_mpi_op_bxor" },
};

static struct type types[via_count_of(known_types)];
static size_t type_count;
static mpi_handle ops[via_count_of(known_ops)];

mpi_handle type_byte, type_int;

void types_init(void)
{
	for (size_t i = 0; i < via_count_of(known_ops); i++)
		ops[i] = mpi_constant(known_ops[i].mpich, known_ops[i].open_mpi);
	for (size_t i = 0; i < via_count_of(known_types); i++) {
		struct type *type = &types[type_count];
		int64_t size = 0;

		*type = (struct type){ mpi_constant(known_types[i].mpich, known_types[i].open_mpi),
				       known_types[i].size, known_types[i].element,
				       known_types[i].parts, known_types[i].ops };
		/* MPICH's handles hold their sizes, and it may refuse a question about Fortran's.
		 */
		if (mpi.abi == ABI_OPEN_MPI && type->handle)
			mpi.Type_size_x(type->handle, &size);
		type_count += mpi.abi == ABI_MPICH || (size_t)size == type->size;
	}
	type_byte = mpi_constant(0x4c00010d, "ompi_mpi_byte");
	type_int = mpi_constant(0x4c000405, "ompi_mpi_int");
}

const struct type *type_find(mpi_handle handle)
{
	for (size_t i = 0; i < type_count; i++)
		if (types[i].handle == handle)
			return &types[i];
	return NULL;
}

bool type_allows(const struct type *type, mpi_handle op, enum fi_op *as)
{
	for (size_t i = 0; i < via_count_of(ops); i++)
		if (ops[i] == op) {
			*as = known_ops[i].op;
			return type->ops & 1U << *as;
		}
	return false;
}
