#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Captures both kinds of frame, and reads them with the dissector.
# Run as: scripts/hosts --no-offload tests/tools/dissector.sh BUILD_FOLDER
set -euo pipefail
trap 'echo "failed at line $LINENO" >&2' ERR
via=$(realpath "$1/tools/via")
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cp "$(dirname "$0")/../../tools/via.lua" "$scratch"
cd "$scratch"

# Wireshark runs no script for root.
dissect() {
	unshare --user tshark -X lua_script:via.lua -r - -Y "$1" <capture 2>/dev/null | wc -l
}

for link in raw udp; do
	export FI_VIA_LINK=$link
	rm -f log
	timeout 60 dumpcap -i wire -c 300 -f 'udp or ether proto 0x88b5' -w - >capture 2>log &
	until grep -qs '^File' log; do
		kill -0 $!
		sleep 0.05
	done
	on host2 "$via" perf --listen 2>/dev/null &
	# In so short a time, every machine makes the fewest round trips: five a turn.
	"$via" perf --operations send --sizes 8 --time 1us --rounds 31 10.99.0.2 >/dev/null
	wait
	[ "$(dissect 'via.type == 0x80 && via.version == 2')" -ge 1 ]
	[ "$(dissect 'via.type == 0x56 && via.channel == 1 && via.length == 24 && via.largest')" -ge 5 ]
	[ "$(dissect '!via || _ws.lua.error || (via.opaque && via.type != 0xff)')" = 0 ]
done
