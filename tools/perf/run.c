/* SPDX-License-Identifier: BSD-2-Clause */
/* `via perf`: the measurements. One side leads, and tells the other what comes next. */
#include <stdlib.h>
#include <unistd.h>
#include <via/system.h>

#include "perf.h"

enum { WINDOW = 64, SAMPLES_MAX = 1 << 20, POLLS_PER_LOOK = 1 << 12, BUSY_POLLS_PER_LOOK = 64 };
enum { TAG_DATA = 1, TAG_DONE, TAG_ALL_SENT };

static size_t window_for(size_t size)
{
	return via_min(WINDOW, via_max(WINDOW_BYTES / via_max(size, 1), 2));
}

/* Each operation in flight has a buffer of its own. Cold ones are each used once in a long while.
 */
static size_t buffer_for(const struct side *side, const struct order *order, size_t slot)
{
	size_t stride = via_max(order->size, 4 * VIA_KIB);

	if (!(order->conditions & COLD))
		return slot * order->size;
	return (side->buffers_used + slot) % (side->buffer_size / stride) * stride;
}

static void post(struct side *side, enum operation operation, size_t size, size_t at, uint64_t tag)
{
	struct session *s = &side->session;
	struct fi_rma_iov target = { s->their_card.address + at, size, s->their_card.key };
	char *out = s->out + at, *in = s->in + at;
	struct fi_msg_rma put = {
		&(struct iovec){ out, size }, NULL, 1, s->peer, &target, 1, s, 0
	};

	/* As a program would, it writes to a message before it sends it. */
	if (side->memory == MEMORY_HOST)
		*out = (char)s->completed;
	else if (side->memory == MEMORY_STAGED)
		stage_out(&side->device, at, size);
	if (operation == OP_SEND && size <= s->info->tx_attr->inject_size) {
		POST(s, fi_tinject(s->ep, out, size, s->peer, tag));
		return;
	}
	if (operation == OP_SEND)
		POST(s, fi_tsend(s->ep, out, size, NULL, s->peer, tag, s));
	else if (operation == OP_PUT)
		POST(s, fi_writemsg(s->ep, &put, FI_DELIVERY_COMPLETE | FI_COMPLETION));
	else if (operation == OP_GET)
		POST(s, fi_read(s->ep, in, size, NULL, s->peer, target.addr, target.key, s));
	else
		POST(s, fi_fetch_atomic(s->ep, out, size / 8, NULL, in, NULL, s->peer, target.addr,
					target.key, FI_UINT64, FI_SUM, s));
	side->due++;
}

static void expect(struct side *side, size_t size, size_t at, uint64_t tag)
{
	struct session *s = &side->session;

	POST(s, fi_trecv(s->ep, s->in + at, size, NULL, FI_ADDR_UNSPEC, tag, 0, s));
	side->due++;
}

/* Each goes to the device as it comes, while later ones still travel. */
static void stage_arrivals(struct side *side, const struct order *order, uint64_t due_before,
			   size_t count, size_t size)
{
	for (size_t i = 0; i < count; i++) {
		session_await(&side->session,
			      due_before + (side->due - due_before) * (i + 1) / count);
		stage_in(&side->device, buffer_for(side, order, i), size);
	}
}

/* One operation, or a window of them. Messages that go one way are answered. */
static void play_round(struct side *side, const struct order *order, bool leads)
{
	bool streams = order->kind == SINK, both = streams && order->conditions & BOTH_WAYS;
	bool sends = order->operation == OP_SEND, answered = sends && !both;
	bool late = answered && order->conditions & UNEXPECTED;
	size_t window = streams ? window_for(order->size) : 1, answer = streams ? 0 : order->size;
	uint64_t due_before;

	if (leads && answered)
		expect(side, answer, buffer_for(side, order, 0), TAG_DONE);
	if (!leads && late) {
		expect(side, 0, 0, TAG_ALL_SENT);
		session_await(&side->session, side->due);
	}
	due_before = side->due;
	for (size_t i = 0; sends && (!leads || both) && i < window; i++)
		expect(side, order->size, buffer_for(side, order, i), TAG_DATA);
	for (size_t i = 0; (leads || both) && i < window; i++)
		post(side, order->operation, order->size, buffer_for(side, order, i), TAG_DATA);
	if (leads && late)
		post(side, OP_SEND, 0, 0, TAG_ALL_SENT);
	if (side->memory == MEMORY_STAGED && (!leads || both))
		stage_arrivals(side, order, due_before, window, order->size);
	session_await(&side->session, side->due);
	if (side->memory == MEMORY_STAGED && leads && answered)
		stage_in(&side->device, buffer_for(side, order, 0), answer);
	if (!leads && answered)
		post(side, OP_SEND, answer, buffer_for(side, order, 0), TAG_DONE);
	side->buffers_used += window;
}

static void obey(struct side *side, const struct order *order)
{
	side->due = side->session.completed;
	for (uint64_t round = 0; round < order->count; round++)
		play_round(side, order, false);
	session_await(&side->session, side->due);
}

void perf_follow(int control, bool across)
{
	static struct side side;
	bool open = false;
	struct order order;
	size_t largest = 0;

	for (;;) {
		unsigned look = side.session.compute_ns ? BUSY_POLLS_PER_LOOK : POLLS_PER_LOOK;

		for (unsigned polls = 1; open && (polls & (look - 1) || !control_is_ready(control));
		     polls++)
			session_poll(&side.session);
		control_receive(control, &order, sizeof(order));
		order.provider[sizeof(order.provider) - 1] = 0;
		if (order.kind == OPEN)
			largest = via_min(order.size, PERF_SIZE_MAX);
		if (order.kind > SINK || order.operation >= OPERATIONS || order.size > largest ||
		    order.memory >= MEMORIES || (order.kind >= ECHO && !open))
			die(EXIT_PROBLEM, "the other side makes no sense");
		if (order.kind == QUIT)
			return;
		if (order.kind == OPEN) {
			open = side_open(&side, &order, control, across, false);
			continue;
		}
		control_send(control, "", 1);
		if (order.kind != CLOSE) {
			obey(&side, &order);
			continue;
		}
		side_close(&side);
		open = false;
	}
}

/* Returns how long the rounds took; `samples` may be NULL. */
static uint64_t run(struct side *side, int control, const struct order *order, uint32_t *samples)
{
	uint64_t start_ns, before_ns;
	char ready;

	side->due = side->session.completed;
	control_send(control, order, sizeof(*order));
	while (!control_is_ready(control))
		session_poll(&side->session);
	control_receive(control, &ready, 1);
	start_ns = before_ns = via_now_ns();
	for (uint64_t round = 0; round < order->count; round++) {
		play_round(side, order, true);
		if (samples) {
			uint64_t now_ns = via_now_ns();

			samples[round] = via_min(now_ns - before_ns, UINT32_MAX);
			before_ns = now_ns;
		}
	}
	return via_now_ns() - start_ns;
}

/* One stall, as while the other side starts, must not pass for the operation's pace. */
static uint64_t best_of_two(struct side *side, int control, const struct order *order)
{
	uint64_t first_ns = run(side, control, order, NULL);
	uint64_t second_ns = run(side, control, order, NULL);

	return via_min(first_ns, second_ns);
}

/* Warms up, and sets the count that will take about the duration. */
static void calibrate(struct side *side, int control, struct order *order, uint64_t duration_ns)
{
	uint64_t took_ns;

	order->count = 1;
	run(side, control, order, NULL);
	while ((took_ns = best_of_two(side, control, order)) < duration_ns / 8 &&
	       order->count < SAMPLES_MAX)
		order->count *= 4;
	order->count =
		via_min(via_max(order->count * duration_ns / via_max(took_ns, 1), 3), SAMPLES_MAX);
}

static int compare(const void *a, const void *b)
{
	return (*(const uint32_t *)a > *(const uint32_t *)b) -
	       (*(const uint32_t *)a < *(const uint32_t *)b);
}

static uint32_t percentile(const uint32_t *sorted, size_t count, unsigned thousandths)
{
	return sorted[count * thousandths / 1000];
}

static struct result measure(struct side *side, int control, struct order order,
			     uint64_t duration_ns)
{
	static uint32_t samples[SAMPLES_MAX];
	struct session *s = &side->session;
	double unit = order.operation == OP_SEND ? 2000 : 1000;
	struct result result = { .measured = true };
	size_t most;

	if (order.size > s->info->ep_attr->max_msg_size ||
	    (order.operation == OP_ATOMIC &&
	     (fi_fetch_atomicvalid(s->ep, FI_UINT64, FI_SUM, &most) || !order.size ||
	      order.size % 8 || order.size / 8 > most)))
		return (struct result){ 0 };
	order.kind = ECHO;
	calibrate(side, control, &order, duration_ns);
	run(side, control, &order, samples);
	qsort(samples, order.count, sizeof(*samples), compare);
	result.median_us = percentile(samples, order.count, 500) / unit;
	result.p99_us = percentile(samples, order.count, 990) / unit;
	result.p999_us = percentile(samples, order.count, 999) / unit;
	order.kind = SINK;
	calibrate(side, control, &order, duration_ns);
	result.rate = (double)(order.count * window_for(order.size)) * 1e9 /
		      (double)run(side, control, &order, NULL);
	return result;
}

static void sweep_sizes(struct sweep *sweep, struct order order, int control, bool across,
			struct result *results)
{
	const char *operation = operation_names[order.operation];
	static struct side side;
	char closed, label[24];
	bool open;

	/* The target of a one-sided operation would not know when to copy. */
	if (order.memory == MEMORY_STAGED && order.operation != OP_SEND) {
		memset(results, 0, sweep->size_count * sizeof(*results));
		return;
	}
	for (size_t i = 0; i < sweep->size_count; i++)
		order.size = via_max(order.size, sweep->sizes[i]);
	control_send(control, &order, sizeof(order));
	open = side_open(&side, &order, control, across, true);
	sweep->emulated |= side.emulated;
	if (!open)
		fprintf(stderr, "via: provider %s offers no %s%s %s; FI_LOG_LEVEL=info says why\n",
			order.provider, operation,
			side.session.out == side.device.out ? " on device memory" : "",
			side.session.card.error ? "here" : "on the other side");
	for (size_t i = 0; i < sweep->size_count; i++) {
		order.size = sweep->sizes[i];
		if (open && isatty(STDERR_FILENO))
			fprintf(stderr, "\033[K%s %s %s\r", order.provider, operation,
				size_label(order.size, label));
		results[i] = open ? measure(&side, control, order, sweep->duration_ns)
				  : (struct result){ 0 };
	}
	order.kind = CLOSE;
	control_send(control, &order, sizeof(order));
	while (open && !control_is_ready(control))
		session_poll(&side.session);
	control_receive(control, &closed, 1);
	side_close(&side);
}

static int compare_figures(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static struct result median_of(struct result (*rounds)[SIZES_MAX], size_t count, size_t size)
{
	double figures[4][ROUNDS_MAX];

	for (size_t i = 0; i < count; i++) {
		figures[0][i] = rounds[i][size].median_us;
		figures[1][i] = rounds[i][size].p99_us;
		figures[2][i] = rounds[i][size].p999_us;
		figures[3][i] = rounds[i][size].rate;
	}
	for (size_t i = 0; i < via_count_of(figures); i++)
		qsort(figures[i], count, sizeof(double), compare_figures);
	return (struct result){ rounds[0][size].measured, figures[0][count / 2],
				figures[1][count / 2], figures[2][count / 2],
				figures[3][count / 2] };
}

/* The providers take turns, so that a machine's slow spells fall on all alike. */
static void sweep_providers(struct sweep *sweep, enum operation operation, int control, bool across)
{
	static struct result results[PROVIDERS_MAX][ROUNDS_MAX][SIZES_MAX];
	struct order order = { OPEN, operation, .conditions = sweep->conditions };

	for (unsigned round = 0; round < sweep->rounds; round++) {
		for (size_t i = 0; i < sweep->provider_count; i++) {
			snprintf(order.provider, sizeof(order.provider), "%s", sweep->providers[i]);
			order.memory = sweep->memories[i];
			sweep_sizes(sweep, order, control, across, results[i][round]);
		}
	}
	for (size_t i = 0; i < sweep->provider_count; i++)
		for (size_t size = 0; size < sweep->size_count; size++)
			sweep->results[i][operation][size] =
				median_of(results[i], sweep->rounds, size);
}

void perf_lead(struct sweep *sweep, int control, bool across)
{
	for (enum operation operation = 0; operation < OPERATIONS; operation++)
		if (sweep->operations[operation])
			sweep_providers(sweep, operation, control, across);
	if (isatty(STDERR_FILENO))
		fputs("\033[K", stderr);
	control_send(control, &(struct order){ .kind = QUIT }, sizeof(struct order));
}
