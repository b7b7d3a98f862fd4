/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The matcher's hash indexes. A posted receive is filed in the one index for its ignore mask, so an
 * arriving message searches all indexes. An unexpected message is filed in every index, so a new
 * receive searches only one. Filing is lazy: in both lists, the entries that are not yet filed are
 * at the tail.
 */
#include "core/match.h"

/*
 * A list is searched linearly up to this many entries, which costs about as much as a look-up in
 * the indexes.
 */
enum { LINEAR_MAX = 8 };

/* An envelope's place in one of the indexes after the first. */
struct via_filing {
	struct via_list bucket;
	struct via_envelope *envelope;
};

enum { FILINGS_SIZE = (VIA_UNEXPECTED_INDEXES - 1) * sizeof(struct via_filing) };

static uint64_t key_of(const struct via_index *index, uint64_t tag, uint64_t source)
{
	return (tag & ~index->ignore) +
	       (index->directed ? source * UINT64_C(0x9e3779b97f4a7c15) : 0);
}

void via_matcher_init(struct via_matcher *matcher, struct via_spares *spares)
{
	*matcher = (struct via_matcher){ .spares = spares };
	via_list_init(&matcher->posted.entries);
	via_list_init(&matcher->unexpected.entries);
}

void via_matcher_clear(struct via_matcher *matcher)
{
	for (unsigned i = 0; i < VIA_POSTED_INDEXES; i++) {
		via_table_clear(&matcher->posted.indexes[i].buckets);
		via_table_clear(&matcher->unexpected.indexes[i].buckets);
	}
}

static bool file(struct via_index *index, uint64_t tag, uint64_t source, struct via_list *link)
{
	uint64_t key = key_of(index, tag, source);
	struct via_list *oldest = via_table_get(&index->buckets, key);

	if (oldest)
		via_list_append(oldest, link);
	else if (via_table_put(&index->buckets, key, link))
		via_list_init(link);
	else
		return false;
	return true;
}

static void unfile(struct via_index *index, uint64_t tag, uint64_t source, struct via_list *link)
{
	uint64_t key = key_of(index, tag, source);
	struct via_table_entry *bucket = via_table_probe(&index->buckets, key);

	if (via_list_empty(link))
		via_table_remove(&index->buckets, key);
	else if (bucket->value == link)
		bucket->value = link->next;
	via_list_remove(link);
	link->next = NULL;
}

/* Goes through the links whose entries may match, oldest first. */
#define for_each_link(link, index, tag, source)                                                    \
	for (struct via_list *oldest =                                                             \
		     via_table_get(&(index)->buckets, key_of(index, tag, source)),                 \
			     *(link) = oldest;                                                     \
	     (link); (link) = (link)->next == oldest ? NULL : (link)->next)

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

static struct via_match *receive_at(struct via_list *node)
{
	return via_container_of(node, struct via_match, node);
}

/*
 * Files the posted receives that are in no index yet. When the indexes run out, the last one takes
 * all remaining kinds of receive in a single bucket. Returns false without memory.
 */
static bool file_posted(struct via_matcher *matcher)
{
	struct via_match_list *list = &matcher->posted;
	struct via_list *node = &list->entries;

	while (node->prev != &list->entries && !receive_at(node->prev)->filed)
		node = node->prev;
	for (; node != &list->entries; node = node->next) {
		struct via_match *receive = receive_at(node);
		unsigned number = index_for(list, receive, VIA_POSTED_INDEXES - 1);

		if (number == VIA_POSTED_INDEXES - 1) {
			list->index_count = VIA_POSTED_INDEXES;
			list->indexes[number].ignore = UINT64_MAX;
		}
		if (!file(&list->indexes[number], receive->tag, receive->source, &receive->bucket))
			return false;
		receive->serial = matcher->serial++;
		receive->filed = number + 1;
	}
	return true;
}

void via_match_unfile(struct via_matcher *matcher, struct via_match *receive)
{
	unfile(&matcher->posted.indexes[receive->filed - 1], receive->tag, receive->source,
	       &receive->bucket);
	receive->filed = 0;
	if (via_list_empty(&matcher->posted.entries))
		matcher->posted.index_count = 0;
}

static struct via_match *look_up_posted(struct via_match_list *list, uint64_t tag, uint64_t source)
{
	struct via_match *best = NULL;

	for (struct via_index *index = list->indexes; index < list->indexes + list->index_count;
	     index++) {
		for_each_link(link, index, tag, source) {
			struct via_match *receive =
				via_container_of(link, struct via_match, bucket);

			if (!via_matches(receive, tag, source))
				continue;
			if (!best || receive->serial < best->serial)
				best = receive;
			break;
		}
	}
	return best;
}

struct via_match *via_match_search_posted(struct via_matcher *matcher, uint64_t tag,
					  uint64_t source)
{
	unsigned looked = 0;

	via_list_for_each(receive, &matcher->posted.entries, struct via_match, node) {
		if (via_matches(receive, tag, source))
			return receive;
		if (looked++ == (receive->filed ? 0 : LINEAR_MAX) && file_posted(matcher))
			return look_up_posted(&matcher->posted, tag, source);
	}
	return NULL;
}

static struct via_envelope *envelope_at(struct via_list *node)
{
	return via_container_of(node, struct via_envelope, node);
}

static struct via_list *link_of(struct via_envelope *envelope, unsigned number)
{
	return number ? &envelope->filings[number - 1].bucket : &envelope->bucket;
}

static bool is_filed_in(struct via_envelope *envelope, unsigned number)
{
	return (!number || envelope->filings) && link_of(envelope, number)->next;
}

static bool add_filings(struct via_matcher *matcher, struct via_envelope *envelope)
{
	envelope->filings = via_spares_take(matcher->spares, FILINGS_SIZE);
	for (unsigned i = 0; envelope->filings && i < VIA_UNEXPECTED_INDEXES - 1; i++)
		envelope->filings[i] = (struct via_filing){ .envelope = envelope };
	return envelope->filings;
}

static bool file_unexpected(struct via_matcher *matcher, unsigned number)
{
	struct via_match_list *list = &matcher->unexpected;
	struct via_list *node = &list->entries;

	while (node->prev != &list->entries && !is_filed_in(envelope_at(node->prev), number))
		node = node->prev;
	for (; node != &list->entries; node = node->next) {
		struct via_envelope *envelope = envelope_at(node);

		if ((number && !envelope->filings && !add_filings(matcher, envelope)) ||
		    !file(&list->indexes[number], envelope->tag, envelope->source,
			  link_of(envelope, number)))
			return false;
	}
	return true;
}

void via_envelope_unfile(struct via_matcher *matcher, struct via_envelope *envelope)
{
	for (unsigned number = 0; number < VIA_UNEXPECTED_INDEXES; number++)
		if (is_filed_in(envelope, number))
			unfile(&matcher->unexpected.indexes[number], envelope->tag,
			       envelope->source, link_of(envelope, number));
	if (envelope->filings)
		via_spares_give(matcher->spares, envelope->filings, FILINGS_SIZE);
	envelope->filings = NULL;
	if (via_list_empty(&matcher->unexpected.entries))
		matcher->unexpected.index_count = 0;
}

void via_envelopes_unfile(struct via_matcher *matcher)
{
	via_list_for_each(envelope, &matcher->unexpected.entries, struct via_envelope, node)
		via_envelope_unfile(matcher, envelope);
}

static struct via_envelope *look_up_unexpected(struct via_match_list *list, unsigned number,
					       const struct via_match *receive)
{
	for_each_link(link, &list->indexes[number], receive->tag, receive->source) {
		struct via_envelope *envelope =
			number ? via_container_of(link, struct via_filing, bucket)->envelope
			       : via_container_of(link, struct via_envelope, bucket);

		if (via_matches(receive, envelope->tag, envelope->source))
			return envelope;
	}
	return NULL;
}

struct via_envelope *via_match_unexpected(struct via_matcher *matcher,
					  const struct via_match *receive)
{
	struct via_match_list *list = &matcher->unexpected;
	unsigned looked = 0, number;

	via_list_for_each(envelope, &list->entries, struct via_envelope, node) {
		if (via_matches(receive, envelope->tag, envelope->source))
			return envelope;
		if (looked++ == (via_envelope_is_filed(envelope) ? 0 : LINEAR_MAX) &&
		    (number = index_for(list, receive, VIA_UNEXPECTED_INDEXES)) <
			    VIA_UNEXPECTED_INDEXES &&
		    file_unexpected(matcher, number))
			return look_up_unexpected(list, number, receive);
	}
	return NULL;
}
