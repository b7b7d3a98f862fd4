/* SPDX-License-Identifier: BSD-2-Clause */
/* The oldest kernel that via supports, Linux 4.18, imitated by refusing what came later. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "harness/observe.h"

/* On every architecture, the system calls added since have numbers from here on. */
enum { FIRST_NEWER_CALL = 424, OPTION_UDP_GRO = 104, OPTION_IPV6_MULTICAST_ALL = 29 };

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(test, value, skipped) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, skipped)
#define REFUSE(error) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (error))
#define REFUSE_OPTION(level, name)                                                                 \
	LOAD(args[1]), UNLESS(BPF_JEQ, level, 3), LOAD(args[2]), UNLESS(BPF_JEQ, name, 1),         \
		REFUSE(ENOPROTOOPT)

static void age_kernel(void)
{
	struct sock_filter code[] = {
		LOAD(nr),
		UNLESS(BPF_JGE, FIRST_NEWER_CALL, 1),
		REFUSE(ENOSYS),
		UNLESS(BPF_JEQ, SYS_setsockopt, 10),
		REFUSE_OPTION(IPPROTO_UDP, OPTION_UDP_GRO),
		REFUSE_OPTION(IPPROTO_IPV6, OPTION_IPV6_MULTICAST_ALL),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	CHECK_OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	CHECK_OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		       &(struct sock_fprog){ COUNT(code), code }));
	CHECK(setsockopt(fd, IPPROTO_UDP, OPTION_UDP_GRO, &fd, sizeof(fd)) && errno == ENOPROTOOPT);
	close(fd);
}

static const struct family {
	const char *name;
	uint32_t format;
} families[] = { { "ipv4", FI_SOCKADDR_IN }, { "ipv6", FI_SOCKADDR_IN6 } };

TEST(linux_4_18_is_enough, ROWS(families), .paths = PATH_ALL & ~PATH_LOSSY)
{
	char *back = blank(MIB);
	struct endpoint *e;

	age_kernel();
	setting("JOB_KEY", job.path == PATH_AUTO ? OUR_KEY : NULL);
	e = ENDPOINT(.caps = FI_RMA, .progress = FI_PROGRESS_AUTO,
		     .address_format = ((const struct family *)job.row)->format);
	region_open(e, patterned(MIB, 1), MIB, 0);
	for (size_t size = 1; size <= 4 * MIB; size *= 4)
		pass_round(e, size, size);
	AWAIT(e, READ(e, .buffer = back, .size = MIB));
	CHECK_PATTERN(back, MIB, 1);
	CHECK_EQ(stats_of(e).local_peers, job.path == PATH_SHM);
}
