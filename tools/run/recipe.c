/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The variables that put a job on via. A command may be a script that calls any MPI, so the job
 * gets those of every MPI. None of them may change what a program can observe, other than speed.
 */
#include <stdlib.h>
#include <unistd.h>

#include "../gpu.h"
#include "../identify.h"
#include "../install.h"
#include "run.h"

void recipe_set(const char *variable, const char *value)
{
	if (value && !*variable_text(variable))
		must_set(variable, value);
}

void recipe_give_way(const char *reason, bool speaks)
{
	if (key_is_set())
		die(EXIT_PROBLEM, "this job has a key, but would not use via: %s", reason);
	if (speaks)
		fprintf(stderr, "via: this job will not use via: %s\n", reason);
}

const char *recipe_provider_obstacle(const char *providers)
{
	/* An MPI takes the next provider of a list if via fails, as it does without its key file.
	 */
	if (key_is_set() && strcasecmp(providers, "via") != 0)
		return "FI_PROVIDER admits another provider";
	if (*providers == '^' || !strcasestr(providers, "via"))
		return "FI_PROVIDER is set to another provider";
	return NULL;
}

/* Why the job might not be on via, or NULL. Under a key, an MPI that we cannot tell may be any. */
static const char *obstacle(char **command, const struct launcher *launcher, bool sandia)
{
	bool hydra = launcher->kind == HYDRA || launcher->kind == INTEL;
	bool mpich = launcher->kind == HYDRA || (key_is_set() && launcher->kind != OPEN_MPI);
	char *providers = command_setting(command, "FI_PROVIDER");
	char *module = command_setting(command, "MPIR_CVAR_CH4_NETMOD");
	char *intel = command_setting(command, "I_MPI_OFI_PROVIDER");
	const char *reason = recipe_provider_obstacle(providers);

	if (!reason && mpich && !sandia && strcasecmp(module, "ofi") != 0)
		reason = "MPIR_CVAR_CH4_NETMOD is set to another module than ofi";
	if (!reason && mpich && key_is_set() && *intel && strcasecmp(intel, "via") != 0)
		reason = "I_MPI_OFI_PROVIDER is set to another provider";
	if (!reason && command_drops_variables(command))
		reason = "srun does not export its variables; give srun --export=ALL";
	/* Open MPI's ranks check for themselves, but only if mpirun starts them. */
	if (!reason && key_is_set() && !hydra && !sandia && launcher->kind != OPEN_MPI)
		reason = open_mpi_obstacle();
	free(providers);
	free(module);
	free(intel);
	return reason;
}

static bool links_to(char **command, const char *library)
{
	while (*++command)
		if (!access(*command, X_OK) && needs_library(*command, library))
			return true;
	return false;
}

/*
 * MPICH's own shared memory carries what stays on a host. Its collectives there spin on a flag, and
 * by default poll the network only once in 1,000 spins. A poll is where via hands a shared core
 * over to the rank that is waited for, so more ranks than cores need frequent polls. The algorithms
 * stay the same, and with them the order in which a reduction rounds.
 */
static void set_for_mpich(void)
{
	recipe_set("MPIR_CVAR_CH4_NETMOD", "ofi");
	recipe_set("MPIR_CVAR_POSIX_POLL_FREQUENCY", "100");
}

/* Only on request: a rank crashes if the driver is not to its liking, whatever memory it uses. */
static void set_gpu_for_intel_mpi(void)
{
	recipe_set("FI_VIA_HMEM", "on");
	recipe_set("I_MPI_OFFLOAD", "1");
	recipe_set("I_MPI_OFFLOAD_MODE", "cuda");
	recipe_set("I_MPI_OFFLOAD_CUDA_LIBRARY", VIA_CUDA_LIBRARY);
	recipe_set("I_MPI_OFFLOAD_RDMA", "1");
}

/*
 * Open MPI loads the driver before it asks for FI_HMEM, and aborts if it is told to use a CUDA that
 * it lacks. The others need FI_VIA_HMEM=on: MPICH takes its capabilities from an answer without
 * hints.
 */
static void set_for_gpu(const char *program, const struct launcher *launcher, bool sandia,
			enum gpu_wish gpu)
{
	bool any = launcher->kind == UNKNOWN || launcher->kind == SLURM;
	struct launcher mpi = any ? identify("mpirun") : *launcher;
	enum cuda_support support = identify_cuda(any ? "mpirun" : program, &mpi);
	bool mpich = any || (launcher->kind == HYDRA && support != CUDA_LACKING);

	if (mpich || sandia)
		recipe_set("FI_VIA_HMEM", "on");
	else if (support == CUDA_LACKING && gpu == GPU_WANTED)
		fprintf(stderr,
			"via: the MPI of %s passes no device memory to via; "
			"that takes MPICH or Open MPI 5, built --with-cuda\n",
			program);
	if (mpich)
		recipe_set("MPIR_CVAR_CH4_OFI_ENABLE_HMEM", "1");
	if ((launcher->kind == INTEL || any) && gpu == GPU_WANTED)
		set_gpu_for_intel_mpi();
	if (mpi.kind == OPEN_MPI && support == CUDA_BUILT_IN)
		recipe_set("OMPI_MCA_opal_cuda_support", "true");
}

void recipe_apply(char **command, enum gpu_wish gpu, bool collectives)
{
	bool shmem_launcher =
		begins(basename(command[0]), "oshrun") || begins(basename(command[0]), "shmemrun");
	char reason[GPU_REASON_MAX];
	bool has_gpu = gpu == GPU_WANTED || (gpu == GPU_IF_PRESENT && gpu_is_present(reason));
	struct launcher launcher = { .kind = UNKNOWN };
	const char *hindrance;
	bool sandia;

	if (has_gpu || key_is_set() || shmem_launcher || is_mpich_launcher(command[0]))
		launcher = identify(command[0]);
	sandia = links_to(command, "libsma.so") || (shmem_launcher && launcher.kind != OPEN_MPI);
	if (launcher.lacks_ofi && !sandia)
		die(EXIT_PROBLEM,
		    "%s belongs to an MPICH without libfabric, as Debian's is; " REMEDY_FOR_NO_OFI,
		    command[0]);
	if ((shmem_launcher && !sandia) || links_to(command, "liboshmem.so"))
		die(EXIT_PROBLEM, "Open MPI's OpenSHMEM never uses libfabric; build the program "
				  "with Sandia OpenSHMEM's oshcc, and use its oshrun");
	if (!put_provider_first())
		die(EXIT_PROBLEM,
		    PROVIDER_FILE " is not in " PROVIDER_FOLDER
				  "; install via, or name its folder in FI_PROVIDER_PATH");
	recipe_set("FI_PROVIDER", "via");
	set_for_mpich();
	if (sandia)
		recipe_set("FI_VIA_ADOPT", "on");
	if (has_gpu)
		set_for_gpu(command[0], &launcher, sandia, gpu);
	/* An MPI that takes UCX in spite of all this must fail, rather than send in the clear. */
	if (key_is_set())
		recipe_set("UCX_TLS", "self,sm");
	if ((hindrance = obstacle(command, &launcher, sandia)))
		recipe_give_way(hindrance, true);
	preload_mends(!hindrance && !sandia && !is_mpich_launcher(command[0]));
	preload_collectives(collectives && !hindrance && !sandia);
	if (links_to(command, "libasan.so"))
		preload_despite_sanitizer();
	open_mpi_prepare();
}
