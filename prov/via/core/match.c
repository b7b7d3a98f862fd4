/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The matcher's indexes. A posted receive is filed in the one index of its ignore mask, and a
 * lookup asks them all. An unexpected message is filed in every index, and a lookup asks one. In
 * both lists the entries that are not yet filed are the last.
 */
#include "core/match.h"

/* Walking past so many entries costs about what a look-up in the indexes does. */
enum { LINEAR_MAX = 8 };

static struct via_match *entry_at(struct via_list *node)
{
	return via_container_of(node, struct via_match, node);
}

static struct via_match *bucket_next(struct via_match *entry, unsigned link)
{
	return via_container_of(entry->buckets[link].next - link, struct via_match, buckets);
}

static uint64_t key_of(const struct via_index *index, uint64_t tag, uint64_t source)
{
	return (tag & ~index->ignore) +
	       (index->directed ? source * UINT64_C(0x9e3779b97f4a7c15) : 0);
}

void via_matcher_init(struct via_matcher *matcher)
{
	memset(matcher, 0, sizeof(*matcher));
	via_list_init(&matcher->posted.entries);
	via_list_init(&matcher->unexpected.entries);
}

void via_match_forget_indexes(struct via_match_list *list)
{
	via_list_for_each(entry, &list->entries, struct via_match, node)
		entry->filed = 0;
	for (unsigned i = 0; i < VIA_MATCH_CLASSES; i++)
		via_table_clear(&list->indexes[i].buckets);
	list->index_count = 0;
}

void via_matcher_clear(struct via_matcher *matcher)
{
	via_match_forget_indexes(&matcher->posted);
	via_match_forget_indexes(&matcher->unexpected);
}

static bool file(struct via_match_list *list, unsigned number, unsigned link,
		 struct via_match *entry)
{
	struct via_index *index = &list->indexes[number];
	uint64_t key = key_of(index, entry->tag, entry->source);
	struct via_match *oldest = via_table_get(&index->buckets, key);

	if (oldest)
		via_list_append(&oldest->buckets[link], &entry->buckets[link]);
	else if (via_table_put(&index->buckets, key, entry))
		via_list_init(&entry->buckets[link]);
	else
		return false;
	entry->filed |= 1 << number;
	return true;
}

void via_match_unfile(struct via_matcher *matcher, struct via_match_list *list,
		      struct via_match *entry)
{
	for (unsigned filed = entry->filed; filed; filed &= filed - 1) {
		unsigned number = __builtin_ctz(filed),
			 link = list == &matcher->posted ? 0 : number;
		struct via_index *index = &list->indexes[number];
		uint64_t key = key_of(index, entry->tag, entry->source);
		struct via_table_entry *bucket;

		if (via_list_empty(&entry->buckets[link])) {
			via_table_remove(&index->buckets, key);
			continue;
		}
		bucket = via_table_probe(&index->buckets, key);
		if (bucket->value == entry)
			bucket->value = bucket_next(entry, link);
		via_list_remove(&entry->buckets[link]);
	}
	entry->filed = 0;
	if (via_list_empty(&list->entries))
		list->index_count = 0;
}

/* The index for this kind of receive, new if need be; `limit` if there is no room for one. */
static unsigned index_for(struct via_match_list *list, const struct via_match *receive,
			  unsigned limit)
{
	bool directed = receive->source != VIA_NO_SOURCE;
	unsigned number, idle = limit;

	for (number = 0; number < via_min(list->index_count, limit); number++) {
		const struct via_index *index = &list->indexes[number];

		if (index->ignore == receive->ignore && index->directed == directed)
			return number;
		if (!index->buckets.count)
			idle = number;
	}
	if (idle == limit && number < limit)
		idle = list->index_count++;
	if (idle < limit) {
		list->indexes[idle].ignore = receive->ignore;
		list->indexes[idle].directed = directed;
	}
	return idle;
}

static struct via_list *first_unfiled(struct via_match_list *list, unsigned bits)
{
	struct via_list *node = &list->entries;

	while (node->prev != &list->entries && !(entry_at(node->prev)->filed & bits))
		node = node->prev;
	return node;
}

/* The last index takes the receives for which no other is left, all in one bucket. */
static bool file_posted(struct via_match_list *list)
{
	for (struct via_list *node = first_unfiled(list, UINT8_MAX); node != &list->entries;
	     node = node->next) {
		unsigned number = index_for(list, entry_at(node), VIA_MATCH_CLASSES - 1);

		if (number == VIA_MATCH_CLASSES - 1) {
			list->index_count = VIA_MATCH_CLASSES;
			list->indexes[number].ignore = UINT64_MAX;
		}
		entry_at(node)->serial = list->serial++;
		if (!file(list, number, 0, entry_at(node)))
			return false;
	}
	return true;
}

static struct via_match *look_up_posted(struct via_match_list *list, uint64_t tag, uint64_t source)
{
	struct via_match *best = NULL;

	for (struct via_index *index = list->indexes; index < list->indexes + list->index_count;
	     index++) {
		struct via_match *oldest =
			via_table_get(&index->buckets, key_of(index, tag, source));
		struct via_match *entry = oldest;

		while (entry && !via_matches(entry, tag, source))
			entry = bucket_next(entry, 0) == oldest ? NULL : bucket_next(entry, 0);
		if (entry && (!best || entry->serial < best->serial))
			best = entry;
	}
	return best;
}

struct via_match *via_match_search_posted(struct via_matcher *matcher, uint64_t tag,
					  uint64_t source)
{
	struct via_match_list *list = &matcher->posted;
	unsigned looked = 0;

	via_list_for_each(entry, &list->entries, struct via_match, node) {
		if (via_matches(entry, tag, source))
			return entry;
		if (looked++ == (entry->filed ? 0 : LINEAR_MAX) && file_posted(list))
			return look_up_posted(list, tag, source);
	}
	return NULL;
}

static bool file_unexpected(struct via_match_list *list, unsigned view)
{
	for (struct via_list *node = first_unfiled(list, 1 << view); node != &list->entries;
	     node = node->next)
		if (!file(list, view, view, entry_at(node)))
			return false;
	return true;
}

struct via_match *via_match_search_unexpected(struct via_matcher *matcher,
					      const struct via_match *receive)
{
	struct via_match_list *list = &matcher->unexpected;
	unsigned looked = 0, view;

	via_list_for_each(entry, &list->entries, struct via_match, node) {
		struct via_match *oldest, *found;
		struct via_index *index;

		if (via_matches(receive, entry->tag, entry->source))
			return entry;
		if (looked++ != (entry->filed ? 0 : LINEAR_MAX) ||
		    (view = index_for(list, receive, VIA_MATCH_VIEWS)) == VIA_MATCH_VIEWS ||
		    !file_unexpected(list, view))
			continue;
		index = &list->indexes[view];
		found = oldest = via_table_get(&index->buckets,
					       key_of(index, receive->tag, receive->source));
		while (found && !via_matches(receive, found->tag, found->source))
			found = bucket_next(found, view) == oldest ? NULL
								   : bucket_next(found, view);
		return found;
	}
	return NULL;
}
