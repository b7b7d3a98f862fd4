/* SPDX-License-Identifier: BSD-2-Clause */
/* The further networks that two hosts share, over which streams spread their bulk. */
#pragma once

#include "link/interface.h"
#include "link/tcp.h"

enum { VIA_CARDS_MAX = VIA_TCP_LISTENERS_MAX - 1 };

/*
 * A host's network cards other than the one that has the endpoint's address. This struct is sent to
 * peers as it is.
 */
struct via_cards {
	uint8_t count;
	uint8_t prefix_lengths[VIA_CARDS_MAX];
	uint8_t hosts[VIA_CARDS_MAX][sizeof(struct in6_addr)];
};

/* Picks those of the offers that are worth using beside the one with the address `main`. */
void via_cards_pick(struct via_cards *cards, const struct via_offer *offers, size_t count,
		    const union via_address *main);
/* Picks this host's further cards, as via_cards_pick does, and listens for TCP on each. */
void via_cards_open(struct via_cards *cards, struct via_tcp *tcp,
		    const struct via_settings *settings, const union via_address *main);
/*
 * If our card `index` shares a subnet with one of the peer's cards, sets the hosts of `from` and
 * `to` to those two cards and returns true.
 */
bool via_cards_meet(const struct via_cards *ours, unsigned index, const struct via_cards *theirs,
		    union via_address *from, union via_address *to);
/* Lists the indexes of our cards that meet one of the peer's, and returns how many there are. */
unsigned via_cards_list_shared(const struct via_cards *ours, const struct via_cards *theirs,
			       int family, unsigned indexes[VIA_CARDS_MAX]);
