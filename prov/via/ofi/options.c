/* SPDX-License-Identifier: BSD-2-Clause */
/* struct fi_ops_ep: options, cancellation and room in the queues. */
#include "ofi/endpoint.h"

/* Options that are newer than the headers this may be built on. */
enum {
	OPT_CUDA_API_PERMITTED = 10,
	OPT_SHARED_MEMORY_PERMITTED,
	OPT_MAX_MSG_SIZE,
	OPT_MAX_TAGGED_SIZE,
	OPT_MAX_RMA_SIZE,
	OPT_MAX_ATOMIC_SIZE,
	OPT_INJECT_MSG_SIZE,
	OPT_INJECT_TAGGED_SIZE,
	OPT_INJECT_RMA_SIZE,
	OPT_INJECT_ATOMIC_SIZE,
};

/* NULL for a listener or a shared transmit context, which have this table too. */
static struct via_fid_ep *endpoint_of(fid_t fid)
{
	return fid->fclass == FI_CLASS_PEP || fid->fclass == FI_CLASS_STX_CTX
		       ? NULL
		       : via_fid_cast(via_fid_ep, fid);
}

static ssize_t cancel(fid_t fid, void *context)
{
	struct via_fid_ep *endpoint = endpoint_of(fid);
	struct via_receive_queue *receives;

	if (!endpoint)
		return 0;
	receives = fid->fclass == FI_CLASS_TX_CTX ? NULL : endpoint->receives;
	/*
	 * Search the triggers first. One that fires meanwhile becomes a posted receive, which the
	 * second search then finds.
	 */
	if (!via_trigger_cancel(&endpoint->domain->core,
				fid->fclass == FI_CLASS_RX_CTX ? NULL : endpoint->core, receives,
				context) &&
	    receives)
		via_cancel(receives, context);
	return 0;
}

/* The value of an option that is a size limit, or 0 for any other option. */
static size_t limit_of(const struct via_fid_ep *endpoint, int name)
{
	bool datagrams = endpoint && endpoint->core && endpoint->core->attributes.datagrams;

	switch (name) {
	case FI_OPT_CM_DATA_SIZE:
		return VIA_CM_DATA_MAX;
	case OPT_MAX_MSG_SIZE:
	case OPT_MAX_TAGGED_SIZE:
	case OPT_MAX_RMA_SIZE:
		return datagrams ? VIA_DATAGRAM_MAX : VIA_MESSAGE_MAX;
	case OPT_MAX_ATOMIC_SIZE:
		return VIA_ATOMIC_MAX;
	case OPT_INJECT_MSG_SIZE:
	case OPT_INJECT_TAGGED_SIZE:
	case OPT_INJECT_RMA_SIZE:
		return datagrams ? VIA_DATAGRAM_MAX : VIA_INJECT_MAX;
	case OPT_INJECT_ATOMIC_SIZE:
		return datagrams ? VIA_DATAGRAM_MAX : VIA_ATOMIC_MAX;
	default:
		return 0;
	}
}

static bool is_hmem_option(const struct via_fid_ep *endpoint, int name)
{
	return endpoint && endpoint->core && endpoint->core->attributes.devices &&
	       (name == FI_OPT_FI_HMEM_P2P || name == OPT_CUDA_API_PERMITTED);
}

static int give(const void *answer, size_t answer_size, void *value, size_t *size)
{
	size_t room = *size;

	*size = answer_size;
	if (room < answer_size)
		return -FI_ETOOSMALL;
	memcpy(value, answer, answer_size);
	return 0;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *size)
{
	struct via_fid_ep *endpoint = endpoint_of(fid);
	bool is_minimum = endpoint && name == FI_OPT_MIN_MULTI_RECV;
	size_t answer =
		is_minimum ? endpoint->receives->min_multi_receive : limit_of(endpoint, name);

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (is_hmem_option(endpoint, name))
		return name == FI_OPT_FI_HMEM_P2P
			       ? give(&endpoint->p2p, sizeof(int), value, size)
			       : give(&(bool){ true }, sizeof(bool), value, size);
	return answer || is_minimum ? give(&answer, sizeof(answer), value, size) : -FI_ENOPROTOOPT;
}

static void forbid_p2p(struct via_ep *ep, bool forbidden)
{
	struct via_strand *strand = via_enter_control(ep->home);

	ep->attributes.no_p2p = forbidden;
	via_leave_control(strand);
}

/*
 * via cannot work without CUDA calls, since the driver makes every device copy. Between hosts, the
 * data always goes through host memory.
 */
static int set_hmem_option(struct via_fid_ep *endpoint, int name, const void *value, size_t size)
{
	int mode;

	if (size != (name == FI_OPT_FI_HMEM_P2P ? sizeof(mode) : sizeof(bool)))
		return -FI_EINVAL;
	if (name == OPT_CUDA_API_PERMITTED)
		return *(const char *)value ? 0 : -FI_EOPNOTSUPP;
	memcpy(&mode, value, sizeof(mode));
	if (mode == FI_HMEM_P2P_REQUIRED)
		return -FI_EOPNOTSUPP;
	if (mode < FI_HMEM_P2P_ENABLED || mode > FI_HMEM_P2P_DISABLED)
		return -FI_EINVAL;
	endpoint->p2p = mode;
	forbid_p2p(endpoint->core, mode == FI_HMEM_P2P_DISABLED);
	for (size_t i = 1; i < endpoint->member_count; i++)
		forbid_p2p(endpoint->members[i].core, mode == FI_HMEM_P2P_DISABLED);
	return 0;
}

static int permit_shared_memory(struct via_fid_ep *endpoint, bool permitted)
{
	/* A shared receive context has no path of its own. */
	int error = endpoint->core ? via_ep_permit_shared_memory(endpoint->core, permitted)
		    : permitted	   ? 0
				   : -FI_ENOPROTOOPT;

	for (size_t i = 1; i < endpoint->member_count && !error; i++)
		error = via_ep_permit_shared_memory(endpoint->members[i].core, permitted);
	return error;
}

/* Setting a size limit succeeds if via already meets the value, and changes nothing. */
static int set_option(fid_t fid, int level, int name, const void *value, size_t size)
{
	struct via_fid_ep *endpoint = endpoint_of(fid);
	size_t wanted;

	if (level != FI_OPT_ENDPOINT || !endpoint || name == FI_OPT_CM_DATA_SIZE)
		return -FI_ENOPROTOOPT;
	if (is_hmem_option(endpoint, name))
		return set_hmem_option(endpoint, name, value, size);
	if (name == OPT_SHARED_MEMORY_PERMITTED)
		return size == sizeof(bool) ? permit_shared_memory(endpoint, *(const char *)value)
					    : -FI_EINVAL;
	if (name != FI_OPT_MIN_MULTI_RECV && !limit_of(endpoint, name))
		return -FI_ENOPROTOOPT;
	if (size != sizeof(wanted))
		return -FI_EINVAL;
	memcpy(&wanted, value, sizeof(wanted));
	if (name != FI_OPT_MIN_MULTI_RECV)
		return wanted <= limit_of(endpoint, name) ? 0 : -FI_EINVAL;
	via_receive_queue_set_minimum(endpoint->receives, wanted);
	for (size_t i = 1; i < endpoint->member_count; i++)
		via_receive_queue_set_minimum(via_ep_receives(endpoint->members[i].core), wanted);
	return 0;
}

/* The queues grow on demand, so this reports a constant. */
static ssize_t size_left(struct fid_ep *ep)
{
	return via_fid_ep_of(ep)->enabled ? VIA_QUEUE_SIZE_DEFAULT : -FI_EOPBADSTATE;
}

struct fi_ops_ep via_fid_ep_ops = {
	.size = sizeof(via_fid_ep_ops),
	.cancel = cancel,
	.getopt = get_option,
	.setopt = set_option,
	.tx_ctx = via_fid_tx_context_open,
	.rx_ctx = via_fid_rx_context_open,
	.rx_size_left = size_left,
	.tx_size_left = size_left,
};
