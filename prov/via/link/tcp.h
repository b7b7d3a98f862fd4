/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The TCP sockets of one endpoint: listeners on the number of its UDP port, and connections, all
 * in one epoll set. No call blocks. Errors are negative.
 */
#pragma once

#include <sys/uio.h>
#include <via/address.h>

enum { VIA_TCP_EVENTS_MAX = 32, VIA_TCP_LISTENERS_MAX = 4 };

struct via_tcp_socket {
	int fd; /* -1: closed */
	/*
	 * Whether a read or a write may succeed. Epoll events set these, and a read or write that
	 * would block clears them.
	 */
	bool readable, writable;
	/*
	 * The peer has closed. No further event will come, so read on until the end of the stream.
	 */
	bool hung_up;
	bool listens;
	/*
	 * The socket is a tunnel, for which frames cannot stand in, so it does not count towards
	 * our share of descriptors.
	 */
	bool vital;
	int traffic_class, unsent_max;
};

struct via_tcp {
	int epoll_fd;
	struct via_tcp_socket listeners[VIA_TCP_LISTENERS_MAX];
	size_t listener_count;
	union via_address bound;
	size_t sockets_max; /* in the whole process */
};

struct via_tcp_health {
	uint64_t resent; /* segments, without those that have since proved needless */
	size_t segment_size;
	uint64_t round_trip_ns;
	bool answered; /* the far kernel has acknowledged all that was sent, or has no room for more
			*/
	bool stuck;    /* it has ignored three repeats, which takes over a second */
};

int via_tcp_open(struct via_tcp *tcp, const union via_address *bound, size_t sockets_max);
/* At this host's address and our port; for NULL, at the bound address. */
int via_tcp_listen(struct via_tcp *tcp, const union via_address *host);
void via_tcp_close(struct via_tcp *tcp);
/* Notes events in their sockets, and returns those of them that are connections. */
unsigned via_tcp_poll(struct via_tcp *tcp, struct via_tcp_socket *sockets[VIA_TCP_EVENTS_MAX]);

/*
 * The socket becomes writable once it is connected. `from` may be NULL. -EMFILE: we have our share
 * of descriptors, which an `urgent` call may exceed by a few.
 */
int via_tcp_dial(struct via_tcp *tcp, struct via_tcp_socket *socket, const union via_address *from,
		 const union via_address *to, bool urgent);
bool via_tcp_has_callers(const struct via_tcp *tcp);
/* Has every listener tried again. epoll does not tell twice of a caller that was left waiting. */
void via_tcp_expect_callers(struct via_tcp *tcp);
/*
 * Accepts a connection even beyond our share of descriptors, since it may be needed as a tunnel.
 * Check via_tcp_exceeds_share once its use is known.
 */
int via_tcp_accept(struct via_tcp *tcp, struct via_tcp_socket *socket);
bool via_tcp_exceeds_share(const struct via_tcp *tcp, const struct via_tcp_socket *socket);
void via_tcp_make_vital(struct via_tcp_socket *socket);
/* Moves a connection to another's epoll set, which another thread may be polling. */
int via_tcp_hand_over(struct via_tcp *tcp, struct via_tcp_socket *socket, struct via_tcp *heir);
/* The address of the far end or of ours; all zeroes if there is none. */
union via_address via_tcp_address(const struct via_tcp_socket *socket, bool far);
/* The kernel acknowledges nothing more. What it has acknowledged can still be read. */
void via_tcp_shut_down(struct via_tcp_socket *socket);
/* Closes the socket. Unless it is vital, what has not been sent is dropped. */
void via_tcp_reset(struct via_tcp *tcp, struct via_tcp_socket *socket);
void via_tcp_mark(struct via_tcp *tcp, struct via_tcp_socket *socket, int traffic_class);
/*
 * A socket that `shares` its data with others buffers little unsent data, so that the faster
 * sockets get more of it.
 */
void via_tcp_set_sharing(struct via_tcp_socket *socket, bool shares);
/* From now on the kernel probes an idle connection, so that `stuck` shows a dead host. */
void via_tcp_keep_alive(const struct via_tcp_socket *socket);
struct via_tcp_health via_tcp_health(const struct via_tcp_socket *socket);
/* Whether this is Linux's own TCP. A sandbox's may neither count nor keep bytes as that does. */
bool via_tcp_is_native(const struct via_tcp_socket *socket);
/* How many of the bytes that were written the far kernel has not acknowledged. */
size_t via_tcp_in_flight(const struct via_tcp_socket *socket);

/* Returns the number of bytes, which is 0 if none are there. The end of the stream is -EPIPE. */
ssize_t via_tcp_read(struct via_tcp_socket *socket, const struct iovec *iov, size_t count);
/* Returns how many bytes it took. */
ssize_t via_tcp_write(struct via_tcp_socket *socket, const struct iovec *iov, size_t count);
