/* SPDX-License-Identifier: BSD-2-Clause */
/* The connection over which two sides agree on what to do. */
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "cli.h"

enum { CONNECT_ATTEMPTS = 50, RETRY_US = 100000, PATIENCE_SECONDS = 120 };

static int try_address(const struct addrinfo *address, bool listens)
{
	int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), on = 1, off = 0, taken,
	    error;

	if (fd < 0)
		return -1;
	setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
	setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){ 10, 0 }, sizeof(struct timeval));
	if (!listens && !connect(fd, address->ai_addr, address->ai_addrlen))
		return fd;
	taken = listens && !bind(fd, address->ai_addr, address->ai_addrlen) && !listen(fd, 1)
			? accept4(fd, NULL, NULL, SOCK_CLOEXEC)
			: -1;
	error = errno == EINPROGRESS ? ETIMEDOUT : errno;
	close(fd);
	errno = error;
	return taken;
}

int control_open(const char *host, const char *port, const char *purpose)
{
	struct addrinfo *list,
		hints = { .ai_flags = host ? 0 : AI_PASSIVE, .ai_socktype = SOCK_STREAM };
	char ours[32] = "", theirs[sizeof(ours)];
	int fd = -1, on = 1, error = getaddrinfo(host, port, &hints, &list);

	if (error)
		die(EXIT_USAGE, "%s, port %s: %s", host ? host : "this host", port,
		    gai_strerror(error));
	if (!host)
		fprintf(stderr, "Waiting on port %s for `via %s HOST` on the other host.\n", port,
			purpose);
	/* The listener may be a moment behind, and prefers the address that takes both families. */
	for (unsigned attempt = 0; fd < 0 && attempt < (host ? CONNECT_ATTEMPTS : 2); attempt++) {
		for (const struct addrinfo *address = list; address && fd < 0;
		     address = address->ai_next)
			if (host || attempt || address->ai_family == AF_INET6)
				fd = try_address(address, !host);
		if (fd < 0 && host && (errno != ECONNREFUSED || usleep(RETRY_US)))
			break;
	}
	freeaddrinfo(list);
	if (fd < 0 && !host)
		die(EXIT_PROBLEM, "cannot listen on port %s: %s", port, strerror(errno));
	if (fd < 0)
		die(EXIT_PROBLEM, "cannot reach %s on TCP port %s: %s; run `via %s --listen` there",
		    host, port, strerror(errno), purpose);
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ PATIENCE_SECONDS, 0 },
		   sizeof(struct timeval));
	snprintf(ours, sizeof(ours), "via %s " PACKAGE_VERSION, purpose);
	control_exchange(fd, ours, theirs, sizeof(ours));
	if (memcmp(ours, theirs, sizeof(ours)) != 0)
		die(EXIT_PROBLEM, "the other side is not `%s`", ours);
	return fd;
}

void control_send(int control, const void *bytes, size_t size)
{
	if (send(control, bytes, size, MSG_NOSIGNAL) != (ssize_t)size)
		die(EXIT_PROBLEM, "the other side has gone");
}

void control_receive(int control, void *bytes, size_t size)
{
	if (recv(control, bytes, size, MSG_WAITALL) != (ssize_t)size)
		die(EXIT_PROBLEM, "the other side has gone");
}

void control_exchange(int control, const void *ours, void *theirs, size_t size)
{
	control_send(control, ours, size);
	control_receive(control, theirs, size);
}

bool control_is_ready(int control)
{
	return poll(&(struct pollfd){ .fd = control, .events = POLLIN }, 1, 0) > 0;
}

void control_local_address(int control, union via_address *address)
{
	union via_address found = { 0 };
	socklen_t size = sizeof(found);

	getsockname(control, &found.any, &size);
	*address = found;
	if (found.any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&found.ipv6.sin6_addr)) {
		*address = (union via_address){ .ipv4.sin_family = AF_INET };
		memcpy(&address->ipv4.sin_addr, found.ipv6.sin6_addr.s6_addr + 12, 4);
	}
	via_address_set_port(address, 0);
}
