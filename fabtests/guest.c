/* SPDX-License-Identifier: BSD-2-Clause */
/* Programs that are built in unusual ways. */
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>

#include "harness/observe.h"

/* Does what a libfabric inside the program would, so the shared one is never initialized. */
static struct fi_provider *load_as_embedded_libfabric(void)
{
	struct fi_provider *(*initialize)(void);
	const char *folder = getenv("FI_PROVIDER_PATH");
	char path[4096];
	void *library;

	if (!folder || strcmp(job.provider, "via") != 0)
		skip("it needs via in FI_PROVIDER_PATH");
	snprintf(path, sizeof(path), "%.*s/libvia-fi.so", (int)strcspn(folder, ":"), folder);
	library = dlopen(path, RTLD_NOW);
	CHECK(library);
	*(void **)&initialize = dlsym(library, "fi_prov_ini");
	return initialize();
}

TEST(an_embedded_libfabric_of_any_version_can_select_via, .ranks = 1, .paths = PATH_SHM)
{
	struct fi_provider *provider = load_as_embedded_libfabric();
	struct fi_info *info;

	CHECK(provider->fi_version >= FI_VERSION(2, 99));
	CHECK_OK(provider->getinfo(API_VERSION, NULL, NULL, 0, NULL, &info));
	CHECK(malloc_usable_size(info->domain_attr) >= sizeof(*info->domain_attr) + 128);
	fi_freeinfo(info);
	CHECK_OK(unsetenv("FI_PROVIDER"));
	CHECK_EQ(provider->getinfo(API_VERSION, NULL, NULL, 0, NULL, &info), -FI_ENODATA);
	CHECK_EQ(log_count("refused"), 0);
}

TEST(settings_and_the_log_work_under_an_embedded_libfabric, .ranks = 1, .paths = PATH_SHM)
{
	struct fi_info *info;

	log_enable();
	setting("LINK", "pigeon");
	CHECK_EQ(load_as_embedded_libfabric()->getinfo(API_VERSION, NULL, NULL, 0, NULL, &info),
		 -FI_ENODATA);
	CHECK(log_count("FI_VIA_LINK=pigeon"));
}

/* Every thread of every test has this, so the default stack is made small instead. */
static _Thread_local volatile char thread_local_data[128 * KIB];

TEST(thread_local_data_may_exceed_the_default_stack, .paths = PATH_RELIABLE)
{
	pthread_attr_t attributes;

	thread_local_data[job.rank]++;
	CHECK_OK(pthread_attr_init(&attributes));
	CHECK_OK(pthread_attr_setstacksize(&attributes, sizeof(thread_local_data)));
	CHECK_OK(pthread_setattr_default_np(&attributes));
	pass_round(ENDPOINT(), MIB, 1);
}
