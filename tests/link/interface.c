/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice of an interface, on hosts that the tests describe. */
#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "link/rules.h"

enum { DEVICES_MAX = 8 };

static struct via_candidate devices[DEVICES_MAX];
static unsigned speeds[DEVICES_MAX];
static int device_count, survey_error;
static const char *near_name = "", *route_source;
static char reason[VIA_REASON_MAX];

static int pauses, pauses_until_return = -1;

static union via_address parsed(const char *text)
{
	union via_address address;

	cr_assert(via_host_parse(text, &address));
	return address;
}

static struct via_candidate *add(const char *name, const char *address, enum via_reach reach,
				 unsigned speed)
{
	struct via_candidate *device = &devices[device_count];

	speeds[device_count++] = speed;
	*device = (struct via_candidate){
		.interface = { .address = parsed(address),
			       .index = 1 + device_count,
			       .prefix_length = strchr(address, ':') ? 64 : 24 },
		.reach = reach,
	};
	snprintf(device->interface.name, sizeof(device->interface.name), "%s", name);
	return device;
}

static int survey(int family, struct via_candidate **candidates)
{
	int count = 0;

	*candidates = NULL;
	if (survey_error)
		return survey_error;
	*candidates = malloc(sizeof(devices));
	cr_assert(*candidates);
	for (int i = 0; i < device_count; i++)
		if (!family || devices[i].interface.address.any.sa_family == family)
			(*candidates)[count++] = devices[i];
	return count;
}

static void describe(const struct via_candidate *candidate, struct via_card *card)
{
	*card = (struct via_card){ 0 };
	for (int i = 0; i < device_count; i++)
		if (!strcmp(devices[i].interface.name, candidate->interface.name) &&
		    candidate->reach != VIA_REACH_UNPLUGGED)
			card->speed_mbit = speeds[i];
}

static bool pause_once(void)
{
	if (++pauses == pauses_until_return)
		for (struct via_candidate *device = devices; device < devices + device_count;
		     device++)
			if (device->awaited) {
				device->reach = device->awaited;
				device->awaited = VIA_REACH_DEAD;
				device->tentative = false;
			}
	return pauses < 10;
}

static size_t nearest(const struct via_candidate *candidates, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!strcmp(candidates[i].interface.name, near_name))
			return i;
	return 0;
}

static bool source_toward(const union via_address *destination, union via_address *source)
{
	(void)destination;
	if (route_source)
		*source = parsed(route_source);
	return route_source;
}

static struct via_settings settings;

/* The names of the first choices, then the others' in brackets; or the error's text. */
static char *list(const char *iface, const char *address_text, bool toward)
{
	static const struct via_host_ops host = { survey, describe, nearest, source_toward,
						  pause_once };
	static char names[256];
	union via_address address = parsed(address_text ? address_text : "0.0.0.0");
	struct via_offer *offers;
	int count, used = 0;

	snprintf(settings.iface, sizeof(settings.iface), "%s", iface);
	count = via_interface_list_on(&host, &settings, settings.domain, AF_UNSPEC,
				      address_text ? &address : NULL, toward, &offers, reason);
	if (count < 0)
		return strerror(-count);
	for (int i = 0; i < count; i++)
		used += sprintf(names + used, offers[i].first_choice ? ",%s" : ",(%s)",
				offers[i].interface.name);
	free(offers);
	return names + 1;
}

static const char *all(const char *iface)
{
	return list(iface, NULL, false);
}

static const char *choose(const char *iface, const char *address_text, bool toward)
{
	char *names = list(iface, address_text, toward), *comma = strchr(names, ',');

	if (comma)
		*comma = '\0';
	return names;
}

static const char *best(const char *iface)
{
	return choose(iface, NULL, false);
}

Test(interface, the_likeliest_to_reach_other_hosts_wins_whatever_its_speed)
{
	add("docker0", "172.17.0.1", VIA_REACH_INSIDE, 100000);
	cr_assert_str_eq(best(""), "docker0");
	add("tun0", "10.8.0.1", VIA_REACH_TUNNEL, 50000)->default_route = true;
	cr_assert_str_eq(best(""), "tun0");
	add("veth0", "10.9.0.1", VIA_REACH_OUTSIDE, 10000);
	cr_assert_str_eq(best(""), "veth0");
	add("eth0", "10.0.0.1", VIA_REACH_WIRE, 100);
	cr_assert_str_eq(best(""), "eth0");
}

Test(interface, networks_rank_by_speed_then_default_route_then_number_and_never_by_nearness)
{
	struct via_candidate *third;

	near_name = "eth0";
	add("eth0", "10.0.1.1", VIA_REACH_WIRE, 1000);
	add("eth1", "10.0.0.1", VIA_REACH_WIRE, 1000);
	third = add("eth2", "10.0.2.1", VIA_REACH_WIRE, 1000);
	cr_assert_str_eq(all(""), "eth1,(eth0),(eth2)");
	third->default_route = true;
	cr_assert_str_eq(all(""), "eth2,(eth1),(eth0)");
	add("eth3", "10.0.3.1", VIA_REACH_WIRE, 25000);
	cr_assert_str_eq(all(""), "eth3,(eth2),(eth1),(eth0)");
}

Test(interface, equal_cards_in_the_best_subnet_are_all_first_choices_and_the_nearest_leads)
{
	add("docker0", "172.17.0.1", VIA_REACH_INSIDE, 10000);
	add("slow", "10.0.0.1", VIA_REACH_WIRE, 1000);
	add("eth0", "10.0.0.2", VIA_REACH_WIRE, 25000)->default_route = true;
	add("eth1", "10.0.0.3", VIA_REACH_WIRE, 25000);
	add("eth2", "10.0.0.4", VIA_REACH_WIRE, 25000);
	add("other", "10.0.1.1", VIA_REACH_WIRE, 25000);
	cr_assert_str_eq(all(""), "eth0,eth1,eth2,(other),(slow)");
	near_name = "eth2";
	cr_assert_str_eq(all(""), "eth2,eth0,eth1,(other),(slow)");
	cr_assert_str_eq(all("eth1,eth2"), "eth1,(eth2)");
}

Test(interface, ipv6_is_taken_where_ipv4_reaches_less_far)
{
	add("lo", "127.0.0.1", VIA_REACH_LOOPBACK, 0);
	add("docker0", "172.17.0.1", VIA_REACH_INSIDE, 10000);
	add("bmc", "169.254.0.2", VIA_REACH_NEIGHBOURS, 100);
	add("six", "fd00::1", VIA_REACH_WIRE, 25000);
	cr_assert_str_eq(all(""), "six");
	cr_assert_str_eq(choose("", "0.0.0.0", false), "bmc");
	add("four", "10.0.0.1", VIA_REACH_WIRE, 1000);
	cr_assert_str_eq(all(""), "four,(six)");
	cr_assert_str_eq(all("six"), "six");
	cr_assert_str_eq(all("fd00::/64"), "six");
	cr_assert_str_eq(all("fd00::1\r\n"), "six");
	cr_assert_str_eq(all("[FD00::1]"), "six");
	cr_assert_str_eq(all("^0.0.0.0/0"), "six");
	cr_assert_str_eq(all("fd00::2"), strerror(ENODEV));
	cr_assert_str_eq(all("fd00::/129"), strerror(EINVAL));
}

Test(interface, deprecated_and_secondary_addresses_yield_and_tentative_ones_are_never_taken)
{
	add("tentative", "fd00::1", VIA_REACH_DEAD, 1000)->tentative = true;
	cr_assert_str_eq(all(""), "lo");
	cr_assert_str_eq(all("tentative"), strerror(ENODEV));
	add("old", "fd01::1", VIA_REACH_WIRE, 25000)->deprecated = true;
	add("temporary", "fd02::1", VIA_REACH_WIRE, 1000)->secondary = true;
	add("stable", "fd03::1", VIA_REACH_WIRE, 1000);
	cr_assert_str_eq(all(""), "stable,(temporary),(old)");
}

Test(interface, the_order_of_the_setting_is_a_preference_among_those_that_run)
{
	struct via_candidate *slow = add("eth0", "10.0.0.1", VIA_REACH_WIRE, 1000);

	add("ib0", "10.1.0.1", VIA_REACH_WIRE, 100000);
	add("docker0", "172.17.0.1", VIA_REACH_INSIDE, 0);
	cr_assert_str_eq(all("eth0,ib0"), "eth0,(ib0)");
	cr_assert_str_eq(all("absent,172.17.0.0/16,*"), "docker0,(ib0),(eth0)");
	slow->reach = VIA_REACH_UNPLUGGED;
	cr_assert_str_eq(all("eth0,ib0"), "ib0");
}

Test(interface, an_address_in_the_launchers_host_list_yields_only_to_the_setting)
{
	static const char *const ignored[] = { "node7", "127.0.0.1", "10.0.0.2", "" };

	add("lo", "127.0.0.1", VIA_REACH_LOOPBACK, 0);
	add("eth0", "10.0.0.1", VIA_REACH_WIRE, 1000);
	add("ib0", "10.1.0.1", VIA_REACH_WIRE, 100000);
	for (size_t i = 0; i < via_count_of(ignored); i++) {
		setenv("PMI_HOSTNAME", ignored[i], 1);
		cr_assert_str_eq(all(""), "ib0,(eth0)");
	}
	setenv("PMI_HOSTNAME", "10.0.0.1", 1);
	cr_assert_str_eq(all(""), "eth0,(ib0)");
	cr_assert_str_eq(all("ib0,eth0"), "ib0,(eth0)");
}

Test(interface, a_named_domain_overrides_the_setting)
{
	add("eth0", "10.0.0.1", VIA_REACH_WIRE, 1000);
	add("ib0", "10.1.0.1", VIA_REACH_WIRE, 100000);
	strcpy(settings.domain, "eth0");
	cr_assert_str_eq(all(""), "eth0");
	cr_assert_str_eq(all("ib0"), "eth0");
	strcpy(settings.domain, "eth*");
	cr_assert_str_eq(all(""), strerror(ENODEV));
}

Test(interface, a_card_without_a_link_beats_what_leads_nowhere_at_once)
{
	add("docker0", "172.17.0.1", VIA_REACH_INSIDE, 0);
	add("eth0", "10.0.0.1", VIA_REACH_UNPLUGGED, 1000)->awaited = VIA_REACH_WIRE;
	cr_assert_str_eq(all(""), "eth0");
	cr_assert_eq(pauses, 0);
}

Test(interface, a_link_that_might_be_the_best_is_awaited_for_a_while)
{
	add("eth0", "10.0.0.1", VIA_REACH_WIRE, 1000);
	add("ib0", "10.1.0.1", VIA_REACH_UNPLUGGED, 100000)->awaited = VIA_REACH_WIRE;
	cr_assert_str_eq(all("^ib0"), "eth0");
	cr_assert_eq(pauses, 0);
	cr_assert_str_eq(all(""), "eth0");
	pauses = 0;
	pauses_until_return = 3;
	cr_assert_str_eq(all(""), "ib0,(eth0)");
	cr_assert_eq(pauses, 3);
}

Test(interface, an_address_alone_in_its_subnet_comes_last_unless_it_has_the_default_route)
{
	struct via_candidate *alone = add("eth0", "10.0.0.1", VIA_REACH_WIRE, 1000);

	alone->interface.prefix_length = 32;
	add("eth1", "10.0.1.1", VIA_REACH_WIRE, 1000);
	cr_assert_str_eq(best(""), "eth1");
	alone->default_route = true;
	cr_assert_str_eq(best(""), "eth0");
}

Test(interface, the_setting_takes_names_subnets_and_exclusions)
{
	add("eth0", "10.0.0.1", VIA_REACH_WIRE, 1000);
	add("eth1", "10.0.129.1", VIA_REACH_WIRE, 100);
	add("ib0", "10.1.0.1", VIA_REACH_WIRE, 100000);
	cr_assert_str_eq(best("eth*"), "eth0");
	cr_assert_str_eq(best("^ib0"), "eth0");
	cr_assert_str_eq(best("^eth0,eth*"), "eth1");
	cr_assert_str_eq(best("10.0.128.0/17"), "eth1");
	cr_assert_str_eq(best("10.0.0.1"), "eth0");
	cr_assert_str_eq(best("10.0.0.0/8, ^10.1.0.0/16"), "eth0");
	cr_assert_str_eq(best("lo"), "lo");
}

Test(interface, a_setting_that_is_malformed_or_matches_nothing_is_an_error_that_quotes_it)
{
	static const char *const malformed[] = { "10.0.0.0/33", "10.0.0.0/", "10.0.0.0/8x",
						 "eth0/8", "^" };

	add("eth0", "10.0.0.1", VIA_REACH_WIRE, 1000);
	for (size_t i = 0; i < via_count_of(malformed); i++) {
		cr_assert_str_eq(best(malformed[i]), strerror(EINVAL), "%s", malformed[i]);
		cr_assert(strstr(reason, malformed[i]));
	}
	cr_assert_str_eq(best("wlan7"), strerror(ENODEV));
	cr_assert(strstr(reason, "FI_VIA_IFACE=wlan7"));
}

Test(interface, a_dead_one_is_taken_only_if_it_is_named)
{
	add("eth0", "10.0.0.1", VIA_REACH_DEAD, 1000);
	cr_assert_str_eq(best(""), "lo");
	cr_assert_str_eq(best("eth0"), "eth0");
}

Test(interface, loopback_serves_when_the_kernel_will_not_tell)
{
	survey_error = -EPERM;
	cr_assert_str_eq(best(""), "lo");
	cr_assert_str_eq(choose("", "127.0.0.2", false), "lo");
}

Test(interface, an_address_of_ours_overrides_the_setting_and_the_ranking)
{
	add("dummy0", "10.0.0.1", VIA_REACH_INSIDE, 0);
	add("eth0", "10.0.0.1", VIA_REACH_WIRE, 100);
	add("ib0", "10.1.0.1", VIA_REACH_WIRE, 100000);
	cr_assert_str_eq(choose("ib0", "10.0.0.1", false), "eth0");
	cr_assert_str_eq(choose("", "0.0.0.0", false), "ib0");
	cr_assert_str_eq(choose("", "10.0.0.2", false), strerror(EADDRNOTAVAIL));
}

Test(interface, a_destination_gets_the_one_that_routes_to_it_if_that_is_allowed)
{
	add("eth0", "10.0.0.1", VIA_REACH_WIRE, 100);
	add("ib0", "10.1.0.1", VIA_REACH_WIRE, 100000);
	cr_assert_str_eq(choose("", "10.0.0.2", true), "ib0");
	route_source = "10.0.0.1";
	cr_assert_str_eq(choose("", "10.0.0.2", true), "eth0");
	cr_assert_str_eq(choose("^eth0", "10.0.0.2", true), "ib0");
}
