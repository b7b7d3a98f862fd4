/* SPDX-License-Identifier: BSD-2-Clause */
/* Puts the library that takes an MPI's collectives in LD_PRELOAD, or takes it out. */
#include <stdlib.h>

#include "../install.h"
#include "run.h"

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
		must_set(PRELOAD_VARIABLE, "1");
	} else {
		unsetenv(PRELOAD_VARIABLE);
		unsetenv(COPY_PREFIX PRELOAD_VARIABLE);
	}
	free(list);
	free(longer);
}
