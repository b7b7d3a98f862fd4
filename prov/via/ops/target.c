/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Serves peers' writes, reads and atomics. The R-MMU translates each record's key and offset, and
 * the record touches no memory but what that translation gives.
 */
#include "ops/target.h"

#include <via/crc.h>

#include "endpoint/device/hmem.h"
#include "ops/access.h"
#include "ops/region.h"
#include "ops/reply.h"
#include "ops/transfer.h"

static struct via_segment_table *segments_of(const struct via_peer *peer)
{
	return &peer->ep->domain->segments;
}

static struct via_target *target_of(const struct via_peer *peer, enum via_channel channel)
{
	return &via_ops_peer(peer)->targets[channel == VIA_CHANNEL_DATA];
}

static bool is_last_part(const struct via_record *record)
{
	return !(record->head.flags & VIA_RECORD_MORE);
}

static bool awaits_cq(const struct via_peer *peer, const struct via_record *record)
{
	return via_unlikely(record->head.flags & VIA_RECORD_HAS_DATA) &&
	       via_cq_full(peer->ep->bindings.rx.cq);
}

static int report_data(struct via_peer *peer, uint64_t data, uint64_t kind, size_t length)
{
	struct via_ep *ep = peer->ep;
	struct via_request *event;

	if (!ep->bindings.rx.cq)
		return 0;
	event = via_request_new(ep->poller.strand);
	if (!event)
		return -ENOMEM;
	event->entry = (struct fi_cq_tagged_entry){ .flags = kind | FI_REMOTE_CQ_DATA,
						    .len = length,
						    .data = data };
	via_source_of(ep, peer->sender);
	event->source = peer->sender->reported;
	via_cq_push(ep->bindings.rx.cq, event);
	return 0;
}

/*
 * Increments the counters of the regions that an operation of several parts has modified. Each
 * region is looked up again, since it may have been closed between two parts. A counter that
 * several regions share is incremented once.
 */
static void count_regions(struct via_peer *peer, const struct via_parts *parts)
{
	struct via_counter *counters[VIA_IOV_MAX];

	for (size_t i = 0; i < parts->count; i++) {
		const struct via_segment *segment =
			via_table_get(&segments_of(peer)->by_key, parts->modified[i].key);

		counters[i] = segment && segment->generation == parts->modified[i].generation
				      ? ((struct via_region *)segment->owner)->counter
				      : NULL;
		for (size_t earlier = 0; earlier < i; earlier++)
			if (counters[earlier] == counters[i])
				counters[i] = NULL;
		via_count(via_peer_strand(peer), counters[i]);
	}
}

/* Returns whether the whole operation has now succeeded. `modified` may be NULL. */
static VIA_NOINLINE bool add_part(struct via_peer *peer, struct via_parts *parts, bool last,
				  int error, const struct via_segment *modified)
{
	if (!parts->open)
		*parts = (struct via_parts){ 0 };
	parts->open = !last;
	parts->failed |= error != 0;
	if (!error && modified && parts->count < VIA_IOV_MAX) {
		parts->modified[parts->count].key = modified->key;
		parts->modified[parts->count++].generation = modified->generation;
	}
	if (!last || parts->failed)
		return false;
	count_regions(peer, parts);
	return true;
}

/*
 * Counters and the completion queue learn of an operation once, after its last part is visible, and
 * not if any part failed. Takes and returns this part's error. `modified` may be NULL.
 */
VIA_INLINE int announce(struct via_peer *peer, enum via_channel channel,
			const struct via_record *record, int error,
			const struct via_segment *modified, uint64_t kind, size_t length)
{
	struct via_parts *parts = &target_of(peer, channel)->parts;
	struct via_ep *ep = peer->ep;

	if (via_unlikely(error || parts->open || !is_last_part(record))) {
		if (!add_part(peer, parts, is_last_part(record), error, modified))
			return error;
	} else if (modified) {
		via_count(ep->poller.strand, ((struct via_region *)modified->owner)->counter);
	}
	via_count(ep->poller.strand,
		  ep->bindings.remote[kind & FI_REMOTE_READ ? VIA_TALLY_READS : VIA_TALLY_WRITES]);
	return record->head.flags & VIA_RECORD_HAS_DATA
		       ? report_data(peer, record->cq_data, kind, length)
		       : 0;
}

/* For a record that is served in one step. */
VIA_INLINE const struct via_segment *look_up(struct via_peer *peer, enum via_channel channel,
					     uint64_t key)
{
	return via_rmmu_look_up(segments_of(peer), &target_of(peer, channel)->cache, key);
}

VIA_INLINE int translate(const struct via_segment *segment, struct via_place place, size_t length,
			 unsigned rights, struct via_spa *spa)
{
	return via_likely(segment) ? via_rmmu_check(segment, place.offset, length, rights, spa)
				   : -ENOKEY;
}

static VIA_NOINLINE void aim(struct via_peer *peer, struct via_rx *rx, uint64_t generation)
{
	struct via_target *target = target_of(peer, rx->channel);

	target->error = via_rmmu_translate(segments_of(peer), &rx->record.write.place, generation,
					   rx->record.head.length, VIA_RIGHT_WRITE, &target->spa);
	target->table_generation = segments_of(peer)->generation;
	if (!target->error)
		target->segment_generation = target->spa.segment->generation;
	else if (peer->hmem)
		via_hmem_drop_arrived(&peer->hmem->rx[rx->channel]);
	/*
	 * Compute the CRC as the bytes arrive, since anyone may change them once they are in the
	 * region.
	 */
	via_rx_set_sink(
		rx, rx->record.head.flags & VIA_RECORD_CHECKED ? VIA_BODY_SUMMED : VIA_BODY_PLACED,
		target->error ? NULL : &target->spa.memory, 0);
}

/* A thread that spins on a flag that this write sets must also see all earlier writes. */
VIA_INLINE void order_write(void)
{
	atomic_thread_fence(memory_order_release);
}

bool via_write_begin(struct via_peer *peer, struct via_rx *rx)
{
	if (awaits_cq(peer, &rx->record))
		return false;
	/* A shorter write is gathered first, so that a watcher never sees half of a word. */
	if (rx->record.head.length > VIA_WATCHED_MAX)
		aim(peer, rx, 0);
	order_write();
	return true;
}

/* The region may be closed between two pieces of a write. */
void via_write_piece(struct via_peer *peer, struct via_rx *rx)
{
	const struct via_target *target = target_of(peer, rx->channel);

	if (!target->error && target->table_generation != segments_of(peer)->generation)
		aim(peer, rx, target->segment_generation);
}

void via_write_failed(struct via_peer *peer, struct via_rx *rx, int error)
{
	target_of(peer, rx->channel)->error = error;
}

/* `crc` is that of the body, if the record is checked. */
VIA_INLINE void finish_write(struct via_peer *peer, enum via_channel channel,
			     const struct via_record *record, int error,
			     const struct via_segment *segment, uint32_t crc)
{
	if (via_unlikely(record->head.flags & VIA_RECORD_CHECKED) && !error && record->crc != crc)
		error = -EBADMSG;
	error = announce(peer, channel, record, error, error ? NULL : segment,
			 FI_RMA | FI_REMOTE_WRITE, record->write.total);
	via_reply_outcome(peer, channel, error);
}

VIA_INLINE void serve_write(struct via_peer *peer, enum via_channel channel,
			    const struct via_record *record, const struct via_segment *segment,
			    const uint8_t *body)
{
	size_t length = record->head.length;
	struct via_buffer source;
	struct via_spa spa;
	int error = translate(segment, record->write.place, length, VIA_RIGHT_WRITE, &spa);

	via_buffer_one(&source, body, length);
	if (via_likely(!error))
		error = via_buffer_store(&spa.memory, &source, length);
	finish_write(peer, channel, record, error, segment,
		     record->head.flags & VIA_RECORD_CHECKED ? via_crc(UINT32_MAX, body, length)
							     : 0);
}

void via_write_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	const struct via_target *target = target_of(peer, rx->channel);

	if (rx->body == VIA_BODY_WHOLE) {
		serve_write(peer, rx->channel, &rx->record,
			    look_up(peer, rx->channel, rx->record.write.place.key), body);
		return;
	}
	via_write_piece(peer, rx);
	finish_write(peer, rx->channel, &rx->record, target->error, target->spa.segment, rx->crc);
}

VIA_INLINE void reply_result(struct via_peer *peer, const struct via_buffer *bytes)
{
	via_reply(peer,
		  &(struct via_record){ .head = via_head(VIA_RECORD_RESULT, 0, bytes->length) },
		  bytes);
}

static VIA_NOINLINE int reply_from_device(struct via_peer *peer, const struct via_buffer *memory)
{
	uint8_t *bytes = via_ops_ep(peer->ep)->scratch.result;
	struct via_buffer copy;
	int error = via_buffer_read(memory, 0, bytes, memory->length);

	via_buffer_one(&copy, bytes, memory->length);
	if (!error)
		reply_result(peer, &copy);
	return error;
}

VIA_INLINE void serve_read(struct via_peer *peer, const struct via_record *record,
			   const struct via_segment *segment)
{
	struct via_spa spa;
	int error = translate(segment, record->read.place, record->read.size, VIA_RIGHT_READ, &spa);

	if (record->read.size > VIA_WHOLE_MAX) {
		via_transfer_serve(peer, &(struct via_served_read){
						 .place = record->read.place,
						 .generation = error ? 0 : spa.segment->generation,
						 .size = record->read.size,
						 .error = error,
						 .counted = is_last_part(record) });
		return;
	}
	if (via_likely(!error && !via_buffer_on_device(&spa.memory)))
		reply_result(peer, &spa.memory);
	else if (!error)
		error = reply_from_device(peer, &spa.memory);
	if (via_unlikely(error))
		via_reply_outcome(peer, VIA_CHANNEL_REQUEST, error);
	else if (is_last_part(record))
		via_count(via_peer_strand(peer), peer->ep->bindings.remote[VIA_TALLY_READS]);
}

void via_read_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	(void)body;
	serve_read(peer, &rx->record,
		   look_up(peer, VIA_CHANNEL_REQUEST, rx->record.read.place.key));
}

VIA_INLINE bool is_well_formed(struct via_atomic_record atomic, size_t body_length)
{
	size_t operands = atomic.form == VIA_ATOMIC_COMPARE ? 2 : atomic.op != FI_ATOMIC_READ;

	return via_atomic_valid(atomic.datatype, atomic.op, atomic.form) &&
	       atomic.size <= VIA_ATOMIC_MAX &&
	       !(atomic.size & (via_datatype_size(atomic.datatype) - 1)) &&
	       body_length == operands * atomic.size;
}

bool via_atomic_begin(struct via_peer *peer, struct via_rx *rx)
{
	if (!is_well_formed(rx->record.atomic, rx->record.head.length))
		via_violation(peer, "it sent a malformed atomic operation");
	return !awaits_cq(peer, &rx->record);
}

/*
 * Applies the atomic to a run of contiguous elements, which begins at byte `at` of the operation.
 */
VIA_INLINE void apply(struct via_atomic_record atomic, void *elements, size_t at, size_t length,
		      const uint8_t *operands, uint8_t *result)
{
	via_atomic_apply(atomic.datatype, atomic.op, elements,
			 atomic.op == FI_ATOMIC_READ ? NULL : operands + at,
			 atomic.form == VIA_ATOMIC_COMPARE ? operands + atomic.size + at : NULL,
			 atomic.form == VIA_ATOMIC_PLAIN ? NULL : result + at,
			 via_atomic_count(atomic.datatype, length));
}

/*
 * Copies the elements to the host, applies the operation there, and copies them back. That is
 * atomic with respect to via's other operations, but not to the GPU's kernels.
 */
static int apply_on_device(struct via_atomic_record atomic, const struct via_buffer *memory,
			   const uint8_t *operands, uint8_t *result)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static _Alignas(VIA_CACHE_LINE) uint8_t elements[VIA_ATOMIC_MAX];
	int error;

	pthread_mutex_lock(&mutex);
	error = via_buffer_read(memory, 0, elements, memory->length);
	if (!error)
		apply(atomic, elements, 0, memory->length, operands, result);
	if (!error && atomic.op != FI_ATOMIC_READ)
		error = via_buffer_write(memory, 0, elements, memory->length);
	pthread_mutex_unlock(&mutex);
	return error;
}

/* The pieces of a region may lie anywhere, so no element may reach from one into the next. */
static VIA_NOINLINE int apply_to_pieces(struct via_atomic_record atomic,
					const struct via_buffer *memory, const uint8_t *operands,
					uint8_t *result)
{
	size_t length;

	for (size_t at = 0; via_buffer_expose(memory, at, &length); at += length)
		if (length % via_datatype_size(atomic.datatype))
			return -ERANGE;
	if (via_buffer_on_device(memory))
		return apply_on_device(atomic, memory, operands, result);
	for (size_t at = 0; at < memory->length; at += length) {
		void *elements = via_buffer_expose(memory, at, &length);

		apply(atomic, elements, at, length, operands, result);
	}
	return 0;
}

VIA_INLINE void serve_atomic(struct via_peer *peer, const struct via_record *record,
			     const struct via_segment *segment, const uint8_t *body,
			     uint8_t *result)
{
	const struct via_atomic_record *atomic = &record->atomic;
	bool fetches = atomic->form != VIA_ATOMIC_PLAIN, modifies = atomic->op != FI_ATOMIC_READ;
	unsigned rights = (fetches ? VIA_RIGHT_READ : 0) | (modifies ? VIA_RIGHT_WRITE : 0);
	struct via_buffer returned;
	struct via_spa spa;
	int error = translate(segment, atomic->place, atomic->size, rights, &spa);

	if (via_likely(!error && spa.memory.count == 1 && atomic->size))
		apply(*atomic, via_buffer_start(&spa.memory), 0, atomic->size, body, result);
	else if (!error)
		error = apply_to_pieces(*atomic, &spa.memory, body, result);
	error = announce(peer, VIA_CHANNEL_REQUEST, record, error,
			 modifies && !error ? spa.segment : NULL,
			 FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE), atomic->total);
	if (error || !fetches) {
		via_reply_outcome(peer, VIA_CHANNEL_REQUEST, error);
		return;
	}
	via_buffer_one(&returned, result, atomic->size);
	reply_result(peer, &returned);
}

void via_atomic_end(struct via_peer *peer, struct via_rx *rx, const uint8_t *body)
{
	serve_atomic(peer, &rx->record,
		     look_up(peer, VIA_CHANNEL_REQUEST, rx->record.atomic.place.key), body,
		     via_ops_ep(peer->ep)->scratch.result);
}

/*
 * Decodes an access for the fast path, and returns its body, or NULL if it does not qualify. It
 * must be the only record in `bytes`, whole, in one part and without optional words, and its
 * segment must be one piece of host memory.
 */
VIA_INLINE const uint8_t *expect(struct via_peer *peer, struct via_record *record,
				 const struct via_segment **segment, enum via_record_type type,
				 const uint8_t *bytes, size_t length)
{
	const uint8_t *body =
		via_unlikely(via_peer_has_ended(peer))
			? NULL
			: via_record_expect(record, type, VIA_RECORD_CONFIRM, bytes, length);

	if (via_unlikely(!body))
		return NULL;
	/* All three types begin with their place. */
	*segment = look_up(peer, VIA_CHANNEL_REQUEST, record->write.place.key);
	return via_likely(*segment && (*segment)->memory.count == 1) ? body : NULL;
}

VIA_NOINLINE size_t via_write_deliver(struct via_peer *peer, const uint8_t *bytes, size_t length)
{
	const struct via_segment *segment;
	struct via_record record;
	const uint8_t *body;

	order_write();
	body = expect(peer, &record, &segment, VIA_RECORD_WRITE, bytes, length);
	if (via_unlikely(!body))
		return via_rx_deliver(peer, VIA_CHANNEL_REQUEST, bytes, length);
	serve_write(peer, VIA_CHANNEL_REQUEST, &record, segment, body);
	via_rx_count(peer, length);
	return length;
}

VIA_NOINLINE size_t via_read_deliver(struct via_peer *peer, const uint8_t *bytes, size_t length)
{
	const struct via_segment *segment;
	struct via_record record;

	if (via_unlikely(!expect(peer, &record, &segment, VIA_RECORD_READ, bytes, length) ||
			 record.read.size > VIA_WHOLE_MAX))
		return via_rx_deliver(peer, VIA_CHANNEL_REQUEST, bytes, length);
	serve_read(peer, &record, segment);
	via_rx_count(peer, length);
	return length;
}

/*
 * Serves the record if it applies exactly this `op` and `form` to one 64-bit integer. Everything
 * but the place is then a constant, so the compiler removes the general cases.
 */
VIA_INLINE bool serve_known(struct via_peer *peer, const struct via_record *record,
			    const struct via_segment *segment, const uint8_t *body, enum fi_op op,
			    enum via_atomic_form form)
{
	size_t length = form == VIA_ATOMIC_COMPARE ? 16 : 8;
	struct via_record known = { .head = via_head(VIA_RECORD_ATOMIC, VIA_RECORD_CONFIRM, length),
				    .atomic = { record->atomic.place, FI_UINT64, op, form, 0, 8,
						8 } };
	uint8_t result[8];

	_Static_assert((FI_INT64 | 1) == FI_UINT64, "one bit tells the sign, which `op` ignores");
	if ((record->arguments[2] | 1) != via_atomic_word(FI_UINT64, op, form, 8, 8) ||
	    record->head.length != length)
		return false;
	serve_atomic(peer, &known, segment, body, result);
	return true;
}

static VIA_NOINLINE size_t deliver_any_atomic(struct via_peer *peer, const uint8_t *bytes,
					      size_t length)
{
	const struct via_segment *segment;
	struct via_record record;
	const uint8_t *body = expect(peer, &record, &segment, VIA_RECORD_ATOMIC, bytes, length);

	if (via_unlikely(!body || !is_well_formed(record.atomic, record.head.length)))
		return via_rx_deliver(peer, VIA_CHANNEL_REQUEST, bytes, length);
	serve_atomic(peer, &record, segment, body, via_ops_ep(peer->ep)->scratch.result);
	via_rx_count(peer, length);
	return length;
}

VIA_NOINLINE size_t via_atomic_deliver(struct via_peer *peer, const uint8_t *bytes, size_t length)
{
	const struct via_segment *segment;
	struct via_record record;
	const uint8_t *body = expect(peer, &record, &segment, VIA_RECORD_ATOMIC, bytes, length);

	if (!body || !(serve_known(peer, &record, segment, body, FI_SUM, VIA_ATOMIC_FETCH) ||
		       serve_known(peer, &record, segment, body, FI_SUM, VIA_ATOMIC_PLAIN) ||
		       serve_known(peer, &record, segment, body, FI_CSWAP, VIA_ATOMIC_COMPARE)))
		return deliver_any_atomic(peer, bytes, length);
	via_rx_count(peer, length);
	return length;
}
