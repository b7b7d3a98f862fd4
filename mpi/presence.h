/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which ranks of this host have the library. The MPI cannot be asked: a rank without the library
 * would never answer, and would take the question for a message of the program's.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Ranks see each other only if they give the same terms. Returns false if none will see this one.
 */
bool presence_announce(int world_rank, uint64_t terms);
/* One thread at a time. */
bool presence_check(int world_rank);
/* Mixes the value of a variable of the environment, if it has one, into a hash. */
uint64_t hash_variable(uint64_t hash, const char *variable);
