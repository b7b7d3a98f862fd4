/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Reports are lines of tab-separated fields: a kind, then name=value pairs. They are put together
 * only when asked for, so the fast paths pay for nothing but two byte counts.
 */
#include "ops/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <via/system.h>

#include "core/waiting.h"
#include "endpoint/device/hmem.h"
#include "ops/state.h"

static size_t length_of(const struct via_requests *list)
{
	size_t count = 0;

	for (const struct via_request *request = list->first; request; request = request->next)
		count++;
	return count;
}

size_t via_stats_pending(const struct via_peer *peer)
{
	const struct via_ops_peer *ops = via_ops_peer(peer);

	return peer->tx.counts[VIA_CHANNEL_REQUEST] + ops->asked.count + ops->credit.waiting.count +
	       ops->transfers.open + length_of(&ops->transfers.sinks[VIA_TRANSFER_SEND]);
}

static void add_stats(struct fi_via_stats *stats, const struct via_peer *peer)
{
	peer->path.ops->add_stats(&peer->path, stats);
	stats->bytes_sent += peer->path.bytes_sent;
	stats->bytes_received += peer->rx.bytes;
	stats->bytes_copied_once += peer->rx.bytes_placed;
	stats->direct_accesses += via_ops_peer(peer)->direct.accesses;
	if (peer->hmem) {
		stats->bytes_staged += peer->hmem->bytes_staged;
		stats->bytes_device_to_device += peer->hmem->bytes_device_to_device;
	}
}

void via_stats_retire(const struct via_peer *peer)
{
	struct fi_via_stats *totals = &via_ops_ep(peer->ep)->totals;
	uint64_t local = totals->local_peers, remote = totals->remote_peers;

	add_stats(totals, peer);
	peer->path.ops->add_figures(&peer->path, via_ops_ep(peer->ep)->figures);
	if (peer->never_used) {
		totals->local_peers = local;
		totals->remote_peers = remote;
	}
	totals->peers_lost += via_peer_is_lost(peer);
}

void via_stats_count_datagram(struct via_ep *ep, const struct via_record *record)
{
	via_ops_ep(ep)->totals.bytes_received +=
		via_record_size(record->head) + record->head.length;
}

void via_stats_read(struct via_ep *ep, struct fi_via_stats *stats)
{
	*stats = via_ops_ep(ep)->totals;
	stats->local_peers = stats->remote_peers = 0;
	via_for_each_peer(peer, ep) {
		add_stats(stats, peer);
		stats->pending_operations += via_stats_pending(peer);
	}
	for (unsigned space = 0; space < VIA_SPACES; space++)
		via_list_for_each(match, &via_ops_ep(ep)->receives->matchers[space].posted.entries,
				  struct via_match, node)
			stats->posted_receives++;
	stats->unexpected_messages = via_ops_ep(ep)->receives->count;
	stats->unexpected_bytes = via_ops_ep(ep)->receives->data;
	stats->frames_rejected = via_paths_strays(&ep->paths);
}

#define FIELD(out, source, name) fprintf(out, "\t" #name "=%" PRIu64, (uint64_t)(source)->name)

void via_report_write(FILE *out, struct via_ep *ep, bool closing)
{
	char text[VIA_ADDRESS_TEXT_MAX];
	struct fi_via_stats stats;

	via_stats_read(ep, &stats);
	if (closing) {
		stats.local_peers += via_ops_ep(ep)->totals.local_peers;
		stats.remote_peers += via_ops_ep(ep)->totals.remote_peers;
	}
	fprintf(out, "endpoint\taddress=%s\tcontext=%u",
		via_address_format(&ep->greeting.name, text), ep->greeting.context);
	FIELD(out, &stats, local_peers);
	FIELD(out, &stats, remote_peers);
	FIELD(out, &stats, peers_lost);
	FIELD(out, &stats, bytes_sent);
	FIELD(out, &stats, bytes_received);
	FIELD(out, &stats, bytes_copied_once);
	FIELD(out, &stats, frames_sent);
	FIELD(out, &stats, frames_received);
	FIELD(out, &stats, frames_resent);
	FIELD(out, &stats, frames_rejected);
	FIELD(out, &stats, direct_accesses);
	FIELD(out, &stats, posted_receives);
	FIELD(out, &stats, unexpected_messages);
	FIELD(out, &stats, unexpected_bytes);
	FIELD(out, &stats, pending_operations);
	if (ep->attributes.devices) {
		FIELD(out, &stats, bytes_staged);
		FIELD(out, &stats, bytes_device_to_device);
	}
	fputc('\n', out);
}

void via_report_print(struct via_ep *ep)
{
	char line[1024] = "";
	FILE *out = fmemopen(line, sizeof(line) - 1, "w");

	if (!out)
		return;
	via_report_write(out, ep, true);
	fclose(out);
	/* In one write, since all ranks of a job share the stream. */
	fprintf(stderr, "via: %s", line);
}

void via_report_count(struct via_ep *ep, size_t size)
{
	uint64_t *figures = via_ops_ep(ep)->figures;
	unsigned size_class = 0;

	while (size_class + 1 < VIA_SIZE_CLASSES && size > via_size_class_limit(size_class))
		size_class++;
	figures[VIA_FIGURE_MESSAGES + size_class]++;
	figures[VIA_FIGURE_MESSAGE_BYTES + size_class] += size;
}

void via_report_to_launcher(struct via_ep *ep)
{
	const struct via_collector *collector = &ep->domain->settings.report_to;
	const struct fi_via_stats *totals = &via_ops_ep(ep)->totals;
	uint64_t *figures = via_ops_ep(ep)->figures;
	struct via_lap lap;

	if (!collector->count || !via_waiting_is_timed())
		return;
	lap = via_waiting_lap(via_now_ns());
	figures[VIA_FIGURE_ELAPSED_NS] = lap.elapsed_ns;
	figures[VIA_FIGURE_WAITED_NS] = lap.waited_ns;
	figures[VIA_FIGURE_UNSEEN_RANKS] = via_job_has_unseen_ranks();
	figures[VIA_FIGURE_DIRECT_ACCESSES] = totals->direct_accesses;
	figures[VIA_FIGURE_FRAMES_SENT] = totals->frames_sent;
	figures[VIA_FIGURE_FRAMES_RESENT] = totals->frames_resent;
	figures[VIA_FIGURE_PEERS_LOST] = totals->peers_lost;
	if (via_cpu_quota())
		figures[VIA_FIGURE_HINDRANCES] |= VIA_HINDRANCE_QUOTA;
	via_collector_tell(collector, figures);
	memset(figures, 0, VIA_FIGURES * sizeof(*figures));
}
