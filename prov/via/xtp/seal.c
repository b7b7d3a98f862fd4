/* SPDX-License-Identifier: BSD-2-Clause */
/* Key derivation and encryption. */
#include "xtp/seal.h"

#include <stdlib.h>
#include <via/gcm.h>
#include <via/hmac.h>
#include <via/libcrypto.h>

#include "xtp/xtp.h"

_Static_assert((int)XTP_TAG_SIZE == VIA_GCM_TAG_SIZE, "a frame carries the whole tag");

enum purpose { FOR_CIPHER = 1, FOR_HELLO };

static bool derive(const struct via_key *key, enum purpose purpose, uint64_t nonce, uint64_t salt,
		   uint8_t derived[32])
{
	const uint64_t words[] = { XTP_VERSION, purpose, nonce, salt };

	return via_hmac(key->bytes, key->size, words, sizeof(words), derived);
}

void via_xtp_start_ciphers(void)
{
	via_gcm_chosen(NULL);
}

/*
 * The spare key serves late frames of the last epoch, and those that claim another. It becomes the
 * current one only with a true frame, so a forged number costs one derivation and changes nothing.
 */
struct xtp_cipher {
	const struct via_gcm *gcm;
	struct epoch_key {
		void *expanded;
		uint64_t epoch; /* UINT64_MAX: none */
	} current, spare;
	uint8_t secret[32];
};

static bool set_epoch(const struct xtp_cipher *cipher, struct epoch_key *key, uint64_t epoch)
{
	uint8_t derived[32];

	cipher->gcm->free_key(key->expanded);
	key->expanded = NULL;
	if (via_hmac(cipher->secret, sizeof(cipher->secret), &epoch, sizeof(epoch), derived))
		key->expanded = cipher->gcm->new_key(derived);
	explicit_bzero(derived, sizeof(derived));
	key->epoch = key->expanded ? epoch : UINT64_MAX;
	return key->expanded;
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
	*cipher = (struct xtp_cipher){ .gcm = via_gcm_chosen(NULL), .spare.epoch = UINT64_MAX };
	if (derive(key, FOR_CIPHER, sender_nonce, salt, cipher->secret) &&
	    set_epoch(cipher, &cipher->current, 0))
		return true;
	via_libcrypto_alert("AES-GCM");
	xtp_seal_clear(seal);
	return false;
}

void xtp_seal_clear(struct xtp_seal *seal)
{
	if (!seal->cipher)
		return;
	seal->cipher->gcm->free_key(seal->cipher->current.expanded);
	seal->cipher->gcm->free_key(seal->cipher->spare.expanded);
	explicit_bzero(seal->cipher, sizeof(*seal->cipher));
	free(seal->cipher);
	seal->cipher = NULL;
}

/* NULL if the cipher fails. */
static struct epoch_key *key_for(struct xtp_cipher *cipher, uint64_t number)
{
	uint64_t epoch = number / XTP_FRAMES_PER_KEY;
	struct epoch_key *key = epoch == cipher->current.epoch ? &cipher->current : &cipher->spare;

	return key->epoch == epoch || set_epoch(cipher, key, epoch) ? key : NULL;
}

/*
 * Called once `key` has sealed or authenticated a frame, so a forged frame cannot change the epoch.
 */
static void advance_epoch(struct xtp_cipher *cipher, const struct epoch_key *key)
{
	struct epoch_key old = cipher->current;

	if (key->epoch > old.epoch) {
		cipher->current = cipher->spare;
		cipher->spare = old;
	}
}

bool xtp_seal_encrypt(struct xtp_seal *seal, uint64_t number, uint8_t *frame, size_t header_size,
		      const uint8_t *plain, size_t body_size)
{
	uint8_t *tag = frame + header_size, *body = tag + XTP_TAG_SIZE;
	struct via_gcm_message message = { .header = frame,
					   .header_size = header_size,
					   .from = plain ? plain : body,
					   .to = body,
					   .size = body_size };
	struct epoch_key *key = key_for(seal->cipher, number);

	via_store64(message.nonce, number);
	if (!key || !seal->cipher->gcm->encrypt(key->expanded, &message, tag))
		return false;
	advance_epoch(seal->cipher, key);
	return true;
}

bool xtp_seal_decrypt(struct xtp_seal *seal, uint64_t number, const uint8_t *header,
		      size_t header_size, const uint8_t *tag, size_t body_size, uint8_t *body)
{
	struct via_gcm_message message = { .header = header,
					   .header_size = header_size,
					   .from = tag + XTP_TAG_SIZE,
					   .to = body,
					   .size = body_size };
	struct epoch_key *key = key_for(seal->cipher, number);

	via_store64(message.nonce, number);
	if (!key || !seal->cipher->gcm->decrypt(key->expanded, &message, tag)) {
		explicit_bzero(body, body_size);
		return false;
	}
	advance_epoch(seal->cipher, key);
	return true;
}

uint64_t xtp_seal_hello_proof(const struct via_key *key, uint64_t nonce, uint64_t salt)
{
	uint8_t derived[32];

	return key->size && derive(key, FOR_HELLO, nonce, salt, derived) ? via_load64(derived) : 0;
}
