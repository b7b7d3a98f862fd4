/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies that bypass the cache. An ordinary store first takes its line back from the core that read
 * it last, which is several times slower than memory if the two cores share no cache.
 */
#pragma once

#include <sys/uio.h>
#include <via/base.h>

/*
 * `to` starts a cache line. Returns the length. A later release store publishes the bytes, as if
 * they had been copied by memcpy; on CPUs other than x86, they are.
 */
size_t via_gather_uncached(void *to, const struct iovec *pieces, size_t count);
