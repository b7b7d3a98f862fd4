# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# A crystal of 4,000 Lennard-Jones atoms melts. The motion is chaotic, so one wrong bit shows at the end.
title=LAMMPS
traffic='Halos of 15 to 60 kB'
mpi='Open MPI 4'
packages=(lammps)
command=(lmp -in melt.in -log none)

measure() {
	awk '/^Loop time of/ { seconds = $4 } $1 == "state" { print seconds, $2, $3 }'
}
