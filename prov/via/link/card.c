/* SPDX-License-Identifier: BSD-2-Clause */
/* Asks drivers about their cards. Unlike /sys, they answer for this thread's network namespace. */
#include "survey.h"

#include <fcntl.h>
#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <via/descriptor.h>

static bool ask(int fd, const char *name, void *command)
{
	struct ifreq request = { .ifr_data = command };

	/* Data calls come here, and snprintf would take a third of the stack that they may use. */
	memcpy(request.ifr_name, name, strnlen(name, sizeof(request.ifr_name) - 1));
	return !ioctl(fd, SIOCETHTOOL, &request);
}

static bool take_field(const char **text, char end, unsigned long limit, unsigned *field)
{
	char *rest;
	unsigned long value = strtoul(*text, &rest, 16);

	if (rest == *text || *rest != end || value > limit)
		return false;
	*field = value;
	*text = rest + 1;
	return true;
}

/*
 * MPICH crashes on a PCI address that its hwloc does not know. hwloc is slow to start, and keeps
 * the network controllers that /sys shows, so it is asked only if it has been told to look
 * elsewhere.
 */
static bool is_discoverable(const struct via_card *card)
{
	static const char *const redirections[] = { "HWLOC_XMLFILE", "HWLOC_SYNTHETIC",
						    "HWLOC_COMPONENTS", "HWLOC_FSROOT" };
	char path[80], class[4];
	bool found;
	int fd;

	for (size_t i = 0; i < via_count_of(redirections); i++)
		if (getenv(redirections[i]))
			return via_card_is_in_topology(card);
	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%04x:%02x:%02x.%x/class",
		 card->pci_domain, card->pci_bus, card->pci_device, card->pci_function);
	fd = via_fd_lift(open(path, O_RDONLY | O_CLOEXEC));
	if (fd < 0)
		return false;
	found = read(fd, class, sizeof(class)) == sizeof(class) &&
		!memcmp(class, "0x02", sizeof(class));
	close(fd);
	return found;
}

void via_card_locate(struct via_card *card, const char *place)
{
	card->on_pci = take_field(&place, ':', UINT16_MAX, &card->pci_domain) &&
		       take_field(&place, ':', UINT8_MAX, &card->pci_bus) &&
		       take_field(&place, '.', 31, &card->pci_device) &&
		       take_field(&place, '\0', 7, &card->pci_function) && is_discoverable(card);
}

void via_card_describe(const struct via_candidate *candidate, struct via_card *card)
{
	struct ethtool_cmd link = { .cmd = ETHTOOL_GSET };
	struct ethtool_drvinfo driver = { .cmd = ETHTOOL_GDRVINFO };
	int fd = via_fd_lift(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	*card = (struct via_card){ 0 };
	if (fd < 0)
		return;
	if (ask(fd, candidate->interface.name, &link))
		card->speed_mbit = (uint32_t)link.speed_hi << 16 | link.speed;
	if (card->speed_mbit == (uint32_t)SPEED_UNKNOWN)
		card->speed_mbit = 0;
	if (ask(fd, via_card_name(candidate), &driver)) {
		memcpy(card->driver, driver.driver, sizeof(card->driver) - 1);
		memcpy(card->firmware, driver.fw_version, sizeof(card->firmware) - 1);
		driver.bus_info[sizeof(driver.bus_info) - 1] = '\0';
		via_card_locate(card, driver.bus_info);
	}
	close(fd);
}
