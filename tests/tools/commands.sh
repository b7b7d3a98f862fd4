#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The via command as a user meets it. Run as: scripts/hosts tests/tools/commands.sh BUILD_FOLDER
# shellcheck source=tests/tools/built.sh
. "$(dirname "$0")/built.sh"

holds() {
	jq -e "$1" out >/dev/null
}

exits 2 via
exits 2 via perf --sizes lots
exits 2 via stat --no-such-option
exits 2 via stat --hosts ,
exits 2 via stat --hosts -v
exits 2 via stat --hosts host2 1
for command in doctor perf stat raw; do
	exits 0 via $command --help
	grep -q "^Usage: via $command" out
done

exits 0 env FI_VIA_PEER_TIMOUT=5 FI_VIA_JOB_KEY=hush via doctor
grep -q 'did you mean FI_VIA_PEER_TIMEOUT?' out
grep -q 'wire is chosen' out
grep -Eq 'cipher .* from (OpenSSL|intel-ipsec-mb) [0-9]' out
[ "$(grep -c $'hush\\|\e' out)" = 0 ]
exits 1 env FI_VIA_LINK=smoke via doctor --json
holds '.problems > 0 and any(.findings[]; .finding | test("FI_VIA_LINK"))'
exits 0 env FI_VIA_SHM=Yes FI_VIA_PEER_TIMEOUT='1 min' FI_VIA_MAX_PEERS=1e6 via doctor --json
holds '[.findings[] | select(.topic == "settings").finding] == ["FI_VIA_MAX_PEERS=1e6"]'
holds 'any(.findings[]; .finding | test("via run mpiexec"))'

# An MPI of our making, whose library has a copy of libfabric beside it.
mkdir -p mpi/bin mpi/lib
# shellcheck disable=SC2016
printf '#!/bin/sh\necho "HYDRA build details: --with-device=$DEVICE"\n' >mpi/bin/mpiexec
chmod +x mpi/bin/mpiexec
cp "$(ldd "$build/.libs/libvia-fi.so" | awk '/libfabric.so/ { print $3 }')" mpi/lib/libfabric.so.1
cc -shared -o mpi/lib/libmpi.so.12 -Wl,--no-as-needed,-rpath,"$PWD/mpi/lib" mpi/lib/libfabric.so.1
with_mpi=(env PATH="$PWD/mpi/bin:$PATH" DEVICE=ch4:ofi)
exits 0 "${with_mpi[@]}" via doctor
grep -q '^ok *MPI *MPICH loads .*/mpi/lib/libfabric.so.1, which finds via' out
exits 1 "${with_mpi[@]}" DEVICE=ch4:ucx via doctor
grep -q '^problem *MPI .*an MPICH without libfabric' out
rm mpi/lib/libfabric.so.1
cc -shared -fPIC -o mpi/lib/libfabric.so.1 -x c - <<<'int fi_getinfo(void) { return -61; }'
exits 1 "${with_mpi[@]}" via doctor
grep -q '^ok *provider' out
grep -A1 '^problem *MPI .*which does not find via' out | grep -q 'install via'

# GPUs, on the emulated driver. One that cannot be loaded hides any that this machine has.
mkdir unusable
touch unusable/libcuda.so.1
no_driver=(env LD_LIBRARY_PATH="$PWD/unusable")
emulated=(env LD_LIBRARY_PATH="$build/tests/cuda/lib")
exits 0 "${no_driver[@]}" via doctor --json
holds '[.findings[] | select(.topic == "GPU").verdict] == ["note"]'
exits 0 "${emulated[@]}" CUDA_EMULATOR_DEVICES=0 via doctor
grep -q '^note *GPU *the CUDA driver finds no GPU' out
exits 0 "${emulated[@]}" CUDA_EMULATOR_FAIL=cuInit via doctor
grep -q '^warning *GPU .*does not start: CUDA_ERROR_' out
exits 1 "${emulated[@]}" "${with_mpi[@]}" via doctor --json
holds '[.findings[] | select(.topic == "GPU").finding] | length == 3 and
	(.[0] | test("emulated driver for CUDA [0-9]+")) and .[2] == "device 1 is Emulated GPU, with 4096 MiB"'
holds 'any(.findings[]; .finding == "this MPICH passes no device memory to via")'

exits 2 via perf --memory paper
exits 2 via perf --memory staged --operations put
exits 1 "${no_driver[@]}" via perf --memory device
[ "$(grep -c '' out)" = 1 ]
grep -q 'needs a GPU: there is no CUDA driver' out
exits 1 "${emulated[@]}" via perf --memory managed --operations send --sizes 1G
grep -q 'need 8192 MiB of managed memory, and the GPU has [0-9]* free' out
exits 1 "${emulated[@]}" CUDA_EMULATOR_FAIL=cuMemcpyAsync via perf --memory staged --sizes 8
grep -q 'cuMemcpyAsync failed' out
exits 0 "${emulated[@]}" via perf --memory staged,host --operations send --sizes 8,128K --time 1ms
grep -q '^send *128K *via/host .*x$' out
grep -q 'emulator, so these timings mean nothing' out
exits 0 "${emulated[@]}" via perf --memory 'Device, managed' --sizes 8,128K --time 1ms --json
holds '.emulated and ([.results[] | select(.operations_per_s > 0).memory] | group_by(.) |
	map([.[0], length])) == [["device", 7], ["managed", 7]]'
# The buffers are really the device's, since via takes them through its pinned pool.
on host2 "${emulated[@]}" via perf --listen 2>/dev/null &
exits 0 "${emulated[@]}" FI_VIA_STATS=on via perf --memory device --operations put --sizes 1M \
	--time 1ms 10.99.0.2
wait $!
grep -q 'bytes_staged=[1-9]' out

mkdir shared
exits 0 env FI_VIA_SHM_DIR=shared via doctor
grep -q '^ok *containers .*/shared share memory' out
rmdir shared
exits 1 env FI_VIA_SHM_DIR=shared via doctor
grep -q 'FI_VIA_SHM_DIR=shared: not a folder' out
# JSON gives a name back as it is, and replaces only what is no UTF-8.
exits 1 env FI_VIA_SHM_DIR=$'données\t😀"\xff\xed\xa0\x80\xc3' via doctor --json
iconv -f utf-8 -t utf-8 out >/dev/null
holds 'any(.findings[]; .finding | contains("=données\t😀\"" + "\ufffd" * 5 + ":"))'
exits 0 env FI_PROVIDER_PATH=/nonexistent via doctor
mkdir broken && touch broken/libvia-fi.so
exits 1 env FI_PROVIDER_PATH=broken via doctor
grep -q 'cannot be loaded: .*libvia-fi.so: file too short' out

on host2 via doctor --listen >/dev/null 2>&1 &
exits 0 via doctor --json 10.99.0.2
wait $!
holds '[.findings[] | select(.finding | test("up to 1472 bytes arrive; 0.0% lost"))] | length == 4'
holds '[.findings[] | select(.finding | test("host: a stream opens"))] | length == 2'
holds 'any(.findings[]; .finding | test("round trip of [0-9]+ us allows [0-9.]+ Gbit/s"))'

export FI_VIA_LINK=tcp FI_VIA_PORT_RANGE=5000-5007
exits 0 via doctor
grep -q 'bulk takes TCP' out
on host2 nft 'add table inet t; add chain inet t c { type filter hook input priority 0; };
	add rule inet t c tcp dport 5000-5007 reject with tcp reset'
on host2 via doctor --listen >/dev/null 2>&1 &
exits 0 via doctor 10.99.0.2
wait $!
grep -A1 '^warning.*to the other host: no stream opens.*refused' out | grep -q 'same ports for TCP'
grep -q 'from the other host: a stream opens' out
on host2 nft delete table inet t
unset FI_VIA_LINK FI_VIA_PORT_RANGE

exits 0 via perf --providers via --sizes '8, 64K' --time 5ms --json --plot plot.svg
holds '(.results | length) == 7 and all(.results[]; .median_us > 0 and .p99_us >= .median_us)'
grep -q '</svg>' plot.svg
for conditions in both-ways,thread-safe 'Unexpected, cold' busy,auto-progress crowded,network-peer; do
	exits 0 via perf --conditions "$conditions" --operations send,put --sizes 8,128K --time 1ms \
		--rounds 2 --json
	holds '(.results | length) == 4 and all(.results[]; .operations_per_s > 0)'
done
via perf --conditions neighbour --operations send --sizes 8 --time 0.1 --json >out &
until grep -qsx neighbour /proc/$!/task/*/comm; do
	kill -0 $!
	sleep 0.01
done
wait $!
holds '.results[0].operations_per_s > 0'
exits 2 via perf --conditions stormy
exits 1 via perf --providers nonesuch --operations send
on host2 via perf --listen 2>/dev/null &
via perf --providers 'via,tcp;ofi_rxm' --operations send,put --sizes 1K --time 5ms 10.99.0.2 >out
wait $!
[ "$(grep -c ' 1K ' out)" = 4 ]
[ "$(grep -cE 'tcp;ofi_rxm.* [0-9.]+x +[0-9.]+x$' out)" = 2 ]
one_cpu=(taskset -c "$(awk '/^Cpus_allowed_list/ { print $2 + 0 }' /proc/self/status)")
exits 0 "${one_cpu[@]}" via perf --operations send --sizes 8 --time 1ms
grep -q 'warning: the CPUs were shared' out
exits 0 "${one_cpu[@]}" via perf --providers via,via --operations send --sizes 8 --time 1ms --json
holds '.cpus_shared and (.results | .[1].rate_lead * .[1].operations_per_s / .[0].operations_per_s |
	. > 0.98 and . < 1.02)'

via perf --operations put --sizes 1M --time 10 --rounds 31 >/dev/null 2>&1 &
until via stat --json $! >out 2>/dev/null && grep -q '"peer"' out; do
	kill -0 $!
	sleep 0.1
done
holds 'any(.processes[0].records[]; .record == "peer" and .path == "shm")'
exits 0 via stat --full
grep -q "^process $!" out
exits 0 on host2 via stat --json --hosts host1
holds "any(.processes[]; .pid == $! and .host == \"host1\" and .complete)"
kill $!
exits 1 via stat 1

FI_VIA_SHM=off FI_VIA_LINK=tcp via perf --operations put --sizes 1M --time 10 >/dev/null 2>&1 &
until via stat --json $! >out 2>/dev/null &&
	holds 'any(.processes[0].records[]; .stream == "open" and .stream_bytes > 0)' >/dev/null; do
	kill -0 $!
	sleep 0.1
done
exits 0 via stat --full $!
grep -q ' stream=open' out

# Whether the stop finds an operation under way is chance, so it may take several.
exits 0 via stat --json
other=$(jq ".processes[] | select(.records != []) | .pid | select(. != $!)" out | tail -1)
for _ in {1..20}; do
	kill -STOP "$other"
	sleep 1.3
	exits 1 via stat
	grep -q "process $other on host1 does not answer" out
	if grep -q 'is silent' out; then break; fi
	kill -CONT "$other"
	sleep 0.1
done
grep -q "^process $! (host1) has waited .* s for .*, which is silent: write of" out
kill -CONT "$other"
kill $!

# shellcheck disable=SC2016
exits 0 env VIA_RAW_LAUNCHER="$build/tools/via-raw" LD_LIBRARY_PATH=/kept \
	via raw sh -c 'echo "$LD_LIBRARY_PATH"; grep CapAmb /proc/self/status'
[ "$(xargs <out)" = "/kept CapAmb: 0000000000002000" ]
