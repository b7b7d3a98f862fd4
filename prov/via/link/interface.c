/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Puts this host's addresses in order of preference. The processes of a job choose without talking
 * to each other, so the subnet is chosen only by facts that similar hosts have in common. Within
 * that subnet, the card nearest to the thread's CPUs wins.
 */
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "rules.h"

enum { LOOPBACK_INDEX = 1, LOOPBACK_MTU = 65536 };
/*
 * We wait at most three seconds in all for an interface to come up. That covers IPv6's duplicate
 * address detection, which takes up to two, and the slack of the kernel's timers.
 */
enum { PAUSE_NS = 50 * 1000 * 1000, PAUSES_MAX = 60 };

/* In order of weight; more is better. */
enum merit {
	MERIT_RUNNING, /* counts only among those that the setting names */
	MERIT_PREFERENCE,
	MERIT_HOST_LIST,
	MERIT_REACH,
	MERIT_LASTING,
	MERIT_IPV4,
	MERIT_SPEED,
	MERIT_DEFAULT_ROUTE,
	MERIT_SHARED, /* an address alone in its subnet is more often a service's than the host's */
	MERIT_PRIMARY,
	MERITS,
};

struct entry {
	const struct via_candidate *candidate;
	struct via_card card;
	unsigned merits[MERITS];
};

struct choice {
	const struct via_host_ops *host;
	struct via_rules rules;
	const char *domain; /* empty: any */
	union via_address listed;
	int family;
	struct via_candidate *candidates;
	struct entry *entries;
	size_t candidate_count, count;
};

static struct via_interface loopback(int family)
{
	union via_address address = { .any.sa_family = family };

	return (struct via_interface){ .name = "lo",
				       .address = via_address_loopback(&address),
				       .index = LOOPBACK_INDEX,
				       .mtu = LOOPBACK_MTU,
				       .prefix_length = family == AF_INET6 ? 128 : 8 };
}

/* Where the kernel will not tell, loopback still serves a job on one host. */
static int survey(struct choice *choice)
{
	int count;

	free(choice->candidates);
	free(choice->entries);
	count = choice->host->survey(choice->family, &choice->candidates);
	choice->candidate_count = count < 0 ? 0 : count;
	choice->entries = calloc(choice->candidate_count + 1, sizeof(*choice->entries));
	return choice->entries ? 0 : -ENOMEM;
}

static unsigned preference(const struct choice *choice, const struct via_candidate *candidate)
{
	if (*choice->domain && strcmp(choice->domain, candidate->interface.name))
		return 0;
	return via_rules_preference(&choice->rules, candidate);
}

static bool is_running(enum via_reach reach)
{
	return reach != VIA_REACH_DEAD && reach != VIA_REACH_UNPLUGGED;
}

/*
 * Rates an address, and returns whether it may be used. With `hopeful`, an interface that is only
 * down for a moment is rated as if it were up and, if its speed is unknown, as the fastest.
 */
static bool judge(const struct choice *choice, struct entry *entry, bool hopeful)
{
	const struct via_candidate *candidate = entry->candidate;
	const struct via_interface *interface = &candidate->interface;
	bool back = hopeful && candidate->awaited, named = choice->rules.any_includes;
	enum via_reach reach = back ? candidate->awaited : candidate->reach;
	unsigned *merits = entry->merits;

	merits[MERIT_PREFERENCE] = preference(choice, candidate);
	if (!merits[MERIT_PREFERENCE] ||
	    (reach == VIA_REACH_DEAD && (!named || candidate->tentative)))
		return false;
	entry->card = (struct via_card){ 0 };
	if (reach >= VIA_REACH_UNPLUGGED)
		choice->host->describe(candidate, &entry->card);
	merits[MERIT_RUNNING] = !named || is_running(reach);
	merits[MERIT_HOST_LIST] = reach > VIA_REACH_LOOPBACK &&
				  via_address_same_host(&interface->address, &choice->listed);
	merits[MERIT_REACH] = reach;
	merits[MERIT_LASTING] = !candidate->deprecated;
	merits[MERIT_IPV4] = interface->address.any.sa_family == AF_INET;
	merits[MERIT_SPEED] = reach != VIA_REACH_WIRE		? 0
			      : back && !entry->card.speed_mbit ? UINT32_MAX
								: entry->card.speed_mbit;
	merits[MERIT_DEFAULT_ROUTE] = candidate->default_route;
	merits[MERIT_SHARED] = !via_interface_is_alone(interface);
	merits[MERIT_PRIMARY] = !candidate->secondary;
	return true;
}

static bool same_subnet(const struct via_interface *a, const struct via_interface *b)
{
	return a->prefix_length == b->prefix_length &&
	       via_subnet_contains(&a->address, a->prefix_length, &b->address);
}

/* The lower address wins a tie, since hosts differ in the names and the order of their cards. */
static int compare(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;
	const union via_address *address = &a->candidate->interface.address;
	int order;

	for (int i = 0; i < MERITS; i++)
		if (a->merits[i] != b->merits[i])
			return a->merits[i] > b->merits[i] ? -1 : 1;
	order = memcmp(via_host_bytes(address), via_host_bytes(&b->candidate->interface.address),
		       via_host_size(address->any.sa_family));
	return order ? order : (a->candidate > b->candidate) - (a->candidate < b->candidate);
}

/* Returns the best, or NULL. */
static const struct via_candidate *rank(struct choice *choice, bool hopeful)
{
	choice->count = 0;
	for (size_t i = 0; i < choice->candidate_count; i++) {
		choice->entries[choice->count].candidate = &choice->candidates[i];
		choice->count += judge(choice, &choice->entries[choice->count], hopeful);
	}
	qsort(choice->entries, choice->count, sizeof(*choice->entries), compare);
	return choice->count ? choice->entries->candidate : NULL;
}

/*
 * Waits for a better interface that is only down for a moment. A host that chose without it would
 * end up on another network than the job's other hosts.
 */
static int rank_when_settled(struct choice *choice)
{
	for (;;) {
		const struct via_candidate *hope = NULL;
		bool outage = false;

		for (size_t i = 0; i < choice->candidate_count; i++)
			outage |= choice->candidates[i].awaited != VIA_REACH_DEAD;
		if (outage)
			hope = rank(choice, true);
		if (rank(choice, false) == hope || !hope || !choice->host->pause())
			return 0;
		if (survey(choice))
			return -ENOMEM;
	}
}

static bool is_as_good(const struct entry *entry, const struct entry *best)
{
	for (int i = 0; i <= MERIT_SPEED; i++)
		if (i != MERIT_HOST_LIST && entry->merits[i] != best->merits[i])
			return false;
	return entry == best ||
	       (entry->candidate->reach == VIA_REACH_WIRE &&
		same_subnet(&entry->candidate->interface, &best->candidate->interface));
}

/* Each interface is offered once in each family, with its best address. */
static size_t add_offer(struct via_offer *offers, size_t count, const struct entry *entry,
			bool first_choice)
{
	const struct via_interface *interface = &entry->candidate->interface;

	for (size_t i = 0; i < count; i++)
		if (offers[i].interface.index == interface->index &&
		    offers[i].interface.address.any.sa_family == interface->address.any.sa_family)
			return count;
	offers[count] =
		(struct via_offer){ *interface, entry->card, is_running(entry->candidate->reach),
				    first_choice, entry->candidate->reach >= VIA_REACH_OUTSIDE };
	return count + 1;
}

static int offer_first_choices(const struct choice *choice, struct via_offer *offers)
{
	struct via_candidate *cards = calloc(choice->count, sizeof(*cards));
	size_t count = 0, nearest;
	struct via_offer first;

	if (!cards)
		return -ENOMEM;
	for (size_t i = 0; i < choice->count; i++) {
		cards[count] = *choice->entries[i].candidate;
		if (is_as_good(&choice->entries[i], choice->entries))
			count = add_offer(offers, count, &choice->entries[i], true);
	}
	nearest = count > 1 ? choice->host->nearest(cards, count) : 0;
	first = offers[nearest];
	memmove(offers + 1, offers, nearest * sizeof(*offers));
	*offers = first;
	free(cards);
	return (int)count;
}

static int offer_ranked(const struct choice *choice, struct via_offer *offers)
{
	int count = offer_first_choices(choice, offers);

	for (size_t i = 1; i < choice->count && count > 0; i++) {
		enum via_reach reach = choice->entries[i].candidate->reach;

		if (choice->rules.any_includes ? is_running(reach) : reach >= VIA_REACH_TUNNEL)
			count = (int)add_offer(offers, count, &choice->entries[i], false);
	}
	return count;
}

static int offer_one(const struct choice *choice, const struct via_candidate *candidate,
		     struct via_offer *offers)
{
	struct entry entry = { .candidate = candidate };

	if (candidate->reach >= VIA_REACH_UNPLUGGED)
		choice->host->describe(candidate, &entry.card);
	return (int)add_offer(offers, 0, &entry, true);
}

static bool find_holder(const struct choice *choice, const union via_address *address,
			struct via_candidate *found)
{
	const struct via_candidate *holder = NULL;

	if (via_address_is_loopback(address)) {
		*found = (struct via_candidate){ .interface = loopback(address->any.sa_family),
						 .reach = VIA_REACH_LOOPBACK };
		found->interface.address = *address;
		via_address_set_port(&found->interface.address, 0);
		return true;
	}
	for (size_t i = 0; i < choice->candidate_count; i++) {
		const struct via_candidate *candidate = &choice->candidates[i];

		if (via_address_same_host(&candidate->interface.address, address) &&
		    !candidate->tentative && (!holder || candidate->reach > holder->reach))
			holder = candidate;
	}
	if (holder)
		*found = *holder;
	return holder;
}

static int offer_loopback(const struct choice *choice, struct via_offer *offers)
{
	struct via_candidate lo = { .interface =
					    loopback(choice->family ? choice->family : AF_INET),
				    .reach = VIA_REACH_LOOPBACK };

	return (choice->rules.any_includes || *choice->domain) && !preference(choice, &lo)
		       ? -ENODEV
		       : offer_one(choice, &lo, offers);
}

static int make_offers(struct choice *choice, const union via_address *address, bool toward,
		       struct via_offer **offers)
{
	struct via_candidate holder;
	union via_address source;
	int error = survey(choice);
	bool held = false;

	if (error)
		return error;
	if (address && !toward) {
		held = find_holder(choice, address, &holder);
		if (!held)
			return -EADDRNOTAVAIL;
	} else if (address && choice->host->source_toward(address, &source)) {
		held = find_holder(choice, &source, &holder) && preference(choice, &holder);
	}
	error = held ? 0 : rank_when_settled(choice);
	if (!error && !held && !choice->count && *choice->domain) {
		/* A domain that is asked for by name overrides the setting. */
		via_rules_parse(&choice->rules, "*");
		error = rank_when_settled(choice);
	}
	*offers = error ? NULL : calloc(choice->count + 1, sizeof(**offers));
	if (!*offers)
		return -ENOMEM;
	return held	       ? offer_one(choice, &holder, *offers)
	       : choice->count ? offer_ranked(choice, *offers)
			       : offer_loopback(choice, *offers);
}

static void explain(int error, const struct via_settings *settings, int family,
		    const union via_address *address, char reason[VIA_REASON_MAX])
{
	const char *kind = family == AF_INET6 ? "IPv6" : family == AF_INET ? "IPv4" : "IP";
	char text[VIA_ADDRESS_TEXT_MAX];

	if (error == -EINVAL)
		snprintf(reason, VIA_REASON_MAX,
			 "FI_VIA_IFACE=%.160s: use names, subnets and exclusions, such as "
			 "eth*,10.1.0.0/16,^eth0",
			 settings->iface);
	else if (error == -EADDRNOTAVAIL && address)
		snprintf(reason, VIA_REASON_MAX,
			 "no interface of this host has the address %s; see `ip address`",
			 via_address_format(address, text));
	else if (error == -ENODEV && *settings->domain)
		snprintf(reason, VIA_REASON_MAX,
			 "domain \"%.160s\" is not an interface with an %s address; `via doctor` "
			 "lists them",
			 settings->domain, kind);
	else if (error == -ENODEV)
		snprintf(reason, VIA_REASON_MAX,
			 "FI_VIA_IFACE=%.160s: no such interface has an %s address; see "
			 "`ip address`, or unset it",
			 settings->iface, kind);
	else
		snprintf(reason, VIA_REASON_MAX, "no memory for the list of interfaces");
}

int via_interface_list_on(const struct via_host_ops *host, const struct via_settings *settings,
			  const char *domain, int family, const union via_address *address,
			  bool toward, struct via_offer **offers, char reason[VIA_REASON_MAX])
{
	struct choice *choice = calloc(1, sizeof(*choice)); /* too large for a data call's stack */
	/*
	 * MPICH's launcher says what its host list calls this host. We use that only if it is a
	 * numeric address, since a host name does not identify a network.
	 */
	const char *listed = getenv("PMI_HOSTNAME");
	int count = -EINVAL;

	*offers = NULL;
	if (!choice) {
		explain(-ENOMEM, settings, family, address, reason);
		return -ENOMEM;
	}
	choice->host = host;
	choice->domain = domain;
	choice->family = address ? address->any.sa_family : family;
	if (listed && !via_host_parse(listed, &choice->listed))
		choice->listed.any.sa_family = AF_UNSPEC;
	if (address && (via_address_is_wildcard(address) || via_address_is_multicast(address)))
		address = NULL;
	if (via_rules_parse(&choice->rules, settings->iface))
		count = make_offers(choice, address, toward, offers);
	free(choice->candidates);
	free(choice->entries);
	if (count < 0) {
		explain(count, settings, choice->family, address, reason);
		free(*offers);
		*offers = NULL;
	}
	free(choice);
	return count;
}

static bool pause_briefly(void)
{
	static atomic_uint pauses;

	if (pauses >= PAUSES_MAX)
		return false;
	pauses++;
	nanosleep(&(struct timespec){ .tv_nsec = PAUSE_NS }, NULL);
	return true;
}

int via_interface_list(const struct via_settings *settings, int family,
		       const union via_address *address, bool toward, struct via_offer **offers,
		       char reason[VIA_REASON_MAX])
{
	static const struct via_host_ops kernel = { via_survey, via_card_describe, via_nearest,
						    via_source_toward, pause_briefly };

	return via_interface_list_on(&kernel, settings, settings->domain, family, address, toward,
				     offers, reason);
}

static bool never_pause(void)
{
	return false;
}

int via_interface_list_now(const struct via_settings *settings, int family,
			   struct via_offer **offers)
{
	static const struct via_host_ops kernel = { via_survey, via_card_describe, via_nearest,
						    via_source_toward, never_pause };
	char reason[VIA_REASON_MAX];

	return via_interface_list_on(&kernel, settings, "", family, NULL, false, offers, reason);
}

int via_interface_choose(const struct via_settings *settings, int family,
			 const union via_address *address, bool toward,
			 struct via_interface *interface, char reason[VIA_REASON_MAX])
{
	struct via_offer *offers;
	int count = via_interface_list(settings, family, address, toward, &offers, reason);

	if (count < 0)
		return count;
	*interface = offers->interface;
	free(offers);
	return 0;
}
