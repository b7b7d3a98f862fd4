/* SPDX-License-Identifier: BSD-2-Clause */
/* The one call of libcrypto's HMAC. */
#include <via/hmac.h>
#include <via/libcrypto.h>
#include <via/vectors.h>

bool via_hmac(const void *key, size_t key_size, const void *text, size_t size,
	      uint8_t digest[VIA_HMAC_SIZE])
{
	bool done;

	if (!via_libcrypto_require())
		return false;
	done = via_libcrypto.HMAC(via_libcrypto.EVP_sha256(), key, (int)key_size, text, size,
				  digest, NULL);
	via_vectors_clear();
	if (!done)
		via_libcrypto_alert("HMAC-SHA256");
	return done;
}
