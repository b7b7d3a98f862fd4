/* SPDX-License-Identifier: BSD-2-Clause */
/* Tells launchers apart by what they say of their version, and by the files beside them. */
#include "identify.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <via/base.h>

void ask(const char *const *words, char *text, size_t size)
{
	posix_spawn_file_actions_t actions;
	size_t used = 0;
	int ends[2];
	pid_t child;

	*text = 0;
	if (pipe2(ends, O_CLOEXEC))
		return;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	if (posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ))
		child = 0;
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	for (ssize_t got;
	     used + 1 < size && (got = read(ends[0], text + used, size - 1 - used)) > 0;)
		used += got;
	text[used] = 0;
	close(ends[0]);
	if (child)
		waitpid(child, NULL, 0);
}

bool find_in_folders(const char *folders, const char *name, char path[PATH_MAX])
{
	const char *at = folders;
	struct stat status;

	for (size_t length; at && *at; at += length + !!at[length]) {
		length = strcspn(at, ":");
		snprintf(path, PATH_MAX, "%.*s/%s", (int)length, at, name);
		if (length && !access(path, X_OK) && !stat(path, &status) &&
		    S_ISREG(status.st_mode))
			return true;
	}
	return false;
}

bool find_on_path(const char *name, char path[PATH_MAX])
{
	return find_in_folders(getenv("PATH"), name, path);
}

static bool resolve(const char *program, char path[PATH_MAX])
{
	char named[PATH_MAX];

	if (!strchr(program, '/') && find_on_path(program, named))
		program = named;
	return realpath(program, path);
}

/* Intel's launcher is a Hydra too, but takes 30 ms to answer. Only it has a bootstrap proxy. */
bool is_mpich_launcher(const char *program)
{
	char path[PATH_MAX], proxy[PATH_MAX];

	if (!resolve(program, path) || !strstr(basename(path), "hydra"))
		return false;
	*strrchr(path, '/') = 0;
	return !find_in_folders(path, "hydra_bstrap_proxy", proxy);
}

bool find_in_prefix(const char *program, const char *pattern, glob_t *found)
{
	char path[PATH_MAX], whole[2 * PATH_MAX];

	if (!resolve(program, path))
		return false;
	*strrchr(path, '/') = 0;
	snprintf(whole, sizeof(whole), "%s/../%s", path, pattern);
	return !glob(whole, GLOB_BRACE, NULL, found);
}

/* Any other program might take --version for something else, so it is not asked. */
struct launcher identify(const char *program)
{
	static const char *const names[] = { "mpiexec", "mpirun", "orterun", "oshrun", "shmemrun" };
	struct launcher launcher = { begins(basename(program), "srun") ? SLURM : UNKNOWN, 0,
				     false };
	static char text[1 << 16];
	const char *at;

	*text = 0;
	for (size_t i = 0; i < via_count_of(names); i++)
		if (begins(basename(program), names[i]))
			ask((const char *[]){ program, "--version", NULL }, text, sizeof(text));
	if (strstr(text, "Intel(R) MPI")) {
		launcher.kind = INTEL;
	} else if (strstr(text, "HYDRA")) {
		launcher.kind = HYDRA;
		if ((at = strstr(text, "--with-device=")))
			launcher.lacks_ofi = !begins(at, "--with-device=ch4'") &&
					     !memmem(at, strcspn(at, " "), "ofi", 3);
	} else if ((at = strstr(text, "(Open MPI) ")) || (at = strstr(text, "(OpenRTE) "))) {
		launcher.kind = OPEN_MPI;
		launcher.version = strtol(strchr(at, ')') + 1, NULL, 10);
	}
	return launcher;
}

static enum cuda_support ask_open_mpi(const char *ompi_info)
{
	static const char source[] = ":opal_cuda_support:source:";
	static char text[1 << 16];
	char *at;

	ask((const char *[]){ ompi_info, "--parsable", "--param", "opal", "all", "--level", "4",
			      NULL },
	    text, sizeof(text));
	if (strstr(text, ":opal_built_with_cuda_support:value:false"))
		return CUDA_LACKING;
	if (!strstr(text, ":opal_built_with_cuda_support:value:true"))
		return CUDA_UNKNOWN;
	if (!strstr(text, ":opal_cuda_support:value:false") || !(at = strstr(text, source)))
		return CUDA_BUILT_IN;
	/* conda-forge's package switches it off in a file of its own, which is not the user's wish.
	 */
	at += strlen(source);
	at[strcspn(at, "\n")] = 0;
	return strstr(at, "/etc/openmpi-mca-params.conf") ? CUDA_BUILT_IN : CUDA_SWITCHED_OFF;
}

enum cuda_support identify_cuda(const char *program, const struct launcher *launcher)
{
	enum cuda_support support;
	glob_t found;

	if (launcher->kind == OPEN_MPI && launcher->version < 5)
		return CUDA_LACKING;
	if (launcher->kind == OPEN_MPI && find_in_prefix(program, "bin/ompi_info", &found))
		support = ask_open_mpi(found.gl_pathv[0]);
	else if (launcher->kind == HYDRA && find_in_prefix(program, MPICH_LIBRARIES, &found))
		support =
			needs_library(found.gl_pathv[0], "libcuda") ? CUDA_BUILT_IN : CUDA_LACKING;
	else
		return CUDA_UNKNOWN;
	globfree(&found);
	return support;
}
