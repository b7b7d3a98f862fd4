/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Scalable endpoints and shared contexts. Transmit context i and receive context i are the two
 * directions of endpoint i. All these endpoints exist from the start, so a message may arrive
 * before the application has opened its receive context.
 */
#include "ofi/endpoint.h"

static int scalable_close(struct fid *fid)
{
	struct via_fid_ep *sep = via_fid_cast(via_fid_ep, fid);
	int result;

	if (!via_fid_object_may_close(&sep->object, &result))
		return result;
	while (sep->member_count)
		via_ep_close(sep->members[--sep->member_count].core);
	free(sep->members);
	free(sep->port_map);
	via_fid_ep_free(sep);
	return 0;
}

static int open_members(struct via_fid_ep *sep, const struct fi_info *info)
{
	size_t count = via_max(via_max(info->ep_attr->tx_ctx_cnt, info->ep_attr->rx_ctx_cnt), 1);
	struct via_ep_config config = { 0 };
	int error = via_fid_source_address(info, &config.address);

	if (error || count > VIA_CONTEXTS_MAX || info->ep_attr->type == FI_EP_MSG)
		return -FI_EINVAL;
	sep->members = calloc(count, sizeof(*sep->members));
	config.port_map = sep->port_map = calloc(1, sizeof(*sep->port_map));
	if (!sep->members || !sep->port_map)
		return -FI_ENOMEM;
	for (; config.context < count; config.context++) {
		error = via_fid_ep_open_core(sep, config, &sep->members[config.context].core);
		if (error)
			return error;
		sep->member_count++;
		config.parent = sep->core = sep->members[0].core;
	}
	sep->receives = via_ep_receives(sep->core);
	return 0;
}

int via_fid_scalable_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
			  void *context)
{
	static struct fi_ops ops = VIA_FID_OPS(scalable_close, via_fid_ep_bind, via_fid_ep_control);
	struct via_fid_domain *domain = via_fid_cast(via_fid_domain, fid);
	struct via_fid_ep *sep =
		via_fid_ep_new(domain, &domain->object, FI_CLASS_SEP, &ops, context);
	int error;

	if (!sep)
		return -FI_ENOMEM;
	error = via_fid_ep_adopt_info(sep, info);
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
	struct via_fid_ep *context = via_fid_cast(via_fid_ep, fid);
	int result;

	if (!via_fid_object_may_close(&context->object, &result))
		return result;
	if (fid->fclass == FI_CLASS_TX_CTX)
		via_ep_stop_sending(context->core);
	else
		via_ep_stop_receiving(context->core);
	*context->open_mark = false;
	via_fid_ep_free(context);
	return 0;
}

static int open_context(struct via_fid_ep *sep, int index, size_t fclass, void *user_context,
			struct fid_ep **opened)
{
	static struct fi_ops ops = VIA_FID_OPS(context_close, via_fid_ep_bind, via_fid_ep_control);
	struct via_fid_ep *context;
	struct via_fid_member *member;
	atomic_bool *mark;

	if ((size_t)index >= sep->member_count)
		return -FI_EINVAL;
	member = &sep->members[index];
	mark = fclass == FI_CLASS_TX_CTX ? &member->tx_open : &member->rx_open;
	if (atomic_exchange(mark, true))
		return -FI_EBUSY;
	context = via_fid_ep_new(sep->domain, &sep->object, fclass, &ops, user_context);
	if (!context) {
		*mark = false;
		return -FI_ENOMEM;
	}
	context->open_mark = mark;
	context->core = member->core;
	context->receives = via_ep_receives(member->core);
	context->tx = sep->tx;
	context->rx = sep->rx;
	context->undirected = sep->undirected;
	context->av = sep->av;
	context->eq = sep->eq;
	*opened = &context->fid;
	return 0;
}

/* A field of `attr` that is zero keeps the scalable endpoint's value. */
int via_fid_tx_context_open(struct fid_ep *sep, int index, struct fi_tx_attr *attr,
			    struct fid_ep **tx, void *context)
{
	int error = open_context(via_fid_ep_of(sep), index, FI_CLASS_TX_CTX, context, tx);

	if (!error && attr && attr->op_flags)
		via_fid_ep_of(*tx)->tx.op_flags = attr->op_flags;
	if (!error && attr && attr->tclass)
		via_ep_set_class(via_fid_ep_of(*tx)->core, attr->tclass);
	return error;
}

int via_fid_rx_context_open(struct fid_ep *sep, int index, struct fi_rx_attr *attr,
			    struct fid_ep **rx, void *context)
{
	int error = open_context(via_fid_ep_of(sep), index, FI_CLASS_RX_CTX, context, rx);

	if (!error && attr && attr->op_flags)
		via_fid_ep_of(*rx)->rx.op_flags = attr->op_flags;
	if (!error && attr && attr->caps & FI_DIRECTED_RECV)
		via_fid_ep_of(*rx)->undirected = 0;
	return error;
}

static int shared_tx_close(struct fid *fid)
{
	struct via_fid_shared_tx *shared = via_fid_cast(via_fid_shared_tx, fid);
	int result;

	if (!via_fid_object_may_close(&shared->object, &result))
		return result;
	via_fid_object_clear(&shared->object);
	free(shared);
	return 0;
}

int via_fid_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr,
			   struct fid_stx **opened, void *context)
{
	static struct fi_ops ops =
		VIA_FID_OPS(shared_tx_close, via_fid_no_bind, via_fid_no_control);
	struct via_fid_shared_tx *shared = calloc(1, sizeof(*shared));

	if (!shared)
		return -FI_ENOMEM;
	shared->fid = (struct fid_stx){ { FI_CLASS_STX_CTX, context, &ops }, &via_fid_ep_ops };
	via_fid_object_init(&shared->object, &via_fid_cast(via_fid_domain, domain)->object);
	*opened = &shared->fid;
	return 0;
}

static int shared_rx_close(struct fid *fid)
{
	struct via_fid_ep *shared = via_fid_cast(via_fid_ep, fid);
	struct via_receive_queue *receives = shared->receives;
	struct via_strand *strand;
	int result;

	if (!via_fid_object_may_close(&shared->object, &result))
		return result;
	via_triggers_drop(&shared->domain->core, receives);
	strand = via_enter_control(receives->home);
	via_receive_queue_drop_receives(strand, receives);
	via_receive_queue_clear(receives);
	via_leave_control(strand);
	via_domain_drop_strand(&shared->domain->core, receives->home);
	free(receives);
	via_fid_ep_free(shared);
	return 0;
}

int via_fid_shared_rx_open(struct fid_domain *fid, struct fi_rx_attr *attr, struct fid_ep **opened,
			   void *context)
{
	static struct fi_ops ops =
		VIA_FID_OPS(shared_rx_close, via_fid_ep_bind, via_fid_ep_control);
	struct via_fid_domain *domain = via_fid_cast(via_fid_domain, fid);
	const struct fi_info *info = domain->info;
	struct via_receive_queue *receives;
	struct via_strand *strand;
	struct via_fid_ep *shared;

	if (attr && attr->op_flags & FI_PEER)
		return -FI_EINVAL;
	strand = via_domain_strand(&domain->core);
	receives = malloc(sizeof(*receives));
	shared = strand && receives
			 ? via_fid_ep_new(domain, &domain->object, FI_CLASS_SRX_CTX, &ops, context)
			 : NULL;
	if (!shared) {
		via_domain_drop_strand(&domain->core, strand);
		free(receives);
		return -FI_ENOMEM;
	}
	via_receive_queue_init(receives, strand, &domain->core, NULL);
	shared->receives = receives;
	shared->rx.forced &= ~FI_COMPLETION;
	shared->rx.op_flags = attr ? attr->op_flags : 0;
	if (!((attr && attr->caps ? attr->caps : info->caps) & FI_DIRECTED_RECV) ||
	    (info->ep_attr && info->ep_attr->type == FI_EP_MSG))
		shared->undirected = UINT64_MAX;
	*opened = &shared->fid;
	return 0;
}
