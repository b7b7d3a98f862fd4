# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# What the tests that start MPI jobs share. Their first argument is the via command.
set -euo pipefail -o errtrace
shopt -s extglob
trap 'echo "failed at line $LINENO, called from ${BASH_LINENO[*]}" >&2; cat output errors >&2' ERR
via=$(realpath "$1")
sources=$(realpath "$(dirname "$0")/../mpi")
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"
touch output errors
unset "${!I_MPI_@}"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 MPICH_CC=gcc OMPI_CC=gcc

# ends_with STATUS ARGUMENT...: of via run, whose streams go to the files "output" and "errors".
ends_with() {
	local status=0

	timeout --foreground "${job_seconds:-60}" "$via" run "${@:2}" >output 2>errors || status=$?
	# mpirun prints this whenever its ssh starts quickly, with or without via.
	sed -i '/plm:[rs]sh: Warning: setpgid/d' errors
	[ $status = "$1" ]
}

# compile LAUNCHER PROGRAM: a program of tests/mpi, with the mpicc beside the launcher.
compile() {
	"${1/bin\/mpi@(exec|run)/bin/mpicc}" "$sources/$2.c" -o "$2" "-Wl,-rpath,${1%/bin/*}/lib"
}
