/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Draws communicators, calls, types, operations, counts and roots. Each call is made twice, as a
 * program makes it and by the MPI's own function, and every byte of the two results must agree.
 * Usage: collectives SEED COMMUNICATORS CALLS_ON_EACH
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <math.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
/* The preloaded library has the PMPI_ names too, so they are looked up in the MPI's. */
#define OWN(name) ((__typeof__(name) *)dlsym(library, "P" #name))
#define CALL(own, name, ...) ((own) ? OWN(name) : (name))(__VA_ARGS__)

enum { ROOM = 1 << 20 };
enum kind { INTEGER, FORTRAN_INTEGER, REAL, COMPLEX, BOOLEAN, BYTE, PAIR };

static void *library;
static uint64_t common, private; /* two random sequences: one that all ranks share, and our own */
static unsigned char input[ROOM], results[2][ROOM];
static MPI_Comm comm;
static int rank, size;

static uint64_t draw(uint64_t *state, uint64_t limit)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return (*state >> 24) % limit;
}

static void compare(const char *what, size_t bytes, int type, int op, int count)
{
	if (!memcmp(results[0], results[1], bytes))
		return;
	fprintf(stderr, "%s differs at rank %d of %d: type %d, operation %d, count %d\n", what,
		rank, size, type, op, count);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void scramble(size_t bytes)
{
	for (size_t i = 0; i < bytes; i++) {
		input[i] = draw(&private, 256);
		results[0][i] = results[1][i] = draw(&private, 256);
	}
}

/* Numbers whose sum depends on the order. With `odd`, also those whose maximum does. */
static void fill_reals(size_t bytes, int width, int odd)
{
	for (size_t at = 0; at < bytes; at += width) {
		double oddities[] = { 0.0, -0.0, NAN, -INFINITY, 1e-310, 1e-40 };
		double value = ((double)draw(&private, 1U << 31) - 0x1p30) /
			       (double)(1 + draw(&private, 1000000));

		if (odd && draw(&private, 2))
			value = oddities[draw(&private, COUNT_OF(oddities))];
		memcpy(input + at, width == 4 ? (void *)&(float){ (float)value } : &value, width);
	}
}

static void try_reduction(int all)
{
	const struct {
		MPI_Datatype handle;
		enum kind kind;
	} types[] = {
		{ MPI_DOUBLE, REAL },
		{ MPI_FLOAT, REAL },
		{ MPI_DOUBLE_PRECISION, REAL },
		{ MPI_REAL, REAL },
		{ MPI_REAL4, REAL },
		{ MPI_REAL8, REAL },
		{ MPI_INT, INTEGER },
		{ MPI_LONG, INTEGER },
		{ MPI_LONG_LONG, INTEGER },
		{ MPI_UNSIGNED, INTEGER },
		{ MPI_UNSIGNED_LONG, INTEGER },
		{ MPI_UNSIGNED_LONG_LONG, INTEGER },
		{ MPI_INT32_T, INTEGER },
		{ MPI_INT64_T, INTEGER },
		{ MPI_UINT32_T, INTEGER },
		{ MPI_UINT64_T, INTEGER },
		{ MPI_SHORT, INTEGER },
		{ MPI_UNSIGNED_CHAR, INTEGER },
		{ MPI_INT8_T, INTEGER },
		{ MPI_INTEGER, FORTRAN_INTEGER },
		{ MPI_INTEGER4, FORTRAN_INTEGER },
		{ MPI_INTEGER8, FORTRAN_INTEGER },
		{ MPI_C_FLOAT_COMPLEX, COMPLEX },
		{ MPI_C_DOUBLE_COMPLEX, COMPLEX },
		{ MPI_COMPLEX, COMPLEX },
		{ MPI_DOUBLE_COMPLEX, COMPLEX },
		{ MPI_C_BOOL, BOOLEAN },
		{ MPI_CXX_BOOL, BOOLEAN },
		{ MPI_BYTE, BYTE },
		{ MPI_2INT, PAIR },
	};
	const MPI_Op ops[] = { MPI_SUM,	 MPI_PROD, MPI_MIN, MPI_MAX,  MPI_BAND,	 MPI_BOR,
			       MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_MAXLOC };
	static const struct {
		int first, count;
	} allowed[] = { [INTEGER] = { 0, 10 }, [FORTRAN_INTEGER] = { 0, 7 }, [REAL] = { 0, 4 },
			[COMPLEX] = { 0, 2 },  [BOOLEAN] = { 7, 3 },	     [BYTE] = { 4, 3 },
			[PAIR] = { 10, 1 } };
	int type = (int)draw(&common, COUNT_OF(types)), root = (int)draw(&common, size), width;
	enum kind kind = types[type].kind;
	int op = allowed[kind].first + (int)draw(&common, allowed[kind].count);
	int count = (int)draw(&common, 1 + (1U << draw(&common, 16)));
	int in_place = draw(&common, 2) && (all || root == rank), odd = !draw(&common, 3);
	size_t bytes;

	MPI_Type_size(types[type].handle, &width);
	bytes = (size_t)count * width;
	scramble(bytes + 16);
	if (kind == REAL || kind == COMPLEX)
		fill_reals(bytes, kind == REAL ? width : width / 2, odd && op >= 2);
	for (size_t at = 0; op >= 7 && at < bytes; at += width)
		if (kind == BOOLEAN || !draw(&private, 3))
			memset(input + at, (int)draw(&private, 2), width);
	for (int own = 0; own < 2; own++) {
		const void *from = in_place ? MPI_IN_PLACE : input;

		if (in_place)
			memcpy(results[own], input, bytes);
		if (all)
			CALL(own, MPI_Allreduce, from, results[own], count, types[type].handle,
			     ops[op], comm);
		else
			CALL(own, MPI_Reduce, from, results[own], count, types[type].handle,
			     ops[op], root, comm);
	}
	compare(all ? "allreduce" : "reduce", bytes + 16, type, op, count);
}

/* The same sum, often enough for the library to compare via's order with the MPI's. */
static void try_repeated_sum(void)
{
	int count = 1 + (int)draw(&common, 1U << draw(&common, 12));

	for (int i = 0; i < 2 * size * size + 4; i++) {
		fill_reals(count * sizeof(double), sizeof(double), 0);
		for (int own = 0; own < 2; own++)
			CALL(own, MPI_Allreduce, input, results[own], count, MPI_DOUBLE, MPI_SUM,
			     comm);
		compare("a repeated sum", count * sizeof(double), 0, 0, count);
	}
}

struct layout {
	MPI_Datatype type;
	int count;
};

/* Each rank describes the same ints in its own way: plainly, as one item, or with gaps. */
static struct layout draw_layout(int ints)
{
	struct layout layout = { MPI_INT, ints };
	uint64_t way = draw(&private, 4);

	if (way < 2 && ints) {
		MPI_Type_vector(ints, 1, 1 + (int)way, MPI_INT, &layout.type);
		MPI_Type_commit(&layout.type);
		layout.count = 1;
	}
	return layout;
}

static void try_movement(int gathers)
{
	int ints = (int)draw(&common, 1 + (1U << draw(&common, 12)));
	int root = (int)draw(&common, size), in_place = (int)draw(&common, 2);
	struct layout from = draw_layout(ints), to = draw_layout(ints);
	size_t bytes = 2 * sizeof(int) * ints * size + 16;

	scramble(bytes);
	for (int own = 0; own < 2; own++)
		if (gathers)
			CALL(own, MPI_Allgather, in_place ? MPI_IN_PLACE : input, from.count,
			     from.type, results[own], to.count, to.type, comm);
#if MPI_VERSION >= 4 && defined(MPICH)
		else if (!own && rank % 2)
			MPI_Bcast_c(results[own], to.count, to.type, root, comm);
#endif
		else
			CALL(own, MPI_Bcast, results[own], to.count, to.type, root, comm);
	compare(gathers ? "allgather" : "broadcast", bytes, 0, 0, ints);
	if (from.type != MPI_INT)
		MPI_Type_free(&from.type);
	if (to.type != MPI_INT)
		MPI_Type_free(&to.type);
}

int main(int argc, char **argv)
{
	int world_rank;
	Dl_info info;

	MPI_Init(&argc, &argv);
	if (argc != 4 || !dladdr(dlsym(RTLD_NEXT, "PMPI_Comm_rank"), &info))
		return 2;
	library = dlopen(info.dli_fname, RTLD_LAZY);
	MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
	for (long round = 0; round < strtol(argv[2], NULL, 10); round++) {
		common = strtoull(argv[1], NULL, 10) * 1000003 + round;
		private = common * 1009 + world_rank;
		/* All ranks, then pairs, which on two hosts may be local, then any. */
		MPI_Comm_split(
			MPI_COMM_WORLD,
			(int[]){ 0, world_rank / 2, world_rank % 2, !draw(&private, 4) }[round % 4],
			(int)draw(&private, 100), &comm);
		MPI_Comm_rank(comm, &rank);
		MPI_Comm_size(comm, &size);
		MPI_Barrier(comm);
		try_repeated_sum();
		for (long call = strtol(argv[3], NULL, 10); call > 0; call--) {
			uint64_t choice = draw(&common, 8);

			if (choice < 5)
				try_reduction(choice < 3);
			else if (choice < 7)
				try_movement(choice == 5);
			else
				MPI_Barrier(comm);
		}
		MPI_Comm_free(&comm);
	}
	MPI_Finalize();
	if (!world_rank)
		puts("all results agree");
	return 0;
}
