/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_endpoint(3): opening, enabling, aliasing and closing. */
#include "ofi/endpoint.h"

#include <via/log.h>

#define ORDERS_AFTER_READS                                                                         \
	(FI_ORDER_RAR | FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RMA_RAR | FI_ORDER_RMA_WAR)
#define ORDERS_AFTER_SENDS (FI_ORDER_WAS | FI_ORDER_RAS)

struct ofi_endpoint *ofi_endpoint_new(struct ofi_domain *domain, struct ofi_object *parent,
				      size_t fclass, struct fi_ops *ops, void *context)
{
	struct ofi_endpoint *endpoint = ofi_allocate(sizeof(*endpoint));

	if (!endpoint)
		return NULL;
	endpoint->fid = (struct fid_ep){ .fid = { fclass, context, ops },
					 .ops = &ofi_endpoint_ops,
					 .cm = &ofi_cm_ops,
					 .msg = &ofi_message_ops,
					 .rma = &ofi_rma_ops,
					 .tagged = &ofi_tagged_ops,
					 .atomic = &ofi_atomic_ops,
					 .collective = &ofi_collective_ops };
	endpoint->tx.forced = endpoint->rx.forced = FI_COMPLETION;
	endpoint->domain = domain;
	ofi_object_init(&endpoint->object, parent);
	return endpoint;
}

void ofi_endpoint_free(struct ofi_endpoint *endpoint)
{
	fi_freeinfo(endpoint->info);
	ofi_object_clear(&endpoint->object);
	free(endpoint);
}

int ofi_endpoint_adopt_info(struct ofi_endpoint *endpoint, const struct fi_info *info)
{
	if (!info || !info->ep_attr)
		return -FI_EINVAL;
	endpoint->info = fi_dupinfo(info);
	if (!endpoint->info)
		return -FI_ENOMEM;
	endpoint->caps = info->caps | (info->rx_attr ? info->rx_attr->caps : 0);
	endpoint->tx.op_flags = info->tx_attr ? info->tx_attr->op_flags : 0;
	endpoint->rx.op_flags = info->rx_attr ? info->rx_attr->op_flags : 0;
	if (!(endpoint->caps & FI_DIRECTED_RECV) || info->ep_attr->type == FI_EP_MSG)
		endpoint->undirected = UINT64_MAX;
	return 0;
}

int ofi_source_address(const struct fi_info *info, union via_address *address)
{
	if (info->src_addr)
		return via_address_import(address, info->src_addr, info->src_addrlen);
	*address = (union via_address){ 0 };
	address->any.sa_family = info->addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
	return 0;
}

int ofi_endpoint_open_queue(struct ofi_endpoint *endpoint, struct via_queue_config config,
			    struct via_queue **opened)
{
	const struct fi_info *info = endpoint->info;
	uint64_t order = info->tx_attr ? info->tx_attr->msg_order : 0;
	struct via_key key = endpoint->domain->core.settings.job_key;
	int error = ofi_key_import(&key, info->ep_attr->auth_key, info->ep_attr->auth_key_size);
	struct via_queue *queue;

	config.domain = &endpoint->domain->core;
	config.key = &key;
	config.traffic_class = info->tx_attr && info->tx_attr->tclass
				       ? info->tx_attr->tclass
				       : endpoint->domain->info->domain_attr->tclass;
	if (!error)
		error = via_queue_open(&config, &queue);
	explicit_bzero(&key, sizeof(key));
	if (error)
		return error;
	queue->datagrams = info->ep_attr->type == FI_EP_DGRAM;
	queue->source_errors = endpoint->caps & FI_SOURCE_ERR && info->ep_attr->type != FI_EP_MSG;
	queue->orders_after_reads = order & ORDERS_AFTER_READS;
	queue->orders_after_sends = order & ORDERS_AFTER_SENDS;
	*opened = queue;
	return 0;
}

int ofi_endpoint_enable(struct ofi_endpoint *endpoint)
{
	struct via_queue *queue = endpoint->queue;
	int error = 0;

	if (endpoint->fid.fid.fclass == FI_CLASS_EP && !queue->connection && !queue->av)
		return -FI_ENOAV;
	if (endpoint->takes_shared_inbox && endpoint->inbox == &queue->own_inbox) {
		via_warn("the endpoint has FI_SHARED_CONTEXT; bind a shared receive context first");
		return -FI_EOPBADSTATE;
	}
	if (!endpoint->eq)
		endpoint->eq = endpoint->domain->eq;
	if (queue && queue->connection && !endpoint->enabled)
		queue->connection->eq = endpoint->eq ? &endpoint->eq->core : NULL;
	if (queue)
		error = via_queue_enable(queue);
	for (size_t i = 0; i < endpoint->member_count && !error; i++)
		error = via_queue_enable(endpoint->members[i].queue);
	endpoint->enabled = !error;
	return error;
}

/* The direction that fi_control's flags name, or NULL unless it is exactly one. */
static struct ofi_direction *direction_of(struct ofi_endpoint *endpoint, uint64_t flags)
{
	flags &= FI_TRANSMIT | FI_RECV;
	return flags == FI_TRANSMIT ? &endpoint->tx : flags == FI_RECV ? &endpoint->rx : NULL;
}

static int alias_close(struct fid *fid)
{
	struct ofi_endpoint *alias = ofi_cast(ofi_endpoint, fid);
	int result;

	if (ofi_object_may_close(&alias->object, &result))
		ofi_endpoint_free(alias);
	return result;
}

static int open_alias(struct ofi_endpoint *endpoint, const struct fi_alias *request)
{
	static struct fi_ops ops = OFI_FID_OPS(alias_close, ofi_no_bind, ofi_endpoint_control);
	struct ofi_endpoint *alias;

	if (!direction_of(endpoint, request->flags))
		return -FI_EINVAL;
	alias = ofi_endpoint_new(endpoint->domain, &endpoint->object, endpoint->fid.fid.fclass,
				 &ops, endpoint->fid.fid.context);
	if (!alias)
		return -FI_ENOMEM;
	alias->queue = endpoint->queue;
	alias->inbox = endpoint->inbox;
	alias->tx = endpoint->tx;
	alias->rx = endpoint->rx;
	alias->undirected = endpoint->undirected;
	alias->av = endpoint->av;
	alias->eq = endpoint->eq;
	alias->enabled = true;
	alias->given_name = endpoint->given_name;
	direction_of(alias, request->flags)->op_flags = request->flags & ~(FI_TRANSMIT | FI_RECV);
	*request->fid = &alias->fid.fid;
	return 0;
}

int ofi_endpoint_control(struct fid *fid, int command, void *argument)
{
	struct ofi_endpoint *endpoint = ofi_cast(ofi_endpoint, fid);
	struct ofi_direction *direction;
	uint64_t *flags = argument;

	if (command == FI_ENABLE)
		return ofi_endpoint_enable(endpoint);
	if (command == FI_ALIAS)
		return argument ? open_alias(endpoint, argument) : -FI_EINVAL;
	if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return -FI_ENOSYS;
	if (!flags || !(direction = direction_of(endpoint, *flags)))
		return -FI_EINVAL;
	if (command == FI_GETOPSFLAG)
		*flags = direction->op_flags;
	else
		direction->op_flags = *flags & ~(FI_TRANSMIT | FI_RECV);
	return 0;
}

static int endpoint_close(struct fid *fid)
{
	struct ofi_endpoint *endpoint = ofi_cast(ofi_endpoint, fid);
	int result;

	if (!ofi_object_may_close(&endpoint->object, &result))
		return result;
	if (endpoint->queue) {
		if (endpoint->queue->connection)
			via_connection_close(&endpoint->connection);
		via_queue_close(endpoint->queue);
	}
	via_connection_clear(&endpoint->connection);
	ofi_endpoint_free(endpoint);
	return 0;
}

/* `handle` is a connection request to accept, or a listener whose address is taken over. */
static int open_connected(struct ofi_endpoint *endpoint, struct via_queue_config config,
			  struct fid *handle)
{
	struct via_invitation *invitation = NULL;
	int error = 0;

	if (handle && handle->fclass == FI_CLASS_CONNREQ) {
		invitation = via_container_of(handle, struct via_invitation, fid);
		if (!invitation->listener)
			return -FI_ECONNABORTED;
		endpoint->given_name = invitation->listener->queue->greeting.name;
		config.address = invitation->listener->queue->bound;
		via_address_set_port(&config.address, 0);
	} else if (handle) {
		error = handle->fclass == FI_CLASS_PEP
				? ofi_listener_cede(ofi_cast(ofi_listener, handle), &config.address)
				: -FI_EINVAL;
	}
	if (!error)
		error = ofi_endpoint_open_queue(endpoint, config, &endpoint->queue);
	if (!error)
		error = via_connection_init(&endpoint->connection, endpoint->queue,
					    &endpoint->fid.fid);
	if (!error && invitation)
		via_connection_take(&endpoint->connection, invitation);
	return error;
}

int ofi_endpoint_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		      void *context)
{
	static struct fi_ops ops =
		OFI_FID_OPS(endpoint_close, ofi_endpoint_bind, ofi_endpoint_control);
	struct ofi_domain *domain = ofi_cast(ofi_domain, fid);
	struct ofi_endpoint *endpoint =
		ofi_endpoint_new(domain, &domain->object, FI_CLASS_EP, &ops, context);
	struct via_queue_config config = { 0 };
	int error;

	if (!endpoint)
		return -FI_ENOMEM;
	error = ofi_endpoint_adopt_info(endpoint, info);
	if (!error)
		error = ofi_source_address(info, &config.address);
	if (!error)
		error = info->ep_attr->type == FI_EP_MSG
				? open_connected(endpoint, config, info->handle)
				: ofi_endpoint_open_queue(endpoint, config, &endpoint->queue);
	if (error) {
		endpoint_close(&endpoint->fid.fid);
		return error;
	}
	endpoint->inbox = endpoint->queue->inbox;
	endpoint->takes_shared_inbox = info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT;
	*opened = &endpoint->fid;
	return 0;
}
