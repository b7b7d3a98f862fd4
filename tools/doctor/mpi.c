/* SPDX-License-Identifier: BSD-2-Clause */
/* `via doctor`: can the MPI on PATH use via? Its libfabric is often not the one that we load. */
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../identify.h"
#include "doctor.h"

enum { PATIENCE_S = 30, REASON_MAX = 1024 };

/* The first of the files under the launcher's prefix that is a libfabric, or links to one. */
static bool find_libfabric(const char *launcher, const char *files, char path[PATH_MAX],
			   bool *any_file)
{
	static const char arrow[] = "libfabric.so.1 => ";
	static char text[1 << 16];
	glob_t found;

	if (!(*any_file = find_in_prefix(launcher, files, &found)))
		return false;
	*path = 0;
	for (size_t i = 0; i < found.gl_pathc && !*path; i++) {
		char *file = found.gl_pathv[i];

		if (!begins(basename(file), "libfabric")) {
			ask((const char *[]){ "ldd", file, NULL }, text, sizeof(text));
			if (!(file = strstr(text, arrow)))
				continue;
			file += strlen(arrow);
			file = strsep(&file, "\n");
			if (strrchr(file, '('))
				strrchr(file, '(')[-1] = 0;
		}
		if (!realpath(file, path))
			*path = 0;
	}
	globfree(&found);
	return *path;
}

enum outcome { FOUND, NOT_FOUND, UNTRIED };

/* It has the same soname as ours, so it needs a namespace of its own. */
static enum outcome list_providers(const char *libfabric, char reason[REASON_MAX])
{
	void *library = dlmopen(LM_ID_NEWLM, libfabric, RTLD_LAZY);
	__typeof__(fi_getinfo) *getinfo = library ? dlsym(library, "fi_getinfo") : NULL;
	struct fi_info *info = NULL;
	const char *failure;

	if (!getinfo)
		return UNTRIED;
	getinfo(FI_VERSION(1, 9), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &info);
	while (info && strcmp(info->fabric_attr->prov_name, "via") != 0)
		info = info->next;
	if (!info && (failure = why_provider_fails(library)))
		snprintf(reason, REASON_MAX, ": %s", failure);
	return info ? FOUND : NOT_FOUND;
}

/* In a child, since another's library may crash or hang. `reason` is shared with it. */
static enum outcome look_for_via(const char *libfabric, char reason[REASON_MAX])
{
	pid_t child = fork();
	int status;

	if (!child) {
		alarm(PATIENCE_S);
		_exit(list_providers(libfabric, reason));
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFEXITED(status))
		return UNTRIED;
	return via_min(WEXITSTATUS(status), UNTRIED);
}

static void check_its_libfabric(const char *name, const char *libfabric)
{
	char *reason =
		mmap(NULL, REASON_MAX, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	enum outcome outcome = reason == MAP_FAILED ? UNTRIED : look_for_via(libfabric, reason);

	if (outcome == FOUND)
		finding(FINE, "MPI", NULL, "%s loads %s, which finds via", name, libfabric);
	else if (outcome == NOT_FOUND)
		finding(PROBLEM, "MPI",
			"install via again, or use an MPI whose libfabric loads providers",
			"%s loads %s, which does not find via%s", name, libfabric, reason);
	else
		finding(NOTE, "MPI", "`via run --report` shows whether a job uses via",
			"%s loads %s, which could not be tried", name, libfabric);
	if (reason != MAP_FAILED)
		munmap(reason, REASON_MAX);
}

static void check_its_cuda(const char *name, enum cuda_support support)
{
	if (support == CUDA_BUILT_IN)
		finding(FINE, "MPI", NULL,
			"%s has CUDA, and under `via run` passes device memory to via", name);
	else if (support == CUDA_SWITCHED_OFF)
		finding(NOTE, "MPI", "unset opal_cuda_support",
			"%s has CUDA, and it is switched off", name);
	else if (support == CUDA_LACKING)
		finding(NOTE, "MPI", "for that, use MPICH or Open MPI 5, built --with-cuda",
			"this %s passes no device memory to via", name);
	else
		finding(NOTE, "MPI", "`via run --gpu` asks it to",
			"whether this %s passes device memory is not known", name);
}

static void check_launcher(const char *path, bool has_gpu)
{
	/* Intel MPI opens its libfabric itself, and Open MPI may leave that to a component. */
	static const struct {
		const char *name, *files;
	} kinds[SLURM + 1] = {
		[HYDRA] = { "MPICH", MPICH_LIBRARIES },
		[INTEL] = { "Intel MPI",
			    "{lib,libfabric/lib,opt/mpi/libfabric/lib}/libfabric.so.1" },
		[OPEN_MPI] = { "Open MPI", LIBRARY_FOLDERS
			       "/{{openmpi,openmpi/lib/openmpi*}/mca_mtl_ofi.so,libmpi.so.40}" },
	};
	struct launcher launcher = identify(path);
	const char *name = kinds[launcher.kind].name;
	char libfabric[PATH_MAX];
	bool any_file = false;

	if (launcher.lacks_ofi) {
		finding(PROBLEM, "MPI", REMEDY_FOR_NO_OFI,
			"%s belongs to an MPICH without libfabric, as Debian's is", path);
		return;
	}
	finding(name ? FINE : NOTE, "MPI", NULL, "%s is %s's", path,
		name ? name : "an unknown MPI");
	if (!name)
		return;
	if (find_libfabric(path, kinds[launcher.kind].files, libfabric, &any_file))
		check_its_libfabric(name, libfabric);
	else if (any_file && launcher.kind == OPEN_MPI)
		finding(PROBLEM, "MPI", "use one that was built --with-ofi, as Debian's is",
			"this Open MPI loads no libfabric");
	else
		finding(NOTE, "MPI", "`via run --report` shows whether a job uses via",
			"its libfabric is built in or was not found, so it was not tried");
	if (has_gpu)
		check_its_cuda(name, identify_cuda(path, &launcher));
}

void check_mpi(bool has_gpu)
{
	char path[PATH_MAX];

	if (find_on_path("mpiexec", path) || find_on_path("mpirun", path))
		check_launcher(path, has_gpu);
	else
		finding(NOTE, "MPI", NULL, "there is no mpiexec or mpirun on PATH");
	finding(NOTE, "jobs", NULL,
		"`via run mpiexec -n 8 ./program` sets all that MPI or OpenSHMEM needs");
}
