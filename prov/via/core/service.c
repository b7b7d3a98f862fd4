/* SPDX-License-Identifier: BSD-2-Clause */
/* Abstract sockets through which processes of one user ask things of a helper. */
#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <via/system.h>
#include <via/times.h>
#include <via/user.h>

#include "core/helper.h"

/* Socket timeouts. The server's bounds how long a stalled client can block the helper. */
static const struct timeval SERVER_PATIENCE = { 0, VIA_RESPONSE_NS / VIA_MICROSECOND },
			    CALLER_PATIENCE = { 5, 0 };

static int open_socket(const char *name, int flags, struct sockaddr_un *address, socklen_t *length)
{
	size_t size = strlen(name);

	if (size >= sizeof(address->sun_path))
		return -ENAMETOOLONG;
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(address->sun_path + 1, name, size);
	*length = offsetof(struct sockaddr_un, sun_path) + 1 + size;
	return via_fd_keep(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
}

void via_service_adopt(struct via_service *service, int listener)
{
	/*
	 * Make this probe now, while a descriptor is free: its result is cached, and an accepted
	 * connection may later take the last descriptor.
	 */
	via_connections_name_peers();
	service->fd = listener;
	service->deaf_until_ns = 0;
	via_helper_pause();
	via_helper_add_service(service);
	via_helper_resume();
}

int via_service_open(struct via_service *service, const char *name)
{
	struct sockaddr_un address;
	socklen_t length;
	int fd = open_socket(name, SOCK_NONBLOCK, &address, &length), error;

	service->fd = -1;
	if (fd < 0)
		return fd;
	if (bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN)) {
		error = -errno;
		via_fd_close(fd);
		return error;
	}
	via_service_adopt(service, fd);
	return 0;
}

void via_service_close(struct via_service *service)
{
	if (service->fd < 0)
		return;
	via_helper_pause();
	via_list_remove(&service->node);
	via_fd_close(service->fd);
	service->fd = -1;
	via_helper_resume();
}

void via_service_accept(struct via_service *service)
{
	int fd = via_fd_keep(accept4(via_fd_verify(service->fd), NULL, NULL, SOCK_CLOEXEC));

	if (fd < 0 && fd != -EAGAIN)
		service->deaf_until_ns = via_now_ns() + VIA_RESPONSE_NS;
	if (fd >= 0 &&
	    !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &SERVER_PATIENCE, sizeof(SERVER_PATIENCE)) &&
	    !setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &SERVER_PATIENCE, sizeof(SERVER_PATIENCE)) &&
	    !via_user_check(fd))
		service->serve(service, fd);
	via_fd_close(fd);
}

int via_service_call(const char *name)
{
	struct sockaddr_un address;
	socklen_t length;
	int fd = open_socket(name, 0, &address, &length), error;

	if (fd < 0)
		return fd;
	if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &CALLER_PATIENCE, sizeof(CALLER_PATIENCE)) ||
	    connect(fd, (struct sockaddr *)&address, length))
		error = -errno;
	else
		error = via_user_check(fd);
	if (error)
		via_fd_close(fd);
	return error ? error : fd;
}
