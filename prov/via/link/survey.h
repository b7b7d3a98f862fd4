/* SPDX-License-Identifier: BSD-2-Clause */
/* What the kernel says of this host's interfaces, as a list of addresses to choose from. */
#pragma once

#include "link/interface.h"

/* How likely an interface is to lead to other hosts; higher is likelier. */
enum via_reach {
	VIA_REACH_DEAD,	    /* down, or without carrier */
	VIA_REACH_LOOPBACK, /* even if it is down */
	VIA_REACH_INSIDE,   /* a dummy, a bridge with no uplink, a self-assigned address */
	VIA_REACH_TUNNEL,
	VIA_REACH_OUTSIDE, /* a virtual cable to another namespace */
	VIA_REACH_WIRE,	   /* a NIC, or something stacked on one */
};

struct via_candidate {
	struct via_interface interface;
	enum via_reach reach;
	bool default_route;
};

/* Returns how many addresses of the family there are, in an array to free, or a negative errno. */
int via_survey(int family, struct via_candidate **candidates);
/* The same, from a socket that answers as netlink does. */
int via_survey_from(int fd, int family, struct via_candidate **candidates);

/* In Mbit/s; 0 if unknown. */
unsigned via_interface_speed(const char *name);
/* The index of the candidate that is nearest to this thread's CPUs; the first among equals. */
size_t via_nearest(const struct via_candidate *candidates, size_t count);
/* Our address on the route to `destination`; false if there is no route. */
bool via_source_toward(const union via_address *destination, union via_address *source);

/* All that the choice of an interface asks of the host: the functions above, or a test's. */
struct via_host_ops {
	int (*survey)(int family, struct via_candidate **candidates);
	unsigned (*speed)(const char *name);
	size_t (*nearest)(const struct via_candidate *candidates, size_t count);
	bool (*source_toward)(const union via_address *destination, union via_address *source);
};

int via_interface_choose_on(const struct via_host_ops *host, const struct via_settings *settings,
			    int family, const union via_address *address, bool toward,
			    struct via_interface *interface, char reason[VIA_REASON_MAX]);

bool via_subnet_contains(const union via_address *subnet, unsigned prefix_length,
			 const union via_address *address);

/* The host part of an address, in network order. */
static inline void *via_host_bytes(const union via_address *address)
{
	return address->any.sa_family == AF_INET6 ? (void *)&address->ipv6.sin6_addr
						  : (void *)&address->ipv4.sin_addr;
}

static inline size_t via_host_size(int family)
{
	return family == AF_INET6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
}
