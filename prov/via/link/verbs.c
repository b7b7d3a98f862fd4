/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The verbs carrier: one unreliable-datagram queue pair, on InfiniBand or RoCE. libibverbs is
 * loaded only when FI_VIA_LINK=verbs asks for it. Addresses are exchanged over the link's UDP
 * socket.
 */
#include "carrier.h"
#include "udp.h"

#include <errno.h>
#include <stdio.h>

#ifdef HAVE_VERBS
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdlib.h>
#include <via/library.h>
#include <via/log.h>

#include "verbs_port.h"

enum {
	RECEIVE_SLOTS = 256,
	SEND_SLOTS = 256,
	SIGNAL_EVERY = 32, /* one completion frees this many send slots */
	INLINE_WANTED = 128,
	ROUTING_HEADER = 40, /* precedes every datagram that is received */
	QUEUE_KEY = 0x76696100,
	HOP_LIMIT = 64,
};

/* clang-format off */
#define CALLS(X) \
	X(get_device_list) X(free_device_list) X(open_device) X(close_device) X(query_device) \
	X(query_port) X(query_gid) X(query_pkey) X(fork_init) X(alloc_pd) X(dealloc_pd) X(reg_mr) X(dereg_mr) \
	X(create_comp_channel) X(destroy_comp_channel) X(create_cq) X(destroy_cq) X(create_qp) \
	X(modify_qp) X(destroy_qp) X(create_ah) X(destroy_ah) X(get_cq_event) X(ack_cq_events)
/* clang-format on */
#define DECLARE(name) __typeof__(ibv_##name) *name;
#define NAME(name) "ibv_" #name,

static struct {
	CALLS(DECLARE)
} ibv;
static struct via_verbs_queries queries;
static bool loaded;
static pthread_once_t load_once = PTHREAD_ONCE_INIT;

/* A hardware address. */
struct ud_address {
	union ibv_gid gid;
	uint32_t queue_pair;
	uint16_t lid;
	uint8_t needs_gid;
};

/*
 * What verbs keeps in a via_address_handle. An ibv_ah fixes the traffic class, so each lane has its
 * own.
 */
struct lane_handles {
	struct ibv_ah *by_lane[VIA_LANE_COUNT]; /* made at first use */
};

struct verbs {
	struct via_carrier carrier;
	struct ibv_context *device;
	struct ibv_pd *domain;
	struct ibv_comp_channel *channel;
	struct ibv_cq *sends, *receives;
	struct ibv_qp *pair;
	struct ibv_mr *region;
	uint8_t *slots; /* those for receiving, then those for sending */
	size_t slot_size, inline_max;
	struct ud_address ud_address;
	struct via_verbs_port port;
	int dscp;
	uint64_t posted, completed;
	/*
	 * An ibv_ah must outlive the sends that use it, so one that is released is destroyed when
	 * the last of them completes.
	 */
	struct send {
		struct ibv_ah *native;
		bool last;
	} outstanding[SEND_SLOTS];
	bool holding;
	struct ibv_wc held;
	/* The arguments of one post, which are too large for the caller's stack. */
	struct ibv_send_wr requests[VIA_BATCH_FRAMES];
	struct ibv_sge pieces[VIA_BATCH_FRAMES];
};

static void load(void)
{
	static const char *const names[] = { CALLS(NAME) NULL };
	void *library = via_library_load("libibverbs.so.1", names, &ibv, NULL);

	loaded = library;
	if (!loaded)
		return;
	queries = (struct via_verbs_queries){ ibv.query_port, ibv.query_gid, ibv.query_pkey,
					      dlsym(library, "_ibv_query_gid_ex") };
	/* Without it, on older kernels, a fork takes the pinned pages away from the parent. */
	if (ibv.fork_init())
		via_info("ibv_fork_init came too late; to fork safely, set RDMAV_FORK_SAFE=1");
}

static struct verbs *verbs_of(struct via_carrier *carrier)
{
	return via_container_of(carrier, struct verbs, carrier);
}

static int verbs_available(char reason[VIA_REASON_MAX])
{
	struct ibv_device **devices;
	int count = 0;

	pthread_once(&load_once, load);
	if (loaded && (devices = ibv.get_device_list(&count)))
		ibv.free_device_list(devices);
	if (count)
		return 0;
	snprintf(reason, VIA_REASON_MAX, "FI_VIA_LINK=verbs, but %s; use auto",
		 loaded ? "there is no verbs device" : "libibverbs is not installed");
	return -ENODEV;
}

static bool find_device(struct verbs *verbs, const struct via_carrier_config *config)
{
	struct via_verbs_wish wish = via_verbs_wish_for(config->interface->name, &config->host);
	struct ibv_device **devices = ibv.get_device_list(NULL);

	for (unsigned i = 0; devices && devices[i]; i++) {
		struct ibv_context *device = ibv.open_device(devices[i]), *spare = device;
		struct ibv_device_attr attr;
		int count = device && !ibv.query_device(device, &attr) ? attr.phys_port_cnt : 0;

		for (int number = 1; number <= count; number++) {
			struct via_verbs_port port =
				via_verbs_rate_port(&queries, device, number, &wish);

			if (port.fit <= verbs->port.fit)
				continue;
			if (verbs->device != device)
				spare = verbs->device;
			verbs->device = device;
			verbs->port = port;
		}
		if (spare)
			ibv.close_device(spare);
	}
	if (devices)
		ibv.free_device_list(devices);
	verbs->ud_address.gid = verbs->port.gid;
	verbs->ud_address.lid = verbs->port.lid;
	verbs->ud_address.needs_gid = verbs->port.needs_gid;
	verbs->slot_size = ROUTING_HEADER + verbs->port.mtu;
	verbs->carrier.frame_size = verbs->port.mtu - sizeof(struct via_link_header);
	return verbs->device;
}

static bool create_pair(struct verbs *verbs)
{
	struct ibv_qp_init_attr wanted = {
		.send_cq = verbs->sends,
		.recv_cq = verbs->receives,
		.cap = { SEND_SLOTS, RECEIVE_SLOTS, 1, 1, INLINE_WANTED },
		.qp_type = IBV_QPT_UD,
	};
	struct ibv_qp_attr init = { .qp_state = IBV_QPS_INIT,
				    .port_num = verbs->port.number,
				    .pkey_index = verbs->port.pkey_index,
				    .qkey = QUEUE_KEY };

	verbs->pair = ibv.create_qp(verbs->domain, &wanted);
	if (!verbs->pair) {
		wanted.cap.max_inline_data = 0;
		verbs->pair = ibv.create_qp(verbs->domain, &wanted);
	}
	verbs->inline_max = wanted.cap.max_inline_data;
	return verbs->pair &&
	       !(errno = ibv.modify_qp(verbs->pair, &init,
				       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
					       IBV_QP_QKEY)) &&
	       !(errno = ibv.modify_qp(verbs->pair,
				       &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR },
				       IBV_QP_STATE)) &&
	       !(errno = ibv.modify_qp(verbs->pair,
				       &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS },
				       IBV_QP_STATE | IBV_QP_SQ_PSN));
}

static bool create_queues(struct verbs *verbs)
{
	size_t size = via_round_up(verbs->slot_size * (RECEIVE_SLOTS + SEND_SLOTS), 4096);

	return (verbs->slots = aligned_alloc(4096, size)) &&
	       (verbs->domain = ibv.alloc_pd(verbs->device)) &&
	       (verbs->region =
			ibv.reg_mr(verbs->domain, verbs->slots, size, IBV_ACCESS_LOCAL_WRITE)) &&
	       (verbs->channel = ibv.create_comp_channel(verbs->device)) &&
	       !fcntl(verbs->channel->fd, F_SETFL, O_NONBLOCK) &&
	       (verbs->sends = ibv.create_cq(verbs->device, SEND_SLOTS, NULL, verbs->channel, 0)) &&
	       (verbs->receives =
			ibv.create_cq(verbs->device, RECEIVE_SLOTS, NULL, verbs->channel, 0)) &&
	       create_pair(verbs);
}

static void complete_sends(struct verbs *verbs, uint64_t until)
{
	for (; verbs->completed < until; verbs->completed++) {
		const struct send *send = &verbs->outstanding[verbs->completed % SEND_SLOTS];

		if (send->last)
			ibv.destroy_ah(send->native);
	}
}

static void verbs_close(struct via_carrier *carrier)
{
	struct verbs *verbs = verbs_of(carrier);

	if (verbs->pair)
		ibv.destroy_qp(verbs->pair);
	complete_sends(verbs, verbs->posted);
	if (verbs->receives)
		ibv.destroy_cq(verbs->receives);
	if (verbs->sends)
		ibv.destroy_cq(verbs->sends);
	if (verbs->channel)
		ibv.destroy_comp_channel(verbs->channel);
	if (verbs->region)
		ibv.dereg_mr(verbs->region);
	if (verbs->domain)
		ibv.dealloc_pd(verbs->domain);
	if (verbs->device)
		ibv.close_device(verbs->device);
	free(verbs->slots);
	free(verbs);
}

static int verbs_open(const struct via_carrier_config *config, struct via_carrier **carrier,
		      char reason[VIA_REASON_MAX])
{
	struct verbs *verbs;
	int error = verbs_available(reason);

	if (error)
		return error;
	verbs = calloc(1, sizeof(*verbs));
	if (verbs && !find_device(verbs, config)) {
		snprintf(reason, VIA_REASON_MAX,
			 "no active verbs port goes with %s; set FI_VIA_IFACE to its interface",
			 config->interface->name);
	} else if (!verbs || !create_queues(verbs)) {
		snprintf(reason, VIA_REASON_MAX,
			 "cannot set up a verbs queue pair (%s); check ulimit -l", strerror(errno));
	} else {
		verbs->dscp = config->dscp;
		verbs->carrier.ops = &via_verbs_carrier;
		*carrier = &verbs->carrier;
		return 0;
	}
	if (verbs)
		verbs_close(&verbs->carrier);
	return -ENODEV;
}

static int post_receive(struct verbs *verbs, uint64_t slot)
{
	struct ibv_sge piece = { (uintptr_t)verbs->slots + slot * verbs->slot_size,
				 verbs->slot_size, verbs->region->lkey };
	struct ibv_recv_wr request = { .wr_id = slot, .sg_list = &piece, .num_sge = 1 }, *refused;

	return -ibv_post_recv(verbs->pair, &request, &refused);
}

static int verbs_listen(struct via_carrier *carrier)
{
	struct verbs *verbs = verbs_of(carrier);
	int error = 0;

	for (unsigned slot = 0; slot < RECEIVE_SLOTS && !error; slot++)
		error = post_receive(verbs, slot);
	verbs->ud_address.queue_pair = verbs->pair->qp_num;
	memcpy(carrier->hardware, &verbs->ud_address, sizeof(verbs->ud_address));
	carrier->capacity = RECEIVE_SLOTS * VIA_KIB * 3 / 4;
	return error;
}

static struct ibv_ah *ah_for(struct verbs *verbs, const struct via_address_handle *handle,
			     enum via_lane lane)
{
	struct lane_handles *lane_handles = handle->native;
	struct ud_address ud_address;
	struct ibv_ah_attr ah;

	if (lane_handles->by_lane[lane])
		return lane_handles->by_lane[lane];
	memcpy(&ud_address, handle->hardware, sizeof(ud_address));
	ah = (struct ibv_ah_attr){
		.grh = { .dgid = ud_address.gid,
			 .sgid_index = verbs->port.gid_index,
			 .hop_limit = HOP_LIMIT,
			 .traffic_class = via_lane_dscp(verbs->dscp, lane) << 2 },
		.dlid = ud_address.lid,
		.is_global = verbs->port.needs_gid || ud_address.needs_gid,
		.port_num = verbs->port.number,
	};
	lane_handles->by_lane[lane] = ibv.create_ah(verbs->domain, &ah);
	return lane_handles->by_lane[lane] ? lane_handles->by_lane[lane]
					   : lane_handles->by_lane[VIA_LANE_NORMAL];
}

static int verbs_reach(struct via_carrier *carrier, struct via_address_handle *handle,
		       const union via_address *address)
{
	(void)address;
	handle->frame_size = carrier->frame_size;
	handle->native = calloc(1, sizeof(struct lane_handles));
	if (handle->native && ah_for(verbs_of(carrier), handle, VIA_LANE_NORMAL))
		return 0;
	free(handle->native);
	handle->native = NULL;
	return -EHOSTUNREACH;
}

static void reap_sends(struct verbs *verbs)
{
	struct ibv_wc done[SEND_SLOTS / SIGNAL_EVERY];
	int count = ibv_poll_cq(verbs->sends, via_count_of(done), done);

	if (count <= 0)
		return;
	complete_sends(verbs, done[count - 1].wr_id + 1);
	/* A failed send is a lost frame, but it also stops the send queue. */
	if (done[count - 1].status != IBV_WC_SUCCESS)
		ibv.modify_qp(verbs->pair, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS },
			      IBV_QP_STATE);
}

static void release_ah(struct verbs *verbs, struct ibv_ah *ah)
{
	for (uint64_t number = verbs->posted; number-- > verbs->completed;) {
		struct send *send = &verbs->outstanding[number % SEND_SLOTS];

		if (send->native == ah) {
			send->last = true;
			return;
		}
	}
	ibv.destroy_ah(ah);
}

static void verbs_release(struct via_carrier *carrier, struct via_address_handle *handle)
{
	struct lane_handles *lane_handles = handle->native;

	for (unsigned lane = 0; lane < VIA_LANE_COUNT; lane++)
		if (lane_handles->by_lane[lane])
			release_ah(verbs_of(carrier), lane_handles->by_lane[lane]);
	free(lane_handles);
}

static bool verbs_has_room(struct via_carrier *carrier)
{
	struct verbs *verbs = verbs_of(carrier);

	reap_sends(verbs);
	return verbs->posted - verbs->completed + VIA_BATCH_FRAMES < SEND_SLOTS;
}

static int verbs_send(struct via_carrier *carrier, const struct via_address_handle *handle,
		      const struct via_batch *batch)
{
	struct verbs *verbs = verbs_of(carrier);
	struct ibv_send_wr *requests = verbs->requests, *refused = NULL;
	struct ibv_ah *ah = ah_for(verbs, handle, batch->lane);
	struct ibv_sge *pieces = verbs->pieces;
	struct ud_address ud_address;
	unsigned count;
	int error;

	if (verbs->posted - verbs->completed >= SIGNAL_EVERY)
		reap_sends(verbs);
	count = via_min(batch->frame_count, SEND_SLOTS - (verbs->posted - verbs->completed));
	memcpy(&ud_address, handle->hardware, sizeof(ud_address));
	for (unsigned i = 0; i < count; i++) {
		uint64_t number = verbs->posted + i;
		uint8_t *slot =
			verbs->slots + (RECEIVE_SLOTS + number % SEND_SLOTS) * verbs->slot_size;
		struct via_link_header header = handle->header;

		verbs->outstanding[number % SEND_SLOTS] = (struct send){ ah, false };
		header.length = htons(batch->frames[i].length);
		memcpy(slot, &header, sizeof(header));
		via_frame_gather(slot + sizeof(header), batch, &batch->frames[i]);
		pieces[i] =
			(struct ibv_sge){ (uintptr_t)slot, sizeof(header) + batch->frames[i].length,
					  verbs->region->lkey };
		requests[i] = (struct ibv_send_wr){
			.wr_id = number,
			.next = i + 1 < count ? &requests[i + 1] : NULL,
			.sg_list = &pieces[i],
			.num_sge = 1,
			.opcode = IBV_WR_SEND,
			.send_flags = ((number + 1) % SIGNAL_EVERY ? 0 : IBV_SEND_SIGNALED) |
				      (pieces[i].length <= verbs->inline_max ? IBV_SEND_INLINE : 0),
			.wr.ud = { ah, ud_address.queue_pair, QUEUE_KEY },
		};
	}
	error = count ? ibv_post_send(verbs->pair, requests, &refused) : 0;
	carrier->taken = !error ? count : refused ? refused - requests : 0;
	verbs->posted += carrier->taken;
	if (error)
		return error == ENOMEM ? -ENOBUFS : -error;
	return count < batch->frame_count ? -EAGAIN : 0;
}

static bool verbs_peek(struct via_carrier *carrier, struct via_receive_descriptor *received)
{
	struct verbs *verbs = verbs_of(carrier);
	const struct ibv_wc *held = &verbs->held;

	if (!verbs->holding && ibv_poll_cq(verbs->receives, 1, &verbs->held) <= 0)
		return false;
	verbs->holding = true;
	*received = (struct via_receive_descriptor){
		.bytes = verbs->slots + held->wr_id * verbs->slot_size + ROUTING_HEADER
	};
	if (held->status == IBV_WC_SUCCESS && held->byte_len >= ROUTING_HEADER)
		received->length = held->byte_len - ROUTING_HEADER;
	return true;
}

static void verbs_consume(struct via_carrier *carrier)
{
	struct verbs *verbs = verbs_of(carrier);

	verbs->holding = false;
	post_receive(verbs, verbs->held.wr_id);
}

static struct pollfd verbs_arm(struct via_carrier *carrier, bool for_room)
{
	struct verbs *verbs = verbs_of(carrier);
	struct ibv_cq *queue;
	void *context;

	while (!ibv.get_cq_event(verbs->channel, &queue, &context))
		ibv.ack_cq_events(queue, 1);
	ibv_req_notify_cq(verbs->receives, 0);
	if (for_room)
		ibv_req_notify_cq(verbs->sends, 0);
	return (struct pollfd){ .fd = verbs->channel->fd, .events = POLLIN };
}

const struct via_carrier_ops via_verbs_carrier = {
	.kind = VIA_LINK_VERBS,
	.name = "verbs",
	.available = verbs_available,
	.open = verbs_open,
	.close = verbs_close,
	.listen = verbs_listen,
	.reach = verbs_reach,
	.release = verbs_release,
	.send = verbs_send,
	.has_room = verbs_has_room,
	.peek = verbs_peek,
	.consume = verbs_consume,
	.arm = verbs_arm,
};

#else

static int verbs_available(char reason[VIA_REASON_MAX])
{
	snprintf(reason, VIA_REASON_MAX,
		 "FI_VIA_LINK=verbs, but via was built without libibverbs' headers; use auto");
	return -ENODEV;
}

static int verbs_open(const struct via_carrier_config *config, struct via_carrier **carrier,
		      char reason[VIA_REASON_MAX])
{
	(void)config;
	(void)carrier;
	return verbs_available(reason);
}

const struct via_carrier_ops via_verbs_carrier = {
	.kind = VIA_LINK_VERBS,
	.name = "verbs",
	.available = verbs_available,
	.open = verbs_open,
};

#endif
