/* SPDX-License-Identifier: BSD-2-Clause */
/* Ten barriers. It is also built as a module, for late.c. */
#include <mpi.h>
#include <stdlib.h>

int main(void)
{
	const char *interface = getenv("LATER_IFACE");

	MPI_Init(NULL, NULL);
	if (interface)
		setenv("FI_VIA_IFACE", interface, 1);
	for (int i = 0; i < 10; i++)
		MPI_Barrier(MPI_COMM_WORLD);
	return MPI_Finalize();
}
