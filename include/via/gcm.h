/* SPDX-License-Identifier: BSD-2-Clause */
/* AES-128-GCM, from either of two libraries. Both give the same bytes, so peers need not agree. */
#pragma once

#include <via/base.h>

enum { VIA_GCM_KEY_SIZE = 16, VIA_GCM_NONCE_SIZE = 12, VIA_GCM_TAG_SIZE = 16 };

struct via_gcm_message {
	uint8_t nonce[VIA_GCM_NONCE_SIZE];
	const uint8_t *header; /* authenticated, and not hidden */
	size_t header_size;
	const uint8_t *from;
	uint8_t *to; /* equal to `from`, or not overlapping it */
	size_t size;
};

/* Every call leaves the vector registers clean. One thread at a time may use a key. */
struct via_gcm {
	const char *(*version)(void);
	/* Returns an expanded key of 1 to 2 KiB, or NULL. */
	void *(*new_key)(const uint8_t bytes[VIA_GCM_KEY_SIZE]);
	/* Wipes the key, which may be NULL. */
	void (*free_key)(void *key);
	bool (*encrypt)(void *key, const struct via_gcm_message *message, uint8_t *tag);
	/* After a failure, `to` holds unchecked bytes, which the caller must wipe. */
	bool (*decrypt)(void *key, const struct via_gcm_message *message, const uint8_t *tag);
};

/* Returns NULL if this host lacks libcrypto. */
const struct via_gcm *via_gcm_libcrypto(void);
/* Loads intel-ipsec-mb. Returns NULL if this build, this host or this CPU lacks it. */
const struct via_gcm *via_gcm_ipsec_mb(void);

enum via_gcm_reason {
	VIA_GCM_FIPS,
	VIA_GCM_LIBCRYPTO_IS_FAST,
	VIA_GCM_IPSEC_MB_IS_FASTER,
	VIA_GCM_NO_IPSEC_MB,
};

/*
 * The library that this process uses, or NULL without libcrypto. The first call starts it. `reason`
 * may be NULL.
 */
const struct via_gcm *via_gcm_chosen(enum via_gcm_reason *reason);
