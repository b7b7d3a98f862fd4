/* SPDX-License-Identifier: BSD-2-Clause */
/* Finds via's own files from where this program lies, since an installation may have been moved. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#define PROVIDER_FILE "libvia-fi.so"

void own_path(char path[PATH_MAX]);
/* The program that has the commands which load libfabric. */
void find_measurer(char path[PATH_MAX]);
/* One of the libraries that `via run` preloads. Returns false if there is none. */
bool find_preload(const char *file, char path[PATH_MAX]);
/*
 * Puts the provider's folder first in FI_PROVIDER_PATH, where Intel MPI's libfabric needs it. A
 * provider that the variable names already wins over our own. Returns false if there is none.
 */
bool put_provider_first(void);
