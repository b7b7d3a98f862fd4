#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# Real jobs under via run: they are on via, however they are started, and cannot tell.
# Run as: scripts/hosts tests/tools/run-jobs.sh VIA LAUNCHER...
# shellcheck disable=SC2016
# shellcheck source=tests/tools/common.sh
. "$(dirname "$0")/common.sh"
export HOME=$PWD TMPDIR=/dev/shm USERS_OWN='a;b c'
exec </dev/null

# on_via COMMAND...: the job ends well, and its ranks have sent through via between the hosts.
on_via() {
	ends_with 0 --report "$@"
	grep -Eq '^via: sent .*, [1-9][0-9.]* [kM]?B by frames' errors
	if grep -v '^via: ' errors; then false; fi
}

# reports_sizes_and_waits LAUNCHER...: it starts two ranks. MPI may send short messages of its own.
reports_sizes_and_waits() {
	on_via "$@" ./sizes
	grep -Eq '^via:   up to  64 KiB +3 .* with 135 kB' errors
	grep -Eq '^via:   up to   1 MiB +1 .* with 65.5 kB' errors
	grep -Eq '^via: ranks waited for [0-9]+% of their time \([0-9.]*[1-9]' errors
	if grep 'own shared memory' errors; then false; fi
}

# MPICH's greatest tag depends on its network module, and may only grow.
comparable() {
	awk -v least="$1" '/^greatest tag:/ && $3 >= least { next } { print }' "$2"
}

# cannot_tell COMMAND...: the job prints the same with and without via run.
cannot_tell() {
	local least

	timeout --foreground 60 "$@" >expected 2>errors
	grep -q '^dynamic window: 203 200 201 202' expected
	ends_with 0 "$@"
	[ ! -s errors ]
	least=$(awk '/^greatest tag:/ { print $3 }' expected)
	diff <(comparable "$least" expected) <(comparable "$least" output)
}

# What a launcher sends to other hosts ends up in an environment or on a command line.
launcher_carries_no_secret() {
	on_via --key "$@" sh -ec '
		[ -s "$FI_VIA_JOB_KEY_FILE" ] && [ -n "$FI_VIA_JOB_NONCE" ] || exit 1
		if grep -qsf "$FI_VIA_JOB_KEY_FILE" /proc/$$/environ /proc/[0-9]*/cmdline; then exit 1; fi
		exec ./window'
	grep -qx '4 windows agree' output
}

# fails_on_host2 SETTING MESSAGE LAUNCHER...: under --key, with the setting on that host alone.
fails_on_host2() {
	# Hydra may wait for ever after a rank has refused to start. A job that runs takes 2 s at most.
	local job_seconds=15

	if ends_with 0 --key "${@:3}" sh -c '[ "$(hostname)" != host2 ] || export "$0"; exec ./window' "$1"
	then false; fi
	grep -q "^via: .*$2" errors
	if grep 'windows agree' output; then false; fi
}

test_mpich() {
	# Behind a wrapper, via run cannot tell that MPICH has no use for libvia-open-mpi.so.
	ends_with 0 env "$1" -hosts host1 -n 2 ./buffered
	ends_with 0 env "$1" -hosts host1 -n 2 ./datatypes
	launcher_carries_no_secret "$1" -n 4
	fails_on_host2 FI_VIA_JOB_KEY_FILE=missing 'copy it to this host' "$1" -n 2
	fails_on_host2 FI_VIA_JOB_NONCE=another 'its job key is not ours' "$1" -n 2
	on_via --key "$1" -genvnone -n 2 ./window
	on_via "$1" -genvlist USERS_OWN -n 2 sh -ec 'printenv USERS_OWN; exec ./window'
	cannot_tell "$1" -hosts host1 -n 4 ./observe threads
	cannot_tell "$1" -n 4 ./observe
	on_via "$1" ./spawn
	grep -qx '3 children answered' output

	reports_sizes_and_waits "$1" -hosts host1,host2 -n 2
	on_via "$1" -hosts host1:2,host2 -n 3 ./window
	grep -q 'their own shared memory is not counted' errors

	# MPICH's own shared memory is no cause for a warning.
	ends_with 0 --report "$1" -hosts host1 -n 2 ./window
	[[ $(<errors) = 'via: the job had nothing for via to send;'* ]]

	# Reports come from other hosts alone, and stay out of the job's files.
	MPIR_CVAR_NOLOCAL=1 ends_with 0 --report "$1" -hosts host2 -errfile-pattern kept -n 2 ./window
	grep -Eq '^via: sent [1-9][0-9.]* [kM]B by shared memory' errors
	[ ! -s kept ]

	# A firewall in the reports' way does no harm to the job.
	on host1 nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; };
		add rule inet wall in meta l4proto udp drop'
	ends_with 0 --report "$1" -hosts host2 -n 2 ./window
	on host1 nft delete table inet wall
	grep -qx '2 windows agree' output
	grep -q 'its hosts do not reach UDP port' errors
}

test_open_mpi() {
	local start=("$1" --bind-to none --mca mpi_yield_when_idle 1)
	local pair=(--host 'host1,host2' -n 2) four=(--host 'host1:2,host2:2' -n 4) merge

	launcher_carries_no_secret "${start[@]}" "${four[@]}"
	reports_sizes_and_waits "${start[@]}" "${pair[@]}"
	fails_on_host2 FI_VIA_JOB_KEY_FILE=missing 'copy it to this host' "${start[@]}" "${pair[@]}"
	if ends_with 0 --key "${start[@]}" "${pair[@]}" --mca pml ob1 ./window; then false; fi
	grep -q 'has a key, but would not use via' errors
	# Like mpirun, via run finds a program in the working folder.
	cannot_tell "${start[@]}" --host host1:4 -n 4 observe threads pml 10 "it's données"
	ends_with 0 "${start[@]}" --host host1:2 -n 2 ./window
	# Debian switches off the only component with which version 4 has windows between hosts.
	OMPI_MCA_osc=^ucx cannot_tell "${start[@]}" "${four[@]}" -x USERS_OWN ./observe
	on_via --no-collectives "${start[@]}" "${pair[@]}" ./buffered
	OMPI_MCA_osc=^ucx on_via "${start[@]}" "${pair[@]}" ./datatypes
	# The parent is on the other host too: version 5 can crash by itself if they span two.
	ends_with 0 --key --report "${start[@]}" --host host2 --oversubscribe -n 1 ./spawn
	grep -qx '3 children answered' output
	grep -q '^via: sent [1-9]' errors

	# srun starts ranks without our agent. Its variables must suit either version.
	on_via env -u OMPI_MCA_orte_fork_agent -u PRTE_MCA_odls_base_exec_agent "${start[@]}" \
		"${four[@]}" -x FI_PROVIDER -x FI_PROVIDER_PATH -x FI_VIA_REPORT_TO \
		--mca btl_base_verbose 100 sh -c 'exec ./observe 2>>components'
	grep -q '^dynamic window: 203 200 201 202' output
	ends_with 0 env -u OMPI_MCA_orte_fork_agent -u PRTE_MCA_odls_base_exec_agent "${start[@]}" \
		--host host1:2 -n 2 ./buffered
	# btl/tcp would listen on every address, outside any key.
	ends_with 0 --key "${start[@]}" "${pair[@]}" --mca btl tcp,self --mca btl_base_verbose 100 ./window
	grep -q 'component self' components
	grep -q 'component self' errors
	if grep 'component tcp' components errors; then false; fi
	rm components

	# A script that calls an MPI which is not on PATH, with a setting and a list of the user's.
	printf '#!/bin/sh\nexec %s -x USERS_OWN sh -ec %s\n' "${start[*]} ${pair[*]}" \
		"'printenv USERS_OWN FI_VIA_PEER_TIMEOUT >seen.\$OMPI_COMM_WORLD_RANK; exec ./window'" >job
	FI_VIA_PEER_TIMEOUT='50 s' on_via sh job
	[ "$(<seen.1)" = $'a;b c\n50 s' ]

	printf -- '--host %s -n 1 ./window\n' host1 host2 >applications
	on_via "${start[@]}" --mca mca_base_env_list TZ=UTC --mca pml ^ucx --app applications
	mkdir -p .openmpi folder
	echo 'mca_base_env_list = TZ=UTC' >.openmpi/mca-params.conf
	cp window folder/hidden
	merge=(--output merge-stderr-to-stdout)
	[[ $("$1" --version) != *' 4.'* ]] || merge=(--merge-stderr-to-stdout)
	on_via "${start[@]}" "${pair[@]}" "${merge[@]}" --path "$PWD/folder" hidden
	[ "$(<output)" = '2 windows agree' ]
	rm -r .openmpi

	# A job that asks for what via cannot give is told, and keeps its own transport.
	ends_with 0 "${start[@]}" "${pair[@]}" --mca pml ob1 --mca osc ^ucx ./window
	[ "$(<errors)" = "via: this job will not use via: Open MPI's parameter pml leaves out cm" ]
	[[ $("$1" --version) != *' 4.'* ]] || return 0
	compile "$1" survive
	ends_with 0 "${start[@]}" --with-ft ulfm --host host1:4 -n 4 ./survive
	grep -qx '3 ranks went on' output
	head -n 1 errors | grep -q '^via: this job will not use via: .*fault tolerance'
}

for launcher in "${@:2}"; do
	echo "$launcher"
	for program in buffered datatypes observe sizes spawn window; do
		compile "$launcher" $program
	done
	if [[ $launcher = *mpirun* ]]; then
		test_open_mpi "$launcher"
	else
		test_mpich "$launcher"
	fi
done
