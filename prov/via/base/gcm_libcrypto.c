/* SPDX-License-Identifier: BSD-2-Clause */
/* AES-128-GCM by OpenSSL's libcrypto. A key is a cipher context. */
#include <via/gcm.h>
#include <via/libcrypto.h>
#include <via/vectors.h>

static const char *version(void)
{
	return via_libcrypto.OpenSSL_version(OPENSSL_VERSION);
}

static void free_key(void *key)
{
	via_libcrypto.EVP_CIPHER_CTX_free(key);
}

static void *new_key(const uint8_t bytes[VIA_GCM_KEY_SIZE])
{
	EVP_CIPHER_CTX *key = via_libcrypto.EVP_CIPHER_CTX_new();
	bool ready = key && via_libcrypto.EVP_EncryptInit_ex(key, via_libcrypto.EVP_aes_128_gcm(),
							     NULL, bytes, NULL);

	via_vectors_clear();
	if (ready)
		return key;
	free_key(key);
	return NULL;
}

static bool transform(void *key, const struct via_gcm_message *message, bool encrypts)
{
	int length;

	return via_libcrypto.EVP_CipherInit_ex(key, NULL, NULL, NULL, message->nonce, encrypts) &&
	       via_libcrypto.EVP_CipherUpdate(key, NULL, &length, message->header,
					      (int)message->header_size) &&
	       via_libcrypto.EVP_CipherUpdate(key, message->to, &length, message->from,
					      (int)message->size);
}

static bool encrypt_message(void *key, const struct via_gcm_message *message, uint8_t *tag)
{
	int length;
	bool done = transform(key, message, true) &&
		    via_libcrypto.EVP_CipherFinal_ex(key, message->to, &length) > 0 &&
		    via_libcrypto.EVP_CIPHER_CTX_ctrl(key, EVP_CTRL_GCM_GET_TAG, VIA_GCM_TAG_SIZE,
						      tag) > 0;

	via_vectors_clear();
	return done;
}

static bool decrypt_message(void *key, const struct via_gcm_message *message, const uint8_t *tag)
{
	int length;
	bool done = transform(key, message, false) &&
		    via_libcrypto.EVP_CIPHER_CTX_ctrl(key, EVP_CTRL_GCM_SET_TAG, VIA_GCM_TAG_SIZE,
						      (void *)tag) > 0 &&
		    via_libcrypto.EVP_CipherFinal_ex(key, message->to, &length) > 0;

	via_vectors_clear();
	return done;
}

const struct via_gcm *via_gcm_libcrypto(void)
{
	static const struct via_gcm gcm = { version, new_key, free_key, encrypt_message,
					    decrypt_message };

	return via_libcrypto_load() ? NULL : &gcm;
}
