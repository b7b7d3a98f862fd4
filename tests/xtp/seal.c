/* SPDX-License-Identifier: BSD-2-Clause */
/* The renewal of a circuit's keys. */
#include "xtp/seal.h"

#include <criterion/criterion.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

enum { HEADER = 8, BODY = 8, FRAME = HEADER + XTP_TAG_SIZE + BODY };

static const struct via_key key = { .size = 3, .bytes = "key" };

static bool opens(struct xtp_seal *seal, uint64_t number, const uint8_t *frame)
{
	uint8_t body[BODY];

	return xtp_seal_decrypt(seal, number, frame, HEADER, frame + HEADER, BODY, body) &&
	       !via_load64(body);
}

Test(seal, frames_open_in_any_order_round_a_new_key_and_amid_forgeries)
{
	static const unsigned order[] = { 2, 0, 3, 1 };
	struct xtp_seal sealer, opener;

	cr_assert(xtp_seal_init(&sealer, &key, 1, 2) && xtp_seal_init(&opener, &key, 1, 2));
	for (uint64_t epoch = 1; epoch < 4; epoch++) {
		uint64_t first = epoch * XTP_FRAMES_PER_KEY - 2;
		uint8_t frames[4][FRAME] = { 0 };

		for (unsigned i = 0; i < 4; i++)
			cr_assert(xtp_seal_encrypt(&sealer, first + i, frames[i], HEADER, NULL,
						   BODY));
		for (unsigned i = 0; i < 4; i++) {
			cr_assert(!opens(&opener, UINT64_MAX >> i, frames[i]));
			cr_assert(opens(&opener, first + order[i], frames[order[i]]));
		}
	}
	xtp_seal_clear(&sealer);
	xtp_seal_clear(&opener);
}

Test(seal, each_epoch_has_its_own_key)
{
	const uint64_t words[] = { XTP_VERSION, 1, 1, 2 };
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	uint8_t secret[32], derived[32];
	struct xtp_seal sealer;

	cr_assert(xtp_seal_init(&sealer, &key, 1, 2));
	HMAC(EVP_sha256(), key.bytes, 3, (const uint8_t *)words, sizeof(words), secret, NULL);
	for (uint64_t epoch = 0; epoch < 3; epoch++) {
		uint8_t frame[FRAME] = { 0 }, nonce[12] = { 0 }, body[BODY] = { 0 };
		int length;

		via_store64(nonce, epoch * XTP_FRAMES_PER_KEY);
		HMAC(EVP_sha256(), secret, 32, (const uint8_t *)&epoch, sizeof(epoch), derived,
		     NULL);
		EVP_EncryptInit_ex(context, EVP_aes_128_gcm(), NULL, derived, nonce);
		EVP_EncryptUpdate(context, body, &length, body, BODY);
		cr_assert(xtp_seal_encrypt(&sealer, via_load64(nonce), frame, HEADER, NULL, BODY));
		cr_assert_arr_eq(frame + FRAME - BODY, body, BODY);
	}
	EVP_CIPHER_CTX_free(context);
	xtp_seal_clear(&sealer);
}

Test(seal, a_changed_frame_leaves_no_plaintext_behind)
{
	static const uint8_t zeros[BODY];
	struct xtp_seal seal;

	cr_assert(xtp_seal_init(&seal, &key, 1, 2));
	for (unsigned i = 0; i < 2 * FRAME; i++) {
		uint8_t frame[FRAME] = { 0 }, apart[BODY];
		uint8_t *body = i < FRAME ? apart : frame + FRAME - BODY;

		cr_assert(xtp_seal_encrypt(&seal, i, frame, HEADER, (uint8_t *)"a secret", BODY));
		frame[i % FRAME] ^= 1;
		cr_assert(!xtp_seal_decrypt(&seal, i, frame, HEADER, frame + HEADER, BODY, body));
		cr_assert_arr_eq(body, zeros, BODY);
	}
	xtp_seal_clear(&seal);
}
