/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The matcher. Each match space has a list of posted receives and one of unexpected messages, both
 * in order. A lookup tries the head first, and files a long list in hash indexes only when that
 * fails, so the usual cases cost the same however long the lists are.
 */
#pragma once

#include <via/list.h>
#include <via/spares.h>
#include <via/table.h>

enum { VIA_POSTED_INDEXES = 8, VIA_UNEXPECTED_INDEXES = 4 };

/*
 * In a receive, this matches any source. In a message, it means that the sender is not in the
 * address vector.
 */
#define VIA_NO_SOURCE UINT64_MAX

/* What a receive asks for. */
struct via_match {
	struct via_list node;
	uint64_t tag, ignore, source;
	/* `filed` and `dated` are adjacent so that one store clears both. */
	uint8_t filed; /* the number of its index, plus 1; 0 if it is in none */
	bool dated;    /* its request has a `since_ns` */
	uint64_t serial;
	struct via_list bucket;
};

/* What an unexpected message is matched by. There may be millions, so it is kept small. */
struct via_envelope {
	struct via_list node;
	uint64_t tag, source;
	struct via_list bucket; /* in the first index; `next` is NULL until it is filed there */
	union {
		struct via_filing *filings; /* in the other indexes, which few programs need */
		/* Replaces `filings` once the message has left the matcher. */
		void *claimer;
	};
};

/*
 * A hash index of a list. Its key is what one kind of receive compares: the tag without the
 * `ignore` bits and, if `directed`, the source.
 */
struct via_index {
	uint64_t ignore;
	bool directed;
	struct via_table buckets; /* key to the oldest link of a circular list */
};

struct via_match_list {
	struct via_list entries;
	unsigned index_count;
	struct via_index indexes[VIA_POSTED_INDEXES];
};

struct via_matcher {
	struct via_match_list posted, unexpected;
	uint64_t serial;
	struct via_spares *spares;
};

void via_matcher_init(struct via_matcher *matcher, struct via_spares *spares);
/* Frees the indexes. Both lists must be empty. */
void via_matcher_clear(struct via_matcher *matcher);

VIA_INLINE bool via_matches(const struct via_match *receive, uint64_t tag, uint64_t source)
{
	return !((receive->tag ^ tag) & ~receive->ignore) &&
	       (receive->source == VIA_NO_SOURCE || receive->source == source);
}

VIA_INLINE void via_match_append(struct via_matcher *matcher, struct via_match *receive)
{
	receive->filed = 0;
	receive->dated = false;
	via_list_append(&matcher->posted.entries, &receive->node);
}

VIA_INLINE void via_envelope_append(struct via_matcher *matcher, struct via_envelope *envelope)
{
	envelope->bucket.next = NULL;
	envelope->filings = NULL;
	via_list_append(&matcher->unexpected.entries, &envelope->node);
}

void via_match_unfile(struct via_matcher *matcher, struct via_match *receive);
void via_envelope_unfile(struct via_matcher *matcher, struct via_envelope *envelope);

VIA_INLINE void via_match_remove(struct via_matcher *matcher, struct via_match *receive)
{
	via_list_remove(&receive->node);
	if (via_unlikely(receive->filed))
		via_match_unfile(matcher, receive);
}

VIA_INLINE bool via_envelope_is_filed(const struct via_envelope *envelope)
{
	return envelope->bucket.next || envelope->filings;
}

VIA_INLINE void via_envelope_remove(struct via_matcher *matcher, struct via_envelope *envelope)
{
	via_list_remove(&envelope->node);
	if (via_unlikely(via_envelope_is_filed(envelope)))
		via_envelope_unfile(matcher, envelope);
}

struct via_match *via_match_search_posted(struct via_matcher *matcher, uint64_t tag,
					  uint64_t source);

/*
 * via_match_unexpected and via_match_posted return the oldest entry that matches, or NULL. They
 * leave the entry on its list.
 */
struct via_envelope *via_match_unexpected(struct via_matcher *matcher,
					  const struct via_match *receive);

VIA_INLINE struct via_match *via_match_posted(struct via_matcher *matcher, uint64_t tag,
					      uint64_t source)
{
	struct via_list *entries = &matcher->posted.entries;
	struct via_match *head = via_container_of(entries->next, struct via_match, node);

	if (via_list_empty(entries))
		return NULL;
	return via_likely(via_matches(head, tag, source))
		       ? head
		       : via_match_search_posted(matcher, tag, source);
}

/*
 * Takes all unexpected messages out of the indexes. Call this before changing their sources, which
 * are part of the keys.
 */
void via_envelopes_unfile(struct via_matcher *matcher);
