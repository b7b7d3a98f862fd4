/* SPDX-License-Identifier: BSD-2-Clause */
/* What the kernel says of this host's interfaces, as a list of addresses to choose from. */
#pragma once

#include "link/interface.h"

/* How likely an interface is to lead to other hosts; higher is likelier. */
enum via_reach {
	VIA_REACH_DEAD,	      /* not usable now */
	VIA_REACH_LOOPBACK,   /* even if it is down */
	VIA_REACH_INSIDE,     /* a dummy, a bridge with no uplink */
	VIA_REACH_NEIGHBOURS, /* an address that means something only on its own link */
	VIA_REACH_ROUTED,     /* one on lo or a dummy, to which routers may have a route */
	VIA_REACH_UNPLUGGED,  /* would be OUTSIDE or WIRE, but its link is down */
	VIA_REACH_TUNNEL,
	VIA_REACH_OUTSIDE, /* a virtual cable to another namespace */
	VIA_REACH_WIRE,	   /* a NIC, or something stacked on one */
};

struct via_candidate {
	struct via_interface interface;
	char label[VIA_INTERFACE_NAME_MAX]; /* as eth0:1; may be empty */
	/* The NIC beneath a VLAN, bond or bridge; may be empty. */
	char card[VIA_INTERFACE_NAME_MAX];
	enum via_reach reach;
	/*
	 * The reach that it will have when it comes back, if it is only down for a moment;
	 * otherwise VIA_REACH_DEAD.
	 */
	enum via_reach awaited;
	bool default_route;
	bool secondary, deprecated, tentative;
};

/*
 * Returns how many addresses of the family (AF_UNSPEC: of both) there are, in an array to free, or
 * a negative errno.
 */
int via_survey(int family, struct via_candidate **candidates);
/* The same, from a socket that answers as netlink does. */
int via_survey_from(int fd, int family, struct via_candidate **candidates);

static inline const char *via_card_name(const struct via_candidate *candidate)
{
	return *candidate->card ? candidate->card : candidate->interface.name;
}

void via_card_describe(const struct via_candidate *candidate, struct via_card *card);
/* Takes a driver's name for its place on a bus, if that is a PCI address that hwloc would find. */
void via_card_locate(struct via_card *card, const char *place);
bool via_card_is_in_topology(const struct via_card *card);
/* The index of the candidate that is nearest to this thread's CPUs; the first among equals. */
size_t via_nearest(const struct via_candidate *candidates, size_t count);
/* Our address on the route to `destination`; false if there is no route. */
bool via_source_toward(const union via_address *destination, union via_address *source);

/* All that the choice of an interface asks of the host: the functions above, or a test's. */
struct via_host_ops {
	int (*survey)(int family, struct via_candidate **candidates);
	void (*describe)(const struct via_candidate *candidate, struct via_card *card);
	size_t (*nearest)(const struct via_candidate *candidates, size_t count);
	bool (*source_toward)(const union via_address *destination, union via_address *source);
	/* Lets a moment pass; false once the process has waited long enough. */
	bool (*pause)(void);
};

/* As via_interface_list, on `host`. Unless `domain` is empty, only that interface is listed. */
int via_interface_list_on(const struct via_host_ops *host, const struct via_settings *settings,
			  const char *domain, int family, const union via_address *address,
			  bool toward, struct via_offer **offers, char reason[VIA_REASON_MAX]);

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

static inline bool via_interface_is_alone(const struct via_interface *interface)
{
	return interface->prefix_length >= 8 * via_host_size(interface->address.any.sa_family);
}
