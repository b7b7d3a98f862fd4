/* SPDX-License-Identifier: BSD-2-Clause */
/* Rates a verbs port by how well it goes with the interface that the link has. */
#include "survey.h"

#ifdef HAVE_VERBS
#include <ifaddrs.h>
#include <net/if_arp.h>
#include <netpacket/packet.h>

#include "verbs_port.h"

enum { FIT_ANY_INFINIBAND = 1, FIT_ROCE_V1, FIT_EXACT };
enum { FULL_MEMBER = 0x8000 };
/* RFC 4391: an IPoIB address ends with the port's GUID, and the broadcast one holds the P_Key. */
enum { IPOIB_SIZE = 20, IPOIB_GUID = 12, IPOIB_PKEY = 8 };

static const uint8_t *hardware_of(const struct sockaddr *address)
{
	return (const uint8_t *)address + offsetof(struct sockaddr_ll, sll_addr);
}

struct via_verbs_wish via_verbs_wish_for(const char *interface, const union via_address *host)
{
	struct via_verbs_wish wish = { .host.raw = { [10] = 0xff, 0xff } };
	size_t size = via_host_size(host->any.sa_family);
	struct ifaddrs *all;

	memcpy(wish.host.raw + sizeof(wish.host) - size, via_host_bytes(host), size);
	if (getifaddrs(&all))
		return wish;
	for (const struct ifaddrs *one = all; one; one = one->ifa_next) {
		const struct sockaddr_ll *link = (const void *)one->ifa_addr;
		const uint8_t *pkey;

		if (!link || link->sll_family != AF_PACKET ||
		    link->sll_hatype != ARPHRD_INFINIBAND || link->sll_halen != IPOIB_SIZE ||
		    !one->ifa_broadaddr || strcmp(one->ifa_name, interface) != 0)
			continue;
		pkey = hardware_of(one->ifa_broadaddr) + IPOIB_PKEY;
		wish.ipoib = true;
		wish.pkey = pkey[0] << 8 | pkey[1];
		memcpy(wish.guid, hardware_of(one->ifa_addr) + IPOIB_GUID, sizeof(wish.guid));
	}
	freeifaddrs(all);
	return wish;
}

/* Where the library cannot tell the version, the later GID is taken for version 2. */
static void rate_roce(const struct via_verbs_queries *query, struct ibv_context *device, int count,
		      const struct via_verbs_wish *wish, struct via_verbs_port *port)
{
	for (int i = count; i-- && port->fit < FIT_EXACT;) {
		struct ibv_gid_entry entry = { .gid_type = IBV_GID_TYPE_ROCE_V2 };

		if ((query->gid_entry
			     ? query->gid_entry(device, port->number, i, &entry, 0, sizeof(entry))
			     : query->gid(device, port->number, i, &entry.gid)) ||
		    memcmp(entry.gid.raw, wish->host.raw, sizeof(entry.gid)) != 0)
			continue;
		port->fit = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? FIT_EXACT : FIT_ROCE_V1;
		port->gid = entry.gid;
		port->gid_index = i;
	}
}

/*
 * Two limited members of a partition cannot talk to each other, so the first P_Key with full
 * membership is preferred.
 */
static void rate_infiniband(const struct via_verbs_queries *query, struct ibv_context *device,
			    int count, const struct via_verbs_wish *wish,
			    struct via_verbs_port *port)
{
	if (query->gid(device, port->number, 0, &port->gid) ||
	    (wish->ipoib && memcmp(port->gid.raw + 8, wish->guid, sizeof(wish->guid)) != 0))
		return;
	for (int i = 0; i < count; i++) {
		__be16 stored = 0;
		unsigned pkey = query->pkey(device, port->number, i, &stored) ? 0 : ntohs(stored);

		if (!(pkey & ~FULL_MEMBER) || (wish->ipoib && (pkey ^ wish->pkey) & ~FULL_MEMBER))
			continue;
		if (!port->fit || pkey & FULL_MEMBER)
			port->pkey_index = i;
		port->fit = wish->ipoib ? FIT_EXACT : FIT_ANY_INFINIBAND;
		if (pkey & FULL_MEMBER)
			return;
	}
}

struct via_verbs_port via_verbs_rate_port(const struct via_verbs_queries *query,
					  struct ibv_context *device, int number,
					  const struct via_verbs_wish *wish)
{
	struct via_verbs_port port = { .number = number };
	struct ibv_port_attr attr = { 0 };
	bool roce;

	if (query->port(device, number, (void *)&attr) || attr.state != IBV_PORT_ACTIVE)
		return port;
	roce = attr.link_layer == IBV_LINK_LAYER_ETHERNET;
	port.needs_gid = roce || attr.flags & IBV_QPF_GRH_REQUIRED;
	port.lid = attr.lid;
	port.mtu = 128 << attr.active_mtu;
	if (roce)
		rate_roce(query, device, attr.gid_tbl_len, wish, &port);
	else
		rate_infiniband(query, device, attr.pkey_tbl_len, wish, &port);
	return port;
}
#endif
