# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# A lid drives the flow in a cavity of 64 by 64 cells. Conjugate gradients solve for the pressure.
title=OpenFOAM
traffic='Short halos, many reductions'
mpi='Open MPI 4'
packages=(openfoam)
command=(icoFoam -parallel)
stamped='^Courant'
export WM_PROJECT_DIR=/usr/share/openfoam

prepare() {
	blockMesh && decomposePar
}

# Each time step prints a Courant number. The first step makes the connections.
measure() {
	awk '$2 == "Courant" { stamp[++steps] = $1; result = $5 " " $7 }
		END { if (steps > 2) print stamp[steps] - stamp[2], result }'
}
