/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs a module's main. Its MPI is loaded late and outside the global scope, as mpi4py's is. */
#include <dlfcn.h>
#include <stddef.h>

int main(int argc, char **argv)
{
	void *module = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
	int (*run)(void) = module ? dlsym(module, "main") : NULL;

	return run ? run() : 2;
}
