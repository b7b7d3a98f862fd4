/* SPDX-License-Identifier: BSD-2-Clause */
/* Puts the libraries of mpi/ in LD_PRELOAD, or takes them out. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <via/job.h>
#include <via/system.h>

#include "../identify.h"
#include "../install.h"
#include "run.h"

/* Open MPI's agent, which starts each rank, keeps the number that `via run` has drawn. */
static void mark_job(void)
{
	uint64_t number;
	char text[17];
	int error;

	if (getenv(VIA_MPI_PRELOAD))
		return;
	if ((error = via_random(&number, sizeof(number))))
		die(EXIT_PROBLEM, "cannot get a random number: %s", strerror(-error));
	snprintf(text, sizeof(text), "%016" PRIx64, number);
	must_set(VIA_MPI_PRELOAD, text);
}

/* `file` begins with a slash. Returns whether the library is now in the list. */
static bool set_library(const char *file, bool wanted)
{
	char *list = joined(variable_text("LD_PRELOAD"), "", ""), path[PATH_MAX];
	char *at = strstr(list, file), *longer;

	/* An outer `via run` may have added it. The dynamic linker splits at colons and spaces. */
	if (at) {
		char *rest = at + strcspn(at, ": ");

		while (at > list && !strchr(": ", *at))
			at--;
		rest += at == list && *rest;
		memmove(at, rest, strlen(rest) + 1);
	}
	/* Last, since a sanitizer's library that the user preloads must be first. */
	wanted = wanted && find_preload(file + 1, path) && !strpbrk(path, ": ");
	longer = joined(list, wanted && *list ? ":" : "", wanted ? path : "");
	if (*longer)
		must_set("LD_PRELOAD", longer);
	else
		unsetenv("LD_PRELOAD");
	free(list);
	free(longer);
	return wanted;
}

void preload_collectives(bool wanted)
{
	if (set_library("/libvia-mpi.so", wanted)) {
		mark_job();
	} else {
		unsetenv(VIA_MPI_PRELOAD);
		unsetenv(COPY_PREFIX VIA_MPI_PRELOAD);
	}
}

void preload_mends(bool wanted)
{
	if (set_library("/libvia-open-mpi.so", wanted) != wanted && !via_job_rank())
		fprintf(stderr, "via: Open MPI may deliver wrong data, since libvia-open-mpi.so is "
				"missing, or its path has a space or a colon\n");
}

void preload_despite_sanitizer(void)
{
	static const char ours[] = "verify_asan_link_order=0";
	const char *given = variable_text("ASAN_OPTIONS");
	char *both = joined(ours, *given ? ":" : "", given);

	if (!begins(given, ours))
		must_set("ASAN_OPTIONS", both);
	free(both);
}
