/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Preloaded by "scripts/hosts --small-buffers": caps socket buffers as Linux usually does for an
 * ordinary user. The real limits belong to the whole machine, so a test host cannot lower them.
 */
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int setsockopt(int fd, int level, int name, const void *value, socklen_t length)
{
	static const int usual_max = 212992;

	if (level == SOL_SOCKET && (name == SO_RCVBUFFORCE || name == SO_SNDBUFFORCE)) {
		errno = EPERM;
		return -1;
	}
	if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_SNDBUF) &&
	    length == sizeof(int) && *(const int *)value > usual_max)
		value = &usual_max;
	return (int)syscall(SYS_setsockopt, fd, level, name, value, length);
}
