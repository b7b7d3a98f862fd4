/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Hands arrivals to the link's owner. A look at the carrier is a load from memory, and is made on
 * every poll. A look at the socket is a system call, and is spaced out as the socket stays idle.
 */
#include "route.h"

#include <errno.h>

/* The budgets bound one poll, so that a flood cannot keep the caller from its other work. */
enum {
	CARRIER_BUDGET = 64,
	SOCKET_BUDGET = 16,
	ERROR_BUDGET = 16,
	SKIPS_MAX = 1024, /* in case the caller's clock stands still */
	/*
	 * After so many arrivals in a row on one socket, polls read only that socket. Several peers
	 * that take turns do not get this far.
	 */
	STREAK_MIN = 16,
	/*
	 * The most socket reads that a carrier's frame waits for, since other senders may keep the
	 * socket from ever being empty.
	 */
	DEFERRALS_MAX = 4096,
};

/* After UDP traffic every poll reads the socket, for long enough to catch an answer on a LAN. */
#define ATTENTIVE_NS (250 * VIA_MICROSECOND)
/*
 * An idle socket is read this often. It is the latency that a first frame may lose, and spares most
 * polls a system call.
 */
#define GAP_NS (8 * VIA_MICROSECOND)

static void hand_over(struct via_link *link, const struct via_arrival *arrival)
{
	if (via_unlikely(via_is_control(arrival->data, arrival->length)))
		via_control_receive(link, arrival->data, arrival->origin);
	else if (arrival->length)
		link->callbacks->arrived(link->owner, arrival);
}

/*
 * GRO may have merged a control frame with frames of its size, or put it last behind longer ones.
 */
static void hand_over_train(struct via_link *link, const struct via_arrival *train)
{
	struct via_arrival part = *train;

	assert(train->stride && train->stride < train->length);
	if (train->stride != VIA_CONTROL_SIZE &&
	    train->length % train->stride != VIA_CONTROL_SIZE) {
		hand_over(link, train);
		return;
	}
	for (uint32_t left = train->length; left; left -= part.length, part.data += part.length) {
		part.stride = via_min(left, train->stride);
		part.length =
			part.stride == VIA_CONTROL_SIZE ? part.stride : left - left % part.stride;
		hand_over(link, &part);
	}
}

static void report_errors(struct via_link *link)
{
	union via_address address;
	int error;

	for (unsigned i = 0; i < ERROR_BUDGET && (error = via_udp_take_error(&link->udp, &address));
	     i++) {
		if (address.any.sa_family != link->udp.family)
			continue;
		if (error == -EMSGSIZE)
			via_routes_measure(link, &address);
		/* The kernel's own report of a send has no port; via_route_send returned it. */
		if (via_address_port(&address))
			link->callbacks->refused(link->owner, &address, error);
	}
}

static bool read_socket(struct via_link *link, int fd, bool of_group)
{
	struct via_arrival arrival;
	struct via_origin origin;

	if (!via_udp_receive(&link->udp, fd, &arrival, &origin))
		return false;
	origin.to_group = of_group;
	if (arrival.stride < arrival.length)
		hand_over_train(link, &arrival);
	else
		hand_over(link, &arrival);
	return true;
}

VIA_INLINE unsigned drain(struct via_link *link, unsigned socket, unsigned budget)
{
	unsigned count = 0;

	while (count < budget && read_socket(link, via_udp_fd(&link->udp, socket), false))
		count++;
	link->busy |= count == budget;
	return count;
}

/*
 * One system call finds the sockets that have something. To keep a peer's frames in order, they are
 * read from the oldest use to the newest: first connected sockets that are being retired, then the
 * main socket, and then the connected sockets in use.
 */
static VIA_NOINLINE unsigned drain_all(struct via_link *link, unsigned budget)
{
	struct pollfd fds[VIA_UDP_SOCKETS];
	unsigned count = 0;

	link->surveyed_ns = link->now_ns;
	link->narrow_looks = 0;
	for (unsigned socket = 0; socket < VIA_UDP_SOCKETS; socket++)
		fds[socket] = (struct pollfd){ via_udp_fd(&link->udp, socket), POLLIN, 0 };
	if (!via_sockets_look(fds, VIA_UDP_SOCKETS))
		return 0;
	for (unsigned socket = 1; socket < VIA_UDP_SOCKETS; socket++)
		if (fds[socket].revents && link->connected.slots[socket - 1].diverted)
			count += drain(link, socket, SOCKET_BUDGET);
	for (unsigned socket = 0; socket < VIA_UDP_SOCKETS; socket++) {
		unsigned taken = fds[socket].revents ? drain(link, socket, budget) : 0;

		link->udp.errors_waiting |= !!(fds[socket].revents & POLLERR);
		if (!taken)
			continue;
		link->streak =
			socket == link->busiest ? via_min(link->streak + taken, STREAK_MIN) : 0;
		link->busiest = socket;
		count += taken;
	}
	return count;
}

/*
 * Whether this poll may read only the busiest socket. While that gets all the traffic, it is read
 * directly, without a poll() first, and the others are checked only as often as idle sockets.
 */
static bool busiest_suffices(struct via_link *link)
{
	return link->streak == STREAK_MIN && link->now_ns - link->surveyed_ns < GAP_NS &&
	       ++link->narrow_looks < SKIPS_MAX;
}

/*
 * After an idle spell only one datagram is read: it is probably alone, and a second system call
 * would delay the answer to it. Otherwise the budget grows with the peers. Each of them can cost
 * this poll a timer and a probe, and if their answers were read more slowly than that, the socket
 * would overflow and the probes would never end.
 */
static unsigned poll_sockets(struct via_link *link, bool thorough)
{
	unsigned budget =
		link->busy || thorough ? via_max(SOCKET_BUDGET, 2 * link->route_count) : 1;
	unsigned count;
	int fd;

	link->busy = false;
	if (!link->udp.connected_count)
		count = drain(link, VIA_UDP_MAIN, budget);
	else if (!thorough && busiest_suffices(link))
		count = drain(link, link->busiest, budget);
	else
		count = drain_all(link, budget);
	if (via_unlikely(link->udp.errors_waiting))
		report_errors(link);
	for (unsigned i = 0; i < SOCKET_BUDGET && (fd = via_udp_ready_group(&link->udp)) >= 0; i++)
		count += read_socket(link, fd, true);
	link->skips = 0;
	link->looked_ns = link->now_ns;
	if (count)
		link->active_ns = link->now_ns;
	return count;
}

static bool socket_is_due(struct via_link *link)
{
	/*
	 * With no remote peers, only a first contact can arrive, and that may wait as long as it
	 * would for a sleeping process.
	 */
	uint64_t gap_ns = via_list_empty(&link->routes) ? VIA_WAKE_UP_NS : GAP_NS;

	return link->busy || link->now_ns - link->active_ns < ATTENTIVE_NS ||
	       link->now_ns - link->looked_ns >= gap_ns || ++link->skips >= SKIPS_MAX;
}

static void unwrap(struct via_link *link, const struct via_link_header *header,
		   const struct via_receive_descriptor *received)
{
	int family = header->flags & VIA_HEADER_IPV6 ? AF_INET6 : AF_INET;
	struct via_origin origin = { .link = link->ops->kind };
	const uint8_t *frame = received->bytes + sizeof(*header);
	uint32_t length = ntohs(header->length);

	if (family != link->udp.family || length - 1 >= received->length - sizeof(*header))
		return;
	if (via_unlikely(*frame & VIA_FRAME_LONG)) {
		if (!via_link_takes_bulk(link) && !via_is_control(frame, length))
			return;
		/* The filter lets only our own addresses and our groups through. */
		origin.to_group = link->alone && via_link_header_is_for_a_group(link, header);
	}
	origin.address.any.sa_family = family;
	via_address_set_port(&origin.address, ntohs(header->from_port));
	memcpy(via_host_bytes(&origin.address), header->from_host, via_host_size(family));
	via_copy(origin.hardware, received->hardware, received->hardware_size);
	hand_over(link, &(struct via_arrival){ frame, length, length, &origin, false });
}

/*
 * Drains the socket before a carrier's frame that was sent after UDP ones. If it overtook them, xtp
 * would take them for lost. Returns true if the frame must wait for a later poll.
 */
static bool waits_for_socket(struct via_link *link, unsigned *count)
{
	if (link->alone)
		return false;
	link->deferrals += SOCKET_BUDGET;
	*count += poll_sockets(link, true);
	if (link->busy && link->deferrals < DEFERRALS_MAX)
		return true;
	link->deferrals = 0;
	return false;
}

static unsigned poll_carrier(struct via_link *link)
{
	struct via_receive_descriptor received;
	struct via_link_header header;
	unsigned count = 0;

	while (count < CARRIER_BUDGET && link->ops->peek(link->carrier, &received)) {
		if (received.length >= sizeof(header)) {
			memcpy(&header, received.bytes, sizeof(header));
			if (header.flags & VIA_HEADER_AFTER_UDP && waits_for_socket(link, &count))
				break;
			unwrap(link, &header, &received);
		}
		link->ops->consume(link->carrier);
		count++;
	}
	return count;
}

unsigned via_link_poll(struct via_link *link, uint64_t now_ns, bool thorough)
{
	unsigned count = 0;

	link->now_ns = now_ns;
	if (via_unlikely(link->backlog.bytes))
		via_backlog_send(link);
	if (link->listening) {
		count = poll_carrier(link);
		if (link->alone)
			return count;
		/*
		 * Skip the socket, so that the caller answers sooner, and newer UDP frames do not
		 * overtake the carrier's backlog.
		 */
		if (count && (count >= CARRIER_BUDGET || !thorough) &&
		    (link->skips += count) < SKIPS_MAX)
			return count;
	}
	if (thorough || socket_is_due(link))
		count += poll_sockets(link, thorough);
	return count;
}

_Static_assert(VIA_UDP_SOCKETS + 2 <= VIA_LINK_FDS_MAX, "the carrier and the groups have one each");

int via_link_arm(struct via_link *link, struct pollfd fds[VIA_LINK_FDS_MAX], uint64_t *deadline_ns)
{
	unsigned full = via_backlog_awaits(link, deadline_ns);
	bool for_carrier = full & 1U << VIA_QUEUE_CARRIER;
	struct via_receive_descriptor received;
	int count = 0;

	for (unsigned socket = 0; socket < VIA_UDP_SOCKETS && !link->alone; socket++) {
		int fd = via_udp_fd(&link->udp, socket);

		if (fd >= 0)
			fds[count++] = (struct pollfd){
				.fd = fd, .events = POLLIN | (full & 1U << socket ? POLLOUT : 0)
			};
	}
	if (link->listening || for_carrier)
		fds[count++] = link->ops->arm(link->carrier, for_carrier);
	if (link->udp.groups_fd >= 0)
		fds[count++] = (struct pollfd){ .fd = link->udp.groups_fd, .events = POLLIN };
	link->skips = link->narrow_looks = SKIPS_MAX;
	if (for_carrier && link->ops->has_room(link->carrier))
		return -EAGAIN;
	return link->listening && link->ops->peek(link->carrier, &received) ? -EAGAIN : count;
}
