#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# One binary loads anywhere. Run as: scripts/hosts tests/tools/loading.sh BUILD_FOLDER
# shellcheck source=tests/tools/built.sh
. "$(dirname "$0")/built.sh"
traffic=(via perf --operations send --sizes 64K --time 1ms)

# Every program that uses libfabric gets the provider's libraries, so there are only these.
readelf --dynamic "$build/.libs/libvia-fi.so" | grep NEEDED >out
[ "$(grep -Ecv '\[(lib(fabric|c|m|dl|pthread)\.so|ld)' out)" = 0 ]

# Only a key brings in libcrypto.
LD_DEBUG=files "${traffic[@]}" >out 2>&1
[ "$(grep -c 'file=libcrypto.*libvia-fi' out)" = 0 ]
LD_DEBUG=files FI_VIA_JOB_KEY=hush "${traffic[@]}" >out 2>&1
grep -q 'file=libcrypto.*libvia-fi' out

# A library that cannot be loaded hides the host's own.
mkdir unusable
touch unusable/{libisal.so.2,libcrypto.so.{1.1,3,4}}
bare=(env LD_LIBRARY_PATH="$PWD/unusable")
"${bare[@]}" FI_VIA_SHM=off "${traffic[@]}" >out 2>&1
"${bare[@]}" via doctor >out
grep -q '^warning *checksum .*libisal.so.2' out
grep -q '^note *cipher .*libcrypto.so.3' out
exits 1 "${bare[@]}" FI_VIA_JOB_KEY=hush via doctor
grep -q '^problem *cipher ' out

# Without its cipher, a key of any kind stops the job, with one line from each process.
random=$(printf '%064x' 1)
for key in FI_VIA_JOB_KEY={hush,"$random"} "FI_VIA_JOB_KEY=$random FI_VIA_JOB_NONCE=1"; do
	# shellcheck disable=SC2086
	exits 1 "${bare[@]}" $key "${traffic[@]}"
	grep -q "^via: pid .*needs OpenSSL's libcrypto" out
	[ -z "$(grep -o '^via: pid [0-9]*' out | sort | uniq -d)" ]
done

# via doctor passes on the loader's reason.
mkdir broken
cc -shared -o broken/libabsent.so -x c /dev/null
cc -shared -o broken/libvia-fi.so -Lbroken -Wl,--no-as-needed -labsent
rm broken/libabsent.so
FI_PROVIDER_PATH=$PWD/broken exits 1 via doctor
grep -q '^problem *provider .*libabsent.so: cannot open' out
