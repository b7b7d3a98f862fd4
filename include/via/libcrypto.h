/* SPDX-License-Identifier: BSD-2-Clause */
/* OpenSSL's libcrypto, which only a process that has a key loads. */
#pragma once

#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <via/library.h>

/* These have had the same prototypes since OpenSSL 1.1.1. */
/* clang-format off */
#define VIA_LIBCRYPTO_FUNCTIONS(X) \
	X(OPENSSL_init_crypto) X(OpenSSL_version) X(OpenSSL_version_num) X(ERR_peek_error) \
	X(ERR_reason_error_string) X(CRYPTO_memcmp) X(HMAC) X(PKCS5_PBKDF2_HMAC) X(EVP_sha256) \
	X(EVP_aes_128_gcm) X(EVP_CIPHER_CTX_new) X(EVP_CIPHER_CTX_free) X(EVP_CIPHER_CTX_ctrl) \
	X(EVP_EncryptInit_ex) X(EVP_CipherInit_ex) X(EVP_CipherUpdate) X(EVP_CipherFinal_ex)
/* clang-format on */

/* Usable once via_libcrypto_load has succeeded. */
extern struct via_libcrypto {
	VIA_LIBCRYPTO_FUNCTIONS(VIA_LIBRARY_POINTER)
} via_libcrypto;

/* The first call loads the library. Returns NULL, or the loader's reason for failing. */
const char *via_libcrypto_load(void);
/* The same, but it returns whether that worked, and if not tells the user, once. */
bool via_libcrypto_require(void);

/* These two need a loaded library. */
bool via_libcrypto_in_fips_mode(void);
/* Tells the user, once, that libcrypto has just refused an algorithm. */
void via_libcrypto_alert(const char *algorithm);
