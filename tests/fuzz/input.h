/* SPDX-License-Identifier: BSD-2-Clause */
/* A fuzzer's bytes, taken a few at a time. Past their end there are zeroes. */
#pragma once

#include <via/base.h>

struct input {
	const uint8_t *bytes;
	size_t left;
};

static inline size_t take_bytes(struct input *input, void *to, size_t size)
{
	size_t taken = via_min(size, input->left);

	memset(to, 0, size);
	via_copy(to, input->bytes, taken);
	input->bytes += taken;
	input->left -= taken;
	return taken;
}

static inline uint64_t take(struct input *input, size_t size)
{
	uint64_t value = 0;

	take_bytes(input, &value, size);
	return value;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
