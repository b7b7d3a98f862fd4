/* SPDX-License-Identifier: BSD-2-Clause */
/* Which further cards a host offers, and which of two hosts' cards meet. */
#include "path/net/cards.h"

#include <criterion/criterion.h>

#include "link/rules.h"
#include "link/survey.h"

static union via_address host(const char *text)
{
	union via_address address;

	cr_assert(via_host_parse(text, &address));
	return address;
}

static struct via_offer nic(const char *address, unsigned prefix_length, unsigned speed_mbit)
{
	return (struct via_offer){
		.interface = { .address = host(address), .prefix_length = prefix_length },
		.card = { .speed_mbit = speed_mbit, .on_pci = true },
		.running = true,
		.outward = true,
	};
}

/* The first offer is the main card. */
static struct via_cards pick(const struct via_offer *offers, size_t count)
{
	struct via_cards cards;

	via_cards_pick(&cards, offers, count, &offers->interface.address);
	return cards;
}

static struct via_cards beside_main(struct via_offer offer)
{
	bool ipv6 = offer.interface.address.any.sa_family == AF_INET6;

	return pick(
		(struct via_offer[]){ ipv6 ? nic("fd00::1", 64, 25000) : nic("10.0.0.1", 24, 25000),
				      offer },
		2);
}

Test(cards, a_comparable_card_on_another_network_is_picked)
{
	cr_assert_eq(beside_main(nic("10.0.1.1", 24, 25000)).count, 1);
	cr_assert_eq(beside_main(nic("10.0.1.1", 24, 10000)).count, 1);
	cr_assert_eq(beside_main(nic("fd00:1::1", 64, 100000)).count, 1);
}

Test(cards, a_management_network_is_left_out)
{
	cr_assert_eq(beside_main(nic("192.168.0.1", 24, 1000)).count, 0);
}

Test(cards, a_docker_bridge_a_virtual_cable_and_an_unplugged_card_are_left_out)
{
	struct via_offer bridge = nic("172.17.0.1", 16, 10000), cable = bridge, unplugged = bridge;

	bridge.outward = cable.card.on_pci = unplugged.running = false;
	cr_assert_eq(beside_main(bridge).count, 0);
	cr_assert_eq(beside_main(cable).count, 0);
	cr_assert_eq(beside_main(unplugged).count, 0);
}

Test(cards, a_subnet_counts_once_and_a_lone_address_not_at_all)
{
	const struct via_offer offers[] = { nic("10.0.0.1", 24, 0), nic("10.0.1.1", 24, 0),
					    nic("10.0.1.2", 24, 0) };

	cr_assert_eq(pick(offers, 3).count, 1);
	cr_assert_eq(beside_main(nic("10.0.0.2", 24, 25000)).count, 0);
	cr_assert_eq(beside_main(nic("fd00::2", 64, 25000)).count, 0);
	cr_assert_eq(beside_main(nic("10.0.1.1", 32, 25000)).count, 0);
}

Test(cards, an_endpoint_on_loopback_or_on_an_unknown_address_offers_none)
{
	struct via_offer offers[] = { nic("127.0.0.1", 8, 0), nic("10.0.1.1", 24, 0) };
	union via_address unknown = host("10.9.9.9");
	struct via_cards cards;

	offers->outward = false;
	cr_assert_eq(pick(offers, 2).count, 0);
	via_cards_pick(&cards, offers, 2, &unknown);
	cr_assert_eq(cards.count, 0);
}

Test(cards, no_more_are_picked_than_fit)
{
	struct via_offer offers[VIA_CARDS_MAX + 3];

	for (size_t i = 0; i < via_count_of(offers); i++) {
		offers[i] = nic("10.0.0.1", 24, 0);
		((uint8_t *)via_host_bytes(&offers[i].interface.address))[2] = i;
	}
	cr_assert_eq(pick(offers, via_count_of(offers)).count, VIA_CARDS_MAX);
}

static bool meet(const char *our_host, const char *their_host, unsigned ours_length,
		 unsigned theirs_length)
{
	struct via_cards ours = beside_main(nic(our_host, ours_length, 25000));
	struct via_cards theirs = beside_main(nic(their_host, theirs_length, 25000));
	union via_address near = host(our_host), far = host(their_host), from;
	union via_address to = { .any.sa_family = far.any.sa_family };

	cr_assert(ours.count && theirs.count);
	via_address_set_port(&to, 7000);
	if (!via_cards_meet(&ours, 0, &theirs, &from, &to))
		return false;
	cr_assert(via_address_same_host(&from, &near) && via_address_same_host(&to, &far));
	cr_assert_eq(via_address_port(&to), 7000);
	return true;
}

Test(cards, cards_meet_only_as_two_hosts_of_one_subnet)
{
	cr_assert(meet("10.0.1.1", "10.0.1.2", 24, 24));
	cr_assert(meet("fd00:1::1", "fd00:1::2", 64, 64));
	cr_assert_not(meet("10.0.1.1", "10.0.2.2", 24, 24));
	cr_assert_not(meet("fd00:1::1", "fd00:2::2", 64, 64));
	cr_assert_not(meet("10.1.1.1", "10.1.1.2", 24, 16));
	cr_assert_not(meet("172.17.0.1", "172.17.0.1", 16, 16));
}

Test(cards, a_shared_card_is_found_wherever_it_stands_in_our_list)
{
	const struct via_offer offers[] = { nic("10.0.0.1", 24, 0), nic("10.0.1.1", 24, 0),
					    nic("10.0.2.1", 24, 0) };
	struct via_cards ours = pick(offers, 3), theirs = beside_main(nic("10.0.2.2", 24, 25000));
	unsigned indexes[VIA_CARDS_MAX];

	cr_assert_eq(via_cards_list_shared(&ours, &theirs, AF_INET, indexes), 1);
	cr_assert_eq(indexes[0], 1);
	cr_assert_eq(via_cards_list_shared(&ours, &(struct via_cards){ 0 }, AF_INET, indexes), 0);
}

Test(cards, a_peers_nonsense_leads_nowhere_but_our_own_subnet)
{
	struct via_cards ours = beside_main(nic("10.0.1.1", 24, 25000)), theirs;
	union via_address from, to = host("10.0.0.2");

	memset(&theirs, 0xff, sizeof(theirs));
	cr_assert_not(via_cards_meet(&ours, 0, &theirs, &from, &to));
	memset(theirs.prefix_lengths, 0, sizeof(theirs.prefix_lengths));
	cr_assert_not(via_cards_meet(&ours, 0, &theirs, &from, &to));
	memset(theirs.prefix_lengths, 24, sizeof(theirs.prefix_lengths));
	cr_assert_not(via_cards_meet(&ours, 0, &theirs, &from, &to));
	memcpy(theirs.hosts[VIA_CARDS_MAX - 1], (uint8_t[]){ 10, 0, 1, 2 }, 4);
	cr_assert_not(via_cards_meet(&ours, 1, &theirs, &from, &to));
	cr_assert(via_cards_meet(&ours, 0, &theirs, &from, &to));
}
