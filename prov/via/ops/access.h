/* SPDX-License-Identifier: BSD-2-Clause */
/* Remote memory access and atomics, on the initiator's side. */
#pragma once

#include <rdma/fi_rma.h>

#include "endpoint/device/device_memory.h"
#include "mmu/directory.h"
#include "ops/atomic_kernels.h"
#include "ops/state.h"

/*
 * One RMA or atomic operation. Lengths are in bytes, and the targets' lengths add up to `length`.
 */
struct via_access {
	uint64_t kind; /* FI_RMA or FI_ATOMIC, and FI_READ if data comes back, or else FI_WRITE */
	uint64_t data, flags;
	void *context;
	uint64_t counter; /* these two only with VIA_OWN_COUNTER */
	struct via_request *parent;
	size_t length;
	size_t target_count;
	struct via_access_target {
		struct via_npa npa; /* all have the same node */
		size_t length;
	} targets[VIA_IOV_MAX];
	struct via_buffer source, result, compare; /* only those that `kind` uses are set */
	uint8_t datatype, op, form;
};

ssize_t via_access(struct via_ep *ep, const struct via_access *access);
ssize_t via_access_inside(struct via_ep *ep, const struct via_access *access);

VIA_INLINE void via_access_prepare(struct via_request *request, struct via_ep *ep, uint64_t kind,
				   uint64_t flags, size_t length, void *context)
{
	request->entry =
		(struct fi_cq_tagged_entry){ .op_context = context, .flags = kind, .len = length };
	request->flags = flags;
	request->binding = &ep->bindings.tx;
}

/*
 * Fills in a WRITE, READ or ATOMIC record, whose third argument is `last`. The record is written in
 * whole words, as it is later encoded, so that the compiler can keep it in registers.
 */
VIA_INLINE void via_access_record(struct via_record *record, struct via_head head,
				  struct via_place place, uint64_t last)
{
	record->head = head;
	record->arguments[0] = place.key;
	record->arguments[1] = place.offset;
	record->arguments[2] = last;
}

/* Packs the fields of a via_atomic_record that follow its place into the record's third word. */
VIA_INLINE uint64_t via_atomic_word(uint8_t datatype, uint8_t op, uint8_t form, uint16_t size,
				    uint16_t total)
{
	return datatype | op << 8 | form << 16 | (uint64_t)size << 32 | (uint64_t)total << 48;
}
