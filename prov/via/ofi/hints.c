/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Matches hints against what via offers. The answer is built first, and the hints are then held
 * against it, so each limit is stated once. Structures are filled field by field: the running
 * library's may be longer than those this file was compiled with.
 */
#include "ofi/hints.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>
#include <via/job.h>
#include <via/library.h>
#include <via/topology.h>

#include "core/limits.h"
#include "endpoint/domain.h"

#define MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define MEMORY_CAPS (FI_RMA | FI_ATOMIC)
#define TRANSFER_CAPS (MESSAGE_CAPS | MEMORY_CAPS | FI_COLLECTIVE)
#define MESSAGE_MODIFIERS (FI_SEND | FI_RECV)
#define MEMORY_MODIFIERS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define REACH_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define DOMAIN_CAPS (REACH_CAPS | FI_SHARED_AV | FI_AV_USER_ID)
#define TX_CAPS                                                                                    \
	(TRANSFER_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_MULTICAST | FI_NAMED_RX_CTX |           \
	 FI_FENCE | FI_TRIGGER)
#define RX_CAPS                                                                                    \
	(TRANSFER_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV |           \
	 FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT | FI_TRIGGER)
/*
 * Capabilities that are offered only on request. MPICH enables everything that it is offered, and
 * treats the error entries of FI_SOURCE_ERR as fatal.
 */
#define ONLY_WHEN_ASKED (FI_COLLECTIVE | FI_SOURCE_ERR | FI_AV_USER_ID)

#define FREE_ORDER                                                                                 \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |          \
	 FI_ORDER_ATOMIC_WAW)
#define ALL_ORDER                                                                                  \
	(FREE_ORDER | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | FI_ORDER_WAW |   \
	 FI_ORDER_WAS | FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |        \
	 FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)

#define TX_OP_FLAGS                                                                                \
	(FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE |                   \
	 FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_MULTICAST | FI_FENCE | FI_REMOTE_CQ_DATA)
/*
 * A receive completes only when its data is in its buffer, even on a device. That satisfies both
 * completion levels.
 */
#define RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE)

#define PROTOCOL_XTP (UINT32_C(1) << 31 | 0x787470) /* provider-specific, "xtp" */
#define ANY_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)

enum {
	/* FI_MR_BASIC and FI_MR_SCALABLE, whose names warn in 2.x. */
	MR_LEGACY_BASIC = 1 << 0,
	MR_LEGACY_SCALABLE = 1 << 1,
	/* Only memory bounds these objects, but tests open as many as are advertised. */
	QUEUES_ADVERTISED = 1024,
	ENDPOINTS_ADVERTISED = 65536,
	REGIONS_ADVERTISED = 1 << 20,
};

bool via_refuse(char reason[VIA_REASON_MAX], const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, VIA_REASON_MAX, format, arguments);
	va_end(arguments);
	return false;
}

void via_hints_init(struct via_hints *hints, uint32_t version, const struct fi_info *given)
{
	*hints = (struct via_hints){ .version = version };
	if (!given)
		return;
	/* The caller's structures may be shorter than those of our headers. */
	memcpy(&hints->info, given, VIA_OLDEST_INFO_SIZE);
	if (given->tx_attr)
		memcpy(&hints->tx, given->tx_attr, VIA_OLDEST_TX_ATTR_SIZE);
	if (given->rx_attr)
		memcpy(&hints->rx, given->rx_attr, VIA_OLDEST_RX_ATTR_SIZE);
	if (given->ep_attr)
		memcpy(&hints->ep, given->ep_attr, VIA_OLDEST_EP_ATTR_SIZE);
	if (given->domain_attr)
		memcpy(&hints->domain, given->domain_attr, VIA_OLDEST_DOMAIN_ATTR_SIZE);
	if (given->domain_attr && !FI_VERSION_LT(version, FI_VERSION(1, 20)))
		hints->max_ep_auth_key = via_domain_attr_tail(given->domain_attr)->max_ep_auth_key;
	if (given->domain_attr && !FI_VERSION_LT(version, FI_VERSION(2, 0)))
		hints->max_group_id = via_domain_attr_tail(given->domain_attr)->max_group_id;
	if (given->fabric_attr)
		memcpy(&hints->fabric, given->fabric_attr, VIA_OLDEST_FABRIC_ATTR_SIZE);
}

static uint64_t hint_or(uint64_t hint, uint64_t otherwise)
{
	return hint ? hint : otherwise;
}

/*
 * Whether the hints ask for FI_AV_AUTH_KEY. Like the tcp provider, via grants that mode with a
 * max_ep_auth_key of 0.
 */
static bool takes_keys_from_av(const struct via_hints *hints)
{
	return hints->domain.auth_key_size == VIA_AV_AUTH_KEY &&
	       !FI_VERSION_LT(hints->version, FI_VERSION(1, 20));
}

static uint64_t asked_caps(const struct via_hints *hints)
{
	return hints->info.caps | hints->tx.caps | hints->rx.caps | hints->domain.caps;
}

/*
 * FI_HMEM needs care, because granting it changes jobs that have no GPU: Open MPI always asks for
 * it, and MPICH uses whatever is listed when it gives no hints. So it is granted only where
 * via_hmem_is_offered, and without hints only under FI_VIA_HMEM=on.
 *
 * Callers of an API version before 1.9 need that setting too, because NCCL is one and takes FI_HMEM
 * to mean GPUDirect. Sandia OpenSHMEM is another, so its users must set it.
 */
void via_hints_consider_hmem(struct via_hints *hints, const struct via_settings *settings)
{
	bool asked = asked_caps(hints) & FI_HMEM;
	bool wanted = settings->hmem == VIA_HMEM_ON
			      ? asked || !hints->info.caps
			      : asked && !FI_VERSION_LT(hints->version, FI_VERSION(1, 9));

	hints->gets_hmem = wanted && via_hmem_is_offered(settings);
}

static uint64_t answer_caps(const struct via_hints *hints, enum fi_ep_type type)
{
	const uint64_t transmit_caps = TX_CAPS;
	uint64_t offered = transmit_caps | RX_CAPS | DOMAIN_CAPS;
	uint64_t caps = asked_caps(hints) | REACH_CAPS;

	if (type != FI_EP_RDM)
		offered &= ~FI_COLLECTIVE;
	if (type != FI_EP_DGRAM)
		offered &= ~FI_MULTICAST;

	if (!hints->info.caps)
		caps |= offered & ~ONLY_WHEN_ASKED;
	if (!(caps & TRANSFER_CAPS))
		caps |= MESSAGE_CAPS | MEMORY_CAPS;
	if (caps & (MESSAGE_CAPS | FI_COLLECTIVE) && !(hints->info.caps & MESSAGE_MODIFIERS))
		caps |= MESSAGE_MODIFIERS;
	if (caps & MEMORY_CAPS && !(hints->info.caps & MEMORY_MODIFIERS))
		caps |= MEMORY_MODIFIERS;
	if (caps & FI_SOURCE_ERR)
		caps |= FI_SOURCE;
	return (caps & offered) | (hints->gets_hmem ? FI_HMEM : 0);
}

/*
 * Ordering after reads makes later operations wait. So a caller that gives tx_attr gets only the
 * orders that it asks for, and those that cost nothing.
 */
static uint64_t answer_order(const struct via_hints *hints)
{
	if (!hints->info.tx_attr)
		return ALL_ORDER;
	return (hints->tx.msg_order | hints->rx.msg_order | FREE_ORDER) & ALL_ORDER;
}

/*
 * libfabric's tests of remote events list every mode, but cannot cope with random keys: fi_multi_mr
 * uses the keys that it requested, and fi_rdm_rma_trigger needs a zero byte in its key. MPIs ask
 * for neither raw keys nor remote events.
 */
static bool needs_own_keys(const struct via_hints *hints)
{
	return hints->domain.mr_mode & FI_MR_RAW && hints->info.caps & FI_RMA_EVENT;
}

/*
 * via requires no mr_mode bit. It grants FI_MR_PROV_KEY to every caller that supports it, because
 * via's keys are random, while an MPI's own are the same in every job. FI_MR_VIRT_ADDR goes only to
 * a caller that lists nothing beyond these two and FI_MR_ALLOCATED. A longer list only says what
 * the application can tolerate.
 */
static int answer_mr_mode(const struct via_hints *hints)
{
	int mode = hints->domain.mr_mode & ~(hints->gets_hmem ? FI_MR_HMEM : 0);
	int legacy = mode & ~FI_MR_LOCAL;

	if (legacy == MR_LEGACY_BASIC)
		return MR_LEGACY_BASIC;
	if (legacy == MR_LEGACY_SCALABLE || FI_VERSION_LT(hints->version, FI_VERSION(1, 5)))
		return MR_LEGACY_SCALABLE;
	if (needs_own_keys(hints))
		return 0;
	return mode & ~(FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED)
		       ? mode & FI_MR_PROV_KEY
		       : mode & ~FI_MR_ALLOCATED;
}

/*
 * MPICH injects whatever fits, even above its eager threshold, but cuts its receives to that
 * threshold. A larger inject size would thus truncate messages.
 */
static size_t answer_inject_size(const struct via_hints *hints)
{
	size_t wanted = via_max(via_job_eager_threshold(), hints->tx.inject_size);

	return via_min(wanted, VIA_INJECT_MAX);
}

/* hwloc is slow to start, so a caller that has no use for contexts gets the count of CPUs. */
static size_t contexts_for_cores(const struct via_hints *hints, uint64_t caps)
{
	bool matters =
		caps & FI_NAMED_RX_CTX || hints->ep.tx_ctx_cnt > 1 || hints->ep.rx_ctx_cnt > 1;
	long cores = matters ? via_core_count() : sysconf(_SC_NPROCESSORS_ONLN);
	long count = 1;

	while (count < cores && count < VIA_CONTEXTS_MAX)
		count *= 2;
	return (size_t)count;
}

static void answer_domain(const struct via_hints *hints, uint64_t caps, struct fi_domain_attr *attr)
{
	const struct fi_domain_attr *hint = &hints->domain;
	size_t contexts = contexts_for_cores(hints, caps);

	attr->domain = hint->domain;
	attr->threading = hint_or(hint->threading, FI_THREAD_SAFE);
	attr->control_progress = hint_or(hint->control_progress, FI_PROGRESS_AUTO);
	attr->data_progress = hint_or(hint->data_progress, FI_PROGRESS_MANUAL);
	attr->resource_mgmt = hint_or(hint->resource_mgmt, FI_RM_ENABLED);
	attr->av_type = hint->av_type;
	attr->mr_mode = answer_mr_mode(hints);
	attr->mr_key_size = sizeof(uint64_t);
	attr->cq_data_size = sizeof(uint64_t);
	attr->cq_cnt = via_max(hint->cq_cnt, QUEUES_ADVERTISED);
	attr->cntr_cnt = via_max(hint->cntr_cnt, QUEUES_ADVERTISED);
	attr->ep_cnt = via_max(hint->ep_cnt, ENDPOINTS_ADVERTISED);
	attr->mr_cnt = via_max(hint->mr_cnt, REGIONS_ADVERTISED);
	attr->tx_ctx_cnt = via_max(hint->tx_ctx_cnt, contexts);
	attr->rx_ctx_cnt = via_max(hint->rx_ctx_cnt, contexts);
	attr->max_ep_tx_ctx = VIA_CONTEXTS_MAX;
	attr->max_ep_rx_ctx = VIA_CONTEXTS_MAX;
	attr->max_ep_stx_ctx = ENDPOINTS_ADVERTISED;
	attr->max_ep_srx_ctx = ENDPOINTS_ADVERTISED;
	attr->mr_iov_limit = VIA_IOV_MAX;
	attr->caps = caps & DOMAIN_CAPS;
	attr->auth_key_size = takes_keys_from_av(hints) ? VIA_AV_AUTH_KEY : 0;
	attr->max_err_data = via_max(hint->max_err_data, VIA_ERROR_DATA_MAX);
	attr->tclass = hint->tclass;
}

void via_hints_answer(const struct via_hints *hints, enum fi_ep_type type, struct fi_info *info)
{
	size_t message_max = type == FI_EP_DGRAM ? VIA_DATAGRAM_MAX : VIA_MESSAGE_MAX;

	info->caps = answer_caps(hints, type);
	/*
	 * Some programs insist on FI_MSG_PREFIX. Granting it with a prefix size of 0 costs nothing.
	 */
	info->mode = hints->info.mode & FI_MSG_PREFIX;
	info->handle = hints->info.handle;
	info->fabric_attr->fabric = hints->fabric.fabric;

	info->tx_attr->caps = info->caps & (TX_CAPS | FI_HMEM);
	info->tx_attr->mode = info->mode;
	info->tx_attr->op_flags = hints->tx.op_flags & TX_OP_FLAGS;
	info->tx_attr->msg_order = answer_order(hints);
	info->tx_attr->inject_size = via_min(answer_inject_size(hints), message_max);
	info->tx_attr->size = hint_or(hints->tx.size, VIA_QUEUE_SIZE_DEFAULT);
	info->tx_attr->iov_limit = VIA_IOV_MAX;
	info->tx_attr->rma_iov_limit = VIA_IOV_MAX;
	info->tx_attr->tclass = hints->tx.tclass;

	info->rx_attr->caps = info->caps & (RX_CAPS | FI_HMEM);
	info->rx_attr->mode = info->mode;
	info->rx_attr->op_flags = hints->rx.op_flags & RX_OP_FLAGS;
	info->rx_attr->msg_order = info->tx_attr->msg_order;
	info->rx_attr->size = hint_or(hints->rx.size, VIA_QUEUE_SIZE_DEFAULT);
	info->rx_attr->iov_limit = VIA_IOV_MAX;

	info->ep_attr->type = type;
	info->ep_attr->protocol = PROTOCOL_XTP;
	info->ep_attr->protocol_version = 1;
	info->ep_attr->max_msg_size = message_max;
	info->ep_attr->max_order_raw_size = message_max;
	info->ep_attr->max_order_war_size = message_max;
	info->ep_attr->max_order_waw_size = message_max;
	info->ep_attr->mem_tag_format = hint_or(hints->ep.mem_tag_format, ANY_TAG_FORMAT);
	info->ep_attr->tx_ctx_cnt = hint_or(hints->ep.tx_ctx_cnt, 1);
	info->ep_attr->rx_ctx_cnt = hint_or(hints->ep.rx_ctx_cnt, 1);

	answer_domain(hints, info->caps, info->domain_attr);
}

void via_hints_answer_newer(struct fi_info *info)
{
	struct via_domain_attr_tail *tail = via_domain_attr_tail(info->domain_attr);

	tail->max_cntr_value = tail->max_err_cntr_value = UINT64_MAX;
}

static bool check_bits(const struct via_hints *hints, const struct fi_info *offer,
		       char reason[VIA_REASON_MAX])
{
	const struct {
		const char *name;
		uint64_t missing;
		enum fi_type type;
	} sets[] = {
		{ "caps", asked_caps(hints) & ~offer->caps, FI_TYPE_CAPS },
		{ "msg_order", (hints->tx.msg_order | hints->rx.msg_order) & ~ALL_ORDER,
		  FI_TYPE_MSG_ORDER },
		{ "comp_order", hints->tx.comp_order | hints->rx.comp_order, FI_TYPE_MSG_ORDER },
		{ "tx_attr op_flags", hints->tx.op_flags & ~TX_OP_FLAGS, FI_TYPE_OP_FLAGS },
		{ "rx_attr op_flags", hints->rx.op_flags & ~RX_OP_FLAGS, FI_TYPE_OP_FLAGS },
	};
	char names[160];

	for (size_t i = 0; i < via_count_of(sets); i++) {
		if (!sets[i].missing)
			continue;
		fi_tostr_r(names, sizeof(names), &sets[i].missing, sets[i].type);
		return via_refuse(reason, "%s %#llx (%s) not offered; drop that from the hints",
				  sets[i].name, (unsigned long long)sets[i].missing, names);
	}
	return true;
}

static size_t own_contexts(size_t count)
{
	return count == FI_SHARED_CONTEXT ? 1 : count;
}

#define LIMIT(part, field)                                                                         \
	{                                                                                          \
		.name = #part "_attr " #field, hints->part.field, offer->part##_attr->field        \
	}

static bool check_limits(const struct via_hints *hints, const struct fi_info *offer,
			 char reason[VIA_REASON_MAX])
{
	const struct {
		const char *name;
		size_t asked, most;
	} limits[] = {
		LIMIT(tx, inject_size),
		LIMIT(tx, iov_limit),
		LIMIT(tx, rma_iov_limit),
		LIMIT(rx, iov_limit),
		LIMIT(ep, protocol_version),
		LIMIT(ep, max_msg_size),
		LIMIT(ep, max_order_raw_size),
		LIMIT(ep, max_order_war_size),
		LIMIT(ep, max_order_waw_size),
		LIMIT(domain, mr_key_size),
		LIMIT(domain, cq_data_size),
		LIMIT(domain, max_ep_tx_ctx),
		LIMIT(domain, max_ep_rx_ctx),
		LIMIT(domain, max_ep_stx_ctx),
		LIMIT(domain, max_ep_srx_ctx),
		LIMIT(domain, mr_iov_limit),
		{ "ep_attr tx_ctx_cnt", own_contexts(hints->ep.tx_ctx_cnt), VIA_CONTEXTS_MAX },
		{ "ep_attr rx_ctx_cnt", own_contexts(hints->ep.rx_ctx_cnt), VIA_CONTEXTS_MAX },
		{ "ep_attr auth_key_size", hints->ep.auth_key_size, VIA_KEY_MAX },
		{ "domain_attr auth_key_size",
		  takes_keys_from_av(hints) ? 0 : hints->domain.auth_key_size, VIA_KEY_MAX },
		{ "domain_attr max_ep_auth_key", hints->max_ep_auth_key, 0 },
		{ "domain_attr max_group_id", hints->max_group_id, 0 },
	};

	for (size_t i = 0; i < via_count_of(limits); i++) {
		if (limits[i].asked > limits[i].most)
			return via_refuse(reason, "%s %zu is too large; ask for at most %zu",
					  limits[i].name, limits[i].asked, limits[i].most);
	}
	return true;
}

static bool check_contexts(const struct fi_ep_attr *attr, char reason[VIA_REASON_MAX])
{
	if (own_contexts(attr->tx_ctx_cnt) == 1 && own_contexts(attr->rx_ctx_cnt) == 1)
		return true;
	if (attr->type == FI_EP_MSG)
		return via_refuse(reason,
				  "FI_EP_MSG is not scalable; ask for one context each way");
	if (attr->tx_ctx_cnt == FI_SHARED_CONTEXT || attr->rx_ctx_cnt == FI_SHARED_CONTEXT)
		return via_refuse(reason,
				  "a scalable endpoint has no FI_SHARED_CONTEXT; give counts");
	return true;
}

bool via_hints_check(const struct via_hints *hints, enum fi_ep_type type,
		     char reason[VIA_REASON_MAX])
{
	struct via_hints parts;
	struct fi_info offer = {
		.tx_attr = &parts.tx,
		.rx_attr = &parts.rx,
		.ep_attr = &parts.ep,
		.domain_attr = &parts.domain,
		.fabric_attr = &parts.fabric,
	};

	if (hints->ep.protocol && hints->ep.protocol != PROTOCOL_XTP)
		return via_refuse(reason, "protocol %u is not via's; ask for FI_PROTO_UNSPEC",
				  hints->ep.protocol);
	if (takes_keys_from_av(hints) &&
	    (hints->domain.auth_key || hints->ep.auth_key || hints->ep.auth_key_size))
		return via_refuse(reason, "FI_AV_AUTH_KEY excludes an auth_key; drop one of them");
	via_hints_answer(hints, type, &offer);
	return check_bits(hints, &offer, reason) && check_limits(hints, &offer, reason) &&
	       check_contexts(offer.ep_attr, reason);
}
