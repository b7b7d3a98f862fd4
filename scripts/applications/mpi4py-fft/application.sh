# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# A spectral method diffuses a field on a cube of 64 points a side. Each FFT transposes the cube.
title=mpi4py-fft
traffic='All-to-all of 0.5 MB, strided'
mpi=MPICH
packages=(mpi4py-fft)
command=(python diffuse.py)

measure() {
	awk '$1 == "seconds" { print $2, $4 }'
}
