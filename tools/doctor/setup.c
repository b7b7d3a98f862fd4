/* SPDX-License-Identifier: BSD-2-Clause */
/* `via doctor`: is via installed and set as the user thinks? */
#include <dlfcn.h>
#include <link.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "../install.h"
#include "doctor.h"

struct search {
	const char *part, *path;
};

static int find_object(struct dl_phdr_info *object, size_t size, void *pointer)
{
	struct search *search = pointer;

	(void)size;
	if (strstr(object->dlpi_name, search->part))
		search->path = object->dlpi_name;
	return search->path != NULL;
}

static const char *loaded_from(const char *part)
{
	struct search search = { part, NULL };

	dl_iterate_phdr(find_object, &search);
	return search.path;
}

/* libfabric keeps the loader's reason to itself. `via` has put the provider's folder first. */
const char *why_provider_fails(void *libfabric)
{
	const char *folders = getenv("FI_PROVIDER_PATH");
	Lmid_t namespace = LM_ID_BASE;
	char path[PATH_MAX];

	if (!folders || (libfabric && dlinfo(libfabric, RTLD_DI_LMID, &namespace)))
		return NULL;
	snprintf(path, sizeof(path), "%.*s/" PROVIDER_FILE, (int)strcspn(folders, ":"), folders);
	return access(path, F_OK) || dlmopen(namespace, path, RTLD_NOW) ? NULL : dlerror();
}

static void report_no_provider(void)
{
	const char *reason = why_provider_fails(NULL);

	if (reason)
		finding(PROBLEM, "provider", "install what is missing, or build via on this host",
			"cannot be loaded: %s", reason);
	else
		finding(PROBLEM, "provider", "install via, or name its folder in FI_PROVIDER_PATH",
			"this libfabric does not find " PROVIDER_FILE);
}

void check_library(void)
{
	const char *chosen = getenv("FI_PROVIDER"), *library = loaded_from("/libfabric.so");
	struct fi_info *hints, *info = NULL;
	bool quiet_given = getenv("FI_VIA_QUIET");
	int error;

	finding(FINE, "libfabric", NULL, "%u.%u, %s", FI_MAJOR(fi_version()),
		FI_MINOR(fi_version()), library ? library : "linked in");
	if (!chosen || strcasecmp(chosen, "via") != 0)
		finding(NOTE, "FI_PROVIDER", "start jobs with `via run`, or export FI_PROVIDER=via",
			"is %s; via serves only jobs that name it", chosen ? chosen : "not set");
	setenv("FI_PROVIDER", "via", 1);
	hints = fi_allocinfo();
	/* The findings tell what the provider would print. */
	setenv("FI_VIA_QUIET", "on", 0);
	error = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info);
	if (!quiet_given)
		unsetenv("FI_VIA_QUIET");
	if (!loaded_from("libvia-fi.so"))
		report_no_provider();
	else if (error)
		finding(PROBLEM, "provider", "see the findings below; FI_LOG_LEVEL=info says more",
			"%s is loaded, and refuses: %s", loaded_from("libvia-fi.so"),
			fi_strerror(-error));
	else
		finding(FINE, "provider", NULL, "%s", loaded_from("libvia-fi.so"));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static void report_unknown(const char *what, const char *remedy)
{
	finding(WARNING, "settings", remedy, "%s", what);
}

bool check_settings(struct via_settings *settings)
{
	char reason[VIA_REASON_MAX];
	const struct via_setting *setting;
	bool any = false;

	via_settings_find_unknown(report_unknown);
	if (via_settings_load(settings, reason)) {
		finding(PROBLEM, "settings", "correct it, or unset it", "%s", reason);
		return false;
	}
	for (size_t i = 0; (setting = via_setting_at(i)); i++) {
		if (via_setting_is_default(setting))
			continue;
		finding(FINE, "settings", NULL, "%s=%s", setting->variable,
			setting->secret ? "(hidden)" : via_setting_text(setting));
		any = true;
	}
	if (!any)
		finding(FINE, "settings", NULL, "all have their defaults");
	return true;
}
