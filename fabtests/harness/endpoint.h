/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The libfabric side of the harness: an endpoint with everything around it, opened in one line, and
 * operations as records that their completions fill in. Zero is the usual choice for every field.
 */
#pragma once

#include "harness.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define API_VERSION FI_VERSION(1, 17)

enum counter { SENT, RECEIVED, READS, WRITES, REMOTE_READS, REMOTE_WRITES, COUNTERS };
enum { EVENTS_MAX = 64 };

struct setup {
	struct fi_info *hints; /* taken over, in place of those that the next fields make */
	uint32_t version;      /* 0: API_VERSION */
	uint64_t caps;	       /* beside FI_MSG and FI_TAGGED */
	enum fi_ep_type type;  /* 0: RDM */
	uint32_t address_format;
	enum fi_threading threading; /* 0: FI_THREAD_DOMAIN */
	enum fi_progress progress;   /* 0: manual */
	enum fi_av_type av_type;     /* 0: table */
	int mr_mode;
	uint64_t order; /* beside FI_ORDER_SAS */
	uint64_t tx_flags, rx_flags;
	const char *node, *service; /* our own address */

	enum fi_cq_format cq_format; /* 0: tagged */
	size_t cq_size;
	enum fi_wait_obj wait;
	int rx_ctx_bits;
	uint64_t selective; /* FI_TRANSMIT, FI_RECV or both */
	uint64_t counters;  /* one for each of FI_SEND, FI_RECV, FI_READ ... that is set */
	bool unattended;    /* only the test reads the completion queue */
};

/* Zeroed before it is posted; its address is the operation's context. */
struct op {
	struct fi_context2 context;
	struct fi_cq_tagged_entry entry;
	fi_addr_t source;
	int error;
	size_t overflow;
	const char *reason; /* of an error, from fi_cq_strerror */
	atomic_bool done;
};

struct name {
	size_t size;
	char bytes[FI_NAME_MAX];
};

struct endpoint {
	struct setup setup;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq; /* for both directions */
	struct fid_cntr *counters[COUNTERS];
	struct fid_ep *ep;
	struct name name, names[RANKS_MAX];
	fi_addr_t peers[RANKS_MAX]; /* by rank */
	fi_addr_t partner;	    /* the next rank */

	/* Completions without a context, until event_await takes them. */
	struct op events[EVENTS_MAX];
	unsigned events_added, events_taken;

	struct owned *owned;
	struct endpoint *next;
};

/* An enabled endpoint that knows those of all ranks. Every rank must call it. */
#define ENDPOINT(...) (HERE, endpoint_introduce(LONE_ENDPOINT(__VA_ARGS__)))
/* An enabled endpoint that knows no one. */
#define LONE_ENDPOINT(...) (HERE, endpoint_enable(DOMAIN(__VA_ARGS__)))
/* All but the endpoint itself. */
#define DOMAIN(...) (HERE, domain_open(&(struct setup){ __VA_ARGS__ }))

/* The caller frees the hints. */
struct fi_info *hints_for(const struct setup *setup);
struct endpoint *domain_open(const struct setup *setup);
/* Another address vector, completion queue and counters in the domain of `e`, which outlives them.
 */
struct endpoint *domain_share(struct endpoint *e);
struct endpoint *endpoint_enable(struct endpoint *e);
struct endpoint *endpoint_introduce(struct endpoint *e);
/* Binds the completion queue and the counters for FI_TRANSMIT, FI_RECV or both. */
void endpoint_bind(struct endpoint *e, struct fid_ep *ep, uint64_t directions);
void endpoint_close(struct endpoint *e);

struct name name_of(struct fid *fid);
fi_addr_t address_insert(struct endpoint *e, const struct name *name);

/* Objects are closed with their owner, the latest first, unless close_early has done it. */
void own(struct endpoint *e, struct fid *fid);
void close_early(struct endpoint *e, struct fid *fid);
struct fid_cntr *counter_open(struct endpoint *e);
/* Registers memory for remote reads and writes. */
struct fid_mr *region_open(struct endpoint *e, void *start, size_t size, uint64_t key);

/* Which of the entry points of a family is called. */
enum call { CALL_PLAIN, CALL_VECTOR, CALL_MSG, CALL_DATA, CALL_INJECT, CALL_INJECT_DATA };
enum verb { VERB_SEND, VERB_RECEIVE, VERB_WRITE, VERB_READ, VERB_ATOMIC };

struct request {
	enum verb verb;
	enum call call; /* flags imply CALL_MSG */
	uint64_t flags;
	struct fid_ep *ep;     /* NULL: the endpoint's */
	const fi_addr_t *peer; /* NULL: the partner or, for a receive, anyone */
	struct op *op;	       /* to use again; NULL: a new one */
	void *buffer;
	size_t size;		 /* for atomics, in elements */
	const struct iovec *iov; /* in place of the buffer, for CALL_VECTOR and CALL_MSG */
	size_t iov_count;
	bool untagged;
	uint64_t tag, ignore, data;
	uint64_t address, key;
	enum fi_op operation;
	enum fi_datatype datatype;
	void *compare, *result; /* these choose among the three families of atomics */
};

#define REQUEST(which, ...) (&(struct request){ .verb = (which), __VA_ARGS__ })
#define SEND(e, ...) (HERE, post(e, REQUEST(VERB_SEND, __VA_ARGS__)))
#define RECEIVE(e, ...) (HERE, post(e, REQUEST(VERB_RECEIVE, __VA_ARGS__)))
#define WRITE(e, ...) (HERE, post(e, REQUEST(VERB_WRITE, __VA_ARGS__)))
#define READ(e, ...) (HERE, post(e, REQUEST(VERB_READ, __VA_ARGS__)))
#define ATOMIC(e, ...) (HERE, post(e, REQUEST(VERB_ATOMIC, __VA_ARGS__)))

/* One call with request->op as its context, and its result. */
ssize_t try_post(struct endpoint *e, const struct request *request);
/* Repeats the call while it gives -FI_EAGAIN. Returns NULL for the inject calls. */
struct op *post(struct endpoint *e, const struct request *request);
/* The same for any call: POST(e, fi_send(...)). */
#define POST(e, call) for (unsigned spins_ = (HERE, 0); must_repeat(e, (call), #call, &spins_);)
bool must_repeat(struct endpoint *e, ssize_t result, const char *call, unsigned *spins);

struct op *op_new(void);
/* Reads the queue once, and returns how many operations ended. A second completion is a failure. */
unsigned progress(struct endpoint *e);
/* Waits for the end of an operation, and returns its positive error number or 0. */
int op_finish(struct endpoint *e, struct op *op);
struct op *op_expect(struct endpoint *e, struct op *op, int error);
struct op *event_await(struct endpoint *e);
void counter_await(struct fid_cntr *counter, uint64_t value);

#define FINISH(e, op) (HERE, op_finish(e, op))
/* These check the result and return the operation. AWAIT ignores the NULL of an inject call. */
#define AWAIT(e, op) (HERE, op_expect(e, op, 0))
#define AWAIT_ERROR(e, op, error) (HERE, op_expect(e, op, error))
#define AWAIT_EVENT(e) (HERE, event_await(e))
/* Waits until the counter has exactly this value, and no error. */
#define AWAIT_COUNT(counter, value) (HERE, counter_await(counter, value))

/* A whole tagged message to the partner or from anyone. The tag is the seed of its pattern. */
void send_pattern(struct endpoint *e, size_t size, uint64_t tag);
struct op *receive_pattern(struct endpoint *e, size_t size, uint64_t tag);
/* Every rank sends such a message to the next, and checks the one that it gets. */
void pass_round(struct endpoint *e, size_t size, uint64_t tag);
/* Peeks until a message with this tag has arrived. `flags` may add FI_CLAIM or FI_DISCARD. */
struct op *peek_until_found(struct endpoint *e, uint64_t tag, uint64_t flags);
