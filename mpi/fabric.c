/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The endpoint stays open until the process ends, since callbacks within MPI_Finalize may still
 * call collectives. One mutex serializes its use, and is never held during a call of the MPI.
 */
#include "fabric.h"

#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_via.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <via/base.h>
#include <via/job.h>

/*
 * A member that is on time answers within so many polls. After that it may be waiting for our
 * MPI, as the origin of a put does.
 */
enum { POLLS_PER_PROGRESS = 64 };

struct operation {
	bool ended;
	int error;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_eq *eq;
static struct fid_ep *ep;
static bool must_sleep; /* Hydra has started more ranks than this host has CPUs */

static int open_objects(struct fi_info *info)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_CONTEXT };
	struct fi_eq_attr eq_attr = { 0 };
	int error;

	if ((error = fi_domain(fabric, info, &domain, NULL)) ||
	    (error = fi_av_open(domain, &av_attr, &av, NULL)) ||
	    (error = fi_cq_open(domain, &cq_attr, &cq, NULL)) ||
	    (error = fi_eq_open(fabric, &eq_attr, &eq, NULL)) ||
	    (error = fi_endpoint(domain, info, &ep, NULL)) ||
	    (error = fi_ep_bind(ep, &av->fid, 0)) || (error = fi_ep_bind(ep, &eq->fid, 0)) ||
	    (error = fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV)))
		return error;
	return fi_enable(ep);
}

/* Only the MPI's own libfabric will do. If it has loaded none, the job is not on via. */
static int open_endpoint(void)
{
	void *libfabric = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
	struct fi_info *hints, *info = NULL;
	int error;

	if (!libfabric)
		return -FI_ENODATA;
	must_sleep =
		getenv("MPI_LOCALNRANKS") && via_job_local_ranks() > sysconf(_SC_NPROCESSORS_ONLN);
#define LIBFABRIC(name) ((__typeof__(name) *)dlsym(libfabric, #name))
	hints = LIBFABRIC(fi_dupinfo)(NULL);
	if (!hints)
		return -FI_ENOMEM;
	hints->caps = FI_COLLECTIVE;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("via");
	error = hints->fabric_attr->prov_name
			? LIBFABRIC(fi_getinfo)(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info)
			: -FI_ENOMEM;
	if (!error && !(error = LIBFABRIC(fi_fabric)(info->fabric_attr, &fabric, NULL)))
		error = open_objects(info);
	LIBFABRIC(fi_freeinfo)(hints);
	LIBFABRIC(fi_freeinfo)(info);
	return error;
}

int fabric_open(struct fabric_name *name)
{
	static struct fabric_name ours;
	static bool tried;
	static int error;

	if (!tried && !(error = open_endpoint()))
		error = fi_getname(&ep->fid, &ours, &(size_t){ sizeof(ours) });
	tried = true;
	*name = ours;
	return error;
}

int fabric_insert(const struct fabric_name *name, fi_addr_t *address)
{
	int count;

	pthread_mutex_lock(&mutex);
	count = fi_av_insert(av, name, 1, address, 0, NULL);
	pthread_mutex_unlock(&mutex);
	return count == 1 ? 0 : -FI_EADDRNOTAVAIL;
}

int fabric_join_start(struct fabric_group *group, const fi_addr_t *members, int count)
{
	struct fi_av_set_attr empty = { .count = count,
					.start_addr = FI_ADDR_NOTAVAIL,
					.end_addr = FI_ADDR_NOTAVAIL };
	int error;

	pthread_mutex_lock(&mutex);
	error = fi_av_set(av, &empty, &group->set, NULL);
	for (int i = 0; !error && i < count; i++)
		error = fi_av_set_insert(group->set, members[i]);
	if (!error)
		error = fi_join_collective(ep, FI_ADDR_NOTAVAIL, group->set, 0, &group->mc, NULL);
	pthread_mutex_unlock(&mutex);
	return error;
}

/* The completion may be another thread's, which finds its operation ended at its next turn. */
VIA_INLINE void poll_completion(void)
{
	struct fi_cq_entry entry;
	ssize_t count = fi_cq_read(cq, &entry, 1);

	if (count == 1) {
		((struct operation *)entry.op_context)->ended = true;
	} else if (count == -FI_EAVAIL) {
		struct fi_cq_err_entry failure = { 0 };

		if (fi_cq_readerr(cq, &failure, 0) == 1)
			*(struct operation *)failure.op_context =
				(struct operation){ true, -failure.err };
	}
}

/*
 * Gives the MPI, our other threads, and the ranks that share our CPU their turn. The polls have
 * yielded to those ranks already, but perhaps in vain: Hydra starts each rank in a session of its
 * own, and where Linux schedules by session (autogroups), only a sleep hands the CPU to another.
 * Under other launchers the yields suffice, and a sleep would make a barrier 25 times slower.
 */
static VIA_NOINLINE void pause_polling(void)
{
	pthread_mutex_unlock(&mutex);
	mpi_progress();
	/* The shortest sleep that the kernel gives. The C library's call is a cancellation point.
	 */
	if (must_sleep)
		syscall(SYS_nanosleep, &(struct timespec){ 0, 1000 }, NULL);
	pthread_mutex_lock(&mutex);
}

int fabric_join_finish(const struct fabric_group *group)
{
	struct fi_eq_err_entry failure = { 0 };
	struct fi_eq_entry entry;
	uint32_t event;
	ssize_t size;

	pthread_mutex_lock(&mutex);
	while ((size = fi_eq_read(eq, &event, &entry, sizeof(entry), 0)) == -FI_EAGAIN) {
		poll_completion();
		pause_polling();
	}
	if (size == -FI_EAVAIL)
		fi_eq_readerr(eq, &failure, 0);
	pthread_mutex_unlock(&mutex);
	return size > 0 && entry.fid == &group->mc->fid ? 0 : -FI_EOTHER;
}

void fabric_leave(struct fabric_group *group)
{
	if (!group->set)
		return;
	pthread_mutex_lock(&mutex);
	if (group->mc)
		fi_close(&group->mc->fid);
	fi_close(&group->set->fid);
	pthread_mutex_unlock(&mutex);
	*group = (struct fabric_group){ 0 };
}

VIA_INLINE ssize_t post(fi_addr_t group, const struct fabric_call *c, struct operation *operation)
{
	switch (c->call) {
	case BARRIER:
		return fi_barrier2(ep, group, FI_VIA_AT_ONCE, operation);
	case BCAST:
		return fi_broadcast(ep, c->output, c->count, NULL, group, c->root, c->type,
				    FI_VIA_AT_ONCE, operation);
	case REDUCE:
		return fi_reduce(ep, c->input, c->count, NULL, c->output, NULL, group, c->root,
				 c->type, c->op, FI_VIA_AT_ONCE, operation);
	case ALLREDUCE:
		return fi_allreduce(ep, c->input, c->count, NULL, c->output, NULL, group, c->type,
				    c->op, FI_VIA_AT_ONCE, operation);
	default:
		return fi_allgather(ep, c->input, c->count, NULL, c->output, NULL, group, c->type,
				    FI_VIA_AT_ONCE, operation);
	}
}

static VIA_NOINLINE int await(const struct operation *operation)
{
	for (unsigned polls = 1; !operation->ended; polls++) {
		if (!(polls % POLLS_PER_PROGRESS))
			pause_polling();
		poll_completion();
	}
	return operation->error;
}

int fabric_run(const struct fabric_group *group, const struct fabric_call *call)
{
	struct operation operation = { 0 };
	int result;

	pthread_mutex_lock(&mutex);
	result = (int)post(fi_mc_addr(group->mc), call, &operation);
	if (!result)
		result = await(&operation);
	pthread_mutex_unlock(&mutex);
	return result > 0 ? 0 : result;
}
