/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One structure stands behind every fid_ep: endpoints of all three types, a scalable endpoint and
 * its contexts, a shared receive context, and an alias. Each is a view of a queue or of an inbox.
 */
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include "ofi/object.h"
#include "ops/connection.h"
#include "ops/trigger.h"

struct ofi_direction {
	uint64_t op_flags; /* for calls that take none */
	uint64_t forced;   /* FI_COMPLETION, unless completions are selective */
};

struct ofi_endpoint {
	struct fid_ep fid;
	struct via_queue *queue; /* NULL for a shared receive context */
	struct via_inbox *inbox;
	struct ofi_direction tx, rx;
	uint64_t undirected; /* all ones if a receive's source is ignored */
	struct via_av *av;

	struct ofi_object object;
	struct ofi_domain *domain;
	struct ofi_eq *eq;
	struct fi_info *info;
	uint64_t caps;
	bool enabled;
	bool takes_shared_inbox;
	struct via_connection connection; /* for FI_EP_MSG */
	union via_address given_name;	  /* an accepted endpoint goes by its listener's */

	/* A scalable endpoint's, and for a context the place that marks it as open. */
	struct via_family *family;
	struct ofi_member {
		struct via_queue *queue;
		atomic_bool tx_open, rx_open;
	} * members;
	size_t member_count;
	atomic_bool *open_mark;
};

/* Sending needs nothing that could be shared, so this only has to exist. */
struct ofi_shared_tx {
	struct fid_stx fid;
	struct ofi_object object;
};

struct ofi_listener {
	struct fid_pep fid;
	struct ofi_object object;
	struct via_domain domain; /* it has none of libfabric's */
	struct fi_info *info;
	struct ofi_eq *eq;
	union via_address address;
	struct via_connection connection; /* its queue is NULL until an address is needed */
};

static inline struct ofi_endpoint *ofi_endpoint_of(struct fid_ep *fid)
{
	return ofi_cast(ofi_endpoint, fid);
}

/* endpoint.c */
struct ofi_endpoint *ofi_endpoint_new(struct ofi_domain *domain, struct ofi_object *parent,
				      size_t fclass, struct fi_ops *ops, void *context);
void ofi_endpoint_free(struct ofi_endpoint *endpoint);
/* Takes flags and capabilities from an fi_info, which it keeps a copy of. */
int ofi_endpoint_adopt_info(struct ofi_endpoint *endpoint, const struct fi_info *info);
int ofi_endpoint_open_queue(struct ofi_endpoint *endpoint, struct via_queue_config config,
			    struct via_queue **queue);
int ofi_source_address(const struct fi_info *info, union via_address *address);
int ofi_key_import(struct via_key *key, const uint8_t *bytes, size_t size);
int ofi_endpoint_enable(struct ofi_endpoint *endpoint);
int ofi_endpoint_control(struct fid *fid, int command, void *argument);
int ofi_endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		      void *context);

/* bind.c */
int ofi_endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags);

/* options.c */
extern struct fi_ops_ep ofi_endpoint_ops;

/* contexts.c */
int ofi_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **sep,
		      void *context);
int ofi_tx_context_open(struct fid_ep *sep, int index, struct fi_tx_attr *attr, struct fid_ep **tx,
			void *context);
int ofi_rx_context_open(struct fid_ep *sep, int index, struct fi_rx_attr *attr, struct fid_ep **rx,
			void *context);
int ofi_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
		       void *context);
int ofi_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **srx,
		       void *context);

/* cm.c, listener.c and join.c */
extern struct fi_ops_cm ofi_cm_ops;
int ofi_listener_name(struct ofi_listener *listener, union via_address *name);
int ofi_listener_rename(struct ofi_listener *listener, const union via_address *address);
/* Frees the listener's address for an active endpoint to take. */
int ofi_listener_cede(struct ofi_listener *listener, union via_address *address);
int ofi_listen(struct fid_pep *pep);
int ofi_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **mc,
	     void *context);

/* The data transfer calls. */
extern struct fi_ops_msg ofi_message_ops;
extern struct fi_ops_tagged ofi_tagged_ops;
extern struct fi_ops_rma ofi_rma_ops;
extern struct fi_ops_atomic ofi_atomic_ops;
extern struct fi_ops_collective ofi_collective_ops;
int ofi_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags);
int ofi_collective_query(struct fid_domain *domain, enum fi_collective_op kind,
			 struct fi_collective_attr *attr, uint64_t flags);

/* These turn the arguments of the *msg calls into the engine's. They return 0 or an error. */
int ofi_message_from(struct via_message *message, const struct fi_msg *msg, uint64_t flags);
int ofi_tagged_from(struct via_message *message, const struct fi_msg_tagged *msg, uint64_t flags);
int ofi_rma_from(struct via_access *access, const struct fi_msg_rma *msg, uint64_t direction,
		 uint64_t flags);
int ofi_atomic_from(struct via_access *access, enum via_atomic_form form,
		    const struct fi_op_compare_atomic *call);

/* deferred.c. The first takes an operation with FI_TRIGGER, whose context names its counter. */
int ofi_defer(struct ofi_endpoint *endpoint, struct via_trigger *trigger, void *context);
int ofi_work_queue(struct ofi_domain *domain, struct fi_deferred_work *work);

VIA_INLINE uint64_t ofi_flags(const struct ofi_direction *direction, uint64_t flags)
{
	return (flags & ~VIA_OWN_FLAGS) | direction->forced;
}

/* The source that a receive asks for, as the matcher wants it. */
VIA_INLINE uint64_t ofi_source(const struct ofi_endpoint *endpoint, fi_addr_t address)
{
	address |= endpoint->undirected;
	return address == FI_ADDR_UNSPEC || !endpoint->av ? address
							  : via_av_index(endpoint->av, address);
}

/* For calls that take no flags, and say by their name whether there is remote data. */
VIA_INLINE uint64_t ofi_transmit_flags(struct fid_ep *ep)
{
	const struct ofi_direction *tx = &ofi_endpoint_of(ep)->tx;

	return ofi_flags(tx, tx->op_flags & ~FI_REMOTE_CQ_DATA);
}

/* Whether other processes had added to a named address vector, so that a post is worth repeating.
 */
static inline bool ofi_learn_addresses(struct ofi_endpoint *endpoint)
{
	return endpoint->av && via_av_refresh(endpoint->av);
}

int ofi_fit_targets(struct via_access *access, size_t count);
ssize_t ofi_access(struct ofi_endpoint *endpoint, const struct via_access *access);
