/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice of an interface, on hosts that the tests describe. */
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "link/survey.h"

enum { DEVICES_MAX = 8 };

static struct via_candidate devices[DEVICES_MAX];
static unsigned speeds[DEVICES_MAX];
static int device_count, survey_error;
static const char *near_name = "", *route_source;
static char reason[VIA_REASON_MAX];

static union via_address ipv4(const char *text)
{
	union via_address address = { .any.sa_family = AF_INET };

	cr_assert_eq(inet_pton(AF_INET, text, &address.ipv4.sin_addr), 1);
	return address;
}

static struct via_candidate *add(const char *name, const char *address, enum via_reach reach,
				 unsigned speed)
{
	struct via_candidate *device = &devices[device_count];

	speeds[device_count++] = speed;
	*device = (struct via_candidate){
		.interface = { .address = ipv4(address),
			       .index = 1 + device_count,
			       .prefix_length = 24 },
		.reach = reach,
	};
	snprintf(device->interface.name, sizeof(device->interface.name), "%s", name);
	return device;
}

static int survey(int family, struct via_candidate **candidates)
{
	cr_assert_eq(family, AF_INET);
	*candidates = NULL;
	if (survey_error)
		return survey_error;
	*candidates = malloc(sizeof(devices));
	cr_assert(*candidates);
	memcpy(*candidates, devices, sizeof(devices));
	return device_count;
}

static unsigned speed(const char *name)
{
	for (int i = 0; i < device_count; i++)
		if (!strcmp(devices[i].interface.name, name))
			return speeds[i];
	return 0;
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
		*source = ipv4(route_source);
	return route_source;
}

/* The interface's name, or the error's text. */
static const char *choose(const char *iface, const char *address_text, bool toward)
{
	static const struct via_host_ops host = { survey, speed, nearest, source_toward };
	static struct via_interface interface;
	union via_address address = ipv4(address_text ? address_text : "0.0.0.0");
	struct via_settings settings = { 0 };
	int error;

	snprintf(settings.iface, sizeof(settings.iface), "%s", iface);
	error = via_interface_choose_on(&host, &settings, AF_INET, address_text ? &address : NULL,
					toward, &interface, reason);
	return error ? strerror(-error) : interface.name;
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

Test(interface, nics_rank_by_speed_then_nearness_then_default_route_then_order)
{
	struct via_candidate *third;

	add("eth0", "10.0.0.1", VIA_REACH_WIRE, 1000);
	add("eth1", "10.0.1.1", VIA_REACH_WIRE, 1000);
	third = add("eth2", "10.0.2.1", VIA_REACH_WIRE, 1000);
	cr_assert_str_eq(best(""), "eth0");
	third->default_route = true;
	cr_assert_str_eq(best(""), "eth2");
	near_name = "eth1";
	cr_assert_str_eq(best(""), "eth1");
	add("eth3", "10.0.3.1", VIA_REACH_WIRE, 25000);
	cr_assert_str_eq(best(""), "eth3");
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
