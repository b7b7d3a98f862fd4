#!/bin/bash
# SPDX-License-Identifier: BSD-2-Clause
# What via run sets, refuses and passes on, with launchers that only pretend.
# Run as: scripts/hosts tests/tools/run.sh VIA EMULATED_DRIVER_FOLDER
# shellcheck disable=SC2016
emulator=$(realpath "$2")
# shellcheck source=tests/tools/common.sh
. "$(dirname "$0")/common.sh"
export HOME=$PWD

# pretend NAME VERSION: a launcher that prints its arguments.
pretend() {
	printf '#!/bin/sh\n[ "$1" != --version ] || exec echo "%s"\necho "$@"\n' "$2" >"$1"
	chmod +x "$1"
}

# Input, output and the exit status pass through.
for option in --no-gpu --report; do
	ends_with 7 $option sh -c 'read -r word; echo "$word"; printf "a\036b" >&2; exit 7' <<<hello
	[[ $(<output) = hello && $(<errors) = $'a\036b' ]]
	ends_with 0 $option readlink /proc/self/fd/2
	[ "$(<output)" = "$PWD/errors" ]
	ends_with $((128 + 15)) $option sh -c 'kill $$' 2>/dev/null
	ends_with 127 $option ./missing
done
ends_with 9 --report sh -c 'trap "exit 9" USR1; kill -USR1 $PPID; for _ in $(seq 300); do sleep 0.1; done'
ends_with 2 --key

# Only --report opens a port, and it counts each report once, if that has the job's token.
ends_with 0 ss -Hlntu
[[ ! -s output && ! -s errors ]]
cat >tell <<'END'
#!/bin/bash
# tell TOKEN SERIAL: reports 100 bytes by shared memory, a wait of 1 s in 4, and four messages.
IFS=, read -r token port address _ <<<"$FI_VIA_REPORT_TO"
printf %016x "0x${1:-$token}" "$2" 0 100 0 0 0 0 0 0 4000000000 1000000000 0 0 3 0 0 0 1 24 0 0 0 2000000 |
	tr a-f A-F | basenc -d --base16 >datagram
exec 3<>"/dev/udp/$address/$port"
cat datagram >&3
[ -n "$1" ] || head -c 8 <&3 >answer
END
chmod +x tell
ends_with 0 --report sh -ec './tell 0123456789abcdef 1; ./tell "" 2; ./tell "" 2; ./tell "" 3'
grep -q '^via: sent 200 B by shared memory' errors
diff - <(tail -n +2 errors) <<'END'
via: messages and one-sided operations, by size:
via:   up to 256 B              6 ( 75%) with 48 B (0%)
via:   over    1 MiB            2 ( 25%) with 4 MB (100%)
via: ranks waited for 25% of their time (2.000 of 8.000 s, all ranks together)
END
ends_with 0 --report true
grep -q 'did not use via' errors

# A job that will be on another provider is told first. With a key, it does not start.
FI_PROVIDER=tcp ends_with 0 sh -c 'printenv FI_PROVIDER >&2'
[[ $(<errors) = 'via: this job will not use via: FI_PROVIDER'*$'\ntcp' ]]
FI_PROVIDER=tcp ends_with 1 --key echo started
[ ! -s output ]
for setting in FI_PROVIDER={^via,via\,tcp} MPIR_CVAR_CH4_NETMOD=ucx I_MPI_OFI_PROVIDER=tcp; do
	ends_with 1 --key --dry-run env "$setting" true
	ends_with 1 --key --dry-run mpiexec.none -genv "${setting%=*}" "${setting#*=}" true
done
OMPI_MCA_pml=ob1 ends_with 1 --key --dry-run srun true
SLURM_EXPORT_ENV=NONE ends_with 1 --key --dry-run srun true
SLURM_EXPORT_ENV=NONE ends_with 0 --key --dry-run srun --export=ALL,TZ=UTC true
# A setting is found wherever it stands in a word, and ends where the next thing begins.
for line in 'FI_PROVIDER_PATH=/x FI_PROVIDER=%s true' 'true;FI_PROVIDER="%s" true' \
	'export FI_PROVIDER=%s; true' 'srun --export=ALL,FI_PROVIDER=%s,TZ=UTC true'; do
	ends_with 1 --key --dry-run sh -c "${line/\%s/tcp}"
	ends_with 0 --key --dry-run sh -c "${line/\%s/via}"
done
# Options after the program are its own.
ends_with 0 --key --dry-run srun -n 8 true --export out.csv
ends_with 1 --key --dry-run srun -n 8 true : --export NONE true
ends_with 0 --dry-run srun --export TZ true
grep -q 'will not use via: srun' errors
OMPI_MCA_btl=tcp,self ends_with 0 --key printenv OMPI_MCA_btl
grep -q '^^.*tcp' output

# Jobs that start at once make one private key file. Each gets its name and a nonce, and no secret.
rm -r .via
for job in 1 2 3 4; do
	"$via" run --key sh -c 'cat "$FI_VIA_JOB_KEY_FILE" >key.$0; env >variables.$0' $job &
done
wait
[[ $(stat -c %a .via .via/* | xargs) = '700 600' && $(sort -u key.? .via/key) = +([0-9a-f]) ]]
[ "$(grep -h ^FI_VIA_JOB_NONCE= variables.? | sort -u | wc -l)" = 4 ]
if grep -f .via/key variables.?; then false; fi
chmod g+r key.1
FI_VIA_JOB_KEY_FILE=key.1 ends_with 1 --key echo started
grep -q 'chmod 600' errors
chmod 600 key.1
FI_VIA_JOB_KEY_FILE=key.1 ends_with 0 --key printenv FI_VIA_JOB_KEY_FILE
[[ $(<output) = /* && $(<output) -ef key.1 ]]

# A cipher that cannot be had is named.
printf '%s\n' 'openssl_conf = init' '[init]' 'alg_section = algorithms' '[algorithms]' \
	'default_properties = fips=yes' >fips.cnf
OPENSSL_CONF=fips.cnf ends_with 1 --key "$via" perf --operations send --sizes 8 --time 1ms
grep -q '^via: .*libcrypto refuses' errors
{ OPENSSL_CONF=fips.cnf "$via" doctor || true; } | grep 'cipher .* from OpenSSL .* in FIPS mode'

# Hydra's lists of variables get our names, and a program's arguments stay as they are.
pretend mpiexec.hydra 'HYDRA build details:'
ends_with 0 env ./mpiexec.hydra -l -genvlist TZ -envnone a -envnone : -n 1 --envlist=TZ b
ours='+([A-Z4_,])'
[[ $(<output) = -l\ -genvlist\ TZ,$ours\ -envlist\ $ours\ a\ -envnone\ :\ -n\ 1\ -envlist\ TZ,$ours\ b ]]
HYDRA_ENV=none ends_with 0 ./mpiexec.hydra a
[[ $(<output) = -genvlist\ *FI_PROVIDER_PATH*\ a ]]

# via run is quick, since it neither loads libfabric nor asks Open MPI for its version.
if ldd "$via" | grep libfabric; then false; fi
printf '#!/bin/sh\necho " $*" >>calls\n' >mpirun && chmod +x mpirun
ends_with 0 --no-gpu ./mpirun -n 2 ./solver pml 10 : -x ''
[ "$(<calls)" = ' -n 2 ./solver pml 10 : -x ' ]

# tests/tools/run-jobs.sh shows that a program cannot tell these variables. It must cover a new one.
env -i "$via" run --no-gpu env | cut -d= -f1 | LC_ALL=C sort | diff - <(printf '%s\n' FI_PROVIDER{,_PATH} LD_PRELOAD \
	MPIR_CVAR_{CH4_NETMOD,POSIX_POLL_FREQUENCY} OMPI_MCA_{bml_r2_show_unreach_errors,btl,mtl,orte_fork_agent,osc,osc_rdma_mtls,pml} \
	OMPI_VIA_{FI_PROVIDER{,_PATH},VIA_MPI_PRELOAD} PRTE_MCA_odls_base_exec_agent VIA_MPI_PRELOAD)

# The other commands find the provider as via run does.
env -u FI_PROVIDER_PATH "$via" perf --operations send --sizes 8 --time 1ms >output 2>errors

pretend mpiexec.hydra "HYDRA build details: '--with-device=ch4:ucx'"
ln -s mpiexec.hydra mpiexec
ends_with 1 ./mpiexec -n 2 true
grep -q 'without libfabric.*conda-forge' errors
pretend oshrun 'oshrun (OpenRTE) 4.1.4'
ends_with 1 ./oshrun -n 2 true
grep -q Sandia errors
pretend oshrun 'HYDRA build details:'
ends_with 0 --dry-run ./oshrun -n 2 true
grep -q 'FI_VIA_ADOPT=on' output
pretend mpiexec 'Intel(R) MPI Library for Linux* OS'
FI_PROVIDER_PATH=/intel ends_with 0 --dry-run ./mpiexec
grep -q "FI_PROVIDER_PATH=/[^ ]*:/intel " output

# A program's OpenSHMEM is the one that it links to, not one that it mentions, as via itself does.
echo 'int main(void) { return 0; }' >empty.c
for library in sma oshmem; do
	cc -shared -Wl,-soname,lib$library.so.1 empty.c -o lib$library.so
	cc empty.c -Wl,--no-as-needed -L. -l$library -o $library
done
ends_with 0 --dry-run srun ./sma
grep -q 'FI_VIA_ADOPT=on' output
ends_with 1 --dry-run srun ./oshmem
head -c 1000 oshmem >short && chmod +x short
ends_with 0 --dry-run srun "$via" raw ./short .
if grep FI_VIA_ADOPT output; then false; fi

# A dry run prints a line that does the same, and shows no key.
FI_VIA_IFACE="it's" ends_with 0 --dry-run --key sh -c 'printenv "$@"' - FI_PROVIDER \
	OMPI_VIA_FI_VIA_IFACE {,OMPI_VIA_}FI_VIA_JOB_NONCE
[[ $(sh output | uniq) = $'via\nit\'s\n'+([[:graph:]]) ]]
FI_VIA_JOB_KEY=a-secret-of-the-users ends_with 0 --dry-run true
if grep secret output; then false; fi

# gpu_settings ARGUMENT...: prints those for device memory that a dry run gives, beside the emulator.
gpu_settings() {
	LD_LIBRARY_PATH=$emulator ends_with 0 --dry-run "$@" || echo failed
	tr ' ' '\n' <output | sed -n '/^OMPI_VIA_/d; /\(HMEM\|OFFLOAD\|cuda_support\).*=/p' | xargs
}

# Each MPI gets what it needs for device memory, where there is a GPU or the user says so.
mpich='FI_VIA_HMEM=on MPIR_CVAR_CH4_OFI_ENABLE_HMEM=1'
intel='I_MPI_OFFLOAD=1 I_MPI_OFFLOAD_MODE=cuda I_MPI_OFFLOAD_CUDA_LIBRARY=libcuda.so.1'
intel+=' I_MPI_OFFLOAD_RDMA=1'
mkdir bin lib
pretend bin/mpiexec "HYDRA build details: '--with-device=ch4:ofi'"
cc -shared empty.c -Wl,--no-as-needed "$emulator/libcuda.so.1" -o lib/libmpi.so.12
[ "$(gpu_settings bin/mpiexec)" = "$mpich" ]
[ "$(gpu_settings --no-gpu bin/mpiexec)" = '' ]
[ "$(CUDA_EMULATOR_DEVICES=0 gpu_settings bin/mpiexec)" = '' ]
[ "$(CUDA_EMULATOR_FAIL=cuInit gpu_settings bin/mpiexec)" = '' ]
[ "$(CUDA_EMULATOR_DEVICES=0 gpu_settings --gpu bin/mpiexec)" = "$mpich" ]
[ "$(FI_VIA_HMEM=off MPIR_CVAR_CH4_OFI_ENABLE_HMEM=0 gpu_settings bin/mpiexec)" = '' ]
cc -shared empty.c -o lib/libmpi.so.12
[ "$(gpu_settings --gpu bin/mpiexec)" = '' ]
grep -q 'passes no device memory' errors
[ "$(gpu_settings bin/mpiexec ./sma)" = FI_VIA_HMEM=on ]
[ "$(gpu_settings --gpu ./mpiexec)" = "FI_VIA_HMEM=on $intel" ]
[ "$(gpu_settings ./mpiexec)" = '' ]

# Open MPI would abort if told to use a CUDA that it lacks.
pretend bin/mpirun 'mpirun (Open MPI) 5.0.0'
cat >bin/ompi_info <<'END'
#!/bin/sh
printf 'mca:opal:base:param:opal_%s\n' "built_with_cuda_support:value:${BUILT-true}" \
	cuda_support:value:false "cuda_support:source:file (${FILE-/etc/openmpi-mca-params.conf}:1)"
END
chmod +x bin/ompi_info
[ "$(gpu_settings bin/mpirun)" = OMPI_MCA_opal_cuda_support=true ]
[ "$(BUILT=false gpu_settings bin/mpirun)" = '' ]
[ "$(FILE=/home/user/.openmpi/mca-params.conf gpu_settings bin/mpirun)" = '' ]
[ "$(PATH=bin:$PATH gpu_settings srun)" = "$mpich OMPI_MCA_opal_cuda_support=true" ]
