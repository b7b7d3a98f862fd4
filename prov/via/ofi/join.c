/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_join and fi_join_collective. */
#include "ofi/av_set.h"
#include "ofi/endpoint.h"

static void release(struct via_fid_mc *mc)
{
	struct via_av *av = mc->endpoint->av;

	if (mc->listening)
		via_ep_leave(mc->endpoint->core, &mc->address);
	if (!mc->group && mc->fid.fi_addr != FI_ADDR_NOTAVAIL) {
		via_av_begin(av);
		via_av_remove(av, mc->fid.fi_addr);
		via_av_end(av);
	}
	via_group_leave(mc->group);
	via_fid_object_clear(&mc->object);
	free(mc);
}

static int mc_close(struct fid *fid)
{
	struct via_fid_mc *mc = via_fid_cast(via_fid_mc, fid);
	int result;

	if (via_fid_object_may_close(&mc->object, &result))
		release(mc);
	return result;
}

static void report(void *pointer, int error)
{
	struct via_fid_mc *mc = pointer;
	struct via_eq *eq = &mc->endpoint->eq->core;
	struct fi_eq_entry entry = { &mc->fid.fid, mc->fid.fid.context, 0 };

	if (error)
		via_eq_post_error(eq, &(struct fi_eq_err_entry){ .fid = entry.fid,
								 .context = entry.context,
								 .err = -error });
	else
		via_eq_post(eq, FI_JOIN_COMPLETE, &entry, sizeof(entry), NULL, 0);
}

static int join_collective(struct via_fid_mc *mc, const struct fi_collective_addr *address)
{
	const struct via_fid_av_set *set = via_fid_cast(via_fid_av_set, address->set);
	int error = address->set ? via_group_create(mc->endpoint->core, set->members, set->count,
						    &mc->group)
				 : -FI_EINVAL;

	if (error)
		return error;
	mc->fid.fi_addr = (uintptr_t)&mc->fid.fid;
	return via_group_join(mc->group, report, mc);
}

static int join_multicast(struct via_fid_mc *mc, const void *raw, uint64_t flags)
{
	struct via_fid_ep *endpoint = mc->endpoint;
	uint64_t index;
	int error;

	if (!endpoint->core->attributes.datagrams || endpoint->core->key.size)
		return -FI_EOPNOTSUPP;
	if (via_address_import(&mc->address, raw, sizeof(mc->address)) ||
	    !via_address_is_multicast(&mc->address))
		return -FI_EINVAL;
	if (flags & FI_RECV || !(flags & FI_SEND)) {
		error = via_ep_join(endpoint->core, &mc->address);
		if (error)
			return error;
		mc->listening = true;
	}
	via_av_begin(endpoint->av);
	error = via_av_insert(endpoint->av, &mc->address, &index);
	via_av_end(endpoint->av);
	if (error)
		return error;
	mc->fid.fi_addr = index;
	report(mc, 0);
	return 0;
}

int via_fid_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **opened,
		 void *context)
{
	static struct fi_ops ops = VIA_FID_OPS(mc_close, via_fid_no_bind, via_fid_no_control);
	struct via_fid_ep *endpoint = via_fid_ep_of(ep);
	struct via_fid_mc *mc;
	int error;

	if (ep->fid.fclass == FI_CLASS_PEP || !address || !endpoint->core || !endpoint->av)
		return -FI_EINVAL;
	if (!endpoint->eq || !endpoint->enabled)
		return endpoint->enabled ? -FI_ENOEQ : -FI_EOPBADSTATE;
	mc = calloc(1, sizeof(*mc));
	if (!mc)
		return -FI_ENOMEM;
	mc->fid = (struct fid_mc){ { FI_CLASS_MC, context, &ops }, FI_ADDR_NOTAVAIL };
	mc->endpoint = endpoint;
	via_fid_object_init(&mc->object, &endpoint->object);
	*opened = &mc->fid;
	error = flags & FI_COLLECTIVE ? join_collective(mc, address)
				      : join_multicast(mc, address, flags);
	if (error) {
		release(mc);
		*opened = NULL;
	}
	return error;
}
