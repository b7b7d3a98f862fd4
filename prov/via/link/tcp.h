/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The TCP sockets of one endpoint: a listener on the number of its UDP port, and connections, all
 * in one epoll set. No call blocks. Errors are negative.
 */
#pragma once

#include <sys/uio.h>
#include <via/address.h>

enum { VIA_TCP_EVENTS_MAX = 32 };

struct via_tcp_socket {
	int fd; /* -1: closed */
	/* Whether a call may succeed. Events set these, and the call that finds out otherwise
	 * clears. */
	bool readable, writable;
	bool hung_up; /* its end follows what is left to read, with no further event */
	bool tunnel;  /* it carries frames, and is no stream */
	int traffic_class;
};

struct via_tcp {
	int epoll_fd;
	struct via_tcp_socket listener;
	union via_address bound;
	size_t sockets_max; /* in the whole process */
};

struct via_tcp_health {
	uint64_t resent, missing; /* in segments: ever, and now */
	size_t segment_size;
	uint64_t round_trip_ns;
};

int via_tcp_open(struct via_tcp *tcp, const union via_address *bound, size_t sockets_max);
int via_tcp_listen(struct via_tcp *tcp);
void via_tcp_close(struct via_tcp *tcp);
/* Notes events in their sockets, and returns those of them that are connections. */
unsigned via_tcp_poll(struct via_tcp *tcp, struct via_tcp_socket *stirred[VIA_TCP_EVENTS_MAX]);

/* The socket becomes writable once it is connected. -EMFILE: we have our share of descriptors. */
int via_tcp_dial(struct via_tcp *tcp, struct via_tcp_socket *socket, const union via_address *to,
		 bool tunnel);
/* The caller may want a tunnel, so the share of streams is checked later. */
int via_tcp_accept(struct via_tcp *tcp, struct via_tcp_socket *socket);
bool via_tcp_exceeds_share(const struct via_tcp *tcp, const struct via_tcp_socket *socket);
/* Moves a connection to `tunnel`, or closes it. Another thread may be polling `heir`. */
int via_tcp_make_tunnel(struct via_tcp *tcp, struct via_tcp_socket *socket, struct via_tcp *heir,
			struct via_tcp_socket *tunnel);
int via_tcp_far_address(const struct via_tcp_socket *socket, union via_address *address);
/* Closes it. A stream drops what has not been sent. */
void via_tcp_reset(struct via_tcp *tcp, struct via_tcp_socket *socket);
void via_tcp_mark(struct via_tcp *tcp, struct via_tcp_socket *socket, int traffic_class);
struct via_tcp_health via_tcp_health(const struct via_tcp_socket *socket);

/* Returns the number of bytes, which is 0 if none are there. The end of the stream is -EPIPE. */
ssize_t via_tcp_read(struct via_tcp_socket *socket, const struct iovec *iov, size_t count);
/* Returns how many bytes it took. */
ssize_t via_tcp_write(struct via_tcp_socket *socket, const struct iovec *iov, size_t count);
