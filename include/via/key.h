/* SPDX-License-Identifier: BSD-2-Clause */
/* The job key: how it is read, and how the key that protects frames is made from it. */
#pragma once

#include <via/base.h>

enum { VIA_KEY_MAX = 256 };

struct via_key {
	size_t size; /* 0: none */
	uint8_t bytes[VIA_KEY_MAX];
};

/*
 * key_file.c, which the via command shares. Both drop white space around the key, and return NULL,
 * or what is wrong and what to do about it. A private file is ours, and closed to everybody else.
 */
const char *via_key_from_text(struct via_key *key, const char *text, size_t size);
const char *via_key_from_file(struct via_key *key, const char *path, bool must_be_private);

/*
 * key.c. Both replace the key, and return 0, or -ENOPKG if libcrypto is missing or fails.
 * Stretching makes a password slow to guess, and leaves a random key as it is. Mixing gives each
 * nonce its own key.
 */
int via_key_stretch(struct via_key *key);
int via_key_mix(struct via_key *key, const char *nonce);
