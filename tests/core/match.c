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

static struct via_envelope *oldest_message(struct via_matcher *matcher,
					   const struct via_match *receive)
{
	via_list_for_each(message, &matcher->unexpected.entries, struct via_envelope, node)
		if (via_matches(receive, message->tag, message->source))
			return message;
	return NULL;
}

static struct via_match *oldest_receive(struct via_matcher *matcher,
					const struct via_envelope *message)
{
	via_list_for_each(receive, &matcher->posted.entries, struct via_match, node)
		if (via_matches(receive, message->tag, message->source))
			return receive;
	return NULL;
}

static void step(struct via_matcher *matcher, bool receives, unsigned masks)
{
	uint64_t tag = draw(256), source = draw(4) ? draw(3) : VIA_NO_SOURCE;
	struct via_envelope *message;
	struct via_match *receive;
	bool agrees;

	if (receives) {
		receive = malloc(sizeof(*receive));
		*receive =
			(struct via_match){ .tag = tag, .ignore = draw(masks), .source = source };
		message = via_match_unexpected(matcher, receive);
		agrees = message == oldest_message(matcher, receive);
		via_match_append(matcher, receive);
	} else {
		message = malloc(sizeof(*message));
		*message = (struct via_envelope){ .tag = tag, .source = source };
		receive = via_match_posted(matcher, tag, source);
		agrees = receive == oldest_receive(matcher, message);
		via_envelope_append(matcher, message);
	}
	if (!agrees)
		cr_assert_fail("the index and the list differ at seed %llu",
			       (unsigned long long)seed);
	if (receive && message) {
		via_match_remove(matcher, receive);
		via_envelope_remove(matcher, message);
		free(receive);
		free(message);
	}
}

static void drop_receives(struct via_matcher *matcher)
{
	via_list_for_each(receive, &matcher->posted.entries, struct via_match, node) {
		via_match_remove(matcher, receive);
		free(receive);
	}
}

static void drop_messages(struct via_matcher *matcher)
{
	via_list_for_each(message, &matcher->unexpected.entries, struct via_envelope, node) {
		via_envelope_remove(matcher, message);
		free(message);
	}
}

Test(match, agrees_with_a_linear_search)
{
	struct via_spares spares = { 0 };
	struct via_matcher matcher;

	via_matcher_init(&matcher, &spares);
	for (unsigned round = 0; round < 60; round++) {
		for (unsigned i = 0; i < 3000; i++)
			step(&matcher, draw(100) < (i / 500 % 2 ? 15 : 85), 1 + round % 20);
		(round % 2 ? drop_receives : drop_messages)(&matcher);
	}
	drop_receives(&matcher);
	drop_messages(&matcher);
	via_matcher_clear(&matcher);
	via_spares_clear(&spares);
}
