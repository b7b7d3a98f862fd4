/* SPDX-License-Identifier: BSD-2-Clause */
/* What all of libfabric's objects have in common here. */
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <via/fifo.h>
#include <via/system.h>

#include "core/completion.h"
#include "core/eq.h"
#include "endpoint/av.h"
#include "ops/region.h"

/* Entry points take the arguments that libfabric gives them, needed or not. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

struct via_fid_object {
	atomic_size_t users; /* objects that must be closed first */
	unsigned fork_generation;
	struct via_fifo used; /* objects that this one is a user of */
	struct via_fid_object *parent;
	/* For inherited.c. */
	struct via_list node;
	struct fid *fid;
	bool parents_only;   /* a forked child cannot use it as it is */
	struct fid_ep saved; /* in a child, the fid and the tables of calls that it had before */
	/* These three are used in a domain. */
	pid_t owner;	       /* the process that has its endpoints' sockets */
	bool waited_for_owner; /* a call has already waited for that process to end */
	bool not_inheritable;  /* the child closed one of its objects, or failed to inherit it */
};

/*
 * Allocates a zeroed object on cache lines of its own, so that threads that use different objects
 * share no line.
 */
void *via_fid_allocate(size_t size);
void via_fid_object_init(struct via_fid_object *object, struct via_fid_object *parent);
int via_fid_object_use(struct via_fid_object *object, struct via_fid_object *used);
/* Undoes the latest via_fid_object_use. */
void via_fid_object_drop_last(struct via_fid_object *object);
void via_fid_object_clear(struct via_fid_object *object);

/*
 * Whether fi_close may go on; if not, *result is what it returns. In a forked child that is
 * success, with nothing freed, unless the child has inherited the object's domain.
 */
bool via_fid_object_may_close(struct via_fid_object *object, int *result);

/*
 * In inherited.c. Has the object's calls replaced in a forked child. With `always`, that happens to
 * the object and to its whole domain. Otherwise it happens only if another object brings it about
 * for the domain. via_fid_object_clear ends the guard.
 */
void via_fid_guard_against_forks(struct via_fid_object *object, struct fid *fid, bool always);
void via_fid_end_guard(struct via_fid_object *object);

/* For the slots of struct fi_ops that an object has no use for. */
int via_fid_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int via_fid_no_control(struct fid *fid, int command, void *argument);
int via_fid_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context);

#define VIA_FID_OPS(close_call, bind_call, control_call)                                           \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = close_call, .bind = bind_call,             \
		.control = control_call, .ops_open = via_fid_no_ops_open                           \
	}

/* fi_cq_strerror and fi_eq_strerror. */
const char *via_fid_describe_error(int prov_errno, const void *err_data, char *buffer, size_t size);
/* fi_getname and its like. */
int via_fid_give_address(const union via_address *address, void *buffer, size_t *size);

struct via_fid_fabric {
	struct fid_fabric fid;
	struct via_fid_object object;
	pthread_mutex_t mutex;
	struct via_list refused; /* connection requests of listeners that have closed */
};

struct via_fid_eq {
	struct fid_eq fid;
	struct via_eq core;
	struct via_fid_object object;
	struct via_fid_fabric *fabric;
	bool writable;
};

struct via_fid_domain {
	struct fid_domain fid;
	struct via_domain core;
	struct via_fid_object object;
	struct via_fid_fabric *fabric;
	struct fi_info *info;
	unsigned region_flags;
	struct via_fid_eq *eq, *registration_eq;
};

struct via_fid_cq {
	struct fid_cq fid;
	struct via_cq core;
	struct via_fid_object object;
	struct via_fid_domain *domain;
};

struct via_fid_counter {
	struct fid_cntr fid;
	struct via_counter core;
	struct via_fid_object object;
	struct via_fid_domain *domain;
	_Atomic uint64_t timed_value; /* of the latest read, while waits are timed */
};

struct via_fid_av {
	struct fid_av fid;
	struct via_av core;
	struct via_fid_object object;
	struct via_fid_domain *domain;
	struct via_fid_eq *eq;
	uint64_t flags;
};

struct via_fid_mr {
	struct fid_mr fid;
	struct via_region core;
	struct via_fid_object object;
};

#define via_fid_cast(type, pointer) via_container_of(pointer, struct type, fid)

static inline bool via_fid_since_1_5(const struct via_fid_fabric *fabric)
{
	return !FI_VERSION_LT(fabric->fid.api_version, FI_VERSION(1, 5));
}

/* NULL for no set. */
struct via_wait *via_fid_wait_set_of(struct fid_wait *set);
/* The wait object of a CQ, a counter, an EQ or a wait set; NULL for anything else. */
struct via_wait *via_fid_wait_of(struct fid *fid);
/* Implements fi_control for a CQ, a counter, an EQ or a wait set. */
int via_fid_wait_control(struct fid *fid, int command, void *argument);

/* The openers that the fabric's and the domain's tables name. */
int via_fid_domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
			void *context);
int via_fid_listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
			  void *context);
int via_fid_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq,
		    void *context);
int via_fid_wait_set_open(struct fid_fabric *fabric, struct fi_wait_attr *attr,
			  struct fid_wait **set);
int via_fid_poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr,
			  struct fid_poll **set);
int via_fid_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
		    void *context);
int via_fid_av_set_open(struct fid_av *av, struct fi_av_set_attr *attr, struct fid_av_set **set,
			void *context);
int via_fid_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
		    void *context);
int via_fid_counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
			 struct fid_cntr **counter, void *context);
int via_fid_mr_allocate(struct via_fid_domain *domain, size_t size, int device,
			struct via_fid_mr **mr);
int via_fid_extension_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			   void *context);
extern struct fi_ops_mr via_fid_registration_ops;
