/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * via-measure, which `via` runs for the commands that need libfabric. Loading libfabric and the
 * libraries of its providers can take a fifth of a second, which `via run` must not add to a job.
 */
#include "cli.h"

int main(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "doctor"))
		return run_command(doctor_main, argc, argv);
	if (argc > 1 && !strcmp(argv[1], "perf"))
		return run_command(perf_main, argc, argv);
	die(EXIT_USAGE, "this program is a part of `via`; see `via --help`");
}
