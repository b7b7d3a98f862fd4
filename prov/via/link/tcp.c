/* SPDX-License-Identifier: BSD-2-Clause */
/* TCP sockets, within a share of the process's descriptors. */
#include "tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <via/system.h>

#include "udp.h"

enum {
	/* The kernel keeps a caller who says nothing to itself for this many seconds. */
	SILENT_CALLER_SECONDS = 5,
	/* Two blocks keep the link busy between polls. More would only delay the other channels. */
	UNSENT_MAX = 2 << 20,
};

static atomic_size_t socket_count;

/* A forked child closes the sockets that it inherits. */
static void enter_child(void)
{
	socket_count = 0;
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, enter_child);
}

static size_t descriptor_limit(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_cur;
}

/* A new descriptor is the lowest that is free, so its number tells how many are in use. */
static int keep_below(int fd, size_t limit)
{
	if (fd < 0 || (size_t)fd < limit)
		return via_fd_keep(fd);
	close(fd);
	return -EMFILE;
}

/* As via_fd_keep, but gives -EMFILE for a descriptor that the application may soon need. */
static int keep_optional(int fd)
{
	return keep_below(fd, descriptor_limit() / 2);
}

bool via_tcp_exceeds_share(const struct via_tcp *tcp, const struct via_tcp_socket *socket)
{
	size_t limit = descriptor_limit();

	return (size_t)socket->fd >= limit / 2 ||
	       socket_count > via_min(tcp->sockets_max, limit / 4);
}

static int watch(const struct via_tcp *tcp, struct via_tcp_socket *socket)
{
	struct epoll_event event = { EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, { socket } };

	return epoll_ctl(tcp->epoll_fd, EPOLL_CTL_ADD, socket->fd, &event) ? -errno : 0;
}

static int new_socket(const struct via_tcp *tcp)
{
	return socket(tcp->bound.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* The address may be shared with connections, ours or others', but not with another listener. */
static int bind_to(int fd, const union via_address *address)
{
	via_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (address->any.sa_family == AF_INET6)
		via_set_option(fd, SOL_IPV6, IPV6_V6ONLY, 1);
	return bind(fd, &address->any, via_address_size(address)) ? -errno : 0;
}

int via_tcp_open(struct via_tcp *tcp, const union via_address *bound, size_t sockets_max)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, watch_forks);
	*tcp = (struct via_tcp){ .epoll_fd = keep_optional(epoll_create1(EPOLL_CLOEXEC)),
				 .listener.fd = -1,
				 .bound = *bound,
				 .sockets_max = sockets_max };
	return tcp->epoll_fd < 0 ? tcp->epoll_fd : 0;
}

int via_tcp_listen(struct via_tcp *tcp)
{
	int fd = tcp->listener.fd = keep_optional(new_socket(tcp));
	int error = fd < 0 ? fd : bind_to(fd, &tcp->bound);

	if (!error) {
		via_set_option(fd, SOL_TCP, TCP_DEFER_ACCEPT, SILENT_CALLER_SECONDS);
		error = listen(fd, SOMAXCONN) ? -errno : watch(tcp, &tcp->listener);
	}
	if (error) {
		via_fd_close(fd);
		tcp->listener.fd = -1;
	}
	return error;
}

void via_tcp_close(struct via_tcp *tcp)
{
	via_fd_close(tcp->listener.fd);
	via_fd_close(tcp->epoll_fd);
}

unsigned via_tcp_poll(struct via_tcp *tcp, struct via_tcp_socket *stirred[VIA_TCP_EVENTS_MAX])
{
	struct epoll_event events[VIA_TCP_EVENTS_MAX];
	long ready = via_call(epoll_pwait, tcp->epoll_fd, events, VIA_TCP_EVENTS_MAX, 0, NULL, 0);
	unsigned count = 0;

	for (long i = 0; i < ready; i++) {
		struct via_tcp_socket *socket = events[i].data.ptr;

		socket->hung_up |= !!(events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR));
		socket->readable |= events[i].events & EPOLLIN || socket->hung_up;
		socket->writable |= !!(events[i].events & EPOLLOUT);
		if (socket != &tcp->listener)
			stirred[count++] = socket;
	}
	return count;
}

/* A closed stream is reset, since frames repeat its data. A tunnel's last frames still count. */
static void set_purpose(struct via_tcp_socket *socket, bool tunnel)
{
	socket->tunnel = tunnel;
	socket_count += !tunnel;
	setsockopt(socket->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ !tunnel, 0 },
		   sizeof(struct linger));
}

/* Nothing can stand in for a tunnel, so it may have all but the last eighth of the descriptors. */
static int adopt(struct via_tcp_socket *socket, int fd, bool tunnel)
{
	*socket = (struct via_tcp_socket){ .fd = keep_below(fd, descriptor_limit() / 8 * 7) };
	if (socket->fd < 0)
		return socket->fd;
	via_set_option(socket->fd, SOL_TCP, TCP_NODELAY, 1);
	via_set_option(socket->fd, SOL_TCP, TCP_NOTSENT_LOWAT, UNSENT_MAX);
	set_purpose(socket, tunnel);
	return 0;
}

int via_tcp_dial(struct via_tcp *tcp, struct via_tcp_socket *socket, const union via_address *to,
		 bool tunnel)
{
	union via_address from = tcp->bound;
	int error = adopt(socket, new_socket(tcp), tunnel);

	if (!error && !tunnel && via_tcp_exceeds_share(tcp, socket))
		error = -EMFILE;
	/* From the address that our frames have, so that both take the same route. */
	via_address_set_port(&from, 0);
	if (!error) {
		via_set_option(socket->fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, 1);
		error = bind_to(socket->fd, &from);
	}
	if (!error && via_call(connect, socket->fd, &to->any, via_address_size(to)) &&
	    errno != EINPROGRESS)
		error = -errno;
	if (error || (error = watch(tcp, socket)))
		via_tcp_reset(tcp, socket);
	return error;
}

int via_tcp_accept(struct via_tcp *tcp, struct via_tcp_socket *socket)
{
	int fd = (int)via_call(accept4, tcp->listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	int error;

	tcp->listener.readable = fd >= 0 || errno == ECONNABORTED;
	error = adopt(socket, fd, false);
	if (error || (error = watch(tcp, socket)))
		via_tcp_reset(tcp, socket);
	socket->readable = socket->writable = !error;
	return error;
}

int via_tcp_make_tunnel(struct via_tcp *tcp, struct via_tcp_socket *socket, struct via_tcp *heir,
			struct via_tcp_socket *tunnel)
{
	int error;

	epoll_ctl(tcp->epoll_fd, EPOLL_CTL_DEL, socket->fd, NULL);
	*tunnel = *socket;
	*socket = (struct via_tcp_socket){ .fd = -1 };
	socket_count--;
	set_purpose(tunnel, true);
	if ((error = watch(heir, tunnel)))
		via_fd_close(tunnel->fd);
	return error;
}

int via_tcp_far_address(const struct via_tcp_socket *socket, union via_address *address)
{
	*address = (union via_address){ 0 };
	return getpeername(socket->fd, &address->any, &(socklen_t){ sizeof(*address) }) ? -errno
											: 0;
}

void via_tcp_reset(struct via_tcp *tcp, struct via_tcp_socket *socket)
{
	if (socket->fd >= 0) {
		/* A child that is being forked may hold the socket, and so keep it in the set. */
		epoll_ctl(tcp->epoll_fd, EPOLL_CTL_DEL, socket->fd, NULL);
		via_fd_close(socket->fd);
		socket_count -= !socket->tunnel;
	}
	*socket = (struct via_tcp_socket){ .fd = -1 };
}

void via_tcp_mark(struct via_tcp *tcp, struct via_tcp_socket *socket, int traffic_class)
{
	bool ipv6 = tcp->bound.any.sa_family == AF_INET6;

	if (socket->traffic_class != traffic_class)
		via_set_option(socket->fd, ipv6 ? SOL_IPV6 : SOL_IP, ipv6 ? IPV6_TCLASS : IP_TOS,
			       traffic_class);
	socket->traffic_class = traffic_class;
}

struct via_tcp_health via_tcp_health(const struct via_tcp_socket *socket)
{
	struct tcp_info info = { 0 };
	socklen_t size = sizeof(info);

	getsockopt(socket->fd, SOL_TCP, TCP_INFO, &info, &size);
	return (struct via_tcp_health){ info.tcpi_total_retrans, info.tcpi_lost, info.tcpi_snd_mss,
					info.tcpi_rtt * VIA_MICROSECOND };
}

static size_t length_of(const struct iovec *iov, size_t count)
{
	size_t length = 0;

	while (count)
		length += iov[--count].iov_len;
	return length;
}

ssize_t via_tcp_read(struct via_tcp_socket *socket, const struct iovec *iov, size_t count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = count };
	ssize_t length = via_call(recvmsg, socket->fd, &message, 0);

	if (length < 0 && errno != EAGAIN)
		return -errno;
	socket->readable =
		length > 0 && (socket->hung_up || (size_t)length == length_of(iov, count));
	return length > 0 ? length : length ? 0 : -EPIPE;
}

/*
 * The kernel always copies. Pages that it was only lent (vmsplice, MSG_ZEROCOPY) cannot be taken
 * back, so a receiver could get what the program wrote there after it had abandoned the send.
 */
ssize_t via_tcp_write(struct via_tcp_socket *socket, const struct iovec *iov, size_t count)
{
	struct msghdr message = { .msg_iov = (struct iovec *)iov, .msg_iovlen = count };
	ssize_t length = via_call(sendmsg, socket->fd, &message, MSG_NOSIGNAL);

	if (length >= 0)
		return length;
	socket->writable = false;
	return errno == EAGAIN ? 0 : -errno;
}
