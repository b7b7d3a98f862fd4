/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_poll(3): the wait sets and poll sets of libfabric 1.x. */
#include "ofi/object.h"

struct via_fid_wait_set {
	struct fid_wait fid;
	struct via_wait core;
	struct via_fid_object object;
};

struct via_fid_poll_set {
	struct fid_poll fid;
	struct via_fid_object object;
	pthread_mutex_t mutex;
	struct via_list members;
};

struct member {
	struct via_list node;
	struct fid *fid;
	struct via_fid_object *object;
};

struct via_wait *via_fid_wait_set_of(struct fid_wait *set)
{
	return set ? &via_fid_cast(via_fid_wait_set, set)->core : NULL;
}

struct via_wait *via_fid_wait_of(struct fid *fid)
{
	switch (fid->fclass) {
	case FI_CLASS_CQ:
		return &via_fid_cast(via_fid_cq, fid)->core.wait;
	case FI_CLASS_CNTR:
		return &via_fid_cast(via_fid_counter, fid)->core.wait;
	case FI_CLASS_EQ:
		return &via_fid_cast(via_fid_eq, fid)->core.wait;
	case FI_CLASS_WAIT:
		return &via_fid_cast(via_fid_wait_set, fid)->core;
	default:
		return NULL;
	}
}

static bool any_member_ready(void *set)
{
	return !via_wait_try(set);
}

static int wait_set_wait(struct fid_wait *fid, int timeout)
{
	struct via_wait *set = via_fid_wait_set_of(fid);

	return via_wait_until(set, timeout, any_member_ready, set) ? 0 : -FI_ETIMEDOUT;
}

static int wait_set_close(struct fid *fid)
{
	struct via_fid_wait_set *set = via_fid_cast(via_fid_wait_set, fid);
	int result;

	if (!via_fid_object_may_close(&set->object, &result) ||
	    (result = via_wait_clear(&set->core)))
		return result;
	via_fid_object_clear(&set->object);
	free(set);
	return 0;
}

int via_fid_wait_control(struct fid *fid, int command, void *argument)
{
	return via_wait_control(via_fid_wait_of(fid), command, argument);
}

int via_fid_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
			  struct fid_wait **opened)
{
	static struct fi_ops fid_ops =
		VIA_FID_OPS(wait_set_close, via_fid_no_bind, via_fid_wait_control);
	static struct fi_ops_wait ops = { sizeof(ops), wait_set_wait };
	enum fi_wait_obj kind =
		attr && attr->wait_obj != FI_WAIT_UNSPEC ? attr->wait_obj : FI_WAIT_FD;
	struct via_fid_wait_set *set = calloc(1, sizeof(*set));
	int error;

	if (!set)
		return -FI_ENOMEM;
	set->fid = (struct fid_wait){ { FI_CLASS_WAIT, NULL, &fid_ops }, &ops };
	via_fid_object_init(&set->object, &via_fid_cast(via_fid_fabric, fabric)->object);
	via_fid_guard_against_forks(&set->object, &set->fid.fid, true);
	error = via_wait_init(&set->core, kind, NULL, NULL, NULL);
	if (error)
		wait_set_close(&set->fid.fid);
	else
		*opened = &set->fid;
	return error;
}

static int poll_set_poll(struct fid_poll *fid, void **contexts, int count)
{
	struct via_fid_poll_set *set = via_fid_cast(via_fid_poll_set, fid);
	int found = 0;

	pthread_mutex_lock(&set->mutex);
	via_list_for_each(member, &set->members, struct member, node)
		if (found < count && via_wait_poll(via_fid_wait_of(member->fid)))
			contexts[found++] = member->fid->context;
	pthread_mutex_unlock(&set->mutex);
	return found;
}

static int poll_set_add(struct fid_poll *fid, struct fid *added, uint64_t flags)
{
	struct via_fid_poll_set *set = via_fid_cast(via_fid_poll_set, fid);
	struct member *member;

	if (added->fclass != FI_CLASS_CQ && added->fclass != FI_CLASS_CNTR)
		return -FI_EINVAL;
	member = malloc(sizeof(*member));
	if (!member)
		return -FI_ENOMEM;
	member->fid = added;
	member->object = added->fclass == FI_CLASS_CQ
				 ? &via_fid_cast(via_fid_cq, added)->object
				 : &via_fid_cast(via_fid_counter, added)->object;
	member->object->users++;
	pthread_mutex_lock(&set->mutex);
	via_list_append(&set->members, &member->node);
	pthread_mutex_unlock(&set->mutex);
	return 0;
}

/* Removes one member, or all members if `removed` is NULL. */
static int poll_set_delete(struct fid_poll *fid, struct fid *removed, uint64_t flags)
{
	struct via_fid_poll_set *set = via_fid_cast(via_fid_poll_set, fid);
	int error = -FI_EINVAL;

	pthread_mutex_lock(&set->mutex);
	via_list_for_each(member, &set->members, struct member, node) {
		if (removed && member->fid != removed)
			continue;
		member->object->users--;
		via_list_remove(&member->node);
		free(member);
		error = 0;
	}
	pthread_mutex_unlock(&set->mutex);
	return error;
}

static int poll_set_close(struct fid *fid)
{
	struct via_fid_poll_set *set = via_fid_cast(via_fid_poll_set, fid);
	int result;

	if (!via_fid_object_may_close(&set->object, &result))
		return result;
	poll_set_delete(&set->fid, NULL, 0);
	via_fid_object_clear(&set->object);
	free(set);
	return 0;
}

int via_fid_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
			  struct fid_poll **opened)
{
	static struct fi_ops fid_ops =
		VIA_FID_OPS(poll_set_close, via_fid_no_bind, via_fid_no_control);
	static struct fi_ops_poll ops = { sizeof(ops), poll_set_poll, poll_set_add,
					  poll_set_delete };
	struct via_fid_poll_set *set = malloc(sizeof(*set));

	if (!set)
		return -FI_ENOMEM;
	*set = (struct via_fid_poll_set){ .fid = { { FI_CLASS_POLL, NULL, &fid_ops }, &ops },
					  .mutex = PTHREAD_MUTEX_INITIALIZER };
	via_list_init(&set->members);
	via_fid_object_init(&set->object, &via_fid_cast(via_fid_domain, domain)->object);
	via_fid_guard_against_forks(&set->object, &set->fid.fid, false);
	*opened = &set->fid;
	return 0;
}
