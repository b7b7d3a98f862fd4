/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reads devices, addresses and default routes over netlink. Unlike /sys, it always describes the
 * calling thread's network namespace.
 */
#include "survey.h"

#include <errno.h>
#include <linux/if.h>
#include <linux/if_arp.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <unistd.h>
#include <via/descriptor.h>

enum { DUMP_BUFFER = 32768 }; /* the kernel fills no larger message */
/* A survey takes a millisecond, so only a storm of changes interrupts this many. */
enum { ATTEMPTS = 8 };
enum { ETHERNET_MTU = 1500, STACK_DEPTH_MAX = 4 };

struct device {
	struct via_candidate traits; /* all but the address */
	unsigned master, lower;
	bool bridge, dummy, physical;
	bool running, has_run;
};

struct survey {
	int fd, family;
	bool interrupted; /* a list changed during its dump, which may have skipped an entry */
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

/* The reach that a device has while it is running. */
static enum via_reach reach_of(const struct ifinfomsg *link, const char *kind, bool leaves)
{
	static const char *const stacked[] = { "bond",	 "team",  "vlan", "macvlan",
					       "ipvlan", "ipoib", "dsa",  NULL };
	static const char *const cables[] = { "veth", "netkit", NULL };
	static const char *const closed[] = { "bridge", "openvswitch", "dummy", "ifb", NULL };

	if (link->ifi_flags & IFF_LOOPBACK)
		return VIA_REACH_LOOPBACK;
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
	bool leaves = find_attribute(list, IFLA_LINK_NETNSID).start;
	char kind_name[32] = "";
	struct device *device =
		reallocarray(survey->devices, survey->device_count + 1, sizeof(*device));

	if (!device)
		return -ENOMEM;
	survey->devices = device;
	device += survey->device_count++;
	via_copy(kind_name, kind.start, via_min(kind.size, sizeof(kind_name) - 1));
	*device = (struct device){
		.traits.interface = { .index = link->ifi_index,
				      .mtu = find_number(list, IFLA_MTU) },
		.traits.reach = reach_of(link, kind_name, leaves),
		.master = find_number(list, IFLA_MASTER),
		.lower = leaves ? 0 : find_number(list, IFLA_LINK),
		.bridge = !strcmp(kind_name, "bridge"),
		.dummy = !strcmp(kind_name, "dummy"),
		.physical = !*kind_name,
		.running = link->ifi_flags & IFF_LOOPBACK ||
			   (link->ifi_flags & IFF_UP && link->ifi_flags & IFF_LOWER_UP),
	};
	/*
	 * A stacked device is created with its carrier up, which IFLA_CARRIER_UP_COUNT does not
	 * count.
	 */
	device->has_run = find_number(list, IFLA_CARRIER_UP_COUNT) ||
			  (!device->physical && device->traits.reach == VIA_REACH_WIRE);
	via_copy(device->traits.interface.name, name.start,
		 via_min(name.size, VIA_INTERFACE_NAME_MAX - 1));
	return 0;
}

/* A bridge leads as far as a NIC does if one of its ports is a NIC, and runs while such a one does.
 */
static void credit_uplinks(const struct survey *survey, struct device *bridge)
{
	bool running = false;

	for (size_t i = 0; i < survey->device_count; i++) {
		const struct device *port = &survey->devices[i];

		if (port->master != bridge->traits.interface.index ||
		    port->traits.reach != VIA_REACH_WIRE)
			continue;
		bridge->traits.reach = VIA_REACH_WIRE;
		running |= port->running;
	}
	bridge->running &= running || bridge->traits.reach != VIA_REACH_WIRE;
}

/* What a VLAN is made from, or the first NIC among the ports of a bond or bridge. */
static const struct device *device_beneath(const struct survey *survey, const struct device *upper)
{
	for (size_t i = 0; i < survey->device_count && !upper->lower; i++)
		if (survey->devices[i].master == upper->traits.interface.index &&
		    survey->devices[i].traits.reach == VIA_REACH_WIRE)
			return &survey->devices[i];
	return find_device(survey, upper->lower);
}

static void find_card(const struct survey *survey, struct device *device)
{
	const struct device *card = device;

	for (int depth = 0; card && !card->physical && depth < STACK_DEPTH_MAX; depth++)
		card = device_beneath(survey, card);
	if (card && card->physical)
		memcpy(device->traits.card, card->traits.interface.name, VIA_INTERFACE_NAME_MAX);
}

static void relate_devices(const struct survey *survey)
{
	for (size_t i = 0; i < survey->device_count; i++)
		if (survey->devices[i].bridge)
			credit_uplinks(survey, &survey->devices[i]);
	for (size_t i = 0; i < survey->device_count; i++)
		if (survey->devices[i].traits.reach == VIA_REACH_WIRE)
			find_card(survey, &survey->devices[i]);
}

static bool is_wanted(const struct survey *survey, int family)
{
	return survey->family ? family == survey->family : family == AF_INET || family == AF_INET6;
}

static bool read_host(struct bytes host, int family, union via_address *address)
{
	if (!host.start || host.size != via_host_size(family))
		return false;
	memset(address, 0, sizeof(*address));
	address->any.sa_family = family;
	memcpy(via_host_bytes(address), host.start, host.size);
	return true;
}

/* The reach of one address, which may be higher or lower than that of its device. */
static enum via_reach reach_of_address(const struct device *device,
				       const struct via_interface *interface, unsigned scope)
{
	enum via_reach reach = device->traits.reach;
	bool self_assigned =
		interface->address.any.sa_family == AF_INET &&
		!memcmp(via_host_bytes(&interface->address), (const uint8_t[]){ 169, 254 }, 2);

	if (scope >= RT_SCOPE_HOST || via_address_is_loopback(&interface->address))
		return VIA_REACH_LOOPBACK;
	if (scope == RT_SCOPE_LINK || self_assigned)
		return via_min(reach, VIA_REACH_NEIGHBOURS);
	if (reach == VIA_REACH_LOOPBACK || (device->dummy && via_interface_is_alone(interface)))
		return VIA_REACH_ROUTED;
	return reach;
}

/* The kernel lists a device's IPv4 addresses in the order in which they were added. */
static bool is_alias(const struct survey *survey, const struct via_candidate *candidate)
{
	const struct via_interface *interface = &candidate->interface;

	for (const struct via_candidate *other = survey->candidates; other < candidate; other++)
		if (other->interface.index == interface->index && !other->secondary &&
		    other->interface.address.any.sa_family == AF_INET &&
		    other->reach == candidate->reach && !via_interface_is_alone(&other->interface))
			return true;
	return *candidate->label && strcmp(candidate->label, interface->name);
}

static int note_address(struct survey *survey, const struct nlmsghdr *message)
{
	const struct ifaddrmsg *header = NLMSG_DATA(message);
	struct bytes list = attributes_of(message, sizeof(*header));
	struct bytes host = find_attribute(list, IFA_LOCAL),
		     label = find_attribute(list, IFA_LABEL);
	const struct device *device = find_device(survey, header->ifa_index);
	bool ipv6 = header->ifa_family == AF_INET6;
	struct via_candidate *candidate;
	union via_address address;

	if (!host.start)
		host = find_attribute(list, IFA_ADDRESS);
	/* A link-local IPv6 address means nothing without a scope, which differs on each host. */
	if (!device || !is_wanted(survey, header->ifa_family) ||
	    !read_host(host, header->ifa_family, &address) ||
	    header->ifa_prefixlen > 8 * host.size || header->ifa_flags & IFA_F_DADFAILED ||
	    (ipv6 && header->ifa_scope == RT_SCOPE_LINK) || via_address_is_multicast(&address))
		return 0;
	candidate =
		reallocarray(survey->candidates, survey->candidate_count + 1, sizeof(*candidate));
	if (!candidate)
		return -ENOMEM;
	survey->candidates = candidate;
	candidate += survey->candidate_count++;
	*candidate = device->traits;
	candidate->interface.address = address;
	candidate->interface.prefix_length = header->ifa_prefixlen;
	via_copy(candidate->label, label.start, via_min(label.size, VIA_INTERFACE_NAME_MAX - 1));
	candidate->reach = reach_of_address(device, &candidate->interface, header->ifa_scope);
	/*
	 * Packets from such an address leave by another device, so the large MTU of lo or a dummy
	 * does not apply.
	 */
	if (candidate->reach == VIA_REACH_ROUTED)
		candidate->interface.mtu = via_min(candidate->interface.mtu, ETHERNET_MTU);
	candidate->deprecated = header->ifa_flags & IFA_F_DEPRECATED;
	candidate->tentative = header->ifa_flags & IFA_F_TENTATIVE;
	/* In IPv6 the same flag marks a temporary address. */
	candidate->secondary =
		header->ifa_flags & IFA_F_SECONDARY || (!ipv6 && is_alias(survey, candidate));
	return 0;
}

static bool is_on(const struct via_candidate *candidate, unsigned index, int family)
{
	return candidate->interface.index == index &&
	       candidate->interface.address.any.sa_family == family;
}

static void credit_default_route(struct via_candidate *candidate)
{
	candidate->default_route = true;
	if (candidate->reach == VIA_REACH_INSIDE || candidate->reach == VIA_REACH_ROUTED)
		candidate->reach = VIA_REACH_OUTSIDE;
}

/*
 * Notes one next hop of a default route. It is credited to the device's addresses in the gateway's
 * subnet or, if there are none, to all its addresses.
 */
static void note_hop(const struct survey *survey, int family, unsigned index, struct bytes list,
		     const struct via_candidate *source)
{
	struct via_candidate *first = survey->candidates, *end = first + survey->candidate_count;
	union via_address gateway = { 0 };
	bool found = false;

	/*
	 * If the route names a source address on lo, the host is known by that address. The
	 * addresses of its uplinks serve only to talk to routers.
	 */
	if (source) {
		for (struct via_candidate *one = first; one < end; one++)
			if (is_on(one, index, family) && !*source->card &&
			    source->interface.index != index &&
			    via_interface_is_alone(&source->interface))
				one->reach = via_min(one->reach, VIA_REACH_NEIGHBOURS);
		return;
	}
	read_host(find_attribute(list, RTA_GATEWAY), family, &gateway);
	for (struct via_candidate *one = first; one < end; one++)
		if (is_on(one, index, family) && one->reach != VIA_REACH_NEIGHBOURS &&
		    via_subnet_contains(&one->interface.address, one->interface.prefix_length,
					&gateway)) {
			credit_default_route(one);
			found = true;
		}
	for (struct via_candidate *one = first; one < end && !found; one++)
		if (is_on(one, index, family))
			credit_default_route(one);
}

static int note_route(struct survey *survey, const struct nlmsghdr *message)
{
	const struct rtmsg *route = NLMSG_DATA(message);
	struct bytes list = attributes_of(message, sizeof(*route));
	struct bytes hops = find_attribute(list, RTA_MULTIPATH);
	struct via_candidate *source = NULL;
	int family = route->rtm_family;
	union via_address address;

	if (route->rtm_dst_len || route->rtm_table != RT_TABLE_MAIN ||
	    route->rtm_type != RTN_UNICAST || !is_wanted(survey, family))
		return 0;
	if (read_host(find_attribute(list, RTA_PREFSRC), family, &address))
		for (size_t i = 0; i < survey->candidate_count; i++)
			if (via_address_same_host(&survey->candidates[i].interface.address,
						  &address) &&
			    (!source || survey->candidates[i].reach > source->reach))
				source = &survey->candidates[i];
	if (source)
		credit_default_route(source);
	note_hop(survey, family, find_number(list, RTA_OIF), list, source);
	while (hops.size >= sizeof(struct rtnexthop)) {
		const struct rtnexthop *hop = (const void *)hops.start;
		size_t step = via_min(RTNH_ALIGN(hop->rtnh_len), hops.size);

		if (step < sizeof(*hop))
			break;
		note_hop(survey, family, hop->rtnh_ifindex,
			 (struct bytes){ hops.start + sizeof(*hop), step - sizeof(*hop) }, source);
		hops = (struct bytes){ hops.start + step, hops.size - step };
	}
	return 0;
}

/*
 * Lowers the reach of addresses whose device is down or that are still tentative, and notes which
 * of them are likely to come back.
 */
static void note_outages(const struct survey *survey)
{
	for (size_t i = 0; i < survey->candidate_count; i++) {
		struct via_candidate *candidate = &survey->candidates[i];
		const struct device *device = find_device(survey, candidate->interface.index);
		bool leads_out = candidate->reach >= VIA_REACH_OUTSIDE;

		if (!device || (device->running && !candidate->tentative))
			continue;
		if (leads_out && (device->running || device->has_run))
			candidate->awaited = candidate->reach;
		candidate->reach =
			leads_out && !candidate->tentative ? VIA_REACH_UNPLUGGED : VIA_REACH_DEAD;
	}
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

			survey->interrupted |= !!(message->nlmsg_flags & NLM_F_DUMP_INTR);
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

/* Returns -EINTR for a survey that was interrupted, unless it is the last attempt. */
static int attempt(int fd, int family, bool last, struct via_candidate **candidates)
{
	struct survey survey = { .fd = fd, .family = family };
	int error;

	*candidates = NULL;
	error = dump(&survey, RTM_GETLINK, AF_UNSPEC, note_device);
	relate_devices(&survey);
	if (!error)
		error = dump(&survey, RTM_GETADDR, family, note_address);
	if (!error && survey.candidate_count > 1)
		error = dump(&survey, RTM_GETROUTE, family, note_route);
	if (!error && survey.interrupted && !last)
		error = -EINTR;
	note_outages(&survey);
	free(survey.devices);
	if (error) {
		free(survey.candidates);
		return error;
	}
	*candidates = survey.candidates;
	return (int)survey.candidate_count;
}

int via_survey_from(int fd, int family, struct via_candidate **candidates)
{
	int count = -EINTR;

	for (unsigned i = 1; i <= ATTEMPTS && count == -EINTR; i++)
		count = attempt(fd, family, i == ATTEMPTS, candidates);
	return count;
}

int via_survey(int family, struct via_candidate **candidates)
{
	int fd = via_fd_lift(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)), count;

	*candidates = NULL;
	if (fd < 0)
		return -errno;
	count = via_survey_from(fd, family, candidates);
	close(fd);
	return count;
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
	fd = via_fd_lift(socket(target.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	if (fd < 0)
		return false;
	via_address_set_port(&target, 1);
	found = !connect(fd, &target.any, via_address_size(&target)) &&
		!getsockname(fd, &source->any, &size);
	close(fd);
	return found;
}
