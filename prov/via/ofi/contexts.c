/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Scalable endpoints and shared contexts. Transmit context i and receive context i are the two
 * directions of queue i. All queues exist from the start, so a message may precede its context.
 */
#include "ofi/endpoint.h"

static int scalable_close(struct fid *fid)
{
	struct ofi_endpoint *sep = ofi_cast(ofi_endpoint, fid);
	int result;

	if (!ofi_object_may_close(&sep->object, &result))
		return result;
	while (sep->member_count)
		via_queue_close(sep->members[--sep->member_count].queue);
	free(sep->members);
	free(sep->family);
	ofi_endpoint_free(sep);
	return 0;
}

static int open_members(struct ofi_endpoint *sep, const struct fi_info *info)
{
	size_t count = via_max(via_max(info->ep_attr->tx_ctx_cnt, info->ep_attr->rx_ctx_cnt), 1);
	struct via_queue_config config = { 0 };
	int error = ofi_source_address(info, &config.address);

	if (error || count > VIA_CONTEXTS_MAX || info->ep_attr->type == FI_EP_MSG)
		return -FI_EINVAL;
	sep->members = calloc(count, sizeof(*sep->members));
	config.family = sep->family = calloc(1, sizeof(*sep->family));
	if (!sep->members || !sep->family)
		return -FI_ENOMEM;
	for (; config.number < count; config.number++) {
		error = ofi_endpoint_open_queue(sep, config, &sep->members[config.number].queue);
		if (error)
			return error;
		sep->member_count++;
		config.parent = sep->queue = sep->members[0].queue;
	}
	sep->inbox = sep->queue->inbox;
	return 0;
}

int ofi_scalable_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		      void *context)
{
	static struct fi_ops ops =
		OFI_FID_OPS(scalable_close, ofi_endpoint_bind, ofi_endpoint_control);
	struct ofi_domain *domain = ofi_cast(ofi_domain, fid);
	struct ofi_endpoint *sep =
		ofi_endpoint_new(domain, &domain->object, FI_CLASS_SEP, &ops, context);
	int error;

	if (!sep)
		return -FI_ENOMEM;
	error = ofi_endpoint_adopt_info(sep, info);
	if (!error)
		error = open_members(sep, info);
	if (error)
		scalable_close(&sep->fid.fid);
	else
		*opened = &sep->fid;
	return error;
}

static int context_close(struct fid *fid)
{
	struct ofi_endpoint *context = ofi_cast(ofi_endpoint, fid);
	int result;

	if (!ofi_object_may_close(&context->object, &result))
		return result;
	if (fid->fclass == FI_CLASS_TX_CTX)
		via_queue_stop_sending(context->queue);
	else
		via_queue_stop_receiving(context->queue);
	*context->open_mark = false;
	ofi_endpoint_free(context);
	return 0;
}

static int open_context(struct ofi_endpoint *sep, int index, size_t fclass, void *user_context,
			struct fid_ep **opened)
{
	static struct fi_ops ops =
		OFI_FID_OPS(context_close, ofi_endpoint_bind, ofi_endpoint_control);
	struct ofi_endpoint *context;
	struct ofi_member *member;
	atomic_bool *mark;

	if ((size_t)index >= sep->member_count)
		return -FI_EINVAL;
	member = &sep->members[index];
	mark = fclass == FI_CLASS_TX_CTX ? &member->tx_open : &member->rx_open;
	if (atomic_exchange(mark, true))
		return -FI_EBUSY;
	context = ofi_endpoint_new(sep->domain, &sep->object, fclass, &ops, user_context);
	if (!context) {
		*mark = false;
		return -FI_ENOMEM;
	}
	context->open_mark = mark;
	context->queue = member->queue;
	context->inbox = member->queue->inbox;
	context->tx = sep->tx;
	context->rx = sep->rx;
	context->undirected = sep->undirected;
	context->av = sep->av;
	context->eq = sep->eq;
	*opened = &context->fid;
	return 0;
}

/* A field that is zero is inherited. */
int ofi_tx_context_open(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **tx,
			void *context)
{
	int error = open_context(ofi_endpoint_of(sep), index, FI_CLASS_TX_CTX, context, tx);

	if (!error && attr && attr->op_flags)
		ofi_endpoint_of(*tx)->tx.op_flags = attr->op_flags;
	if (!error && attr && attr->tclass)
		via_queue_set_class(ofi_endpoint_of(*tx)->queue, attr->tclass);
	return error;
}

int ofi_rx_context_open(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **rx,
			void *context)
{
	int error = open_context(ofi_endpoint_of(sep), index, FI_CLASS_RX_CTX, context, rx);

	if (!error && attr && attr->op_flags)
		ofi_endpoint_of(*rx)->rx.op_flags = attr->op_flags;
	if (!error && attr && attr->caps & FI_DIRECTED_RECV)
		ofi_endpoint_of(*rx)->undirected = 0;
	return error;
}

static int shared_tx_close(struct fid *fid)
{
	struct ofi_shared_tx *shared = ofi_cast(ofi_shared_tx, fid);
	int result;

	if (!ofi_object_may_close(&shared->object, &result))
		return result;
	ofi_object_clear(&shared->object);
	free(shared);
	return 0;
}

int ofi_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **opened,
		       void *context)
{
	static struct fi_ops ops = OFI_FID_OPS(shared_tx_close, ofi_no_bind, ofi_no_control);
	struct ofi_shared_tx *shared = calloc(1, sizeof(*shared));

	if (!shared)
		return -FI_ENOMEM;
	shared->fid = (struct fid_stx){ { FI_CLASS_STX_CTX, context, &ops }, &ofi_endpoint_ops };
	ofi_object_init(&shared->object, &ofi_cast(ofi_domain, domain)->object);
	*opened = &shared->fid;
	return 0;
}

static int shared_rx_close(struct fid *fid)
{
	struct ofi_endpoint *shared = ofi_cast(ofi_endpoint, fid);
	struct via_inbox *inbox = shared->inbox;
	struct via_strand *strand;
	int result;

	if (!ofi_object_may_close(&shared->object, &result))
		return result;
	via_triggers_drop(&shared->domain->core, inbox);
	strand = via_enter_control(inbox->home);
	via_inbox_drop_receives(strand, inbox);
	via_inbox_clear(inbox);
	via_leave_control(strand);
	via_domain_drop_strand(&shared->domain->core, inbox->home);
	free(inbox);
	ofi_endpoint_free(shared);
	return 0;
}

int ofi_shared_rx_open(struct fid_domain *fid, struct fi_rx_attr *attr, struct fid_ep **opened,
		       void *context)
{
	static struct fi_ops ops =
		OFI_FID_OPS(shared_rx_close, ofi_endpoint_bind, ofi_endpoint_control);
	struct ofi_domain *domain = ofi_cast(ofi_domain, fid);
	const struct fi_info *info = domain->info;
	struct via_strand *strand = via_domain_strand(&domain->core);
	struct via_inbox *inbox = malloc(sizeof(*inbox));
	struct ofi_endpoint *shared =
		strand && inbox
			? ofi_endpoint_new(domain, &domain->object, FI_CLASS_SRX_CTX, &ops, context)
			: NULL;

	if (!shared) {
		via_domain_drop_strand(&domain->core, strand);
		free(inbox);
		return -FI_ENOMEM;
	}
	via_inbox_init(inbox, strand, &domain->core.settings);
	shared->inbox = inbox;
	shared->rx.forced = 0;
	shared->rx.op_flags = attr ? attr->op_flags : 0;
	if (!((attr && attr->caps ? attr->caps : info->caps) & FI_DIRECTED_RECV) ||
	    (info->ep_attr && info->ep_attr->type == FI_EP_MSG))
		shared->undirected = UINT64_MAX;
	*opened = &shared->fid;
	return 0;
}
