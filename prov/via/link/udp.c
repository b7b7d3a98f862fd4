/* SPDX-License-Identifier: BSD-2-Clause */
/* Opens a link's UDP sockets, and reads frames and errors from them. */
#include "udp.h"

#include "carrier.h"

#include <errno.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>
#include <via/compat.h>
#include <via/log.h>
#include <via/system.h>

#include <linux/errqueue.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>

enum {
	SOCKET_BUFFER = 8 << 20, /* holds the full grants of several senders */
	RECEIVE_MAX = 65536,
	/* A stride, a traffic class, and the address that the frame came to. */
	CONTROL_SIZE = 2 * CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(struct in6_pktinfo)),
	MTU_MIN = 576, /* every IPv4 host takes this much */
};

static size_t widen(int fd, int forced, int capped)
{
	socklen_t length = sizeof(int);
	int size = 0;

	if (via_set_option(fd, SOL_SOCKET, forced, SOCKET_BUFFER))
		via_set_option(fd, SOL_SOCKET, capped, SOCKET_BUFFER);
	getsockopt(fd, SOL_SOCKET, capped, &size, &length);
	return size;
}

size_t via_udp_widen(int fd)
{
	/*
	 * The kernel charges its own bookkeeping to the buffer too, so only half may be left for
	 * frames.
	 */
	return widen(fd, SO_RCVBUFFORCE, SO_RCVBUF) / 2;
}

void via_socket_widen_sends(int fd)
{
	widen(fd, SO_SNDBUFFORCE, SO_SNDBUF);
}

size_t via_socket_queued(int fd)
{
	int queued = 0;

	via_call(ioctl, fd, SIOCOUTQ, &queued);
	return queued;
}

/*
 * Linux's usual limit gives a send buffer of 416 KiB. A socket has room while under five eighths of
 * it are used. That is more than frames waiting for one neighbour's ARP reply can take, and it
 * leaves room for more than one batch.
 */
bool via_socket_has_room(int fd)
{
	uint32_t memory[SK_MEMINFO_VARS] = { 0 };
	socklen_t length = sizeof(memory);

	getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &length);
	return memory[SK_MEMINFO_WMEM_ALLOC] <= memory[SK_MEMINFO_SNDBUF] / 8 * 5;
}

unsigned via_sockets_look(struct pollfd *fds, unsigned count)
{
	long ready = via_call(ppoll, fds, count, &(struct timespec){ 0 }, NULL, 0);

	for (unsigned i = 0; ready < 0 && i < count; i++)
		fds[i].revents = POLLIN;
	return ready < 0 ? count : ready;
}

static int class_of(const struct via_udp *udp, enum via_lane lane)
{
	return via_lane_dscp(udp->dscp, lane) << 2 | (udp->ecn ? IPTOS_ECN_ECT0 : 0);
}

static int new_socket(int family)
{
	return via_fd_keep(socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

/*
 * Each option is an improvement that a kernel or sandbox may refuse. The normal lane's mark is the
 * socket's own, so that its frames need no control message. Returns as via_udp_widen.
 */
static size_t configure(const struct via_udp *udp, int fd, const struct via_interface *interface)
{
	if (udp->family == AF_INET6) {
		via_set_option(fd, SOL_IPV6, IPV6_V6ONLY, 1);
		via_set_option(fd, SOL_IPV6, IPV6_TCLASS, class_of(udp, VIA_LANE_NORMAL));
		via_set_option(fd, SOL_IPV6, IPV6_RECVTCLASS, 1);
		via_set_option(fd, SOL_IPV6, IPV6_RECVERR, 1);
		via_set_option(fd, SOL_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
		via_set_option(fd, SOL_IPV6, IPV6_DONTFRAG, 1);
		via_set_option(fd, SOL_IPV6, IPV6_MULTICAST_IF, (int)interface->index);
		via_set_option(fd, SOL_IPV6, IPV6_MULTICAST_ALL, 0);
	} else {
		struct ip_mreqn exit = { .imr_address = interface->address.ipv4.sin_addr,
					 .imr_ifindex = (int)interface->index };

		via_set_option(fd, SOL_IP, IP_TOS, class_of(udp, VIA_LANE_NORMAL));
		via_set_option(fd, SOL_IP, IP_RECVTOS, 1);
		via_set_option(fd, SOL_IP, IP_RECVERR, 1);
		via_set_option(fd, SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
		setsockopt(fd, SOL_IP, IP_MULTICAST_IF, &exit, sizeof(exit));
		via_set_option(fd, SOL_IP, IP_MULTICAST_ALL, 0);
	}
	if (via_address_is_wildcard(&udp->bound) && udp->family == AF_INET6)
		via_set_option(fd, SOL_IPV6, IPV6_RECVPKTINFO, 1);
	else if (via_address_is_wildcard(&udp->bound))
		via_set_option(fd, SOL_IP, IP_PKTINFO, 1);
	if (udp->offload)
		via_set_option(fd, SOL_UDP, UDP_GRO, 1);
	/* A read that does not block polls the card once, however many microseconds this allows. */
	if (udp->busy_poll && via_set_option(fd, SOL_SOCKET, SO_BUSY_POLL, 1))
		via_warn("FI_VIA_BUSY_POLL has no effect: %s; this kernel may want CAP_NET_ADMIN",
			 strerror(errno));
	via_socket_widen_sends(fd);
	return via_udp_widen(fd);
}

static void share_port(const struct via_udp *udp, int twin, bool shared)
{
	for (unsigned socket = 0; socket < VIA_UDP_SOCKETS; socket++)
		via_set_option(via_fd_verify(via_udp_fd(udp, socket)), SOL_SOCKET, SO_REUSEPORT,
			       shared);
	via_set_option(twin, SOL_SOCKET, SO_REUSEPORT, shared);
}

/*
 * The port is open to sharing only during our own bind, and even then the kernel admits only
 * sockets of the same user that ask to share, which no endpoint's main socket does.
 */
int via_udp_open_twin(const struct via_udp *udp, const struct via_interface *interface)
{
	int fd = new_socket(udp->family), error;

	if (fd < 0)
		return fd;
	configure(udp, fd, interface);
	share_port(udp, fd, true);
	error = bind(fd, &udp->bound.any, via_address_size(&udp->bound)) ? -errno : 0;
	share_port(udp, fd, false);
	if (error)
		via_fd_close(fd);
	return error ? error : fd;
}

static int bind_port(struct via_udp *udp, uint16_t port)
{
	const union via_address *address = &udp->bound;

	via_address_set_port(&udp->bound, port);
	if (!bind(udp->fd, &address->any, via_address_size(address)))
		return 0;
	if (errno != EADDRNOTAVAIL)
		return -errno;
	/* An address of ours still names the endpoint while its interface is down or gone. */
	if (!via_address_is_local(address) || via_set_option(udp->fd, SOL_IP, IP_FREEBIND, 1))
		return -EADDRNOTAVAIL;
	return bind(udp->fd, &address->any, via_address_size(address)) ? -errno : 0;
}

/* Starts anywhere, so that a new endpoint seldom inherits the port of one that has just closed. */
static int bind_in_range(struct via_udp *udp, unsigned first, unsigned last)
{
	unsigned count = last - first + 1, start = via_hash(via_now_ns()) % count;
	int error = -EADDRINUSE;

	for (unsigned i = 0; i < count && (error == -EADDRINUSE || error == -EACCES); i++)
		error = bind_port(udp, first + (start + i) % count);
	return error;
}

static int take_address(struct via_udp *udp, const struct via_link_config *config,
			char reason[VIA_REASON_MAX])
{
	unsigned first = config->settings->port_first, last = config->settings->port_last;
	uint16_t port = via_address_port(&config->bind);
	bool ranged = last && !port;
	int error = ranged ? bind_in_range(udp, first, last) : bind_port(udp, port);
	socklen_t size = sizeof(udp->bound);
	char text[VIA_ADDRESS_TEXT_MAX];

	if (!error && getsockname(udp->fd, &udp->bound.any, &size))
		error = -errno;
	if (ranged && (error == -EADDRINUSE || error == -EACCES))
		snprintf(reason, VIA_REASON_MAX,
			 "FI_VIA_PORT_RANGE=%u-%u: no port is free; allow one for each endpoint",
			 first, last);
	else if (error)
		snprintf(reason, VIA_REASON_MAX, "cannot take the address %s: %s; choose another",
			 via_address_format(&config->bind, text), strerror(-error));
	return error;
}

int via_udp_open(struct via_udp *udp, const struct via_link_config *config,
		 const struct via_interface *interface, char reason[VIA_REASON_MAX])
{
	int family = config->bind.any.sa_family, error;

	*udp = (struct via_udp){
		.fd = new_socket(family),
		.family = family,
		.offload = config->settings->offload,
		.ecn = config->ecn,
		.busy_poll = config->settings->busy_poll,
		.dscp = config->dscp,
		.bound = config->bind,
		.buffer = aligned_alloc(VIA_CACHE_LINE, RECEIVE_MAX),
		.scratch = malloc(via_udp_scratch_size),
		.groups_fd = -1,
	};
	via_list_init(&udp->groups);
	for (unsigned i = 0; i < VIA_UDP_CONNECTED_MAX; i++)
		udp->connected_fds[i] = -1;
	for (unsigned lane = 0; lane < VIA_LANE_COUNT; lane++)
		if (class_of(udp, lane) != class_of(udp, VIA_LANE_NORMAL))
			udp->classes[lane] = class_of(udp, lane);
	if (udp->fd < 0 || !udp->buffer || !udp->scratch) {
		error = udp->fd < 0 ? udp->fd : -ENOMEM;
		snprintf(reason, VIA_REASON_MAX, "cannot open a UDP socket: %s", strerror(-error));
	} else {
		udp->capacity = configure(udp, udp->fd, interface);
		udp->gso = udp->offload && via_kernel_segments_udp(udp->fd);
		error = take_address(udp, config, reason);
	}
	if (error)
		via_udp_close(udp);
	return error;
}

void via_udp_close(struct via_udp *udp)
{
	via_udp_leave_all(udp);
	via_fd_close(udp->fd);
	free(udp->buffer);
	free(udp->scratch);
}

size_t via_udp_frame_size(int family, size_t mtu)
{
	size_t headers = (family == AF_INET6 ? 40 : 20) + sizeof(struct udphdr);

	return via_min(via_max(mtu, MTU_MIN) - headers, VIA_FRAME_MAX);
}

/* Only a connected socket can be asked what the kernel knows of the IP route. Returns it, or -1. */
static int connect_to(const struct via_udp *udp, const union via_address *address)
{
	int fd = via_fd_lift(socket(udp->family, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	if (fd < 0 || !connect(fd, &address->any, via_address_size(address)))
		return fd;
	close(fd);
	return -1;
}

size_t via_udp_path_frame_size(const struct via_udp *udp, const union via_address *address)
{
	int fd = connect_to(udp, address), mtu = 0;
	bool ipv6 = udp->family == AF_INET6;
	socklen_t length = sizeof(mtu);

	if (fd < 0)
		return 0;
	getsockopt(fd, ipv6 ? SOL_IPV6 : SOL_IP, ipv6 ? IPV6_MTU : IP_MTU, &mtu, &length);
	close(fd);
	return mtu > 0 ? via_udp_frame_size(udp->family, mtu) : 0;
}

struct via_udp_source via_udp_source_of(const struct via_origin *origin)
{
	struct via_udp_source source = { 0 };

	if (origin->link == VIA_LINK_UDP)
		memcpy(&source, origin->hardware, sizeof(source));
	return source;
}

bool via_udp_source_is_usual(const struct via_udp *udp, const struct via_udp_source *source,
			     const union via_address *to)
{
	union via_address usual = { 0 };
	int fd = connect_to(udp, to);

	if (fd < 0)
		return false;
	getsockname(fd, &usual.any, &(socklen_t){ sizeof(usual) });
	close(fd);
	return !memcmp(via_host_bytes(&usual), source->host, via_host_size(udp->family));
}

static VIA_NOINLINE void read_source(const struct cmsghdr *header, struct via_origin *origin)
{
	struct via_udp_source source = { .known = true };

	if (header->cmsg_level == SOL_IPV6)
		memcpy(source.host, CMSG_DATA(header), sizeof(struct in6_addr));
	else
		memcpy(source.host, CMSG_DATA(header) + offsetof(struct in_pktinfo, ipi_spec_dst),
		       sizeof(struct in_addr));
	memcpy(origin->hardware, &source, sizeof(source));
}

VIA_INLINE void read_control(const struct cmsghdr *header, struct via_arrival *arrival,
			     struct via_origin *origin)
{
	int value;

	if (via_unlikely(header->cmsg_len > CMSG_LEN(sizeof(value)))) {
		read_source(header, origin);
		return;
	}
	if (header->cmsg_level == SOL_IP) {
		arrival->congested = IPTOS_ECN(*CMSG_DATA(header)) == IPTOS_ECN_CE;
		return;
	}
	memcpy(&value, CMSG_DATA(header), sizeof(value));
	if (header->cmsg_level == SOL_IPV6)
		arrival->congested = IPTOS_ECN(value) == IPTOS_ECN_CE;
	else if (header->cmsg_level == SOL_UDP && value > 0)
		arrival->stride = value;
}

bool via_udp_receive(struct via_udp *udp, int fd, struct via_arrival *arrival,
		     struct via_origin *origin)
{
	_Alignas(struct cmsghdr) char control[CONTROL_SIZE];
	struct iovec iov = { udp->buffer, RECEIVE_MAX };
	struct msghdr message = { .msg_name = &origin->address,
				  .msg_namelen = sizeof(origin->address),
				  .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	ssize_t length;

	*origin = (struct via_origin){ .link = VIA_LINK_UDP };
	length = via_call(recvmsg, fd, &message, 0);
	if (length < 0) {
		udp->errors_waiting |= errno != EAGAIN;
		return false;
	}
	*arrival = (struct via_arrival){ udp->buffer, length, length, origin, false };
	for (size_t at = 0; at < message.msg_controllen;) {
		const struct cmsghdr *header = (const void *)(control + at);

		read_control(header, arrival, origin);
		at += CMSG_ALIGN(header->cmsg_len);
	}
	return true;
}

static int take_error(const struct via_udp *udp, int fd, union via_address *address)
{
	struct sock_extended_err report = { 0 };
	_Alignas(struct cmsghdr) char control[256];
	/* The failed packet is not needed, but QEMU 7 skips a recvmsg that has no buffer. */
	struct iovec unread = { &(char){ 0 }, 1 };
	struct msghdr message = { .msg_name = address,
				  .msg_namelen = sizeof(*address),
				  .msg_iov = &unread,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };

	memset(address, 0, sizeof(*address));
	if (fd < 0 || recvmsg(fd, &message, MSG_ERRQUEUE) < 0)
		return 0;
	for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header;
	     header = CMSG_NXTHDR(&message, header))
		if (header->cmsg_type == (udp->family == AF_INET6 ? IPV6_RECVERR : IP_RECVERR))
			memcpy(&report, CMSG_DATA(header), sizeof(report));
	return report.ee_errno ? -(int)report.ee_errno : -EIO;
}

int via_udp_take_error(struct via_udp *udp, union via_address *address)
{
	int error = 0;

	for (unsigned socket = 0; socket < VIA_UDP_SOCKETS && !error; socket++)
		error = take_error(udp, via_udp_fd(udp, socket), address);
	udp->errors_waiting = error;
	return error;
}

uint32_t via_socket_drops(int fd)
{
	uint32_t memory[SK_MEMINFO_VARS] = { 0 };

	getsockopt(fd, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){ sizeof(memory) });
	return memory[SK_MEMINFO_DROPS];
}
