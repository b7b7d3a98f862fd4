/* SPDX-License-Identifier: BSD-2-Clause */
/* Sends a batch over UDP in one system call: each run of equal frames is one GSO message. */
#include "udp.h"

#include <errno.h>
#include <netinet/udp.h>
#include <via/compat.h>
#include <via/log.h>

enum {
	GATHER_MAX = 2048, /* up to here, a copy costs less than a vector does in the kernel */
	ATTEMPTS = 3,	   /* earlier failures may only report ICMP about other peers */
};

struct controls {
	_Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(uint16_t)) +
					    CMSG_SPACE(sizeof(struct in6_pktinfo))];
};

/* The arguments of one system call, which are too large for the caller's stack. */
struct via_udp_scratch {
	uint8_t whole[GATHER_MAX];
	struct mmsghdr messages[VIA_BATCH_FRAMES];
	struct controls controls[VIA_BATCH_FRAMES];
	struct iovec iov[VIA_BATCH_IOVS];
};

const size_t via_udp_scratch_size = sizeof(struct via_udp_scratch);

static void add_control(struct msghdr *message, int level, int type, const void *value, size_t size)
{
	struct cmsghdr *header = (void *)((char *)message->msg_control + message->msg_controllen);

	memset(header, 0, CMSG_SPACE(size));
	header->cmsg_len = CMSG_LEN(size);
	header->cmsg_level = level;
	header->cmsg_type = type;
	memcpy(CMSG_DATA(header), value, size);
	message->msg_controllen += CMSG_SPACE(size);
}

static void add_source(struct msghdr *message, int family, const struct via_udp_source *source)
{
	struct in6_pktinfo ipv6 = { 0 };
	struct in_pktinfo ipv4 = { 0 };

	memcpy(&ipv6.ipi6_addr, source->host, sizeof(ipv6.ipi6_addr));
	memcpy(&ipv4.ipi_spec_dst, source->host, sizeof(ipv4.ipi_spec_dst));
	if (family == AF_INET6)
		add_control(message, SOL_IPV6, IPV6_PKTINFO, &ipv6, sizeof(ipv6));
	else
		add_control(message, SOL_IP, IP_PKTINFO, &ipv4, sizeof(ipv4));
}

/* Where the run that starts at frame `first` ends. */
static unsigned end_of_run(const struct via_batch *batch, unsigned first)
{
	const struct via_batch_frame *frames = batch->frames;
	uint32_t stride = frames[first].length, total = stride;
	unsigned end = first + 1;

	while (end < batch->frame_count && frames[end - 1].length == stride &&
	       frames[end].length <= stride && total + frames[end].length <= VIA_BATCH_BYTES &&
	       frames[end].first_iov == frames[end - 1].first_iov + frames[end - 1].iov_count)
		total += frames[end++].length;
	return end;
}

/* Frames that lie end to end need only one iovec, and the kernel pays dearly for each. */
static size_t join_pieces(struct iovec *to, const struct iovec *piece, const struct iovec *end)
{
	size_t last = 0;

	for (*to = *piece++; piece < end; piece++) {
		if ((char *)to[last].iov_base + to[last].iov_len == piece->iov_base)
			to[last].iov_len += piece->iov_len;
		else
			to[++last] = *piece;
	}
	return last + 1;
}

/* Sends from frame *next on, and advances it past what has left. Returns 0 or a negative errno. */
static int send_messages(struct via_udp *udp, const union via_address *address,
			 const struct via_batch *batch, unsigned *next, bool gso,
			 const struct via_udp_options *options)
{
	struct mmsghdr *messages = udp->scratch->messages;
	struct controls *controls = udp->scratch->controls;
	struct iovec *iov = udp->scratch->iov;
	unsigned ends[VIA_BATCH_FRAMES], count = 0;
	int class = udp->classes[batch->lane], sent;

	for (unsigned first = *next; first < batch->frame_count; first = ends[count++]) {
		unsigned end = ends[count] = gso ? end_of_run(batch, first) : first + 1;
		const struct via_batch_frame *head = &batch->frames[first];
		const struct via_batch_frame *tail = &batch->frames[end - 1];
		struct msghdr *message = &messages[count].msg_hdr;
		uint16_t stride = head->length;

		*message = (struct msghdr){
			.msg_iov = &iov[head->first_iov],
			.msg_iovlen =
				join_pieces(&iov[head->first_iov], &batch->iov[head->first_iov],
					    &batch->iov[tail->first_iov + tail->iov_count]),
			.msg_control = &controls[count],
		};
		/* A connected socket that is given an address looks the route up again. */
		if (options->socket == VIA_UDP_MAIN) {
			message->msg_name = (void *)address;
			message->msg_namelen = via_address_size(address);
		}
		if (head != tail)
			add_control(message, SOL_UDP, UDP_SEGMENT, &stride, sizeof(stride));
		if (options->source.known)
			add_source(message, udp->family, &options->source);
		if (class && udp->family == AF_INET6)
			add_control(message, SOL_IPV6, IPV6_TCLASS, &class, sizeof(class));
		else if (class)
			add_control(message, SOL_IP, IP_TOS, &class, sizeof(class));
	}
	sent = via_call(sendmmsg, via_udp_fd(udp, options->socket), messages, count, 0);
	if (sent <= 0 || (unsigned)sent > count)
		return -errno;
	*next = ends[sent - 1];
	return 0;
}

static bool send_lone_frame(const struct via_udp *udp, const union via_address *address,
			    const struct via_batch *batch, unsigned socket)
{
	const struct via_batch_frame *frame = &batch->frames[0];
	const void *bytes = batch->iov[frame->first_iov].iov_base;

	if (frame->iov_count != 1) {
		uint8_t *whole = udp->scratch->whole;

		via_frame_gather(whole, batch, frame);
		bytes = whole;
	}
	if (socket != VIA_UDP_MAIN)
		return via_call(sendto, via_udp_fd(udp, socket), bytes, (size_t)frame->length, 0,
				NULL, 0) >= 0;
	return via_call(sendto, udp->fd, bytes, (size_t)frame->length, 0, &address->any,
			via_address_size(address)) >= 0;
}

/*
 * After ICMP about any peer, the next call on the socket fails and sends nothing. So only an error
 * that repeats is this batch's own.
 */
static VIA_NOINLINE int send_batch(struct via_udp *udp, const union via_address *address,
				   const struct via_batch *batch, struct via_udp_options *options)
{
	char text[VIA_ADDRESS_TEXT_MAX];
	unsigned next = 0, failures = 0;
	bool gso = options->gso;

	while (next < batch->frame_count) {
		int error = send_messages(udp, address, batch, &next, gso, options);

		udp->errors_waiting |= next < batch->frame_count;
		if (!error && gso != options->gso) {
			via_info("peer %s: UDP segmentation offload is refused; frames leave one "
				 "by one",
				 via_address_format(address, text));
			options->gso = false;
		}
		if (error == -EAGAIN || error == -ENOBUFS || error == -ENOMEM) {
			udp->taken = next;
			return error == -EAGAIN ? error : -ENOBUFS;
		}
		if (gso && (error == -EIO || error == -EINVAL || error == -EOPNOTSUPP))
			gso = false;
		else if (error)
			failures++;
		if (failures < ATTEMPTS)
			continue;
		if (options->socket == VIA_UDP_MAIN)
			return error;
		/* Connecting fixed the source address, which this host may since have lost. */
		options->socket = VIA_UDP_MAIN;
		gso = options->gso;
		failures = 0;
	}
	return 0;
}

int via_udp_send(struct via_udp *udp, const union via_address *address,
		 const struct via_batch *batch, struct via_udp_options *options)
{
	if (batch->frame_count == 1 && batch->frames[0].length <= GATHER_MAX &&
	    !udp->classes[batch->lane] && !options->source.known) {
		if (via_likely(send_lone_frame(udp, address, batch, options->socket)))
			return 0;
		udp->errors_waiting = true;
	}
	return send_batch(udp, address, batch, options);
}
