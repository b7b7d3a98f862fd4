# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# A box of some 1,700 water molecules, with particle-mesh Ewald for the electrostatics.
title=GROMACS
traffic='Halos and small transposes'
mpi='Open MPI 4'
packages=(gromacs)
# -reprod turns off the tuning by the clock, which would change the order of the sums.
command=(gmx_mpi mdrun -reprod -pin off -resetstep 50 -noconfout -g md.log)
output=md.log
export GMX_MAXBACKUP=-1

prepare() {
	# Twice the side of the stock box of water, so that its copies fit without overlap.
	gmx solvate -cs spc216 -box 3.72412 -p topol.top -o conf.gro && gmx grompp
}

# The mean energy, temperature and pressure stand under the last line that names them.
measure() {
	awk 'named { result = $0; named = 0 } $1 == "Total" && $2 == "Energy" { named = 1 }
		$1 == "Time:" { print $3, result }'
}
