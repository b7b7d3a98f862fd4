/* SPDX-License-Identifier: BSD-2-Clause */
/* Intrusive circular lists. A node that is on no list points at itself. */
#pragma once

#include <via/base.h>

struct via_list {
	struct via_list *next, *prev;
};

/* The body may remove `item`, and no other. */
#define via_list_for_each(item, list, type, field)                                                 \
	for (type *item = via_container_of((list)->next, type, field), *item##_next;               \
	     via_list_holds(list, item, offsetof(type, field), &item##_next); item = item##_next)

static inline bool via_list_holds(const struct via_list *list, void *item, size_t offset,
				  void *next_item)
{
	const struct via_list *node = (const struct via_list *)((char *)item + offset);
	void *next = (char *)node->next - offset;

	memcpy(next_item, &next, sizeof(next));
	return node != list;
}

static inline void via_list_init(struct via_list *list)
{
	list->next = list->prev = list;
}

static inline bool via_list_empty(const struct via_list *list)
{
	return list->next == list;
}

/* Puts `node` last on `list`, which is the same as just before any node given as `list`. */
static inline void via_list_append(struct via_list *list, struct via_list *node)
{
	node->next = list;
	node->prev = list->prev;
	list->prev->next = node;
	list->prev = node;
}

/* Harmless for a node that is on no list. */
static inline void via_list_remove(struct via_list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	via_list_init(node);
}

/* Moves all of `from` to the end of `to`. */
static inline void via_list_splice(struct via_list *to, struct via_list *from)
{
	if (via_list_empty(from))
		return;
	from->next->prev = to->prev;
	to->prev->next = from->next;
	from->prev->next = to;
	to->prev = from->prev;
	via_list_init(from);
}
