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

/*
 * The interface that `address` belongs to or, with `toward`, that leads to it; for NULL, the best
 * of those that FI_VIA_IFACE allows, and loopback if none works. Opens no lasting descriptor.
 * Returns 0, or a negative errno and a line with the cause and remedy.
 */
int via_interface_choose(const struct via_settings *settings, int family,
			 const union via_address *address, bool toward,
			 struct via_interface *interface, char reason[VIA_REASON_MAX]);

/* Whether the kind of link that the settings demand can be had; if not, as above. */
int via_link_available(const struct via_settings *settings, char reason[VIA_REASON_MAX]);
