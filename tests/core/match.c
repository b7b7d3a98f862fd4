/* SPDX-License-Identifier: BSD-2-Clause */
/* The indexed matcher gives what a walk through the lists gives. */
#include "core/match.h"

#include <criterion/criterion.h>
#include <stdlib.h>

static uint64_t seed;

static uint64_t draw(uint64_t limit)
{
	return via_hash(++seed) % limit;
}

static struct via_match *walk(struct via_match_list *list, const struct via_match *probe,
			      bool probe_receives)
{
	via_list_for_each(entry, &list->entries, struct via_match, node)
		if (probe_receives ? via_matches(probe, entry->tag, entry->source)
				   : via_matches(entry, probe->tag, probe->source))
			return entry;
	return NULL;
}

static void step(struct via_matcher *matcher, bool receives, unsigned masks)
{
	struct via_match_list *searched = receives ? &matcher->unexpected : &matcher->posted;
	struct via_match *entry = malloc(sizeof(*entry)), *found;

	*entry = (struct via_match){ .tag = draw(256),
				     .ignore = receives ? draw(masks) : 0,
				     .source = draw(4) ? draw(3) : VIA_NO_SOURCE };
	found = receives ? via_match_unexpected(matcher, entry)
			 : via_match_posted(matcher, entry->tag, entry->source);
	if (found != walk(searched, entry, receives))
		cr_assert_fail("the index and the list differ at seed %llu",
			       (unsigned long long)seed);
	if (!found) {
		via_match_append(receives ? &matcher->posted : &matcher->unexpected, entry);
		return;
	}
	via_match_remove(matcher, searched, found);
	free(found);
	free(entry);
}

static void empty(struct via_matcher *matcher, struct via_match_list *list)
{
	via_list_for_each(entry, &list->entries, struct via_match, node) {
		via_match_remove(matcher, list, entry);
		free(entry);
	}
}

Test(match, agrees_with_a_linear_search)
{
	struct via_matcher matcher;

	via_matcher_init(&matcher);
	for (unsigned round = 0; round < 60; round++) {
		for (unsigned i = 0; i < 3000; i++)
			step(&matcher, draw(100) < (i / 500 % 2 ? 15 : 85), 1 + round % 20);
		empty(&matcher, round % 2 ? &matcher.posted : &matcher.unexpected);
	}
	empty(&matcher, &matcher.posted);
	empty(&matcher, &matcher.unexpected);
	via_matcher_clear(&matcher);
}
