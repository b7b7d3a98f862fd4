/* SPDX-License-Identifier: BSD-2-Clause */
/* Puts the library that takes an MPI's collectives in LD_PRELOAD, or takes it out. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <via/job.h>
#include <via/system.h>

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

void preload_set(bool wanted)
{
	char *list = joined(variable_text("LD_PRELOAD"), "", ""), path[PATH_MAX];
	char *at = strstr(list, "/" PRELOAD_FILE), *longer;

	/* An outer `via run` may have added it. The dynamic linker splits at colons and spaces. */
	if (at) {
		char *rest = at + strcspn(at, ": ");

		while (at > list && !strchr(": ", *at))
			at--;
		memmove(at, rest, strlen(rest) + 1);
	}
	/* Last, since a sanitizer's library that the user preloads must be first. */
	wanted = wanted && find_preload(path) && !strpbrk(path, ": ");
	longer = joined(list, wanted && *list ? ":" : "", wanted ? path : "");
	if (*longer)
		must_set("LD_PRELOAD", longer);
	else
		unsetenv("LD_PRELOAD");
	if (wanted) {
		mark_job();
	} else {
		unsetenv(VIA_MPI_PRELOAD);
		unsetenv(COPY_PREFIX VIA_MPI_PRELOAD);
	}
	free(list);
	free(longer);
}
