/* SPDX-License-Identifier: BSD-2-Clause */
/* Which launcher a program is, for `via run` and `via doctor`. */
#pragma once

#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <string.h>

#define REMEDY_FOR_NO_OFI "use Open MPI, conda-forge's MPICH, or one built --with-device=ch4:ofi"

#define LIBRARY_FOLDERS "{lib,lib64,lib/release,lib/*-linux-gnu*}"
#define MPICH_LIBRARIES LIBRARY_FOLDERS "/{libmpich,libmpi}.so.{12,0}"

struct launcher {
	enum { UNKNOWN, HYDRA, INTEL, OPEN_MPI, SLURM } kind;
	long version; /* of Open MPI */
	bool lacks_ofi;
};

/* Runs the launcher with --version, which takes some of them a tenth of a second. */
struct launcher identify(const char *program);
/* By its files alone. This one answers `identify` at once. */
bool is_mpich_launcher(const char *program);

enum cuda_support {
	CUDA_UNKNOWN,
	CUDA_LACKING, /* it passes no device memory to libfabric */
	CUDA_BUILT_IN,
	CUDA_SWITCHED_OFF, /* by the user */
};

/* Of the MPI to which the launcher belongs. */
enum cuda_support identify_cuda(const char *program, const struct launcher *launcher);

/* What the command prints, or "". Its words end with NULL. */
void ask(const char *const *words, char *text, size_t size);

/* Finds an executable file in a list of folders such as PATH. */
bool find_in_folders(const char *folders, const char *name, char path[PATH_MAX]);
bool find_on_path(const char *name, char path[PATH_MAX]);
/* Files under the prefix of a program's installation. Only a success needs globfree. */
bool find_in_prefix(const char *program, const char *pattern, glob_t *found);

/* Whether the file itself links to some version of the library. */
bool needs_library(const char *path, const char *library);

static inline bool begins(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}
