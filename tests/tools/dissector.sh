#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Captures both kinds of frame, a stream and a tunnel, and reads them with the dissector.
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

# record FILTER OPTION...: captures the first packets of a run of via perf.
record() {
	rm -f log
	timeout 60 dumpcap -i wire -c 300 -f "$1" -w - >capture 2>log &
	until grep -qs '^File' log; do
		kill -0 $!
		sleep 0.05
	done
	on host2 "$via" perf --listen 2>/dev/null &
	"$via" perf --operations send "${@:2}" 10.99.0.2 >/dev/null
	wait
}

for link in raw udp; do
	export FI_VIA_LINK=$link
	# In so short a time, every machine makes the fewest round trips: five a turn.
	record 'udp or ether proto 0x88b5' --sizes 8 --time 1us --rounds 31
	[ "$(dissect 'via.type == 0x80 && via.version == 4')" -ge 1 ]
	[ "$(dissect 'via.type == 0x56 && via.channel == 1 && via.length == 24 && via.largest')" -ge 5 ]
	[ "$(dissect '!via || _ws.lua.error || (via.opaque && via.type != 0xff)')" = 0 ]
done

export FI_VIA_LINK=tcp
record udp --sizes 8 --time 1us --rounds 31
[ "$(dissect 'via.type == 0x80 && via.listens == 1')" -ge 1 ]
for key in "" secret; do
	[ -z "$key" ] || export FI_VIA_JOB_KEY=$key
	record 'tcp and not port 9229' --sizes 8K --time 1us --rounds 31
	[ "$(dissect 'via.hello && via.version == 4')" -ge 2 ]
	[ "$(dissect 'via.bind && via.salt')" -ge 2 ]
	[ "$(dissect "via.block == 1 && via.block.length >= 8192 ${key:+&& via.block.tag}")" -ge 5 ]
	[ "$(dissect '_ws.lua.error || via.opaque')" = 0 ]
done

unset FI_VIA_JOB_KEY
nft 'add table ip t; add chain ip t c { type filter hook input priority 0; };
	add rule ip t c meta l4proto udp drop'
record 'tcp and not port 9229' --sizes 8 --time 1us --rounds 31
[ "$(dissect 'via.hello && via.from_port')" -ge 2 ]
[ "$(dissect 'via.type == 0x56 && via.channel == 1 && via.length == 24')" -ge 5 ]
[ "$(dissect '_ws.lua.error || via.opaque')" = 0 ]
