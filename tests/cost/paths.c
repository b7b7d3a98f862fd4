/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Drives fast paths for callgrind, which counts what `measured` executes. Both ends are in one
 * thread and the clock is simulated, so that the count does not depend on timing.
 *
 *	paths plain|safe|scalable|counted|mapped [OPERATION BYTES ROUNDS]...
 */
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "../../tools/session.h"

static struct session near, far;
static struct fid_ep *sender, *receiver; /* of `near` and of `far`: endpoints, or contexts */
static struct fid_cntr *counter;	 /* of the sender's writes, if it has one */
static atomic_bool measuring;

/* Stands in for the C library's. Under Valgrind, real time would make every timer fire. */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
	static _Atomic uint64_t simulated_ns = VIA_SECOND;
	uint64_t ns = atomic_fetch_add(&simulated_ns, 200);

	(void)clock;
	*now = (struct timespec){ ns / VIA_SECOND, ns % VIA_SECOND };
	return 0;
}

/* Keeps the helper thread asleep. It would take over from so slow a poller, and work uncounted. */
__attribute__((visibility("default"))) int ppoll(struct pollfd *fds, nfds_t count,
						 const struct timespec *limit, const sigset_t *mask)
{
	struct timespec left = limit ? *limit : (struct timespec){ 0 };
	int result = (int)syscall(SYS_ppoll, fds, count, limit ? &left : NULL, mask, NSIG / 8);

	while (measuring)
		usleep(10000);
	return result;
}

#define CARD near.their_card.address, near.their_card.key
#define IS(name) (!strcmp(operation, name))

/* Returns whether the sender gets a completion. */
static bool send_one(const char *operation, size_t size)
{
	struct iovec out = { near.out, size };
	struct fi_msg_tagged message = { &out, NULL, 1, near.peer, .context = &near, .data = 1 };

	if (IS("inject"))
		POST(&near, fi_tinject(sender, near.out, size, near.peer, 0));
	else if (IS("injectdata"))
		POST(&near, fi_tinjectdata(sender, near.out, size, 1, near.peer, 0));
	else if (IS("send"))
		POST(&near, fi_tsend(sender, near.out, size, NULL, near.peer, 0, &near));
	else if (IS("senddata"))
		POST(&near, fi_tsenddata(sender, near.out, size, NULL, 1, near.peer, 0, &near));
	else if (IS("sendv"))
		POST(&near, fi_tsendv(sender, &out, NULL, 1, near.peer, 0, &near));
	else if (IS("sendmsg"))
		POST(&near, fi_tsendmsg(sender, &message, FI_COMPLETION | FI_REMOTE_CQ_DATA));
	else if (IS("delivered"))
		POST(&near, fi_tsendmsg(sender, &message,
					FI_COMPLETION | FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE));
	else
		die(EXIT_USAGE, "there is no operation '%s'", operation);
	return !strstr(operation, "inject");
}

/* In the form of the send. Those with remote data are directed, as an MPI's are. */
static void receive_one(const char *operation, size_t size)
{
	struct iovec in = { far.in, size };
	struct fi_msg_tagged message = { &in, NULL, 1, far.peer, .context = &far };
	fi_addr_t source = IS("inject") || IS("send") ? FI_ADDR_UNSPEC : far.peer;

	if (IS("sendv"))
		POST(&far, fi_trecvv(receiver, &in, NULL, 1, FI_ADDR_UNSPEC, 0, 0, &far));
	else if (IS("sendmsg"))
		POST(&far, fi_trecvmsg(receiver, &message, FI_COMPLETION));
	else
		POST(&far, fi_trecv(receiver, far.in, size, NULL, source, 0, 0, &far));
}

/* As OpenSHMEM's put or add, and its quiet. Returns false if the operation is another. */
static bool count_one(const char *operation, size_t size)
{
	static uint64_t posted;

	if (IS("injectput"))
		POST(&near, fi_inject_write(sender, near.out, size, near.peer, CARD));
	else if (IS("injectadd"))
		POST(&near, fi_inject_atomic(sender, near.out, size / 8, near.peer, CARD, FI_INT64,
					     FI_SUM));
	else
		return false;
	if (!counter)
		die(EXIT_USAGE, "'%s' needs an endpoint with a counter", operation);
	posted++;
	do
		session_poll(&far);
	while (fi_cntr_read(counter) < posted);
	return true;
}

/* Returns false if the operation is a message. */
static bool access_one(const char *operation, size_t size)
{
	const uint64_t flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
	struct fi_rma_iov target = { near.their_card.address, size, near.their_card.key };
	struct fi_rma_ioc elements = { target.addr, size / 8, target.key };
	struct fi_ioc operand = { near.out, size / 8 }, result = { near.in, size / 8 };
	struct iovec local = { near.out, size };
	struct fi_msg_rma rma = { &local, NULL, 1, near.peer, &target, 1, &near, 0 };
	struct fi_msg_atomic sum = { &operand, NULL,	 1,	 near.peer, &elements,
				     1,	       FI_INT64, FI_SUM, &near,	    0 };

	if (IS("put"))
		POST(&near, fi_write(sender, near.out, size, NULL, near.peer, CARD, &near));
	else if (IS("get"))
		POST(&near, fi_read(sender, near.in, size, NULL, near.peer, CARD, &near));
	else if (IS("atomic"))
		POST(&near, fi_fetch_atomic(sender, near.out, size / 8, NULL, near.in, NULL,
					    near.peer, CARD, FI_UINT64, FI_SUM, &near));
	else if (IS("putmsg"))
		POST(&near, fi_writemsg(sender, &rma, flags));
	else if (IS("getmsg"))
		POST(&near, fi_readmsg(sender, &rma, flags));
	else if (IS("atomicmsg"))
		POST(&near, fi_fetch_atomicmsg(sender, &sum, &result, NULL, 1, flags));
	else if (IS("compare"))
		POST(&near,
		     fi_compare_atomic(sender, near.out, size / 8, NULL, near.in, NULL, near.in,
				       NULL, near.peer, CARD, FI_UINT64, FI_CSWAP, &near));
	else
		return false;
	return true;
}

static void one_round(const char *operation, size_t size)
{
	uint64_t near_due = near.completed, far_due = far.completed;

	if (IS("poll")) {
		session_poll(&far);
	} else if (access_one(operation, size)) {
		near_due++;
	} else if (!count_one(operation, size)) {
		receive_one(operation, size);
		far_due++;
		near_due += send_one(operation, size);
	}
	while (near.completed < near_due || far.completed < far_due) {
		session_poll(&far);
		session_poll(&near);
	}
}

/* Callgrind knows it by this name, which a clone would not have. */
__attribute__((used)) VIA_NOINLINE void measured(const char *operation, size_t size, size_t rounds);
void measured(const char *operation, size_t size, size_t rounds)
{
	while (rounds--)
		one_round(operation, size);
}

/* Replaces the session's endpoint with a scalable one, and gives its two contexts. */
static void make_scalable(struct session *s, struct fid_ep **contexts)
{
	size_t name_size = sizeof(s->card.name);

	if (fi_close(&s->ep->fid) || fi_scalable_ep(s->domain, s->info, &s->ep, NULL) ||
	    fi_scalable_ep_bind(s->ep, &s->av->fid, 0) ||
	    fi_tx_context(s->ep, 0, NULL, &contexts[0], NULL) ||
	    fi_rx_context(s->ep, 0, NULL, &contexts[1], NULL) ||
	    fi_ep_bind(contexts[0], &s->cq->fid, FI_TRANSMIT) ||
	    fi_ep_bind(contexts[1], &s->cq->fid, FI_RECV) || fi_enable(contexts[0]) ||
	    fi_enable(contexts[1]) || fi_enable(s->ep) ||
	    fi_getname(&s->ep->fid, s->card.name, &name_size))
		die(EXIT_PROBLEM, "cannot open a scalable endpoint");
}

/* Replaces the session's endpoint with one whose writes are counted. */
static void make_counted(struct session *s)
{
	size_t name_size = sizeof(s->card.name);

	if (fi_close(&s->ep->fid) || fi_endpoint(s->domain, s->info, &s->ep, NULL) ||
	    fi_cntr_open(s->domain, &(struct fi_cntr_attr){ 0 }, &counter, NULL) ||
	    fi_ep_bind(s->ep, &s->av->fid, 0) || fi_ep_bind(s->ep, &counter->fid, FI_WRITE) ||
	    fi_ep_bind(s->ep, &s->cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(s->ep) ||
	    fi_getname(&s->ep->fid, s->card.name, &name_size))
		die(EXIT_PROBLEM, "cannot open an endpoint with a counter");
}

/* Gives a session buffers that via adopts, so that its peers map them. */
static void plan_to_be_mapped(struct session_plan *plan)
{
	plan->buffer_size = 2 * VIA_MIB;
	plan->in = plan->out = mmap(NULL, plan->buffer_size, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (plan->in == MAP_FAILED)
		die(EXIT_PROBLEM, "cannot map a buffer");
}

int main(int argc, char **argv)
{
	struct session_plan plan = { "via",
				     .caps = FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC,
				     .buffer_size = VIA_MIB, .tagged_entries = true };
	struct fid_ep *contexts[4] = { 0 };
	bool mapped;

	if (argc % 3 != 2)
		die(EXIT_USAGE, "this program is run by tests/cost/run");
	mapped = !strcmp(argv[1], "mapped");
	plan.thread_safe = !strcmp(argv[1], "safe");
	session_open(&near, &plan);
	if (mapped)
		plan_to_be_mapped(&plan);
	session_open(&far, &plan);
	if (near.card.error || far.card.error)
		die(EXIT_PROBLEM, "cannot open via");
	if (!strcmp(argv[1], "scalable")) {
		make_scalable(&near, contexts);
		make_scalable(&far, contexts + 2);
	}
	if (mapped || !strcmp(argv[1], "counted"))
		make_counted(&near);
	sender = contexts[0] ? contexts[0] : near.ep;
	receiver = contexts[3] ? contexts[3] : far.ep;
	session_meet(&near, &far.card);
	session_meet(&far, &near.card);
	measuring = true;
	for (char **row = argv + 2; *row; row += 3) {
		size_t size = strtoul(row[1], NULL, 10), rounds = strtoul(row[2], NULL, 10);

		if (size > plan.buffer_size)
			die(EXIT_USAGE, "%zu bytes are more than the buffer holds", size);
		for (size_t warm_up = 0; warm_up < rounds; warm_up++)
			one_round(row[0], size);
		measured(row[0], size, rounds);
	}
	measuring = false;
	for (size_t i = 0; i < via_count_of(contexts) && contexts[i]; i++)
		fi_close(&contexts[i]->fid);
	if (counter) {
		fi_close(&near.ep->fid);
		near.ep = NULL;
		fi_close(&counter->fid);
	}
	session_close(&near);
	session_close(&far);
	return 0;
}
