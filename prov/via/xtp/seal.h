/* SPDX-License-Identifier: BSD-2-Clause */
/* What protects a frame: a CRC or, under a job key, AES-GCM. Each direction has its own seal. */
#pragma once

#include <via/crc.h>
#include <via/settings.h>
#include <via/ticket.h>

#include "xtp/wire.h"

/* At most 64 GiB pass under one key, of the 360 GiB that RFC 8446 allows AES-GCM. */
enum { XTP_FRAMES_PER_KEY = 1 << 20 };

struct xtp_seal {
	/* These tie a short frame to its circuit. Together they are too long to guess. */
	uint32_t crc_seed, verification;
	struct xtp_cipher *cipher; /* NULL without a job key */
};

/* The header is covered through the seed: its id picks the seal, and its number is mixed in. */
static inline uint32_t xtp_short_seed(const struct xtp_seal *seal, uint64_t number)
{
	return seal->crc_seed ^ (uint32_t)number * 0x9e3779b1;
}

/*
 * Derives a seal from the job key, the nonce and the salt. No pair of those two is ever used twice,
 * since the sender's nonce is fresh, and so no AES-GCM key is either.
 */
bool xtp_seal_init(struct xtp_seal *seal, const struct via_key *key, uint64_t sender_nonce,
		   uint64_t salt);
void xtp_seal_clear(struct xtp_seal *seal);

/*
 * Encrypts the body of `frame`, which is laid out as header, tag and body. The plaintext is read
 * from `plain` or, if that is NULL, from the frame's own body.
 */
bool xtp_seal_encrypt(struct xtp_seal *seal, uint64_t number, uint8_t *frame, size_t header_size,
		      const uint8_t *plain, size_t body_size);
/*
 * Decrypts into `body`, which may be the frame's own body. After a failure `body` holds zeros,
 * never unauthenticated bytes.
 */
bool xtp_seal_decrypt(struct xtp_seal *seal, uint64_t number, const uint8_t *header,
		      size_t header_size, const uint8_t *tag, size_t body_size, uint8_t *body);

/* Shows that the sender of a stream's hello has the job key. */
uint64_t xtp_seal_hello_proof(const struct via_key *key, uint64_t nonce, uint64_t salt);
