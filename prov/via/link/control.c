/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Control frames, by which a route comes to use the carrier. It asks over UDP for the peer's
 * hardware address, sends a full-sized probe there, and waits to hear that it passed. A link that
 * is alone floods the probe instead. The peer keeps no state, and there is no timer: the route
 * tries again as it sends.
 */
#include "route.h"

#include <errno.h>
#include <via/hmac.h>
#include <via/libcrypto.h>
#include <via/timer.h>

enum control_type { ASK, TELL, DECLINE, PROBE, PASSED };
/* Bounds the padding. InfiniBand's MTU is no larger. */
enum { PROBE_MAX = 4096 };

/* The wait for an answer doubles up to here, where asking in vain costs next to nothing. */
#define PATIENCE_MAX_NS (4 * VIA_SECOND)

struct control {
	uint64_t magic, token;
	uint8_t type; /* enum control_type */
	uint8_t kind; /* enum via_link_kind */
	uint8_t hardware[VIA_HARDWARE_SIZE];
	uint8_t reserved;
	uint16_t frame_size;
	uint8_t tag[16]; /* of all the above, under a job key */
};

_Static_assert(sizeof(struct control) == VIA_CONTROL_SIZE, "a control frame has no padding");

/* False without a job key, or if the hash fails. */
static bool make_tag(const struct via_link *link, const struct control *control, uint8_t tag[32])
{
	return link->key && via_hmac(link->key->bytes, link->key->size, control,
				     offsetof(struct control, tag), tag);
}

static bool is_authentic(const struct via_link *link, const struct control *control)
{
	uint8_t tag[32];

	return !link->key ||
	       (make_tag(link, control, tag) &&
		!via_libcrypto.CRYPTO_memcmp(tag, control->tag, sizeof(control->tag)));
}

static void wrap(const struct via_link *link, struct via_batch *batch, struct control *control,
		 size_t length)
{
	static const uint8_t padding[PROBE_MAX];
	uint8_t tag[32];

	memcpy(control->tag, make_tag(link, control, tag) ? tag : padding, sizeof(control->tag));
	batch->lane = VIA_LANE_NORMAL;
	batch->frame_count = 1;
	batch->frames[0] = (struct via_batch_frame){ .iov_count = 2, .length = length };
	batch->iov[0] = (struct iovec){ control, sizeof(*control) };
	batch->iov[1] = (struct iovec){ (void *)padding, length - sizeof(*control) };
}

static void send_control(struct via_route *route, enum control_type type, size_t length)
{
	struct via_link *link = route->link;
	struct control control = { VIA_CONTROL_MAGIC, route->token, .type = type,
				   .kind = link->ops->kind };
	struct via_address_handle handle = route->handle;
	struct via_batch *batch = &link->control_batch;

	wrap(link, batch, &control, via_min(via_max(length, sizeof(control)), PROBE_MAX));
	if (link->alone)
		link->ops->flood(&handle, &route->address);
	if (type == PROBE)
		link->ops->send(link->carrier, &handle, batch);
	else
		via_udp_send(&link->udp, &route->address, batch, &route->udp);
}

void via_route_seek(struct via_route *route, uint64_t now_ns)
{
	struct via_link *link = route->link;

	if (route->warm_up) {
		route->warm_up--;
		return;
	}
	if (now_ns < route->seek_ns)
		return;
	if (via_link_open_carrier(link)) {
		via_route_settle(route, VIA_ROUTE_PLAIN, link->reason);
		return;
	}
	/*
	 * A carrier that keeps failing is tried ever more rarely. If it had worked for long, it is
	 * tried again at once.
	 */
	if (now_ns - route->seek_ns > PATIENCE_MAX_NS)
		route->attempts = 0;
	route->seek_ns =
		now_ns + via_backoff_ns(VIA_LAN_ANSWER_NS, route->attempts++, PATIENCE_MAX_NS);
	if (via_list_empty(&route->resolving_node))
		via_list_append(&link->resolving, &route->resolving_node);
	if (!link->alone && !route->handle_held)
		route->reason = "the peer has not yet told its hardware address";
	send_control(route, link->alone ? PROBE : ASK, 0);
}

static void answer(struct via_link *link, struct control *control, enum control_type type,
		   const struct via_origin *origin)
{
	struct via_batch *batch = &link->control_batch;

	control->type = type;
	wrap(link, batch, control, sizeof(*control));
	via_link_reply(link, origin, batch);
}

static bool has_route(const struct via_link *link, const union via_address *address)
{
	via_list_for_each(route, &link->routes, struct via_route, node)
		if (via_address_key(&route->address) == via_address_key(address))
			return true;
	return false;
}

/*
 * Answers a request for our hardware address. We open a receive ring only for a known peer, never
 * for a stranger. A carrier that the user chose has its ring open already.
 */
static void answer_ask(struct via_link *link, struct control *control,
		       const struct via_origin *origin)
{
	bool offered = link->ops && link->ops->kind == control->kind &&
		       (via_link_takes_bulk(link) || has_route(link, &origin->address));
	int error = offered ? via_link_listen(link) : -ENODEV;

	if (!error) {
		memcpy(control->hardware, link->carrier->hardware, sizeof(control->hardware));
		control->frame_size = link->carrier->frame_size;
	}
	answer(link, control, error ? DECLINE : TELL, origin);
}

static void take_answer(struct via_route *route, const struct control *control,
			const struct via_origin *origin)
{
	if (route->link->alone) {
		if (control->type == PASSED)
			via_route_answered(route, origin);
	} else if (control->type == DECLINE) {
		via_route_settle(route, VIA_ROUTE_PLAIN,
				 "the peer takes only UDP: by its settings, for want of the "
				 "privilege, or as its host has enough receive rings");
	} else if (control->type == PASSED && route->handle_held) {
		via_route_settle(route, VIA_ROUTE_PROVEN, "");
	} else if (control->type == TELL) {
		route->reason = "no probe has reached the peer's hardware address";
		if (!via_route_aim(route, control->hardware))
			return;
		route->handle.frame_size = via_min(route->handle.frame_size, control->frame_size);
		send_control(route, PROBE, via_min(route->handle.frame_size, route->frame_size));
	}
}

void via_control_receive(struct via_link *link, const uint8_t *frame,
			 const struct via_origin *origin)
{
	struct control control;

	assert(via_is_control(frame, sizeof(control)));
	memcpy(&control, frame, sizeof(control));
	if (!is_authentic(link, &control))
		return;
	if (control.type == ASK) {
		answer_ask(link, &control, origin);
	} else if (control.type == PROBE) {
		if (origin->link != VIA_LINK_UDP)
			answer(link, &control, PASSED, origin);
	} else {
		via_list_for_each(route, &link->resolving, struct via_route, resolving_node)
			if (route->token == control.token)
				take_answer(route, &control, origin);
	}
}
