/* SPDX-License-Identifier: BSD-2-Clause */
/* Every way to move data honours a type's offset, gaps and order. Needs two ranks. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD

/* Each type takes ITEMS of the ROOM ints. So many make a message that is not sent eagerly. */
enum { ITEMS = 40000, ROOM = 3 * ITEMS };
enum send { SEND, ISEND, BSEND, SEND_INIT, SSEND_INIT, BSEND_INIT, SENDS };
enum receive { RECV, RECV_INIT, MRECV, IMRECV, RECEIVES };

static int source[ROOM], target[ROOM], rank;
static const char *type_name;

static void expect(int condition, const char *what, int way)
{
	if (condition)
		return;
	fprintf(stderr, "wrong: %s, way %d, with the type \"%s\"\n", what, way, type_name);
	MPI_Abort(WORLD, 1);
}

/* The first `items` of the type's ints have come from `source`, and no other has changed. */
static void expect_items(MPI_Datatype type, int items, const char *what, int way)
{
	static int wanted[ROOM], packed[ITEMS];

	memset(wanted, -1, sizeof(wanted));
	MPI_Pack(source, 1, type, packed, sizeof(packed), &(int){ 0 }, WORLD);
	for (int i = 0; i < items; i++)
		wanted[packed[i]] = packed[i];
	expect(!memcmp(wanted, target, sizeof(target)), what, way);
	memset(target, -1, sizeof(target));
}

static void send_by(enum send way, MPI_Datatype type)
{
	MPI_Request request = MPI_REQUEST_NULL;

	if (way == SEND)
		MPI_Send(source, 1, type, 1, way, WORLD);
	else if (way == ISEND)
		MPI_Isend(source, 1, type, 1, way, WORLD, &request);
	else if (way == BSEND)
		MPI_Bsend(source, 1, type, 1, way, WORLD);
	else if (way == SEND_INIT)
		MPI_Send_init(source, 1, type, 1, way, WORLD, &request);
	else if (way == SSEND_INIT)
		MPI_Ssend_init(source, 1, type, 1, way, WORLD, &request);
	else
		MPI_Bsend_init(source, 1, type, 1, way, WORLD, &request);
	if (way >= SEND_INIT)
		MPI_Start(&request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	if (way >= SEND_INIT)
		MPI_Request_free(&request);
}

static void receive_by(enum receive way, MPI_Datatype type, int tag, int items)
{
	MPI_Request request;
	MPI_Message message;
	MPI_Status status;
	int received;

	if (way >= MRECV)
		MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, MPI_STATUS_IGNORE);
	if (way == RECV) {
		MPI_Recv(target, 1, type, 0, tag, WORLD, &status);
	} else if (way == RECV_INIT) {
		MPI_Recv_init(target, 1, type, 0, tag, WORLD, &request);
		MPI_Start(&request);
		MPI_Wait(&request, &status);
		MPI_Request_free(&request);
	} else if (way == MRECV) {
		MPI_Mrecv(target, 1, type, &message, &status);
	} else {
		MPI_Imrecv(target, 1, type, &message, &request);
		MPI_Wait(&request, &status);
	}
	MPI_Get_elements(&status, type, &received);
	expect(status.MPI_SOURCE == 0 && status.MPI_TAG == tag && received == items, "status", way);
	expect_items(type, items, "message", RECEIVES * tag + (int)way);
}

static void try_messages(MPI_Datatype type)
{
	static int packed[ITEMS];

	for (enum send way = 0; way < SENDS; way++)
		if (rank == 0)
			send_by(way, type);
		else
			receive_by(RECV, type, way, ITEMS);
	/* A message may end within an element of its receive's type. */
	MPI_Pack(source, 1, type, packed, sizeof(packed), &(int){ 0 }, WORLD);
	for (enum receive way = 0; way < RECEIVES; way++)
		for (int items = 0; items <= ITEMS; items += ITEMS / 4)
			if (rank == 0)
				MPI_Send(packed, items, MPI_INT, 1, SENDS, WORLD);
			else
				receive_by(way, type, SENDS, items);
}

/* Open MPI does these by persistent sends of its own. */
static void try_collective_and_window(MPI_Datatype type)
{
	int counts[2] = { rank, !rank }, places[2] = { 0, 0 };
	MPI_Datatype types[2] = { type, type };
	MPI_Win window;

	MPI_Alltoallw(source, counts, places, types, target, counts, places, types, WORLD);
	expect_items(type, ITEMS, "all-to-all", 0);
	MPI_Win_create(target, sizeof(target), sizeof(int), MPI_INFO_NULL, WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(source, 1, type, !rank, 0, 1, type, window);
	MPI_Win_fence(0, window);
	expect_items(type, ITEMS, "put", 0);
	MPI_Win_free(&window);
}

int main(void)
{
	static const char *const names[] = { "offset", "gaps", "reordered" };
	static char attached[3 * sizeof(source)];
	MPI_Datatype types[3];

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Buffer_attach(attached, sizeof(attached));
	for (int i = 0; i < ROOM; i++)
		source[i] = i;
	memset(target, -1, sizeof(target));
	MPI_Type_create_subarray(2, (int[]){ 3, ITEMS }, (int[]){ 1, ITEMS }, (int[]){ 1, 0 },
				 MPI_ORDER_C, MPI_INT, &types[0]);
	MPI_Type_vector(ITEMS, 1, 2, MPI_INT, &types[1]);
	MPI_Type_create_indexed_block(2, ITEMS / 2, (int[]){ ITEMS / 2, 0 }, MPI_INT, &types[2]);
	for (int i = 0; i < 3; i++) {
		type_name = names[i];
		MPI_Type_commit(&types[i]);
		try_messages(types[i]);
		try_collective_and_window(types[i]);
	}
	return MPI_Finalize();
}
