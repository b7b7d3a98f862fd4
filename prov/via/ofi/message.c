/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_msg(3) and fi_tagged(3), which differ only in their match space. */
#include "ofi/endpoint.h"
#include "ops/receive.h"
#include "ops/send.h"

static VIA_NOINLINE ssize_t defer(struct via_fid_ep *endpoint, enum via_trigger_kind kind,
				  const struct via_message *message)
{
	return via_fid_defer(endpoint, &(struct via_trigger){ .kind = kind, .message = *message },
			     message->context);
}

static ssize_t send_message(struct via_fid_ep *endpoint, const struct via_message *message)
{
	size_t limit = message->flags & FI_INJECT ? VIA_INJECT_MAX : VIA_MESSAGE_MAX;
	ssize_t result;

	if (via_unlikely(message->buffer.length > limit || !endpoint->core))
		return endpoint->core ? -FI_EMSGSIZE : -FI_EOPNOTSUPP;
	if (via_unlikely(message->flags & FI_TRIGGER))
		return defer(endpoint, VIA_TRIGGER_SEND, message);
	result = via_send(endpoint->core, message);
	return via_unlikely(result == -FI_EINVAL) && via_fid_learn_addresses(endpoint) ? -FI_EAGAIN
										       : result;
}

static ssize_t receive_message(struct via_fid_ep *endpoint, struct via_message *message)
{
	message->address = via_fid_source(endpoint, message->address);
	if (via_unlikely(message->flags & (FI_TRIGGER | FI_MULTI_RECV))) {
		if (message->flags & FI_MULTI_RECV && message->buffer.count > 1)
			return -FI_EINVAL;
		if (message->flags & FI_TRIGGER)
			return defer(endpoint, VIA_TRIGGER_RECEIVE, message);
	}
	return via_receive(endpoint->receives, message);
}

/* Sets only what ops reads, which spares the fast path from clearing the rest. */
VIA_INLINE void fill(struct via_message *message, enum via_space space, fi_addr_t address,
		     uint64_t tag, uint64_t flags, void *context)
{
	message->space = space;
	message->address = address;
	message->tag = tag;
	message->flags = flags;
	message->context = context;
}

static VIA_NOINLINE ssize_t send_slowly(struct fid_ep *ep, const void *start, size_t size,
					fi_addr_t address, uint64_t tag, uint64_t data,
					uint64_t flags, enum via_space space, void *context)
{
	struct via_message message;

	fill(&message, space, address, tag, flags, context);
	message.ignore = 0;
	message.data = data;
	via_buffer_one(&message.buffer, start, size);
	return send_message(via_fid_ep_of(ep), &message);
}

VIA_INLINE ssize_t send_buffer(struct fid_ep *ep, enum via_space space, const void *start,
			       size_t size, fi_addr_t address, uint64_t tag, uint64_t data,
			       uint64_t flags, void *context)
{
	struct via_short_message brief = {
		start, size, address, tag, 0, data, flags, space, context
	};
	struct via_ep *core = via_fid_ep_of(ep)->core;

	if (via_likely(core && via_send_at_once(core, &brief)))
		return 0;
	return send_slowly(ep, start, size, address, tag, data, flags, space, context);
}

/*
 * Takes as many arguments as fi_trecv, with the match space folded into `flags`, so that the entry
 * points reach it by a tail call.
 */
static VIA_NOINLINE ssize_t receive_locking(struct via_fid_ep *endpoint, void *start, size_t size,
					    uint64_t flags, fi_addr_t source, uint64_t tag,
					    uint64_t ignore, void *context)
{
	enum via_space space = flags & FI_TAGGED ? VIA_SPACE_TAGGED : VIA_SPACE_MESSAGE;
	struct via_short_message brief = { start, size,	 source, tag,	 ignore,
					   0,	  flags, space,	 context };
	struct via_message message;

	if (via_likely(via_receive_at_once(endpoint->receives, &brief, true)))
		return 0;
	fill(&message, space, source, tag, flags, context);
	message.ignore = ignore;
	message.data = 0;
	via_buffer_one(&message.buffer, start, size);
	return receive_message(endpoint, &message);
}

VIA_INLINE ssize_t receive_buffer(struct fid_ep *ep, enum via_space space, void *start, size_t size,
				  fi_addr_t address, uint64_t tag, uint64_t ignore, uint64_t flags,
				  void *context)
{
	struct via_fid_ep *endpoint = via_fid_ep_of(ep);
	struct via_short_message brief = { start, size,	  via_fid_source(endpoint, address),
					   tag,	  ignore, 0,
					   flags, space,  context };

	if (via_likely(via_receive_at_once(endpoint->receives, &brief, false)))
		return 0;
	return receive_locking(endpoint, start, size, (flags & ~FI_TAGGED) | via_space_flag(space),
			       brief.address, tag, ignore, context);
}

VIA_INLINE bool is_one_piece(const struct iovec *iov, size_t count)
{
	return count == 1 && iov;
}

VIA_INLINE uint64_t receive_flags(struct fid_ep *ep, enum via_space space)
{
	const struct via_fid_direction *rx = &via_fid_ep_of(ep)->rx;

	return via_fid_flags(rx, rx->op_flags & ~(space == VIA_SPACE_TAGGED ? FI_MULTI_RECV : 0));
}

int via_fid_message_from(struct via_message *message, const struct fi_msg *msg, uint64_t flags)
{
	fill(message, VIA_SPACE_MESSAGE, msg->addr, 0, flags, msg->context);
	message->ignore = 0;
	message->data = msg->data;
	return via_buffer_set(&message->buffer, msg->msg_iov, msg->iov_count) ? 0 : -FI_EINVAL;
}

int via_fid_tagged_from(struct via_message *message, const struct fi_msg_tagged *msg,
			uint64_t flags)
{
	/* A peek has no use for its buffers, which callers leave unset. */
	size_t count = flags & (FI_PEEK | FI_DISCARD) ? 0 : msg->iov_count;

	fill(message, VIA_SPACE_TAGGED, msg->addr, msg->tag, flags, msg->context);
	message->ignore = msg->ignore;
	message->data = msg->data;
	return via_buffer_set(&message->buffer, msg->msg_iov, count) ? 0 : -FI_EINVAL;
}

static ssize_t msg_recv(struct fid_ep *ep, void *buffer, size_t size, void *desc, fi_addr_t source,
			void *context)
{
	return receive_buffer(ep, VIA_SPACE_MESSAGE, buffer, size, source, 0, 0,
			      receive_flags(ep, VIA_SPACE_MESSAGE), context);
}

static ssize_t msg_recvmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	struct via_fid_ep *endpoint = via_fid_ep_of(ep);
	struct via_message message;
	int error;

	flags = via_fid_flags(&endpoint->rx, flags);
	if (via_likely(is_one_piece(msg->msg_iov, msg->iov_count)))
		return receive_buffer(ep, VIA_SPACE_MESSAGE, msg->msg_iov->iov_base,
				      msg->msg_iov->iov_len, msg->addr, 0, 0, flags, msg->context);
	error = via_fid_message_from(&message, msg, flags);
	return error ? error : receive_message(endpoint, &message);
}

static ssize_t msg_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t source, void *context)
{
	return msg_recvmsg(ep, &(struct fi_msg){ iov, desc, count, source, context, 0 },
			   receive_flags(ep, VIA_SPACE_MESSAGE));
}

static ssize_t msg_send(struct fid_ep *ep, const void *buffer, size_t size, void *desc,
			fi_addr_t address, void *context)
{
	return send_buffer(ep, VIA_SPACE_MESSAGE, buffer, size, address, 0, 0,
			   via_fid_transmit_flags(ep), context);
}

static ssize_t msg_sendmsg(struct fid_ep *ep, const struct fi_msg *msg, uint64_t flags)
{
	struct via_fid_ep *endpoint = via_fid_ep_of(ep);
	struct via_message message;
	int error;

	flags = via_fid_flags(&endpoint->tx, flags);
	if (via_likely(is_one_piece(msg->msg_iov, msg->iov_count)))
		return send_buffer(ep, VIA_SPACE_MESSAGE, msg->msg_iov->iov_base,
				   msg->msg_iov->iov_len, msg->addr, 0, msg->data, flags,
				   msg->context);
	error = via_fid_message_from(&message, msg, flags);
	return error ? error : send_message(endpoint, &message);
}

static ssize_t msg_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t address, void *context)
{
	return msg_sendmsg(ep, &(struct fi_msg){ iov, desc, count, address, context, 0 },
			   via_fid_transmit_flags(ep));
}

static ssize_t msg_inject(struct fid_ep *ep, const void *buffer, size_t size, fi_addr_t address)
{
	return send_buffer(ep, VIA_SPACE_MESSAGE, buffer, size, address, 0, 0, FI_INJECT, NULL);
}

static ssize_t msg_senddata(struct fid_ep *ep, const void *buffer, size_t size, void *desc,
			    uint64_t data, fi_addr_t address, void *context)
{
	return send_buffer(ep, VIA_SPACE_MESSAGE, buffer, size, address, 0, data,
			   via_fid_transmit_flags(ep) | FI_REMOTE_CQ_DATA, context);
}

static ssize_t msg_injectdata(struct fid_ep *ep, const void *buffer, size_t size, uint64_t data,
			      fi_addr_t address)
{
	return send_buffer(ep, VIA_SPACE_MESSAGE, buffer, size, address, 0, data,
			   FI_INJECT | FI_REMOTE_CQ_DATA, NULL);
}

struct fi_ops_msg via_fid_message_ops = {
	.size = sizeof(via_fid_message_ops),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static ssize_t tagged_recv(struct fid_ep *ep, void *buffer, size_t size, void *desc,
			   fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	return receive_buffer(ep, VIA_SPACE_TAGGED, buffer, size, source, tag, ignore,
			      receive_flags(ep, VIA_SPACE_TAGGED), context);
}

static VIA_NOINLINE ssize_t receive_any_tagged(struct via_fid_ep *endpoint,
					       const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct via_message message;
	int error;

	if (flags & FI_DISCARD && !(flags & (FI_PEEK | FI_CLAIM)))
		return -FI_EBADFLAGS;
	error = via_fid_tagged_from(&message, msg, flags);
	return error ? error : receive_message(endpoint, &message);
}

static ssize_t tagged_recvmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct via_fid_ep *endpoint = via_fid_ep_of(ep);

	flags = via_fid_flags(&endpoint->rx, flags);
	if (via_likely(!(flags & (FI_PEEK | FI_DISCARD)) &&
		       is_one_piece(msg->msg_iov, msg->iov_count)))
		return receive_buffer(ep, VIA_SPACE_TAGGED, msg->msg_iov->iov_base,
				      msg->msg_iov->iov_len, msg->addr, msg->tag, msg->ignore,
				      flags, msg->context);
	return receive_any_tagged(endpoint, msg, flags);
}

static ssize_t tagged_recvv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	return tagged_recvmsg(
		ep, &(struct fi_msg_tagged){ iov, desc, count, source, tag, ignore, context, 0 },
		receive_flags(ep, VIA_SPACE_TAGGED));
}

static ssize_t tagged_send(struct fid_ep *ep, const void *buffer, size_t size, void *desc,
			   fi_addr_t address, uint64_t tag, void *context)
{
	return send_buffer(ep, VIA_SPACE_TAGGED, buffer, size, address, tag, 0,
			   via_fid_transmit_flags(ep), context);
}

static ssize_t tagged_sendmsg(struct fid_ep *ep, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct via_fid_ep *endpoint = via_fid_ep_of(ep);
	struct via_message message;
	int error;

	flags = via_fid_flags(&endpoint->tx, flags & ~(FI_PEEK | FI_DISCARD));
	if (via_likely(is_one_piece(msg->msg_iov, msg->iov_count)))
		return send_buffer(ep, VIA_SPACE_TAGGED, msg->msg_iov->iov_base,
				   msg->msg_iov->iov_len, msg->addr, msg->tag, msg->data, flags,
				   msg->context);
	error = via_fid_tagged_from(&message, msg, flags);
	return error ? error : send_message(endpoint, &message);
}

static ssize_t tagged_sendv(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t address, uint64_t tag, void *context)
{
	return tagged_sendmsg(
		ep, &(struct fi_msg_tagged){ iov, desc, count, address, tag, 0, context, 0 },
		via_fid_transmit_flags(ep));
}

static ssize_t tagged_inject(struct fid_ep *ep, const void *buffer, size_t size, fi_addr_t address,
			     uint64_t tag)
{
	return send_buffer(ep, VIA_SPACE_TAGGED, buffer, size, address, tag, 0, FI_INJECT, NULL);
}

static ssize_t tagged_senddata(struct fid_ep *ep, const void *buffer, size_t size, void *desc,
			       uint64_t data, fi_addr_t address, uint64_t tag, void *context)
{
	return send_buffer(ep, VIA_SPACE_TAGGED, buffer, size, address, tag, data,
			   via_fid_transmit_flags(ep) | FI_REMOTE_CQ_DATA, context);
}

static ssize_t tagged_injectdata(struct fid_ep *ep, const void *buffer, size_t size, uint64_t data,
				 fi_addr_t address, uint64_t tag)
{
	return send_buffer(ep, VIA_SPACE_TAGGED, buffer, size, address, tag, data,
			   FI_INJECT | FI_REMOTE_CQ_DATA, NULL);
}

struct fi_ops_tagged via_fid_tagged_ops = {
	.size = sizeof(via_fid_tagged_ops),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
