/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Proves that we know an endpoint's ticket without revealing it, since a stranger may have taken
 * over the endpoint's port. via/address.h says what a ticket is.
 */
#pragma once

#include <via/base.h>

/* A proof for one purpose says nothing about the others. */
enum via_proof {
	VIA_PROOF_CALL,
	VIA_PROOF_ANSWER,
	VIA_PROOF_MASK, /* hides the caller's own ticket */
	VIA_PROOF_FOLDER,
};

/*
 * Returns a value that only a holder of `ticket` can compute. For ticket 0, which public endpoints
 * have, it returns 0.
 */
uint64_t via_ticket_proof(uint64_t ticket, enum via_proof purpose, uint64_t nonce);

/* SipHash-2-4 of whole words: proofs, nonces and cookies, without the cost of starting libcrypto.
 */
uint64_t via_keyed_hash(const uint64_t secret[2], const uint64_t *words, size_t count);
