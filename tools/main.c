/* SPDX-License-Identifier: BSD-2-Clause */
/* The `via` command. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"
#include "install.h"

static const char usage[] =
	"Usage: via COMMAND [OPTION...]\n"
	"Starts jobs on the via provider for libfabric, and checks, measures and looks into it.\n\n"
	"  run      start a job on via: via run mpiexec -n 8 ./program\n"
	"  doctor   will via be fast here, and if not, why?\n"
	"  perf     latency, message rate and bandwidth, beside other providers\n"
	"  stat     who waits for whom in a running job, and its peers and queues\n"
	"  raw      run a program with the right to use raw Ethernet frames\n\n"
	"`via COMMAND --help` and via(1) say more. `via --version` prints the version.\n";

/* The launcher's privilege makes the C library drop some variables, so all go under other names. */
int raw_main(int argc, char **argv)
{
	const char *launcher = getenv("VIA_RAW_LAUNCHER");
	char **kept;

	if (argc < 2)
		die(EXIT_USAGE, "raw needs a program to run; see `via raw --help`");
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
		puts("Usage: via raw PROGRAM [ARGUMENT...]\n"
		     "Runs a program with CAP_NET_RAW and no other privilege, and with its "
		     "environment\n"
		     "whole. An administrator must first allow it:\n\n"
		     "  setcap cap_net_raw=p " LAUNCHER);
		return 0;
	}
	kept = environment_copy();
	for (char **entry = kept; *entry; entry++)
		*entry = joined("VIA_KEPT_", "", *entry);
	launcher = launcher ? launcher : LAUNCHER;
	execve(launcher, argv, kept);
	die(EXIT_PROBLEM, "cannot run %s: %s", launcher, strerror(errno));
}

/* The provider may be missing: `via doctor` reports that, and `via perf` has other providers. */
static int measure_main(int argc, char **argv)
{
	char path[PATH_MAX];

	(void)argc;
	put_provider_first();
	find_measurer(path);
	execv(path, argv - 1);
	die(EXIT_PROBLEM, "cannot run %s: %s", path, strerror(errno));
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int (*run)(int argc, char **argv);
	} commands[] = { { "run", run_main },	   { "doctor", measure_main },
			 { "perf", measure_main }, { "stat", stat_main },
			 { "raw", raw_main },	   { OPEN_MPI_RANK, open_mpi_rank_main } };
	const char *word = argc > 1 ? argv[1] : "";

	for (size_t i = 0; i < via_count_of(commands); i++)
		if (!strcmp(word, commands[i].name))
			return run_command(commands[i].run, argc, argv);
	if (!strcmp(word, "--version"))
		return puts("via " PACKAGE_VERSION) < 0;
	if (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help"))
		return fputs(usage, stdout) < 0;
	if (*word)
		die(EXIT_USAGE, "no command is named %s; see `via --help`", word);
	fputs(usage, stderr);
	return EXIT_USAGE;
}
