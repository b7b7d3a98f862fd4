/* SPDX-License-Identifier: BSD-2-Clause */
/* TCP sockets, within a share of the process's descriptors. */
#include "tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <via/fork.h>
#include <via/system.h>

#include <linux/sockios.h>

#include "udp.h"

enum {
	/*
	 * TCP_DEFER_ACCEPT: for this many seconds, the kernel does not report a connection that has
	 * sent nothing.
	 */
	SILENT_CALLER_SECONDS = 5,
	/* Two blocks keep the link busy between polls. More would only delay the other channels. */
	UNSENT_MAX = 2 << 20,
	SHARING_UNSENT_MAX = 256 << 10,
	URGENT_EXTRAS = 2,
	REPEATS_MAX = 3,
};

static atomic_size_t socket_count;

/* A forked child closes the sockets that it inherits. */
static void enter_child(void)
{
	socket_count = 0;
}

VIA_AT_FORK(enter_child, NULL)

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
	return keep_below(fd, via_fd_limit() / 2);
}

static size_t share_of(const struct via_tcp *tcp)
{
	return via_min(tcp->sockets_max, via_fd_limit() / 4);
}

bool via_tcp_exceeds_share(const struct via_tcp *tcp, const struct via_tcp_socket *socket)
{
	return !socket->vital &&
	       ((size_t)socket->fd >= via_fd_limit() / 2 || socket_count > share_of(tcp));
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
	*tcp = (struct via_tcp){ .epoll_fd = keep_optional(epoll_create1(EPOLL_CLOEXEC)),
				 .bound = *bound,
				 .sockets_max = sockets_max };
	return tcp->epoll_fd < 0 ? tcp->epoll_fd : 0;
}

int via_tcp_listen(struct via_tcp *tcp, const union via_address *host)
{
	struct via_tcp_socket *listener = &tcp->listeners[tcp->listener_count];
	union via_address address = host ? *host : tcp->bound;
	int fd = keep_optional(new_socket(tcp)), error;

	assert(tcp->listener_count < VIA_TCP_LISTENERS_MAX);
	*listener = (struct via_tcp_socket){ .fd = fd, .listens = true };
	via_address_set_port(&address, via_address_port(&tcp->bound));
	if (!(error = fd < 0 ? fd : bind_to(fd, &address))) {
		via_set_option(fd, SOL_TCP, TCP_DEFER_ACCEPT, SILENT_CALLER_SECONDS);
		error = listen(fd, SOMAXCONN) ? -errno : watch(tcp, listener);
	}
	if (error)
		via_fd_close(fd);
	tcp->listener_count += !error;
	return error;
}

void via_tcp_close(struct via_tcp *tcp)
{
	while (tcp->listener_count)
		via_fd_close(tcp->listeners[--tcp->listener_count].fd);
	via_fd_close(tcp->epoll_fd);
}

unsigned via_tcp_poll(struct via_tcp *tcp, struct via_tcp_socket *sockets[VIA_TCP_EVENTS_MAX])
{
	struct epoll_event events[VIA_TCP_EVENTS_MAX];
	long ready = via_call(epoll_pwait, tcp->epoll_fd, events, VIA_TCP_EVENTS_MAX, 0, NULL, 0);
	unsigned count = 0;

	for (long i = 0; i < ready; i++) {
		struct via_tcp_socket *socket = events[i].data.ptr;

		socket->hung_up |= !!(events[i].events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR));
		socket->readable |= events[i].events & EPOLLIN || socket->hung_up;
		socket->writable |= !!(events[i].events & EPOLLOUT);
		if (!socket->listens)
			sockets[count++] = socket;
	}
	return count;
}

static void set_linger(const struct via_tcp_socket *socket, bool resets)
{
	setsockopt(socket->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ resets, 0 },
		   sizeof(struct linger));
}

/*
 * A vital socket is a tunnel. Its last frames must reach the peer, so it closes with a FIN instead
 * of a reset.
 */
void via_tcp_make_vital(struct via_tcp_socket *socket)
{
	if (socket->vital || socket->fd < 0)
		return;
	socket->vital = true;
	socket_count--;
	set_linger(socket, false);
}

/*
 * A new connection may become a tunnel, so it may take any descriptor but those in the last eighth
 * of the limit.
 */
static int adopt(struct via_tcp_socket *socket, int fd)
{
	*socket = (struct via_tcp_socket){ .fd = keep_below(fd, via_fd_limit() / 8 * 7) };
	if (socket->fd < 0)
		return socket->fd;
	socket_count++;
	via_set_option(socket->fd, SOL_TCP, TCP_NODELAY, 1);
	via_tcp_set_sharing(socket, false);
	set_linger(socket, true);
	return 0;
}

int via_tcp_dial(struct via_tcp *tcp, struct via_tcp_socket *socket, const union via_address *from,
		 const union via_address *to, bool urgent)
{
	/* Usually the address that our frames have, so that both take the same route. */
	union via_address source = from ? *from : tcp->bound;
	int error = -EMFILE;

	*socket = (struct via_tcp_socket){ .fd = -1 };
	if (socket_count < share_of(tcp) + (urgent ? URGENT_EXTRAS : 0))
		error = adopt(socket, new_socket(tcp));
	if (!error && !urgent && via_tcp_exceeds_share(tcp, socket))
		error = -EMFILE;
	via_address_set_port(&source, 0);
	if (!error) {
		via_set_option(socket->fd, SOL_IP, IP_BIND_ADDRESS_NO_PORT, 1);
		error = bind_to(socket->fd, &source);
	}
	if (!error && via_call(connect, socket->fd, &to->any, via_address_size(to)) &&
	    errno != EINPROGRESS)
		error = -errno;
	if (error || (error = watch(tcp, socket)))
		via_tcp_reset(tcp, socket);
	return error;
}

/*
 * Returns the index of a listener that has a pending connection, or `listener_count` if none has.
 */
static size_t called_listener(const struct via_tcp *tcp)
{
	size_t i = 0;

	while (i < tcp->listener_count && !tcp->listeners[i].readable)
		i++;
	return i;
}

bool via_tcp_has_callers(const struct via_tcp *tcp)
{
	return called_listener(tcp) < tcp->listener_count;
}

void via_tcp_expect_callers(struct via_tcp *tcp)
{
	for (size_t i = 0; i < tcp->listener_count; i++)
		tcp->listeners[i].readable = true;
}

int via_tcp_accept(struct via_tcp *tcp, struct via_tcp_socket *socket)
{
	struct via_tcp_socket *listener = &tcp->listeners[called_listener(tcp)];
	int fd = (int)via_call(accept4, listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	int error;

	listener->readable = fd >= 0 || errno == ECONNABORTED;
	error = adopt(socket, fd);
	if (error || (error = watch(tcp, socket)))
		via_tcp_reset(tcp, socket);
	socket->readable = socket->writable = !error;
	return error;
}

int via_tcp_hand_over(struct via_tcp *tcp, struct via_tcp_socket *socket, struct via_tcp *heir)
{
	epoll_ctl(tcp->epoll_fd, EPOLL_CTL_DEL, socket->fd, NULL);
	return watch(heir, socket);
}

union via_address via_tcp_address(const struct via_tcp_socket *socket, bool far)
{
	union via_address address = { 0 };
	socklen_t size = sizeof(address);

	if (far ? getpeername(socket->fd, &address.any, &size)
		: getsockname(socket->fd, &address.any, &size))
		address = (union via_address){ 0 };
	return address;
}

void via_tcp_shut_down(struct via_tcp_socket *socket)
{
	shutdown(socket->fd, SHUT_RDWR);
	socket->readable = socket->hung_up = true;
}

void via_tcp_reset(struct via_tcp *tcp, struct via_tcp_socket *socket)
{
	if (socket->fd >= 0) {
		/* A child that is being forked may hold the socket, and so keep it in the set. */
		epoll_ctl(tcp->epoll_fd, EPOLL_CTL_DEL, socket->fd, NULL);
		via_fd_close(socket->fd);
		socket_count -= !socket->vital;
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

void via_tcp_set_sharing(struct via_tcp_socket *socket, bool shares)
{
	int unsent_max = shares ? SHARING_UNSENT_MAX : UNSENT_MAX;

	if (socket->unsent_max != unsent_max)
		via_set_option(socket->fd, SOL_TCP, TCP_NOTSENT_LOWAT, unsent_max);
	socket->unsent_max = unsent_max;
}

void via_tcp_keep_alive(const struct via_tcp_socket *socket)
{
	via_set_option(socket->fd, SOL_TCP, TCP_KEEPIDLE, 1);
	via_set_option(socket->fd, SOL_TCP, TCP_KEEPINTVL, 1);
	via_set_option(socket->fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

struct via_tcp_health via_tcp_health(const struct via_tcp_socket *socket)
{
	/*
	 * The offset of tcpi_dsack_dups, the count of spurious retransmissions. The C library's
	 * struct tcp_info ends before that field.
	 */
	enum { NEEDLESS_AT = 216 };
	uint32_t words[NEEDLESS_AT / 4 + 1] = { 0 };
	struct tcp_info info = { 0 };

	getsockopt(socket->fd, SOL_TCP, TCP_INFO, words, &(socklen_t){ sizeof(words) });
	memcpy(&info, words, via_min(sizeof(info), sizeof(words)));
	return (struct via_tcp_health){
		.resent = info.tcpi_total_retrans -
			  via_min(info.tcpi_total_retrans, words[NEEDLESS_AT / 4]),
		.segment_size = info.tcpi_snd_mss,
		.round_trip_ns = info.tcpi_rtt * VIA_MICROSECOND,
		.answered = info.tcpi_state == TCP_ESTABLISHED && !info.tcpi_unacked &&
			    info.tcpi_probes <= 1,
		.stuck = info.tcpi_retransmits >= REPEATS_MAX || info.tcpi_probes >= REPEATS_MAX,
	};
}

bool via_tcp_is_native(const struct via_tcp_socket *socket)
{
	return !via_call(ioctl, socket->fd, SIOCOUTQNSD, &(int){ 0 });
}

size_t via_tcp_in_flight(const struct via_tcp_socket *socket)
{
	int count = INT32_MAX;

	via_call(ioctl, socket->fd, SIOCOUTQ, &count);
	return count;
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
