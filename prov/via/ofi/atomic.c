/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_atomic(3). Every call that cannot take the fast path for short operations is converted to the
 * most general form, the arguments of fi_compare_atomicmsg.
 */
#include "ofi/endpoint.h"

VIA_INLINE bool to_bytes(struct via_buffer *buffer, const struct fi_ioc *ioc, size_t count,
			 size_t size)
{
	struct iovec iov[VIA_IOV_MAX];

	if (count > VIA_IOV_MAX || (count && !ioc))
		return false;
	for (size_t i = 0; i < count; i++)
		iov[i] = (struct iovec){ ioc[i].addr,
					 via_min(ioc[i].count, VIA_ATOMIC_MAX + 1) * size };
	return via_buffer_set(buffer, iov, count);
}

VIA_INLINE uint64_t kind_of(enum via_atomic_form form)
{
	return FI_ATOMIC | (form == VIA_ATOMIC_PLAIN ? FI_WRITE : FI_READ);
}

/* A caller may give more room for results, and more values to compare, than it has operands. */
VIA_INLINE void trim(struct via_buffer *buffer, size_t length)
{
	if (via_unlikely(buffer->length > length)) {
		struct via_buffer given = *buffer;

		via_buffer_slice(&given, 0, length, buffer);
	}
}

VIA_INLINE int convert(struct via_access *access, enum via_atomic_form form,
		       const struct fi_op_compare_atomic *call)
{
	const struct fi_msg_atomic *msg = &call->msg;
	size_t size = via_datatype_size(msg->datatype), count = msg->rma_iov_count;
	bool has_operand = msg->op != FI_ATOMIC_READ;

	if (!via_atomic_valid(msg->datatype, msg->op, form))
		return -FI_EOPNOTSUPP;
	if (count - 1 >= VIA_IOV_MAX ||
	    !to_bytes(&access->source, msg->msg_iov, has_operand ? msg->iov_count : 0, size) ||
	    !to_bytes(&access->result, call->fetch.msg_iov, call->fetch.iov_count, size) ||
	    !to_bytes(&access->compare, call->compare.msg_iov, call->compare.iov_count, size))
		return -FI_EINVAL;
	access->length = has_operand ? access->source.length : access->result.length;
	if (access->length > VIA_ATOMIC_MAX || access->compare.length > VIA_ATOMIC_MAX)
		return -FI_EMSGSIZE;
	if ((form != VIA_ATOMIC_PLAIN && access->result.length < access->length) ||
	    (form == VIA_ATOMIC_COMPARE && access->compare.length < access->length))
		return -FI_EINVAL;
	trim(&access->result, access->length);
	trim(&access->compare, access->length);
	access->kind = kind_of(form);
	access->data = msg->data;
	access->flags = call->flags;
	access->context = msg->context;
	access->datatype = msg->datatype;
	access->op = msg->op;
	access->form = form;
	for (size_t i = 0; i < count; i++) {
		const struct fi_rma_ioc *target = &msg->rma_iov[i];

		access->targets[i] = via_fid_target(msg->addr, target->key, target->addr,
						    via_min(target->count, VIA_ATOMIC_MAX) * size);
	}
	return via_fid_fit_targets(access, count);
}

int via_fid_atomic_from(struct via_access *access, enum via_atomic_form form,
			const struct fi_op_compare_atomic *call)
{
	return convert(access, form, call);
}

static VIA_NOINLINE ssize_t operate_any(struct fid_ep *ep, enum via_atomic_form form,
					const struct fi_msg_atomic *msg,
					const struct fi_ioc *compare, size_t compare_count,
					struct fi_ioc *result, size_t result_count, uint64_t flags)
{
	const struct fi_op_compare_atomic call = {
		ep, *msg, { result, NULL, result_count }, { compare, NULL, compare_count }, flags
	};
	struct via_access access;
	int error = convert(&access, form, &call);

	return error ? error : via_fid_access(via_fid_ep_of(ep), &access);
}

#define ONE_TARGET(ioc, count, context)                                                            \
	(&(struct fi_msg_atomic){ ioc, NULL, count, node,                                          \
				  &(struct fi_rma_ioc){ offset, SIZE_MAX, key }, 1, datatype, op,  \
				  context, 0 })
#define ELEMENTS(start) (&(struct fi_ioc){ (void *)(start), count })

/* The length of an operation that is valid and may take the short form, or else 0. */
VIA_INLINE size_t short_length(struct fid_ep *ep, enum via_atomic_form form,
			       enum fi_datatype datatype, enum fi_op op, size_t count,
			       uint64_t flags)
{
	size_t length = count * via_datatype_size(datatype);

	_Static_assert(VIA_WHOLE_MAX <= VIA_ATOMIC_MAX, "no short operation is too long");
	return via_atomic_valid(datatype, op, form) && count <= VIA_WHOLE_MAX &&
			       via_fid_takes_short(ep, length, flags)
		       ? length
		       : 0;
}

VIA_INLINE bool is_one_piece(const struct fi_ioc *ioc, size_t count, size_t elements)
{
	return count == 1 && ioc && ioc->count == elements;
}

VIA_INLINE ssize_t operate(struct fid_ep *ep, enum via_atomic_form form,
			   const struct fi_msg_atomic *msg, const struct fi_ioc *compare,
			   size_t compare_count, struct fi_ioc *result, size_t result_count,
			   uint64_t flags)
{
	bool fetches = form != VIA_ATOMIC_PLAIN, compares = form == VIA_ATOMIC_COMPARE;
	const struct fi_rma_ioc *target = msg->rma_iov;
	size_t count = msg->iov_count == 1 && msg->msg_iov ? msg->msg_iov->count : 0;
	size_t length = short_length(ep, form, msg->datatype, msg->op, count, flags);

	if (via_unlikely(!length || msg->rma_iov_count != 1 || target->count < count ||
			 (fetches && !is_one_piece(result, result_count, count)) ||
			 (compares && !is_one_piece(compare, compare_count, count))))
		return operate_any(ep, form, msg, compare, compare_count, result, result_count,
				   flags);
	return via_fid_access_short(
		ep, &(struct via_short_access){ kind_of(form),
						msg->data,
						flags,
						msg->context,
						{ msg->addr, { target->key, target->addr } },
						length,
						msg->msg_iov->addr,
						compares ? compare->addr : NULL,
						fetches ? result->addr : NULL,
						msg->datatype,
						msg->op,
						form });
}

VIA_INLINE ssize_t operate_one(struct fid_ep *ep, enum via_atomic_form form, const void *buffer,
			       size_t count, const void *compare, void *result, fi_addr_t node,
			       uint64_t offset, uint64_t key, enum fi_datatype datatype,
			       enum fi_op op, uint64_t flags, void *context)
{
	size_t length = short_length(ep, form, datatype, op, count, flags);

	if (via_unlikely(!length))
		return operate_any(ep, form, ONE_TARGET(ELEMENTS(buffer), 1, context),
				   ELEMENTS(compare), form == VIA_ATOMIC_COMPARE, ELEMENTS(result),
				   form != VIA_ATOMIC_PLAIN, flags);
	return via_fid_access_short(ep, &(struct via_short_access){ kind_of(form),
								    0,
								    flags,
								    context,
								    { node, { key, offset } },
								    length,
								    buffer,
								    compare,
								    result,
								    datatype,
								    op,
								    form });
}

static uint64_t given_flags(struct fid_ep *ep, uint64_t flags)
{
	return via_fid_flags(&via_fid_ep_of(ep)->tx, flags);
}

static ssize_t atomic_write(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
			    fi_addr_t node, uint64_t offset, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op, void *context)
{
	return operate_one(ep, VIA_ATOMIC_PLAIN, buffer, count, NULL, NULL, node, offset, key,
			   datatype, op, via_fid_transmit_flags(ep), context);
}

static ssize_t atomic_inject(struct fid_ep *ep, const void *buffer, size_t count, fi_addr_t node,
			     uint64_t offset, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op)
{
	return operate_one(ep, VIA_ATOMIC_PLAIN, buffer, count, NULL, NULL, node, offset, key,
			   datatype, op, FI_INJECT, NULL);
}

static ssize_t atomic_writemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return operate(ep, VIA_ATOMIC_PLAIN, msg, NULL, 0, NULL, 0, given_flags(ep, flags));
}

static ssize_t atomic_writev(struct fid_ep *ep, const struct fi_ioc *ioc, void **desc, size_t count,
			     fi_addr_t node, uint64_t offset, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_writemsg(ep, ONE_TARGET(ioc, count, context), via_fid_transmit_flags(ep));
}

static ssize_t atomic_readwrite(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
				void *result, void *result_desc, fi_addr_t node, uint64_t offset,
				uint64_t key, enum fi_datatype datatype, enum fi_op op,
				void *context)
{
	return operate_one(ep, VIA_ATOMIC_FETCH, buffer, count, NULL, result, node, offset, key,
			   datatype, op, via_fid_transmit_flags(ep), context);
}

static ssize_t atomic_readwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				   struct fi_ioc *result, void **result_desc, size_t result_count,
				   uint64_t flags)
{
	return operate(ep, VIA_ATOMIC_FETCH, msg, NULL, 0, result, result_count,
		       given_flags(ep, flags));
}

static ssize_t atomic_readwritev(struct fid_ep *ep, const struct fi_ioc *ioc, void **desc,
				 size_t count, struct fi_ioc *result, void **result_desc,
				 size_t result_count, fi_addr_t node, uint64_t offset, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_readwritemsg(ep, ONE_TARGET(ioc, count, context), result, NULL, result_count,
				   via_fid_transmit_flags(ep));
}

static ssize_t atomic_compwrite(struct fid_ep *ep, const void *buffer, size_t count, void *desc,
				const void *compare, void *compare_desc, void *result,
				void *result_desc, fi_addr_t node, uint64_t offset, uint64_t key,
				enum fi_datatype datatype, enum fi_op op, void *context)
{
	return operate_one(ep, VIA_ATOMIC_COMPARE, buffer, count, compare, result, node, offset,
			   key, datatype, op, via_fid_transmit_flags(ep), context);
}

static ssize_t atomic_compwritemsg(struct fid_ep *ep, const struct fi_msg_atomic *msg,
				   const struct fi_ioc *compare, void **compare_desc,
				   size_t compare_count, struct fi_ioc *result, void **result_desc,
				   size_t result_count, uint64_t flags)
{
	return operate(ep, VIA_ATOMIC_COMPARE, msg, compare, compare_count, result, result_count,
		       given_flags(ep, flags));
}

static ssize_t atomic_compwritev(struct fid_ep *ep, const struct fi_ioc *ioc, void **desc,
				 size_t count, const struct fi_ioc *compare, void **compare_desc,
				 size_t compare_count, struct fi_ioc *result, void **result_desc,
				 size_t result_count, fi_addr_t node, uint64_t offset, uint64_t key,
				 enum fi_datatype datatype, enum fi_op op, void *context)
{
	return atomic_compwritemsg(ep, ONE_TARGET(ioc, count, context), compare, NULL,
				   compare_count, result, NULL, result_count,
				   via_fid_transmit_flags(ep));
}

static int valid(enum via_atomic_form form, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	if (!via_atomic_valid(datatype, op, form))
		return -FI_EOPNOTSUPP;
	*count = via_atomic_count(datatype, VIA_ATOMIC_MAX);
	return 0;
}

static int atomic_writevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
			     size_t *count)
{
	return valid(VIA_ATOMIC_PLAIN, datatype, op, count);
}

static int atomic_readwritevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
				 size_t *count)
{
	return valid(VIA_ATOMIC_FETCH, datatype, op, count);
}

static int atomic_compwritevalid(struct fid_ep *ep, enum fi_datatype datatype, enum fi_op op,
				 size_t *count)
{
	return valid(VIA_ATOMIC_COMPARE, datatype, op, count);
}

int via_fid_atomic_query(struct fid_domain *domain, enum fi_datatype datatype, enum fi_op op,
			 struct fi_atomic_attr *attr, uint64_t flags)
{
	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return -FI_EBADFLAGS;
	attr->size = via_datatype_size(datatype);
	return valid(flags == FI_COMPARE_ATOMIC ? VIA_ATOMIC_COMPARE
		     : flags			? VIA_ATOMIC_FETCH
						: VIA_ATOMIC_PLAIN,
		     datatype, op, &attr->count);
}

struct fi_ops_atomic via_fid_atomic_ops = {
	.size = sizeof(via_fid_atomic_ops),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_readwrite,
	.readwritev = atomic_readwritev,
	.readwritemsg = atomic_readwritemsg,
	.compwrite = atomic_compwrite,
	.compwritev = atomic_compwritev,
	.compwritemsg = atomic_compwritemsg,
	.writevalid = atomic_writevalid,
	.readwritevalid = atomic_readwritevalid,
	.compwritevalid = atomic_compwritevalid,
};
