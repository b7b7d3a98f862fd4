/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses an interface among those that FI_VIA_IFACE allows: the likeliest to lead to other hosts,
 * then the fastest, the nearest, the one with the default route, and the first.
 */
#include "survey.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>

enum { LOOPBACK_INDEX = 1, LOOPBACK_MTU = 65536 };

/* One item of FI_VIA_IFACE. */
struct rule {
	bool excludes;
	const char *pattern; /* NULL for a subnet */
	union via_address subnet;
	unsigned prefix_length;
};

struct rules {
	char text[VIA_SETTING_TEXT_MAX];
	struct rule items[VIA_SETTING_TEXT_MAX / 2];
	size_t count;
	bool any_includes;
};

bool via_subnet_contains(const union via_address *subnet, unsigned prefix_length,
			 const union via_address *address)
{
	const uint8_t *a = via_host_bytes(subnet), *b = via_host_bytes(address);
	unsigned whole = prefix_length / 8, rest = prefix_length % 8;

	return subnet->any.sa_family == address->any.sa_family && !memcmp(a, b, whole) &&
	       (!rest || !((a[whole] ^ b[whole]) >> (8 - rest)));
}

static bool parse_rule(char *text, struct rule *rule)
{
	char *slash = strchr(text, '/'), *end;
	unsigned long length;

	*rule = (struct rule){ .excludes = *text == '^' };
	text += rule->excludes;
	if (slash)
		*slash = '\0';
	rule->subnet.any.sa_family = strchr(text, ':') ? AF_INET6 : AF_INET;
	if (inet_pton(rule->subnet.any.sa_family, text, via_host_bytes(&rule->subnet)) != 1) {
		rule->pattern = text;
		return *text && !slash;
	}
	rule->prefix_length = 8 * via_host_size(rule->subnet.any.sa_family);
	if (!slash)
		return true;
	length = strtoul(slash + 1, &end, 10);
	if (end == slash + 1 || *end || length > rule->prefix_length)
		return false;
	rule->prefix_length = length;
	return true;
}

static bool parse_rules(const char *setting, struct rules *rules)
{
	char *rest;

	snprintf(rules->text, sizeof(rules->text), "%s", setting);
	rules->count = 0;
	rules->any_includes = false;
	for (char *item = strtok_r(rules->text, ", ", &rest); item;
	     item = strtok_r(NULL, ", ", &rest)) {
		struct rule *rule = &rules->items[rules->count++];

		if (!parse_rule(item, rule))
			return false;
		rules->any_includes |= !rule->excludes;
	}
	return true;
}

static bool allows(const struct rules *rules, const struct via_interface *interface)
{
	bool included = !rules->any_includes;

	for (const struct rule *rule = rules->items; rule < rules->items + rules->count; rule++) {
		if (rule->pattern ? fnmatch(rule->pattern, interface->name, 0)
				  : !via_subnet_contains(&rule->subnet, rule->prefix_length,
							 &interface->address))
			continue;
		if (rule->excludes)
			return false;
		included = true;
	}
	return included;
}

static struct via_interface loopback(int family)
{
	union via_address address = { .any.sa_family = family };

	return (struct via_interface){ .name = "lo",
				       .address = via_address_loopback(&address),
				       .index = LOOPBACK_INDEX,
				       .mtu = LOOPBACK_MTU,
				       .prefix_length = family == AF_INET6 ? 128 : 8 };
}

/* An address that is alone in its subnet is more often a service's than the host's. */
static uint64_t merit(const struct via_host_ops *host, const struct via_candidate *candidate)
{
	const struct via_interface *interface = &candidate->interface;
	bool shared =
		interface->prefix_length < 8 * via_host_size(interface->address.any.sa_family);
	uint64_t speed = candidate->reach == VIA_REACH_WIRE ? host->speed(interface->name) : 0;

	return (uint64_t)candidate->reach << 33 | speed << 1 | (shared || candidate->default_route);
}

/* Moves the allowed candidates of the highest merit to the front, and counts them. */
static size_t shortlist(const struct via_host_ops *host, const struct rules *rules,
			struct via_candidate *candidates, size_t count)
{
	uint64_t best = 0;
	size_t kept = 0;

	for (size_t i = 0; i < count; i++) {
		struct via_candidate candidate = candidates[i];
		uint64_t score;

		if (!allows(rules, &candidate.interface) ||
		    (candidate.reach == VIA_REACH_DEAD && !rules->any_includes))
			continue;
		score = merit(host, &candidate);
		if (score < best)
			continue;
		if (score > best)
			kept = 0;
		best = score;
		candidates[kept++] = candidate;
		if (candidate.default_route && !candidates[0].default_route) {
			candidates[kept - 1] = candidates[0];
			candidates[0] = candidate;
		}
	}
	return kept;
}

static bool choose_best(const struct via_host_ops *host, const struct rules *rules,
			struct via_candidate *candidates, size_t count, int family,
			struct via_interface *interface)
{
	bool choice = false;

	count = shortlist(host, rules, candidates, count);
	if (!count) {
		*interface = loopback(family);
		return !rules->any_includes || allows(rules, interface);
	}
	for (size_t i = 1; i < count; i++)
		choice |= candidates[i].interface.index != candidates[0].interface.index;
	choice &= candidates[0].reach == VIA_REACH_WIRE;
	*interface = candidates[choice ? host->nearest(candidates, count) : 0].interface;
	return true;
}

static bool find_holder(const struct via_candidate *candidates, size_t count,
			const union via_address *address, struct via_interface *interface)
{
	const struct via_candidate *holder = NULL;

	if (via_address_is_loopback(address)) {
		*interface = loopback(address->any.sa_family);
		interface->address = *address;
		via_address_set_port(&interface->address, 0);
		return true;
	}
	for (size_t i = 0; i < count; i++)
		if (via_address_same_host(&candidates[i].interface.address, address) &&
		    (!holder || candidates[i].reach > holder->reach))
			holder = &candidates[i];
	if (holder)
		*interface = holder->interface;
	return holder;
}

int via_interface_choose_on(const struct via_host_ops *host, const struct via_settings *settings,
			    int family, const union via_address *address, bool toward,
			    struct via_interface *interface, char reason[VIA_REASON_MAX])
{
	struct via_candidate *candidates;
	char text[VIA_ADDRESS_TEXT_MAX];
	union via_address source;
	struct rules rules;
	int count, error = 0;

	if (!parse_rules(settings->iface, &rules)) {
		snprintf(reason, VIA_REASON_MAX,
			 "FI_VIA_IFACE=%.160s: use names, subnets and exclusions, such as "
			 "eth*,10.1.0.0/16,^eth0",
			 settings->iface);
		return -EINVAL;
	}
	family = address ? address->any.sa_family : family;
	family = family == AF_INET6 ? AF_INET6 : AF_INET;
	if (address && (via_address_is_wildcard(address) || via_address_is_multicast(address)))
		address = NULL;
	/* Where the kernel will not tell, loopback still serves a job on one host. */
	count = host->survey(family, &candidates);
	count = count < 0 ? 0 : count;

	if (address && !toward) {
		if (!find_holder(candidates, count, address, interface)) {
			snprintf(reason, VIA_REASON_MAX,
				 "no interface of this host has the address %s; see `ip address`",
				 via_address_format(address, text));
			error = -EADDRNOTAVAIL;
		}
	} else if (address && host->source_toward(address, &source) &&
		   find_holder(candidates, count, &source, interface) &&
		   allows(&rules, interface)) {
		error = 0;
	} else if (!choose_best(host, &rules, candidates, count, family, interface)) {
		snprintf(reason, VIA_REASON_MAX,
			 "FI_VIA_IFACE=%.160s: no such interface has an IPv%d address; see "
			 "`ip address`, or unset it",
			 settings->iface, family == AF_INET6 ? 6 : 4);
		error = -ENODEV;
	}
	free(candidates);
	return error;
}

int via_interface_choose(const struct via_settings *settings, int family,
			 const union via_address *address, bool toward,
			 struct via_interface *interface, char reason[VIA_REASON_MAX])
{
	static const struct via_host_ops kernel = { via_survey, via_interface_speed, via_nearest,
						    via_source_toward };

	return via_interface_choose_on(&kernel, settings, family, address, toward, interface,
				       reason);
}
