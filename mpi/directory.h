/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which ranks on other hosts have the library. Those that have it publish a name by
 * MPI_Publish_name. The launcher answers a lookup, so a rank without the library takes no part.
 * Only one thread at a time may call these.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A key is seen only by ranks of our MPI_COMM_WORLD that have given the same terms. */
void directory_init(uint64_t terms);
/*
 * Whether this rank can use the directory unnoticed by the program. The first answer is final,
 * since other ranks rely on one that has published.
 */
bool directory_is_usable(void);
/* The key stays until the launcher ends. It may be published more than once. */
void directory_publish(uint64_t key);
bool directory_has(uint64_t key);
