/* SPDX-License-Identifier: BSD-2-Clause */
/* Each start of a persistent buffered send carries what its buffer holds then. Needs two ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

/* A long message is still under way at the next start. */
enum { STARTS = 4, LONG = 2 << 20 };

static void expect(int condition, const char *what)
{
	if (condition)
		return;
	fprintf(stderr, "wrong: %s\n", what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void fill(int *data, int count, int value)
{
	for (int i = 0; i < count; i++)
		data[i] = value + i;
}

static void send_all(int *data, int count, MPI_Comm *comm)
{
	MPI_Request requests[2];
	MPI_Datatype type;
	int value, index;

	MPI_Type_contiguous(count, MPI_INT, &type);
	MPI_Type_commit(&type);
	MPI_Send_init(&value, 1, MPI_INT, 1, 0, *comm, &requests[0]);
	MPI_Bsend_init(data, 1, type, 1, 0, *comm, &requests[1]);
	MPI_Type_free(&type);
	MPI_Comm_free(comm);
	for (value = 0; value < STARTS; value++) {
		fill(data, count, value);
		if (value % 2) {
			MPI_Startall(2, requests);
		} else {
			MPI_Start(&requests[0]);
			MPI_Start(&requests[1]);
		}
		MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
		MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
		expect(index == 1, "the request is active");
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	expect(requests[1] == MPI_REQUEST_NULL, "the request is freed");
}

static void receive_all(int *data, int count, MPI_Comm comm)
{
	for (int start = 0, value; start < STARTS; start++) {
		MPI_Recv(&value, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
		expect(value == start, "the order of messages");
		MPI_Recv(data, count, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
		for (int i = 0; i < count; i++)
			expect(data[i] == start + i, "the data");
	}
}

int main(void)
{
	static int data[LONG], attached[(STARTS + 1) * LONG];
	int rank, size;
	MPI_Comm comm;
	void *buffer;

	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (long count = 2; count <= LONG; count <<= 10) {
		MPI_Buffer_attach(attached, sizeof(attached));
		MPI_Comm_dup(MPI_COMM_WORLD, &comm);
		if (rank == 0)
			send_all(data, (int)count, &comm);
		/* The sends must have ended without their receives. */
		MPI_Barrier(MPI_COMM_WORLD);
		if (rank == 1) {
			receive_all(data, (int)count, comm);
			MPI_Comm_free(&comm);
		}
		MPI_Buffer_detach(&buffer, &size);
	}
	return MPI_Finalize();
}
