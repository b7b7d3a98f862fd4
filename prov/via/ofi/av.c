/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_av(3). Maps and tables are the same thing here: an fi_addr_t is always an index. */
#include <ctype.h>
#include <netdb.h>
#include <stdio.h>

#include "ofi/newer.h"
#include "ofi/object.h"

/* The value of FI_EVENT. libfabric 2.x deprecates that name, so using it causes a warning. */
#define ASYNCHRONOUS FI_COMPLETION

enum { CONTEXT_BITS_MAX = 32 };

static int family_of(const struct via_fid_av *av)
{
	return av->domain->info->addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET;
}

/* One call's insertions, and where their results go. */
struct insertion {
	struct via_fid_av *av;
	fi_addr_t *results;
	uint64_t flags;
	void *context;
	size_t tried, inserted;
};

static int check(const struct insertion *insertion)
{
	const struct via_fid_av *av = insertion->av;

	if (av->flags & ASYNCHRONOUS && !av->eq)
		return -FI_ENOEQ;
	if (insertion->flags & ~(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID | VIA_FIREWALL_ADDR))
		return -FI_EBADFLAGS;
	if (insertion->flags & FI_AV_USER_ID &&
	    (!insertion->results || av->flags & FI_AV_USER_ID ||
	     av->domain->info->domain_attr->auth_key_size == VIA_AV_AUTH_KEY))
		return -FI_EINVAL;
	if (insertion->flags & FI_SYNC_ERR && (!insertion->context || av->flags & ASYNCHRONOUS))
		return -FI_EINVAL;
	return av->flags & FI_READ ? -FI_EACCES : 0;
}

/*
 * Inserts one address and records the result. `error` is nonzero if the caller failed to parse or
 * resolve the address.
 */
static void insert(struct insertion *insertion, const union via_address *address, int error)
{
	struct via_fid_av *av = insertion->av;
	size_t at = insertion->tried++;
	uint64_t index;

	if (!error && (address->any.sa_family != family_of(av) ||
		       (via_address_is_wildcard(address) && !via_address_port(address))))
		error = -FI_EINVAL;
	if (!error)
		error = via_av_insert(&av->core, address, &index);
	if (!error && insertion->flags & FI_AV_USER_ID &&
	    (error = via_av_set_user_id(&av->core, index, insertion->results[at])))
		via_av_remove(&av->core, index);
	insertion->inserted += !error;
	if (insertion->results)
		insertion->results[at] = error ? FI_ADDR_NOTAVAIL : index;
	if (insertion->flags & FI_SYNC_ERR)
		((int *)insertion->context)[at] = -error;
	if (error && av->flags & ASYNCHRONOUS)
		via_eq_post_error(&av->eq->core,
				  &(struct fi_eq_err_entry){ .fid = &av->fid.fid,
							     .context = insertion->context,
							     .data = at,
							     .err = -error });
}

static int conclude(const struct insertion *insertion)
{
	struct via_fid_av *av = insertion->av;
	struct fi_eq_entry entry = { &av->fid.fid, insertion->context, insertion->inserted };

	if (av->flags & ASYNCHRONOUS)
		return via_eq_post(&av->eq->core, FI_AV_COMPLETE, &entry, sizeof(entry), NULL, 0);
	return (int)insertion->inserted;
}

static int av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *results,
		     uint64_t flags, void *context)
{
	struct insertion insertion = {
		via_fid_cast(via_fid_av, fid), results, flags, context, 0, 0
	};
	size_t size = family_of(insertion.av) == AF_INET6 ? sizeof(struct sockaddr_in6)
							  : sizeof(struct sockaddr_in);
	int error = count && !addresses ? -FI_EINVAL : check(&insertion);
	union via_address address;

	if (error)
		return error;
	via_av_begin(&insertion.av->core);
	for (size_t i = 0; i < count; i++)
		insert(&insertion, &address,
		       via_address_import(&address, (const char *)addresses + i * size, size));
	via_av_end(&insertion.av->core);
	return conclude(&insertion);
}

/*
 * Resolves the host that comes `step` places after `node`, for fi_av_insertsym. `step` is added to
 * a numeric address, or to the number at the end of a host name.
 */
static int resolve(union via_address *address, const char *node, size_t step, const char *service,
		   int family)
{
	size_t length = strlen(node), stem = length;
	char name[NI_MAXHOST];

	if (!via_address_resolve(address, node, service, family, true)) {
		via_address_advance(address, step);
		return 0;
	}
	while (stem && isdigit((unsigned char)node[stem - 1]))
		stem--;
	if (step && (stem == length || strstr(node, "://")))
		return -FI_EINVAL;
	snprintf(name, sizeof(name), "%.*s%0*llu", (int)stem, node, (int)(length - stem),
		 strtoull(node + stem, NULL, 10) + step);
	return via_address_resolve(address, step ? name : node, service, family, false);
}

static int av_insertsym(struct fid_av *fid, const char *node, size_t node_count,
			const char *service, size_t service_count, fi_addr_t *results,
			uint64_t flags, void *context)
{
	struct insertion insertion = {
		via_fid_cast(via_fid_av, fid), results, flags, context, 0, 0
	};
	int error = node ? check(&insertion) : -FI_EINVAL;

	if (error)
		return error;
	for (size_t i = 0; i < node_count; i++) {
		union via_address address = { 0 };
		size_t port;

		/* A name server may be slow, so the strands are not locked for it. */
		error = resolve(&address, node, i, service, family_of(insertion.av));
		port = via_address_port(&address);
		via_av_begin(&insertion.av->core);
		for (size_t j = 0; j < service_count; j++) {
			via_address_set_port(&address, port + j);
			insert(&insertion, &address, port + j > UINT16_MAX ? -FI_EINVAL : error);
		}
		via_av_end(&insertion.av->core);
	}
	return conclude(&insertion);
}

static int av_insertsvc(struct fid_av *av, const char *node, const char *service, fi_addr_t *result,
			uint64_t flags, void *context)
{
	return av_insertsym(av, node, 1, service, 1, result, flags, context);
}

static int av_remove(struct fid_av *fid, fi_addr_t *addresses, size_t count, uint64_t flags)
{
	struct via_fid_av *av = via_fid_cast(via_fid_av, fid);
	int error = 0;

	if (flags || av->flags & FI_READ)
		return flags ? -FI_EBADFLAGS : -FI_EACCES;
	via_av_begin(&av->core);
	for (size_t i = 0; i < count; i++)
		if (via_av_remove(&av->core, via_av_index(&av->core, addresses[i])))
			error = -FI_EINVAL;
	via_av_end(&av->core);
	return error;
}

static int av_lookup(struct fid_av *fid, fi_addr_t address, void *buffer, size_t *size)
{
	struct via_av *av = &via_fid_cast(via_fid_av, fid)->core;
	const union via_address *found;

	via_av_refresh(av);
	pthread_mutex_lock(&av->domain->mutex);
	found = via_av_address(av, via_av_index(av, address));
	if (found)
		via_fid_give_address(found, buffer, size);
	pthread_mutex_unlock(&av->domain->mutex);
	return found ? 0 : -FI_EINVAL;
}

static const char *av_straddr(struct fid_av *av, const void *raw, char *buffer, size_t *size)
{
	char text[VIA_ADDRESS_URI_MAX];
	union via_address address;

	if (via_address_import(&address, raw, sizeof(address)))
		return NULL;
	*size = 1 + snprintf(buffer, buffer ? *size : 0, "%s", via_address_uri(&address, text));
	return buffer;
}

/* via advertises a max_ep_auth_key of 0, so an address vector holds no authorization keys. */
static int av_insert_auth_key(struct fid_av *av, const void *key, size_t size, fi_addr_t *address,
			      uint64_t flags)
{
	return -FI_ENOSYS;
}

static int av_lookup_auth_key(struct fid_av *av, fi_addr_t address, void *key, size_t *size)
{
	return -FI_ENOSYS;
}

static int av_set_user_id(struct fid_av *fid, fi_addr_t address, fi_addr_t id, uint64_t flags)
{
	struct via_av *av = &via_fid_cast(via_fid_av, fid)->core;
	int error;

	if (flags || !av->ids_only)
		return flags ? -FI_EBADFLAGS : -FI_EINVAL;
	via_av_begin(av);
	error = via_av_set_user_id(av, via_av_index(av, address), id);
	via_av_end(av);
	return error;
}

static int av_close(struct fid *fid)
{
	struct via_fid_av *av = via_fid_cast(via_fid_av, fid);
	int result;

	if (!via_fid_object_may_close(&av->object, &result))
		return result;
	via_av_clear(&av->core);
	via_fid_object_clear(&av->object);
	free(av);
	return 0;
}

static int av_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct via_fid_av *av = via_fid_cast(via_fid_av, fid);
	int error =
		other->fclass != FI_CLASS_EQ || av->eq || flags
			? -FI_EINVAL
			: via_fid_object_use(&av->object, &via_fid_cast(via_fid_eq, other)->object);

	if (!error)
		av->eq = via_fid_cast(via_fid_eq, other);
	return error;
}

static struct fi_ops fid_ops = VIA_FID_OPS(av_close, av_bind, via_fid_no_control);

static struct via_ops_av av_ops = {
	.size = sizeof(av_ops),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = av_insertsym,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.av_set = via_fid_av_set_open,
	.insert_auth_key = av_insert_auth_key,
	.lookup_auth_key = av_lookup_auth_key,
	.set_user_id = av_set_user_id,
};

int via_fid_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
		    void *context)
{
	struct via_fid_av *av;
	int error = 0;

	if (!attr || attr->type > FI_AV_TABLE || (unsigned)attr->rx_ctx_bits > CONTEXT_BITS_MAX ||
	    (attr->flags & FI_READ && !attr->name) || attr->flags & FI_PEER)
		return -FI_EINVAL;
	if (attr->flags & ~(ASYNCHRONOUS | FI_READ | FI_SYMMETRIC | FI_AV_USER_ID))
		return -FI_EBADFLAGS;
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	av->fid =
		(struct fid_av){ { FI_CLASS_AV, context, &fid_ops }, (struct fi_ops_av *)&av_ops };
	av->domain = via_fid_cast(via_fid_domain, domain);
	av->flags = attr->flags;
	via_fid_object_init(&av->object, &av->domain->object);
	via_fid_guard_against_forks(&av->object, &av->fid.fid, attr->name);
	via_av_init(&av->core, &av->domain->core, attr->rx_ctx_bits);
	av->core.ids_only = attr->flags & FI_AV_USER_ID;
	if (attr->name)
		error = via_av_file_open(&av->core, attr->name, attr->count, attr->flags & FI_READ,
					 &attr->map_addr);
	if (error) {
		av_close(&av->fid.fid);
		return error;
	}
	via_av_refresh(&av->core);
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	*opened = &av->fid;
	return 0;
}
