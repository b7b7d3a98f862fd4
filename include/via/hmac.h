/* SPDX-License-Identifier: BSD-2-Clause */
/* HMAC-SHA256, from which via derives keys and by which it proves that it has one. */
#pragma once

#include <via/base.h>

enum { VIA_HMAC_SIZE = 32 };

/* Returns false if libcrypto is missing or fails. */
bool via_hmac(const void *key, size_t key_size, const void *text, size_t size,
	      uint8_t digest[VIA_HMAC_SIZE]);
