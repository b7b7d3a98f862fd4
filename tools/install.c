/* SPDX-License-Identifier: BSD-2-Clause */
/* Looks for each file as it lies after `make install`, then as in a build tree. */
#include "install.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"

#define MEASURER "via-measure"

void own_path(char path[PATH_MAX])
{
	if (!realpath("/proc/self/exe", path))
		die(EXIT_PROBLEM, "cannot read /proc/self/exe: %s", strerror(errno));
}

static bool holds(const char *folder, const char *file)
{
	char *path = joined(folder, "/", file);
	bool found = *folder && !access(path, R_OK);

	free(path);
	return found;
}

/* Whether `place`, which is relative to this program's folder, holds the file. */
static bool find_beside(const char *place, const char *file, char folder[PATH_MAX])
{
	char self[PATH_MAX], *path;
	bool found;

	own_path(self);
	*strrchr(self, '/') = 0;
	path = joined(self, "/", place);
	found = holds(path, file) && realpath(path, folder);
	free(path);
	return found;
}

void find_measurer(char path[PATH_MAX])
{
	if (!find_beside(LIBEXEC_FROM_BIN, MEASURER, path) && !find_beside(".", MEASURER, path))
		snprintf(path, PATH_MAX, "%s", LIBEXEC_FOLDER);
	snprintf(path + strlen(path), PATH_MAX - strlen(path), "/" MEASURER);
}

static bool find_provider(char folder[PATH_MAX])
{
	if (find_beside(PROVIDER_FROM_BIN, PROVIDER_FILE, folder) ||
	    find_beside("../.libs", PROVIDER_FILE, folder))
		return true;
	snprintf(folder, PATH_MAX, "%s", PROVIDER_FOLDER);
	return holds(folder, PROVIDER_FILE);
}

bool find_preload(const char *file, char path[PATH_MAX])
{
	/* Its folder is beside the provider's. */
	if (!find_beside(PROVIDER_FROM_BIN "/../via", file, path) &&
	    !find_beside("../.libs", file, path))
		return false;
	snprintf(path + strlen(path), PATH_MAX - strlen(path), "/%s", file);
	return true;
}

bool put_provider_first(void)
{
	const char *given = variable_text("FI_PROVIDER_PATH"), *at = given;
	char folder[PATH_MAX], *path;

	for (size_t length; *at; at += length + !!at[length]) {
		length = strcspn(at, ":");
		snprintf(folder, sizeof(folder), "%.*s", (int)length, at);
		if (holds(folder, PROVIDER_FILE))
			break;
	}
	if (*at && at == given)
		return true;
	if (!*at && !find_provider(folder))
		return false;
	path = joined(folder, ":", given);
	must_set("FI_PROVIDER_PATH", path);
	free(path);
	return true;
}
