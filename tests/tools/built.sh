# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash
# What the tests of a built tree's via command share. Their first argument is the build folder.
set -euo pipefail
trap 'echo "failed at line $LINENO" >&2; cat out >&2' ERR
build=$(realpath "$1")
PATH=$build/tools:$PATH
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"

# exits STATUS COMMAND...: leaves the output in the file "out".
exits() {
	local status=0

	"${@:2}" >out 2>&1 || status=$?
	[ $status = "$1" ]
}
