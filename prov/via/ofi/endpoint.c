/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_endpoint(3): opening, enabling, aliasing and closing. */
#include "ofi/endpoint.h"

#include <via/library.h>
#include <via/log.h>

#define ORDERS_AFTER_READS                                                                         \
	(FI_ORDER_RAR | FI_ORDER_WAR | FI_ORDER_SAR | FI_ORDER_RMA_RAR | FI_ORDER_RMA_WAR)
#define ORDERS_WRITES                                                                              \
	(FI_ORDER_RAW | FI_ORDER_WAW | FI_ORDER_SAW | FI_ORDER_WAR | FI_ORDER_WAS |                \
	 FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAW | FI_ORDER_RMA_WAR)
#define ORDERS_AFTER_SENDS (FI_ORDER_WAS | FI_ORDER_RAS)

struct via_fid_ep *via_fid_ep_new(struct via_fid_domain *domain, struct via_fid_object *parent,
				  size_t fclass, struct fi_ops *ops, void *context)
{
	struct via_fid_ep *endpoint = via_fid_allocate(sizeof(*endpoint));

	if (!endpoint)
		return NULL;
	endpoint->fid = (struct fid_ep){ .fid = { fclass, context, ops },
					 .ops = &via_fid_ep_ops,
					 .cm = &via_fid_cm_ops,
					 .msg = &via_fid_message_ops,
					 .rma = &via_fid_rma_ops,
					 .tagged = &via_fid_tagged_ops,
					 .atomic = &via_fid_atomic_ops,
					 .collective = &via_fid_collective_ops };
	endpoint->tx.forced = FI_COMPLETION;
	endpoint->rx.forced = FI_COMPLETION | (domain->core.devices ? FI_HMEM : 0);
	endpoint->domain = domain;
	via_fid_object_init(&endpoint->object, parent);
	via_fid_guard_against_forks(&endpoint->object, &endpoint->fid.fid, true);
	return endpoint;
}

void via_fid_ep_free(struct via_fid_ep *endpoint)
{
	via_library_free_info(endpoint->info);
	via_fid_object_clear(&endpoint->object);
	free(endpoint);
}

int via_fid_ep_adopt_info(struct via_fid_ep *endpoint, const struct fi_info *info)
{
	if (!info || !info->ep_attr)
		return -FI_EINVAL;
	if (info->caps & FI_HMEM && !endpoint->domain->core.devices) {
		via_warn("the endpoint has FI_HMEM, so its domain must be opened with that too");
		return -FI_EINVAL;
	}
	endpoint->info = via_library_copy_info(info);
	if (!endpoint->info)
		return -FI_ENOMEM;
	endpoint->caps = info->caps | (info->rx_attr ? info->rx_attr->caps : 0);
	endpoint->tx.op_flags = info->tx_attr ? info->tx_attr->op_flags : 0;
	endpoint->rx.op_flags = info->rx_attr ? info->rx_attr->op_flags : 0;
	if (!(endpoint->caps & FI_DIRECTED_RECV) || info->ep_attr->type == FI_EP_MSG)
		endpoint->undirected = UINT64_MAX;
	return 0;
}

int via_fid_source_address(const struct fi_info *info, union via_address *address)
{
	if (info->src_addr)
		return via_address_import(address, info->src_addr, info->src_addrlen);
	*address = (union via_address){ 0 };
	address->any.sa_family = info->addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
	return 0;
}

int via_fid_ep_open_core(struct via_fid_ep *endpoint, struct via_ep_config config,
			 struct via_ep **opened)
{
	const struct fi_info *info = endpoint->info;
	uint64_t order = info->tx_attr ? info->tx_attr->msg_order : 0;
	struct via_key key = endpoint->domain->core.settings.job_key;
	int error = via_fid_key_import(&key, info->ep_attr->auth_key, info->ep_attr->auth_key_size);
	struct via_ep *core;

	config.domain = &endpoint->domain->core;
	config.key = &key;
	config.attributes = (struct via_ep_attributes){
		.datagrams = info->ep_attr->type == FI_EP_DGRAM,
		.connected = info->ep_attr->type == FI_EP_MSG,
		.source_errors = endpoint->caps & FI_SOURCE_ERR && info->ep_attr->type != FI_EP_MSG,
		.orders_after_reads = order & ORDERS_AFTER_READS,
		.orders_after_sends = order & ORDERS_AFTER_SENDS,
		.orders_writes = order & ORDERS_WRITES,
	};
	config.traffic_class = info->tx_attr && info->tx_attr->tclass
				       ? info->tx_attr->tclass
				       : endpoint->domain->info->domain_attr->tclass;
	if (!error)
		error = via_ep_open(&config, &core);
	explicit_bzero(&key, sizeof(key));
	if (error)
		return error;
	*opened = core;
	return 0;
}

static bool reports_somewhere(const struct via_binding *binding)
{
	return binding && (binding->cq || binding->messages || binding->reads || binding->writes);
}

/*
 * Whether fi_enable must fail for lack of a completion queue. A queue or a counter on either
 * direction is enough. A context needs neither, nor does an endpoint that is only a target of RMA:
 * Open MPI's one-sided receive context has nothing to report.
 */
static bool lacks_cq(const struct via_fid_ep *endpoint)
{
	const struct via_bindings *bindings;

	if (!endpoint->core || endpoint->fid.fid.fclass != FI_CLASS_EP || endpoint->enabled ||
	    !(endpoint->caps & (FI_MSG | FI_TAGGED | FI_READ | FI_WRITE)))
		return false;
	bindings = &endpoint->core->bindings;
	return !reports_somewhere(&bindings->tx) && !reports_somewhere(&bindings->rx) &&
	       !reports_somewhere(endpoint->receives->binding) &&
	       !bindings->remote[VIA_TALLY_READS] && !bindings->remote[VIA_TALLY_WRITES];
}

static bool lacks_av(const struct via_fid_ep *endpoint)
{
	return endpoint->fid.fid.fclass == FI_CLASS_EP && !via_ep_connection(endpoint->core) &&
	       !endpoint->core->av;
}

int via_fid_ep_enable(struct via_fid_ep *endpoint)
{
	struct via_ep *core = endpoint->core;
	int error = 0;

	if (lacks_av(endpoint))
		return -FI_ENOAV;
	if (endpoint->takes_shared_receive_queue && !via_ep_shares_receives(core)) {
		via_warn("the endpoint has FI_SHARED_CONTEXT; bind a shared receive context first");
		return -FI_EOPBADSTATE;
	}
	if (!endpoint->eq)
		endpoint->eq = endpoint->domain->eq;
	if (core && via_ep_connection(core) && !endpoint->enabled)
		via_connection_bind(via_ep_connection(core),
				    endpoint->eq ? &endpoint->eq->core : NULL);
	if (core)
		error = via_ep_enable(core);
	for (size_t i = 0; i < endpoint->member_count && !error; i++)
		error = via_ep_enable(endpoint->members[i].core);
	endpoint->enabled = !error;
	return error;
}

/* The direction that fi_control's flags name, or NULL unless it is exactly one. */
static struct via_fid_direction *direction_of(struct via_fid_ep *endpoint, uint64_t flags)
{
	flags &= FI_TRANSMIT | FI_RECV;
	return flags == FI_TRANSMIT ? &endpoint->tx : flags == FI_RECV ? &endpoint->rx : NULL;
}

static int alias_close(struct fid *fid)
{
	struct via_fid_ep *alias = via_fid_cast(via_fid_ep, fid);
	int result;

	if (via_fid_object_may_close(&alias->object, &result))
		via_fid_ep_free(alias);
	return result;
}

static int open_alias(struct via_fid_ep *endpoint, const struct fi_alias *request)
{
	static struct fi_ops ops = VIA_FID_OPS(alias_close, via_fid_no_bind, via_fid_ep_control);
	struct via_fid_ep *alias;

	if (!direction_of(endpoint, request->flags))
		return -FI_EINVAL;
	alias = via_fid_ep_new(endpoint->domain, &endpoint->object, endpoint->fid.fid.fclass, &ops,
			       endpoint->fid.fid.context);
	if (!alias)
		return -FI_ENOMEM;
	alias->core = endpoint->core;
	alias->receives = endpoint->receives;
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

int via_fid_ep_control(struct fid *fid, int command, void *argument)
{
	struct via_fid_ep *endpoint = via_fid_cast(via_fid_ep, fid);
	struct via_fid_direction *direction;
	uint64_t *flags = argument;

	if (command == FI_ENABLE)
		return !lacks_av(endpoint) && lacks_cq(endpoint) ? -FI_ENOCQ
								 : via_fid_ep_enable(endpoint);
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
	struct via_fid_ep *endpoint = via_fid_cast(via_fid_ep, fid);
	int result;

	if (!via_fid_object_may_close(&endpoint->object, &result))
		return result;
	if (endpoint->core) {
		if (via_ep_connection(endpoint->core))
			via_connection_close(&endpoint->connection);
		via_ep_close(endpoint->core);
	}
	via_connection_clear(&endpoint->connection);
	via_fid_ep_free(endpoint);
	return 0;
}

/* `handle` is a connection request to accept, or a listener whose address is taken over. */
static int open_connected(struct via_fid_ep *endpoint, struct via_ep_config config,
			  struct fid *handle)
{
	struct via_connreq *connreq = NULL;
	int error = 0;

	if (handle && handle->fclass == FI_CLASS_CONNREQ) {
		connreq = via_container_of(handle, struct via_connreq, fid);
		if (!connreq->listener)
			return -FI_ECONNABORTED;
		endpoint->given_name = connreq->listener->ep->greeting.name;
		config.address = connreq->listener->ep->paths.config.bound;
		via_address_set_port(&config.address, 0);
	} else if (handle) {
		error = handle->fclass == FI_CLASS_PEP
				? via_fid_listener_cede(via_fid_cast(via_fid_listener, handle),
							&config.address)
				: -FI_EINVAL;
	}
	if (!error)
		error = via_fid_ep_open_core(endpoint, config, &endpoint->core);
	if (!error)
		error = via_connection_init(&endpoint->connection, endpoint->core,
					    &endpoint->fid.fid);
	if (!error && connreq)
		via_connection_take(&endpoint->connection, connreq);
	return error;
}

int via_fid_ep_open(struct fid_domain *fid, struct fi_info *info, struct fid_ep **opened,
		    void *context)
{
	static struct fi_ops ops = VIA_FID_OPS(endpoint_close, via_fid_ep_bind, via_fid_ep_control);
	struct via_fid_domain *domain = via_fid_cast(via_fid_domain, fid);
	struct via_fid_ep *endpoint =
		via_fid_ep_new(domain, &domain->object, FI_CLASS_EP, &ops, context);
	struct via_ep_config config = { 0 };
	int error;

	if (!endpoint)
		return -FI_ENOMEM;
	error = via_fid_ep_adopt_info(endpoint, info);
	if (!error)
		error = via_fid_source_address(info, &config.address);
	if (!error)
		error = info->ep_attr->type == FI_EP_MSG
				? open_connected(endpoint, config, info->handle)
				: via_fid_ep_open_core(endpoint, config, &endpoint->core);
	if (error) {
		endpoint_close(&endpoint->fid.fid);
		return error;
	}
	endpoint->receives = via_ep_receives(endpoint->core);
	endpoint->takes_shared_receive_queue = info->ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT;
	*opened = &endpoint->fid;
	return 0;
}
