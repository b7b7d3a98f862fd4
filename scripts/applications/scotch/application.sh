# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# PT-Scotch cuts the graph of a cubic grid into 16 parts.
title=PT-Scotch
traffic='Irregular exchanges and gathers'
mpi='Open MPI 5'
packages=(ptscotch scotch)
# -Cd makes the result independent of the order in which messages arrive.
command=(dgpart 16 grid.grf /dev/null -Cd -vmt)
export SCOTCH_PTHREAD_NUMBER=1

prepare() {
	gmk_m3 80 80 80 grid.grf
}

measure() {
	awk -F'[=\t ]+' '$2 == "Mapping" { seconds = $6 } $2 == "CommCutSz" { cut = $4 }
		END { gsub(/[()]/, "", cut); print seconds, cut }'
}
