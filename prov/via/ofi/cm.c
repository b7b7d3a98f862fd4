/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_cm(3): names and connections, for endpoints and listeners alike. */
#include "ofi/endpoint.h"

static struct via_connection *connection_of(struct fid_ep *ep)
{
	struct via_ep *core = ep->fid.fclass == FI_CLASS_EP ? via_fid_ep_of(ep)->core : NULL;

	return core ? via_ep_connection(core) : NULL;
}

static int set_name(fid_t fid, void *raw, size_t size)
{
	struct via_fid_ep *endpoint = via_fid_cast(via_fid_ep, fid);
	union via_address address;

	if (!raw || via_address_import(&address, raw, size))
		return -FI_EINVAL;
	if (fid->fclass == FI_CLASS_PEP)
		return via_fid_listener_rename(via_fid_cast(via_fid_listener, fid), &address);
	if (fid->fclass != FI_CLASS_EP || endpoint->enabled)
		return -FI_EOPBADSTATE;
	return via_ep_rename(endpoint->core, &address);
}

static int get_name(fid_t fid, void *buffer, size_t *size)
{
	struct via_fid_ep *endpoint = via_fid_cast(via_fid_ep, fid);
	union via_address name;
	int error = 0;

	if (fid->fclass == FI_CLASS_PEP)
		error = via_fid_listener_name(via_fid_cast(via_fid_listener, fid), &name);
	else if (!endpoint->core)
		error = -FI_EINVAL;
	else
		name = endpoint->given_name.any.sa_family ? endpoint->given_name
							  : endpoint->core->greeting.name;
	return error ? error : via_fid_give_address(&name, buffer, size);
}

static int get_peer(struct fid_ep *ep, void *buffer, size_t *size)
{
	struct via_connection *connection = connection_of(ep);

	return connection && connection->far_name.any.sa_family
		       ? via_fid_give_address(&connection->far_name, buffer, size)
		       : -FI_ENOTCONN;
}

/* Connecting and accepting enable the endpoint if that was not done. */
static int prepare(struct fid_ep *ep)
{
	int error = connection_of(ep) ? via_fid_ep_enable(via_fid_ep_of(ep)) : -FI_EOPNOTSUPP;

	return error || connection_of(ep)->eq ? error : -FI_ENOEQ;
}

static int connect_to(struct fid_ep *ep, const void *raw, const void *data, size_t size)
{
	union via_address address;
	int error = prepare(ep);

	if (error)
		return error;
	if (!raw && via_fid_ep_of(ep)->info)
		raw = via_fid_ep_of(ep)->info->dest_addr;
	if (!raw || via_address_import(&address, raw, sizeof(address)))
		return -FI_EINVAL;
	return via_connection_connect(connection_of(ep), &address, data, size);
}

static int accept_request(struct fid_ep *ep, const void *data, size_t size)
{
	int error = prepare(ep);

	return error ? error : via_connection_accept(connection_of(ep), data, size);
}

static int reject_request(struct fid_pep *pep, fid_t handle, const void *data, size_t size)
{
	if (!handle || handle->fclass != FI_CLASS_CONNREQ)
		return -FI_EINVAL;
	return via_connection_reject(via_container_of(handle, struct via_connreq, fid), data, size);
}

static int shut_down(struct fid_ep *ep, uint64_t flags)
{
	return connection_of(ep) ? via_connection_shut_down(connection_of(ep)) : -FI_EOPNOTSUPP;
}

struct fi_ops_cm via_fid_cm_ops = {
	.size = sizeof(via_fid_cm_ops),
	.setname = set_name,
	.getname = get_name,
	.getpeer = get_peer,
	.connect = connect_to,
	.listen = via_fid_listen,
	.accept = accept_request,
	.reject = reject_request,
	.shutdown = shut_down,
	.join = via_fid_join,
};
