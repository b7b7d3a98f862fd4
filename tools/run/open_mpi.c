/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sets Open MPI up, wherever in the command its mpirun is and whichever version that is.
 *
 * mpirun takes only OMPI_ variables to other hosts. Its lists of further variables (-x and
 * mca_base_env_list) are the user's: version 4 refuses a job that has both kinds, and version 5
 * does not apply them to spawned children. So the FI_ variables travel as copies with an OMPI_
 * name, and mpirun starts each rank through `via open-mpi-rank`, which gives them their names back.
 *
 * That command also sees the rank's parameters as mpirun has gathered them from its command line
 * and its files. So it is the place that decides whether the rank can be on via.
 */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
#include <via/job.h>

#include "../identify.h"
#include "../install.h"
#include "run.h"

/*
 * Version 4 passes only its MCA parameters on to spawned children. mpirun itself must not have the
 * copies under this name: it shows its parameters on the command lines of its daemons.
 */
#define SPAWN_PREFIX "OMPI_MCA_via_"

/*
 * `any` suits both versions, for ranks that srun starts. Messages take mtl/ofi. Windows take
 * btl/ofi in version 5. Version 4 hangs on dynamic windows over btl/ofi, so its windows travel as
 * messages (osc/pt2pt). That component refuses MPI_THREAD_MULTIPLE, so windows within a host keep
 * btl/vader. No component is named via: that word tells our lists from the same lists of the
 * user's.
 */
static const struct {
	const char *variable, *any, *version_4, *version_5;
} parameters[] = {
	{ "OMPI_MCA_pml", "cm", "cm", "cm" },
	{ "OMPI_MCA_mtl", "ofi", "ofi", "ofi" },
	{ "OMPI_MCA_osc", "^ucx,via", "^ucx", "^ucx" },
	{ "OMPI_MCA_btl", "^openib,tcp,uct,usnic,via", "vader,self", "ofi,self" },
	{ "OMPI_MCA_osc_rdma_mtls", "ofi", NULL, NULL },
	/* Version 4 would complain that btl/vader reaches no other host, and then use osc/pt2pt. */
	{ "OMPI_MCA_bml_r2_show_unreach_errors", "0", "0", NULL },
};

static bool is_ours(const char *variable)
{
	return begins(variable, "FI_") || begins(variable, "SHMEM_") ||
	       begins(variable, "VIA_MPI_");
}

/* Copies each FI_, SHMEM_ and VIA_MPI_ variable from one prefix to another. */
static void copy_variables(const char *from, const char *to, bool overwrites)
{
	char **before = environment_copy();

	for (char **entry = before; *entry; entry++) {
		char *name, *value;

		if (!begins(*entry, from) || !is_ours(*entry + strlen(from)))
			continue;
		value = name = joined(to, "", *entry + strlen(from));
		strsep(&value, "=");
		if (value && (overwrites || !*variable_text(name)))
			must_set(name, value);
		free(name);
	}
	free(before);
}

/* Whether a choice of components, such as "ob1,cm" or "^ucx", admits the one named. */
static bool admits(const char *variable, const char *component)
{
	const char *at = variable_text(variable);
	bool excludes = *at == '^' || !*at;

	for (size_t length; *(at += strspn(at, "^, ")); at += length) {
		length = strcspn(at, ", ");
		if (length == strlen(component) && begins(at, component))
			return !excludes;
	}
	return excludes;
}

static bool is_on(const char *variable)
{
	const char *text = variable_text(variable);

	return strtol(text, NULL, 0) || (*text && strchr("tTyYeE", *text));
}

const char *open_mpi_obstacle(void)
{
	if (is_on("OMPI_MCA_mpi_ft_enable"))
		return "Open MPI has fault tolerance (ULFM) only on its own transports";
	if (!admits("OMPI_MCA_pml", "cm"))
		return "Open MPI's parameter pml leaves out cm";
	if (!admits("OMPI_MCA_mtl", "ofi"))
		return "Open MPI's parameter mtl leaves out ofi";
	return NULL;
}

/*
 * Under a key, our choices of components replace the user's. Any other that reaches another host,
 * such as btl/tcp or osc/ucx, would listen to strangers and send in the clear.
 */
static void set_parameter(const char *variable, const char *value)
{
	if (value && key_is_set())
		must_set(variable, value);
	else
		recipe_set(variable, value);
}

/* These libraries of collectives have transports of their own. */
static void keep_collectives_under_key(void)
{
	if (!key_is_set())
		return;
	must_set("OMPI_MCA_coll_hcoll_enable", "0");
	must_set("OMPI_MCA_coll_ucc_enable", "0");
}

/* An agent of the user's runs after ours. */
static void set_agent(const char *variable, const char *program, const char *arguments)
{
	char *ours = joined(program, " ", arguments);
	char *both = joined(ours, " ", variable_text(variable));

	if (!begins(variable_text(variable), ours))
		must_set(variable, both);
	free(ours);
	free(both);
}

void open_mpi_prepare(void)
{
	char self[PATH_MAX];

	for (size_t i = 0; !open_mpi_obstacle() && i < via_count_of(parameters); i++)
		set_parameter(parameters[i].variable, parameters[i].any);
	keep_collectives_under_key();
	own_path(self);
	/* Open MPI splits an agent's command at spaces, and passes it through a shell. */
	if (strpbrk(self, " \t\n\"$`\\")) {
		if (key_is_set())
			recipe_give_way("the path of the via command has a space or a quote", true);
		fprintf(stderr,
			"via: Open MPI will find via only on this host, because of a space or a "
			"quote in %s\n",
			self);
		return;
	}
	set_agent("OMPI_MCA_orte_fork_agent", self, OPEN_MPI_RANK " 4");
	set_agent("PRTE_MCA_odls_base_exec_agent", self, OPEN_MPI_RANK " 5");
	copy_variables("", COPY_PREFIX, true);
}

static void set_parameters(bool version_4)
{
	const char *reason = NULL;

	for (size_t i = 0; i < via_count_of(parameters); i++)
		if (parameters[i].any &&
		    !strcmp(variable_text(parameters[i].variable), parameters[i].any))
			unsetenv(parameters[i].variable);
	/* mpirun's -x or a job script may have changed the provider since `via run` looked. */
	if (key_is_set())
		reason = recipe_provider_obstacle(variable_text("FI_PROVIDER"));
	if (reason || (reason = open_mpi_obstacle())) {
		recipe_give_way(reason, !via_job_rank() && !getenv("OMPI_PARENT_PORT"));
		preload_mends(false);
		preload_collectives(false);
		return;
	}
	/* Of the components that the user admits, these two lead to via. */
	unsetenv("OMPI_MCA_pml");
	unsetenv("OMPI_MCA_mtl");
	for (size_t i = 0; i < via_count_of(parameters); i++)
		set_parameter(parameters[i].variable,
			      version_4 ? parameters[i].version_4 : parameters[i].version_5);
	keep_collectives_under_key();
}

/* As mpirun does, this looks in the folders of its --path, then on PATH, then in the working one.
 */
static _Noreturn void become_rank(char **command)
{
	char *first = joined(variable_text("OMPI_exec_path"), ":", variable_text("PATH"));
	char *folders = joined(first, ":", "."), path[PATH_MAX];

	if (!strchr(*command, '/') && find_in_folders(folders, *command, path))
		execvp(path, command);
	free(first);
	free(folders);
	job_become(command);
}

int open_mpi_rank_main(int argc, char **argv)
{
	bool version_4 = argc > 1 && !strcmp(argv[1], "4");

	if (argc < 3)
		die(EXIT_USAGE, "only Open MPI runs this command, under `via run`");
	copy_variables(COPY_PREFIX, "", false);
	copy_variables(SPAWN_PREFIX, "", false);
	/* A job script, or the login on this host, may have set a path of its own. */
	put_provider_first();
	if (version_4)
		copy_variables("", SPAWN_PREFIX, true);
	preload_mends(true);
	preload_collectives(getenv(VIA_MPI_PRELOAD));
	preload_despite_sanitizer();
	set_parameters(version_4);
	become_rank(argv + 2);
}
