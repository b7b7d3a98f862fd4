/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a forked child may do with its parent's objects. The child has none of an endpoint's sockets
 * and rings, so it must not touch the endpoint, nor anything in the same domain, which could poll
 * it. The fork handler therefore replaces those objects' tables of calls. So no ordinary call has
 * to ask which process it is in.
 *
 * The replacements refuse, with one exception. If the domain has not yet been used and the parent
 * has ended, the child inherits the domain: its endpoints get new sockets, and its objects get
 * their own tables back.
 */
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <via/descriptor.h>
#include <via/fork.h>
#include <via/log.h>
#include <via/times.h>

#include "endpoint/inherit.h"
#include "ofi/endpoint.h"

#ifndef SYS_pidfd_open /* older C libraries lack it; the number is the same on all architectures   \
			*/
#define SYS_pidfd_open 434
#endif

/* Guards `objects`. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct via_list objects = { &objects, &objects };
/* Held while a domain is being inherited. That takes other locks, so it cannot use `mutex`. */
static pthread_mutex_t inheriting = PTHREAD_MUTEX_INITIALIZER;

static struct via_fid_object *object_of(const void *fid)
{
	struct via_fid_object *found = NULL;

	pthread_mutex_lock(&mutex);
	via_list_for_each(object, &objects, struct via_fid_object, node)
		if (object->fid == fid)
			found = object;
	pthread_mutex_unlock(&mutex);
	return found;
}

/* The object's ancestor just below the fabric: a domain, a passive endpoint or a wait set. */
static struct via_fid_object *top_of(struct via_fid_object *object)
{
	while (object->parent->parent)
		object = object->parent;
	return object;
}

/* Whether the object has no state that is shared with other processes, and no descriptor. */
static bool can_be_inherited(const struct via_fid_object *object)
{
	struct via_fid_ep *endpoint = via_fid_cast(via_fid_ep, object->fid);
	const struct via_wait *wait;

	switch (object->saved.fid.fclass) {
	case FI_CLASS_DOMAIN:
		return !via_regions_are_shared(&via_fid_cast(via_fid_domain, object->fid)->core);
	case FI_CLASS_AV:
		return !via_fid_cast(via_fid_av, object->fid)->core.file;
	case FI_CLASS_EP: /* its users would be aliases and groups */
		return endpoint->enabled && !endpoint->core->attributes.connected && !object->users;
	case FI_CLASS_CQ:
		wait = &via_fid_cast(via_fid_cq, object->fid)->core.wait;
		return wait->fd < 0 && !wait->set;
	case FI_CLASS_CNTR:
		wait = &via_fid_cast(via_fid_counter, object->fid)->core.wait;
		return wait->fd < 0 && !wait->set;
	default:
		return false;
	}
}

static bool all_can_be_inherited(struct via_fid_object *top)
{
	bool can = !top->not_inheritable;

	pthread_mutex_lock(&mutex);
	via_list_for_each(object, &objects, struct via_fid_object, node)
		can = can && (top_of(object) != top || can_be_inherited(object));
	pthread_mutex_unlock(&mutex);
	return can;
}

/* How much of the object is libfabric's public structure: the fid and its tables of calls. */
static size_t public_size(size_t fclass)
{
	return fclass == FI_CLASS_EP	   ? sizeof(struct fid_ep)
	       : fclass == FI_CLASS_DOMAIN ? sizeof(struct fid_domain)
					   : sizeof(struct fid_cq);
}

static void restore_all(struct via_fid_object *top)
{
	pthread_mutex_lock(&mutex);
	top->fork_generation = via_fork_generation();
	top->owner = getpid();
	top->parents_only = false;
	via_list_for_each(object, &objects, struct via_fid_object, node)
		if (top_of(object) == top)
			memcpy(object->fid, &object->saved, public_size(object->saved.fid.fclass));
	pthread_mutex_unlock(&mutex);
}

/*
 * The parent of a daemon ends at once, but the child may run first. Without a pidfd, as before
 * Linux 5.3, we can wait only for our own parent. For any other process the answer is then yes, and
 * binding the address finds out the truth.
 */
static bool has_ended(pid_t process, uint64_t patience_ns)
{
	int fd = via_fd_lift(syscall(SYS_pidfd_open, process, 0)), ready;

	if (fd < 0) {
		for (uint64_t ns = 0; getppid() == process && ns < patience_ns; ns += VIA_PROMPT_NS)
			nanosleep(&(struct timespec){ 0, VIA_PROMPT_NS }, NULL);
		return getppid() != process;
	}
	do
		ready = poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, patience_ns / VIA_MILLISECOND);
	while (ready < 0 && errno == EINTR);
	close(fd);
	return ready > 0;
}

static bool inherit_domain(struct via_fid_object *top)
{
	struct via_domain *domain = &via_fid_cast(via_fid_domain, top->fid)->core;
	uint64_t patience_ns = top->waited_for_owner ? 0 : VIA_SETTLE_NS;

	if (!all_can_be_inherited(top) || !via_domain_can_be_inherited(domain))
		return false;
	top->waited_for_owner = true;
	if (!has_ended(top->owner, patience_ns))
		return false;
	if (via_domain_inherit(domain)) {
		top->not_inheritable = true;
		return false;
	}
	top->waited_for_owner = false;
	restore_all(top);
	return true;
}

static ssize_t refuse(void)
{
	via_alert("inherited", "a forked child uses an endpoint or domain of its parent; "
			       "open them after the fork");
	return -FI_EOPBADSTATE;
}

/* Returns 0 if the object now has its own calls again, and otherwise refuses. */
static int inherit(void *fid)
{
	struct via_fid_object *top = top_of(object_of(fid));
	bool ours;

	pthread_mutex_lock(&inheriting);
	ours = top->fork_generation == via_fork_generation() || inherit_domain(top);
	pthread_mutex_unlock(&inheriting);
	return ours ? 0 : refuse();
}

/* Stands for any post or poll. Those may always ask the program to call again. */
static ssize_t inherit_and_retry(void *fid)
{
	int error = inherit(fid);

	return error ? error : -FI_EAGAIN;
}

static int inherit_and_get_name(struct fid *fid, void *address, size_t *size)
{
	int error = inherit(fid);

	return error ? error : fi_getname(fid, address, size);
}

static int inherit_and_insert(struct fid_av *av, const void *addresses, size_t count,
			      fi_addr_t *indexes, uint64_t flags, void *context)
{
	int error = inherit(av);

	return error ? error : fi_av_insert(av, addresses, count, indexes, flags, context);
}

static int inherit_and_register(struct fid *domain, const void *start, size_t size, uint64_t access,
				uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
				void *context)
{
	int error = inherit(domain);

	return error ? error
		     : fi_mr_reg((struct fid_domain *)domain, start, size, access, offset, key,
				 flags, mr, context);
}

static int inherit_and_wait(struct fid_cntr *counter, uint64_t threshold, int timeout_ms)
{
	int error = inherit(counter);

	return error ? error : fi_cntr_wait(counter, threshold, timeout_ms);
}

/* A counter's reads cannot fail, so a refusal shows as no success and one error. */
static uint64_t inherit_and_read(struct fid_cntr *counter)
{
	return inherit(counter) ? 0 : fi_cntr_read(counter);
}

static uint64_t inherit_and_read_errors(struct fid_cntr *counter)
{
	return inherit(counter) ? 1 : fi_cntr_readerr(counter);
}

static int close_nothing(struct fid *fid)
{
	top_of(object_of(fid))->not_inheritable = true;
	return 0;
}

static const char *describe_error(struct fid_cq *cq, int error, const void *data, char *buffer,
				  size_t size)
{
	return via_fid_describe_error(error, data, buffer, size);
}

/* Stands for any table whose calls all return an error code. */
struct any_table {
	size_t size;
	void (*calls[16])(void);
};

static struct any_table refusals, retries;
static struct fi_ops fid_ops;
static struct fi_ops_cm cm_ops;
static struct fi_ops_mr mr_ops;
static struct fi_ops_av av_ops;
static struct fi_ops_cq cq_ops;
static struct fi_ops_cntr counter_ops;

/* Makes every call of a libfabric table, which starts with its size, refuse. */
static void fill_with_refusals(void *table, size_t size)
{
	memcpy(table, &refusals, size);
	memcpy(table, &size, sizeof(size));
}

#define AS(call, function) ((__typeof__(call))(void (*)(void))(function))

static void fill_tables(void)
{
	refusals.size = retries.size = sizeof(struct any_table);
	for (size_t i = 0; i < via_count_of(refusals.calls); i++) {
		refusals.calls[i] = (void (*)(void))refuse;
		retries.calls[i] = (void (*)(void))inherit_and_retry;
	}
	fid_ops = (struct fi_ops){ .size = sizeof(fid_ops),
				   .close = close_nothing,
				   .bind = AS(fid_ops.bind, refuse),
				   .control = AS(fid_ops.control, refuse),
				   .ops_open = AS(fid_ops.ops_open, refuse) };
	fill_with_refusals(&cm_ops, sizeof(cm_ops));
	cm_ops.getname = inherit_and_get_name;
	fill_with_refusals(&mr_ops, sizeof(mr_ops));
	mr_ops.reg = inherit_and_register;
	fill_with_refusals(&av_ops, sizeof(av_ops));
	av_ops.insert = inherit_and_insert;
	memcpy(&cq_ops, &retries, sizeof(cq_ops));
	cq_ops.strerror = describe_error;
	fill_with_refusals(&counter_ops, sizeof(counter_ops));
	counter_ops.read = inherit_and_read;
	counter_ops.readerr = inherit_and_read_errors;
	counter_ops.wait = inherit_and_wait;
}

static void disable(struct via_fid_object *object)
{
	struct fid *fid = object->fid;
	struct fid_domain *domain = (void *)fid;
	struct fid_pep *listener = (void *)fid;
	struct fid_ep *ep = (void *)fid;
	void *table = &refusals, *posts = &retries;

	if (fid->fclass == FI_CLASS_UNSPEC) /* an earlier fork has disabled it */
		return;
	memcpy(&object->saved, fid, public_size(fid->fclass));
	switch (fid->fclass) {
	case FI_CLASS_DOMAIN:
		*domain = (struct fid_domain){ *fid, table, &mr_ops };
		break;
	case FI_CLASS_PEP:
		*listener = (struct fid_pep){ *fid, table, table };
		break;
	case FI_CLASS_CQ:
		((struct fid_cq *)fid)->ops = &cq_ops;
		break;
	case FI_CLASS_CNTR:
		((struct fid_cntr *)fid)->ops = &counter_ops;
		break;
	case FI_CLASS_AV:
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
		*ep = (struct fid_ep){ *fid, table, &cm_ops, posts, posts, posts, posts, table };
	}
	/* Without a class, it is also refused as an argument, as of fi_ep_bind or fi_trywait. */
	fid->fclass = FI_CLASS_UNSPEC;
	fid->ops = &fid_ops;
}

static void enter_child(void)
{
	pthread_mutex_init(&inheriting, NULL);
	fill_tables();
	via_list_for_each(object, &objects, struct via_fid_object, node)
		if (object->parents_only && object->parent->parent)
			object->parent->parents_only = true;
	via_list_for_each(object, &objects, struct via_fid_object, node)
		if (object->parents_only || object->parent->parents_only)
			disable(object);
}

VIA_AT_FORK(enter_child, &mutex)

void via_fid_guard_against_forks(struct via_fid_object *object, struct fid *fid, bool always)
{
	pthread_mutex_lock(&mutex);
	object->fid = fid;
	object->parents_only = always;
	/* The process whose sockets a child must wait for is the one that opened an endpoint. */
	if (always)
		top_of(object)->owner = getpid();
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
