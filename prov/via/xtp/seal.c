/* SPDX-License-Identifier: BSD-2-Clause */
/* Key derivation and encryption. */
#include "xtp/seal.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <via/hmac.h>
#include <via/vectors.h>

#include "xtp/xtp.h"

enum purpose { FOR_CIPHER = 1, FOR_HELLO };

static bool derive(const struct via_key *key, enum purpose purpose, uint64_t nonce, uint64_t salt,
		   uint8_t derived[32])
{
	const uint64_t words[] = { XTP_VERSION, purpose, nonce, salt };

	return via_hmac(key->bytes, key->size, words, sizeof(words), derived);
}

void via_xtp_start_ciphers(void)
{
	OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL);
}

/*
 * The spare key serves late frames of the last epoch, and those that claim another. It becomes the
 * current one only with a true frame, so a forged number costs one derivation and changes nothing.
 */
struct xtp_cipher {
	struct epoch_key {
		EVP_CIPHER_CTX *context;
		uint64_t epoch; /* UINT64_MAX: none */
	} current, spare;
	uint8_t secret[32];
};

static bool set_epoch(const struct xtp_cipher *cipher, struct epoch_key *key, uint64_t epoch)
{
	uint8_t derived[32];
	bool ready;

	if (!key->context)
		key->context = EVP_CIPHER_CTX_new();
	ready = key->context &&
		via_hmac(cipher->secret, sizeof(cipher->secret), &epoch, sizeof(epoch), derived) &&
		EVP_EncryptInit_ex(key->context, EVP_aes_128_gcm(), NULL, derived, NULL);
	via_vectors_clear();
	explicit_bzero(derived, sizeof(derived));
	key->epoch = ready ? epoch : UINT64_MAX;
	return ready;
}

bool xtp_seal_init(struct xtp_seal *seal, const struct via_key *key, uint64_t sender_nonce,
		   uint64_t salt)
{
	uint64_t secret = via_hash(sender_nonce ^ via_hash(salt));
	struct xtp_cipher *cipher;

	*seal = (struct xtp_seal){ .crc_seed = (uint32_t)secret, .verification = secret >> 32 };
	if (!key->size)
		return true;
	cipher = seal->cipher = malloc(sizeof(*cipher));
	if (!cipher)
		return false;
	*cipher = (struct xtp_cipher){ .spare.epoch = UINT64_MAX };
	if (derive(key, FOR_CIPHER, sender_nonce, salt, cipher->secret) &&
	    set_epoch(cipher, &cipher->current, 0))
		return true;
	via_crypto_alert("AES-GCM");
	xtp_seal_clear(seal);
	return false;
}

void xtp_seal_clear(struct xtp_seal *seal)
{
	if (!seal->cipher)
		return;
	EVP_CIPHER_CTX_free(seal->cipher->current.context);
	EVP_CIPHER_CTX_free(seal->cipher->spare.context);
	explicit_bzero(seal->cipher, sizeof(*seal->cipher));
	free(seal->cipher);
	seal->cipher = NULL;
}

/* NULL if the cipher fails. */
static EVP_CIPHER_CTX *begin(struct xtp_cipher *cipher, bool encrypt, uint64_t number,
			     const uint8_t *header, size_t header_size)
{
	uint64_t epoch = number / XTP_FRAMES_PER_KEY;
	struct epoch_key *key = epoch == cipher->current.epoch ? &cipher->current : &cipher->spare;
	uint8_t buffer[12] = { 0 };
	int length;

	via_store64(buffer, number);
	if ((key->epoch != epoch && !set_epoch(cipher, key, epoch)) ||
	    !EVP_CipherInit_ex(key->context, NULL, NULL, NULL, buffer, encrypt) ||
	    !EVP_CipherUpdate(key->context, NULL, &length, header, (int)header_size))
		return NULL;
	return key->context;
}

static bool finish(struct xtp_cipher *cipher, EVP_CIPHER_CTX *context, uint8_t *end)
{
	struct epoch_key old = cipher->current;
	int length;

	if (EVP_CipherFinal_ex(context, end, &length) <= 0)
		return false;
	if (context != old.context && cipher->spare.epoch > old.epoch) {
		cipher->current = cipher->spare;
		cipher->spare = old;
	}
	return true;
}

bool xtp_seal_encrypt(struct xtp_seal *seal, uint64_t number, uint8_t *frame, size_t header_size,
		      const uint8_t *plain, size_t body_size)
{
	EVP_CIPHER_CTX *context = begin(seal->cipher, true, number, frame, header_size);
	uint8_t *tag = frame + header_size, *body = tag + XTP_TAG_SIZE;
	int length;
	bool done =
		context &&
		EVP_CipherUpdate(context, body, &length, plain ? plain : body, (int)body_size) &&
		finish(seal->cipher, context, tag) &&
		EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, XTP_TAG_SIZE, tag);

	via_vectors_clear();
	return done;
}

bool xtp_seal_decrypt(struct xtp_seal *seal, uint64_t number, const uint8_t *header,
		      size_t header_size, const uint8_t *tag, size_t body_size, uint8_t *body)
{
	EVP_CIPHER_CTX *context = begin(seal->cipher, false, number, header, header_size);
	int length;
	bool done = context &&
		    EVP_CipherUpdate(context, body, &length, tag + XTP_TAG_SIZE, (int)body_size) &&
		    EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_SET_TAG, XTP_TAG_SIZE, (void *)tag) &&
		    finish(seal->cipher, context, body);

	via_vectors_clear();
	return done;
}

uint64_t xtp_seal_hello_proof(const struct via_key *key, uint64_t nonce, uint64_t salt)
{
	uint8_t derived[32];

	return key->size && derive(key, FOR_HELLO, nonce, salt, derived) ? via_load64(derived) : 0;
}
