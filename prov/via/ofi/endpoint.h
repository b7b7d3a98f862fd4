/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One structure stands behind every fid_ep: endpoints of all three types, a scalable endpoint and
 * its contexts, a shared receive context, and an alias. Each is a view of an endpoint or of a
 * receive queue.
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
#include "ops/ep.h"
#include "ops/short_access.h"
#include "ops/trigger.h"

struct via_fid_direction {
	uint64_t op_flags; /* the flags of calls that have no flags argument */
	/*
	 * Added to every operation's flags: FI_COMPLETION unless completions are selective, and
	 * perhaps FI_HMEM.
	 */
	uint64_t forced;
};

struct via_fid_ep {
	struct fid_ep fid;
	struct via_ep *core; /* NULL for a shared receive context */
	struct via_receive_queue *receives;
	struct via_fid_direction tx, rx;
	uint64_t undirected; /* all ones if a receive's source is ignored */
	struct via_av *av;

	struct via_fid_object object;
	struct via_fid_domain *domain;
	struct via_fid_eq *eq;
	struct fi_info *info;
	uint64_t caps;
	int p2p; /* FI_OPT_FI_HMEM_P2P */
	bool enabled;
	bool takes_shared_receive_queue;
	struct via_connection connection; /* for FI_EP_MSG */
	union via_address given_name;	  /* an accepted endpoint reports its listener's name */

	/*
	 * `port_map` and `members` belong to a scalable endpoint. In one of its contexts,
	 * `open_mark` points to the member's `tx_open` or `rx_open`.
	 */
	struct via_port_map *port_map;
	struct via_fid_member {
		struct via_ep *core;
		atomic_bool tx_open, rx_open;
	} * members;
	size_t member_count;
	atomic_bool *open_mark;
};

/* A shared transmit context. Sending has no state to share, so the object holds nothing. */
struct via_fid_shared_tx {
	struct fid_stx fid;
	struct via_fid_object object;
};

struct via_fid_listener {
	struct fid_pep fid;
	struct via_fid_object object;
	struct via_domain domain; /* libfabric gives a passive endpoint no domain */
	struct fi_info *info;
	struct via_fid_eq *eq;
	union via_address address;
	struct via_connection connection; /* its endpoint is NULL until an address is needed */
};

static inline struct via_fid_ep *via_fid_ep_of(struct fid_ep *fid)
{
	return via_fid_cast(via_fid_ep, fid);
}

/* endpoint.c */
struct via_fid_ep *via_fid_ep_new(struct via_fid_domain *domain, struct via_fid_object *parent,
				  size_t fclass, struct fi_ops *ops, void *context);
void via_fid_ep_free(struct via_fid_ep *endpoint);
/* Takes flags and capabilities from an fi_info, which it keeps a copy of. */
int via_fid_ep_adopt_info(struct via_fid_ep *endpoint, const struct fi_info *info);
int via_fid_ep_open_core(struct via_fid_ep *endpoint, struct via_ep_config config,
			 struct via_ep **core);
int via_fid_source_address(const struct fi_info *info, union via_address *address);
int via_fid_key_import(struct via_key *key, const uint8_t *bytes, size_t size);
int via_fid_ep_enable(struct via_fid_ep *endpoint);
int via_fid_ep_control(struct fid *fid, int command, void *argument);
int via_fid_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
		    void *context);

/* bind.c */
int via_fid_ep_bind(struct fid *fid, struct fid *other, uint64_t flags);

/* options.c */
extern struct fi_ops_ep via_fid_ep_ops;

/* contexts.c */
int via_fid_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **sep,
			  void *context);
int via_fid_tx_context_open(struct fid_ep *sep, int index, struct fi_tx_attr *attr,
			    struct fid_ep **tx, void *context);
int via_fid_rx_context_open(struct fid_ep *sep, int index, struct fi_rx_attr *attr,
			    struct fid_ep **rx, void *context);
int via_fid_shared_tx_open(struct fid_domain *domain, struct fi_tx_attr *attr, struct fid_stx **stx,
			   void *context);
int via_fid_shared_rx_open(struct fid_domain *domain, struct fi_rx_attr *attr, struct fid_ep **srx,
			   void *context);

/* cm.c, listener.c and join.c */
extern struct fi_ops_cm via_fid_cm_ops;
int via_fid_listener_name(struct via_fid_listener *listener, union via_address *name);
int via_fid_listener_rename(struct via_fid_listener *listener, const union via_address *address);
/* Frees the listener's address for an active endpoint to take. */
int via_fid_listener_cede(struct via_fid_listener *listener, union via_address *address);
int via_fid_listen(struct fid_pep *pep);
int via_fid_join(struct fid_ep *ep, const void *address, uint64_t flags, struct fid_mc **mc,
		 void *context);

/* The data transfer calls. */
extern struct fi_ops_msg via_fid_message_ops;
extern struct fi_ops_tagged via_fid_tagged_ops;
extern struct fi_ops_rma via_fid_rma_ops;
extern struct fi_ops_atomic via_fid_atomic_ops;
extern struct fi_ops_collective via_fid_collective_ops;
int via_fid_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
			 struct fi_atomic_attr *attr, uint64_t flags);
int via_fid_collective_query(struct fid_domain *domain, enum fi_collective_op kind,
			     struct fi_collective_attr *attr, uint64_t flags);

/* These turn the arguments of the *msg calls into the lower layers'. They return 0 or an error. */
int via_fid_message_from(struct via_message *message, const struct fi_msg *msg, uint64_t flags);
int via_fid_tagged_from(struct via_message *message, const struct fi_msg_tagged *msg,
			uint64_t flags);
int via_fid_rma_from(struct via_access *access, const struct fi_msg_rma *msg, uint64_t direction,
		     uint64_t flags);
int via_fid_atomic_from(struct via_access *access, enum via_atomic_form form,
			const struct fi_op_compare_atomic *call);

/* deferred.c. The first takes an operation with FI_TRIGGER, whose context names its counter. */
int via_fid_defer(struct via_fid_ep *endpoint, struct via_trigger *trigger, void *context);
int via_fid_queue_work(struct via_fid_domain *domain, struct fi_deferred_work *work);

VIA_INLINE uint64_t via_fid_flags(const struct via_fid_direction *direction, uint64_t flags)
{
	return (flags & ~VIA_OWN_FLAGS) | direction->forced;
}

/* The source that a receive asks for, as the matcher wants it. */
VIA_INLINE uint64_t via_fid_source(const struct via_fid_ep *endpoint, fi_addr_t address)
{
	address |= endpoint->undirected;
	return address == FI_ADDR_UNSPEC || !endpoint->av ? address
							  : via_av_index(endpoint->av, address);
}

/* For calls that take no flags, and say by their name whether there is remote data. */
VIA_INLINE uint64_t via_fid_transmit_flags(struct fid_ep *ep)
{
	const struct via_fid_direction *tx = &via_fid_ep_of(ep)->tx;

	return via_fid_flags(tx, tx->op_flags & ~FI_REMOTE_CQ_DATA);
}

/*
 * Picks up the addresses that other processes have added to a named address vector. Returns whether
 * there were changes, in which case a failed post is worth repeating.
 */
static inline bool via_fid_learn_addresses(struct via_fid_ep *endpoint)
{
	return endpoint->av && via_av_refresh(endpoint->av);
}

/*
 * Builds an access's target. Its network physical address (node, key and offset) stays unchanged
 * until the target's R-MMU translates it.
 */
VIA_INLINE struct via_access_target via_fid_target(fi_addr_t node, uint64_t key, uint64_t offset,
						   size_t length)
{
	return (struct via_access_target){ { node, { key, offset } }, length };
}

int via_fid_fit_targets(struct via_access *access, size_t count);
ssize_t via_fid_access(struct via_fid_ep *endpoint, const struct via_access *access);

VIA_INLINE ssize_t via_fid_access_result(struct via_fid_ep *endpoint, ssize_t result)
{
	return via_unlikely(result == -FI_EINVAL) && via_fid_learn_addresses(endpoint) ? -FI_EAGAIN
										       : result;
}

/* Whether an access of that length and with those flags may take the short form. */
VIA_INLINE bool via_fid_takes_short(struct fid_ep *ep, size_t length, uint64_t flags)
{
	return via_likely(length <= VIA_WHOLE_MAX && !(flags & FI_TRIGGER) &&
			  via_fid_ep_of(ep)->core);
}

VIA_INLINE ssize_t via_fid_access_short(struct fid_ep *ep, const struct via_short_access *access)
{
	struct via_fid_ep *endpoint = via_fid_ep_of(ep);

	return via_fid_access_result(endpoint, via_access_short(endpoint->core, access));
}
