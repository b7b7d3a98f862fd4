/* SPDX-License-Identifier: BSD-2-Clause */
/* Remote memory access and atomics, on the target's side. Each passes the R-MMU before it acts. */
#include <via/crc.h>

#include "endpoint/rx.h"
#include "ops/atomic_kernels.h"

/* A write this short is stored in one go, so that a reader never sees half of a word. */
enum { INDIVISIBLE_MAX = 64 };

static struct via_segment_table *segments_of(const struct via_peer *peer)
{
	return &peer->ep->domain->segments;
}

static struct via_npa npa_of(const struct via_rx *in)
{
	return (struct via_npa){ .key = in->words[1], .offset = in->words[2] };
}

static bool is_checked(const struct via_rx *in)
{
	return via_head_flags(in->words[0]) & VIA_RECORD_CHECKED;
}

static bool is_last_part(const struct via_rx *in)
{
	return !(via_head_flags(in->words[0]) & VIA_RECORD_PARTIAL);
}

static bool awaits_cq(const struct via_peer *peer, const struct via_rx *in)
{
	return via_unlikely(via_head_flags(in->words[0]) & VIA_RECORD_HAS_DATA) &&
	       via_cq_full(peer->ep->rx.cq);
}

static int report_data(struct via_peer *peer, const uint64_t *words, uint64_t kind, size_t length)
{
	struct via_ep *ep = peer->ep;
	struct via_request *event;

	if (!ep->rx.cq)
		return 0;
	event = via_request_new(ep->strand);
	if (!event)
		return ENOMEM;
	event->entry = (struct fi_cq_tagged_entry){ .flags = kind | FI_REMOTE_CQ_DATA,
						    .len = length,
						    .data = via_record_data(words) };
	event->source = via_source_of(ep, peer->sender);
	via_cq_push(ep->rx.cq, event);
	return 0;
}

/* A region may be closed between two parts, and several may share a counter, which moves once. */
static void count_regions(struct via_peer *peer)
{
	const struct via_parts *parts = &peer->parts;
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
		via_count(peer->ep->strand, counters[i]);
	}
}

/* Returns whether the whole operation has now succeeded. `modified` may be NULL. */
static VIA_NOINLINE bool add_part(struct via_peer *peer, bool last, int error,
				  const struct via_segment *modified)
{
	struct via_parts *parts = &peer->parts;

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
	count_regions(peer);
	return true;
}

/*
 * Counters and the completion queue learn of an operation once, after its last part is visible, and
 * not if any part failed. Takes and returns this part's error.
 */
VIA_INLINE int announce(struct via_peer *peer, const struct via_rx *in, int error,
			const struct via_segment *segment, uint64_t kind, bool modified,
			size_t length)
{
	struct via_ep *ep = peer->ep;

	if (via_unlikely(error || peer->parts.open || !is_last_part(in))) {
		if (!add_part(peer, is_last_part(in), error, modified ? segment : NULL))
			return error;
	} else if (modified) {
		via_count(ep->strand, ((struct via_region *)segment->owner)->counter);
	}
	via_count(ep->strand, kind & FI_REMOTE_READ ? ep->remote_reads : ep->remote_writes);
	return via_head_flags(in->words[0]) & VIA_RECORD_HAS_DATA
		       ? report_data(peer, in->words, kind, length)
		       : 0;
}

static void translate_write(struct via_peer *peer, const struct via_rx *in, uint64_t generation)
{
	struct via_npa npa = npa_of(in);

	peer->write_error =
		via_rmmu_translate(segments_of(peer), &npa, generation, via_head_body(in->words[0]),
				   VIA_RIGHT_WRITE, &peer->spa);
	peer->spa_generation = segments_of(peer)->generation;
	if (!peer->write_error)
		peer->segment_generation = peer->spa.segment->generation;
}

/* The region may be closed between two pieces of a write. */
static bool may_write(struct via_peer *peer, const struct via_rx *in)
{
	if (!peer->write_error && peer->spa_generation != segments_of(peer)->generation)
		translate_write(peer, in, peer->segment_generation);
	return !peer->write_error;
}

bool via_write_begin(struct via_peer *peer, struct via_rx *in)
{
	if (awaits_cq(peer, in))
		return false;
	translate_write(peer, in, 0);
	in->gathering = via_head_body(in->words[0]) <= INDIVISIBLE_MAX || is_checked(in);
	/* A thread that spins on a flag must find the writes before it complete. */
	atomic_thread_fence(memory_order_release);
	return true;
}

struct iovec via_write_place(struct via_peer *peer, struct via_rx *in, size_t offset)
{
	return may_write(peer, in) ? via_buffer_expose(&peer->spa.memory, offset)
				   : (struct iovec){ NULL, 0 };
}

/* The bytes are summed on their way in: once they are in the region, anyone may change them. */
static void store_checked(struct via_peer *peer, struct via_rx *in, size_t offset,
			  const uint8_t *bytes, size_t length)
{
	peer->write_crc = via_crc(offset ? peer->write_crc : UINT32_MAX, bytes, length);
	if (may_write(peer, in))
		via_buffer_write(&peer->spa.memory, offset, bytes, length);
}

bool via_write_take_piece(struct via_peer *peer, struct via_rx *in, const uint8_t *bytes,
			  size_t length)
{
	if (via_head_type(in->words[0]) != VIA_RECORD_WRITE ||
	    via_head_body(in->words[0]) <= INDIVISIBLE_MAX)
		return false;
	peer->write_in_pieces = true;
	store_checked(peer, in, in->done, bytes, length);
	return true;
}

static VIA_NOINLINE void end_checked(struct via_peer *peer, struct via_rx *in,
				     const uint8_t *gathered)
{
	if (!peer->write_in_pieces)
		store_checked(peer, in, 0, gathered, in->done);
	peer->write_in_pieces = false;
	if (!peer->write_error && peer->write_crc != via_record_check(in->words))
		peer->write_error = EBADMSG;
}

void via_write_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	size_t length = via_head_body(in->words[0]);
	int error;

	if (via_unlikely(is_checked(in)))
		end_checked(peer, in, gathered);
	else if (may_write(peer, in) && in->gathering)
		via_buffer_write(&peer->spa.memory, 0, gathered, length);
	error = peer->write_error;
	error = announce(peer, in, error, peer->spa.segment, FI_RMA | FI_REMOTE_WRITE, true,
			 in->words[3]);
	via_reply_outcome(peer, error);
}

static void reply_result(struct via_peer *peer, const struct via_buffer *bytes)
{
	via_reply(peer,
		  (uint64_t[VIA_RECORD_WORDS_MAX]){
			  via_head(VIA_RECORD_RESULT, 0, 1, bytes->length) },
		  bytes);
}

void via_read_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	struct via_npa npa = npa_of(in);
	size_t length = in->words[3];
	struct via_spa spa;
	int error = via_rmmu_translate(segments_of(peer), &npa, 0, length, VIA_RIGHT_READ, &spa);

	(void)gathered;
	if (error) {
		via_reply_outcome(peer, error);
	} else if (length > VIA_WHOLE_MAX) {
		via_reply_from_segment(peer, &npa, spa.segment->generation, length,
				       is_last_part(in));
	} else {
		reply_result(peer, &spa.memory);
		if (is_last_part(in))
			via_count(peer->ep->strand, peer->ep->remote_reads);
	}
}

static struct via_atomic_word word_of(const struct via_rx *in)
{
	struct via_atomic_word word;

	memcpy(&word, &in->words[3], sizeof(word));
	return word;
}

bool via_atomic_begin(struct via_peer *peer, struct via_rx *in)
{
	struct via_atomic_word word = word_of(in);
	size_t operands = word.form == VIA_ATOMIC_COMPARE ? 2 : word.op != FI_ATOMIC_READ;

	if (word.form > VIA_ATOMIC_COMPARE ||
	    !via_atomic_valid(word.datatype, word.op, word.form) || word.length > VIA_ATOMIC_MAX ||
	    word.length & (via_datatype_size(word.datatype) - 1) ||
	    via_head_body(in->words[0]) != operands * word.length)
		via_violation(peer, "it sent a malformed atomic operation");
	in->gathering = true;
	return !awaits_cq(peer, in);
}

/* The parts of a region may lie anywhere, so no element may reach from one into the next. */
static int apply(struct via_atomic_word word, const struct via_buffer *memory,
		 const uint8_t *operands, uint8_t *result)
{
	for (size_t i = 1; i < memory->count; i++)
		if (memory->iov[i].iov_len % via_datatype_size(word.datatype))
			return ERANGE;
	for (size_t i = 0, at = 0; i < memory->count; at += memory->iov[i++].iov_len)
		via_atomic_apply(word.datatype, word.op, memory->iov[i].iov_base,
				 word.op == FI_ATOMIC_READ ? NULL : operands + at,
				 word.form == VIA_ATOMIC_COMPARE ? operands + word.length + at
								 : NULL,
				 word.form == VIA_ATOMIC_PLAIN ? NULL : result + at,
				 via_atomic_count(word.datatype, memory->iov[i].iov_len));
	return 0;
}

void via_atomic_end(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered)
{
	struct via_atomic_word word = word_of(in);
	bool fetches = word.form != VIA_ATOMIC_PLAIN, modifies = word.op != FI_ATOMIC_READ;
	unsigned rights = (fetches ? VIA_RIGHT_READ : 0) | (modifies ? VIA_RIGHT_WRITE : 0);
	struct via_npa npa = npa_of(in);
	uint8_t result[VIA_ATOMIC_MAX];
	struct via_buffer returned;
	struct via_spa spa;
	int error = via_rmmu_translate(segments_of(peer), &npa, 0, word.length, rights, &spa);

	if (!error)
		error = apply(word, &spa.memory, gathered, result);
	error = announce(peer, in, error, error ? NULL : spa.segment,
			 FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE), modifies,
			 word.total);
	if (error || !fetches) {
		via_reply_outcome(peer, error);
		return;
	}
	via_buffer_one(&returned, result, word.length);
	reply_result(peer, &returned);
}
