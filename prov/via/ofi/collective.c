/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_collective(3). */
#include <rdma/fi_ext_via.h>

#include "ofi/av_set.h"
#include "ofi/endpoint.h"

/* Keeps the size of a member's scratch buffer from overflowing. */
#define BLOCK_MAX (UINT64_C(1) << 40)
enum { MEMBERS_MAX = 1 << 20 };

static bool is_valid(enum fi_collective_op kind, enum fi_datatype datatype, enum fi_op op)
{
	if (kind == FI_ALLREDUCE || kind == FI_REDUCE || kind == FI_REDUCE_SCATTER)
		return op <= FI_BXOR && via_atomic_valid(datatype, op, VIA_ATOMIC_PLAIN);
	return kind == FI_BARRIER || (kind <= FI_GATHER && via_datatype_size(datatype));
}

int via_fid_collective_query(struct fid_domain *domain, enum fi_collective_op kind,
			     struct fi_collective_attr *attr, uint64_t flags)
{
	size_t size;

	if (!attr || attr->mode)
		return -FI_EINVAL;
	/* For collectives that only move data, callers may query without a datatype. */
	if (!is_valid(kind, attr->datatype, attr->op) &&
	    (via_datatype_size(attr->datatype) || kind == FI_ALLREDUCE || kind == FI_REDUCE ||
	     kind == FI_REDUCE_SCATTER || kind > FI_GATHER))
		return -FI_EOPNOTSUPP;
	size = via_datatype_size(attr->datatype);
	attr->datatype_attr = (struct fi_atomic_attr){ size ? BLOCK_MAX / size : 0, size };
	attr->max_members = MEMBERS_MAX;
	return 0;
}

static int group_of(struct via_fid_ep *endpoint, fi_addr_t address, struct via_group **group)
{
	struct fid *fid = (struct fid *)(uintptr_t)address;
	struct via_fid_av_set *set = via_fid_cast(via_fid_av_set, fid);
	int error = 0;

	if (address <= MEMBERS_MAX || address == FI_ADDR_NOTAVAIL || !endpoint->core)
		return -FI_EINVAL;
	if (fid->fclass == FI_CLASS_AV_SET && !set->group)
		error = via_group_create(endpoint->core, set->members, set->count, &set->group);
	*group = fid->fclass == FI_CLASS_AV_SET ? set->group : via_fid_cast(via_fid_mc, fid)->group;
	return error || (*group)->ep == endpoint->core ? error : -FI_EINVAL;
}

/* FI_ADDR_NOTAVAIL for `root` if the collective has none. */
VIA_INLINE ssize_t start(struct fid_ep *ep, fi_addr_t address, fi_addr_t root, size_t count,
			 struct via_collective_call *call)
{
	struct via_fid_ep *endpoint = via_fid_ep_of(ep);
	bool rooted = call->kind == FI_BROADCAST || call->kind >= FI_REDUCE;
	struct via_group *group;
	int error = is_valid(call->kind, call->datatype, call->op)
			    ? group_of(endpoint, address, &group)
			    : -FI_EOPNOTSUPP;

	if (error)
		return error;
	if (call->flags & (FI_TRIGGER | FI_FENCE | FI_INJECT))
		return -FI_EBADFLAGS;
	/*
	 * Find the root's position in the group. An fi_addr_t often equals it, so try that first.
	 */
	if (rooted && root < group->size && group->members[root] == root)
		call->root = root;
	while (rooted && call->root < group->size && group->members[call->root] != root)
		call->root++;
	call->length = via_min(count, BLOCK_MAX + 1) * via_datatype_size(call->datatype);
	if (call->root == group->size || group->size > MEMBERS_MAX || call->length > BLOCK_MAX)
		return -FI_EINVAL;
	call->at_once = call->flags & FI_VIA_AT_ONCE;
	call->flags = via_fid_flags(&endpoint->tx, call->flags | endpoint->tx.op_flags);
	return via_collective_start(group, call);
}

#define CALL(which, ...)                                                                           \
	(&(struct via_collective_call){                                                            \
		.kind = (which), .flags = flags, .context = context, __VA_ARGS__ })
#define MOVE(which, ...)                                                                           \
	CALL(which, .datatype = datatype, .input = input, .output = output, __VA_ARGS__)

static ssize_t barrier2(struct fid_ep *ep, fi_addr_t group, uint64_t flags, void *context)
{
	return start(ep, group, FI_ADDR_NOTAVAIL, 0, CALL(FI_BARRIER));
}

static ssize_t barrier(struct fid_ep *ep, fi_addr_t group, void *context)
{
	return barrier2(ep, group, 0, context);
}

static ssize_t broadcast(struct fid_ep *ep, void *buffer, size_t count, void *desc, fi_addr_t group,
			 fi_addr_t root, enum fi_datatype datatype, uint64_t flags, void *context)
{
	return start(ep, group, root, count,
		     CALL(FI_BROADCAST, .datatype = datatype, .output = buffer));
}

static ssize_t alltoall(struct fid_ep *ep, const void *input, size_t count, void *desc,
			void *output, void *output_desc, fi_addr_t group, enum fi_datatype datatype,
			uint64_t flags, void *context)
{
	return start(ep, group, FI_ADDR_NOTAVAIL, count, MOVE(FI_ALLTOALL));
}

static ssize_t allreduce(struct fid_ep *ep, const void *input, size_t count, void *desc,
			 void *output, void *output_desc, fi_addr_t group,
			 enum fi_datatype datatype, enum fi_op op, uint64_t flags, void *context)
{
	return start(ep, group, FI_ADDR_NOTAVAIL, count, MOVE(FI_ALLREDUCE, .op = op));
}

static ssize_t allgather(struct fid_ep *ep, const void *input, size_t count, void *desc,
			 void *output, void *output_desc, fi_addr_t group,
			 enum fi_datatype datatype, uint64_t flags, void *context)
{
	return start(ep, group, FI_ADDR_NOTAVAIL, count, MOVE(FI_ALLGATHER));
}

static ssize_t reduce_scatter(struct fid_ep *ep, const void *input, size_t count, void *desc,
			      void *output, void *output_desc, fi_addr_t group,
			      enum fi_datatype datatype, enum fi_op op, uint64_t flags,
			      void *context)
{
	return start(ep, group, FI_ADDR_NOTAVAIL, count, MOVE(FI_REDUCE_SCATTER, .op = op));
}

static ssize_t reduce(struct fid_ep *ep, const void *input, size_t count, void *desc, void *output,
		      void *output_desc, fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
		      enum fi_op op, uint64_t flags, void *context)
{
	return start(ep, group, root, count, MOVE(FI_REDUCE, .op = op));
}

static ssize_t scatter(struct fid_ep *ep, const void *input, size_t count, void *desc, void *output,
		       void *output_desc, fi_addr_t group, fi_addr_t root,
		       enum fi_datatype datatype, uint64_t flags, void *context)
{
	return start(ep, group, root, count, MOVE(FI_SCATTER));
}

static ssize_t gather(struct fid_ep *ep, const void *input, size_t count, void *desc, void *output,
		      void *output_desc, fi_addr_t group, fi_addr_t root, enum fi_datatype datatype,
		      uint64_t flags, void *context)
{
	return start(ep, group, root, count, MOVE(FI_GATHER));
}

static ssize_t by_message(struct fid_ep *ep, const struct fi_msg_collective *msg,
			  struct fi_ioc *result, void **result_desc, size_t result_count,
			  uint64_t flags)
{
	struct fi_ioc in = msg->iov_count ? *msg->msg_iov : (struct fi_ioc){ 0 };
	struct fi_ioc out = result_count ? *result : in;
	bool by_result = msg->coll == FI_SCATTER || msg->coll == FI_REDUCE_SCATTER;
	void *context = msg->context;

	if (msg->iov_count > 1 || result_count > 1)
		return -FI_EINVAL;
	return start(ep, msg->coll_addr, msg->root_addr, by_result ? out.count : in.count,
		     CALL(msg->coll, .datatype = msg->datatype, .op = msg->op, .input = in.addr,
			  .output = out.addr));
}

struct fi_ops_collective via_fid_collective_ops = {
	.size = sizeof(via_fid_collective_ops),
	.barrier = barrier,
	.broadcast = broadcast,
	.alltoall = alltoall,
	.allreduce = allreduce,
	.allgather = allgather,
	.reduce_scatter = reduce_scatter,
	.reduce = reduce,
	.scatter = scatter,
	.gather = gather,
	.msg = by_message,
	.barrier2 = barrier2,
};
