/* SPDX-License-Identifier: BSD-2-Clause */
/* Turns a request into a call of the one libfabric entry point that it names. */
#include "endpoint.h"

/* A request with its defaults filled in. */
struct arguments {
	struct request r;
	fi_addr_t peer;
	struct iovec iov[IOV_LIMIT + 1];
};

static struct fi_msg untagged_message(struct arguments *a)
{
	return (struct fi_msg){ .msg_iov = a->iov,
				.iov_count = a->r.iov_count,
				.addr = a->peer,
				.context = a->r.op,
				.data = a->r.data };
}

static struct fi_msg_tagged tagged_message(struct arguments *a)
{
	return (struct fi_msg_tagged){ .msg_iov = a->iov,
				       .iov_count = a->r.iov_count,
				       .addr = a->peer,
				       .tag = a->r.tag,
				       .ignore = a->r.ignore,
				       .context = a->r.op,
				       .data = a->r.data };
}

static ssize_t send_untagged(struct arguments *a)
{
	const struct fi_msg message = untagged_message(a);
	const struct request *r = &a->r;

	switch (r->call) {
	case CALL_PLAIN:
		return fi_send(r->ep, r->buffer, r->size, NULL, a->peer, r->op);
	case CALL_VECTOR:
		return fi_sendv(r->ep, a->iov, NULL, r->iov_count, a->peer, r->op);
	case CALL_DATA:
		return fi_senddata(r->ep, r->buffer, r->size, NULL, r->data, a->peer, r->op);
	case CALL_INJECT:
		return fi_inject(r->ep, r->buffer, r->size, a->peer);
	case CALL_INJECT_DATA:
		return fi_injectdata(r->ep, r->buffer, r->size, r->data, a->peer);
	default:
		return fi_sendmsg(r->ep, &message, r->flags);
	}
}

static ssize_t send_tagged(struct arguments *a)
{
	const struct fi_msg_tagged message = tagged_message(a);
	const struct request *r = &a->r;

	switch (r->call) {
	case CALL_PLAIN:
		return fi_tsend(r->ep, r->buffer, r->size, NULL, a->peer, r->tag, r->op);
	case CALL_VECTOR:
		return fi_tsendv(r->ep, a->iov, NULL, r->iov_count, a->peer, r->tag, r->op);
	case CALL_DATA:
		return fi_tsenddata(r->ep, r->buffer, r->size, NULL, r->data, a->peer, r->tag,
				    r->op);
	case CALL_INJECT:
		return fi_tinject(r->ep, r->buffer, r->size, a->peer, r->tag);
	case CALL_INJECT_DATA:
		return fi_tinjectdata(r->ep, r->buffer, r->size, r->data, a->peer, r->tag);
	default:
		return fi_tsendmsg(r->ep, &message, r->flags);
	}
}

static ssize_t receive_untagged(struct arguments *a)
{
	const struct fi_msg message = untagged_message(a);
	const struct request *r = &a->r;

	if (r->call == CALL_PLAIN)
		return fi_recv(r->ep, r->buffer, r->size, NULL, a->peer, r->op);
	if (r->call == CALL_VECTOR)
		return fi_recvv(r->ep, a->iov, NULL, r->iov_count, a->peer, r->op);
	return fi_recvmsg(r->ep, &message, r->flags);
}

static ssize_t receive_tagged(struct arguments *a)
{
	const struct fi_msg_tagged message = tagged_message(a);
	const struct request *r = &a->r;

	if (r->call == CALL_PLAIN)
		return fi_trecv(r->ep, r->buffer, r->size, NULL, a->peer, r->tag, r->ignore, r->op);
	if (r->call == CALL_VECTOR)
		return fi_trecvv(r->ep, a->iov, NULL, r->iov_count, a->peer, r->tag, r->ignore,
				 r->op);
	return fi_trecvmsg(r->ep, &message, r->flags);
}

static ssize_t rma_message(struct arguments *a)
{
	const struct request *r = &a->r;
	const struct fi_rma_iov target = { r->address, r->size, r->key };
	const struct fi_msg_rma message = { .msg_iov = a->iov,
					    .iov_count = r->iov_count,
					    .addr = a->peer,
					    .rma_iov = &target,
					    .rma_iov_count = 1,
					    .context = r->op,
					    .data = r->data };

	return r->verb == VERB_READ ? fi_readmsg(r->ep, &message, r->flags)
				    : fi_writemsg(r->ep, &message, r->flags);
}

static ssize_t rma_write(struct arguments *a)
{
	const struct request *r = &a->r;

	switch (r->call) {
	case CALL_PLAIN:
		return fi_write(r->ep, r->buffer, r->size, NULL, a->peer, r->address, r->key,
				r->op);
	case CALL_VECTOR:
		return fi_writev(r->ep, a->iov, NULL, r->iov_count, a->peer, r->address, r->key,
				 r->op);
	case CALL_DATA:
		return fi_writedata(r->ep, r->buffer, r->size, NULL, r->data, a->peer, r->address,
				    r->key, r->op);
	case CALL_INJECT:
		return fi_inject_write(r->ep, r->buffer, r->size, a->peer, r->address, r->key);
	case CALL_INJECT_DATA:
		return fi_inject_writedata(r->ep, r->buffer, r->size, r->data, a->peer, r->address,
					   r->key);
	default:
		return rma_message(a);
	}
}

static ssize_t rma_read(struct arguments *a)
{
	const struct request *r = &a->r;

	if (r->call == CALL_PLAIN)
		return fi_read(r->ep, r->buffer, r->size, NULL, a->peer, r->address, r->key, r->op);
	if (r->call == CALL_VECTOR)
		return fi_readv(r->ep, a->iov, NULL, r->iov_count, a->peer, r->address, r->key,
				r->op);
	return rma_message(a);
}

static ssize_t atomic_plain(const struct request *r, fi_addr_t peer)
{
	if (r->compare)
		return fi_compare_atomic(r->ep, r->buffer, r->size, NULL, r->compare, NULL,
					 r->result, NULL, peer, r->address, r->key, r->datatype,
					 r->operation, r->op);
	if (r->result)
		return fi_fetch_atomic(r->ep, r->buffer, r->size, NULL, r->result, NULL, peer,
				       r->address, r->key, r->datatype, r->operation, r->op);
	if (r->call == CALL_INJECT)
		return fi_inject_atomic(r->ep, r->buffer, r->size, peer, r->address, r->key,
					r->datatype, r->operation);
	return fi_atomic(r->ep, r->buffer, r->size, NULL, peer, r->address, r->key, r->datatype,
			 r->operation, r->op);
}

static ssize_t atomic_vector(const struct request *r, fi_addr_t peer)
{
	struct fi_ioc operand = { r->buffer, r->size }, compare = { r->compare, r->size },
		      result = { r->result, r->size };

	if (r->compare)
		return fi_compare_atomicv(r->ep, &operand, NULL, 1, &compare, NULL, 1, &result,
					  NULL, 1, peer, r->address, r->key, r->datatype,
					  r->operation, r->op);
	if (r->result)
		return fi_fetch_atomicv(r->ep, &operand, NULL, 1, &result, NULL, 1, peer,
					r->address, r->key, r->datatype, r->operation, r->op);
	return fi_atomicv(r->ep, &operand, NULL, 1, peer, r->address, r->key, r->datatype,
			  r->operation, r->op);
}

static ssize_t atomic_message(const struct request *r, fi_addr_t peer)
{
	struct fi_ioc operand = { r->buffer, r->size }, compare = { r->compare, r->size },
		      result = { r->result, r->size };
	const struct fi_rma_ioc target = { r->address, r->size, r->key };
	const struct fi_msg_atomic message = { .msg_iov = &operand,
					       .iov_count = 1,
					       .addr = peer,
					       .rma_iov = &target,
					       .rma_iov_count = 1,
					       .datatype = r->datatype,
					       .op = r->operation,
					       .context = r->op,
					       .data = r->data };

	if (r->compare)
		return fi_compare_atomicmsg(r->ep, &message, &compare, NULL, 1, &result, NULL, 1,
					    r->flags);
	if (r->result)
		return fi_fetch_atomicmsg(r->ep, &message, &result, NULL, 1, r->flags);
	return fi_atomicmsg(r->ep, &message, r->flags);
}

static ssize_t dispatch(struct arguments *a)
{
	switch (a->r.verb) {
	case VERB_SEND:
		return a->r.untagged ? send_untagged(a) : send_tagged(a);
	case VERB_RECEIVE:
		return a->r.untagged ? receive_untagged(a) : receive_tagged(a);
	case VERB_WRITE:
		return rma_write(a);
	case VERB_READ:
		return rma_read(a);
	default:
		if (a->r.call == CALL_MSG)
			return atomic_message(&a->r, a->peer);
		return (a->r.call == CALL_VECTOR ? atomic_vector : atomic_plain)(&a->r, a->peer);
	}
}

ssize_t try_post(struct endpoint *e, const struct request *request)
{
	struct arguments a = { .r = *request, .iov = { { request->buffer, request->size } } };
	ssize_t result;

	a.peer = request->verb == VERB_RECEIVE ? FI_ADDR_UNSPEC : e->partner;
	if (request->peer)
		a.peer = *request->peer;
	if (!request->ep)
		a.r.ep = e->ep;
	if (request->flags)
		a.r.call = CALL_MSG;
	if (request->iov) {
		a.r.size = 0;
		for (size_t i = 0; i < request->iov_count; i++) {
			a.iov[i] = request->iov[i];
			a.r.size += a.iov[i].iov_len;
		}
	} else {
		a.r.iov_count = 1;
	}
	result = dispatch(&a);
	/* The array is the caller's again, so a provider that kept it must be found out. */
	explicit_bzero(a.iov, sizeof(a.iov));
	return result;
}

bool must_repeat(struct endpoint *e, ssize_t result, const char *call, unsigned *spins)
{
	if (result != -FI_EAGAIN) {
		check_equal(result, 0, call);
		return false;
	}
	if (!progress(e))
		relax(spins);
	return true;
}

struct op *post(struct endpoint *e, const struct request *request)
{
	struct request r = *request;
	unsigned spins = 0;

	if (r.call == CALL_INJECT || r.call == CALL_INJECT_DATA)
		r.op = NULL;
	else if (r.op)
		r.op->done = false;
	else
		r.op = op_new();
	while (must_repeat(e, try_post(e, &r), "the call", &spins))
		;
	return r.op;
}
