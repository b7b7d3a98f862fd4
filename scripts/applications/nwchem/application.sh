# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# The coupled-cluster energy of a water molecule, on Global Arrays.
title=NWChem
traffic='One-sided gets and accumulates'
mpi='Open MPI 4'
packages=(nwchem-openmpi)
command=(nwchem.openmpi water.nw)
stamped='NWChem Input Module|CCSD total energy'
# The ranks take tasks from a shared counter, so the order of the sums varies.
tolerance=1e-8
# Debian turns off the only one-sided component of Open MPI that works over TCP.
needed_options=(--mca osc pt2pt)
export NWCHEM_BASIS_LIBRARY=/usr/share/nwchem/libraries/ GFORTRAN_UNBUFFERED_PRECONNECTED=y

measure() {
	awk '/NWChem Input Module/ && !start { start = $1 } /CCSD total energy/ { print $1 - start, $NF }'
}
