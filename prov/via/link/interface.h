/* SPDX-License-Identifier: BSD-2-Clause */
/* What can be asked of this host's network before any link is open. */
#pragma once

#include <via/address.h>
#include <via/settings.h>

enum { VIA_INTERFACE_NAME_MAX = 16 };

struct via_interface {
	char name[VIA_INTERFACE_NAME_MAX];
	union via_address address; /* port 0 */
	unsigned index, mtu, prefix_length;
};

/* What is known of the hardware beneath an interface; zero where nothing is. */
struct via_card {
	char driver[32], firmware[32];
	unsigned speed_mbit;
	bool on_pci;
	unsigned pci_domain, pci_bus, pci_device, pci_function;
};

struct via_offer {
	struct via_interface interface;
	struct via_card card;
	bool running;
	/* As good as the first offer, and in its subnet: a job's ranks may spread over these. */
	bool first_choice;
	bool outward; /* it is a NIC, or a virtual cable to another namespace */
};

/*
 * The interface that `address` belongs to or, with `toward`, that leads to it; for NULL, the best
 * of those that the settings allow, and loopback if none works. AF_UNSPEC allows both families.
 * Opens no lasting descriptor. Returns 0, or a negative errno and a line with the cause and remedy.
 */
int via_interface_choose(const struct via_settings *settings, int family,
			 const union via_address *address, bool toward,
			 struct via_interface *interface, char reason[VIA_REASON_MAX]);

/*
 * As via_interface_choose, but lists the chosen interface and then the other usable ones. Returns
 * how many there are, in an array that the caller frees.
 */
int via_interface_list(const struct via_settings *settings, int family,
		       const union via_address *address, bool toward, struct via_offer **offers,
		       char reason[VIA_REASON_MAX]);

/*
 * As via_interface_list, for use inside a poll: it does not wait for an interface that is coming
 * up. It also ignores which domain the program named.
 */
int via_interface_list_now(const struct via_settings *settings, int family,
			   struct via_offer **offers);

/* Whether the kind of link that the settings demand can be had; if not, as above. */
int via_link_available(const struct via_settings *settings, char reason[VIA_REASON_MAX]);
