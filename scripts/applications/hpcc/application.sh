# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# The sum of HPC Challenge's four tests that compute over MPI: HPL, PTRANS, FFT and RandomAccess.
title='HPC Challenge'
traffic='Broadcasts, transposes, scattered updates'
mpi='Open MPI 4'
packages=(hpcc)
command=(hpcc)
output=hpccoutf.txt

measure() {
	awk -F= '$1 ~ /^(HPL|PTRANS|MPIRandomAccess|MPIFFT)_time[0-6]?$/ { seconds += $2 }
		{ value[$1] = $2 }
		END { if (value["Success"]) print seconds, value["HPL_Xnorm1"], value["MPIRandomAccess_Errors"] }'
}
