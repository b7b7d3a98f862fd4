/* SPDX-License-Identifier: BSD-2-Clause */
/* Key derivation, encryption and the keyed hash. */
#include "xtp/seal.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "xtp/xtp.h"

enum purpose { FOR_CIPHER = 1, FOR_PROOF, FOR_HELLO };

static bool derive(const struct via_key *key, enum purpose purpose, uint64_t nonce, uint64_t salt,
		   uint8_t derived[32])
{
	const uint64_t words[] = { XTP_VERSION, purpose, nonce, salt };

	return HMAC(EVP_sha256(), key->bytes, (int)key->size, (const uint8_t *)words, sizeof(words),
		    derived, NULL);
}

void via_xtp_start_ciphers(void)
{
	OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL);
}

bool xtp_seal_init(struct xtp_seal *seal, const struct via_key *key, uint64_t sender_nonce,
		   uint64_t salt)
{
	uint8_t derived[32];
	bool ready;

	*seal = (struct xtp_seal){ .crc_seed = via_hash(sender_nonce ^ via_hash(salt)) };
	if (!key->size)
		return true;
	seal->cipher = EVP_CIPHER_CTX_new();
	ready = seal->cipher && derive(key, FOR_CIPHER, sender_nonce, salt, derived) &&
		EVP_EncryptInit_ex(seal->cipher, EVP_aes_128_gcm(), NULL, derived, NULL);
	explicit_bzero(derived, sizeof(derived));
	if (!ready)
		xtp_seal_clear(seal);
	return ready;
}

void xtp_seal_clear(struct xtp_seal *seal)
{
	if (seal->cipher)
		EVP_CIPHER_CTX_free(seal->cipher);
	seal->cipher = NULL;
}

static bool begin(struct xtp_seal *seal, bool encrypt, uint64_t number, const uint8_t *header,
		  size_t header_size)
{
	uint8_t buffer[12] = { 0 };
	int length;

	via_store64(buffer, number);
	return EVP_CipherInit_ex(seal->cipher, NULL, NULL, NULL, buffer, encrypt) &&
	       EVP_CipherUpdate(seal->cipher, NULL, &length, header, (int)header_size);
}

bool xtp_seal_encrypt(struct xtp_seal *seal, uint64_t number, uint8_t *frame, size_t header_size,
		      const uint8_t *plain, size_t body_size)
{
	uint8_t *tag = frame + header_size, *body = tag + XTP_TAG_SIZE;
	int length;

	return begin(seal, true, number, frame, header_size) &&
	       EVP_CipherUpdate(seal->cipher, body, &length, plain ? plain : body,
				(int)body_size) &&
	       EVP_CipherFinal_ex(seal->cipher, tag, &length) &&
	       EVP_CIPHER_CTX_ctrl(seal->cipher, EVP_CTRL_GCM_GET_TAG, XTP_TAG_SIZE, tag);
}

bool xtp_seal_decrypt(struct xtp_seal *seal, uint64_t number, const uint8_t *header,
		      size_t header_size, const uint8_t *tag, size_t body_size, uint8_t *body)
{
	int length;

	return begin(seal, false, number, header, header_size) &&
	       EVP_CipherUpdate(seal->cipher, body, &length, tag + XTP_TAG_SIZE, (int)body_size) &&
	       EVP_CIPHER_CTX_ctrl(seal->cipher, EVP_CTRL_GCM_SET_TAG, XTP_TAG_SIZE, (void *)tag) &&
	       EVP_CipherFinal_ex(seal->cipher, body, &length) > 0;
}

uint64_t xtp_seal_proof(const struct via_key *key, uint64_t nonce)
{
	uint8_t derived[32];

	return key->size && derive(key, FOR_PROOF, nonce, 0, derived) ? via_load64(derived) : 0;
}

uint64_t xtp_seal_hello_proof(const struct via_key *key, uint64_t nonce, uint64_t salt)
{
	uint8_t derived[32];

	return key->size && derive(key, FOR_HELLO, nonce, salt, derived) ? via_load64(derived) : 0;
}

static uint64_t rotate(uint64_t value, unsigned bits)
{
	return value << bits | value >> (64 - bits);
}

static void stir(uint64_t v[4], unsigned rounds)
{
	while (rounds--) {
		v[0] += v[1];
		v[2] += v[3];
		v[1] = rotate(v[1], 13) ^ v[0];
		v[3] = rotate(v[3], 16) ^ v[2];
		v[0] = rotate(v[0], 32) + v[3];
		v[2] += v[1];
		v[1] = rotate(v[1], 17) ^ v[2];
		v[3] = rotate(v[3], 21) ^ v[0];
		v[2] = rotate(v[2], 32);
	}
}

uint64_t xtp_keyed_hash(const uint64_t secret[2], const uint64_t *words, size_t count)
{
	uint64_t v[4] = { secret[0] ^ UINT64_C(0x736f6d6570736575),
			  secret[1] ^ UINT64_C(0x646f72616e646f6d),
			  secret[0] ^ UINT64_C(0x6c7967656e657261),
			  secret[1] ^ UINT64_C(0x7465646279746573) };

	for (size_t i = 0; i <= count; i++) {
		uint64_t word = i < count ? words[i] : (uint64_t)count * 8 << 56;

		v[3] ^= word;
		stir(v, 2);
		v[0] ^= word;
	}
	v[2] ^= 0xff;
	stir(v, 4);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}
