/* SPDX-License-Identifier: BSD-2-Clause */
/* Derives a job's key from the user's secret. */
#include <ctype.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <via/hmac.h>
#include <via/key.h>
#include <via/libcrypto.h>
#include <via/vectors.h>

enum {
	RANDOM_DIGITS_MIN = 32, /* 128 bits, as many as the cipher's key has */
	ITERATIONS = 600000,	/* what OWASP recommends for PBKDF2 with SHA-256 */
};

/*
 * Whether a key is random enough to need no stretching. No test can prove that, but people do not
 * choose long hexadecimal numbers as passwords.
 */
static bool looks_random(const struct via_key *key)
{
	for (size_t i = 0; i < key->size; i++)
		if (!isxdigit(key->bytes[i]))
			return false;
	return key->size >= RANDOM_DIGITS_MIN;
}

/* Makes a key that looks random, and so is not stretched again. Wipes the digest. */
static void take_digest(struct via_key *key, uint8_t digest[VIA_HMAC_SIZE])
{
	*key = (struct via_key){ 0 };
	for (size_t i = 0; i < VIA_HMAC_SIZE; i++)
		key->size += snprintf((char *)key->bytes + key->size, 3, "%02x", digest[i]);
	explicit_bzero(digest, VIA_HMAC_SIZE);
}

/* The salt is fixed, since the password may be all that two processes have in common. */
static bool run_pbkdf2(const struct via_key *password, struct via_key *stretched)
{
	static const unsigned char salt[] = "libfabric via job key";
	uint8_t digest[VIA_HMAC_SIZE];
	bool done = via_libcrypto.PKCS5_PBKDF2_HMAC(
		(const char *)password->bytes, (int)password->size, salt, sizeof(salt) - 1,
		ITERATIONS, via_libcrypto.EVP_sha256(), sizeof(digest), digest);

	via_vectors_clear();
	if (done)
		take_digest(stretched, digest);
	else
		via_libcrypto_alert("PBKDF2");
	return done;
}

/*
 * Whoever has seen a frame can try passwords offline, so each try must be slow. The last result is
 * kept for the process's further endpoints.
 */
int via_key_stretch(struct via_key *key)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static struct via_key password, stretched;
	bool done;

	if (!key->size)
		return 0;
	if (!via_libcrypto_require())
		return -ENOPKG;
	if (looks_random(key))
		return 0;
	pthread_mutex_lock(&lock);
	done = (password.size == key->size && !memcmp(password.bytes, key->bytes, key->size)) ||
	       run_pbkdf2(key, &stretched);
	if (done) {
		password = *key;
		*key = stretched;
	}
	pthread_mutex_unlock(&lock);
	return done ? 0 : -ENOPKG;
}

int via_key_mix(struct via_key *key, const char *nonce)
{
	uint8_t digest[VIA_HMAC_SIZE];

	if (via_key_stretch(key) || !via_hmac(key->bytes, key->size, nonce, strlen(nonce), digest))
		return -ENOPKG;
	take_digest(key, digest);
	return 0;
}
