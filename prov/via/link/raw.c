/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The raw carrier: Ethernet frames with an EtherType of their own, beside ordinary TCP/IP. They
 * arrive in a mapped ring, behind a kernel filter that lets only this link's frames through.
 */
#include "backlog.h"
#include "carrier.h"
#include "udp.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/pkt_sched.h>
#include <net/ethernet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <unistd.h>
#include <via/system.h>

enum {
	ETHERTYPE_VIA = 0x88b5, /* IEEE 802's first one for local use */
	RING_SLOTS = 512,
	SLOT_HEADROOM = 128,
	MTU_MAX = 9216,
	LOOPBACK_INDEX = 1,
	RINGS_PER_HOST = 16, /* the kernel runs every ring's filter on every frame */
	GROUPS_MAX = 32,
	GATHER_MAX = 2048, /* up to here, a copy costs less than sendmsg's vector */
};

struct __attribute__((packed)) envelope {
	struct ether_header ethernet;
	struct via_link_header header;
};

struct raw {
	struct via_carrier carrier;
	int fd, permit_fd;
	unsigned index, next_slot;
	bool alone;
	enum via_lane lane; /* whose priority the socket has */
	uint8_t *ring;
	size_t slot_size;
	union via_address host, groups[GROUPS_MAX];
	unsigned group_count;
	/* The arguments of one system call, which are too large for the caller's stack. */
	struct packet {
		struct envelope envelope;
		uint8_t frame[GATHER_MAX];
	} packet;
	struct iovec iov[VIA_BATCH_IOVS + VIA_BATCH_FRAMES];
	struct envelope envelopes[VIA_BATCH_FRAMES];
	struct mmsghdr messages[VIA_BATCH_FRAMES];
};

/* The address of the loopback device, by which frames reach links on this host. */
static const uint8_t this_host[ETH_ALEN];

static struct raw *raw_of(struct via_carrier *carrier)
{
	return via_container_of(carrier, struct raw, carrier);
}

/* Opens a packet socket with protocol 0, which receives no frames and so does not slow the host. */
static int open_socket(char reason[VIA_REASON_MAX])
{
	int fd = via_fd_keep(socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (fd < 0)
		snprintf(reason, VIA_REASON_MAX,
			 "raw Ethernet needs CAP_NET_RAW (%s); grant it, or use FI_VIA_LINK=udp",
			 strerror(-fd));
	return fd;
}

/*
 * Tests for CAP_NET_RAW with a raw IP socket. That closes at once, whereas closing a packet socket
 * waits in the kernel.
 */
static int raw_available(char reason[VIA_REASON_MAX])
{
	int fd = via_fd_lift(socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_RAW));

	if (fd >= 0) {
		close(fd);
		return 0;
	}
	fd = open_socket(reason);
	via_fd_close(fd);
	return fd < 0 ? fd : 0;
}

static size_t ring_size(const struct raw *raw)
{
	return raw->slot_size * RING_SLOTS;
}

static void raw_close(struct via_carrier *carrier)
{
	struct raw *raw = raw_of(carrier);

	if (raw->ring)
		munmap(raw->ring, ring_size(raw));
	via_fd_close(raw->fd);
	via_fd_close(raw->permit_fd);
	free(raw);
}

static int raw_open(const struct via_carrier_config *config, struct via_carrier **carrier,
		    char reason[VIA_REASON_MAX])
{
	size_t mtu = via_min(config->interface->mtu, MTU_MAX);
	struct raw *raw = calloc(1, sizeof(*raw));
	struct ifreq request = { 0 };
	int fd = raw ? open_socket(reason) : -ENOMEM;

	if (fd < 0) {
		if (!raw)
			snprintf(reason, VIA_REASON_MAX, "no memory for raw Ethernet");
		free(raw);
		return fd;
	}
	*raw = (struct raw){ .carrier = { .ops = &via_raw_carrier,
					  .frame_size = mtu - sizeof(struct via_link_header) },
			     .fd = fd,
			     .permit_fd = -1,
			     .index = config->interface->index,
			     .alone = config->alone,
			     .lane = VIA_LANE_NORMAL,
			     .slot_size = 2048,
			     .host = config->host };
	while (raw->slot_size < mtu + SLOT_HEADROOM)
		raw->slot_size *= 2;
	memcpy(request.ifr_name, config->interface->name, sizeof(request.ifr_name));
	if (ioctl(fd, SIOCGIFHWADDR, &request) ||
	    (request.ifr_hwaddr.sa_family != ARPHRD_ETHER &&
	     request.ifr_hwaddr.sa_family != ARPHRD_LOOPBACK)) {
		snprintf(reason, VIA_REASON_MAX,
			 "%s is not an Ethernet interface; set FI_VIA_IFACE, or FI_VIA_LINK=udp",
			 config->interface->name);
		raw_close(&raw->carrier);
		return -ENODEV;
	}
	memcpy(raw->carrier.hardware, request.ifr_hwaddr.sa_data, ETH_ALEN);
	via_socket_widen_sends(fd);
	*carrier = &raw->carrier;
	return 0;
}

static struct sock_filter *accept_address(struct sock_filter *at, const union via_address *address)
{
	const struct sock_filter test[] = {
		BPF_STMT(BPF_LD | BPF_H | BPF_ABS, offsetof(struct envelope, header.to_port)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, via_address_port(address), 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct envelope, header.to_host)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ntohl(via_host_tag(address)), 0, 1),
		BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
	};

	memcpy(at, test, sizeof(test));
	return at + via_count_of(test);
}

/*
 * The filter accepts frames only from the link's interface and from loopback. It accepts frames for
 * 127.0.0.1 only from loopback.
 */
static int attach_filter(const struct raw *raw)
{
	enum { PER_ADDRESS = 5 };
	const struct sock_filter by_interface[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_IFINDEX),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, LOOPBACK_INDEX, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, raw->index, 1 + PER_ADDRESS, 0),
		BPF_STMT(BPF_RET | BPF_K, 0),
	};
	struct sock_filter code[via_count_of(by_interface) + PER_ADDRESS * (GROUPS_MAX + 2) + 1];
	struct sock_filter *at = mempcpy(code, by_interface, sizeof(by_interface));
	union via_address loopback = via_address_loopback(&raw->host);
	struct sock_fprog program;

	at = accept_address(accept_address(at, &loopback), &raw->host);
	for (unsigned i = 0; i < raw->group_count; i++)
		at = accept_address(at, &raw->groups[i]);
	*at++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0);
	memset(&program, 0, sizeof(program));
	program.len = at - code;
	program.filter = code;
	return setsockopt(raw->fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

/*
 * Takes one of the host's RINGS_PER_HOST permits for a receive ring. A permit is an abstract socket
 * name, which the kernel frees however its holder ends.
 */
static int take_permit(struct raw *raw)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int fd = via_fd_keep(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));

	for (unsigned i = 0; fd >= 0 && i < RINGS_PER_HOST; i++) {
		int length =
			snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "via/ring/%u", i);

		if (!bind(fd, (struct sockaddr *)&name, sizeof(name.sun_family) + 1 + length)) {
			raw->permit_fd = fd;
			return 0;
		}
	}
	via_fd_close(fd);
	return -EBUSY;
}

static int raw_listen(struct via_carrier *carrier)
{
	struct raw *raw = raw_of(carrier);
	unsigned block_size = via_max(raw->slot_size, sysconf(_SC_PAGESIZE));
	struct tpacket_req request = { block_size, ring_size(raw) / block_size, raw->slot_size,
				       RING_SLOTS };
	struct sockaddr_ll any = { .sll_family = AF_PACKET, .sll_protocol = htons(ETHERTYPE_VIA) };
	void *ring;

	if (!raw->alone && raw->permit_fd < 0 && take_permit(raw))
		return -EBUSY;
	if (!raw->ring) {
		if (via_set_option(raw->fd, SOL_PACKET, PACKET_VERSION, TPACKET_V2) ||
		    setsockopt(raw->fd, SOL_PACKET, PACKET_RX_RING, &request, sizeof(request)))
			return -errno;
		ring = mmap(NULL, ring_size(raw), PROT_READ | PROT_WRITE, MAP_SHARED, raw->fd, 0);
		if (ring == MAP_FAILED)
			return -errno;
		madvise(ring, ring_size(raw), MADV_DONTFORK);
		raw->ring = ring;
	}
	if (attach_filter(raw) || bind(raw->fd, (struct sockaddr *)&any, sizeof(any)))
		return -errno;
	carrier->capacity = raw->alone ? RING_SLOTS * VIA_KIB * 3 / 4 : 0;
	return 0;
}

static int raw_reach(struct via_carrier *carrier, struct via_address_handle *handle,
		     const union via_address *address)
{
	(void)address;
	if (!memcmp(handle->hardware, carrier->hardware, ETH_ALEN))
		memset(handle->hardware, 0, ETH_ALEN);
	handle->frame_size = carrier->frame_size;
	return 0;
}

static void group_hardware(uint8_t hardware[ETH_ALEN], const union via_address *group)
{
	uint32_t tag = via_host_tag(group);

	hardware[0] = 0x03; /* multicast, locally administered */
	hardware[1] = 'v';
	memcpy(hardware + 2, &tag, sizeof(tag));
}

static void raw_flood(struct via_address_handle *handle, const union via_address *address)
{
	if (via_address_is_multicast(address))
		group_hardware(handle->hardware, address);
	else
		memset(handle->hardware, via_address_is_local(address) ? 0 : 0xff, ETH_ALEN);
}

static int refusal(struct raw *raw, unsigned taken)
{
	raw->carrier.taken = taken;
	return -errno;
}

static int send_many(struct raw *raw, const struct envelope *pattern, struct sockaddr_ll *to,
		     const struct via_batch *batch)
{
	struct envelope *envelopes = raw->envelopes;
	struct mmsghdr *messages = raw->messages;
	struct iovec *at = raw->iov;

	for (unsigned i = 0; i < batch->frame_count; i++) {
		const struct via_batch_frame *frame = &batch->frames[i];

		envelopes[i] = *pattern;
		envelopes[i].header.length = htons(frame->length);
		messages[i].msg_hdr = (struct msghdr){ .msg_name = to,
						       .msg_namelen = sizeof(*to),
						       .msg_iov = at,
						       .msg_iovlen = 1 + frame->iov_count };
		*at++ = (struct iovec){ &envelopes[i], sizeof(envelopes[i]) };
		memcpy(at, &batch->iov[frame->first_iov], frame->iov_count * sizeof(*at));
		at += frame->iov_count;
	}
	/*
	 * If sendmmsg sends only some of the frames, it reports no error. Calling it again for the
	 * rest does.
	 */
	for (unsigned next = 0; next < batch->frame_count;) {
		long sent =
			via_call(sendmmsg, raw->fd, messages + next, batch->frame_count - next, 0);

		if (sent <= 0)
			return refusal(raw, next);
		next += sent;
	}
	return 0;
}

static int send_through(struct raw *raw, bool local, const struct via_address_handle *handle,
			const struct via_batch *batch)
{
	struct sockaddr_ll to = { .sll_family = AF_PACKET,
				  .sll_protocol = htons(ETHERTYPE_VIA),
				  .sll_ifindex = local ? LOOPBACK_INDEX : raw->index };
	struct packet *packet = &raw->packet;
	size_t length = batch->frames[0].length;

	memcpy(packet->envelope.ethernet.ether_dhost, handle->hardware, ETH_ALEN);
	memcpy(packet->envelope.ethernet.ether_shost, local ? this_host : raw->carrier.hardware,
	       ETH_ALEN);
	packet->envelope.ethernet.ether_type = htons(ETHERTYPE_VIA);
	packet->envelope.header = handle->header;
	if (batch->frame_count != 1 || length > GATHER_MAX)
		return send_many(raw, &packet->envelope, &to, batch);
	packet->envelope.header.length = htons(length);
	via_frame_gather(packet->frame, batch, &batch->frames[0]);
	if (via_call(sendto, raw->fd, packet, sizeof(packet->envelope) + length, 0,
		     (struct sockaddr *)&to, sizeof(to)) < 0)
		return refusal(raw, 0);
	return 0;
}

/* The host's queues go by this priority, and a VLAN's egress map turns it into the switches'. */
static VIA_NOINLINE void enter_lane(struct raw *raw, enum via_lane lane)
{
	static const int priorities[VIA_LANE_COUNT] = { [VIA_LANE_URGENT] = TC_PRIO_INTERACTIVE,
							[VIA_LANE_NORMAL] = TC_PRIO_BESTEFFORT,
							[VIA_LANE_BULK] = TC_PRIO_BULK,
							[VIA_LANE_SCAVENGER] = TC_PRIO_FILLER };

	via_set_option(raw->fd, SOL_SOCKET, SO_PRIORITY, priorities[lane]);
	raw->lane = lane;
}

/*
 * Sends to the wire first, and to this host's own members after that. A frame that the wire refuses
 * is sent again later, and local members must not get it twice.
 */
static VIA_NOINLINE int send_to_group(struct raw *raw, const struct via_address_handle *handle,
				      const struct via_batch *batch)
{
	int error = send_through(raw, false, handle, batch);

	if (!via_is_full_queue(error) && raw->index != LOOPBACK_INDEX)
		send_through(raw, true, handle, batch);
	return error;
}

static int raw_send(struct via_carrier *carrier, const struct via_address_handle *handle,
		    const struct via_batch *batch)
{
	struct raw *raw = raw_of(carrier);

	if (via_unlikely(batch->lane != raw->lane))
		enter_lane(raw, batch->lane);
	if (via_unlikely(handle->header.flags & VIA_HEADER_GROUP))
		return send_to_group(raw, handle, batch);
	return send_through(raw, !memcmp(handle->hardware, this_host, ETH_ALEN), handle, batch);
}

static bool raw_has_room(struct via_carrier *carrier)
{
	return via_socket_has_room(raw_of(carrier)->fd);
}

static struct tpacket2_hdr *oldest_slot(const struct raw *raw)
{
	return (struct tpacket2_hdr *)(raw->ring + raw->next_slot * raw->slot_size);
}

static bool raw_peek(struct via_carrier *carrier, struct via_receive_descriptor *received)
{
	struct tpacket2_hdr *slot = oldest_slot(raw_of(carrier));
	const uint8_t *packet;

	if (!(atomic_load_explicit((_Atomic uint32_t *)&slot->tp_status, memory_order_acquire) &
	      TP_STATUS_USER))
		return false;
	packet = (const uint8_t *)slot + slot->tp_mac;
	*received = (struct via_receive_descriptor){ packet + ETH_HLEN, slot->tp_snaplen - ETH_HLEN,
						     packet + ETH_ALEN, ETH_ALEN };
	return true;
}

static void raw_consume(struct via_carrier *carrier)
{
	struct raw *raw = raw_of(carrier);

	atomic_store_explicit((_Atomic uint32_t *)&oldest_slot(raw)->tp_status, TP_STATUS_KERNEL,
			      memory_order_release);
	raw->next_slot = (raw->next_slot + 1) % RING_SLOTS;
}

static struct pollfd raw_arm(struct via_carrier *carrier, bool for_room)
{
	return (struct pollfd){ .fd = raw_of(carrier)->fd,
				.events = POLLIN | (for_room ? POLLOUT : 0) };
}

static int set_membership(const struct raw *raw, int option, const union via_address *group)
{
	struct packet_mreq request = { raw->index, PACKET_MR_MULTICAST, ETH_ALEN, { 0 } };

	group_hardware(request.mr_address, group);
	return setsockopt(raw->fd, SOL_PACKET, option, &request, sizeof(request)) ||
			       attach_filter(raw)
		       ? -errno
		       : 0;
}

static void raw_leave(struct via_carrier *carrier, const union via_address *group)
{
	struct raw *raw = raw_of(carrier);

	for (unsigned i = 0; i < raw->group_count; i++) {
		if (via_address_key(&raw->groups[i]) == via_address_key(group)) {
			raw->groups[i] = raw->groups[--raw->group_count];
			set_membership(raw, PACKET_DROP_MEMBERSHIP, group);
			return;
		}
	}
}

static int raw_join(struct via_carrier *carrier, const union via_address *group)
{
	struct raw *raw = raw_of(carrier);
	int error;

	if (raw->group_count == GROUPS_MAX)
		return -ENOSPC;
	raw->groups[raw->group_count++] = *group;
	error = set_membership(raw, PACKET_ADD_MEMBERSHIP, group);
	if (error)
		raw_leave(carrier, group);
	return error;
}

const struct via_carrier_ops via_raw_carrier = {
	.kind = VIA_LINK_RAW,
	.name = "raw",
	.available = raw_available,
	.open = raw_open,
	.close = raw_close,
	.listen = raw_listen,
	.reach = raw_reach,
	.send = raw_send,
	.has_room = raw_has_room,
	.peek = raw_peek,
	.consume = raw_consume,
	.arm = raw_arm,
	.flood = raw_flood,
	.join = raw_join,
	.leave = raw_leave,
};
