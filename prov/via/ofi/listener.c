/* SPDX-License-Identifier: BSD-2-Clause */
/* Passive endpoints. One takes its address when that is first asked for, or when it listens. */
#include "ofi/endpoint.h"

#include "ofi/nic.h"
#include <via/library.h>

static void release_address(struct via_fid_listener *listener)
{
	struct via_connection *connection = &listener->connection;
	struct via_fid_fabric *fabric =
		via_container_of(listener->object.parent, struct via_fid_fabric, object);

	if (!connection->ep)
		return;
	via_connection_close(connection);
	pthread_mutex_lock(&fabric->mutex);
	via_list_splice(&fabric->refused, &connection->connreqs);
	pthread_mutex_unlock(&fabric->mutex);
	via_ep_close(connection->ep);
	via_connection_clear(connection);
}

static int take_address(struct via_fid_listener *listener)
{
	struct via_ep_config config = { .domain = &listener->domain,
					.address = listener->address,
					.attributes.connected = true,
					.listens = true };
	struct via_ep *core;
	int error;

	if (listener->connection.ep)
		return 0;
	error = via_ep_open(&config, &core);
	if (!error &&
	    (error = via_connection_init(&listener->connection, core, &listener->fid.fid)))
		release_address(listener);
	return error;
}

int via_fid_listener_name(struct via_fid_listener *listener, union via_address *name)
{
	int error = take_address(listener);

	if (!error)
		*name = listener->connection.ep->greeting.name;
	return error;
}

int via_fid_listener_cede(struct via_fid_listener *listener, union via_address *address)
{
	struct via_ep *core = listener->connection.ep;

	if (listener->connection.state == VIA_LISTENING)
		return -FI_EOPBADSTATE;
	*address = core ? via_ep_bound_address(core) : listener->address;
	release_address(listener);
	return 0;
}

int via_fid_listener_rename(struct via_fid_listener *listener, const union via_address *address)
{
	int error = via_fid_listener_cede(listener, &listener->address);

	if (error)
		return error;
	listener->address = *address;
	return take_address(listener);
}

int via_fid_listen(struct fid_pep *pep)
{
	struct via_fid_listener *listener = via_fid_cast(via_fid_listener, pep);
	int error;

	if (pep->fid.fclass != FI_CLASS_PEP || listener->connection.state == VIA_LISTENING)
		return -FI_EOPBADSTATE;
	error = listener->eq ? take_address(listener) : -FI_ENOEQ;
	if (error)
		return error;
	via_connection_bind(&listener->connection, &listener->eq->core);
	return via_connection_listen(&listener->connection, listener->info);
}

static int listener_close(struct fid *fid)
{
	struct via_fid_listener *listener = via_fid_cast(via_fid_listener, fid);
	int result;

	if (!via_fid_object_may_close(&listener->object, &result))
		return result;
	release_address(listener);
	via_domain_clear(&listener->domain);
	via_library_free_info(listener->info);
	via_fid_object_clear(&listener->object);
	free(listener);
	return 0;
}

static int listener_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct via_fid_listener *listener = via_fid_cast(via_fid_listener, fid);
	int error = other->fclass != FI_CLASS_EQ || listener->eq
			    ? -FI_EINVAL
			    : via_fid_object_use(&listener->object,
						 &via_fid_cast(via_fid_eq, other)->object);

	if (!error)
		listener->eq = via_fid_cast(via_fid_eq, other);
	return error;
}

/* The backlog is bounded by FI_VIA_MAX_PEERS, whatever is asked for. */
static int listener_control(struct fid *fid, int command, void *argument)
{
	return command == FI_BACKLOG ? 0 : -FI_ENOSYS;
}

static int configure(struct via_fid_listener *listener, const struct fi_info *info)
{
	int error = via_domain_init(&listener->domain, false, true);
	struct via_key key = listener->domain.settings.job_key;

	via_fid_name_domain(&listener->domain.settings, info->domain_attr);
	if (!error && info->domain_attr)
		error = via_fid_key_import(&key, info->domain_attr->auth_key,
					   info->domain_attr->auth_key_size);
	if (!error && info->ep_attr)
		error = via_fid_key_import(&key, info->ep_attr->auth_key,
					   info->ep_attr->auth_key_size);
	via_domain_set_key(&listener->domain, &key);
	explicit_bzero(&key, sizeof(key));
	if (!error)
		error = via_fid_source_address(info, &listener->address);
	if (!error && !(listener->info = via_library_copy_info(info)))
		error = -FI_ENOMEM;
	return error;
}

int via_fid_listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **opened,
			  void *context)
{
	static struct fi_ops ops = VIA_FID_OPS(listener_close, listener_bind, listener_control);
	struct via_fid_listener *listener = info ? calloc(1, sizeof(*listener)) : NULL;
	int error;

	if (!listener)
		return info ? -FI_ENOMEM : -FI_EINVAL;
	listener->fid = (struct fid_pep){ { FI_CLASS_PEP, context, &ops },
					  &via_fid_ep_ops,
					  &via_fid_cm_ops };
	via_fid_object_init(&listener->object, &via_fid_cast(via_fid_fabric, fabric)->object);
	via_fid_guard_against_forks(&listener->object, &listener->fid.fid, true);
	error = configure(listener, info);
	if (error)
		listener_close(&listener->fid.fid);
	else
		*opened = &listener->fid;
	return error;
}
