/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of observe.h. */
#include "observe.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

struct fi_via_ops *extension(struct endpoint *e)
{
	struct fi_via_ops *ops;

	if (fi_open_ops(&e->domain->fid, FI_VIA_OPS, 0, (void **)&ops, NULL) &&
	    strcmp(job.provider, "via") != 0)
		skip("this needs via's extension");
	return ops;
}

struct fi_via_stats stats_of(struct endpoint *e)
{
	struct fi_via_stats stats;

	CHECK_OK(extension(e)->stats(e->ep, &stats, sizeof(stats)));
	return stats;
}

size_t resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char line[128];

	CHECK(file && fgets(line, sizeof(line), file));
	fclose(file);
	return strtoul(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

size_t open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	size_t count = 0;

	CHECK(folder);
	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

struct mappings shared_mappings(void)
{
	FILE *file = fopen("/proc/self/maps", "re");
	struct mappings mappings = { 0 };
	char line[512], *end;

	CHECK(file);
	while (fgets(line, sizeof(line), file)) {
		size_t start = strtoull(line, &end, 16);

		if (!strstr(line, "memfd:"))
			continue;
		mappings.count++;
		mappings.bytes += strtoull(end + 1, NULL, 16) - start;
	}
	fclose(file);
	return mappings;
}

void *fresh_mapping(size_t size)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(start != MAP_FAILED);
	return start;
}

void *region_memory(size_t size)
{
	return job.memory == MEMORY_HOST ? fresh_mapping(size) : zeroed(size);
}

void refuse_system_call(long number, int error)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	CHECK_OK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
			 &(struct sock_fprog){ COUNT(code), code }));
}

void drop_privileges(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct none[2] = { 0 };

	CHECK_OK(syscall(SYS_capset, &header, none));
}

void impatient_rank(unsigned rank, const char *seconds)
{
	if (job.rank == rank)
		setting("PEER_TIMEOUT", seconds);
}

void reach_partner(struct endpoint *e)
{
	int error;

	while ((error = FINISH(e, SEND(e, .flags = FI_DELIVERY_COMPLETE))) == FI_ETIMEDOUT)
		continue;
	CHECK_OK(error);
}

struct endpoint *child_endpoint(void)
{
	struct name *names = job.board;
	atomic_uint *arrived = (atomic_uint *)(names + 2);
	struct endpoint *e = LONE_ENDPOINT();

	names[job.rank] = e->name;
	++*arrived;
	WAIT_UNTIL(*arrived >= 2);
	e->partner = address_insert(e, &names[!job.rank]);
	return e;
}

struct fid_eq *eq_open(struct endpoint *e)
{
	struct fid_eq *eq;

	CHECK_OK(fi_eq_open(e->fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &eq,
			    NULL));
	own(e, &eq->fid);
	return eq;
}

size_t eq_await(struct fid_eq *eq, uint32_t event, void *entry, size_t size)
{
	uint32_t got = 0;
	ssize_t length = fi_eq_sread(eq, &got, entry, size, -1, 0);

	CHECK_LE(0, length);
	CHECK_EQ(got, event);
	return length;
}

struct endpoint *endpoint_with_eq(struct endpoint *e, struct fid_eq **eq)
{
	*eq = eq_open(e);
	CHECK_OK(fi_endpoint(e->domain, e->info, &e->ep, NULL));
	own(e, &e->ep->fid);
	CHECK_OK(fi_ep_bind(e->ep, &e->av->fid, 0));
	CHECK_OK(fi_ep_bind(e->ep, &(*eq)->fid, 0));
	endpoint_bind(e, e->ep, FI_TRANSMIT | FI_RECV);
	CHECK_OK(fi_enable(e->ep));
	e->name = name_of(&e->ep->fid);
	return endpoint_introduce(e);
}

void admit_only_tcp_to(const struct name *name)
{
	struct sockaddr_in address;
	char rule[64];

	memcpy(&address, name->bytes, sizeof(address));
	snprintf(rule, sizeof(rule), "tcp dport != %u ct state new drop", ntohs(address.sin_port));
	host_rule(job.host, "input", rule);
	host_rule(job.host, "input", "meta l4proto udp drop");
}
