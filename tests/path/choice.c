/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Two peers, each with a via_choice, on a model of a network in virtual time. They do with the
 * actions what steering.c does. The seed draws the delays, the losses, the moments and who does
 * what.
 */
#include "path/net/choice.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <via/times.h>

enum { SEEDS = 48, CALLS_MAX = 32, TICK_MS = 2, TIMEOUT_MS = 10000 };

/* What becomes of a peer's frames, and of its calls. */
enum udp { UDP_PASSES, UDP_DROPPED, UDP_REJECTED, UDP_POLICED, UDP_LOSSY };
enum tcp { TCP_PASSES, TCP_PROXIED, TCP_DROPPED, TCP_REFUSED };
/* A frame is a set of these. LONG is a long header, by which a new route or tunnel is noticed. */
enum { ASK = 1, STATUS = 2, LONG = 4, CHALLENGE = 8, RESPONSE = 16, DIAL_ME = 32 };

/* One end of a TCP connection. */
struct end {
	struct end *far;
	bool open, dialled, connected, greeted, offered, bound;
	int error; /* that its owner has yet to see */
	unsigned pings;
	uint64_t born_ns, resent;
	struct mail {
		unsigned frame, pings, pongs;
		bool hello, bind;
	} in, out;
};

struct peer {
	struct peer *other;
	enum { RUNS, COMPUTES, STOPPED, DEAD } state;
	enum udp udp;
	enum tcp tcp;
	bool talks, has_bulk, behind_nat, crowded;

	struct via_choice choice;
	struct end ends[CALLS_MAX], *stream, *tunnel;
	unsigned by_udp, unreported;
	bool answered, asking, refused, ended;
	uint64_t silence_ns, excused_ns, closed_ns, step_ns, review_ns, ran_ns;
	uint64_t frames_sent, frames_resent, acknowledged, moved;

	unsigned calls, tunnel_ms, stream_ms; /* in the latest run */
};

/* `opener` opened the circuit. `a` is either one. */
static struct peer peers[2], *const opener = peers, *a, *b;
static uint64_t seed, draws, now_ns;
static bool tcp_loses;

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))

static void fail(const char *condition, int line)
{
	cr_assert_fail("line %d, seed %u, at %u ms: %s", line, (unsigned)seed,
		       (unsigned)(now_ns / VIA_MILLISECOND), condition);
}

static unsigned draw(unsigned count)
{
	return via_hash(++draws) % count;
}

static void send_by_udp(struct peer *peer, unsigned frame)
{
	static const unsigned loss_percent[] = { 0, 100,
						 100, [UDP_POLICED] = 50, [UDP_LOSSY] = 15 };

	peer->refused |= peer->udp == UDP_REJECTED && !draw(8);
	if (draw(100) >= loss_percent[peer->udp])
		peer->other->by_udp |= frame;
	else
		peer->unreported += frame & ASK && !peer->silence_ns;
}

static void send_frame(struct peer *peer, unsigned frame)
{
	peer->frames_sent++;
	if (!peer->tunnel) {
		send_by_udp(peer, frame);
		return;
	}
	peer->tunnel->out.frame |= frame;
	peer->tunnel->resent += tcp_loses && draw(100) < 15;
}

static void close_end(struct end *end)
{
	end->open = false;
	if (end->far && end->far->far == end) {
		end->far->error = -ECONNRESET;
		end->far->far = NULL;
	}
	end->far = NULL;
}

static void hang_up(struct peer *peer)
{
	if (peer->stream && (peer->stream != peer->tunnel || peer->stream->bound))
		close_end(peer->stream);
	peer->stream = NULL;
}

static void take_tunnel(struct peer *peer, struct end *tunnel)
{
	struct end *old = peer->tunnel;

	if (tunnel && tunnel != peer->stream && !(peer->stream && peer->stream->bound)) {
		hang_up(peer);
		peer->stream = tunnel;
	}
	peer->tunnel = tunnel;
	if (old && old != tunnel && old != peer->stream)
		close_end(old);
}

static void reroute(struct peer *peer, struct end *tunnel)
{
	take_tunnel(peer, tunnel);
	peer->closed_ns = VIA_NEVER;
	send_frame(peer, LONG | ASK);
}

/* As via_xtp_port_closed. */
static void report_closed(struct peer *peer)
{
	peer->closed_ns = via_min(peer->closed_ns, peer->silence_ns);
	peer->ended |= !peer->answered || peer->silence_ns - peer->closed_ns >= VIA_SECOND;
}

static void lose_stream(struct peer *peer, bool had_answered, int error)
{
	if (via_choice_lose_stream(&peer->choice, had_answered, error, now_ns))
		report_closed(peer);
}

static struct end *new_end(struct peer *peer)
{
	for (struct end *end = peer->ends; end < peer->ends + CALLS_MAX; end++) {
		if (!end->open && end != peer->tunnel) {
			*end = (struct end){ .open = true, .born_ns = now_ns };
			return end;
		}
	}
	return NULL;
}

static void dial(struct peer *peer)
{
	CHECK(!peer->stream);
	if (peer->crowded && peer->choice.frames == VIA_BY_ROUTE) {
		lose_stream(peer, false, -EMFILE);
		return;
	}
	peer->calls++;
	peer->stream = new_end(peer);
	CHECK(peer->stream);
	peer->stream->dialled = peer->stream->out.hello = true;
}

/* What the kernels, and whatever lies between them, do with a connection in one tick. */
static void carry(struct peer *peer, struct end *end)
{
	bool reaches = peer->other->state != DEAD && !peer->other->behind_nat;

	if (!end->connected && peer->tcp == TCP_REFUSED) {
		end->error = -ECONNREFUSED;
	} else if (!end->connected && peer->tcp != TCP_DROPPED) {
		end->connected = reaches || peer->tcp == TCP_PROXIED;
		end->far = reaches ? new_end(peer->other) : NULL;
		if (end->far) {
			end->far->far = end;
			end->far->connected = true;
		}
	}
	if (!end->far || peer->other->state == DEAD) {
		/* A proxy takes a while to find that nobody is behind it. */
		if (peer->tcp == TCP_PROXIED && !draw(500))
			end->error = -ECONNRESET;
	} else if (draw(2)) {
		struct mail *in = &end->far->in, out = end->out;

		*in = (struct mail){ in->frame | out.frame, in->pings + out.pings,
				     in->pongs + out.pongs, in->hello || out.hello,
				     in->bind || out.bind };
		end->out = (struct mail){ 0 };
	}
}

static void ping(struct end *end)
{
	end->pings++;
	end->out.pings++;
}

static void take_bind(struct peer *peer, struct end *end)
{
	const struct end *ours = peer->stream;

	if (end != ours) {
		if (peer->crowded || (ours && (ours->bound || (ours->offered && ours->connected &&
							       peer == opener)))) {
			/* The hello may have left before the reset. */
			if (end->far && draw(2))
				end->far->greeted = true;
			if (end != peer->tunnel || end->offered)
				close_end(end);
			end->offered = true;
			return;
		}
		hang_up(peer);
		peer->stream = end;
	}
	end->out.bind |= !end->offered;
	end->offered = end->bound = true;
	ping(end);
	peer->moved++;
	peer->step_ns = now_ns;
}

/* `end` is NULL for a frame that came by UDP. */
static void take_frame(struct peer *peer, unsigned frame, struct end *end)
{
	if (frame & LONG && end && !(peer == opener && peer->tunnel && peer->tunnel->dialled))
		take_tunnel(peer, end);
	if (frame & LONG && !end && peer->tunnel)
		send_by_udp(peer, CHALLENGE);
	if (frame & CHALLENGE && peer->tunnel)
		reroute(peer, NULL);
	if (frame & CHALLENGE)
		send_by_udp(peer, RESPONSE);
	if (frame & RESPONSE)
		take_tunnel(peer, NULL);
	if (frame & ASK)
		send_frame(peer, STATUS);
	if (frame & STATUS) {
		peer->answered = true;
		peer->asking = false;
		peer->silence_ns = peer->excused_ns = 0;
		peer->closed_ns = VIA_NEVER;
		peer->frames_resent += peer->unreported;
		peer->unreported = 0;
	}
	if (frame & DIAL_ME) {
		peer->choice.wanted = peer->choice.wanted_by_peer = true;
		peer->step_ns = now_ns;
	}
}

static void read_end(struct peer *peer, struct end *end)
{
	struct mail in = end->in;

	end->in = (struct mail){ 0 };
	end->out.hello |= in.hello && !end->dialled;
	end->greeted |= in.hello;
	end->out.pongs += in.pings;
	end->pings -= in.pongs;
	take_frame(peer, in.frame, end);
	if (in.bind && end->open)
		take_bind(peer, end);
	if (in.pongs && end == peer->stream)
		peer->step_ns = now_ns;
	if (end->error && end == peer->stream) {
		peer->stream = NULL;
		lose_stream(peer, end->greeted, end->error);
		peer->step_ns = now_ns;
	}
	if (end->error ||
	    (end != peer->stream && end != peer->tunnel && now_ns > end->born_ns + VIA_CALL_MAX_NS))
		close_end(end);
}

static struct via_observation look(const struct peer *peer)
{
	const struct end *end = peer->tunnel ? peer->tunnel : peer->stream;
	struct via_observation seen = {
		.answered = peer->answered,
		.silence_ns = peer->silence_ns,
		.frames_sent = peer->frames_sent,
		.frames_resent = peer->frames_resent,
		.acknowledged = peer->acknowledged,
		.has_bulk = peer->has_bulk,
		.may_bind = peer->answered,
		.behind_nat = peer->other->behind_nat,
		.tunnelled = peer->tunnel,
		.moved = peer->moved,
	};

	if (!end)
		return seen;
	seen.call = !end->connected		  ? VIA_CALL_DIALLING
		    : !end->greeted || end->pings ? VIA_CALL_WAITING
						  : VIA_CALL_ANSWERED;
	seen.dialled = end->dialled;
	seen.bound = end->offered || end != peer->stream;
	seen.lives = end->connected && (peer->other->state != DEAD || peer->tcp == TCP_PROXIED);
	seen.crowded = peer->crowded && !end->offered && end != peer->tunnel;
	seen.resent = end->resent;
	seen.segment_size = 1448;
	seen.round_trip_ns = 100 * VIA_MICROSECOND;
	return seen;
}

static void act(struct peer *peer, unsigned actions)
{
	struct end *end;

	if (actions & VIA_LEAVE_TUNNEL)
		reroute(peer, NULL);
	if (actions & VIA_HANG_UP)
		hang_up(peer);
	if (actions & VIA_DIAL)
		dial(peer);
	end = peer->tunnel ? peer->tunnel : peer->stream;
	if (end && actions & VIA_BIND)
		end->offered = end->out.bind = true;
	if (end && actions & VIA_PING)
		ping(end);
	if (end && actions & VIA_ENTER_TUNNEL)
		reroute(peer, end);
	if (actions & VIA_TRY_ROUTE)
		send_by_udp(peer, LONG | ASK);
	if (actions & VIA_EXCUSE)
		peer->excused_ns = peer->silence_ns;
	if (actions & VIA_REQUEST_DIAL)
		send_frame(peer, DIAL_ME);
	if (actions & VIA_REPORT_CLOSED)
		report_closed(peer);
}

static void step(struct peer *peer)
{
	struct via_observation seen;
	unsigned actions;

	if (peer->tunnel && !peer->tunnel->open)
		reroute(peer, NULL);
	seen = look(peer);
	actions = via_choice_step(&peer->choice, &seen, now_ns, &peer->step_ns);
	CHECK(peer->step_ns > now_ns);
	act(peer, actions);
}

static void talk(struct peer *peer)
{
	if (peer->asking)
		peer->silence_ns += via_min(now_ns - peer->ran_ns, VIA_LATENESS_MAX_NS);
	peer->ended |= peer->silence_ns >= peer->excused_ns + TIMEOUT_MS * VIA_MILLISECOND;
	peer->asking |= peer->talks;
	for (unsigned i = 0; i < 4 && peer->asking; i++)
		send_frame(peer, peer->silence_ns > VIA_LATENESS_MAX_NS ? LONG | ASK : ASK);
	if (!peer->has_bulk)
		return;
	if (!peer->choice.wanted && !peer->choice.active)
		peer->step_ns = now_ns;
	peer->choice.wanted = true;
	peer->choice.wanted_by_peer = false;
	peer->acknowledged += VIA_MIB;
	if (peer->stream && peer->stream->bound) {
		peer->stream_ms += TICK_MS;
		peer->moved++;
		peer->other->moved++;
	}
}

static void poll_peer(struct peer *peer)
{
	unsigned frame = peer->by_udp;

	talk(peer);
	peer->by_udp = 0;
	take_frame(peer, frame, NULL);
	for (struct end *end = peer->ends; end < peer->ends + CALLS_MAX; end++)
		if (end->open)
			read_end(peer, end);
	if (peer->refused) {
		struct via_observation seen = look(peer);

		peer->refused = false;
		act(peer, via_choice_refuse(&peer->choice, &seen));
		peer->step_ns = now_ns;
	}
	if (now_ns >= peer->review_ns) {
		peer->review_ns = now_ns + VIA_REVIEW_NS;
		peer->step_ns = now_ns;
	}
	if (now_ns >= peer->step_ns)
		step(peer);
	peer->ran_ns = now_ns;
}

/* Only its helper thread polls for a peer that computes. */
static void tick(struct peer *peer)
{
	if (!peer->ended &&
	    (peer->state == RUNS ||
	     (peer->state == COMPUTES && now_ns >= peer->ran_ns + 2 * VIA_HELPER_TICK_NS)))
		poll_peer(peer);
	for (struct end *end = peer->ends; end < peer->ends + CALLS_MAX && peer->state != DEAD;
	     end++)
		if (end->open && !end->error)
			carry(peer, end);
	peer->tunnel_ms += peer->tunnel ? TICK_MS : 0;
}

static void run(unsigned ms)
{
	for (struct peer *peer = peers; peer < peers + 2; peer++)
		peer->calls = peer->tunnel_ms = peer->stream_ms = 0;
	for (unsigned passed = 0; passed < ms; passed += TICK_MS) {
		now_ns += TICK_MS * VIA_MILLISECOND;
		tick(a);
		tick(b);
	}
}

/* `a` talks, and `b` may. Returns false once the seeds are used up. */
static bool next_world(void)
{
	draws = ++seed << 32;
	now_ns = VIA_SECOND;
	tcp_loses = false;
	for (unsigned i = 0; i < 2; i++)
		peers[i] = (struct peer){ .other = &peers[!i],
					  .answered = true,
					  .closed_ns = VIA_NEVER,
					  .ran_ns = now_ns,
					  .step_ns = VIA_NEVER,
					  .review_ns = now_ns + draw(VIA_REVIEW_NS) };
	a = &peers[draw(2)];
	b = a->other;
	a->talks = true;
	b->talks = draw(2);
	run(draw(500));
	return seed <= SEEDS;
}

static void set_tcp(enum tcp tcp)
{
	a->tcp = b->tcp = tcp;
}

/* In one direction or in both. */
static void spoil_udp(enum udp udp)
{
	unsigned directions = 1 + draw(3);

	a->udp = directions & 1 ? udp : UDP_PASSES;
	b->udp = directions & 2 ? udp : UDP_PASSES;
}

/* Makes it a first contact, of which `b` knows nothing yet. */
static void forget_answers(void)
{
	a->answered = b->talks = b->asking = false;
	a->by_udp = b->by_udp = 0;
}

static bool both_live(void)
{
	return !a->ended && !b->ended;
}

static void check_comes_to_rest(void)
{
	a->udp = b->udp = UDP_PASSES;
	a->has_bulk = b->has_bulk = false;
	run(10000);
	run(4000);
	CHECK(both_live() && !a->calls && !b->calls && !a->tunnel_ms && !b->tunnel_ms);
	for (unsigned i = 0; i < CALLS_MAX; i++)
		CHECK(!a->ends[i].open && !b->ends[i].open);
}

Test(choice, a_pause_leads_to_no_tunnel_and_no_timeout)
{
	while (next_world()) {
		set_tcp(draw(2) ? TCP_PASSES : TCP_PROXIED);
		a->crowded = !draw(3);
		a->has_bulk = draw(2);
		for (unsigned i = 0; i < 6; i++) {
			b->state = draw(2) ? RUNS : COMPUTES;
			run(draw(2) ? 20 + draw(40) : draw(1000));
			CHECK(!a->tunnel_ms && !b->tunnel_ms);
			b->state = STOPPED;
			run(i == 3 ? 2 * TIMEOUT_MS : draw(1000));
			CHECK(both_live() && !a->tunnel_ms);
		}
		b->state = RUNS;
		check_comes_to_rest();
	}
}

Test(choice, where_only_tcp_passes_frames_take_a_tunnel_until_udp_passes_again)
{
	while (next_world()) {
		set_tcp(draw(2) ? TCP_PASSES : TCP_PROXIED);
		spoil_udp(draw(2) ? UDP_DROPPED : UDP_REJECTED);
		a->crowded = !draw(3);
		a->behind_nat = !draw(3) && a->tcp == TCP_PASSES;
		if (a == opener && draw(2))
			forget_answers();
		b->state = draw(2) ? RUNS : COMPUTES;
		run(1200);
		CHECK(both_live() && a->tunnel && b->tunnel);
		run(5000);
		CHECK(a->tunnel_ms == 5000 && !a->calls && a->silence_ns < VIA_RESPONSE_NS);
		check_comes_to_rest();
	}
}

Test(choice, a_firewall_that_comes_back_much_later_is_left_as_soon_as_the_first)
{
	while (next_world() && seed <= SEEDS / 4) {
		a->udp = UDP_DROPPED;
		run(120000);
		a->udp = UDP_PASSES;
		run(200000);
		a->udp = UDP_DROPPED;
		run(2000);
		CHECK(a->tunnel);
		check_comes_to_rest();
	}
}

Test(choice, a_passing_refusal_of_udp_leaves_no_calls_behind)
{
	while (next_world()) {
		set_tcp(draw(4));
		a->udp = UDP_REJECTED;
		run(50 + draw(200));
		check_comes_to_rest();
	}
}

Test(choice, a_policed_route_is_left_and_seldom_tried)
{
	while (next_world() && seed <= SEEDS / 2) {
		a->udp = UDP_POLICED;
		run(1500);
		CHECK(a->tunnel);
		run(120000);
		CHECK(both_live() && a->tunnel_ms > 110000);
	}
}

Test(choice, a_link_that_loses_on_both_protocols_is_not_stuck_in_a_tunnel)
{
	while (next_world() && seed <= SEEDS / 2) {
		a->udp = b->udp = UDP_LOSSY;
		tcp_loses = true;
		run(120000);
		CHECK(both_live() && a->tunnel_ms < 6000 && b->tunnel_ms < 6000);
	}
}

Test(choice, a_dead_host_times_out)
{
	while (next_world()) {
		set_tcp(draw(4));
		a->has_bulk = draw(2);
		a->udp = a->tcp <= TCP_PROXIED && draw(2) ? UDP_DROPPED : UDP_PASSES;
		b->state = a->tcp <= TCP_PROXIED && draw(2) ? STOPPED : RUNS;
		run(2000);
		CHECK(both_live());
		b->state = DEAD;
		run(2 * TIMEOUT_MS);
		CHECK(a->ended);
	}
}

Test(choice, a_first_contact_that_both_protocols_refuse_fails_at_once)
{
	while (next_world()) {
		forget_answers();
		a->udp = UDP_REJECTED;
		a->tcp = TCP_REFUSED;
		b->state = DEAD;
		run(100);
		CHECK(a->ended);
	}
}

Test(choice, bulk_gets_a_stream_from_either_side_of_a_nat_and_an_idle_one_closes)
{
	while (next_world()) {
		opener->behind_nat = draw(4);
		a->udp = draw(2) ? UDP_PASSES : UDP_LOSSY;
		a->has_bulk = true;
		b->has_bulk = !draw(3);
		run(500);
		run(12000);
		CHECK(a->stream_ms == 12000 && !a->calls && !b->calls);
		a->talks = b->talks = false;
		check_comes_to_rest();
	}
}

Test(choice, bulk_gets_a_stream_through_a_firewall_that_lets_only_the_receiver_call)
{
	while (next_world()) {
		a->tcp = draw(2) ? TCP_DROPPED : TCP_REFUSED;
		a->has_bulk = true;
		run(4000);
		run(8000);
		CHECK(a->stream_ms == 8000);
	}
}

Test(choice, a_peer_that_refuses_bulk_still_gets_a_tunnel)
{
	while (next_world()) {
		a->behind_nat = a->has_bulk = b->crowded = true;
		run(draw(3000));
		a->udp = b->udp = UDP_DROPPED;
		run(8000);
		run(8000);
		CHECK(both_live() && a->tunnel_ms == 8000);
	}
}

Test(choice, calls_that_come_to_nothing_are_few)
{
	while (next_world()) {
		set_tcp(draw(4));
		b->crowded = a->tcp <= TCP_PROXIED;
		a->has_bulk = true;
		b->has_bulk = draw(2);
		run(30000);
		CHECK(both_live() && !a->stream_ms && a->calls <= 10 && b->calls <= 10);
		check_comes_to_rest();
	}
}
