/* SPDX-License-Identifier: BSD-2-Clause */
/* Gathers a path's state for its via_choice, and carries out the actions that come back. */
#include "path/net/steering.h"

#include <inttypes.h>
#include <stdlib.h>
#include <via/log.h>
#include <via/system.h>

#include "path/net/net.h"

/* The note by which a side offers a stream for bulk, or accepts it. */
struct bind_note {
	uint8_t bind[VIA_XTP_BIND_SIZE];
	uint8_t further; /* the stream is not the path's first */
	struct via_cards cards;
};

static void step(struct via_path *path);

static void step_is_due(struct via_timer *timer, uint64_t now_ns)
{
	(void)now_ns;
	step(via_container_of(timer, struct via_steering, timer)->path);
}

/*
 * Returns the path's via_steering, which is allocated at first use. Returns NULL if streams are off
 * or memory is short.
 */
static struct via_steering *steering_of(struct via_path *path)
{
	if (!path->steering && path->paths->streams &&
	    (path->steering = malloc(sizeof(*path->steering))))
		*path->steering = (struct via_steering){ .path = path,
							 .timer.expired = step_is_due,
							 .reason = "no bulk has asked for one" };
	return path->steering;
}

void via_steering_schedule(struct via_path *path)
{
	via_timer_hasten(path->paths->config.timers, &path->steering->timer,
			 path->paths->now_ns + 1);
}

static void tell(const struct via_path *path, const char *what, const char *detail)
{
	char peer[VIA_ADDRESS_TEXT_MAX];

	via_info("peer %s: %s%s", via_address_format(&path->address, peer), what, detail);
}

static void fill_slot(struct via_steering *steering, unsigned slot, struct via_stream *stream)
{
	steering->streams[slot] = stream;
	stream->path = steering->path;
}

/*
 * Removes the stream from a slot, and closes it if it is bound for bulk. A stream that is only a
 * tunnel stays open while some path uses it.
 */
static void empty_slot(struct via_steering *steering, unsigned slot)
{
	struct via_stream *stream = steering->streams[slot];

	if (!stream)
		return;
	steering->streams[slot] = NULL;
	stream->path = NULL;
	if (stream->xtp.circuit)
		via_stream_close(stream, 0);
	via_stream_release(stream);
}

void via_steering_hang_up(struct via_path *path)
{
	for (unsigned slot = 0; path->steering && slot < VIA_STREAMS_PER_PATH; slot++)
		empty_slot(path->steering, slot);
}

/*
 * Sends the path's frames through `tunnel` or, if that is NULL, by the route. A tunnel that no path
 * uses for bulk yet also becomes this path's first stream.
 */
static void take_tunnel(struct via_path *path, struct via_stream *tunnel)
{
	struct via_steering *steering = tunnel ? steering_of(path) : NULL;

	if (tunnel) {
		via_stream_hold(tunnel);
		via_tcp_make_vital(&tunnel->socket);
		tunnel->streams->tunnels_needed = true;
		path->hindrances |= VIA_HINDRANCE_NO_UDP;
	}
	if (steering && !tunnel->path && tunnel->state == VIA_STREAM_OPEN &&
	    !via_stream_is_bound(steering->streams[0])) {
		empty_slot(steering, 0);
		via_stream_hold(tunnel);
		fill_slot(steering, 0, tunnel);
	}
	if (path->tunnel)
		via_stream_release(path->tunnel);
	path->tunnel = tunnel;
}

static void reroute(struct via_path *path, struct via_stream *tunnel)
{
	take_tunnel(path, tunnel);
	via_xtp_rerouted(path->circuit);
	path->paths->emit_due = true;
}

void via_steering_forget(struct via_path *path)
{
	via_steering_hang_up(path);
	take_tunnel(path, NULL);
	if (path->steering)
		via_timer_set(path->paths->config.timers, &path->steering->timer, VIA_NEVER);
	free(path->steering);
	path->steering = NULL;
}

static bool is_forced(const struct via_path *path)
{
	return path->paths->config.settings->link == VIA_LINK_TCP;
}

/* The bulk and scavenger lanes promise to keep queues short, and the kernel's TCP fills them. */
static bool suits_stream(const struct via_path *path, enum via_channel channel)
{
	return is_forced(path) || via_xtp_lane(path->circuit, channel) < VIA_LANE_BULK;
}

struct via_stream *via_steering_stream_for(const struct via_path *path, enum via_channel channel)
{
	const struct via_steering *steering = path->steering;

	return steering && via_stream_is_bound(steering->streams[0]) &&
			       !steering->choice.trial.frames && suits_stream(path, channel)
		       ? steering->streams[0]
		       : NULL;
}

static void divert(struct via_path *path, enum via_channel channel)
{
	if (!via_steering_stream_for(path, channel))
		return;
	via_xtp_divert(path->circuit, channel, via_bulk_min(path));
	for (unsigned slot = 0; slot < VIA_STREAMS_PER_PATH; slot++)
		if (path->steering->streams[slot])
			via_stream_wake(path->steering->streams[slot]);
}

static void want_bulk(struct via_path *path, bool by_peer)
{
	if (!steering_of(path))
		return;
	if (!path->steering->choice.wanted && !path->steering->choice.active)
		via_steering_schedule(path);
	path->steering->choice.wanted = true;
	path->steering->choice.wanted_by_peer = by_peer;
}

void via_steering_bulk_written(struct via_path *path, enum via_channel channel)
{
	if (suits_stream(path, channel))
		want_bulk(path, false);
	divert(path, channel);
}

void via_steering_dial_requested(void *path)
{
	want_bulk(path, true);
}

/*
 * Sends our bind, with the list of our further cards. We listen on further cards only if the
 * program did not choose the port, since a server should listen only where it was told to.
 */
static void offer(struct via_path *path, struct via_stream *stream)
{
	const struct via_paths_config *config = &path->paths->config;
	struct via_streams *streams = stream->streams;
	struct bind_note note = { .further = stream != path->steering->streams[0] };

	if (!streams->cards_sought && !via_address_port(&config->bound) &&
	    streams->tcp.listener_count)
		via_cards_open(&streams->cards, &streams->tcp, config->settings,
			       &config->greeting->name);
	streams->cards_sought = true;
	note.cards = streams->cards;
	stream->offered = true;
	via_xtp_write_bind(&stream->xtp, path->circuit, note.bind);
	via_stream_note(stream, VIA_NOTE_BIND, &note, sizeof(note));
}

/* Finds a slot for a caller's stream. If both sides have called, the circuit's opener prevails. */
static bool admit(struct via_steering *steering, struct via_stream *stream, bool further)
{
	const struct via_stream *ours = steering->streams[0];
	unsigned slot = further;

	if (via_tcp_exceeds_share(&stream->streams->tcp, &stream->socket))
		return false;
	if (further) {
		while (slot < VIA_STREAMS_PER_PATH && steering->streams[slot])
			slot++;
	} else if (via_stream_is_bound(ours) ||
		   (ours && ours->offered && ours->state != VIA_STREAM_DIALLING &&
		    via_xtp_is_opener(steering->path->circuit))) {
		return false;
	}
	if (slot == VIA_STREAMS_PER_PATH || (further && !via_stream_is_bound(ours)))
		return false;
	empty_slot(steering, slot);
	via_stream_hold(stream);
	fill_slot(steering, slot, stream);
	return true;
}

/*
 * Refusing a bind closes the stream, except for a tunnel on which we have sent no bind of our own.
 * We then never send one: the peer sends no second bind, so only its side would carry bulk.
 */
static int refuse_bind(struct via_stream *stream)
{
	if (!stream->socket.vital || stream->offered)
		return -EPERM;
	stream->offered = true;
	return 0;
}

int via_steering_take_bind(struct via_stream *stream, const uint8_t *bytes, size_t length)
{
	struct bind_note note;
	struct via_path *path;
	struct via_steering *steering;

	if (length != sizeof(note))
		return -EPROTO;
	memcpy(&note, bytes, length);
	path = via_xtp_read_bind(&stream->xtp, stream->streams->paths->xtp, note.bind);
	steering = path ? steering_of(path) : NULL;
	if (!steering ||
	    (stream->path ? stream->path != path : !admit(steering, stream, note.further)))
		return refuse_bind(stream);
	if (!stream->offered)
		offer(path, stream);
	/*
	 * The pong will show that the peer has bound the stream too. Until then the peer may close
	 * the stream unread, so its TCP's acknowledgements are not trusted.
	 */
	via_stream_note(stream, VIA_NOTE_PING, NULL, 0);
	if (stream->state != VIA_STREAM_OPEN)
		return 0;
	via_xtp_stream_start(&stream->xtp, path->circuit);
	steering->their_cards = note.cards;
	steering->reason = "we closed it";
	steering->moved++;
	path->hindrances &= ~VIA_HINDRANCE_NO_STREAM;
	tell(path, note.further ? "a further stream is open" : "a stream is open", "");
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		divert(path, channel);
	via_steering_schedule(path);
	return 0;
}

static void report_closed(struct via_path *path)
{
	if (path->paths->now_ns < path->patient_ns)
		return;
	via_xtp_port_closed(path->circuit, path->paths->now_ns);
	path->paths->emit_due = true;
}

static void note_failure(struct via_path *path, bool had_answered, int error)
{
	struct via_steering *steering = path->steering;
	const char *reason = error == -EBADMSG || error == -EPROTO ? "its data was damaged"
			     : error == -ECONNREFUSED		   ? "TCP is refused"
			     : error == -EMFILE ? "FI_VIA_MAX_STREAMS or ulimit -n allows no more"
			     : had_answered	? "it was closed or broken"
			     : error == -ETIMEDOUT ? "TCP gets no answer; check any firewall"
						   : "the peer did not take it";

	if (reason != steering->reason)
		tell(path, "no stream, as ", reason);
	steering->reason = reason;
	/*
	 * Report only a stream that never worked. One that did work was most likely closed by a
	 * peer that had finished.
	 */
	if (!steering->moved && steering->choice.active)
		path->hindrances |= VIA_HINDRANCE_NO_STREAM;
}

static void lose_stream(struct via_path *path, bool had_answered, int error)
{
	note_failure(path, had_answered, error);
	if (via_choice_lose_stream(&path->steering->choice, had_answered, error,
				   path->paths->now_ns))
		report_closed(path);
}

/*
 * Removes a closed stream from its slot. If it was the first, as when its card fails, a further
 * stream takes its place, and may later become the tunnel.
 */
void via_steering_stream_closed(struct via_path *path, struct via_stream *stream, bool had_answered,
				int error)
{
	struct via_steering *steering = path->steering;
	bool was_first = stream == steering->streams[0];

	for (unsigned slot = 0; slot < VIA_STREAMS_PER_PATH; slot++) {
		if (steering->streams[slot] == stream) {
			empty_slot(steering, slot);
		} else if (!steering->streams[0] && via_stream_is_bound(steering->streams[slot])) {
			steering->streams[0] = steering->streams[slot];
			steering->streams[slot] = NULL;
		}
	}
	if (was_first && error)
		lose_stream(path, had_answered, error);
	via_steering_schedule(path);
}

/* Card 0 is the main one, and the further ones follow. */
static int dial(struct via_path *path, unsigned slot, unsigned card, uint16_t listener_port)
{
	struct via_streams *streams = path->paths->streams;
	union via_address from, to = *via_route_address(path->route);
	struct via_steering *steering = path->steering;
	struct via_stream *stream;
	int error;

	if (card && !via_cards_meet(&streams->cards, card - 1, &steering->their_cards, &from, &to))
		return -ENETUNREACH;
	error = via_stream_dial(streams, card ? &from : NULL, &to, listener_port,
				!slot && steering->choice.frames != VIA_BY_ROUTE, &stream);
	if (error)
		return error;
	stream->card = card;
	fill_slot(steering, slot, stream);
	return 0;
}

/*
 * Dials the path's first stream, on the next card after each failure. Behind a firewall only the
 * listener's port may be open, but that listener may have closed since. So the rounds over the
 * cards alternate between it and the peer's own port.
 */
static void dial_first(struct via_path *path)
{
	struct via_steering *steering = path->steering;
	unsigned failures = steering->choice.failures,
		 for_bulk = steering->choice.frames == VIA_BY_ROUTE;
	unsigned shared[VIA_CARDS_MAX];
	unsigned cards =
		1 + via_cards_list_shared(&path->paths->streams->cards, &steering->their_cards,
					  path->address.any.sa_family, shared);
	unsigned turn = failures % cards, round = failures / cards;
	int error = dial(path, 0, turn ? 1 + shared[turn - 1] : 0,
			 (round + for_bulk) % 2 ? 0 : steering->listener_port);

	if (error)
		lose_stream(path, false, error);
}

/* Dials until the card has so many streams. The first stream may be on any card. */
static void fill_card(struct via_path *path, unsigned card, unsigned wanted)
{
	struct via_stream **streams = path->steering->streams;
	unsigned count = 0;

	for (unsigned slot = 0; slot < VIA_STREAMS_PER_PATH; slot++)
		count += streams[slot] && streams[slot]->card == card;
	for (unsigned slot = 1; slot < VIA_STREAMS_PER_PATH && count < wanted; slot++) {
		if (streams[slot])
			continue;
		if (dial(path, slot, card, 0))
			return;
		offer(path, streams[slot]);
		count++;
	}
}

/*
 * Dials further streams while bulk flows. Only the side that dialled the first stream does so,
 * since only its connections are known to get through.
 */
static void spread(struct via_path *path)
{
	struct via_steering *steering = path->steering;
	unsigned flows = path->paths->config.settings->flows;

	if (!via_stream_is_bound(steering->streams[0]))
		steering->spread_ns = steering->spreads = 0;
	if (!via_stream_is_bound(steering->streams[0]) || !steering->streams[0]->dialled ||
	    !steering->choice.active || path->paths->now_ns < steering->spread_ns)
		return;
	steering->spread_ns =
		path->paths->now_ns +
		via_backoff_ns(VIA_CALL_MAX_NS, steering->spreads++, 20 * VIA_CALL_MAX_NS);
	for (unsigned card = 0; card <= VIA_CARDS_MAX; card++)
		fill_card(path, card, card ? 1 : flows);
}

static struct via_stream *observed_stream(const struct via_path *path)
{
	return path->tunnel ? path->tunnel : path->steering->streams[0];
}

static struct via_observation observe(const struct via_path *path)
{
	const struct via_xtp_circuit *circuit = path->circuit;
	struct via_xtp_progress progress = via_xtp_progress(circuit);
	const struct via_stream *stream = observed_stream(path);
	struct via_xtp_statistics statistics;
	struct via_tcp_health health;
	struct via_observation seen;

	via_xtp_count_frames(circuit, &statistics);
	seen = (struct via_observation){
		.answered = via_xtp_is_answered(circuit),
		.silence_ns = via_xtp_silence_ns(circuit),
		.frames_sent = statistics.frames_sent,
		.frames_resent = statistics.frames_resent,
		.acknowledged = progress.acknowledged,
		.has_bulk = progress.unacknowledged >= via_bulk_min(path),
		.may_bind = via_xtp_may_bind(circuit),
		.behind_nat = !via_xtp_peer_listens(circuit) ||
			      (via_xtp_is_translated(circuit) && !via_xtp_is_opener(circuit)),
		.tunnelled = path->tunnel,
		.moved = path->steering->moved,
	};
	if (!stream)
		return seen;
	health = via_tcp_health(&stream->socket);
	seen.call = stream->state == VIA_STREAM_DIALLING		? VIA_CALL_DIALLING
		    : stream->state != VIA_STREAM_OPEN || stream->pings ? VIA_CALL_WAITING
									: VIA_CALL_ANSWERED;
	seen.dialled = stream->dialled;
	seen.bound = stream->offered || stream->path != path;
	if (path->steering->choice.frames != VIA_BY_ROUTE)
		seen.overflows = stream->overflows + via_link_overflows(path->paths->link);
	seen.lives = health.answered;
	seen.crowded =
		!stream->offered && via_tcp_exceeds_share(&stream->streams->tcp, &stream->socket);
	seen.resent = is_forced(path) ? 0 : health.resent;
	seen.segment_size = health.segment_size;
	seen.round_trip_ns = health.round_trip_ns;
	return seen;
}

static void act_on_stream(struct via_path *path, struct via_stream *stream, unsigned actions)
{
	if (actions & VIA_BIND)
		offer(path, stream);
	if (actions & VIA_PING)
		via_stream_note(stream, VIA_NOTE_PING, NULL, 0);
	if (actions & VIA_ENTER_TUNNEL)
		reroute(path, stream);
	if (actions & VIA_EXCUSE && !stream->kept_alive)
		via_tcp_keep_alive(&stream->socket);
	stream->kept_alive |= !!(actions & VIA_EXCUSE);
}

static void act(struct via_path *path, unsigned actions)
{
	struct via_steering *steering = path->steering;

	if (actions & VIA_LEAVE_TUNNEL)
		reroute(path, NULL);
	if (actions & VIA_HANG_UP) {
		if (steering->streams[0] && steering->streams[0]->state == VIA_STREAM_DIALLING)
			note_failure(path, false, -ETIMEDOUT);
		else if (steering->choice.trial.frames)
			steering->reason =
				"TCP loses data here, and frames are being measured or are faster";
		via_steering_hang_up(path);
	}
	if (actions & VIA_DIAL)
		dial_first(path);
	if (observed_stream(path))
		act_on_stream(path, observed_stream(path), actions);
	/* The peer answers a long header from an unexpected origin with a challenge. */
	if (actions & VIA_TRY_ROUTE) {
		steering->trying = path->tunnel;
		via_xtp_introduce(path->circuit);
	}
	if (actions & VIA_EXCUSE)
		via_xtp_excuse(path->circuit);
	via_xtp_request_dial(path->circuit, actions & VIA_REQUEST_DIAL);
	if (actions & VIA_REPORT_CLOSED)
		report_closed(path);
	path->paths->emit_due |= actions != 0;
}

/*
 * Runs one step of the path's choice. If the tunnel has closed, frames return to the route, since
 * the peer may have closed it because UDP passes again. If UDP does not, the silence leads to a new
 * tunnel.
 */
static void step(struct via_path *path)
{
	struct via_steering *steering = path->steering;
	struct via_observation seen;
	uint64_t next_ns;
	unsigned actions;

	if (path->state == VIA_PATH_GIVEN_UP)
		return;
	if (path->tunnel && path->tunnel->state != VIA_STREAM_OPEN)
		reroute(path, NULL);
	seen = observe(path);
	actions = via_choice_step(&steering->choice, &seen, path->paths->now_ns, &next_ns);
	via_timer_set(path->paths->config.timers, &steering->timer, next_ns);
	act(path, actions);
	spread(path);
}

static void close_if_stuck(struct via_stream *stream)
{
	if (stream && stream->state < VIA_STREAM_CLOSING && via_tcp_health(&stream->socket).stuck)
		via_stream_close(stream, -ETIMEDOUT);
}

void via_steering_review(struct via_path *path)
{
	struct via_xtp_statistics statistics;

	via_xtp_count_frames(path->circuit, &statistics);
	if (!path->steering &&
	    (!via_choice_is_needed(via_xtp_silence_ns(path->circuit), statistics.frames_resent) ||
	     !steering_of(path)))
		return;
	for (unsigned slot = 0; slot < VIA_STREAMS_PER_PATH; slot++)
		close_if_stuck(path->steering->streams[slot]);
	if (path->tunnel != path->steering->streams[0])
		close_if_stuck(path->tunnel);
	step(path);
}

void via_steering_refused(struct via_path *path)
{
	struct via_observation seen;

	if (!steering_of(path)) {
		report_closed(path);
		return;
	}
	seen = observe(path);
	if (via_choice_refuse(&path->steering->choice, &seen))
		report_closed(path);
	via_steering_schedule(path);
}

static struct via_stream *tunnel_of(const struct via_path *path, const struct via_origin *origin)
{
	return origin->link == VIA_LINK_TCP ? path->paths->streams->reading : NULL;
}

void via_steering_begin(struct via_path *path, const struct via_origin *origin)
{
	if (origin) {
		take_tunnel(path, tunnel_of(path, origin));
	} else if (path->paths->streams && path->paths->streams->tunnels_needed &&
		   steering_of(path)) {
		path->steering->choice.suspicious = true;
		via_steering_schedule(path);
	}
}

bool via_steering_send(struct via_path *path, const struct via_batch *batch)
{
	bool trying = path->steering && path->steering->trying;

	if (path->tunnel->state != VIA_STREAM_OPEN)
		return true;
	via_stream_send_frames(path->tunnel, batch);
	if (trying)
		path->steering->trying = false;
	return trying;
}

bool via_steering_elsewhere(void *pointer, const struct via_origin *origin)
{
	struct via_path *path = pointer;
	const struct via_stream *ours = path->tunnel, *theirs = tunnel_of(path, origin);

	if (!theirs)
		return origin->link == VIA_LINK_UDP &&
		       (ours || via_address_key(&origin->address) !=
					via_address_key(via_route_address(path->route)));
	/* If both sides have called, the tunnel of the one that opened the circuit stays. */
	return theirs != ours && !(ours && ours->dialled && ours->state == VIA_STREAM_OPEN &&
				   via_xtp_is_opener(path->circuit) &&
				   path->paths->now_ns - ours->heard_ns < VIA_CALL_MAX_NS);
}

void via_steering_moved(void *pointer, const struct via_origin *origin)
{
	struct via_path *path = pointer;
	char text[VIA_ADDRESS_TEXT_MAX];

	take_tunnel(path, tunnel_of(path, origin));
	if (path->tunnel)
		return;
	via_route_move(path->route, origin);
	via_net_fit_frames(path);
	tell(path, "it is now at ", via_address_format(via_route_address(path->route), text));
}

void via_steering_challenged(void *pointer, const struct via_origin *origin)
{
	struct via_path *path = pointer;

	if (!path->tunnel || origin->link != VIA_LINK_UDP)
		return;
	reroute(path, NULL);
	path->paths->streams->tunnels_needed = false;
	tell(path, "UDP passes again", "");
}

void via_net_set_listener_port(struct via_path *path, uint16_t listener_port)
{
	if (!path->circuit || !path->paths->streams)
		return;
	via_steering_forget(path);
	if (steering_of(path))
		path->steering->listener_port = listener_port;
	via_steering_begin(path, NULL);
}

void via_steering_redirected(void *pointer, const struct via_origin *origin)
{
	struct via_path *path = pointer;

	via_route_answered(path->route, origin);
	via_net_set_listener_port(path, via_address_port(&path->address));
}

/*
 * Ignores reports of a closed port for VIA_CALL_MAX_NS. The client has that long to learn our port
 * and to reach it, if need be by a tunnel.
 */
void via_net_await_hole_punch(struct via_path *path)
{
	if (path->circuit)
		path->patient_ns = via_now_ns() + VIA_CALL_MAX_NS;
}

void via_net_follow(struct via_path *path, const struct via_path *leader)
{
	if (!path->circuit || !leader->circuit || via_xtp_is_answered(path->circuit) ||
	    (leader->tunnel ? leader->tunnel == path->tunnel
			    : via_route_is_like(path->route, leader->route)))
		return;
	if (via_xtp_is_translated(leader->circuit))
		via_xtp_set_translated(path->circuit);
	via_route_follow(path->route, leader->route);
	via_net_fit_frames(path);
	reroute(path, leader->tunnel);
}

void via_steering_report(const struct via_path *path, FILE *out)
{
	const struct via_steering *steering = path->steering;
	unsigned count = 0;

	if (!steering)
		return;
	for (unsigned slot = 0; slot < VIA_STREAMS_PER_PATH; slot++)
		count += via_stream_is_bound(steering->streams[slot]);
	fprintf(out, "\tstream=%s\tstreams=%u\tstream_bytes=%" PRIu64,
		count		       ? "open"
		: steering->streams[0] ? "opening"
				       : "none",
		count, steering->moved);
	if (!steering->streams[0])
		fprintf(out, "\tstream_reason=%s", steering->reason);
}
