/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Showing a local peer that we have its key, by HMAC-SHA256. A hello's proof holds only for that
 * hello and its addressee. Since a hello could be replayed, each side also gives a receipt for the
 * other's ring, whose name is a random token and an offset that is never used again.
 */
#include <via/hmac.h>

#include "shm_ext/endpoint.h"

/*
 * The signed texts of a hello, a receipt and the network's proofs all differ in size, so one
 * signature cannot pass for another.
 */
static bool sign(const struct via_key *key, const void *text, size_t size, uint64_t *signature)
{
	uint8_t digest[VIA_HMAC_SIZE] = { 0 };
	bool done = !key || !key->size || via_hmac(key->bytes, key->size, text, size, digest);

	*signature = via_load64(digest);
	return done;
}

bool via_proof_of_hello(const struct via_shm *shm, const struct via_shm_hello *hello,
			const char *addressee, uint64_t *proof)
{
	char text[offsetof(struct via_shm_hello, proof) + VIA_SHM_NAME_MAX] = { 0 };

	memcpy(text, hello, offsetof(struct via_shm_hello, proof));
	memcpy(text + offsetof(struct via_shm_hello, proof), addressee,
	       strnlen(addressee, VIA_SHM_NAME_MAX));
	return sign(shm->key, text, sizeof(text), proof);
}

bool via_proof_of_receipt(const struct via_shm *shm, uint64_t process, uint64_t ring,
			  uint64_t *receipt)
{
	const uint64_t text[] = { VIA_SHM_MAGIC, process, ring };
	bool done = sign(shm->key, text, sizeof(text), receipt);

	*receipt |= VIA_RING_MAPPED;
	return done;
}
