/* SPDX-License-Identifier: BSD-2-Clause */
/* Opening, enabling and closing a queue. */
#include <via/log.h>
#include <via/system.h>

#include "endpoint/progress.h"
#include "endpoint/rx.h"
#include "ops/collective.h"
#include "ops/drain.h"
#include "ops/report.h"
#include "ops/trigger.h"
#include "shm_ext/mappable.h"

enum { DSCP_MASK = 0x3f, DSCP_URGENT_MIN = 40, DSCP_BULK_MAX = 15, DSCP_SCAVENGER_MAX = 8 };

static enum via_lane lane_of(uint32_t traffic_class)
{
	unsigned dscp = traffic_class & DSCP_MASK;

	if (traffic_class & FI_TC_DSCP && dscp)
		return dscp >= DSCP_URGENT_MIN	    ? VIA_LANE_URGENT
		       : dscp <= DSCP_SCAVENGER_MAX ? VIA_LANE_SCAVENGER
		       : dscp <= DSCP_BULK_MAX	    ? VIA_LANE_BULK
						    : VIA_LANE_NORMAL;
	switch (traffic_class) {
	case FI_TC_LOW_LATENCY:
	case FI_TC_NETWORK_CTRL:
		return VIA_LANE_URGENT;
	case FI_TC_BULK_DATA:
		return VIA_LANE_BULK;
	case FI_TC_SCAVENGER:
		return VIA_LANE_SCAVENGER;
	default:
		return VIA_LANE_NORMAL;
	}
}

void via_queue_set_class(struct via_queue *queue, uint32_t traffic_class)
{
	struct via_strand *strand = via_enter_control(queue->home);

	queue->greeting.lane = lane_of(traffic_class);
	via_list_for_each(peer, &queue->peers, struct via_peer, node)
		if (peer->context)
			via_xtp_set_lanes(peer->context, queue->greeting.lane, peer->lane);
	via_leave_control(strand);
}

/* A queue that is bound to every address goes by that of the best interface. */
static void choose_name(struct via_queue *queue)
{
	struct via_interface interface;
	char reason[VIA_REASON_MAX];

	queue->greeting.name = queue->bound;
	if (!via_address_is_wildcard(&queue->bound))
		return;
	if (via_interface_choose(&queue->domain->settings, queue->bound.any.sa_family, NULL, false,
				 &interface, reason))
		interface.address = via_address_loopback(&queue->bound);
	queue->greeting.name = interface.address;
	via_address_stamp(&queue->greeting.name);
}

static int open_paths(struct via_queue *queue, const struct via_queue *parent)
{
	int error;

	if (parent) {
		queue->greeting.name = parent->greeting.name;
		queue->bound = parent->bound;
		via_address_set_port(&queue->bound, 0);
	} else {
		choose_name(queue);
	}
	error = via_remote_open(queue);
	if (error)
		return error;
	if (!parent)
		via_address_set_port(&queue->greeting.name, via_link_port(queue->link));
	if (queue->family)
		queue->family->ports[queue->greeting.queue] = via_link_port(queue->link);
	if (queue->domain->settings.shm && (error = via_local_open(queue)))
		via_warn("no shared memory (%s); local peers will use the network",
			 strerror(-error));
	return 0;
}

static void close_paths(struct via_queue *queue)
{
	if (queue->shm)
		via_shm_close(queue->shm);
	queue->shm = NULL;
	via_remote_close(queue);
}

static void release(struct via_queue *queue)
{
	via_inbox_clear(&queue->own_inbox);
	via_port_table_clear(&queue->ports);
	via_table_clear(&queue->by_alias);
	via_table_clear(&queue->join_counts);
	via_domain_drop_strand(queue->domain, queue->home);
	explicit_bzero(&queue->key, sizeof(queue->key));
	free(queue);
	via_helper_release();
}

int via_queue_open(const struct via_queue_config *config, struct via_queue **opened)
{
	struct via_domain *domain = config->domain;
	int error = via_helper_hold(domain->settings.helper_cpu);
	struct via_queue *queue;

	if (error)
		return error;
	queue = aligned_alloc(VIA_CACHE_LINE, via_round_up(sizeof(*queue), VIA_CACHE_LINE));
	if (!queue) {
		via_helper_release();
		return -ENOMEM;
	}
	*queue = (struct via_queue){
		.home = via_domain_strand(domain),
		.address_mask = UINT64_MAX,
		.inbox = &queue->own_inbox,
		.countdown = 1,
		.verify = domain->settings.verify,
		.domain = domain,
		.family = config->family,
		.greeting = { .queue = config->number, .lane = lane_of(config->traffic_class) },
		.bound = config->address,
		.dscp = config->traffic_class & FI_TC_DSCP ? (int)config->traffic_class & DSCP_MASK
							   : -1,
		.key = config->key ? *config->key : domain->settings.job_key,
	};
	if (queue->key.size)
		via_helper_exit_before_ciphers();
	via_list_init(&queue->busy);
	via_list_init(&queue->strand_node);
	via_list_init(&queue->peers);
	via_list_init(&queue->held_back);
	via_list_init(&queue->av_node);
	via_list_init(&queue->collectives);
	via_inbox_init(&queue->own_inbox, queue->home, &domain->settings);
	queue->own_inbox.outlet = &queue->rx;
	if (domain->directory)
		queue->greeting.directory = via_mappable_offset(domain->directory_memory);
	error = queue->home ? via_random(&queue->greeting.incarnation, sizeof(uint64_t)) : -ENOMEM;
	if (!error)
		error = open_paths(queue, config->parent);
	if (error) {
		close_paths(queue);
		release(queue);
		return error;
	}
	*opened = queue;
	return 0;
}

int via_queue_rename(struct via_queue *queue, const union via_address *address)
{
	union via_address before = queue->bound;
	int error;

	via_address_set_port(&before, via_address_port(&queue->greeting.name));
	close_paths(queue);
	queue->bound = *address;
	error = open_paths(queue, NULL);
	if (!error)
		return 0;
	close_paths(queue);
	queue->bound = before;
	if (open_paths(queue, NULL))
		close_paths(queue);
	return error;
}

int via_queue_enable(struct via_queue *queue)
{
	struct via_strand *strand;

	if (!queue->xtp)
		return -ENETDOWN;
	via_helper_pause();
	strand = via_enter_control(queue->home);
	if (!queue->strand) {
		queue->strand = strand;
		via_list_append(&strand->queues, &queue->strand_node);
		via_helper_attend(strand);
	}
	via_leave_control(strand);
	via_helper_resume();
	return 0;
}

void via_queue_set_av(struct via_queue *queue, struct via_av *av)
{
	via_domain_lock(queue->domain);
	via_list_remove(&queue->av_node);
	queue->av = av;
	if (av)
		via_list_append(&av->queues, &queue->av_node);
	via_domain_unlock(queue->domain);
}

void via_queue_stop_sending(struct via_queue *queue)
{
	struct via_cq *cq = queue->tx.cq;
	struct via_strand *strand;

	via_triggers_drop(queue->domain, queue);
	strand = via_enter_control(queue->home);
	queue->tx = (struct via_outlet){ 0 };
	if (queue->strand) {
		strand = via_queue_drain(queue, strand, cq);
		via_list_for_each(peer, &queue->peers, struct via_peer, node)
			if (via_peer_must_part(peer))
				via_peer_part(peer);
	}
	via_leave_control(strand);
}

void via_queue_forsake_receives(struct via_queue *queue, struct via_strand *strand,
				struct via_inbox *inbox)
{
	queue->rx = (struct via_outlet){ 0 };
	queue->remote_reads = queue->remote_writes = NULL;
	if (queue->shm)
		via_shm_recall_loans(queue->shm, NULL);
	via_list_for_each(peer, &queue->peers, struct via_peer, node)
		via_inflow_disown(peer);
	via_inbox_drop_receives(strand, inbox);
}

void via_queue_stop_receiving(struct via_queue *queue)
{
	struct via_strand *strand;

	via_triggers_drop(queue->domain, &queue->own_inbox);
	strand = via_enter_control(queue->home);
	via_queue_forsake_receives(queue, strand, &queue->own_inbox);
	via_leave_control(strand);
}

void via_queue_close(struct via_queue *queue)
{
	struct via_cq *cq = queue->tx.cq;
	struct via_strand *strand;

	via_triggers_drop(queue->domain, queue);
	strand = via_enter_control(queue->home);
	queue->tx = (struct via_outlet){ 0 };
	queue->closing = true;
	via_collectives_abandon(queue);
	via_leave_control(strand);
	via_queue_stop_receiving(queue);
	strand = via_enter_control(queue->home);
	/* What still arrives must not take the receives of a shared inbox. */
	via_inbox_drop_messages(queue->inbox, queue);
	via_list_for_each(peer, &queue->held_back, struct via_peer, grant.node)
		via_scouts_forget(peer, VIA_ANY_OFFER);
	queue->inbox = &queue->own_inbox;
	if (queue->strand)
		strand = via_queue_drain(queue, strand, cq);
	via_list_for_each(peer, &queue->peers, struct via_peer, node)
		via_peer_part(peer);
	via_list_remove(&queue->strand_node);
	via_run_tasks(strand);
	if (queue->domain->settings.stats)
		via_report_print(queue);
	via_leave_control(strand);
	via_queue_set_av(queue, NULL);
	if (queue->family)
		queue->family->ports[queue->greeting.queue] = 0;
	/* A sleeping helper would keep the sockets, and so the address, alive. */
	via_helper_pause();
	close_paths(queue);
	via_helper_resume();
	release(queue);
}
