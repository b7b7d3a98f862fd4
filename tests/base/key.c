/* SPDX-License-Identifier: BSD-2-Clause */
/* The expected keys come from Python's hashlib and hmac. Every host must derive the same. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <via/settings.h>

#define RANDOM "b7c1f09e5a3d48e2a6f4c8d01e9b7a35"

static struct via_key key_of(const char *text)
{
	struct via_key key;

	cr_assert(!via_key_from_text(&key, text, strlen(text)));
	return key;
}

static bool equals(const struct via_key *key, const char *text)
{
	return key->size == strlen(text) && !memcmp(key->bytes, text, key->size);
}

Test(key, a_password_is_stretched_and_a_random_key_is_not)
{
	struct via_key key = key_of(RANDOM), none = { 0 };

	cr_assert(!via_key_stretch(&key) && equals(&key, RANDOM));
	cr_assert(!via_key_stretch(&none) && !none.size);
	for (unsigned i = 0; i < 2; i++) {
		key = key_of("c0ffee");
		cr_assert(!via_key_stretch(&key));
		cr_assert(equals(
			&key, "f211c72bbdab44de5869c0fb54be4ee331ac82282646f7fcc820a0faaf52d0de"));
	}
}

Test(key, a_nonce_gives_the_job_its_own)
{
	struct via_key key = key_of(" " RANDOM "\r\n");

	cr_assert(!via_key_mix(&key, "nonce"));
	cr_assert(equals(&key, "221460844e16346a800b8e28f214d0aff674477889e807dea14a22aa073d9c51"));
}

Test(key, a_nonce_needs_a_private_file)
{
	int fd = memfd_create("key", 0);
	char reason[VIA_REASON_MAX], path[32];
	struct via_settings settings;

	setenv("FI_VIA_JOB_NONCE", "nonce", 1);
	cr_assert(via_settings_load(&settings, reason) && strstr(reason, "no key"));
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	setenv("FI_VIA_JOB_KEY_FILE", path, 1);
	cr_assert(dprintf(fd, RANDOM "\n") > 0 && !fchmod(fd, 0600));
	cr_assert(!via_settings_load(&settings, reason) && equals(&settings.job_key, RANDOM));
	cr_assert(!fchmod(fd, 0640));
	cr_assert(via_settings_load(&settings, reason) && strstr(reason, "chmod 600"));
	unsetenv("FI_VIA_JOB_NONCE");
	cr_assert(!via_settings_load(&settings, reason));
	close(fd);
}
