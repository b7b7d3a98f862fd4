/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's network side: it joins xtp to the link and the streams, and polls them. */
#include "path/net/net.h"

#include <via/log.h>
#include <via/system.h>

#include "path/kinds.h"
#include "path/net/steering.h"

enum {
	/*
	 * After so many bytes have arrived in one poll, half of a batch, we send our statuses. The
	 * sender of a long transfer thus gets one before its window is used up.
	 */
	ANSWER_BYTES = 32 * 1024,
};

void via_net_fit_frames(struct via_path *path)
{
	via_xtp_set_frame_size(path->circuit, via_route_frame_size(path->route));
}

static void note_error(struct via_path *path, int error)
{
	if (error == -EMSGSIZE) {
		via_net_fit_frames(path);
		return;
	}
	path->send_error = error;
	if (error == -ECONNREFUSED)
		via_steering_refused(path);
}

VIA_INLINE bool send_batch(struct via_paths *paths)
{
	void *pointer;
	const struct via_batch *batch = via_xtp_emit(paths->xtp, paths->now_ns, &pointer);
	struct via_path *path = batch ? pointer : NULL;
	int error;

	if (!batch)
		return false;
	if (via_unlikely(path->tunnel) && !via_steering_send(path, batch))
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
	if (paths->streams && !via_list_empty(&paths->streams->busy)) {
		via_streams_write(paths->streams);
		paths->emit_due = !paths->paused && via_xtp_is_ready(paths->xtp);
	}
}

void via_net_emit(struct via_paths *paths)
{
	paths->emit_due = false;
	send_batches(paths, NULL);
}

bool via_net_emit_full_batches(struct via_path *path)
{
	size_t before = via_xtp_unsent(path->circuit);

	if (before < VIA_BATCH_BYTES)
		return false;
	send_batches(path->paths, path);
	return via_xtp_unsent(path->circuit) < before;
}

/*
 * Whether the peer is behind NAT: its frames come from another address than its name gives. The
 * port is compared only for context 0, since later contexts send from ports that the name does not
 * show.
 */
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
		via_net_count_as_neighbour(path, via_load64((const char *)greeting +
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
	if (via_net_accept(path, origin, circuit)) {
		callbacks->ended(path, -ENOMEM, "there is no memory for it");
		return NULL;
	}
	if (is_translated(greeting, &origin->address))
		via_xtp_set_translated(circuit);
	via_steering_begin(path, origin);
	via_net_fit_frames(path);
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

static void datagram_refused(void *owner, const struct via_origin *origin)
{
	char address[VIA_ADDRESS_TEXT_MAX], text[VIA_REASON_MAX];

	(void)owner;
	snprintf(text, sizeof(text), "peer %s drops our datagrams: " VIA_XTP_NO_TICKET,
		 via_address_format(&origin->address, address));
	via_alert(VIA_XTP_NO_TICKET, text);
}

static void route_failing(void *pointer, const char *what)
{
	struct via_path *path = pointer;
	struct via_xtp_statistics statistics;
	char text[VIA_ADDRESS_TEXT_MAX];

	via_xtp_statistics(path->circuit, &statistics);
	via_info("peer %s: %s; frames are now at most %u bytes",
		 via_address_format(&path->address, text), what, (unsigned)statistics.frame_size);
	via_route_doubt(path->route);
	/*
	 * The peer may be unable to dial a stream to us. A probe tells whether our frames reach it,
	 * and so whether we must dial one.
	 */
	via_net_probe(path);
}

static void ended(void *pointer, int error, const char *cause)
{
	struct via_path *path = pointer;

	path->paths->config.callbacks.ended(path, error, cause);
}

static void reply(void *owner, const struct via_origin *origin, const struct via_batch *batch)
{
	struct via_paths *paths = owner;

	if (origin->link == VIA_LINK_TCP)
		via_stream_send_frames(paths->streams->reading, batch);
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
		via_net_end_burst(paths);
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
	/*
	 * Each idle poll copies one piece of the memory that was lent revocably. A thorough poll
	 * may be the last before a sleep, so it copies all.
	 */
	paths->spare_pieces = thorough ? SIZE_MAX : !events;
	/* Timers run after the arrivals, which may be the very answers that they wait for. */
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
	paths->xtp_callbacks =
		(struct via_xtp_callbacks){ .accept = accept_path,
					    .answered = answered,
					    .locate = locate,
					    .redirected = via_steering_redirected,
					    .elsewhere = via_steering_elsewhere,
					    .moved = via_steering_moved,
					    .challenged = via_steering_challenged,
					    .deliver = config->callbacks.deliver,
					    .place = config->callbacks.place,
					    .placed = config->callbacks.placed,
					    .is_unseen = config->callbacks.is_unseen,
					    .dial_requested = via_steering_dial_requested,
					    .datagram = datagram,
					    .datagram_refused = datagram_refused,
					    .route_failing = route_failing,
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
