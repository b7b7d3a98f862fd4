/* SPDX-License-Identifier: BSD-2-Clause */
/* Tells users apart. In a user namespace, their user ids alone are not enough for that. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <via/descriptor.h>
#include <via/user.h>

enum { DEFAULT_OVERFLOW_UID = 65534 };

/* The number in a column of a file's first line. */
static unsigned long read_number(const char *path, unsigned column, unsigned long fallback)
{
	int fd = via_fd_lift(open(path, O_RDONLY | O_CLOEXEC));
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

static struct ucred peer_of(int connection)
{
	struct ucred credentials = { .uid = -1 };

	getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &credentials,
		   &(socklen_t){ sizeof(credentials) });
	return credentials;
}

/*
 * Whether SO_PEERCRED really describes the peer. gVisor returns the caller's own credentials, which
 * shows on a socket that has no peer. If no socket can be opened, the safe answer is no.
 */
bool via_connections_name_peers(void)
{
	static atomic_int known; /* 1: yes; -1: no */
	int fd = known ? -1 : via_fd_lift(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));

	if (fd >= 0) {
		known = peer_of(fd).pid == getpid() ? -1 : 1;
		close(fd);
	}
	return known > 0;
}

struct controls {
	_Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct ucred)) +
					    CMSG_SPACE(sizeof(int))];
};

static void add_control(struct msghdr *message, int type, const void *value, size_t size)
{
	struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);

	*header = (struct cmsghdr){ CMSG_LEN(size), SOL_SOCKET, type };
	memcpy(CMSG_DATA(header), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

int via_user_send(int connection, const void *bytes, size_t size, int fd)
{
	struct controls controls = { 0 };
	struct msghdr message = { .msg_iov = &(struct iovec){ (void *)bytes, size },
				  .msg_iovlen = 1,
				  .msg_control = &controls };

	if (!via_connections_name_peers())
		add_control(&message, SCM_CREDENTIALS,
			    &(struct ucred){ getpid(), geteuid(), getegid() },
			    sizeof(struct ucred));
	if (fd >= 0)
		add_control(&message, SCM_RIGHTS, &fd, sizeof(fd));
	return sendmsg(connection, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

static void read_control(const struct cmsghdr *header, int *fd, struct ucred *sender)
{
	size_t size = header->cmsg_len - CMSG_LEN(0);

	if (header->cmsg_type == SCM_CREDENTIALS && size == sizeof(*sender))
		memcpy(sender, CMSG_DATA(header), size);
	for (size_t at = 0; header->cmsg_type == SCM_RIGHTS && at < size; at += sizeof(*fd)) {
		if (*fd >= 0)
			close(*fd);
		memcpy(fd, CMSG_DATA(header) + at, sizeof(*fd));
		*fd = via_fd_lift(*fd);
	}
}

ssize_t via_user_receive(int connection, void *bytes, size_t size, int *fd, struct ucred *sender)
{
	bool named = via_connections_name_peers();
	struct controls controls;
	struct msghdr message = { .msg_iov = &(struct iovec){ bytes, size },
				  .msg_iovlen = 1,
				  .msg_control = &controls,
				  .msg_controllen = sizeof(controls) };
	ssize_t received;

	*fd = -1;
	*sender = named ? peer_of(connection) : (struct ucred){ .uid = -1 };
	if (!named)
		setsockopt(connection, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int));
	received = recvmsg(connection, &message, MSG_CMSG_CLOEXEC);
	received = received < 0 ? -errno : received;
	if (!named)
		setsockopt(connection, SOL_SOCKET, SO_PASSCRED, &(int){ 0 }, sizeof(int));
	for (struct cmsghdr *header = received < 0 ? NULL : CMSG_FIRSTHDR(&message); header;
	     header = CMSG_NXTHDR(&message, header))
		read_control(header, fd, sender);
	return received;
}

int via_user_check(int connection)
{
	struct ucred peer = { .uid = -1 };
	char byte = 0;
	int fd = -1;

	if (via_connections_name_peers())
		peer = peer_of(connection);
	else if (via_user_send(connection, &byte, 1, -1) ||
		 via_user_receive(connection, &byte, 1, &fd, &peer) != 1)
		return -ECONNRESET;
	if (fd >= 0)
		close(fd);
	return peer.uid == geteuid() && via_user_is_distinct(peer.uid) ? 0 : -EACCES;
}
