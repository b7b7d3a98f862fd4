/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reads devices, addresses and default routes over netlink. Unlike /sys, it always describes the
 * calling thread's network namespace.
 */
#include "survey.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/if_arp.h>
#include <linux/rtnetlink.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { DUMP_BUFFER = 32768 }; /* the kernel fills no larger message */

struct device {
	struct via_candidate traits; /* all but the address */
	unsigned master;
	bool bridge;
};

struct survey {
	int fd, family;
	struct device *devices;
	struct via_candidate *candidates;
	size_t device_count, candidate_count;
};

struct bytes {
	const char *start; /* NULL: absent */
	size_t size;
};

static struct bytes find_attribute(struct bytes list, unsigned type)
{
	while (list.size >= sizeof(struct rtattr)) {
		const struct rtattr *attribute = (const void *)list.start;
		size_t step = via_min(RTA_ALIGN(attribute->rta_len), list.size);

		if (attribute->rta_len < sizeof(*attribute) || attribute->rta_len > list.size)
			break;
		if ((attribute->rta_type & NLA_TYPE_MASK) == type)
			return (struct bytes){ RTA_DATA(attribute), RTA_PAYLOAD(attribute) };
		list = (struct bytes){ list.start + step, list.size - step };
	}
	return (struct bytes){ 0 };
}

static struct bytes attributes_of(const struct nlmsghdr *message, size_t header_size)
{
	size_t offset = via_min(NLMSG_SPACE(header_size), message->nlmsg_len);

	return (struct bytes){ (const char *)message + offset, message->nlmsg_len - offset };
}

static uint32_t find_number(struct bytes list, unsigned type)
{
	struct bytes value = find_attribute(list, type);
	uint32_t number = 0;

	via_copy(&number, value.start, via_min(value.size, sizeof(number)));
	return number;
}

static bool is_one_of(const char *kind, const char *const kinds[])
{
	while (*kinds && strcmp(*kinds, kind))
		kinds++;
	return *kinds;
}

static enum via_reach reach_of(const struct ifinfomsg *link, const char *kind, bool leaves)
{
	static const char *const stacked[] = { "bond",	 "team",  "vlan", "macvlan",
					       "ipvlan", "ipoib", "dsa",  NULL };
	static const char *const cables[] = { "veth", "netkit", NULL };
	static const char *const closed[] = { "bridge", "openvswitch", "dummy", "ifb", NULL };

	if (link->ifi_flags & IFF_LOOPBACK)
		return VIA_REACH_LOOPBACK;
	if (!(link->ifi_flags & IFF_UP) || !(link->ifi_flags & IFF_LOWER_UP))
		return VIA_REACH_DEAD;
	if (is_one_of(kind, cables))
		return leaves ? VIA_REACH_OUTSIDE : VIA_REACH_INSIDE;
	if (is_one_of(kind, closed))
		return VIA_REACH_INSIDE;
	if ((link->ifi_type == ARPHRD_ETHER || link->ifi_type == ARPHRD_INFINIBAND) &&
	    (!*kind || is_one_of(kind, stacked)))
		return VIA_REACH_WIRE;
	return VIA_REACH_TUNNEL;
}

static struct device *find_device(const struct survey *survey, unsigned index)
{
	for (size_t i = 0; i < survey->device_count; i++)
		if (survey->devices[i].traits.interface.index == index)
			return &survey->devices[i];
	return NULL;
}

static int note_device(struct survey *survey, const struct nlmsghdr *message)
{
	const struct ifinfomsg *link = NLMSG_DATA(message);
	struct bytes list = attributes_of(message, sizeof(*link));
	struct bytes name = find_attribute(list, IFLA_IFNAME);
	struct bytes kind = find_attribute(find_attribute(list, IFLA_LINKINFO), IFLA_INFO_KIND);
	const char *kind_name = kind.start ? kind.start : "";
	struct device *device =
		reallocarray(survey->devices, survey->device_count + 1, sizeof(*device));

	if (!device)
		return -ENOMEM;
	survey->devices = device;
	device += survey->device_count++;
	*device = (struct device){
		.traits.interface = { .index = link->ifi_index,
				      .mtu = find_number(list, IFLA_MTU) },
		.traits.reach =
			reach_of(link, kind_name, find_attribute(list, IFLA_LINK_NETNSID).start),
		.master = find_number(list, IFLA_MASTER),
		.bridge = !strcmp(kind_name, "bridge"),
	};
	via_copy(device->traits.interface.name, name.start,
		 via_min(name.size, VIA_INTERFACE_NAME_MAX - 1));
	return 0;
}

/* A bridge leads as far as a NIC does if one of its ports is a NIC. */
static void credit_uplinks(const struct survey *survey)
{
	for (size_t i = 0; i < survey->device_count; i++) {
		const struct device *port = &survey->devices[i];
		struct device *master = port->master ? find_device(survey, port->master) : NULL;

		if (master && master->bridge && master->traits.reach != VIA_REACH_DEAD &&
		    port->traits.reach == VIA_REACH_WIRE)
			master->traits.reach = VIA_REACH_WIRE;
	}
}

static int note_address(struct survey *survey, const struct nlmsghdr *message)
{
	const struct ifaddrmsg *address = NLMSG_DATA(message);
	struct bytes list = attributes_of(message, sizeof(*address));
	struct bytes host = find_attribute(list, IFA_LOCAL);
	const struct device *device = find_device(survey, address->ifa_index);
	bool ipv6 = survey->family == AF_INET6;
	struct via_candidate *candidate;

	if (!host.start)
		host = find_attribute(list, IFA_ADDRESS);
	/* A link-local IPv6 address means nothing without a scope, which differs on each host. */
	if (!device || !host.start || address->ifa_family != survey->family ||
	    host.size != via_host_size(survey->family) || address->ifa_flags & IFA_F_TENTATIVE ||
	    (ipv6 && address->ifa_scope == RT_SCOPE_LINK))
		return 0;
	candidate =
		reallocarray(survey->candidates, survey->candidate_count + 1, sizeof(*candidate));
	if (!candidate)
		return -ENOMEM;
	survey->candidates = candidate;
	candidate += survey->candidate_count++;
	*candidate = device->traits;
	memset(&candidate->interface.address, 0, sizeof(candidate->interface.address));
	candidate->interface.address.any.sa_family = survey->family;
	memcpy(via_host_bytes(&candidate->interface.address), host.start, host.size);
	candidate->interface.prefix_length = address->ifa_prefixlen;
	if (!ipv6 && !memcmp(host.start, (const uint8_t[]){ 169, 254 }, 2))
		candidate->reach = via_min(candidate->reach, VIA_REACH_INSIDE);
	return 0;
}

static int note_route(struct survey *survey, const struct nlmsghdr *message)
{
	const struct rtmsg *route = NLMSG_DATA(message);
	unsigned index = find_number(attributes_of(message, sizeof(*route)), RTA_OIF);

	if (route->rtm_dst_len || route->rtm_table != RT_TABLE_MAIN)
		return 0;
	for (size_t i = 0; i < survey->candidate_count; i++) {
		struct via_candidate *candidate = &survey->candidates[i];

		if (candidate->interface.index != index)
			continue;
		candidate->default_route = true;
		if (candidate->reach == VIA_REACH_INSIDE)
			candidate->reach = VIA_REACH_OUTSIDE;
	}
	return 0;
}

static int read_dump(struct survey *survey, char *buffer,
		     int (*note)(struct survey *, const struct nlmsghdr *))
{
	for (;;) {
		ssize_t left = TEMP_FAILURE_RETRY(recv(survey->fd, buffer, DUMP_BUFFER, 0));

		if (left <= 0)
			return left ? -errno : -EIO;
		for (const struct nlmsghdr *message = (const void *)buffer; NLMSG_OK(message, left);
		     message = NLMSG_NEXT(message, left)) {
			int error;

			if (message->nlmsg_type == NLMSG_DONE)
				return 0;
			error = message->nlmsg_type == NLMSG_ERROR ? -EIO : note(survey, message);
			if (error)
				return error;
		}
	}
}

static int dump(struct survey *survey, int type, int family,
		int (*note)(struct survey *, const struct nlmsghdr *))
{
	/* Every kind of request begins with the family, and the kernel ignores a surplus. */
	struct {
		struct nlmsghdr header;
		struct ifinfomsg body;
	} request = { { .nlmsg_len = sizeof(request),
			.nlmsg_type = type,
			.nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP },
		      { .ifi_family = family } };
	char *buffer = malloc(DUMP_BUFFER);
	int error;

	if (!buffer)
		return -ENOMEM;
	error = send(survey->fd, &request, sizeof(request), 0) < 0
			? -errno
			: read_dump(survey, buffer, note);
	free(buffer);
	return error;
}

int via_survey_from(int fd, int family, struct via_candidate **candidates)
{
	struct survey survey = { .fd = fd, .family = family };
	int error;

	*candidates = NULL;
	error = dump(&survey, RTM_GETLINK, AF_UNSPEC, note_device);
	credit_uplinks(&survey);
	if (!error)
		error = dump(&survey, RTM_GETADDR, family, note_address);
	if (!error && survey.candidate_count > 1)
		error = dump(&survey, RTM_GETROUTE, family, note_route);
	free(survey.devices);
	if (error) {
		free(survey.candidates);
		return error;
	}
	*candidates = survey.candidates;
	return (int)survey.candidate_count;
}

int via_survey(int family, struct via_candidate **candidates)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), count;

	*candidates = NULL;
	if (fd < 0)
		return -errno;
	count = via_survey_from(fd, family, candidates);
	close(fd);
	return count;
}

unsigned via_interface_speed(const char *name)
{
	struct ethtool_cmd command = { .cmd = ETHTOOL_GSET };
	struct ifreq request = { .ifr_data = &command };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	uint32_t speed = 0;

	if (fd < 0)
		return 0;
	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (!ioctl(fd, SIOCETHTOOL, &request))
		speed = (uint32_t)command.speed_hi << 16 | command.speed;
	close(fd);
	return speed == (uint32_t)SPEED_UNKNOWN ? 0 : speed;
}

/* Connecting a UDP socket looks up the route, and sends nothing. */
bool via_source_toward(const union via_address *destination, union via_address *source)
{
	union via_address target = *destination;
	socklen_t size = sizeof(*source);
	bool found;
	int fd;

	*source = *destination;
	if (via_address_is_loopback(destination))
		return true;
	fd = socket(target.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return false;
	via_address_set_port(&target, 1);
	found = !connect(fd, &target.any, via_address_size(&target)) &&
		!getsockname(fd, &source->any, &size);
	close(fd);
	return found;
}
