/* SPDX-License-Identifier: BSD-2-Clause */
/* Loads whichever libcrypto the host has, and tells the user if it is missing or fails. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <via/libcrypto.h>
#include <via/log.h>

struct via_libcrypto via_libcrypto;
static void *library;
static char failure[VIA_LIBRARY_REASON_MAX];

static void load(void)
{
	static const char *const names[] = { VIA_LIBCRYPTO_FUNCTIONS(VIA_LIBRARY_NAME) NULL };

	/* The newest comes first. Version 3 is the most common, so its error is the one kept. */
	library = via_library_load("libcrypto.so.4", names, &via_libcrypto, NULL);
	if (!library)
		library = via_library_load("libcrypto.so.3", names, &via_libcrypto, failure);
	if (!library)
		library = via_library_load("libcrypto.so.1.1", names, &via_libcrypto, NULL);
}

const char *via_libcrypto_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return library ? NULL : failure;
}

bool via_libcrypto_require(void)
{
	char text[2 * VIA_LIBRARY_REASON_MAX];

	if (!via_libcrypto_load())
		return true;
	snprintf(text, sizeof(text), "a job key needs OpenSSL's libcrypto; install it (%s)",
		 failure);
	via_alert("libcrypto", text);
	return false;
}

/* OpenSSL 3 replaced FIPS_mode with the other two functions. */
bool via_libcrypto_in_fips_mode(void)
{
	int (*fips_mode)(void) = dlsym(library, "FIPS_mode");
	int (*is_enabled)(void *) = dlsym(library, "EVP_default_properties_is_fips_enabled");
	int (*is_available)(void *, const char *) = dlsym(library, "OSSL_PROVIDER_available");

	if (is_enabled && is_available)
		return is_enabled(NULL) || is_available(NULL, "fips");
	return fips_mode && fips_mode();
}

void via_libcrypto_alert(const char *algorithm)
{
	const char *reason = via_libcrypto.ERR_reason_error_string(via_libcrypto.ERR_peek_error());
	char text[256];

	snprintf(text, sizeof(text),
		 "libcrypto refuses %s (%s); check OPENSSL_CONF and openssl.cnf, which may ask for "
		 "a FIPS module that is not installed",
		 algorithm, reason ? reason : "no reason given");
	via_alert("libcrypto", text);
}
