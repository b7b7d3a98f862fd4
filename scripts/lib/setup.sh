# SPDX-License-Identifier: BSD-2-Clause
# shellcheck shell=bash disable=SC2034
# What check, lint and demo share: getting packages and MPICH, building, and starting MPI jobs.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
work=$(realpath -m "${VIA_BUILD_DIR:-$root/build}")
source=$root
cores=$(nproc)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/via
readonly skipped=77
build_packages=(autoconf automake gcc libc6-dev libfabric-dev libhwloc-dev libibverbs-dev
	libisal2 libssl-dev libtool make pkgconf)
[ "$(uname -m)" != x86_64 ] || build_packages+=(libipsec-mb-dev)
readonly build_packages
readonly host_packages=(conntrack ethtool hostname iproute2 mount nftables util-linux)
readonly openmpi_packages=(libopenmpi-dev openmpi-bin)
PATH=$PATH:/usr/sbin:/sbin
# libfabric's psm provider would catch signals, and write a file for every crash.
export IPATH_NO_BACKTRACE=1

fail() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# For what this machine cannot do.
skip() {
	echo "$*" >&2
	exit $skipped
}

missing_packages() {
	local package

	for package; do
		# shellcheck disable=SC2016
		[[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
			echo "$package"
	done
}

# Returns whether all are there afterwards. Away from Debian, that is for the user to see to.
install_packages() {
	local missing apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)

	command -v dpkg-query >/dev/null || return 0
	mapfile -t missing < <(missing_packages "$@" | sort -u)
	[ ${#missing[@]} -gt 0 ] || return 0
	if [ "$(id -u)" != 0 ]; then
		sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v 2>/dev/null; } || return 1
		apt=(sudo "${apt[@]}")
	fi
	echo "Installing ${missing[*]}" >&2
	# One source that does not answer need not stop the installation.
	"${apt[@]}" update >&2 || true
	"${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

need_packages() {
	install_packages "$@" || skip "as root: apt-get install $(missing_packages "$@" | xargs)"
}

need_hosts() {
	need_packages "${host_packages[@]}"
	unshare --net --mount true 2>/dev/null || unshare -Urn true 2>/dev/null ||
		skip "no test hosts: run as root, or allow user namespaces (unshare -Urn)"
}

# from_conda FOLDER PACKAGE...: installs them with libfabric 2, unless that has been done.
from_conda() {
	[ ! -e "$1/complete" ] || return 0
	command -v micromamba >/dev/null || return 1
	echo "Installing ${*:2} from conda-forge in $1" >&2
	rm -rf "$1"
	micromamba create -qy -p "$1" --override-channels -c conda-forge "${@:2}" libfabric=2.6 >&2 &&
		touch "$1/complete"
}

# Sets $mpich to an MPICH with the OFI network module, which Debian's lacks.
find_mpich() {
	mpich=${MPICH_PREFIX:-$cache/mpich}
	if [ -n "${MPICH_PREFIX-}" ]; then
		[ -x "$mpich/bin/mpicc" ] || fail "MPICH_PREFIX=$mpich has no bin/mpicc"
	else
		from_conda "$mpich" mpich=5
	fi
}

# Sets $openmpi5. Debian has version 4.
need_openmpi5() {
	openmpi5=$cache/openmpi
	from_conda "$openmpi5" openmpi=5 || skip "no Open MPI 5: install micromamba"
}

need_mpich() {
	find_mpich || skip "no MPICH: install micromamba, or set MPICH_PREFIX"
}

# need_headers NAME PACKAGE...: installs them from conda-forge, in $cache/NAME.
need_headers() {
	[ ! -e "$cache/$1/complete" ] || return 0
	command -v micromamba >/dev/null || skip "no headers of $1: install micromamba"
	rm -rf "${cache:?}/$1"
	micromamba create -qy -p "$cache/$1" --override-channels -c conda-forge "${@:2}" >&2
	touch "$cache/$1/complete"
}

# Sets $rhel8_headers to the headers of glibc 2.28 and Linux 4.18.
need_rhel8_headers() {
	need_headers rhel8 sysroot_linux-64=2.28
	rhel8_headers=$cache/rhel8/x86_64-conda-linux-gnu/sysroot/usr/include
}

# Sets $arm64 to a folder with Debian's arm64 builds of the libraries that via uses. apt gets lists
# of its own, so that this machine gains no second architecture.
need_arm64_libraries() {
	local package apt

	arm64=$cache/arm64
	[ ! -e "$arm64/complete" ] || return 0
	command -v apt-get >/dev/null || skip "no arm64 libraries: they come from Debian's apt"
	rm -rf "$arm64"
	mkdir -p "$arm64/lists/partial"
	apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::Cache=$arm64"
		-o "Dir::State::Lists=$arm64/lists" -o Dir::State::status=/dev/null)
	"${apt[@]}" update >&2 || true
	(cd "$arm64" && "${apt[@]}" download ibverbs-providers libfabric-dev libfabric1 libibverbs1 \
		libisal2 libnl-3-200 libnl-route-3-200 librdmacm1 libssl-dev libssl3) >&2 ||
		skip "apt has no arm64 libraries"
	for package in "$arm64"/*.deb; do
		dpkg-deb --extract "$package" "$arm64"
	done
	touch "$arm64/complete"
}

# Automake cannot build beside a source tree that is itself configured, so such a tree is copied.
prepare_source() {
	mkdir -p "$work"
	if [ -e "$root/config.status" ]; then
		source=$work/source
		mkdir -p "$source"
		tar -C "$root" -c --exclude={.git,./build,"./${work#"$root"/}",.deps,.libs,.dirstamp} \
			--exclude={'*.o','*.l[oa]',./config.h,./config.status,./Makefile,./stamp-h1} . |
			tar -C "$source" -x
	fi
	[ -x "$source/configure" ] || "$source/autogen.sh"
}

# configure_tree NAME OPTION...: makes $work/NAME a build tree with these options.
configure_tree() {
	local tree=$work/$1 options="$source ${*:2}"

	[ "$(cat "$tree/options" 2>/dev/null)" != "$options" ] || return 0
	rm -rf "$tree"
	mkdir -p "$tree"
	(cd "$tree" && "$source/configure" --quiet "${@:2}") || return
	echo "$options" >"$tree/options"
}

# configure_named_tree NAME: the trees that the stages and the lint share.
configure_named_tree() {
	local options

	case $1 in
	gcc) options=(CC=gcc) ;;
	clang) options=(CC=clang CFLAGS=-O0 --disable-lto --enable-debug) ;;
	asan) options=(CC=gcc 'CFLAGS=-O1 -g1' '--enable-sanitize=address,undefined' --enable-coverage) ;;
	tsan) options=(CC=gcc 'CFLAGS=-O1 -g1' --enable-sanitize=thread) ;;
	fuzz) options=(CC=clang 'CFLAGS=-O1 -g1 -fsanitize=fuzzer-no-link' --enable-sanitize) ;;
	esac
	configure_tree "$1" --enable-werror --with-criterion "${options[@]}"
}

# make_tree NAME TARGET...
make_tree() {
	make -s -j"$cores" -C "$work/$1" "${@:2}"
}

# variable_of NAME VARIABLE: its value in that tree's makefile.
variable_of() {
	make -s --no-print-directory -C "$work/$1" --eval "value: ; @echo \$($2)" value
}

# Prints the median of the numbers that it reads, one a line.
middle() {
	sort -g | awk '{ sorted[NR] = $1 } END { print sorted[int(NR / 2) + 1] }'
}

# mpi_compile mpich|openmpi SOURCE PROGRAM
mpi_compile() {
	case $1 in
	mpich) MPICH_CC=gcc "$mpich/bin/mpicc" -O2 "$2" -o "$3" "-Wl,-rpath,$mpich/lib" ;;
	openmpi) "$(command -v mpicc.openmpi || echo mpicc)" -O2 "$2" -o "$3" ;;
	esac
}

# mpi_run mpich|openmpi HOSTS PROVIDER COMMAND...: two ranks, with all traffic through libfabric.
mpi_run() {
	local launcher name hosts=host1,host$2

	case $1 in
	mpich) launcher=(MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 "$mpich/bin/mpiexec") ;;
	# Its session folder is named after host and process, which all test hosts have in common.
	openmpi) launcher=(TMPDIR=/dev/shm "$(command -v mpirun.openmpi || echo mpirun)"
		--allow-run-as-root --host "$hosts" --bind-to none --mca pml cm --mca mtl ofi
		--mca mtl_ofi_provider_include "$3")
		# Only the variables that are named reach the other host.
		for name in $(compgen -e FI_) FI_PROVIDER TMPDIR IPATH_NO_BACKTRACE; do
			launcher+=(-x "$name")
		done ;;
	esac
	timeout --foreground 60 "$root/scripts/hosts" --count "$2" \
		env "FI_PROVIDER=${3//;/,}" "${launcher[@]}" -n 2 "${@:4}" </dev/null
}
