/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_av_set(3): ordered sets of addresses. */
#include "ofi/av_set.h"

static size_t position(const struct via_fid_av_set *set, uint64_t address)
{
	size_t at = 0;

	while (at < set->count && set->members[at] != address)
		at++;
	return at;
}

static void changed(struct via_fid_av_set *set)
{
	free(set->group);
	set->group = NULL;
}

static int make_room(struct via_fid_av_set *set, size_t more)
{
	uint64_t *members = reallocarray(set->members, set->count + more + 1, sizeof(*members));

	if (!members)
		return -FI_ENOMEM;
	set->members = members;
	changed(set);
	return 0;
}

static int set_union(struct fid_av_set *fid, const struct fid_av_set *other)
{
	struct via_fid_av_set *set = via_fid_cast(via_fid_av_set, fid),
			      *from = via_fid_cast(via_fid_av_set, other);
	int error = make_room(set, from->count);

	for (size_t i = 0; !error && i < from->count; i++)
		if (position(set, from->members[i]) == set->count)
			set->members[set->count++] = from->members[i];
	return error;
}

static int keep(struct via_fid_av_set *set, const struct via_fid_av_set *other, bool those_in_it)
{
	size_t kept = 0;

	for (size_t i = 0; i < set->count; i++)
		if ((set == other || position(other, set->members[i]) < other->count) ==
		    those_in_it)
			set->members[kept++] = set->members[i];
	set->count = kept;
	changed(set);
	return 0;
}

static int set_intersect(struct fid_av_set *set, const struct fid_av_set *other)
{
	return keep(via_fid_cast(via_fid_av_set, set), via_fid_cast(via_fid_av_set, other), true);
}

static int set_diff(struct fid_av_set *set, const struct fid_av_set *other)
{
	return keep(via_fid_cast(via_fid_av_set, set), via_fid_cast(via_fid_av_set, other), false);
}

static int set_insert(struct fid_av_set *fid, fi_addr_t address)
{
	struct via_fid_av_set *set = via_fid_cast(via_fid_av_set, fid);
	int error = position(set, address) < set->count ? -FI_EINVAL : make_room(set, 1);

	if (!error)
		set->members[set->count++] = address;
	return error;
}

static int set_remove(struct fid_av_set *fid, fi_addr_t address)
{
	struct via_fid_av_set *set = via_fid_cast(via_fid_av_set, fid);

	if (position(set, address) == set->count)
		return -FI_EINVAL;
	return keep(set, &(struct via_fid_av_set){ .members = &address, .count = 1 }, false);
}

static int set_address(struct fid_av_set *set, fi_addr_t *address)
{
	*address = (uintptr_t)&set->fid;
	return 0;
}

static int set_close(struct fid *fid)
{
	struct via_fid_av_set *set = via_fid_cast(via_fid_av_set, fid);
	int result;

	if (!via_fid_object_may_close(&set->object, &result))
		return result;
	via_fid_object_clear(&set->object);
	free(set->group);
	free(set->members);
	free(set);
	return 0;
}

static struct fi_ops fid_ops = VIA_FID_OPS(set_close, via_fid_no_bind, via_fid_no_control);

static struct fi_ops_av_set set_ops = {
	.size = sizeof(set_ops),
	.set_union = set_union,
	.intersect = set_intersect,
	.diff = set_diff,
	.insert = set_insert,
	.remove = set_remove,
	.addr = set_address,
};

static int fill(struct via_fid_av_set *set, const struct fi_av_set_attr *attr)
{
	struct via_av *av = &set->av->core;
	bool all = attr->flags & FI_UNIVERSE;
	uint64_t stride = all ? 1 : attr->stride, first = all ? 0 : attr->start_addr;
	int error;

	if (!all && attr->start_addr == FI_ADDR_NOTAVAIL && attr->end_addr == FI_ADDR_NOTAVAIL)
		return 0;
	if (!all && (!stride || attr->end_addr >= av->count || first > attr->end_addr))
		return -FI_EINVAL;
	error = make_room(set, av->count);
	for (uint64_t at = first; !error && at < (all ? av->count : attr->end_addr + 1);
	     at += via_min(stride, av->count))
		if (via_av_address(av, at))
			set->members[set->count++] = at;
	return error;
}

int via_fid_av_set_open(struct fid_av *av, struct fi_av_set_attr *attr, struct fid_av_set **opened,
			void *context)
{
	struct via_fid_av_set *set = attr ? calloc(1, sizeof(*set)) : NULL;
	int error;

	if (!set)
		return attr ? -FI_ENOMEM : -FI_EINVAL;
	set->fid = (struct fid_av_set){ { FI_CLASS_AV_SET, context, &fid_ops }, &set_ops };
	set->av = via_fid_cast(via_fid_av, av);
	via_fid_object_init(&set->object, &set->av->object);
	pthread_mutex_lock(&set->av->core.domain->mutex);
	error = fill(set, attr);
	pthread_mutex_unlock(&set->av->core.domain->mutex);
	if (error)
		set_close(&set->fid.fid);
	else
		*opened = &set->fid;
	return error;
}
