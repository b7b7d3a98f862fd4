/* SPDX-License-Identifier: BSD-2-Clause */
/* An interface and its card, in the terms of fi_nic(3). libfabric exports no help for this. */
#include "ofi/nic.h"

#include <arpa/inet.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>

struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
	struct via_offer offer;
	char address[INET6_ADDRSTRLEN];
};

static int nic_close(struct fid *fid)
{
	free(fid);
	return 0;
}

static int nic_control(struct fid *fid, int command, void *argument)
{
	struct fid_nic **copy = argument;

	if (command != FI_DUP)
		return -FI_ENOSYS;
	*copy = via_fid_nic_new(&((struct nic *)fid)->offer);
	return *copy ? 0 : -FI_ENOMEM;
}

/* Appends the description to what `text` already holds, as fi_tostr expects. */
static int nic_tostr(const struct fid *fid, char *text, size_t size)
{
	const struct nic *nic = (const struct nic *)fid;
	const struct fi_pci_attr *pci = &nic->bus.attr.pci;
	size_t used = strnlen(text, size);
	char bus[48] = "FI_BUS_UNKNOWN";

	if (nic->bus.bus_type == FI_BUS_PCI)
		snprintf(bus, sizeof(bus), "FI_BUS_PCI %04x:%02x:%02x.%x", pci->domain_id,
			 pci->bus_id, pci->device_id, pci->function_id);
	snprintf(text + used, size - used,
		 "    nic:\n        name: %s\n        driver: %s\n        bus_type: %s\n"
		 "        address: %s\n        mtu: %zu\n        speed: %zu\n        state: %s\n",
		 nic->device.name, nic->device.driver, bus, nic->address, nic->link.mtu,
		 nic->link.speed, nic->link.state == FI_LINK_UP ? "FI_LINK_UP" : "FI_LINK_UNKNOWN");
	return 0;
}

struct fid_nic *via_fid_nic_new(const struct via_offer *offer)
{
	static struct fi_ops ops = {
		.size = sizeof(ops), .close = nic_close, .control = nic_control, .tostr = nic_tostr
	};
	const union via_address *address = &offer->interface.address;
	const struct via_card *card = &offer->card;
	struct nic *nic = calloc(1, sizeof(*nic));

	if (!nic)
		return NULL;
	nic->offer = *offer;
	nic->fid = (struct fid_nic){ .fid = { .fclass = FI_CLASS_NIC, .ops = &ops },
				     .device_attr = &nic->device,
				     .bus_attr = &nic->bus,
				     .link_attr = &nic->link };
	nic->device = (struct fi_device_attr){ .name = nic->offer.interface.name,
					       .driver = nic->offer.card.driver,
					       .firmware = nic->offer.card.firmware };
	/*
	 * MPICH and Sandia OpenSHMEM spread ranks over all cards that have a PCI address, whatever
	 * their order. So only the best cards report theirs.
	 */
	if (card->on_pci && offer->first_choice)
		nic->bus = (struct fi_bus_attr){ .bus_type = FI_BUS_PCI,
						 .attr.pci = { card->pci_domain, card->pci_bus,
							       card->pci_device,
							       card->pci_function } };
	inet_ntop(address->any.sa_family,
		  address->any.sa_family == AF_INET6 ? (const void *)&address->ipv6.sin6_addr
						     : (const void *)&address->ipv4.sin_addr,
		  nic->address, sizeof(nic->address));
	/*
	 * A link that is down is still offered, since it may come back. It is reported as
	 * FI_LINK_UNKNOWN, because MPICH skips FI_LINK_DOWN.
	 */
	nic->link = (struct fi_link_attr){ .address = nic->address,
					   .mtu = offer->interface.mtu,
					   .speed = (size_t)card->speed_mbit * 1000 * 1000,
					   .state = offer->running ? FI_LINK_UP : FI_LINK_UNKNOWN };
	return &nic->fid;
}

void via_fid_name_domain(struct via_settings *settings, const struct fi_domain_attr *attr)
{
	snprintf(settings->domain, sizeof(settings->domain), "%s",
		 attr && attr->name ? attr->name : "");
}
