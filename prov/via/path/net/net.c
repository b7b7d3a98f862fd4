/* SPDX-License-Identifier: BSD-2-Clause */
/* The network path: a circuit of xtp, whose frames take a route of the link. */
#include <inttypes.h>
#include <via/log.h>
#include <via/system.h>

#include "core/helper.h"
#include "core/request.h"
#include "path/kinds.h"
#include "path/net/stream.h"
#include "path/net/way.h"

enum {
	/* Below this, copying a piece costs less than a block of its own in the stream. */
	SHOWN_MIN = 16 * 1024 + 1,
	PIECE_MAX = 32 * 1024, /* of a copied body: within VIA_RESERVE_MAX */
	/* A lone message and its follower leave at once, for latency; a third shows a burst. */
	BURST_START = 2,
	/*
	 * If the program computes after a burst, the helper must send the burst's end, which takes
	 * as much of the program's core as sending this many messages singly. So in such a program
	 * only longer bursts gather.
	 */
	BURST_START_LATE = 16,
	/*
	 * Each burst that computing follows adds so much to `lateness`, and any other takes 1 off.
	 * So one in eight is enough to count as such a program, and a stray interruption is not.
	 */
	LATE_STEP = 8,
	LATE_ABOVE = 2 * LATE_STEP,
	LATE_MAX = 8 * LATE_STEP,
	/* Reading the clock costs a third of a short post, so a long burst does it only so often.
	 */
	BURST_CHECK = 8,
	/* Short messages gather up to 16 frames, over which a system call is well spread. */
	BURST_BYTES = 24 * 1024,
	/* Half of a batch: the sender of a long run gets its status before its window is spent. */
	ANSWER_BYTES = 32 * 1024,
};

/*
 * Sending a frame takes a few microseconds. A program that spends longer than this between two
 * posts is computing, so gathering would save it little and hold up its peer.
 */
#define BURST_GAP_NS (5 * VIA_MICROSECOND)

/* Linux's NAT and stateful firewalls forget a UDP flow after 30 s. */
#define HEARTBEAT_NS (20 * VIA_SECOND)

static void fit_frames(struct via_path *path)
{
	via_xtp_set_frame_size(path->circuit, via_route_frame_size(path->route));
}

static void count_as_neighbour(struct via_path *path, bool neighbour)
{
	path->paths->neighbour_count += (size_t)neighbour - path->neighbour;
	path->neighbour = neighbour;
}

static void note_error(struct via_path *path, int error)
{
	if (error == -EMSGSIZE) {
		fit_frames(path);
		return;
	}
	path->send_error = error;
	if (error == -ECONNREFUSED)
		via_way_refused(path);
}

VIA_INLINE bool send_batch(struct via_paths *paths)
{
	void *pointer;
	const struct via_batch *batch = via_xtp_emit(paths->xtp, paths->now_ns, &pointer);
	struct via_path *path = batch ? pointer : NULL;
	int error;

	if (!batch)
		return false;
	if (via_unlikely(path->tunnel) && !via_way_send(path, batch))
		return true;
	error = via_route_send(path->route, batch, paths->now_ns);
	if (batch->frame_count > 1)
		paths->now_ns = via_now_ns();
	if (via_unlikely(error)) {
		paths->paused = error == -EAGAIN;
		if (paths->paused)
			return false;
		note_error(path, error);
	}
	return true;
}

/* Sends while there is something to send, or until `filling` has less than a batch left. */
static VIA_NOINLINE void send_batches(struct via_paths *paths, const struct via_path *filling)
{
	paths->now_ns = via_now_ns();
	if (via_likely(!paths->paused))
		while (send_batch(paths) &&
		       (!filling || via_xtp_unsent(filling->circuit) >= VIA_BATCH_BYTES))
			continue;
	/* Frames went first: they are short, and may hold what comes before a stream's data. */
	if (paths->streams)
		via_streams_write(paths->streams);
}

void via_net_emit(struct via_paths *paths)
{
	paths->emit_due = false;
	send_batches(paths, NULL);
}

/* Leaves what would not fill a batch, since more follows. Returns whether any left. */
static bool emit_full_batches(struct via_path *path)
{
	size_t before = via_xtp_unsent(path->circuit);

	if (before < VIA_BATCH_BYTES)
		return false;
	send_batches(path->paths, path);
	return via_xtp_unsent(path->circuit) < before;
}

static void end_burst(struct via_paths *paths, bool late)
{
	if (late)
		paths->lateness = via_min(paths->lateness + LATE_STEP, LATE_MAX);
	else if (paths->lateness)
		paths->lateness--;
	paths->in_burst = false;
}

/* Counts the post. Returns how many came before it with no progress call and no long gap between.
 */
static uint32_t extend_burst(struct via_path *path)
{
	struct via_paths *paths = path->paths;
	uint32_t earlier = path->burst_poll == paths->polls ? path->burst_length : 0;
	uint32_t gaps = earlier <= BURST_START_LATE ? 1 : BURST_CHECK;

	if (earlier >= BURST_START && !(earlier % gaps)) {
		uint64_t now_ns = via_now_ns();

		if (now_ns - paths->posted_ns <= gaps * BURST_GAP_NS) {
			paths->in_burst = true;
		} else {
			if (paths->in_burst)
				end_burst(paths, true);
			earlier = BURST_START - 1;
		}
		paths->posted_ns = now_ns;
	}
	path->burst_poll = paths->polls;
	path->burst_length = earlier + 1;
	return earlier;
}

void via_net_posted(struct via_path *path, uint64_t flags)
{
	struct via_paths *paths = path->paths;
	uint32_t earlier = extend_burst(path);
	uint32_t start = paths->lateness > LATE_ABOVE ? BURST_START_LATE : BURST_START;

	if ((earlier < start && !(flags & FI_MORE)) || !path->circuit || flags & VIA_INSISTENT ||
	    (flags & FI_INJECT && via_xtp_unsent(path->circuit) >= BURST_BYTES)) {
		via_paths_flush(paths);
	} else if ((!paths->polling && emit_full_batches(path)) ||
		   !paths->config.poller->strand->unflushed_ns) {
		via_helper_remind(paths->config.poller->strand);
	} else {
		return;
	}
	/* The time that our own system calls took is no gap. */
	if (earlier)
		paths->posted_ns = via_now_ns();
}

static bool write_whole(struct via_path *path, enum via_channel channel, const void *head,
			size_t head_size, const struct via_buffer *body, size_t length)
{
	char *room = via_xtp_reserve(path->circuit, channel, head_size + length);

	if (!room)
		return false;
	via_copy(room, head, head_size);
	via_buffer_read(body, 0, room + head_size, length);
	via_path_commit(path, channel, head_size + length);
	if (path->paths->streams && length >= via_bulk_min(path))
		via_bulk_written(path, channel);
	return true;
}

static size_t write_some(struct via_path *path, enum via_channel channel, const void *bytes,
			 size_t length, size_t total)
{
	struct via_buffer piece;

	(void)total;
	via_buffer_one(&piece, bytes, via_min(length, PIECE_MAX));
	return write_whole(path, channel, NULL, 0, &piece, piece.length) ? piece.length : 0;
}

static bool lend(struct via_path *path, enum via_channel channel, const void *bytes, size_t length,
		 uint64_t *position)
{
	if (!via_xtp_lend(path->circuit, channel, bytes, length))
		return false;
	path->bytes_sent += length;
	path->paths->emit_due = true;
	*position = via_xtp_position(path->circuit, channel);
	if (path->paths->streams)
		via_bulk_written(path, channel);
	return true;
}

static size_t show(struct via_path *path, enum via_channel channel, const void *bytes,
		   size_t length, size_t total)
{
	struct via_stream *stream = length >= SHOWN_MIN ? via_bulk_stream(path, channel) : NULL;

	if (!stream)
		return write_some(path, channel, bytes, length, total);
	if (!via_xtp_show(&stream->xtp, channel, bytes, length))
		return 0;
	path->bytes_sent += length;
	via_bulk_written(path, channel);
	return length;
}

static bool confirm(struct via_path *path, enum via_channel channel, uint64_t position)
{
	return via_xtp_confirm(path->circuit, channel, position);
}

static bool returned(const struct via_path *path, enum via_channel channel, uint64_t position)
{
	return via_xtp_acknowledged(path->circuit, channel) >= position;
}

static void send_datagram(struct via_path *path, const void *head, size_t head_size,
			  const struct via_buffer *body)
{
	struct iovec iov[1 + VIA_IOV_MAX] = { { (void *)head, head_size } };
	size_t count = 1;

	for (size_t at = 0; at < body->length; at += iov[count++].iov_len)
		iov[count].iov_base = via_buffer_expose(body, at, &iov[count].iov_len);
	via_route_send(
		path->route,
		via_xtp_datagram(path->paths->xtp, via_address_ticket(&path->address), iov, count),
		via_now_ns());
	path->bytes_sent += head_size + body->length;
}

static void set_lanes(struct via_path *path, const enum via_lane lanes[VIA_CHANNEL_COUNT])
{
	via_xtp_set_lanes(path->circuit, lanes);
}

static bool draining(struct via_path *path)
{
	if (via_xtp_drain(path->circuit))
		return false;
	path->paths->emit_due = true;
	return true;
}

static bool unacknowledged(const struct via_path *path, enum via_channel channel)
{
	return via_xtp_unacknowledged(path->circuit, channel);
}

static size_t unsent(const struct via_path *path)
{
	return via_xtp_unsent(path->circuit);
}

static void withhold_lent(struct via_path *path)
{
	via_xtp_withhold_lent(path->circuit);
	via_bulk_forget(path);
}

static bool withheld(const struct via_path *path, enum via_channel channel)
{
	return via_xtp_withheld(path->circuit, channel);
}

static void probe(struct via_path *path)
{
	via_xtp_poke(path->circuit, path->paths->now_ns);
	path->paths->emit_due = true;
}

static uint64_t review(struct via_path *path)
{
	via_way_review(path);
	return via_xtp_is_translated(path->circuit) ? VIA_XTP_NAT_HEARTBEAT_NS : HEARTBEAT_NS;
}

static void near_address(const struct via_path *path, union via_address *name)
{
	via_route_near_address(path->route, name);
}

static bool farewell(struct via_path *path)
{
	bool awaited;

	via_bulk_forget(path);
	awaited = via_xtp_farewell(path->circuit, via_now_ns());
	/* The circuit may be about to close, so this cannot wait for the end of a pause. */
	do {
		path->paths->paused = false;
		via_net_emit(path->paths);
	} while (path->paths->paused);
	return awaited;
}

static void close_path(struct via_path *path)
{
	via_bulk_forget(path);
	via_way_forget(path);
	count_as_neighbour(path, false);
	if (path->circuit)
		via_xtp_close(path->circuit);
	via_route_close(path->route);
	via_list_remove(&path->node);
	path->paths->remote_count--;
	path->circuit = NULL;
	path->route = NULL;
}

static const char *describe(const struct via_path *path, const char **reason)
{
	*reason = path->tunnel ? "UDP gets no answer; check any firewall"
			       : via_route_reason(path->route);
	return path->tunnel ? "tcp" : via_route_kind(path->route);
}

static void add_stats(const struct via_path *path, struct fi_via_stats *stats)
{
	struct via_xtp_statistics xtp = { 0 };

	if (path->circuit)
		via_xtp_statistics(path->circuit, &xtp);
	stats->remote_peers++;
	stats->frames_sent += xtp.frames_sent;
	stats->frames_received += xtp.frames_received;
	stats->frames_resent += xtp.frames_resent;
}

static void add_figures(const struct via_path *path, uint64_t figures[VIA_FIGURES])
{
	figures[VIA_FIGURE_NETWORK_BYTES] += path->bytes_sent;
	figures[VIA_FIGURE_STREAM_BYTES] += via_min(path->bytes_streamed, path->bytes_sent);
	figures[VIA_FIGURE_HINDRANCES] |= path->hindrances;
	if (path->neighbour && via_xtp_is_answered(path->circuit))
		figures[VIA_FIGURE_HINDRANCES] |= VIA_HINDRANCE_NO_SHM;
	if (via_route_lacks_raw(path->route) && path->paths->config.settings->link == VIA_LINK_AUTO)
		figures[VIA_FIGURE_HINDRANCES] |= VIA_HINDRANCE_NO_RAW;
}

static void report(const struct via_path *path, FILE *out)
{
	struct via_xtp_statistics xtp;

	via_xtp_statistics(path->circuit, &xtp);
	fprintf(out,
		"\tframes_sent=%" PRIu64 "\tframes_resent=%" PRIu64 "\tround_trip_ns=%" PRIu64
		"\twindow=%" PRIu64 "\tcredit=%" PRIu64 "\tin_flight=%" PRIu64
		"\tframe_size=%" PRIu64,
		xtp.frames_sent, xtp.frames_resent, xtp.round_trip_ns, xtp.window, xtp.credit,
		xtp.in_flight, xtp.frame_size);
	via_bulk_report(path, out);
}

static const struct via_path_ops circuit_path = {
	.needs_probes = true,
	.dials_cross = true,
	.channels_overtake = true,
	.write_whole = write_whole,
	.write = write_some,
	.show = show,
	.lend = lend,
	.confirm = confirm,
	.returned = returned,
	.send_datagram = send_datagram,
	.set_lanes = set_lanes,
	.draining = draining,
	.undelivered = unacknowledged,
	.unread = unacknowledged,
	.unsent = unsent,
	.withhold_lent = withhold_lent,
	.withheld = withheld,
	.probe = probe,
	.review = review,
	.await_knock = via_way_await_knock,
	.follow = via_way_follow,
	.set_door = via_way_set_door,
	.near_address = near_address,
	.farewell = farewell,
	.close = close_path,
	.describe = describe,
	.add_stats = add_stats,
	.add_figures = add_figures,
	.report = report,
};

static int establish(struct via_path *path)
{
	struct via_paths *paths = path->paths;
	enum via_lane ours = paths->config.greeting->lane;

	if (via_address_is_multicast(&path->address))
		return -EINVAL;
	via_streams_open(paths);
	paths->now_ns = via_now_ns();
	path->circuit =
		via_xtp_open(paths->xtp, path, path->context, via_address_ticket(&path->address),
			     via_route_frame_size(path->route), paths->now_ns);
	if (!path->circuit)
		return -ENOMEM;
	path->ops = &circuit_path;
	set_lanes(path, (enum via_lane[]){ VIA_LANE_NORMAL, ours, ours });
	via_way_begin(path, NULL);
	paths->emit_due = true;
	return 0;
}

static const struct via_path_ops datagram_path = {
	.stateless = true,
	.send_datagram = send_datagram,
	.establish = establish,
	.close = close_path,
	.describe = describe,
	.add_stats = add_stats,
};

static int open_route(struct via_path *path, const struct via_origin *origin)
{
	path->route = via_route_open(path->paths->link, &path->address, origin);
	if (!path->route)
		return -ENOMEM;
	path->ops = &datagram_path;
	path->paths->remote_count++;
	count_as_neighbour(path, true);
	via_list_append(&path->paths->remote, &path->node);
	return 0;
}

int via_net_dial(struct via_path *path, bool reliable)
{
	const struct via_paths_config *config = &path->paths->config;
	int error = path->address.any.sa_family == config->bound.any.sa_family
			    ? open_route(path, NULL)
			    : -EAFNOSUPPORT;

	if (error || (config->datagrams && !reliable && via_path_takes_datagrams(path)))
		return error;
	return establish(path);
}

/* A later context sends from a port of its own, which its name does not tell. */
static bool is_translated(const void *bytes, const union via_address *origin)
{
	struct via_greeting greeting;

	memcpy(&greeting, bytes, sizeof(greeting));
	return !via_address_is_loopback(origin) &&
	       (!via_address_same_host(origin, &greeting.name) ||
		(!greeting.context &&
		 via_address_port(origin) != via_address_port(&greeting.name)));
}

static void greeted(struct via_path *path, const void *greeting, size_t size)
{
	const struct via_paths_config *config = &path->paths->config;

	if (size >= sizeof(struct via_greeting))
		count_as_neighbour(path, via_load64((const char *)greeting +
						    offsetof(struct via_greeting, boot)) ==
						 config->greeting->boot);
	config->callbacks.answered(path, greeting, size);
}

static void *accept_path(void *owner, const void *greeting, size_t size,
			 const struct via_origin *origin, struct via_xtp_circuit *circuit)
{
	struct via_paths *paths = owner;
	const struct via_path_callbacks *callbacks = &paths->config.callbacks;
	struct via_path *path = callbacks->accept(paths, greeting, size, &origin->address,
						  via_xtp_is_proven(circuit));

	if (!path)
		return NULL;
	if (open_route(path, origin)) {
		callbacks->ended(path, -ENOMEM, "there is no memory for it");
		return NULL;
	}
	via_streams_open(paths);
	path->circuit = circuit;
	path->ops = &circuit_path;
	if (is_translated(greeting, &origin->address))
		via_xtp_set_translated(circuit);
	via_way_begin(path, origin);
	fit_frames(path);
	greeted(path, greeting, size);
	return path;
}

static void answered(void *pointer, const void *greeting, size_t size,
		     const struct via_origin *origin)
{
	struct via_path *path = pointer;

	via_route_answered(path->route, origin);
	greeted(path, greeting, size);
}

static uint16_t locate(void *owner, uint32_t context)
{
	struct via_port_map *map = ((struct via_paths *)owner)->config.port_map;

	return map && context < VIA_CONTEXTS_MAX ? map->ports[context] : 0;
}

static void datagram(void *owner, const void *greeting, size_t greeting_size, const void *bytes,
		     size_t length, const struct via_origin *origin)
{
	struct via_paths *paths = owner;

	paths->config.callbacks.datagram(paths, greeting, greeting_size, bytes, length,
					 &origin->address);
}

static void unwelcome(void *owner, const struct via_origin *origin)
{
	char address[VIA_ADDRESS_TEXT_MAX], text[VIA_REASON_MAX];

	(void)owner;
	snprintf(text, sizeof(text), "peer %s drops our datagrams: " VIA_XTP_NO_TICKET,
		 via_address_format(&origin->address, address));
	via_alert(VIA_XTP_NO_TICKET, text);
}

static void troubled(void *pointer, const char *what)
{
	struct via_path *path = pointer;
	struct via_xtp_statistics statistics;
	char text[VIA_ADDRESS_TEXT_MAX];

	via_xtp_statistics(path->circuit, &statistics);
	via_info("peer %s: %s; frames are now at most %u bytes",
		 via_address_format(&path->address, text), what, (unsigned)statistics.frame_size);
	via_route_doubt(path->route);
	/* The peer may be unable to call us, so we find out whether to call it. */
	probe(path);
}

static void ended(void *pointer, int error, const char *cause)
{
	struct via_path *path = pointer;

	if (path->bulk && path->bulk->stream)
		via_stream_close(path->paths->streams, path->bulk->stream, NULL);
	path->paths->config.callbacks.ended(path, error, cause);
}

static void reply(void *owner, const struct via_origin *origin, const struct via_batch *batch)
{
	struct via_paths *paths = owner;

	if (origin->link == VIA_LINK_TCP)
		via_tunnel_send(paths->streams, paths->streams->tunnels.reading, batch);
	else
		via_link_reply(paths->link, origin, batch);
}

void via_net_arrived(void *owner, const struct via_arrival *arrival)
{
	struct via_paths *paths = owner;

	if (paths->arrived_bytes >= ANSWER_BYTES) {
		paths->arrived_bytes = 0;
		via_net_emit(paths);
	}
	paths->arrived_bytes += arrival->length;
	via_xtp_receive(paths->xtp, arrival, paths->now_ns);
	paths->emit_due |= via_xtp_is_ready(paths->xtp);
}

static void refused(void *owner, const union via_address *address, int error)
{
	struct via_paths *paths = owner;

	via_list_for_each(path, &paths->remote, struct via_path, node)
		if (path->circuit &&
		    via_address_key(via_route_address(path->route)) == via_address_key(address))
			note_error(path, error);
}

unsigned via_net_poll(struct via_paths *paths, bool thorough)
{
	unsigned events;

	if (paths->in_burst)
		end_burst(paths, via_now_ns() - paths->posted_ns > BURST_CHECK * BURST_GAP_NS);
	if (paths->emit_due)
		via_net_emit(paths);
	paths->now_ns = via_now_ns();
	paths->arrived_bytes = 0;
	events = via_link_poll(paths->link, paths->now_ns, thorough);
	if (via_unlikely(paths->paused) && !via_link_is_full(paths->link, paths->now_ns)) {
		paths->paused = false;
		paths->emit_due = true;
	}
	if (paths->streams)
		events += via_streams_poll(paths->streams, thorough);
	/* After the arrivals, which may be the very answers that a timer waits for. */
	if (paths->now_ns >= via_xtp_deadline(paths->xtp)) {
		via_xtp_tick(paths->xtp, paths->now_ns);
		paths->emit_due = true;
	}
	return events;
}

int via_net_open(struct via_paths *paths)
{
	static const struct via_link_callbacks link_callbacks = { via_net_arrived, refused };
	const struct via_paths_config *config = &paths->config;
	struct via_link_config link = { .callbacks = &link_callbacks,
					.owner = paths,
					.settings = config->settings,
					.key = config->key,
					.bind = config->bound,
					.host = config->greeting->name,
					.dscp = config->dscp,
					.ecn = !config->datagrams };
	struct via_xtp_config xtp = { .callbacks = &paths->xtp_callbacks,
				      .owner = paths,
				      .context = config->greeting->context,
				      .greeting = config->greeting,
				      .greeting_size = sizeof(*config->greeting),
				      .secret_size =
					      via_round_up(sizeof(config->greeting->name), 8),
				      .ticket = via_address_ticket(&config->greeting->name),
				      .raw_needs_ip = config->settings->link != VIA_LINK_RAW,
				      .key = config->key,
				      .now_ns = via_now_ns(),
				      .wall_ns = via_clock_ns(CLOCK_REALTIME),
				      .peer_timeout_ns = config->settings->peer_timeout_ns,
				      .max_half_open = config->settings->max_half_open };
	char reason[VIA_REASON_MAX];
	int error = via_link_open(&link, &paths->link, reason);

	if (error) {
		via_alert(reason, reason);
		return error;
	}
	paths->xtp_callbacks = (struct via_xtp_callbacks){ .accept = accept_path,
							   .answered = answered,
							   .locate = locate,
							   .redirected = via_way_redirected,
							   .elsewhere = via_way_elsewhere,
							   .moved = via_way_moved,
							   .challenged = via_way_challenged,
							   .deliver = config->callbacks.deliver,
							   .place = config->callbacks.place,
							   .placed = config->callbacks.placed,
							   .datagram = datagram,
							   .unwelcome = unwelcome,
							   .troubled = troubled,
							   .ended = ended,
							   .reply = reply };
	xtp.receive_budget = via_link_capacity(paths->link);
	error = via_random(xtp.seed, sizeof(xtp.seed));
	if (!error && !(paths->xtp = via_xtp_create(&xtp)))
		error = -ENOMEM;
	return error;
}

void via_net_close(struct via_paths *paths)
{
	via_streams_close(paths);
	if (paths->xtp)
		via_xtp_destroy(paths->xtp);
	if (paths->link)
		via_link_close(paths->link);
	paths->xtp = NULL;
	paths->link = NULL;
}
