/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Shares out the slots of the link's outbox. The kernel reads a batch from its slot at some later
 * time, so the slot is free only when each of its frames is known to have arrived or been lost. A
 * frame that was wrongly taken for lost may be overwritten on its way, and then fails its check.
 */
#include "xtp/circuit.h"

static bool is_free(const struct xtp_slot *slot)
{
	return !slot->circuit || !slot->circuit->flights.count ||
	       via_fifo_at(&slot->circuit->flights, struct xtp_flight, 0)->number >
		       slot->last_number;
}

/* Prefers low slots, whose pages have most likely been faulted in already. */
unsigned xtp_slot_take(const struct via_xtp_circuit *circuit)
{
	for (unsigned i = 0; i < VIA_OUTBOX_SLOTS; i++) {
		struct xtp_slot *slot = &circuit->xtp->slots[i];

		if (is_free(slot)) {
			*slot = (struct xtp_slot){ circuit, circuit->next_number - 1 };
			return i;
		}
	}
	return VIA_NO_SLOT;
}

void xtp_slots_release(const struct via_xtp_circuit *circuit)
{
	for (unsigned i = 0; i < VIA_OUTBOX_SLOTS; i++)
		if (circuit->xtp->slots[i].circuit == circuit)
			circuit->xtp->slots[i].circuit = NULL;
}
