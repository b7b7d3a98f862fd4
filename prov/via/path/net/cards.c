/* SPDX-License-Identifier: BSD-2-Clause */
/* Which further cards an endpoint offers, and which of two hosts' cards meet. */
#include "path/net/cards.h"

#include <stdlib.h>

#include "link/survey.h"

/* A card that is slower than the main one by more than this is taken for a management network. */
enum { SLOWER_MAX = 4 };

static bool shares_subnet(const struct via_interface *one, const union via_address *other)
{
	return via_subnet_contains(&one->address, one->prefix_length, other);
}

static union via_address address_of(const struct via_cards *cards, unsigned index, int family)
{
	union via_address address = { .any.sa_family = family };

	memcpy(via_host_bytes(&address), cards->hosts[index], via_host_size(family));
	return address;
}

/*
 * A second card in the same subnet adds nothing: the kernel would send by the first one, whichever
 * source address a stream had.
 */
static bool adds_a_network(const struct via_cards *cards, const struct via_interface *interface,
			   const union via_address *main)
{
	for (unsigned i = 0; i < cards->count; i++) {
		union via_address picked = address_of(cards, i, main->any.sa_family);

		if (shares_subnet(interface, &picked))
			return false;
	}
	return !shares_subnet(interface, main) && !via_interface_is_alone(interface);
}

void via_cards_pick(struct via_cards *cards, const struct via_offer *offers, size_t count,
		    const union via_address *main)
{
	const struct via_offer *first = offers;

	*cards = (struct via_cards){ 0 };
	while (first < offers + count && !via_address_same_host(&first->interface.address, main))
		first++;
	if (first == offers + count || !first->outward)
		return;
	for (const struct via_offer *offer = offers;
	     offer < offers + count && cards->count < VIA_CARDS_MAX; offer++) {
		const struct via_interface *interface = &offer->interface;

		if (!offer->outward || !offer->running ||
		    offer->card.on_pci != first->card.on_pci ||
		    offer->card.speed_mbit < first->card.speed_mbit / SLOWER_MAX ||
		    !adds_a_network(cards, interface, main))
			continue;
		memcpy(cards->hosts[cards->count], via_host_bytes(&interface->address),
		       via_host_size(main->any.sa_family));
		cards->prefix_lengths[cards->count++] = interface->prefix_length;
	}
}

void via_cards_open(struct via_cards *cards, struct via_tcp *tcp,
		    const struct via_settings *settings, const union via_address *main)
{
	struct via_offer *offers;
	unsigned listening = 0;
	/*
	 * The list ignores the domain that the program named. Every program must name one, and most
	 * take the first on offer, so it is no wish to avoid the other cards.
	 */
	int count = via_interface_list_now(settings, main->any.sa_family, &offers);

	if (count <= 0)
		return;
	via_cards_pick(cards, offers, count, main);
	free(offers);
	for (; listening < cards->count && !via_address_is_wildcard(&tcp->bound); listening++) {
		union via_address host = address_of(cards, listening, main->any.sa_family);

		if (via_tcp_listen(tcp, &host))
			cards->count = listening;
	}
}

bool via_cards_meet(const struct via_cards *ours, unsigned index, const struct via_cards *theirs,
		    union via_address *from, union via_address *to)
{
	int family = to->any.sa_family;

	for (unsigned i = 0; index < ours->count && i < via_min(theirs->count, VIA_CARDS_MAX);
	     i++) {
		union via_address far = address_of(theirs, i, family);

		*from = address_of(ours, index, family);
		if (theirs->prefix_lengths[i] == ours->prefix_lengths[index] &&
		    via_subnet_contains(from, ours->prefix_lengths[index], &far) &&
		    !via_address_same_host(from, &far)) {
			memcpy(via_host_bytes(to), theirs->hosts[i], via_host_size(family));
			return true;
		}
	}
	return false;
}

unsigned via_cards_list_shared(const struct via_cards *ours, const struct via_cards *theirs,
			       int family, unsigned indexes[VIA_CARDS_MAX])
{
	union via_address from, to = { .any.sa_family = family };
	unsigned count = 0;

	for (unsigned index = 0; index < ours->count; index++)
		if (via_cards_meet(ours, index, theirs, &from, &to))
			indexes[count++] = index;
	return count;
}
