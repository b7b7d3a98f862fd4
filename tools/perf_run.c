/* SPDX-License-Identifier: BSD-2-Clause */
/* `via perf`: the measurements. One side leads, and tells the other what comes next. */
#include <stdlib.h>
#include <unistd.h>
#include <via/system.h>

#include "perf.h"

enum { WINDOW = 64, SAMPLES_MAX = 1 << 20, POLLS_PER_LOOK = 1 << 12, TAG_DATA = 1, TAG_DONE };

#define WINDOW_BYTES (4 * VIA_MIB)

struct order {
	enum { OPEN, CLOSE, QUIT, ECHO, SINK } kind;
	uint32_t operation;
	uint64_t size, count;
	char provider[PROVIDER_NAME_MAX];
};

static size_t window_for(size_t size)
{
	return via_min(WINDOW, via_max(WINDOW_BYTES / via_max(size, 1), 2));
}

static bool open_both(struct session *session, const struct order *order, int control, bool across)
{
	static const uint64_t caps[] = { FI_TAGGED, FI_RMA, FI_RMA, FI_ATOMIC };
	union via_address address;
	struct card theirs;

	if (across)
		control_local_address(control, &address);
	session_open(session, &(struct session_plan){ order->provider, across ? &address : NULL,
						      caps[order->operation], 0,
						      via_max(2 * order->size, WINDOW_BYTES) });
	control_exchange(control, &session->card, &theirs, sizeof(theirs));
	if (!session->card.error && !theirs.error)
		session_meet(session, &theirs);
	return !session->card.error && !theirs.error;
}

/* Returns how many completions it will give. Each operation in flight has its own buffer. */
static unsigned post(struct session *s, enum operation operation, size_t size, size_t slot,
		     uint64_t tag)
{
	struct fi_rma_iov target = { s->their_card.address + slot * size, size, s->their_card.key };
	char *out = s->out + slot * size, *in = s->in + slot * size;
	struct fi_msg_rma put = {
		&(struct iovec){ out, size }, NULL, 1, s->peer, &target, 1, s, 0
	};

	/* As a program would, it writes to a message before it sends it. */
	*out = (char)s->completed;
	if (operation == OP_SEND && size <= s->info->tx_attr->inject_size) {
		POST(s, fi_tinject(s->ep, out, size, s->peer, tag));
		return 0;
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
	return 1;
}

static unsigned expect(struct session *s, size_t size, size_t slot, uint64_t tag)
{
	POST(s, fi_trecv(s->ep, s->in + slot * size, size, NULL, FI_ADDR_UNSPEC, tag, 0, s));
	return 1;
}

static void obey(struct session *s, const struct order *order)
{
	uint64_t due = s->completed;

	for (uint64_t round = 0; order->operation == OP_SEND && round < order->count; round++) {
		for (size_t i = 0; i < (order->kind == SINK ? window_for(order->size) : 1); i++)
			due += expect(s, order->size, i, TAG_DATA);
		session_await(s, due);
		due += post(s, OP_SEND, order->kind == SINK ? 0 : order->size, 0, TAG_DONE);
	}
	session_await(s, due);
}

void perf_follow(int control, bool across)
{
	struct session session = { 0 };
	bool open = false;
	struct order order;
	size_t largest = 0;

	for (;;) {
		for (unsigned polls = 1;
		     open && (polls % POLLS_PER_LOOK || !control_is_ready(control)); polls++)
			session_poll(&session);
		control_receive(control, &order, sizeof(order));
		order.provider[sizeof(order.provider) - 1] = 0;
		if (order.kind == OPEN)
			largest = via_min(order.size, PERF_SIZE_MAX);
		if (order.kind > SINK || order.operation >= OPERATIONS || order.size > largest ||
		    (order.kind >= ECHO && !open))
			die(EXIT_PROBLEM, "the other side makes no sense");
		if (order.kind == QUIT)
			return;
		if (order.kind == OPEN) {
			open = open_both(&session, &order, control, across);
			continue;
		}
		control_send(control, "", 1);
		if (order.kind != CLOSE) {
			obey(&session, &order);
			continue;
		}
		session_close(&session);
		session = (struct session){ 0 };
		open = false;
	}
}

/* Returns how long the rounds took; `samples` may be NULL. */
static uint64_t run(struct session *s, int control, const struct order *order, uint32_t *samples)
{
	uint64_t due = s->completed, start_ns, before_ns;
	size_t window = order->kind == SINK ? window_for(order->size) : 1;
	char ready;

	control_send(control, order, sizeof(*order));
	while (!control_is_ready(control))
		session_poll(s);
	control_receive(control, &ready, 1);
	start_ns = before_ns = via_now_ns();
	for (uint64_t round = 0; round < order->count; round++) {
		if (order->operation == OP_SEND)
			due += expect(s, order->kind == SINK ? 0 : order->size, 0, TAG_DONE);
		for (size_t i = 0; i < window; i++)
			due += post(s, order->operation, order->size, i, TAG_DATA);
		session_await(s, due);
		if (samples) {
			uint64_t now_ns = via_now_ns();

			samples[round] = via_min(now_ns - before_ns, UINT32_MAX);
			before_ns = now_ns;
		}
	}
	return via_now_ns() - start_ns;
}

/* Warms up, and sets the count that will take about the duration. */
static void calibrate(struct session *s, int control, struct order *order, uint64_t duration_ns)
{
	uint64_t took_ns;

	order->count = 1;
	run(s, control, order, NULL);
	while ((took_ns = run(s, control, order, NULL)) < duration_ns / 8 &&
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

static struct result measure(struct session *s, int control, struct order order,
			     uint64_t duration_ns)
{
	static uint32_t samples[SAMPLES_MAX];
	double unit = order.operation == OP_SEND ? 2000 : 1000;
	struct result result = { .measured = true };
	size_t most;

	if (order.size > s->info->ep_attr->max_msg_size ||
	    (order.operation == OP_ATOMIC &&
	     (fi_fetch_atomicvalid(s->ep, FI_UINT64, FI_SUM, &most) || !order.size ||
	      order.size % 8 || order.size / 8 > most)))
		return (struct result){ 0 };
	order.kind = ECHO;
	calibrate(s, control, &order, duration_ns);
	run(s, control, &order, samples);
	qsort(samples, order.count, sizeof(*samples), compare);
	result.median_us = percentile(samples, order.count, 500) / unit;
	result.p99_us = percentile(samples, order.count, 990) / unit;
	result.p999_us = percentile(samples, order.count, 999) / unit;
	order.kind = SINK;
	calibrate(s, control, &order, duration_ns);
	result.rate = (double)(order.count * window_for(order.size)) * 1e9 /
		      (double)run(s, control, &order, NULL);
	return result;
}

static void sweep_sizes(struct sweep *sweep, size_t provider, enum operation operation, int control,
			bool across)
{
	struct order order = { .kind = OPEN, .operation = operation };
	struct session session;
	char closed, label[24];
	bool open;

	snprintf(order.provider, sizeof(order.provider), "%s", sweep->providers[provider]);
	for (size_t i = 0; i < sweep->size_count; i++)
		order.size = via_max(order.size, sweep->sizes[i]);
	control_send(control, &order, sizeof(order));
	open = open_both(&session, &order, control, across);
	if (!open)
		fprintf(stderr, "via: provider %s offers no %s %s; FI_LOG_LEVEL=info says why\n",
			order.provider, operation_names[operation],
			session.card.error ? "here" : "on the other side");
	for (size_t i = 0; open && i < sweep->size_count; i++) {
		order.size = sweep->sizes[i];
		if (isatty(STDERR_FILENO))
			fprintf(stderr, "\033[K%s %s %s\r", order.provider,
				operation_names[operation], size_label(order.size, label));
		sweep->results[provider][operation][i] =
			measure(&session, control, order, sweep->duration_ns);
	}
	order.kind = CLOSE;
	control_send(control, &order, sizeof(order));
	while (open && !control_is_ready(control))
		session_poll(&session);
	control_receive(control, &closed, 1);
	session_close(&session);
}

void perf_lead(struct sweep *sweep, int control, bool across)
{
	for (enum operation operation = 0; operation < OPERATIONS; operation++)
		for (size_t i = 0; sweep->operations[operation] && i < sweep->provider_count; i++)
			sweep_sizes(sweep, i, operation, control, across);
	if (isatty(STDERR_FILENO))
		fputs("\033[K", stderr);
	control_send(control, &(struct order){ .kind = QUIT }, sizeof(struct order));
}
