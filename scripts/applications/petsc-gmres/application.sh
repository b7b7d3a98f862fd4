# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# GMRES with modified Gram-Schmidt makes a reduction for each earlier vector in each iteration. With
# so few unknowns for each rank, as at the limit of strong scaling, those are most of its time.
title='PETSc GMRES'
traffic='Reductions of 8 bytes'
mpi=MPICH
packages=(petsc4py mpi4py)
command=(python gmres.py)

measure() {
	awk '$1 == "seconds" { print $2, $4 }'
}
