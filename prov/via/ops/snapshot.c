/* SPDX-License-Identifier: BSD-2-Clause */
/* What a process tells `via stat`: its endpoints, their peers and their queues, in report.c's form.
 */
#include "ops/snapshot.h"

#include <inttypes.h>
#include <sys/socket.h>
#include <unistd.h>
#include <via/job.h>
#include <via/system.h>
#include <via/times.h>

#include "core/helper.h"
#include "ops/age.h"
#include "ops/report.h"
#include "ops/unexpected.h"

/*
 * The attempts to claim a strand sleep 40 ms in all; a call that holds it longer is blocked. Only
 * the first entries of each list are shown, which is enough to diagnose a hang.
 */
enum { CLAIM_ATTEMPTS = 2000, LISTED_MAX = 16 };

static const char *const spaces[] = { "message", "tagged", "collective" };
static struct via_service service = { .fd = -1 };

static void write_age(FILE *out, const char *name, uint64_t since_ns)
{
	uint64_t now_ns = via_now_ns();

	fprintf(out, "\t%s=%" PRIu64, name, (now_ns - via_min(now_ns, since_ns)) / VIA_MILLISECOND);
}

static void write_address(FILE *out, const char *name, const union via_address *address)
{
	char text[VIA_ADDRESS_TEXT_MAX];

	if (address)
		fprintf(out, "\t%s=%s", name, via_address_format(address, text));
}

static const struct via_request *oldest_unmatched(const struct via_peer *peer)
{
	const struct via_table *waiting = &via_ops_peer(peer)->credit.waiting;
	const struct via_request *oldest = NULL;

	for (size_t i = 0; i < waiting->capacity; i++) {
		const struct via_request *send = waiting->entries[i].value;

		if (send &&
		    (!oldest || send->record.message.number < oldest->record.message.number))
			oldest = send;
	}
	return oldest;
}

static void write_operation(FILE *out, const char *name, const struct via_request *request,
			    const char *awaits)
{
	uint64_t kind = request->entry.flags;

	fprintf(out, "\t%s=%s of %zu bytes, waiting for %s", name,
		kind & FI_ATOMIC  ? "atomic"
		: kind & FI_READ  ? "read"
		: kind & FI_WRITE ? "write"
		: kind & FI_RECV  ? "receive"
				  : "send",
		request->entry.len, awaits);
}

static void write_peer(FILE *out, const struct via_peer *peer)
{
	const char *awaits, *reason, *path = peer->path.ops->describe(&peer->path, &reason);
	const struct via_request *first = via_first_under_way(peer, &awaits);
	const struct via_request *unmatched = oldest_unmatched(peer);

	fputs("peer", out);
	write_address(out, "address", &peer->sender->reached);
	fprintf(out,
		"\tcontext=%u\tpath=%s\twhy=%s\tbytes_sent=%" PRIu64 "\tbytes_received=%" PRIu64
		"\tsilent_ms=%" PRIu64 "\tpending=%zu",
		peer->path.context, path, reason, peer->path.bytes_sent, peer->rx.bytes,
		via_peer_silence_ns(peer) / VIA_MILLISECOND, via_stats_pending(peer));
	fprintf(out, "\theld_back=%d", via_ops_peer(peer)->credit.held);
	via_net_report(&peer->path, out);
	if (unmatched || first)
		write_operation(out, "oldest", unmatched ? unmatched : first,
				unmatched ? "a matching receive" : awaits);
	if (first)
		write_age(out, "stalled_ms", via_ops_peer(peer)->ages.still_ns);
	if (first && unmatched)
		write_operation(out, "stalled", first, awaits);
	if (peer->state == VIA_PEER_OPEN)
		write_address(out, "name", &peer->sender->name);
	fputc('\n', out);
	if (!unmatched)
		return;
	fprintf(out, "unmatched\tkind=%s\ttag=0x%" PRIx64 "\tbytes=%zu\tcount=%zu",
		spaces[via_record_space(&unmatched->record)], unmatched->record.message.tag,
		via_message_size(&unmatched->record), via_ops_peer(peer)->credit.waiting.count);
	write_address(out, "name",
		      peer->state == VIA_PEER_OPEN ? &peer->sender->name : &peer->sender->reached);
	write_age(out, "waited_ms", unmatched->since_ns);
	fputc('\n', out);
}

static void write_source(FILE *out, uint64_t source, const char *otherwise)
{
	if (source == VIA_NO_SOURCE)
		fprintf(out, "\tsource=%s", otherwise);
	else
		fprintf(out, "\tsource=%" PRIu64, source);
}

static void write_posted(FILE *out, struct via_ep *ep, const struct via_request *receive,
			 enum via_space space)
{
	uint64_t node = space == VIA_SPACE_INTERNAL ? receive->source : receive->match.source;

	fprintf(out, "\ttag=0x%" PRIx64 "\tignore=0x%" PRIx64, receive->match.tag,
		receive->match.ignore);
	write_source(out, receive->match.source, "any");
	fprintf(out, "\tbytes=%zu", receive->buffer.length);
	if (ep->av && node != VIA_NO_SOURCE)
		write_address(out, "name", via_av_address(ep->av, via_av_index(ep->av, node)));
	if (receive->flags & FI_MULTI_RECV)
		fputs("\tmulti=1", out);
	write_age(out, "waited_ms", receive->since_ns);
}

static void write_unexpected(FILE *out, const struct via_unexpected *message)
{
	struct via_record record = via_unexpected_record(message);

	fprintf(out, "\ttag=0x%" PRIx64, message->envelope.tag);
	write_source(out, message->envelope.source, "unknown");
	fprintf(out, "\tbytes=%zu", via_message_size(&record));
	write_address(out, "name", &message->sender->name);
}

static void write_list(FILE *out, struct via_ep *ep, enum via_space space, bool posted)
{
	struct via_matcher *matcher = &via_ops_ep(ep)->receives->matchers[space];
	struct via_match_list *list = posted ? &matcher->posted : &matcher->unexpected;
	const char *name = posted ? "posted" : "unexpected";
	size_t count = 0;

	for (struct via_list *node = list->entries.next; node != &list->entries;
	     node = node->next) {
		if (++count > LISTED_MAX)
			continue;
		fprintf(out, "%s\tkind=%s", name, spaces[space]);
		if (posted)
			write_posted(out, ep,
				     via_container_of(node, struct via_request, match.node), space);
		else
			write_unexpected(
				out, via_container_of(node, struct via_unexpected, envelope.node));
		fputc('\n', out);
	}
	if (count > LISTED_MAX)
		fprintf(out, "unlisted\tkind=%s\tqueue=%s\tcount=%zu\n", spaces[space], name,
			count - LISTED_MAX);
}

static void write_endpoint(FILE *out, struct via_ep *ep)
{
	via_ages_review(ep, via_now_ns());
	via_report_write(out, ep, false);
	via_for_each_peer(peer, ep)
		write_peer(out, peer);
	for (unsigned space = 0; space < VIA_SPACES; space++) {
		write_list(out, ep, space, true);
		write_list(out, ep, space, false);
	}
}

static void write_strand(FILE *out, struct via_strand *strand)
{
	unsigned attempts = 0;

	while (!via_strand_claim(strand)) {
		if (++attempts == CLAIM_ATTEMPTS) {
			fputs("busy\twhy=a thread stayed inside the provider\n", out);
			return;
		}
		nanosleep(&(struct timespec){ 0, VIA_WAKE_UP_NS }, NULL);
	}
	via_for_each_ep(ep, strand)
		write_endpoint(out, ep);
	via_strand_unclaim(strand);
}

static void serve(struct via_service *unused, int connection)
{
	size_t size = 0, done = 0;
	char *text = NULL;
	FILE *out = open_memstream(&text, &size);

	(void)unused;
	if (!out)
		return;
	if (via_job_rank() >= 0)
		fprintf(out, "job\trank=%ld\n", via_job_rank());
	via_list_for_each(strand, via_helper_strands(), struct via_strand, helper_node)
		write_strand(out, strand);
	fputs("end\n", out);
	fclose(out);
	for (ssize_t sent = 1; text && done < size && sent > 0; done += sent)
		sent = send(connection, text + done, size - done, MSG_NOSIGNAL);
	free(text);
}

void via_snapshot_open(void)
{
	char name[32];

	snprintf(name, sizeof(name), "via/stat/%d", getpid());
	service.serve = serve;
	via_service_open(&service, name);
}

void via_snapshot_close(void)
{
	via_service_close(&service);
}
