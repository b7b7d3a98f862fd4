#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# The library that via run preloads: it gives the MPI's own results, and no mix of ranks hangs it.
# Run as: scripts/hosts tests/tools/collectives.sh VIA LAUNCHER...
# shellcheck source=tests/tools/common.sh
. "$(dirname "$0")/common.sh"
export HOME=$PWD TMPDIR=/dev/shm VIA_MPI_THRESHOLD=1 MPICH_FC=gfortran OMPI_FC=gfortran
exec </dev/null
seed=${VIA_TEST_SEED:-1} calls=${VIA_TEST_CALLS:-60}

# takes PATTERN COMMAND...: the job ends well, and the number of calls that via took matches.
takes() {
	local count

	ends_with 0 --report "${@:2}"
	count=$(sed -n 's/^via: took \([0-9]*\) collective calls.*/\1/p' errors)
	[[ ${count:-0} =~ ^$1$ ]]
}

test_launcher() {
	local wrapper=${1/bin\/mpi@(exec|run)/bin/mpicc} one=("$1" -hosts host1)
	local pair=("$1" -hosts 'host1,host2') two=("$1" -hosts 'host1:2,host2:2') many='[1-9][0-9]+'

	if [[ $1 = *mpirun* ]]; then
		one=("$1" --bind-to none --mca mpi_yield_when_idle 1 --host host1:8)
		pair=("${one[@]/host1:8/host1,host2}")
		# Version 5's han is no reference: with mixed datatypes, two of its own allgathers differ.
		two=("${one[@]/host1:8/host1:2,host2:2}" --mca coll ^han)
	fi
	for program in collectives manners barriers short-sums long-sums; do
		compile "$1" $program
	done
	takes "$many" "${one[@]}" -n 4 ./collectives "$seed" 4 "$calls"
	takes "$many" --key "${two[@]}" -n 4 ./collectives "$seed" 2 "$calls"
	takes "$many" "${one[@]}" -n 2 ./manners
	takes 0 "${one[@]}" -n 2 ./manners session
	ends_with 7 "${one[@]}" -n 2 ./manners abort
	# Of five ranks' 200 short sums, all but those before the MPI's order has been learnt.
	takes 880 "${one[@]}" -n 5 ./short-sums

	# One rank lacks the library, and then one cannot open a further endpoint.
	takes 0 "${one[@]}" -n 2 ./barriers : -n 1 env -u LD_PRELOAD ./barriers
	takes 0 "${one[@]}" -n 1 ./barriers : -n 1 env LATER_IFACE=missing ./barriers
	# One rank may hold device memory.
	takes 0 "${one[@]}" -n 1 ./barriers : -n 1 env MVP_ENABLE_GPU=1 ./barriers

	# Between hosts via takes only long allreduces: here, those after the first eight of twenty.
	takes 24 "${pair[@]}" -n 2 ./long-sums
	takes 48 "${two[@]}" -n 4 ./long-sums threads-return
	takes 0 "${pair[@]}" -n 2 ./long-sums threads
	takes 0 "${two[@]}" -n 3 ./long-sums : -n 1 env -u LD_PRELOAD ./long-sums
	takes 0 "${two[@]}" -n 1 env -u LD_PRELOAD ./long-sums : -n 3 ./long-sums
	takes 0 "${two[@]}" -n 3 ./long-sums threads-return : -n 1 ./long-sums threads

	# In each of these, the first eight of two ranks' ten calls are the MPI's.
	"$wrapper" -shared -fPIC "$sources/barriers.c" -o barriers.so "-Wl,-rpath,${1%/bin/*}/lib"
	takes 4 "${one[@]}" -n 2 ./late ./barriers.so
	# Reports count even if via run gets no CPU until the job has ended.
	# shellcheck disable=SC2016
	takes 4 sh -c 'kill -STOP $PPID; "$@"; (sleep 0.2; kill -CONT $PPID) &' - "${one[@]}" -n 2 ./barriers
	"${wrapper/mpicc/mpifort}" "$sources/sums.f90" -o sums "-Wl,-rpath,${1%/bin/*}/lib"
	takes 4 "${one[@]}" -n 2 ./sums
	"$wrapper" -shared -fPIC "$sources/profiler.c" -o profiler.so "-Wl,-rpath,${1%/bin/*}/lib"
	# shellcheck disable=SC2016
	takes 4 "${one[@]}" -n 2 sh -c 'LD_PRELOAD=$LD_PRELOAD:./profiler.so exec ./barriers'
	[ "$(grep -cx 'profiled 10 barriers' output)" = 2 ]
}

gcc "$sources/late.c" -o late
for launcher in "${@:2}"; do
	echo "$launcher"
	test_launcher "$launcher"
done

ends_with 0 printenv LD_PRELOAD
tr : '\n' <output | xargs -d '\n' readelf -d | grep NEEDED >needed
if grep -Ev 'libc\.so|ld-linux|ld64' needed; then false; fi
LD_PRELOAD=libm.so.6 ends_with 0 "$via" run --no-collectives printenv LD_PRELOAD
[[ $(<output) = libm.so.6:+([^:])/libvia-open-mpi.so ]]
# Behind a shell, via run cannot see that the program has a sanitizer.
echo 'int main(void) { return 0; }' | gcc -fsanitize=address -x c - -o sanitized
ASAN_OPTIONS=detect_leaks=0 ends_with 0 sh -c ./sanitized
# A program's own defaults hide those of the libraries.
echo 'char *__asan_default_options(void) { return "detect_leaks=0"; } int main(void) { return 0; }' |
	gcc -fsanitize=address -x c - -o sanitized
ends_with 0 env ./sanitized
