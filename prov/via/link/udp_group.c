/* SPDX-License-Identifier: BSD-2-Clause */
/* Multicast over UDP. A group has a port of its own, and so needs a socket of its own. */
#include "udp.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <via/system.h>

struct group {
	struct via_list node;
	union via_address address;
	unsigned joins;
	int fd;
};

static struct group *find_group(struct via_udp *udp, const union via_address *address)
{
	via_list_for_each(group, &udp->groups, struct group, node)
		if (via_address_same_host(&group->address, address) &&
		    via_address_port(&group->address) == via_address_port(address))
			return group;
	return NULL;
}

static int subscribe(int fd, int groups_fd, union via_address address, unsigned interface)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };
	struct group_req request = { .gr_interface = interface };
	bool ipv6 = address.any.sa_family == AF_INET6;

	if (ipv6)
		address.ipv6.sin6_scope_id = interface;
	memcpy(&request.gr_group, &address, sizeof(address));
	via_udp_widen(fd);
	if (via_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
	    bind(fd, &address.any, via_address_size(&address)) ||
	    setsockopt(fd, ipv6 ? SOL_IPV6 : SOL_IP, MCAST_JOIN_GROUP, &request, sizeof(request)) ||
	    epoll_ctl(groups_fd, EPOLL_CTL_ADD, fd, &event))
		return -errno;
	return 0;
}

static void drop_group(struct via_udp *udp, struct group *group)
{
	epoll_ctl(udp->groups_fd, EPOLL_CTL_DEL, group->fd, NULL);
	via_list_remove(&group->node);
	via_fd_close(group->fd);
	free(group);
}

int via_udp_join(struct via_udp *udp, const union via_address *address,
		 const struct via_interface *interface)
{
	struct group *group = find_group(udp, address);
	int error;

	if (group) {
		group->joins++;
		return 0;
	}
	if (udp->groups_fd < 0)
		udp->groups_fd = via_fd_keep(epoll_create1(EPOLL_CLOEXEC));
	if (udp->groups_fd < 0)
		return udp->groups_fd;
	group = malloc(sizeof(*group));
	if (!group)
		return -ENOMEM;
	*group = (struct group){
		.address = *address,
		.joins = 1,
		.fd = via_fd_keep(
			socket(udp->family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
	};
	via_list_append(&udp->groups, &group->node);
	error = group->fd < 0 ? group->fd
			      : subscribe(group->fd, udp->groups_fd, *address, interface->index);
	if (error)
		drop_group(udp, group);
	return error;
}

void via_udp_leave(struct via_udp *udp, const union via_address *address)
{
	struct group *group = find_group(udp, address);

	if (group && !--group->joins)
		drop_group(udp, group);
}

void via_udp_leave_all(struct via_udp *udp)
{
	via_list_for_each(group, &udp->groups, struct group, node)
		drop_group(udp, group);
	via_fd_close(udp->groups_fd);
}

int via_udp_ready_group(const struct via_udp *udp)
{
	struct epoll_event event;

	if (via_list_empty(&udp->groups) || epoll_wait(udp->groups_fd, &event, 1, 0) != 1)
		return -1;
	return event.data.fd;
}
