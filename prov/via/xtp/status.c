/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Writes and reads the status chunk, xtp's selective acknowledgement. Data counts as lost when a
 * frame that was sent well after it has arrived. "Well after" is a count of frames, or a time that
 * grows if it proves too short.
 */
#include <errno.h>

#include "xtp/circuit.h"

enum {
	/*
	 * Data is lost once a frame sent so many frames later has arrived. This is more than a
	 * batch, since a frame on a faster link may overtake a whole batch.
	 */
	REORDER_FRAMES = 80,
	BLACKOUTS_MAX = 5, /* losses in a row of only large frames, before frames shrink */
	/*
	 * After so many losses in a row of the oldest data, the next frame is sent twice. At 2%
	 * loss, that happens to one frame in 125,000.
	 */
	FRUITLESS_MAX = 3,
	/*
	 * The smallest grant, in frames. It is never zero, so a sender can always send, and learn
	 * of a larger grant from the answer.
	 */
	GRANT_FRAMES_MIN = 2,
};

/* When full-sized frames are tried again. Rare, since a failed try costs five losses. */
#define RAISE_NS (30 * VIA_SECOND)
/* Stamps wrap after nine minutes; an echo older than this gives no round trip. */
#define ECHO_AGE_MAX_NS (60 * VIA_SECOND)

/* A decoded status, with its 32-bit offsets and numbers widened to 64 bits. */
struct report {
	uint64_t largest, echoed_ns;
	unsigned range_count;
	bool truncated;
	struct range {
		unsigned channel;
		uint64_t offset, end;
	} ranges[XTP_RANGES_MAX];
};

static void write_grant(const struct via_xtp *xtp, struct xtp_status *status)
{
	size_t senders = via_max(xtp->senders, xtp->previous_senders);
	size_t share = xtp->config.receive_budget;

	status->senders = 1;
	if (senders > 1) {
		status->senders = via_min(senders, UINT8_MAX);
		share /= senders;
	}
	status->grant = via_min(share, XTP_GRANT_MAX) / XTP_GRANT_UNIT;
}

static void write_ranges(const struct via_xtp_circuit *circuit, struct xtp_status *status,
			 uint8_t *to, size_t room)
{
	size_t most = via_min(room / sizeof(struct xtp_range), XTP_RANGES_MAX);

	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		uint64_t start = 0, end = 0;

		via_list_for_each(fragment, &circuit->in[channel].held, struct xtp_fragment, node) {
			struct xtp_range range;

			if (!end || fragment->offset > end) {
				if (status->range_count == most) {
					status->flags |= XTP_STATUS_TRUNCATED;
					return;
				}
				status->range_count++;
				start = fragment->offset;
			}
			end = via_max(end, fragment->offset + fragment->length);
			range = (struct xtp_range){ channel, start, end - start };
			memcpy(to + (status->range_count - 1) * sizeof(range), &range,
			       sizeof(range));
		}
	}
}

size_t xtp_write_status(struct via_xtp_circuit *circuit, uint8_t *to, size_t room)
{
	struct xtp_status status = { .kind = XTP_STATUS,
				     .flags = circuit->status_flags |
					      (circuit->echo_due ? XTP_STATUS_ECHOES : 0),
				     .duplicates = circuit->duplicates,
				     .marks = circuit->marks,
				     .largest = circuit->largest,
				     .echo = circuit->echo };
	size_t held = 0;

	write_grant(circuit->xtp, &status);
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		status.taken[channel] = circuit->in[channel].taken;
		held += circuit->in[channel].memory;
	}
	if (via_unlikely(held))
		write_ranges(circuit, &status, to + sizeof(status), room - sizeof(status));
	memcpy(to, &status, sizeof(status));
	circuit->status_due = circuit->echo_due = circuit->status_stale = false;
	return sizeof(status) + status.range_count * sizeof(struct xtp_range);
}

enum fate { ARRIVED, MISSING, UNREPORTED };

static inline enum fate look_up(const struct report *report, const struct xtp_flight *flight,
				uint64_t taken)
{
	if (flight->offset + flight->length <= taken)
		return ARRIVED;
	for (unsigned i = 0; i < report->range_count; i++) {
		const struct range *range = &report->ranges[i];

		if (range->channel < flight->channel ||
		    (range->channel == flight->channel && range->end <= flight->offset))
			continue;
		return range->channel == flight->channel && range->offset <= flight->offset &&
				       flight->offset + flight->length <= range->end
			       ? ARRIVED
			       : MISSING;
	}
	/*
	 * Another channel's ranges may fill every status. So the oldest data and very old flights
	 * count as missing without being named.
	 */
	if (flight->offset <= taken || report->largest - flight->number > XTP_LATE_FRAMES_MAX)
		return MISSING;
	return report->truncated ? UNREPORTED : MISSING;
}

static void settle(struct via_xtp_circuit *circuit, struct xtp_flight *flight)
{
	assert(circuit->congestion.in_flight >= flight->charge);
	circuit->congestion.in_flight -= flight->charge;
	flight->charge = 0;
}

static bool mark_lost(struct via_xtp_circuit *circuit, struct xtp_flight *flight)
{
	if (!xtp_outflow_lose(&circuit->out[flight->channel],
			      (struct xtp_span){ flight->offset, flight->length }))
		return false;
	settle(circuit, flight);
	return true;
}

void xtp_resend_all(struct via_xtp_circuit *circuit)
{
	for (; circuit->flights.count; via_fifo_pop(&circuit->flights)) {
		struct xtp_flight *flight = via_fifo_at(&circuit->flights, struct xtp_flight, 0);

		if (flight->charge && !mark_lost(circuit, flight))
			break;
	}
	circuit->ask_due = true;
	xtp_make_ready(circuit);
}

/* The sizes that tunnels leave of Ethernet's MTU, then IPv6's smallest, then IPv4's. */
static size_t smaller_frame(size_t size)
{
	return size > 1472 ? 1452 : size > 1372 ? 1372 : size > 1200 ? 1200 : VIA_XTP_FRAME_MIN;
}

/* Probes get through and large frames never do: the path's MTU has shrunk, and no ICMP said so. */
static void count_blackout(struct via_xtp_circuit *circuit, size_t lost_length)
{
	circuit->blackout_length =
		circuit->blackouts ? via_min(circuit->blackout_length, lost_length) : lost_length;
	if (++circuit->blackouts < BLACKOUTS_MAX)
		return;
	circuit->blackouts = 0;
	circuit->frame_size = smaller_frame(circuit->blackout_length);
	circuit->raise_ns = circuit->xtp->now_ns + RAISE_NS;
	circuit->xtp->config.callbacks->route_failing(circuit->peer, "large frames do not arrive");
}

/* Periodic loss can hit every repeat of the oldest data. Sending it twice breaks the pattern. */
static void count_fruitless(struct via_xtp_circuit *circuit, const struct xtp_flight *lost)
{
	if (lost->offset > circuit->out[lost->channel].taken ||
	    ++circuit->fruitless < FRUITLESS_MAX)
		return;
	circuit->fruitless = 0;
	circuit->twice_due = true;
}

/*
 * Whether a missing flight should count as lost. Short frames may overtake a whole queue of bulk,
 * so their arrival does not show that bulk was lost. Until later bulk has arrived, a flight in bulk
 * is therefore lost only if no bulk at all has arrived for the reordering time.
 */
static bool is_overdue(const struct via_xtp_circuit *circuit, const struct report *report,
		       const struct xtp_flight *flight)
{
	uint64_t reorder_ns = circuit->congestion.reorder_ns;

	if (flight->in_bulk && flight->number > circuit->bulk_number)
		return via_max(flight->sent_ns, circuit->bulk_moved_ns) + reorder_ns <
		       report->echoed_ns;
	return report->largest - flight->number > REORDER_FRAMES ||
	       flight->sent_ns + reorder_ns < report->echoed_ns;
}

/* Judges the flights that have not arrived. Returns whether some may have been only overtaken. */
static bool find_losses(struct via_xtp_circuit *circuit, const struct report *report,
			struct xtp_feedback *feedback, size_t *longest_lost)
{
	bool doubtful = false;

	for (uint32_t i = 0; i < circuit->flights.count; i++) {
		struct xtp_flight *flight = via_fifo_at(&circuit->flights, struct xtp_flight, i);
		size_t charge = flight->charge;
		enum fate fate;

		if (flight->number > report->largest)
			break;
		if (!charge)
			continue;
		fate = look_up(report, flight, circuit->out[flight->channel].taken);
		if (fate == MISSING && is_overdue(circuit, report, flight) &&
		    mark_lost(circuit, flight)) {
			count_fruitless(circuit, flight);
			feedback->lost += charge;
			feedback->last_lost_number = flight->number;
			if (flight->frame_length <= circuit->frame_size)
				*longest_lost = via_max(*longest_lost, flight->frame_length);
		} else {
			circuit->unreported += fate == UNREPORTED ? charge : 0;
			doubtful = true;
		}
	}
	return doubtful;
}

/* Returns whether some data is missing that may yet have been only overtaken. */
static bool judge_flights(struct via_xtp_circuit *circuit, const struct report *report,
			  struct xtp_feedback *feedback)
{
	size_t longest_lost = 0, longest_arrived = 0;
	bool doubtful = false;

	circuit->unreported = 0;
	for (uint32_t i = 0; i < circuit->flights.count; i++) {
		struct xtp_flight *flight = via_fifo_at(&circuit->flights, struct xtp_flight, i);

		if (flight->number > report->largest)
			break;
		if (!flight->charge)
			continue;
		if (look_up(report, flight, circuit->out[flight->channel].taken) != ARRIVED) {
			doubtful = true;
			continue;
		}
		if (flight->in_bulk && flight->number > circuit->bulk_number) {
			circuit->bulk_number = flight->number;
			circuit->bulk_moved_ns = circuit->xtp->now_ns;
		}
		feedback->arrived += flight->charge;
		longest_arrived = via_max(longest_arrived, flight->frame_length);
		settle(circuit, flight);
	}
	if (via_unlikely(doubtful))
		doubtful = find_losses(circuit, report, feedback, &longest_lost);
	while (circuit->flights.count &&
	       !via_fifo_at(&circuit->flights, struct xtp_flight, 0)->charge)
		via_fifo_pop(&circuit->flights);
	if (longest_arrived >= circuit->blackout_length)
		circuit->blackouts = 0;
	if (longest_lost > via_max(longest_arrived, VIA_XTP_FRAME_MIN))
		count_blackout(circuit, longest_lost);
	return doubtful;
}

static bool decode(struct via_xtp_circuit *circuit, const struct xtp_status *status,
		   const uint8_t *ranges, struct report *report)
{
	uint64_t now_ns = circuit->xtp->now_ns;
	uint64_t age_ns = (uint64_t)((uint32_t)(now_ns >> XTP_STAMP_SHIFT) - status->echo)
			  << XTP_STAMP_SHIFT;

	report->largest = xtp_widen(status->largest, circuit->next_number);
	report->truncated = status->flags & XTP_STATUS_TRUNCATED;
	report->range_count = status->range_count;
	report->echoed_ns = 0;
	if (status->flags & XTP_STATUS_ECHOES && age_ns < via_min(ECHO_AGE_MAX_NS, now_ns)) {
		report->echoed_ns = now_ns - age_ns;
		xtp_congestion_sample(&circuit->congestion, age_ns);
	}
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		struct xtp_outflow *out = &circuit->out[channel];
		uint64_t taken = xtp_widen(status->taken[channel], out->taken);

		if (taken > out->sent)
			return false;
		if (taken > out->taken) {
			xtp_outflow_release(out, &circuit->xtp->spares, taken);
			circuit->fruitless = 0;
		}
	}
	for (unsigned i = 0; i < report->range_count; i++) {
		struct xtp_range range;
		uint64_t offset;

		memcpy(&range, ranges + i * sizeof(range), sizeof(range));
		if (range.channel >= VIA_CHANNEL_COUNT)
			return false;
		offset = xtp_widen(range.offset, circuit->out[range.channel].taken);
		report->ranges[i] = (struct range){ range.channel, offset, offset + range.length };
	}
	return report->largest < circuit->next_number;
}

/*
 * Whether the peer has read a stopped stream to its end, and yet lacks data that its TCP had
 * acknowledged. That takes something between the hosts that acknowledges TCP in the peer's name.
 */
static VIA_NOINLINE bool is_stranded_for_good(struct via_xtp_circuit *circuit,
					      const struct xtp_status *status,
					      const struct report *report)
{
	const struct xtp_outflow *out = &circuit->out[VIA_CHANNEL_REQUEST];
	struct xtp_flight next = { .offset = out->taken,
				   .length = 1,
				   .channel = VIA_CHANNEL_REQUEST };
	/*
	 * Ranges are listed in order of channel. So even a truncated list has this channel's first
	 * range, provided that it reaches the channel at all.
	 */
	bool listed = !report->truncated ||
		      (report->range_count &&
		       report->ranges[report->range_count - 1].channel >= next.channel);

	if (out->taken >= circuit->stranded_end)
		circuit->stranded_end = 0;
	return circuit->stranded_end && out->first->kind == XTP_EXTENT_TCP_ACKED &&
	       !(status->flags & XTP_STATUS_READING) && listed &&
	       report->largest >= circuit->stranded_number &&
	       look_up(report, &next, out->taken) != ARRIVED;
}

void xtp_read_status(struct via_xtp_circuit *circuit, const struct xtp_status *status,
		     const uint8_t *ranges)
{
	struct xtp_congestion *congestion = &circuit->congestion;
	struct xtp_feedback feedback = { .next_number = circuit->next_number,
					 .frame_size = circuit->frame_size,
					 .background = xtp_is_background(circuit) };
	uint64_t now_ns = circuit->xtp->now_ns;
	struct report report;
	bool doubtful;

	if (!decode(circuit, status, ranges, &report)) {
		xtp_circuit_end(circuit, -EPROTO, "it acknowledged what was never sent");
		return;
	}
	if (via_unlikely(circuit->stranded_end) && is_stranded_for_good(circuit, status, &report)) {
		xtp_circuit_end(circuit, -EIO, "data that TCP had acknowledged did not reach it");
		return;
	}
	if (via_unlikely(status->duplicates != circuit->peer_duplicates)) {
		circuit->peer_duplicates = status->duplicates;
		xtp_congestion_reordered(congestion);
	}
	if (via_unlikely(status->marks != circuit->peer_marks)) {
		circuit->peer_marks = status->marks;
		feedback.marked = true;
		feedback.largest_number = report.largest;
	}
	congestion->senders = via_max(status->senders, 1);
	congestion->grant =
		via_max(status->grant * XTP_GRANT_UNIT, GRANT_FRAMES_MIN * circuit->frame_size);
	doubtful = judge_flights(circuit, &report, &feedback);
	xtp_congestion_update(congestion, &feedback, now_ns);
	if (via_unlikely(circuit->frame_size < circuit->frame_ceiling &&
			 now_ns > circuit->raise_ns))
		circuit->frame_size = circuit->frame_ceiling;

	circuit->probes = 0;
	circuit->silence.elapsed_ns = 0;
	circuit->closed_ns = VIA_NEVER;
	circuit->unanswered = false;
	xtp_reschedule(circuit);
	if (doubtful)
		xtp_schedule(circuit,
			     via_min(circuit->deadline_ns, now_ns + congestion->reorder_ns));
	if (feedback.lost || via_xtp_unsent(circuit) ||
	    circuit->out[VIA_CHANNEL_REPLY].lost.count ||
	    circuit->out[VIA_CHANNEL_REQUEST].lost.count ||
	    circuit->out[VIA_CHANNEL_DATA].lost.count)
		xtp_make_ready(circuit);
	if (via_unlikely(status->flags & XTP_STATUS_DIAL_ME) &&
	    circuit->xtp->config.callbacks->dial_requested)
		circuit->xtp->config.callbacks->dial_requested(circuit->peer);
}
