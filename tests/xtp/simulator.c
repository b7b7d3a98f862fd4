/* SPDX-License-Identifier: BSD-2-Clause */
/* The simulator. */
#include "xtp/simulator.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdlib.h>

enum { FRAME_SIZE = 1472, WIRE_OVERHEAD = 42, PERIOD = 65521, LENT_MAX = 100000 };

#define PEER_TIMEOUT_NS (20 * VIA_SECOND)
/* Forty probes at their slowest, and half the timeout: an error must not pass for progress. */
#define STANDSTILL_MAX_NS (10 * VIA_SECOND)
#define EPOCH_NS (UINT64_C(1700000000) * VIA_SECOND)

struct packet {
	uint64_t due_ns, serial;
	unsigned from, to;
	bool on_uplink, marked, moderated;
	bool neighbours, dropped; /* it has no bytes, and its arrival stands for TCP's ACK */
	size_t length;
	uint8_t bytes[];
};

static uint8_t noise[PERIOD + LENT_MAX];

uint64_t simulator_random(struct simulator *simulator)
{
	return via_hash(simulator->seed += UINT64_C(0x9e3779b97f4a7c15));
}

static bool chance(struct simulator *simulator, unsigned per_10000)
{
	return per_10000 && simulator_random(simulator) % 10000 < per_10000;
}

static const uint8_t *content(const struct flow *flow, bool sent, unsigned channel, uint64_t offset)
{
	return noise +
	       (via_hash(flow->id * 8 + channel * 2 + (sent == flow->opener)) % PERIOD + offset) %
		       PERIOD;
}

static bool earlier(const struct packet *a, const struct packet *b)
{
	return a->due_ns != b->due_ns ? a->due_ns < b->due_ns : a->serial < b->serial;
}

static struct packet *copy_of(const struct packet *packet)
{
	return memcpy(malloc(sizeof(*packet) + packet->length), packet,
		      sizeof(*packet) + packet->length);
}

static void push(struct simulator *s, struct packet *packet)
{
	size_t at = s->packet_count++;

	if (at == s->packet_capacity)
		s->heap = reallocarray(s->heap, s->packet_capacity = 2 * at + 64, sizeof(*s->heap));
	for (; at && earlier(packet, s->heap[(at - 1) / 2]); at = (at - 1) / 2)
		s->heap[at] = s->heap[(at - 1) / 2];
	s->heap[at] = packet;
}

static struct packet *pop(struct simulator *s)
{
	struct packet *first = s->heap[0], *last = s->heap[--s->packet_count];
	size_t at = 0;

	for (size_t child; (child = 2 * at + 1) < s->packet_count; at = child) {
		child += child + 1 < s->packet_count && earlier(s->heap[child + 1], s->heap[child]);
		if (!earlier(s->heap[child], last))
			break;
		s->heap[at] = s->heap[child];
	}
	s->heap[at] = last;
	return first;
}

static uint64_t time_on_wire(size_t length, uint64_t rate)
{
	return rate ? (length + WIRE_OVERHEAD) * VIA_SECOND / rate : 0;
}

static bool is_lost(struct simulator *s, struct node *to)
{
	if (!to->alternating && chance(s, s->weather.alternation))
		to->alternating = UINT64_C(2) << simulator_random(s) % 20;
	return to->alternating ? --to->alternating % 2 : chance(s, s->weather.loss);
}

/* The switch: each port drops what its queue has no room for. */
static void carry(struct simulator *s, struct packet *packet)
{
	const struct weather *weather = &s->weather;
	struct node *to = &s->nodes[packet->to];
	uint64_t start_ns = via_max(to->port_free_ns, s->now_ns);
	uint64_t rate = to->port_rate ? to->port_rate : weather->bytes_per_second;
	uint64_t queue_bytes = (start_ns - s->now_ns) * rate / VIA_SECOND;

	packet->on_uplink = false;
	packet->marked = weather->marking_bytes && queue_bytes > weather->marking_bytes;
	/* In a perfectly even rhythm, a full queue would always drop the same flow's frames. */
	if (s->neighbour.in_flight)
		queue_bytes += simulator_random(s) % (2 * FRAME_SIZE);
	if (packet->neighbours) {
		packet->dropped = queue_bytes > weather->queue_bytes || is_lost(s, to);
		if (!packet->dropped)
			to->port_free_ns = start_ns + time_on_wire(FRAME_SIZE, rate);
		packet->due_ns = via_max(start_ns, to->port_free_ns) + 2 * weather->delay_ns;
		push(s, packet);
		return;
	}
	if (!s->first_packet)
		s->first_packet = copy_of(packet);
	if (is_lost(s, to) || (weather->mtu && packet->length > weather->mtu) ||
	    queue_bytes > weather->queue_bytes) {
		s->frames_dropped++;
		free(packet);
		return;
	}
	s->frames_queued += to == s->nodes;
	s->queued_ns += to == s->nodes ? start_ns - s->now_ns : 0;
	to->port_free_ns = start_ns + time_on_wire(packet->length, rate);
	packet->due_ns = to->port_free_ns + weather->delay_ns;
	if (chance(s, weather->duplication)) {
		struct packet *twin = copy_of(packet);

		twin->due_ns += simulator_random(s) % (20 * VIA_MILLISECOND);
		push(s, twin);
	}
	if (chance(s, weather->delaying))
		packet->due_ns += simulator_random(s) % weather->jitter_ns;
	if (chance(s, weather->corruption))
		packet->bytes[simulator_random(s) % packet->length] ^= 1 << simulator_random(s) % 8;
	push(s, packet);
}

static void depart(struct node *node, struct packet *packet, bool few)
{
	struct simulator *s = node->simulator;

	packet->serial = s->frames++;
	if (!node->uplink_rate || (few && s->weather.few_first)) {
		carry(s, packet);
		return;
	}
	node->uplink_free_ns = via_max(node->uplink_free_ns, s->now_ns) +
			       time_on_wire(packet->length, node->uplink_rate);
	packet->due_ns = node->uplink_free_ns;
	packet->on_uplink = true;
	push(s, packet);
}

static void transmit(struct node *node, unsigned to, const struct via_batch *batch)
{
	for (const struct via_batch_frame *frame = batch->frames;
	     frame < batch->frames + batch->frame_count; frame++) {
		struct packet *packet = malloc(sizeof(*packet) + frame->length);

		*packet = (struct packet){ .from = node->index, .to = to };
		for (const struct iovec *iov = batch->iov + frame->first_iov;
		     iov < batch->iov + frame->first_iov + frame->iov_count;
		     packet->length += iov++->iov_len)
			via_copy(packet->bytes + packet->length, iov->iov_base, iov->iov_len);
		if (packet->length != frame->length || packet->length > FRAME_SIZE)
			cr_assert_fail("a frame has the wrong length");
		depart(node, packet, batch->frame_count <= VIA_BATCH_FEW);
	}
}

static struct flow *add_flow(struct node *node, unsigned to, uint64_t goal)
{
	struct flow *flow = malloc(sizeof(*flow));

	*flow = (struct flow){ .node = node, .to = to, .goal = goal };
	via_list_append(&node->flows, &flow->node_link);
	return flow;
}

static unsigned node_at(const struct via_origin *origin)
{
	return via_address_port(&origin->address) - 1;
}

/* A real greeting would not name the flow, so the opener is found by its circuit's nonce. */
static void *accept_flow(void *owner, const void *greeting, size_t size,
			 const struct via_origin *origin, struct via_xtp_circuit *circuit)
{
	struct node *node = owner, *from = &node->simulator->nodes[node_at(origin)];
	struct flow *flow = add_flow(node, from->index, node->simulator->answer_goal);

	if (size != 8 || via_load64(greeting) != from->index)
		cr_assert_fail("a greeting was changed");
	flow->circuit = circuit;
	flow->id = circuit->peer_nonce;
	via_xtp_set_frame_size(circuit, FRAME_SIZE);
	via_list_for_each(opener, &from->flows, struct flow, node_link) {
		if (opener->id != flow->id || !opener->opener)
			continue;
		if (opener->life_at_other == node->life)
			cr_assert_fail("a first flight was taken twice");
		if (opener->other)
			opener->other->other = NULL;
		opener->life_at_other = node->life;
		opener->other = flow;
		flow->other = opener;
	}
	return flow;
}

static void answered(void *peer, const void *greeting, size_t size, const struct via_origin *origin)
{
	if (size != 8 || via_load64(greeting) != ((struct flow *)peer)->to ||
	    node_at(origin) != via_load64(greeting))
		cr_assert_fail("the wrong node answered");
}

static size_t deliver(void *peer, enum via_channel channel, const void *bytes, size_t length)
{
	struct flow *flow = peer;

	if (chance(flow->node->simulator, flow->node->simulator->weather.refusal))
		length /= 2;
	if (memcmp(bytes, content(flow, false, channel, flow->received[channel]), length) != 0)
		cr_assert_fail("wrong bytes at offset %llu",
			       (unsigned long long)flow->received[channel]);
	flow->received[channel] += length;
	return length;
}

static void route_failing(void *peer, const char *what)
{
	(void)peer;
	(void)what;
}

static void ended(void *peer, int error, const char *cause)
{
	struct flow *flow = peer;

	flow->cause = cause;
	flow->error = error ? error : -ESHUTDOWN;
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT && flow->other; channel++)
		flow->doubts |= via_xtp_unacknowledged(flow->circuit, channel) &&
				flow->other->received[channel] == flow->written[channel];
}

static void reply(void *owner, const struct via_origin *origin, const struct via_batch *batch)
{
	transmit(owner, node_at(origin), batch);
}

static const struct via_xtp_callbacks callbacks = { .accept = accept_flow,
						    .answered = answered,
						    .deliver = deliver,
						    .route_failing = route_failing,
						    .ended = ended,
						    .reply = reply };

static void boot(struct node *node)
{
	struct simulator *s = node->simulator;

	node->life++;
	node->xtp = via_xtp_create(
		&(struct via_xtp_config){ .callbacks = &callbacks,
					  .owner = node,
					  .greeting = &node->greeting,
					  .greeting_size = sizeof(node->greeting),
					  .secret_size = sizeof(node->greeting),
					  .ticket = node->ticket,
					  .key = &node->key,
					  .seed = { simulator_random(s), simulator_random(s) },
					  .now_ns = s->now_ns,
					  .wall_ns = EPOCH_NS + s->now_ns,
					  .peer_timeout_ns = PEER_TIMEOUT_NS,
					  .receive_budget = s->receive_budget,
					  .max_half_open = 64 });
	s->now_ns += VIA_MICROSECOND;
}

static void halt(struct node *node)
{
	via_xtp_destroy(node->xtp);
	via_list_for_each(flow, &node->flows, struct flow, node_link) {
		if (flow->other)
			flow->other->other = NULL;
		via_list_remove(&flow->node_link);
		free(flow);
	}
}

void simulator_start(struct simulator *s, unsigned node_count, const char *key)
{
	for (size_t i = 0; !noise[0] && i < sizeof(noise); i++)
		noise[sizeof(noise) - 1 - i] = via_hash((sizeof(noise) - 1 - i) % PERIOD + 1) | 1;
	s->now_ns = VIA_SECOND;
	s->receive_budget = s->receive_budget ? s->receive_budget : 200 * VIA_KIB;
	s->node_count = node_count;
	s->nodes = calloc(node_count, sizeof(*s->nodes));
	for (unsigned i = 0; i < node_count; i++) {
		struct node *node = &s->nodes[i];

		*node = (struct node){
			.simulator = s, .greeting = i, .index = i, .key.size = key ? strlen(key) : 0
		};
		/* Every other node is a public server. */
		node->ticket = i % 2 ? via_hash(i) : 0;
		via_copy(node->key.bytes, key, node->key.size);
		via_list_init(&node->flows);
		boot(node);
	}
}

void simulator_stop(struct simulator *s)
{
	for (unsigned i = 0; i < s->node_count; i++)
		halt(&s->nodes[i]);
	while (s->packet_count)
		free(pop(s));
	free(s->first_packet);
	free(s->heap);
	free(s->nodes);
}

void simulator_restart(struct simulator *s, unsigned node)
{
	halt(&s->nodes[node]);
	boot(&s->nodes[node]);
}

static void feed(struct flow *flow, unsigned channel)
{
	struct simulator *s = flow->node->simulator;

	while (flow->written[channel] < flow->goal) {
		uint64_t random = simulator_random(s);
		size_t length = via_min(flow->goal - flow->written[channel],
					1 + (random >> 8) % (random % 4 ? VIA_RESERVE_MAX : 100));
		const uint8_t *bytes = content(flow, true, channel, flow->written[channel]);
		void *room;

		if (random % 3 == 0 && via_xtp_unsent(flow->circuit) < VIA_MIB &&
		    via_xtp_lend(flow->circuit, channel, bytes, length)) {
			flow->written[channel] += length;
			continue;
		}
		room = via_xtp_reserve(flow->circuit, channel, length);
		if (!room)
			return;
		memcpy(room, bytes, length);
		via_xtp_commit(flow->circuit, channel, length);
		flow->written[channel] += length;
	}
}

static void serve_flow(struct flow *flow)
{
	struct simulator *s = flow->node->simulator;
	struct via_xtp_statistics statistics;

	if (!flow->circuit)
		return;
	if (flow->error) {
		via_xtp_close(flow->circuit);
		flow->circuit = NULL;
		return;
	}
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT && !flow->leaving; channel++)
		feed(flow, channel);
	if (flow->leaving && via_xtp_drain(flow->circuit))
		via_xtp_farewell(flow->circuit, s->now_ns);
	if (s->frames % 64 == 0) {
		via_xtp_statistics(flow->circuit, &statistics);
		s->most_memory = via_max(s->most_memory, statistics.memory);
	}
}

/* With `from` below the node count, only the flows with that node can have changed. */
static void serve(struct node *node, unsigned from)
{
	struct simulator *s = node->simulator;
	const struct via_batch *batch;
	void *flow;

	via_xtp_tick(node->xtp, s->now_ns);
	/* The one receiver of a large incast has nothing to send, and many flows to look through.
	 */
	if (s->answer_goal || s->node_count < 100 || node->index)
		via_list_for_each(each, &node->flows, struct flow, node_link)
			if (from >= s->node_count || each->to == from)
				serve_flow(each);
	while ((batch = via_xtp_emit(node->xtp, s->now_ns, &flow)))
		transmit(node, ((struct flow *)flow)->to, batch);
	s->timer_ns = via_min(s->timer_ns, via_xtp_deadline(node->xtp));
}

struct flow *simulator_open(struct simulator *s, unsigned from, unsigned to, uint64_t goal)
{
	struct flow *flow = add_flow(&s->nodes[from], to, goal);

	flow->opener = true;
	flow->circuit = via_xtp_open(s->nodes[from].xtp, flow, 0, s->nodes[to].ticket, FRAME_SIZE,
				     s->now_ns);
	flow->id = flow->circuit->nonce;
	serve(&s->nodes[from], to);
	return flow;
}

void simulator_leave(struct flow *flow)
{
	flow->leaving = true;
	serve(flow->node, flow->to);
}

void simulator_replay_first_packet(struct simulator *s)
{
	struct packet *packet = copy_of(s->first_packet);

	packet->due_ns = s->now_ns;
	push(s, packet);
}

static void feed_neighbour(struct simulator *s)
{
	for (; (double)s->neighbour.in_flight < s->neighbour.window; s->neighbour.in_flight++) {
		struct packet *packet = malloc(sizeof(*packet));

		*packet = (struct packet){ .due_ns = s->now_ns,
					   .serial = s->frames++,
					   .on_uplink = true,
					   .neighbours = true };
		push(s, packet);
	}
}

void simulator_add_neighbour(struct simulator *s)
{
	s->neighbour = (struct neighbour){ .window = 10, .threshold = 1e9 };
	feed_neighbour(s);
}

static void acknowledge_neighbour(struct simulator *s, struct packet *packet)
{
	struct neighbour *tcp = &s->neighbour;

	tcp->in_flight--;
	tcp->delivered_bytes += packet->dropped ? 0 : FRAME_SIZE;
	if (!packet->dropped && !packet->marked) {
		tcp->window += tcp->window < tcp->threshold ? 1 : 1 / tcp->window;
	} else if (packet->serial >= tcp->recovery_serial) {
		tcp->window = tcp->threshold = tcp->window > 4 ? tcp->window / 2 : 2;
		tcp->recovery_serial = s->frames;
	}
	free(packet);
	feed_neighbour(s);
}

/* The frame waits for the node's next interrupt, which puts all such frames in its socket. */
static void moderate(struct simulator *s, struct node *node, struct packet *packet)
{
	if (node->interrupt_ns < s->now_ns) {
		node->interrupt_ns =
			via_max(s->now_ns, node->interrupt_ns + s->weather.moderation_ns);
		node->interrupt_bytes = 0;
	}
	node->interrupt_bytes += packet->length;
	if (s->weather.socket_bytes && node->interrupt_bytes > s->weather.socket_bytes) {
		s->frames_dropped++;
		free(packet);
		return;
	}
	packet->moderated = true;
	packet->due_ns = node->interrupt_ns;
	push(s, packet);
}

static void arrive(struct simulator *s, struct packet *packet)
{
	struct node *node = &s->nodes[packet->to];
	struct via_origin origin = { .address.ipv4 = {
					     AF_INET, htons(packet->from + 1), { 0 }, { 0 } } };

	if (packet->on_uplink) {
		carry(s, packet);
		return;
	}
	if (packet->neighbours) {
		acknowledge_neighbour(s, packet);
		return;
	}
	if (s->weather.moderation_ns && !packet->moderated) {
		moderate(s, node, packet);
		return;
	}
	if (node->paused_until_ns > s->now_ns) {
		packet->due_ns = node->paused_until_ns;
		push(s, packet);
		return;
	}
	via_xtp_receive(node->xtp,
			&(struct via_arrival){ packet->bytes, packet->length, packet->length,
					       &origin, packet->marked },
			s->now_ns);
	serve(node, packet->from);
	free(packet);
}

static void run_timers(struct simulator *s)
{
	s->timer_ns = VIA_NEVER;
	for (struct node *node = s->nodes; node < s->nodes + s->node_count; node++) {
		uint64_t due_ns = via_max(via_xtp_deadline(node->xtp), node->paused_until_ns);

		if (due_ns <= s->now_ns)
			serve(node, s->node_count);
		else
			s->timer_ns = via_min(s->timer_ns, due_ns);
	}
	/* A real poll is not infinitely prompt either. */
	s->timer_ns =
		via_max(s->timer_ns, s->now_ns + 20 * VIA_MICROSECOND + s->weather.timer_slack_ns);
}

void simulator_run(struct simulator *s, uint64_t duration_ns)
{
	uint64_t end_ns = s->now_ns + duration_ns;

	for (s->timer_ns = s->now_ns;;) {
		uint64_t packet_ns = s->packet_count ? s->heap[0]->due_ns : VIA_NEVER;

		s->now_ns = via_max(s->now_ns, via_min(via_min(packet_ns, s->timer_ns), end_ns));
		if (s->now_ns >= end_ns)
			return;
		if (packet_ns <= s->timer_ns)
			arrive(s, pop(s));
		else
			run_timers(s);
	}
}

bool flow_complete(const struct flow *flow)
{
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		if (flow->goal && (!flow->other || flow->other->received[channel] != flow->goal))
			return false;
	return true;
}

static void check_progress(struct flow *flow, uint64_t since_ns)
{
	struct simulator *s = flow->node->simulator;
	uint64_t acknowledged = 0;

	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++)
		acknowledged += flow->circuit->out[channel].taken;
	if (acknowledged != flow->acknowledged)
		flow->moved_ns = s->now_ns;
	flow->acknowledged = acknowledged;
	since_ns =
		via_max(via_max(since_ns, flow->moved_ns),
			via_max(flow->node->paused_until_ns, s->nodes[flow->to].paused_until_ns));
	if (s->now_ns > since_ns + STANDSTILL_MAX_NS)
		cr_assert_fail("seed %llu: a flow stands still after %llu bytes",
			       (unsigned long long)s->first_seed, (unsigned long long)acknowledged);
}

static bool settled(struct simulator *s, uint64_t since_ns)
{
	bool all = true;

	for (struct node *node = s->nodes; node < s->nodes + s->node_count; node++) {
		via_list_for_each(flow, &node->flows, struct flow, node_link) {
			if (flow->error || (xtp_all_acknowledged(flow->circuit) &&
					    flow->written[VIA_CHANNEL_DATA] >= flow->goal))
				continue;
			check_progress(flow, since_ns);
			all = false;
		}
	}
	return all;
}

bool simulator_settle(struct simulator *s, uint64_t limit_ns)
{
	for (uint64_t start_ns = s->now_ns; s->now_ns - start_ns < limit_ns;) {
		simulator_run(s, VIA_MILLISECOND + (s->now_ns - start_ns) / 100);
		if (settled(s, start_ns))
			return true;
	}
	return false;
}
