# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# Conjugate gradients solve Poisson's equation on a cube of 32 points a side.
title=PETSc
traffic='Halos of 8 kB, reductions'
mpi=MPICH
packages=(petsc4py mpi4py)
command=(python solve.py)

measure() {
	awk '$1 == "seconds" { print $2, $4 }'
}
