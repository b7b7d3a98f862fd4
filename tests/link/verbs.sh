#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Checked transfers over the verbs link, polling and asleep.
# Run as: scripts/in-verbs-guest tests/link/verbs.sh BUILD_FOLDER
set -euo pipefail
export FI_VIA_LINK=verbs FI_VIA_SHM=off FI_VIA_VERIFY=on

received() {
	cat /sys/class/infiniband/rxe0/ports/1/hw_counters/rcvd_pkts
}

"$1/tools/via" perf --operations send,put --sizes 8,200K --time 1ms
# 200K is 200 frames, and is sent dozens of times.
[ "$(received)" -gt 2000 ]
before=$(received)
"$1/examples/heap"
[ "$(received)" -gt "$before" ]
