/* SPDX-License-Identifier: BSD-2-Clause */
/* Changes to an address vector, and what they mean for the endpoints that use it. */
#include "endpoint/av.h"

#include "endpoint/peer.h"

void via_av_init(struct via_av *av, struct via_domain *domain, unsigned context_bits)
{
	*av = (struct via_av){ .domain = domain, .generation = 1, .context_bits = context_bits };
	via_list_init(&av->eps);
}

void via_av_clear(struct via_av *av)
{
	if (av->file)
		via_av_file_close(av);
	via_table_clear(&av->indexes);
	free(av->entries);
	free(av->user_ids);
}

void via_ep_set_av(struct via_ep *ep, struct via_av *av)
{
	via_domain_lock(ep->domain);
	via_list_remove(&ep->av_node);
	ep->av = av;
	if (av)
		via_list_append(&av->eps, &ep->av_node);
	via_domain_unlock(ep->domain);
}

void via_av_begin(struct via_av *av)
{
	via_domain_lock(av->domain);
	av->generation++;
	if (av->file)
		via_av_file_lock(av);
}

void via_av_end(struct via_av *av)
{
	if (av->file)
		via_av_file_unlock(av);
	via_list_for_each(ep, &av->eps, struct via_ep, av_node)
		ep->ops->addresses_changed(ep, av->removed);
	av->removed = false;
	via_domain_unlock(av->domain);
}

bool via_av_refresh(struct via_av *av)
{
	if (!via_av_file_changed(av))
		return false;
	via_av_begin(av);
	via_av_end(av);
	return true;
}

static uint64_t default_id(const struct via_av *av, uint64_t index)
{
	return av->ids_only ? VIA_NO_SOURCE : index;
}

static uint64_t user_id_of(const struct via_av *av, uint64_t index)
{
	return index < av->user_id_count ? av->user_ids[index] : default_id(av, index);
}

int via_av_set_user_id(struct via_av *av, uint64_t index, uint64_t id)
{
	if (!via_av_address(av, index))
		return -EINVAL;
	if (index >= av->user_id_count) {
		uint64_t *ids = realloc(av->user_ids, av->capacity * sizeof(*ids));

		if (!ids)
			return -ENOMEM;
		for (av->user_ids = ids; av->user_id_count < av->capacity; av->user_id_count++)
			ids[av->user_id_count] = default_id(av, av->user_id_count);
	}
	av->user_ids[index] = id;
	av->removed = true;
	return 0;
}

static void vacate(struct via_av *av, uint64_t index)
{
	if (index < av->user_id_count)
		av->user_ids[index] = default_id(av, index);
	via_table_remove(&av->indexes, via_address_key(&av->entries[index].address));
	av->entries[index].users = 0;
	av->first_free = via_min(av->first_free, index);
	via_list_for_each(ep, &av->eps, struct via_ep, av_node)
		via_peers_forget_index(ep, index);
	av->removed = true;
}

int via_av_place(struct via_av *av, uint64_t index, const struct via_av_entry *entry)
{
	uint64_t key = via_address_key(&entry->address);

	if (index >= av->capacity) {
		size_t capacity = via_max(av->capacity + av->capacity / 2, index + 16);
		void *entries = realloc(av->entries, capacity * sizeof(*av->entries));

		if (!entries)
			return -ENOMEM;
		av->entries = entries;
		av->capacity = capacity;
	}
	while (av->count <= index)
		av->entries[av->count++].users = 0;
	if (av->entries[index].users &&
	    (!entry->users || via_address_key(&av->entries[index].address) != key))
		vacate(av, index);
	if (entry->users && !via_table_put(&av->indexes, key, (void *)(uintptr_t)(index + 1)))
		return -ENOMEM;
	av->entries[index] = *entry;
	return 0;
}

/*
 * Updates an entry when its address is inserted again with another ticket or host cookie. Either
 * the entry lacked one, or a new endpoint has taken over the port.
 */
static void restamp(struct via_av *av, uint64_t index, const union via_address *address)
{
	uint64_t identity = via_address_identity(address);

	if (!identity || identity == via_address_identity(&av->entries[index].address))
		return;
	av->entries[index].address = *address;
	via_list_for_each(ep, &av->eps, struct via_ep, av_node)
		via_peers_forget_index(ep, index);
	av->removed = true;
}

int via_av_insert(struct via_av *av, const union via_address *address, uint64_t *index)
{
	int error = 0;

	*index = via_av_find(av, address);
	if (*index != VIA_NO_SOURCE) {
		av->entries[*index].users++;
		restamp(av, *index, address);
	} else {
		/*
		 * A named vector never reuses an index, because other processes may still be using
		 * their copy of the old entry.
		 */
		if (av->file)
			av->first_free = av->count;
		while (via_av_address(av, av->first_free))
			av->first_free++;
		*index = av->first_free;
		error = via_av_place(av, *index, &(struct via_av_entry){ *address, 1 });
	}
	if (!error && av->file && (error = via_av_file_store(av, *index)))
		vacate(av, *index);
	return error;
}

int via_av_remove(struct via_av *av, uint64_t index)
{
	if (!via_av_address(av, index))
		return -EINVAL;
	if (!--av->entries[index].users)
		vacate(av, index);
	return av->file ? via_av_file_store(av, index) : 0;
}

struct via_sender *via_sender_create(struct via_ep *ep, const union via_address *address,
				     struct via_peer *peer)
{
	struct via_sender *sender = malloc(sizeof(*sender));

	if (sender)
		*sender = (struct via_sender){ .source = VIA_NO_SOURCE,
					       .reported = VIA_NO_SOURCE,
					       .ep = ep,
					       .peer = peer,
					       .users = 1,
					       .reached = *address,
					       .name = *address };
	return sender;
}

void via_sender_set_name(struct via_sender *sender, const union via_address *name, bool at_home)
{
	uint64_t ticket = via_address_ticket(name);

	sender->name = *name;
	sender->local = at_home && (via_address_same_host(name, &sender->reached) ||
				    via_address_is_local(&sender->reached));
	sender->generation = 0;
	if (ticket)
		via_address_set_ticket(&sender->reached, ticket);
}

const union via_address *via_sender_address(const struct via_sender *sender)
{
	return sender->local || via_address_key(&sender->name) == via_address_key(&sender->reached)
		       ? &sender->name
		       : &sender->reached;
}

void via_sender_look_up(struct via_sender *sender, const struct via_av *av)
{
	union via_address aliases[] = { sender->reached, sender->name,
					via_address_loopback(&sender->name),
					via_address_wildcard(&sender->name) };
	size_t count = !av ? 0 : sender->nameless ? 1 : sender->local ? via_count_of(aliases) : 2;

	sender->source = VIA_NO_SOURCE;
	sender->generation = av ? av->generation : 0;
	for (size_t i = 0; i < count && sender->source == VIA_NO_SOURCE; i++) {
		uint64_t index = via_av_find(av, &aliases[i]);

		if (index != VIA_NO_SOURCE && via_sender_may_be(sender, via_av_address(av, index)))
			sender->source = index;
	}
	sender->reported = av ? user_id_of(av, sender->source) : VIA_NO_SOURCE;
}

void via_sender_release(struct via_sender *sender)
{
	if (!--sender->users)
		free(sender);
}
