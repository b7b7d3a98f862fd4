/* SPDX-License-Identifier: BSD-2-Clause */
/* `via doctor` between two hosts: bare frames each way on each link, with no protocol to mend them.
 */
#include <unistd.h>
#include <via/system.h>

#include "doctor.h"
#include "link/link.h"
#include "link/tcp.h"
#include "xtp/channel.h"

enum { SMALL_FRAMES = 1000, SMALL_SIZE = 64, COPIES = 5, SIZE_STEPS = 12 };

struct tally {
	uint32_t small, largest;
};

struct offer {
	union via_address address;
	uint32_t opened, frame_size;
};

static void arrived(void *owner, const struct via_arrival *arrival)
{
	struct tally *tally = owner;

	tally->small += arrival->stride == SMALL_SIZE ? arrival->length / SMALL_SIZE : 0;
	tally->largest = via_max(tally->largest, arrival->stride);
}

static void refused(void *owner, const union via_address *address, int error)
{
	(void)owner;
	(void)address;
	(void)error;
}

static void listen_for(struct via_link *link, uint64_t duration_ns)
{
	for (uint64_t end_ns = via_now_ns() + duration_ns; via_now_ns() < end_ns; usleep(20))
		while (via_link_poll(link, via_now_ns(), true))
			continue;
}

/* Returns what has arrived here and what there, after both sides have sent `count` frames. */
static void volley(struct via_link *link, struct via_route *route, size_t size, unsigned count,
		   int control, struct tally *here, struct tally *there)
{
	static uint8_t frame[VIA_FRAME_MAX];
	static struct via_batch batch = { .lane = VIA_LANE_NORMAL, .frame_count = 1 };

	batch.frames[0] = (struct via_batch_frame){ .iov_count = 1, .length = size };
	batch.iov[0] = (struct iovec){ frame, size };
	while (count--) {
		via_route_send(route, &batch, via_now_ns());
		listen_for(link, 100 * VIA_MICROSECOND);
	}
	control_send(control, here, sizeof(*here));
	while (!control_is_ready(control))
		listen_for(link, VIA_MILLISECOND);
	control_receive(control, there, sizeof(*there));
	listen_for(link, 50 * VIA_MILLISECOND);
	control_exchange(control, here, there, sizeof(*here));
}

static void judge(const char *name, const char *direction, struct tally tally, size_t ceiling,
		  bool needed)
{
	double loss = 100 - 100.0 * via_min(tally.small, SMALL_FRAMES) / SMALL_FRAMES;

	if (!tally.small)
		finding(needed ? PROBLEM : NOTE, name,
			*name == 'u' ? "let UDP through the firewall; FI_VIA_PORT_RANGE narrows "
				       "the ports"
				     : "raw frames need one Ethernet segment that lets EtherType "
				       "0x88b5 pass",
			"%s: nothing arrives", direction);
	else
		finding(loss > 0.5 || tally.largest < ceiling ? WARNING : FINE, name,
			loss > 0.5 ? "look for errors and drops with `ip -s link` and on the switch"
			: tally.largest < ceiling ? "give both hosts the smallest MTU on the way"
						  : NULL,
			"%s: frames of up to %u bytes arrive; %.1f%% lost", direction,
			tally.largest, loss);
}

/* A sender stays within a window of what was taken, and frames within what a socket holds. */
static void tell_limits(const struct via_link *link, int control)
{
	/* About as long as cards hold back an interrupt under load. */
	const double moderation_ns = 125e3;
	double round_trip_ns = (double)via_max(
		via_tcp_health(&(struct via_tcp_socket){ .fd = control }).round_trip_ns, 1);

	finding(NOTE, "one flow", NULL,
		"the round trip of %.0f us allows %.1f Gbit/s; if interrupts are moderated, this "
		"host's socket buffer allows frames %.1f Gbit/s",
		round_trip_ns / 1e3, 8.0 * XTP_CHANNEL_WINDOW / round_trip_ns,
		8.0 * (double)via_min(via_link_capacity(link), XTP_GRANT_MAX) / moderation_ns);
}

static void try_link(const struct via_settings *settings, enum via_link_kind kind, int control)
{
	static const struct via_link_callbacks callbacks = { arrived, refused };
	const char *name = kind == VIA_LINK_RAW ? "raw" : "udp";
	bool needed = (settings->link == VIA_LINK_RAW) == (kind == VIA_LINK_RAW);
	struct via_settings trial = *settings;
	struct tally here = { 0 }, there;
	struct via_link_config config = { &callbacks, &here, &trial, .dscp = -1 };
	struct offer ours = { 0 }, theirs;
	char reason[VIA_REASON_MAX];
	struct via_route *route;
	struct via_link *link;
	size_t low = SMALL_SIZE, high, ceiling;

	trial.link = kind;
	control_local_address(control, &ours.address);
	config.bind = config.host = ours.address;
	ours.opened = !via_link_open(&config, &link, reason);
	if (ours.opened)
		via_address_set_port(&ours.address, via_link_port(link));
	control_exchange(control, &ours, &theirs, sizeof(ours));
	route = ours.opened && theirs.opened ? via_route_open(link, &theirs.address, NULL) : NULL;
	if (!route) {
		finding(needed ? PROBLEM : NOTE, name, "`via doctor` on each host gives the remedy",
			"%s", ours.opened ? "the other host cannot use this link" : reason);
	} else {
		ours.frame_size = via_route_frame_size(route);
		control_exchange(control, &ours, &theirs, sizeof(ours));
		high = ceiling = via_min(ours.frame_size, theirs.frame_size);
		volley(link, route, SMALL_SIZE, SMALL_FRAMES, control, &here, &there);
		for (unsigned step = 0; step < SIZE_STEPS; step++) {
			size_t size = step ? (low + high + 1) / 2 : high;

			volley(link, route, size, low < high ? COPIES : 0, control, &here, &there);
			if (there.largest >= size)
				low = size;
			else
				high = size - 1;
		}
		judge(name, "to the other host", there, ceiling, needed);
		judge(name, "from the other host", here, ceiling, needed);
		if (kind == VIA_LINK_UDP)
			tell_limits(link, control);
	}
	if (ours.opened)
		via_link_close(link);
}

void check_path(const struct via_settings *settings, int control)
{
	try_link(settings, VIA_LINK_UDP, control);
	try_link(settings, VIA_LINK_RAW, control);
}
