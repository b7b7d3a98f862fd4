/* SPDX-License-Identifier: BSD-2-Clause */
/* The one call of libcrypto's HMAC, and what the user is told if libcrypto fails. */
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <stdio.h>
#include <via/hmac.h>
#include <via/log.h>
#include <via/vectors.h>

void via_crypto_alert(const char *algorithm)
{
	const char *reason = ERR_reason_error_string(ERR_peek_error());
	char text[256];

	snprintf(text, sizeof(text),
		 "libcrypto refuses %s (%s); check OPENSSL_CONF and openssl.cnf, which may ask for "
		 "a FIPS module that is not installed",
		 algorithm, reason ? reason : "no reason given");
	via_alert("libcrypto", text);
}

bool via_hmac(const void *key, size_t key_size, const void *text, size_t size,
	      uint8_t digest[VIA_HMAC_SIZE])
{
	bool done = HMAC(EVP_sha256(), key, (int)key_size, text, size, digest, NULL);

	via_vectors_clear();
	if (!done)
		via_crypto_alert("HMAC-SHA256");
	return done;
}
