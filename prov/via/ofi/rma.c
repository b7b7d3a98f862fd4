/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_rma(3). */
#include "ofi/endpoint.h"

ssize_t via_fid_access(struct via_fid_ep *endpoint, const struct via_access *access)
{
	ssize_t result;

	if (via_unlikely(!endpoint->core))
		return -FI_EOPNOTSUPP;
	if (via_unlikely(access->flags & FI_TRIGGER))
		return via_fid_defer(
			endpoint,
			&(struct via_trigger){ .kind = VIA_TRIGGER_ACCESS, .access = *access },
			access->context);
	result = via_access(endpoint->core, access);
	return via_unlikely(result == -FI_EINVAL) && via_fid_learn_addresses(endpoint) ? -FI_EAGAIN
										       : result;
}

/* The targets may be longer than the local side, but not shorter. */
int via_fid_fit_targets(struct via_access *access, size_t count)
{
	size_t left = access->length;

	access->target_count = 0;
	do {
		struct via_access_target *target = &access->targets[access->target_count++];

		target->length = via_min(target->length, left);
		left -= target->length;
	} while (left && access->target_count < count);
	return left ? -FI_EINVAL : 0;
}

VIA_INLINE void describe(struct via_access *access, uint64_t direction, uint64_t data,
			 uint64_t flags, void *context)
{
	access->kind = FI_RMA | direction;
	access->data = data;
	access->flags = direction == FI_READ ? flags & ~(FI_INJECT | FI_REMOTE_CQ_DATA) : flags;
	access->context = context;
}

int via_fid_rma_from(struct via_access *access, const struct fi_msg_rma *msg, uint64_t direction,
		     uint64_t flags)
{
	struct via_buffer *local = direction == FI_READ ? &access->result : &access->source;
	size_t count = msg->rma_iov_count;

	if (count - 1 >= VIA_IOV_MAX || !via_buffer_set(local, msg->msg_iov, msg->iov_count))
		return -FI_EINVAL;
	describe(access, direction, msg->data, flags, msg->context);
	access->length = local->length;
	if (access->length > (access->flags & FI_INJECT ? VIA_INJECT_MAX : VIA_MESSAGE_MAX))
		return -FI_EMSGSIZE;
	for (size_t i = 0; i < count; i++)
		access->targets[i] = via_fid_target(msg->addr, msg->rma_iov[i].key,
						    msg->rma_iov[i].addr, msg->rma_iov[i].len);
	return via_fid_fit_targets(access, count);
}

VIA_INLINE ssize_t transfer(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t direction,
			    uint64_t flags)
{
	struct via_access access;
	int error = via_fid_rma_from(&access, msg, direction, flags);

	return error ? error : via_fid_access(via_fid_ep_of(ep), &access);
}

VIA_INLINE ssize_t transfer_to_one(struct fid_ep *ep, uint64_t direction, const struct iovec *iov,
				   size_t count, fi_addr_t node, uint64_t offset, uint64_t key,
				   uint64_t data, uint64_t flags, void *context)
{
	struct fi_rma_iov target = { offset, SIZE_MAX, key };
	struct via_access access;

	/* The usual case is filled in directly. */
	if (via_likely(count == 1 && iov && iov->iov_len <= VIA_INJECT_MAX)) {
		via_buffer_one(direction == FI_READ ? &access.result : &access.source,
			       iov->iov_base, iov->iov_len);
		describe(&access, direction, data, flags, context);
		access.length = iov->iov_len;
		access.target_count = 1;
		access.targets[0] = via_fid_target(node, key, offset, iov->iov_len);
		return via_fid_access(via_fid_ep_of(ep), &access);
	}
	return transfer(ep,
			&(struct fi_msg_rma){ iov, NULL, count, node, &target, 1, context, data },
			direction, flags);
}

static ssize_t rma_readv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t node, uint64_t offset, uint64_t key, void *context)
{
	return transfer_to_one(ep, FI_READ, iov, count, node, offset, key, 0,
			       via_fid_transmit_flags(ep), context);
}

static ssize_t rma_read(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t node,
			uint64_t offset, uint64_t key, void *context)
{
	return transfer_to_one(ep, FI_READ, &(struct iovec){ buffer, size }, 1, node, offset, key,
			       0, via_fid_transmit_flags(ep), context);
}

static ssize_t rma_readmsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return transfer(ep, msg, FI_READ, via_fid_flags(&via_fid_ep_of(ep)->tx, flags));
}

static ssize_t rma_writev(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t node, uint64_t offset, uint64_t key, void *context)
{
	return transfer_to_one(ep, FI_WRITE, iov, count, node, offset, key, 0,
			       via_fid_transmit_flags(ep), context);
}

static ssize_t rma_write(struct fid_ep *ep, const void *buffer, size_t size, void *desc,
			 fi_addr_t node, uint64_t offset, uint64_t key, void *context)
{
	return transfer_to_one(ep, FI_WRITE, &(struct iovec){ (void *)buffer, size }, 1, node,
			       offset, key, 0, via_fid_transmit_flags(ep), context);
}

static ssize_t rma_writemsg(struct fid_ep *ep, const struct fi_msg_rma *msg, uint64_t flags)
{
	return transfer(ep, msg, FI_WRITE, via_fid_flags(&via_fid_ep_of(ep)->tx, flags));
}

static ssize_t rma_inject(struct fid_ep *ep, const void *buffer, size_t size, fi_addr_t node,
			  uint64_t offset, uint64_t key)
{
	return transfer_to_one(ep, FI_WRITE, &(struct iovec){ (void *)buffer, size }, 1, node,
			       offset, key, 0, FI_INJECT, NULL);
}

static ssize_t rma_writedata(struct fid_ep *ep, const void *buffer, size_t size, void *desc,
			     uint64_t data, fi_addr_t node, uint64_t offset, uint64_t key,
			     void *context)
{
	return transfer_to_one(ep, FI_WRITE, &(struct iovec){ (void *)buffer, size }, 1, node,
			       offset, key, data, via_fid_transmit_flags(ep) | FI_REMOTE_CQ_DATA,
			       context);
}

static ssize_t rma_injectdata(struct fid_ep *ep, const void *buffer, size_t size, uint64_t data,
			      fi_addr_t node, uint64_t offset, uint64_t key)
{
	return transfer_to_one(ep, FI_WRITE, &(struct iovec){ (void *)buffer, size }, 1, node,
			       offset, key, data, FI_INJECT | FI_REMOTE_CQ_DATA, NULL);
}

struct fi_ops_rma via_fid_rma_ops = {
	.size = sizeof(via_fid_rma_ops),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
