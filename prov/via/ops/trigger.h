/* SPDX-License-Identifier: BSD-2-Clause */
/* Operations that wait for a counter: FI_TRIGGER and deferred work. */
#pragma once

#include "ops/access.h"

enum via_trigger_kind {
	VIA_TRIGGER_SEND,
	VIA_TRIGGER_RECEIVE,
	VIA_TRIGGER_ACCESS,
	VIA_TRIGGER_SET,
	VIA_TRIGGER_ADD,
};

struct via_trigger {
	enum via_trigger_kind kind;
	struct via_counter *counter;
	struct via_counter *target; /* counts its completion, or is set or added to; may be NULL */
	uint64_t threshold;
	const void *work;  /* the fi_deferred_work, for which errors count too; or NULL */
	struct via_ep *ep; /* for a send or an access */
	struct via_receive_queue *receives; /* for a receive */
	union {
		struct via_message message;
		struct via_access access;
		uint64_t value;
	};
	struct via_list node, domain_node;
	char injected[];
};

/* Queues a copy of the trigger, and fires it at once if its counter has reached the threshold. */
int via_trigger_add(struct via_domain *domain, const struct via_trigger *trigger);
/*
 * Drops the triggers that name `object` as their work, endpoint, receive queue or a counter.
 * Returns how many.
 */
size_t via_triggers_drop(struct via_domain *domain, const void *object);
/* Drops the deferred work that waits for `counter`; for NULL, all. */
void via_triggers_flush(struct via_domain *domain, const struct via_counter *counter);
/* Ends a triggered operation of the endpoint or the receive queue with FI_ECANCELED, if there is
 * one. */
bool via_trigger_cancel(struct via_domain *domain, const struct via_ep *ep,
			const struct via_receive_queue *receives, const void *context);
/*
 * Keeps all triggers from firing, at process exit. A domain with triggers has only one strand, and
 * the caller holds it.
 */
void via_triggers_disable(struct via_domain *domain);
