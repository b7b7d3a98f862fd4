/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a forked child may do with its parent's objects. The child has none of an endpoint's sockets
 * and rings, so it must not touch the endpoint, nor anything in the same domain, which could poll
 * it. The fork handler gives those objects tables of calls that only refuse. So no call has to ask
 * which process it is in.
 */
#include <rdma/fi_endpoint.h>
#include <via/fork.h>
#include <via/log.h>

#include "ofi/object.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct via_list objects = { &objects, &objects };

static ssize_t refuse(void)
{
	via_alert("inherited", "a forked child uses an endpoint or domain of its parent; "
			       "open them after the fork");
	return -FI_EOPBADSTATE;
}

/* Stands for any table whose calls all return an error code. Their arguments are never read. */
static struct {
	size_t size;
	ssize_t (*calls[16])(void);
} refusals = { sizeof(refusals),
	       { refuse, refuse, refuse, refuse, refuse, refuse, refuse, refuse, refuse, refuse,
		 refuse, refuse, refuse, refuse, refuse, refuse } };

#define REFUSE(call) ((__typeof__(call))(void (*)(void))refuse)

static int close_nothing(struct fid *fid)
{
	return 0;
}

/* A counter's reads cannot fail, so it shows no success and one error. */
static uint64_t read_no_success(struct fid_cntr *counter)
{
	refuse();
	return 0;
}

static uint64_t read_one_error(struct fid_cntr *counter)
{
	refuse();
	return 1;
}

static const char *describe_error(struct fid_cq *cq, int error, const void *data, char *buffer,
				  size_t size)
{
	return via_fid_describe_error(error, data, buffer, size);
}

static void disable(struct fid *fid)
{
	static struct fi_ops fid_ops = { .size = sizeof(fid_ops),
					 .close = close_nothing,
					 .bind = REFUSE(fid_ops.bind),
					 .control = REFUSE(fid_ops.control),
					 .ops_open = REFUSE(fid_ops.ops_open) };
	static struct fi_ops_av av_ops;
	static struct fi_ops_cq cq_ops;
	static struct fi_ops_cntr counter_ops;
	struct fid_domain *domain = (void *)fid;
	struct fid_pep *listener = (void *)fid;
	struct fid_ep *ep = (void *)fid;
	void *table = &refusals;

	switch (fid->fclass) {
	case FI_CLASS_UNSPEC: /* an earlier fork has disabled it */
		return;
	case FI_CLASS_DOMAIN:
		*domain = (struct fid_domain){ *fid, table, table };
		break;
	case FI_CLASS_PEP:
		*listener = (struct fid_pep){ *fid, table, table };
		break;
	case FI_CLASS_CQ:
		((struct fid_cq *)fid)->ops = memcpy(&cq_ops, table, sizeof(cq_ops));
		cq_ops.strerror = describe_error;
		break;
	case FI_CLASS_CNTR:
		((struct fid_cntr *)fid)->ops = memcpy(&counter_ops, table, sizeof(counter_ops));
		counter_ops.read = read_no_success;
		counter_ops.readerr = read_one_error;
		break;
	case FI_CLASS_AV:
		memcpy(&av_ops, table, sizeof(av_ops));
		av_ops.size = sizeof(av_ops);
		av_ops.straddr = ((struct fid_av *)fid)->ops->straddr;
		((struct fid_av *)fid)->ops = &av_ops;
		break;
	case FI_CLASS_POLL:
		((struct fid_poll *)fid)->ops = table;
		break;
	case FI_CLASS_WAIT:
		((struct fid_wait *)fid)->ops = table;
		break;
	default:
		*ep = (struct fid_ep){ *fid, table, table, table, table, table, table, table };
	}
	/* Without a class, it is also refused as an argument, as of fi_ep_bind or fi_trywait. */
	fid->fclass = FI_CLASS_UNSPEC;
	fid->ops = &fid_ops;
}

static void enter_child(void)
{
	via_list_for_each(object, &objects, struct via_fid_object, node)
		if (object->parents_only && object->parent->parent)
			object->parent->parents_only = true;
	via_list_for_each(object, &objects, struct via_fid_object, node)
		if (object->parents_only || object->parent->parents_only)
			disable(object->fid);
}

VIA_AT_FORK(enter_child, &mutex)

void via_fid_guard_against_forks(struct via_fid_object *object, struct fid *fid, bool always)
{
	pthread_mutex_lock(&mutex);
	object->fid = fid;
	object->parents_only = always;
	via_list_append(&objects, &object->node);
	pthread_mutex_unlock(&mutex);
}

void via_fid_end_guard(struct via_fid_object *object)
{
	if (!object->fid)
		return;
	pthread_mutex_lock(&mutex);
	via_list_remove(&object->node);
	pthread_mutex_unlock(&mutex);
}
