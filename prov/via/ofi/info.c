/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_getinfo: whether via is wanted at all, which addresses and interfaces the call means, and for
 * each interface an entry of each endpoint type that meets the hints. Each refusal is one line in
 * the log.
 */
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <via/address.h>
#include <via/library.h>
#include <via/log.h>

#include "link/interface.h"
#include "ofi/hints.h"
#include "ofi/nic.h"
#include "ofi/provider.h"

/* libfabric's private OFI_CORE_PROV_ONLY: rxm or rxd is looking for something to layer over. */
#define ASKED_BY_UTILITY_PROVIDER (UINT64_C(1) << 59)

/* RDM is first because MPICH takes the first of the entries that score best. */
static const enum fi_ep_type endpoint_types[] = { FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM };

struct query {
	struct via_hints hints;
	bool offered[via_count_of(endpoint_types)];
	int family;
	union via_address source, destination; /* AF_UNSPEC: none */
	struct via_settings settings;
	struct via_offer *offers;
	int offer_count;
	char reason[VIA_REASON_MAX];
};

/* A list that begins with ^ names what is not wanted. */
static bool list_names_via(const char *list)
{
	if (!list || *list == '^')
		return false;
	while (*list) {
		size_t length = strcspn(list, ",; ");

		if (length == strlen(via_provider.name) &&
		    !strncasecmp(list, via_provider.name, length))
			return true;
		list += length + !!list[length];
	}
	return false;
}

/*
 * via answers only when it is asked for by name. Otherwise Open MPI would pick it by itself, and
 * merely installing via would change jobs.
 */
static bool check_named(struct query *query)
{
	const struct fi_fabric_attr *fabric = &query->hints.fabric;

	if (!list_names_via(via_library_providers()) && !list_names_via(fabric->prov_name))
		return via_refuse(query->reason, "via answers only by name; set FI_PROVIDER=via");
	if (fabric->name && strcasecmp(fabric->name, via_provider.name) != 0)
		return via_refuse(query->reason, "there is no fabric \"%s\"; ask for \"via\"",
				  fabric->name);
	return true;
}

static bool choose_types(struct query *query)
{
	enum fi_ep_type wanted = query->hints.ep.type;
	bool any = false;

	via_hints_consider_hmem(&query->hints, &query->settings);
	via_refuse(query->reason, "endpoint type %d not offered; ask for RDM, MSG or DGRAM",
		   wanted);
	/* Check the most capable type last, so that `reason` ends up explaining its refusal. */
	for (size_t i = via_count_of(endpoint_types); i--;) {
		if (wanted == FI_EP_UNSPEC || wanted == endpoint_types[i])
			query->offered[i] =
				via_hints_check(&query->hints, endpoint_types[i], query->reason);
		any |= query->offered[i];
	}
	return any;
}

static bool choose_family(struct query *query)
{
	uint32_t format = query->hints.info.addr_format;

	if (format == FI_SOCKADDR_IN)
		query->family = AF_INET;
	else if (format == FI_SOCKADDR_IN6)
		query->family = AF_INET6;
	else if (format != FI_FORMAT_UNSPEC && format != FI_SOCKADDR && format != VIA_SOCKADDR_IP)
		return via_refuse(query->reason,
				  "address format %u not offered; ask for FI_SOCKADDR_IN or _IN6",
				  format);
	return true;
}

/* The first address that is given decides the family of the other. */
static bool import_address(struct query *query, union via_address *address, const char *name,
			   const void *given, size_t length)
{
	if (!given)
		return true;
	if (via_address_import(address, given, length))
		return via_refuse(query->reason,
				  "%s is no sockaddr_in or sockaddr_in6; check it and its length",
				  name);
	if (query->family && query->family != address->any.sa_family)
		return via_refuse(query->reason, "%s mixes IPv4 and IPv6; use one family", name);
	query->family = address->any.sa_family;
	return true;
}

/*
 * The address family to use when the node and service do not imply one: that of the best interface.
 */
static int usual_family(struct query *query)
{
	struct via_interface best;

	return via_interface_choose(&query->settings, AF_UNSPEC, NULL, false, &best, query->reason)
		       ? AF_INET
		       : best.address.any.sa_family;
}

/* A node or service takes the place of the hints' address for the same end. */
static bool find_addresses(struct query *query, const char *node, const char *service,
			   uint64_t flags)
{
	union via_address *named = flags & FI_SOURCE ? &query->source : &query->destination;
	const struct fi_info *info = &query->hints.info;

	if (!node && !service)
		named = NULL;
	if (named != &query->source &&
	    !import_address(query, &query->source, "src_addr", info->src_addr, info->src_addrlen))
		return false;
	if (named != &query->destination && !import_address(query, &query->destination, "dest_addr",
							    info->dest_addr, info->dest_addrlen))
		return false;
	if (!named)
		return true;

	if (!query->family) {
		int usual = usual_family(query);

		if (!node || (usual == AF_INET6 && !via_address_resolve(named, node, service, usual,
									flags & FI_NUMERICHOST)))
			query->family = usual;
	}
	if (via_address_resolve(named, node, service, query->family, flags & FI_NUMERICHOST))
		return via_refuse(
			query->reason,
			"cannot resolve node \"%s\", service \"%s\"; check both, and that "
			"the host has an address in the format asked for",
			node ? node : "", service ? service : "");
	if (!node)
		*named = flags & FI_SOURCE ? via_address_wildcard(named)
					   : via_address_loopback(named);
	query->family = named->any.sa_family;
	return true;
}

static void alert_unknown(const char *what, const char *remedy)
{
	char text[VIA_REASON_MAX];

	snprintf(text, sizeof(text), "%s; %s", what, remedy);
	via_alert(what, text);
}

static bool load_settings(struct query *query)
{
	struct via_settings *settings = &query->settings;
	bool usable = !via_settings_load(settings, query->reason) &&
		      !via_link_available(settings, query->reason);

	via_settings_find_unknown(alert_unknown);
	if (!usable)
		via_alert(query->reason, query->reason);
	explicit_bzero(&settings->job_key, sizeof(settings->job_key));
	via_fid_name_domain(settings, &query->hints.domain);
	return usable;
}

/*
 * Alerts the user if there is no usable interface at all. A failure for one family or domain is no
 * fault, since a program may try several.
 */
static void alert_if_no_interface(struct via_settings *settings)
{
	char reason[VIA_REASON_MAX];
	struct via_interface any;

	*settings->domain = '\0';
	if (via_interface_choose(settings, AF_UNSPEC, NULL, false, &any, reason))
		via_alert(reason, reason);
}

/*
 * Chooses the interfaces to offer. A source address decides first, then the domain's name, and then
 * the route to the destination.
 */
static bool choose_interfaces(struct query *query)
{
	const char *domain = query->hints.domain.name;
	const union via_address *address = NULL;
	const struct via_offer *best;

	if (query->source.any.sa_family && !via_address_is_wildcard(&query->source))
		address = &query->source;
	else if (query->destination.any.sa_family)
		address = &query->destination;

	query->offer_count =
		via_interface_list(&query->settings, query->family, address,
				   address == &query->destination, &query->offers, query->reason);
	if (query->offer_count < 0) {
		alert_if_no_interface(&query->settings);
		return false;
	}
	best = query->offers;
	if (domain && strcmp(domain, best->interface.name) != 0)
		return via_refuse(
			query->reason,
			"domain \"%s\" is not an interface with %s; `via doctor` lists them",
			domain,
			address == &query->source ? "the source address" : "a usable address");
	if (!best->running)
		via_warn("%s is down; other hosts cannot be reached until it is up",
			 best->interface.name);
	else if (!address && via_address_is_loopback(&best->interface.address))
		via_info("%s is chosen, so only peers on this host can be reached",
			 best->interface.name);
	return true;
}

/*
 * Builds a draft that borrows all its pointers, and returns a deep copy for the application to
 * free.
 */
static struct fi_info *make_entry(struct query *query, const struct via_offer *offer,
				  enum fi_ep_type type)
{
	union via_address source = query->source;
	const struct via_hints *hints = &query->hints;
	struct fi_info *draft = via_library_copy_info(NULL);
	struct fi_info *entry;

	if (!draft)
		return NULL;
	via_hints_answer(hints, type, draft);
	if (!source.any.sa_family) {
		source = offer->interface.address;
		via_address_stamp(&source);
	}
	/*
	 * Open MPI spreads ranks over all entries whose limits equal those of the first. A limit
	 * that is one lower keeps it off the interfaces that are not our first choice.
	 */
	if (!offer->first_choice && draft->ep_attr->max_msg_size > hints->ep.max_msg_size)
		draft->ep_attr->max_msg_size--;
	draft->addr_format = source.any.sa_family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
	draft->src_addr = &source;
	draft->src_addrlen = via_address_size(&source);
	if (query->destination.any.sa_family) {
		draft->dest_addr = &query->destination;
		draft->dest_addrlen = via_address_size(&query->destination);
	}
	if (hints->ep.auth_key && hints->ep.auth_key_size) {
		draft->ep_attr->auth_key = hints->ep.auth_key;
		draft->ep_attr->auth_key_size = hints->ep.auth_key_size;
	}
	if (hints->domain.auth_key && hints->domain.auth_key_size) {
		draft->domain_attr->auth_key = hints->domain.auth_key;
		draft->domain_attr->auth_key_size = hints->domain.auth_key_size;
	}
	draft->domain_attr->name = (char *)offer->interface.name;
	draft->fabric_attr->name = (char *)via_provider.name;

	entry = via_library_copy_info(draft);
	if (entry)
		via_hints_answer_newer(entry);

	draft->src_addr = draft->dest_addr = NULL;
	draft->ep_attr->auth_key = draft->domain_attr->auth_key = NULL;
	draft->domain_attr->name = draft->fabric_attr->name = NULL;
	via_library_free_info(draft);
	if (entry && !(entry->nic = via_fid_nic_new(offer))) {
		via_library_free_info(entry);
		return NULL;
	}
	return entry;
}

static int make_list(struct query *query, struct fi_info **list)
{
	struct fi_info **tail = list;
	size_t types = via_count_of(endpoint_types);

	for (size_t i = 0; i < query->offer_count * types; i++) {
		if (!query->offered[i % types])
			continue;
		*tail = make_entry(query, &query->offers[i / types], endpoint_types[i % types]);
		if (!*tail) {
			via_library_free_info(*list);
			*list = NULL;
			return -FI_ENOMEM;
		}
		tail = &(*tail)->next;
	}
	return 0;
}

int via_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **info)
{
	struct query *query;
	int error = -FI_ENODATA;

	*info = NULL;
	/*
	 * Refuse to be layered under a utility provider. "via;ofi_rxm" would be listed ahead of via
	 * itself, although the application did not ask for it.
	 */
	if (flags & ASKED_BY_UTILITY_PROVIDER)
		return -FI_ENODATA;

	query = calloc(1, sizeof(*query));
	if (!query)
		return -FI_ENOMEM;
	via_hints_init(&query->hints, version, hints);
	if (check_named(query) && load_settings(query) && choose_types(query) &&
	    choose_family(query) && find_addresses(query, node, service, flags) &&
	    choose_interfaces(query))
		error = make_list(query, info);
	else
		via_info("fi_getinfo refused: %s", query->reason);
	free(query->offers);
	free(query);
	return error;
}
