#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Checked transfers both ways between two hosts, with no setting and by UDP alone.
# Run as: scripts/hosts [OPTION...] tests/link/traffic.sh BUILD_FOLDER [OPTION OF via perf...]
set -euo pipefail
export FI_VIA_VERIFY=on

sent() {
	cat /sys/class/net/wire/statistics/tx_bytes
}

for link in auto udp; do
	before=$(sent)
	FI_VIA_LINK=$link on host2 "$1/tools/via" perf --listen &
	FI_VIA_LINK=$link "$1/tools/via" perf --operations send,get --sizes 8,64K --time 1ms \
		"${@:2}" 10.99.0.2
	wait $!
	# 64 operations are in flight at once, so less than this did not go by the wire.
	[ $(($(sent) - before)) -gt $((1 << 20)) ]
done
