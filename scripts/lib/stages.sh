# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2154
# The stages of scripts/check. Each runs in $work under "set -e", and builds what it needs. Trees
# are shared between stages, and unoptimized where only the build or the packaging is in question.

# use_tree NAME [TARGET...]: brings a build tree up to date, and makes its provider the one in use.
use_tree() {
	need_packages libcriterion-dev
	# Two stages may run at once.
	(
		flock 9
		configure_named_tree "$1"
		make_tree "$1" config.h
		# Automake's "all" is a second make, which would race with any other target.
		if [ "$2" = all ] && [ $# -gt 2 ]; then
			make_tree "$1" all-am "${@:3}"
		else
			make_tree "$1" "${@:2}"
		fi
	) 9>"$work/$1.lock"
	export FI_PROVIDER_PATH=$work/$1/.libs
	# Some tests give up the right to write the counts.
	export GCOV_ERROR_FILE=/dev/null UBSAN_OPTIONS=print_stacktrace=1
}

# within SECONDS COMMAND...
within() {
	timeout --foreground --kill-after 5 "$@"
}

# on_hosts COUNT COMMAND...
on_hosts() {
	within 120 "$root/scripts/hosts" --count "$@"
}

# summarized COMMAND...: a test program, whose last line is its tally. A failure repeats the failed
# cases, which would be lost among the others.
summarized() {
	local status=0

	within 900 "$@" >output 2>&1 || status=$?
	cat output
	sed -n 's/^skip \(.*\) ([0-9]* ms)$/\1/p' output | tests_skipped
	if [ $status != 0 ]; then
		echo "Again, without the passes and libfabric's log:"
		grep -v '^ok \|<info>\|<warn>' output
		return 1
	fi
	note "$(tail -n 1 output)"
}

# unit_tests TREE [OPTION...]
unit_tests() {
	need_hosts
	use_tree "$1" tests/unit
	summarized "$1/tests/unit" --color=never --jobs "$cores" "${@:2}"
}

# api_tests TREE [ARGUMENT...]
api_tests() {
	need_hosts
	use_tree "$1" all
	# Many cases mostly wait, for a timeout or a stopped peer.
	summarized "$1/fabtests/via-fabtests" --jobs $((cores < 4 ? 2 * cores : 8)) "${@:2}"
}

# emulated_tests TREE [ARGUMENT...]: api_tests on the emulated CUDA driver.
emulated_tests() {
	LD_LIBRARY_PATH=$work/$1/tests/cuda/lib api_tests "$@"
}

stage gcc "everything builds with GCC, without a warning"
stage_gcc() {
	use_tree gcc all tests/unit
}

stage clang "everything builds with Clang, without a warning" clang
stage_clang() {
	use_tree clang all tests/unit
}

stage unit "the unit tests" libcriterion-dev
stage_unit() {
	unit_tests gcc --tap=unit.tap
	# Criterion's tally leaves out tests that are skipped or disabled.
	sed -n 's/^ok - \([^ ]*\).*# SKIP.*/\1/p' unit.tap | tests_skipped
	# Tests that open sockets must also pass for an ordinary user, who builds the Debian package.
	within 100 unshare --map-user=1 --map-group=1 gcc/tests/unit --color=never --filter 'flow/*'
}

stage api "via-fabtests, on every path"
stage_api() {
	# The soak test takes half a minute in CI, and a few seconds otherwise.
	[ -z "${CI-}" ] || export SOAK_SECONDS=30
	api_tests gcc
}

stage asan "the unit tests and via-fabtests under ASan and UBSan" libcriterion-dev
stage_asan() {
	set -o noglob
	[ ! -d asan ] || find asan -name '*.gcda' -delete
	# The unit stage has run ten times as many seeds, and the simulations of many flows.
	SIMULATOR_SEEDS=200 unit_tests asan --filter '!(congestion|sharing)/*'
	# The paths raw and udp differ from auto only in the link, which these three groups test.
	api_tests asan --quick @shm @auto {address,datagram,network}/*@{raw,udp}
	emulated_tests asan --path shm --path auto device/vectors device/a_context device_copy/closing \
		device_heap/
	emulated_tests asan --path shm --path auto --memory device fault/every failure/
}

stage coverage "the asan stage executes at least 80% of the lines of prov/"
stage_coverage() {
	[ -n "$(find asan/prov -name '*.gcda' 2>/dev/null)" ] || stage_asan
	cd asan || exit
	# A line of a header counts once, however many files include it.
	find prov -path '*/.libs/*' -name '*.gcno' -exec gcov --stdout {} + 2>/dev/null | awk -F: '
		$3 == "Source" { file = $4; ours = sub(/^(.*\/)?prov\//, "prov/", file) }
		ours && $2 > 0 && $1 !~ /-$/ { run[file, $2 + 0] += $1 ~ /[0-9]/ }
		END {
			for (key in run) {
				split(key, parts, SUBSEP)
				folder = parts[1]
				sub(/\/[^\/]*$/, "", folder)
				split(parts[1] " " folder " prov", names, " ")
				for (i = 1; i <= 3; i++) {
					lines[names[i]]++
					hit[names[i]] += run[key] > 0
				}
			}
			for (name in lines)
				printf "%s%-32s %5.1f%% of %d\n", name ~ /\./ ? "" : "note: ", name,
					100 * hit[name] / lines[name], lines[name]
			exit hit["prov"] <= 0.8 * lines["prov"]
		}' | sort
}

stage cost "the fast paths' instruction counts" valgrind
stage_cost() {
	need_hosts
	use_tree gcc all
	on_hosts 1 "$root/tests/cost/run" "$work/gcc" | sed 's/^/note: /'
}

stage models "the models of the lock-free protocols" spin
stage_models() {
	within 300 "$root/tests/models/run"
}

stage dissector "the Wireshark dissector, on a capture" tshark
stage_dissector() {
	need_hosts
	use_tree gcc all
	on_hosts 2 --no-offload "$root/tests/tools/dissector.sh" "$work/gcc"
}

stage tools "the via command" jq
stage_tools() {
	need_hosts
	use_tree gcc all
	on_hosts 2 "$root/tests/tools/commands.sh" "$work/gcc"
	on_hosts 1 "$root/tests/tools/loading.sh" "$work/gcc"
}

stage networks "checked traffic with unequal rates, fewer offloads and small socket buffers"
stage_networks() {
	local options

	need_hosts
	use_tree gcc all
	for options in '--nic-rate 4gbit,1gbit --rate 4gbit,1gbit' --no-offload --tso-only \
		'--small-buffers --nic-rate 2gbit'; do
		echo "With $options:"
		# shellcheck disable=SC2086
		on_hosts 2 $options "$root/tests/link/traffic.sh" "$work/gcc"
	done
}

stage gvisor "shared memory and via doctor in a gVisor sandbox" runsc
stage_gvisor() {
	need_hosts
	use_tree gcc all
	[ "$(id -u)" = 0 ] || skip "runsc needs root"
	# The sandbox writes nothing to an output that is a file.
	within 200 unshare --net runsc --network=none 'do' "$root/tests/tools/gvisor.sh" "$work/gcc" \
		</dev/null 2>&1 | tee output
	grep -qx 'all is well' output
}

stage reach "tcp and via behind NAT and firewalls, and on other layouts of networks" conntrack
stage_reach() {
	need_hosts
	use_tree gcc all
	"$root/tests/reach/run" "$work/gcc" | tee output
	note "$(tail -n 1 output)"
}

stage verbs "the verbs link on Soft-RoCE, Yama, fq_codel, bonds and VLANs, in a virtual machine"
stage_verbs() {
	use_tree gcc all
	# shellcheck disable=SC2016
	within 300 "$root/scripts/in-verbs-guest" sh -ec '"$1/tests/link/verbs.sh" "$2"
		"$1/tests/tools/yama.sh" "$2"
		"$1/scripts/hosts" --nic-rate 200mbit --fq-codel "$1/tests/link/traffic.sh" "$2" \
			--operations send --sizes 64K
		REACH_ONLY=via-at-once "$1/tests/reach/run" "$2" vlan "bond-*"' guest "$root" "$work/gcc"
}

# pingpong CLIENT_HOST OPTION...
pingpong() {
	# shellcheck disable=SC2016
	on_hosts 2 bash -ec '
		fi_pingpong "${@:2}" &
		while kill -0 $! && [ -z "$(ss -Hltn)" ]; do sleep 0.02; done
		on "$1" fi_pingpong "${@:2}" 10.99.0.1
		wait $!' pingpong "$1" -p via -e rdm -c -I 20 "${@:2}"
}

stage pingpong "Debian's fi_pingpong on shared memory, raw and udp" libfabric-bin
stage_pingpong() {
	local mode

	need_hosts
	use_tree gcc all
	for mode in msg tagged; do
		pingpong host1 -m $mode
		FI_VIA_LINK=raw pingpong host2 -m $mode
		FI_VIA_LINK=udp pingpong host2 -m $mode
	done
}

# mpi_example mpich|openmpi SOURCE
mpi_example() {
	local hosts figures

	mpi_compile "$1" "$2" "$work/mpi-$1"
	for hosts in 1 2; do
		figures=$(mpi_run "$1" $hosts via "$work/mpi-$1")
		note "$1 on $hosts: $(grep latency <<<"$figures")"
	done
}

stage mpich "the MPI example with MPICH, on one host and on two"
stage_mpich() {
	local feature

	need_hosts
	need_mpich
	use_tree gcc all
	mpi_example mpich "$root/examples/mpi.c"
	MPIR_CVAR_DEBUG_SUMMARY=1 mpi_run mpich 1 via "$work/mpi-mpich" | tee output
	for feature in TAGGED RMA ATOMICS; do
		grep -q "MPIDI_OFI_ENABLE_$feature: 1" output || fail "MPICH emulates $feature"
	done
}

stage ranks "a job of 32 ranks on 16 hosts that lose frames"
stage_ranks() {
	need_hosts
	need_mpich
	use_tree gcc all
	mpi_compile mpich "$root/tests/mpi/exchange.c" "$work/exchange"
	on_hosts 16 --loss 1 env FI_PROVIDER=via MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 \
		UCX_MEM_EVENTS=no "$mpich/bin/mpiexec" -n 32 "$work/exchange" | tee output
	note "$(grep 'ranks agree' output)"
}

# MPICH's tests are in no package, so this stage exists only for someone who has built them.
[ -z "${MPICH_TESTS-}" ] || stage suite "part of MPICH's own tests, from the test/mpi in MPICH_TESTS"
stage_suite() {
	need_hosts
	need_mpich
	use_tree gcc all
	summarized "$root/fabtests/run-mpich" --path shm,lossy --only 'pt2pt/[a-i]' --skip arg= \
		"$mpich" "$MPICH_TESTS" pt2pt
}

stage openmpi "Open MPI over mtl/ofi and btl/ofi, on one host and on two" "${openmpi_packages[@]}"
stage_openmpi() {
	local hosts

	need_hosts
	use_tree gcc all
	mpi_example openmpi "$root/examples/mpi.c"
	mpi_compile openmpi "$root/tests/mpi/window.c" "$work/window"
	for hosts in 1 2; do
		OMPI_MCA_osc=rdma OMPI_MCA_btl=ofi,self mpi_run openmpi $hosts via "$work/window"
	done
}

stage run "via run with MPICH and Open MPI 4 and 5, from an installation that was moved" \
	"${openmpi_packages[@]}" gfortran
stage_run() {
	need_hosts
	need_mpich
	need_openmpi5
	use_tree gcc all
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	make_tree gcc install DESTDIR="$scratch"
	unset FI_PROVIDER_PATH
	on_hosts 2 "$root/tests/tools/run.sh" "$scratch$(variable_of gcc bindir)/via" \
		"$work/gcc/tests/cuda/lib"
	on_hosts 2 "$root/tests/tools/run-jobs.sh" "$scratch$(variable_of gcc bindir)/via" \
		"$mpich/bin/mpiexec" "$(command -v mpirun.openmpi)" "$openmpi5/bin/mpirun"
	on_hosts 2 "$root/tests/tools/collectives.sh" "$scratch$(variable_of gcc bindir)/via" \
		"$mpich/bin/mpiexec" "$(command -v mpirun.openmpi)" "$openmpi5/bin/mpirun"
	on_hosts 2 "$root/tests/tools/stat.sh" "$scratch$(variable_of gcc bindir)/via" \
		"$mpich/bin/mpiexec" "$openmpi5/bin/mpirun"
}

stage cuda-rules "the emulated CUDA driver's rules, and via's prototypes against CUDA 12 and 13"
stage_cuda-rules() {
	local version

	use_tree gcc all
	LD_LIBRARY_PATH=$work/gcc/tests/cuda/lib summarized gcc/tests/cuda/rules
	for version in 12 13; do
		need_headers cuda$version --no-deps cuda-cudart-dev_linux-64=$version
		"$root/tests/cuda/check-header" "$cache"/cuda$version/targets/*/include/cuda.h |
			sed 's/^/note: /'
	done
}

stage cuda-openmpi "Open MPI 5 with device buffers on the emulated driver, on one host and on two"
stage_cuda-openmpi() {
	local hosts counters=([1]=bytes_device_to_device [2]=bytes_staged)

	need_hosts
	need_openmpi5
	use_tree gcc all
	OMPI_CC=gcc "$openmpi5/bin/mpicc" -O2 -I"$root/include" "$root/tests/mpi/device.c" -o mpi-device
	for hosts in 1 2; do
		on_hosts $hosts env LD_LIBRARY_PATH="$work/gcc/tests/cuda/lib" FI_VIA_STATS=on \
			TMPDIR=/dev/shm gcc/tools/via run "$openmpi5/bin/mpirun" --allow-run-as-root \
			--host host1,host$hosts --bind-to none -x LD_LIBRARY_PATH -n 2 "$work/mpi-device" \
			2>&1 | tee output
		note "on $hosts: $(grep 'device buffers agree' output)"
		# Each rank has an endpoint for messages and one for windows.
		[ "$(grep -c "${counters[hosts]}=[1-9]" output)" = 4 ] ||
			fail "Open MPI did not pass its device buffers to via"
	done
}

# mutant CALLS CASE COMPLAINT: the case must notice that these calls of the driver do nothing.
mutant() {
	! CUDA_EMULATOR_IGNORE=$1 LD_LIBRARY_PATH=$work/gcc/tests/cuda/lib \
		within 60 gcc/fabtests/via-fabtests --path shm --path auto "$2" >output 2>&1 ||
		fail "$2 passes without $1"
	cat output
	grep -q '^0 passed' output || fail "$2 passes on one path without $1"
	grep -q "$3" output || fail "without $1, $2 fails for another reason"
	note "without $1, $2 fails"
}

stage cuda "via-fabtests with device memory, on the emulated CUDA driver"
stage_cuda() {
	local reliable=(--path shm --path auto)
	local all=device/every_kind_of_memory_serves_every_operation/device
	local stale=device/a_buffer_that_was_just_filled_is_never_sent_stale

	emulated_tests gcc 'device*/'
	# All that take part, but for five of the six rows that move 64 MiB.
	emulated_tests gcc "${reliable[@]}" --memory device '^transfer/*/*_write' '^transfer/*/*read'
	SOAK_SECONDS=3 emulated_tests gcc --path lossy --memory device soak/ fault/ 'rma/*/offsets' \
		atomic/injected
	emulated_tests gcc "${reliable[@]}" --memory host,device --memory device,host --memory managed \
		'every_call*/tagged' 'every_call*/adopted' 'the_whole_matrix/adopted' collective/ heap/
	mutant cuEventQuery $all 'byte .* not'
	mutant cuCtxPushCurrent,cuCtxPopCurrent $all 'Input/output error'
	mutant cuPointerSetAttribute $stale/device 'byte .* not'
	mutant cuStreamSynchronize $stale/vmm 'byte .* not'
	mutant cuCtxSetFlags device_copy/only_the_first_buffer_waits_for_kernels/vmm 'wait for the kernel'
}

stage libfabric2 "the same binary in libfabric 2, and one that is linked with 2 in the system's"
stage_libfabric2() {
	need_hosts
	need_mpich
	use_tree gcc all
	export LD_LIBRARY_PATH=$mpich/lib
	ldd gcc/fabtests/via-fabtests | grep "$mpich/lib/libfabric" ||
		skip "$mpich/lib has no libfabric"
	summarized gcc/fabtests/via-fabtests --path shm --path auto message/ objects/

	mkdir -p relinked
	gcc -shared -pthread -O0 -flto=auto -o relinked/libvia-fi.so -Wl,--whole-archive gcc/.libs/libvia.a \
		-Wl,--no-whole-archive,-z,nodelete,--version-script="$root/prov/via/libvia-fi.map" \
		"$mpich/lib/libfabric.so.1" -lm
	unset LD_LIBRARY_PATH
	FI_PROVIDER_PATH=$work/relinked summarized gcc/fabtests/via-fabtests --path shm objects/
}

stage tsan "the threaded cases of via-fabtests under TSan"
build_tsan() {
	use_tree tsan libvia-fi.la fabtests/via-fabtests tests/cuda/lib/libcuda.so.1
}

stage_tsan() {
	need_hosts
	build_tsan
	export TSAN_OPTIONS=halt_on_error=1
	# GCC 12's TSan cannot cope with the address randomization of recent kernels.
	summarized setarch -R tsan/fabtests/via-fabtests thread
	LD_LIBRARY_PATH=$work/tsan/tests/cuda/lib summarized setarch -R tsan/fabtests/via-fabtests \
		--path shm --path auto --memory device thread/
	# Users' programs have the sanitizer, and the provider that they load does not.
	use_tree gcc all
	summarized setarch -R tsan/fabtests/via-fabtests --path shm --path auto guest/the_helper_may
}

stage fuzz "each fuzz target, from a fixed seed" clang libclang-rt-dev
build_fuzz() {
	use_tree fuzz libvia.la
}

stage_fuzz() {
	local target name flags libraries

	build_fuzz
	read -ra flags <<<"$(variable_of fuzz tests_unit_CPPFLAGS) $(variable_of fuzz VIA_CFLAGS)"
	read -ra libraries <<<"$(variable_of fuzz libvia_la_LIBADD) $(variable_of fuzz LIBS)"
	for target in "$source"/tests/fuzz/*.c; do
		name=$(basename "$target" .c)
		clang -O1 -g -fsanitize=fuzzer -Ifuzz "${flags[@]}" "$target" fuzz/.libs/libvia.a \
			"${libraries[@]}" -o "fuzz/$name"
		"fuzz/$name" -seed="${VIA_FUZZ_SEED:-1}" -max_total_time="${VIA_FUZZ_SECONDS:-5}" \
			-timeout=20 -artifact_prefix="$work/fuzz/$name-" 2>&1 | tail -n 50 | tee output
		note "$name: $(tail -n 1 output)"
	done
}

# What a user does from a fresh clone, each step with what the one before has left.
stage release "from a clean copy: scripts/demo, make distcheck, and the Debian package" \
	build-essential debhelper git libcriterion-dev "${openmpi_packages[@]}"
stage_release() {
	need_hosts
	[ -e "$root/.git" ] || skip "$root is not a git checkout"
	scratch=$(mktemp -d)
	trap 'chmod -R u+w "$scratch" && rm -rf "$scratch"' EXIT
	cd "$scratch" || exit
	mkdir clone
	git -C "$root" ls-files -z | tar -C "$root" -c --null -T - | tar -C clone -x
	CFLAGS=-O0 VIA_BUILD_DIR=$scratch clone/scripts/demo

	# The unit stage runs all the tests. Here a few show that "make check" works.
	CRITERION_TEST_PATTERN='settings/*' make -s -j"$cores" -C demo distcheck \
		DISTCHECK_CONFIGURE_FLAGS="--quiet --with-criterion CFLAGS=-O0 --disable-lto"

	tar -xf demo/libfabric-via-*.tar.gz
	(cd libfabric-via-* && DEB_BUILD_OPTIONS="nocheck noopt" dpkg-buildpackage -b --no-sign -j"$cores")
	dpkg-deb --extract libfabric-via_*.deb package
	cc package/usr/share/doc/libfabric-via/examples/tagged.c -o tagged -lfabric
	# The package needs no FI_PROVIDER_PATH. It lies over /usr only for the test host.
	on_hosts 1 sh -ec 'mount -t overlay -o lowerdir=package/usr:/usr overlay /usr; ./tagged'
	mpi_compile openmpi package/usr/share/doc/libfabric-via/examples/mpi.c mpi
	on_hosts 2 env -u FI_PROVIDER_PATH TMPDIR=/dev/shm sh -ec '
		mount -t overlay -o lowerdir=package/usr:/usr overlay /usr
		/usr/bin/via run --report mpirun.openmpi --allow-run-as-root --bind-to none \
			--host host1,host2 -n 2 ./mpi' </dev/null 2>&1 | tee job
	grep -q '^via: sent .* [1-9][0-9.]* [kMG]B by frames' job
}

stage aarch64 "short cases of via-fabtests as aarch64, under qemu-user" \
	gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
# Sets $arm64_path.
build_aarch64() {
	flock 9
	need_arm64_libraries
	arm64_path=$arm64/usr/lib/aarch64-linux-gnu:$arm64/lib/aarch64-linux-gnu
	PKG_CONFIG_LIBDIR=$arm64/usr/lib/aarch64-linux-gnu/pkgconfig configure_tree aarch64 \
		--host=aarch64-linux-gnu --enable-werror --enable-debug --disable-lto --without-criterion \
		CFLAGS=-O0 "CPPFLAGS=-isystem $arm64/usr/include/aarch64-linux-gnu" FABRIC_CFLAGS=' ' \
		FABRIC_LIBS=-lfabric "LDFLAGS=-L${arm64_path%:*} -Wl,-rpath-link,$arm64_path"
	make_tree aarch64 libvia-fi.la fabtests/via-fabtests
} 9>"$work/aarch64.lock"

stage_aarch64() {
	need_hosts
	build_aarch64
	# Emulation is slow, so these are a few cases of each kind of operation.
	# QEMU has a thread of its own, so the tests could not make a user namespace themselves.
	FI_PROVIDER_PATH=$work/aarch64/.libs summarized unshare --map-root-user qemu-aarch64 \
		-L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH="$arm64_path" aarch64/fabtests/via-fabtests \
		--path shm --path udp objects/ matching/ every_call_at_every_size/tagged_expected \
		'rma/*offsets' the_whole_matrix/adopted a_job_key_hides local_members_send_no \
		closing_drops_receives
}

stage rhel8 "the provider and the via command compile against RHEL 8's C library and kernel headers"
stage_rhel8() {
	local flags

	[ "$(uname -m)" = x86_64 ] || skip "the headers are those for x86-64"
	need_rhel8_headers
	use_tree gcc config.h
	read -ra flags <<<"$(variable_of gcc AM_CPPFLAGS) $(variable_of gcc VIA_CFLAGS)"
	# Of this machine's headers, only the other libraries' may be found.
	mkdir -p rhel8
	ln -sft rhel8 /usr/include/{hwloc,hwloc.h,infiniband,intel-ipsec-mb.h,openssl,rdma}
	ln -sfn "/usr/include/$(gcc -print-multiarch)" rhel8/multiarch
	{ variable_of gcc provider_sources && variable_of gcc tools_via_SOURCES &&
		variable_of gcc tools_via_measure_SOURCES; } | tr ' ' '\n' | sort -u |
		sed -n "s|.*\.c$|$source/&|p" | xargs -d '\n' -P "$cores" -n 16 gcc -fsyntax-only -Igcc \
		"${flags[@]}" -DLAUNCHER='""' -DPROVIDER_FOLDER='""' -DPROVIDER_FROM_BIN='""' \
		-DLIBEXEC_FOLDER='""' -DLIBEXEC_FROM_BIN='""' \
		-nostdinc -isystem rhel8 -isystem "$(gcc -print-file-name=include)" -isystem "$rhel8_headers" \
		-idirafter rhel8/multiarch
}

# shellcheck disable=SC2046
stage lint "scripts/lint" $("$root/scripts/lint" --packages)
stage_lint() {
	"$root/scripts/lint"
}
