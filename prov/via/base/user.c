/* SPDX-License-Identifier: BSD-2-Clause */
/* Telling users apart, which their numbers alone do not in a user namespace. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <via/user.h>

enum { DEFAULT_OVERFLOW_UID = 65534 };

/* The number in a column of a file's first line. */
static unsigned long read_number(const char *path, unsigned column, unsigned long fallback)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	char text[64] = "", *next = text;
	ssize_t length;

	if (fd < 0)
		return fallback;
	length = read(fd, text, sizeof(text) - 1);
	close(fd);
	while (column--)
		(void)strtoul(next, &next, 10);
	return length > 0 ? strtoul(next, NULL, 10) : fallback;
}

bool via_user_is_distinct(uid_t user)
{
	return user != read_number("/proc/sys/kernel/overflowuid", 0, DEFAULT_OVERFLOW_UID) ||
	       read_number("/proc/self/uid_map", 2, 0) == UINT32_MAX;
}

bool via_user_is_at(int connection)
{
	struct ucred credentials;
	socklen_t length = sizeof(credentials);

	return !getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &credentials, &length) &&
	       credentials.uid == geteuid() && via_user_is_distinct(credentials.uid);
}
