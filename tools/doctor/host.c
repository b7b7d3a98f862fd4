/* SPDX-License-Identifier: BSD-2-Clause */
/* `via doctor`: what this host and its interfaces allow. */
#include <errno.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>
#include <via/compat.h>
#include <via/crc.h>
#include <via/gcm.h>
#include <via/libcrypto.h>
#include <via/system.h>
#include <via/topology.h>

#include "doctor.h"
#include "link/survey.h"
#include "shm_ext/shm.h"

static void check_cma(const struct via_settings *settings)
{
	static const char cost[] = "so long messages are slow between cores that share no cache";
	struct iovec byte = { &(char){ 0 }, 1 };
	long long yama = read_number("/proc/sys/kernel/yama/ptrace_scope");

	if (settings->cma == VIA_CMA_OFF)
		finding(WARNING, "CMA", "unset FI_VIA_CMA", "is switched off, %s", cost);
	else if (process_vm_readv(getpid(), &byte, 1, &byte, 1, 0) < 0)
		finding(WARNING, "CMA",
			errno == ENOSYS
				? "use a kernel or sandbox that has process_vm_readv"
				: "allow process_vm_readv and process_vm_writev in the container",
			"is refused (%s), %s", strerror(errno), cost);
	else if (yama > 1)
		finding(WARNING, "CMA",
			"kernel.yama.ptrace_scope=1 and FI_VIA_ALLOW_PTRACE=on, if the host's "
			"policy allows",
			"is forbidden to %s by Yama, %s", yama == 2 ? "ordinary users" : "everyone",
			cost);
	else if (yama == 1 && !settings->allow_ptrace)
		finding(WARNING, "CMA", "export FI_VIA_ALLOW_PTRACE=on",
			"is restricted by Yama, %s", cost);
	else
		finding(FINE, "CMA", NULL,
			yama == 1 ? "works under Yama, by FI_VIA_ALLOW_PTRACE" : "works");
}

static void check_folder(struct via_shm *shm, const char *folder)
{
	struct via_folder_key key = { .home = via_hash(via_now_ns()) };
	char name[VIA_SHM_NAME_MAX];
	int error = via_shm_enter_folder(shm, folder, key);

	if (!error)
		error = via_shm_find(shm, key, name);
	if (error)
		finding(WARNING, "containers",
			error == -ENOSYS
				? "it needs /proc/sys/kernel/random/boot_id, which gVisor lacks"
				: "give FI_VIA_SHM_DIR a folder that can hold Unix sockets, such "
				  "as a tmpfs",
			"%s cannot be used (%s), so other containers will use the network", folder,
			strerror(-error));
	else
		finding(FINE, "containers", NULL, "those on this host that see %s share memory",
			folder);
}

static void check_shared_memory(const struct via_settings *settings)
{
	struct via_shm *shm;
	char name[32];
	int error;

	snprintf(name, sizeof(name), "via/doctor/%d", getpid());
	error = via_shm_open(&(struct via_shm_config){ .name = name }, &shm);
	if (error)
		finding(WARNING, "shared memory",
			error == -EACCES
				? "allow Unix sockets, and map this user in its user namespace"
				: "allow memfd_create and Unix sockets, and raise ulimit -f",
			"fails (%s), so local peers will use the network", strerror(-error));
	else if (!settings->shm)
		finding(WARNING, "shared memory", "unset FI_VIA_SHM", "works, but is switched off");
	else
		finding(FINE, "shared memory", NULL, "works, and does not depend on /dev/shm");
	if (!error && settings->shm && *settings->shm_dir)
		check_folder(shm, settings->shm_dir);
	if (!error)
		via_shm_close(shm);
	check_cma(settings);
	if (!via_barrier_available())
		finding(WARNING, "membarrier", "allow it in the container's seccomp profile",
			"is refused, so every call takes a lock");
}

static void check_limits(void)
{
	struct rlimit files, locked;

	getrlimit(RLIMIT_NOFILE, &files);
	getrlimit(RLIMIT_MEMLOCK, &locked);
	finding(files.rlim_cur < 1024 ? WARNING : FINE, "descriptors",
		files.rlim_cur < 1024 ? "ulimit -n 1024" : NULL,
		"%llu; via takes one for each local process, and none for a remote one",
		(unsigned long long)files.rlim_cur);
	if (locked.rlim_cur != RLIM_INFINITY)
		finding(FINE, "locked memory", NULL, "%llu KiB; only verbs and FI_VIA_PIN need any",
			(unsigned long long)locked.rlim_cur / 1024);
}

static void check_cores(void)
{
	double quota = via_cpu_quota();
	cpu_set_t cpus;

	sched_getaffinity(0, sizeof(cpus), &cpus);
	if (quota > 0)
		finding(WARNING, "CPU",
			"give the container whole cores (--cpuset-cpus) in place of a quota",
			"%d CPUs under a quota of %.3g; with more ranks than that, long waits "
			"become naps",
			CPU_COUNT(&cpus), quota);
	else
		finding(FINE, "CPU", NULL, "%d CPUs, no quota", CPU_COUNT(&cpus));
#ifdef HAVE_HWLOC
	struct via_topology hwloc;

	if (via_topology_open(&hwloc, false)) {
		finding(FINE, "hwloc", NULL, "packages: %u, NUMA nodes: %u, cores: %u",
			via_topology_count(&hwloc, HWLOC_OBJ_PACKAGE),
			via_topology_count(&hwloc, HWLOC_OBJ_NUMANODE),
			via_topology_count(&hwloc, HWLOC_OBJ_CORE));
		via_topology_close(&hwloc);
		return;
	}
#endif
	finding(NOTE, "hwloc",
		access("/sys/devices/system/cpu/cpu0/topology", F_OK) ? NULL : "install libhwloc15",
		"is missing, or /sys tells it nothing; among equal interfaces via takes the first");
}

static void check_cipher(const struct via_settings *settings)
{
	enum via_gcm_reason reason;
	const char *failure = via_libcrypto_load(), *library;

	if (failure) {
		finding(settings->job_key.size ? PROBLEM : NOTE, "cipher",
			"install OpenSSL's libcrypto (Debian: libssl3)",
			"a job with a key cannot start: %s", failure);
		return;
	}
	library = via_gcm_chosen(&reason)->version();
	if (reason == VIA_GCM_NO_IPSEC_MB)
		finding(settings->job_key.size ? WARNING : NOTE, "cipher",
			"on x86-64, use OpenSSL 3.1 or later, or install intel-ipsec-mb (Debian: "
			"libipsec-mb-dev) and build via with it",
			"a job key uses AES-128-GCM from %s, which lacks VAES", library);
	else
		finding(FINE, "cipher", NULL, "a job key uses AES-128-GCM from %s%s", library,
			reason == VIA_GCM_FIPS ? ", in FIPS mode" : "");
}

static void check_checksum(void)
{
	const char *failure = via_crc_load();

	if (failure)
		finding(WARNING, "checksum", "install ISA-L (Debian: libisal2)",
			"long frames are checked more slowly: %s", failure);
}

void check_host(const struct via_settings *settings)
{
	check_shared_memory(settings);
	check_limits();
	check_cores();
	check_checksum();
	check_cipher(settings);
}

static void list_interfaces(void)
{
	static const char *const reaches[] = {
		[VIA_REACH_DEAD] = "down",
		[VIA_REACH_LOOPBACK] = "this host only",
		[VIA_REACH_INSIDE] = "leads to no other host",
		[VIA_REACH_NEIGHBOURS] = "for its own link only",
		[VIA_REACH_ROUTED] = "reachable only if routers know it",
		[VIA_REACH_UNPLUGGED] = "down",
		[VIA_REACH_TUNNEL] = "a tunnel",
		[VIA_REACH_OUTSIDE] = "a virtual cable",
		[VIA_REACH_WIRE] = "a network card",
	};
	struct via_candidate *candidates = NULL;
	int count = via_survey(AF_UNSPEC, &candidates);
	char text[VIA_ADDRESS_TEXT_MAX];

	for (int i = 0; i < count; i++) {
		via_address_format(&candidates[i].interface.address, text);
		finding(FINE, "interfaces", NULL, "%s %.*s/%u, MTU %u: %s",
			candidates[i].interface.name, (int)(strrchr(text, ':') - text), text,
			candidates[i].interface.prefix_length, candidates[i].interface.mtu,
			reaches[candidates[i].reach]);
	}
	free(candidates);
}

static void check_offloads(const struct via_settings *settings,
			   const struct via_interface *interface)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), on = 1;
	struct ethtool_value checksums = { .cmd = ETHTOOL_GTXCSUM, .data = 1 };
	struct ifreq request = { .ifr_data = (void *)&checksums };

	memcpy(request.ifr_name, interface->name, sizeof(request.ifr_name));
	ioctl(fd, SIOCETHTOOL, &request);
	if (!settings->offload)
		finding(WARNING, "offloads", "unset FI_VIA_OFFLOAD",
			"are switched off; bulk in frames is several times slower");
	else if (!via_kernel_segments_udp(fd))
		finding(WARNING, "offloads",
			"use Linux 5.0 or later, outside a sandbox such as gVisor",
			"this kernel has no UDP GSO and GRO; bulk in frames is several times "
			"slower");
	else if (setsockopt(fd, SOL_UDP, UDP_GRO, &on, sizeof(on)))
		finding(WARNING, "offloads", "use Linux 5.0 or later",
			"this kernel has UDP GSO, but no GRO");
	else if (!checksums.data)
		finding(WARNING, "offloads", "ethtool -K INTERFACE tx on",
			"%s does not compute checksums", interface->name);
	else
		finding(FINE, "offloads", NULL, "UDP GSO and GRO");
	close(fd);
}

static void check_link(const struct via_settings *settings, enum via_link_kind kind)
{
	struct via_settings trial = *settings;
	char reason[VIA_REASON_MAX];
	bool raw = kind == VIA_LINK_RAW;

	trial.link = kind;
	if (raw && (settings->link == VIA_LINK_UDP || settings->link == VIA_LINK_TCP))
		finding(FINE, "raw frames", NULL,
			"not used, since FI_VIA_LINK keeps frames on UDP");
	else if (!via_link_available(&trial, reason))
		finding(FINE, raw ? "raw frames" : "verbs", NULL,
			raw ? "allowed" : "a device is there, for FI_VIA_LINK=verbs");
	else if (settings->link == kind)
		finding(PROBLEM, raw ? "raw frames" : "verbs", "unset FI_VIA_LINK", "%s", reason);
	else if (raw)
		finding(NOTE, "raw frames", "start ranks with `via raw PROGRAM`",
			"not allowed, so UDP carries small messages too, a little slower");
	else
		finding(FINE, "verbs", NULL, "no device; none is needed");
}

void check_network(const struct via_settings *settings)
{
	long long buffer = read_number("/proc/sys/net/core/rmem_max");
	struct via_interface interface;
	char reason[VIA_REASON_MAX];

	list_interfaces();
	if (via_interface_choose(settings, AF_UNSPEC, NULL, false, &interface, reason)) {
		finding(PROBLEM, "interface", "set FI_VIA_IFACE to one of those above, or unset it",
			"%s", reason);
		return;
	}
	if (via_address_is_loopback(&interface.address))
		finding(WARNING, "interface", "bring a network interface up, or set FI_VIA_IFACE",
			"%s is chosen, so only jobs on this host will work", interface.name);
	else
		finding(FINE, "interface", NULL, "%s is chosen, MTU %u", interface.name,
			interface.mtu);
	check_offloads(settings, &interface);
	if (buffer > 0)
		finding(buffer < (long long)VIA_MIB ? NOTE : FINE, "socket buffers",
			buffer < (long long)VIA_MIB
				? "above 10 Gbit/s: sysctl net.core.rmem_max=4194304"
				: NULL,
			"up to %lld KiB; senders share that by grants", buffer / 1024);
	check_link(settings, VIA_LINK_RAW);
	check_link(settings, VIA_LINK_VERBS);
}
