/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Drives one fast path for callgrind, which counts what `measured` executes. Both ends are in one
 * thread and the clock is simulated, so that the count does not depend on timing.
 *
 *	paths send|put|get|atomic BYTES ROUNDS
 */
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "../../tools/session.h"

static struct session near, far;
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

static void post(const char *operation, size_t size)
{
	uint64_t address = near.their_card.address, key = near.their_card.key;

	if (*operation == 'p')
		POST(&near,
		     fi_write(near.ep, near.out, size, NULL, near.peer, address, key, &near));
	else if (*operation == 'g')
		POST(&near, fi_read(near.ep, near.in, size, NULL, near.peer, address, key, &near));
	else if (*operation == 'a')
		POST(&near, fi_fetch_atomic(near.ep, near.out, size / 8, NULL, near.in, NULL,
					    near.peer, address, key, FI_UINT64, FI_SUM, &near));
	else if (size <= near.info->tx_attr->inject_size)
		POST(&near, fi_tinject(near.ep, near.out, size, near.peer, 0));
	else
		POST(&near, fi_tsend(near.ep, near.out, size, NULL, near.peer, 0, &near));
}

static void one_round(const char *operation, size_t size)
{
	bool sends = *operation == 's';
	uint64_t near_due = near.completed + (!sends || size > near.info->tx_attr->inject_size);
	uint64_t far_due = far.completed + sends;

	if (sends)
		POST(&far, fi_trecv(far.ep, far.in, size, NULL, FI_ADDR_UNSPEC, 0, 0, &far));
	post(operation, size);
	while (near.completed < near_due || far.completed < far_due) {
		session_poll(&far);
		session_poll(&near);
	}
}

static VIA_NOINLINE void measured(const char *operation, size_t size, size_t rounds)
{
	while (rounds--)
		one_round(operation, size);
}

int main(int argc, char **argv)
{
	struct session_plan plan = { "via", .caps = FI_TAGGED | FI_RMA | FI_ATOMIC };
	size_t size, rounds;

	if (argc != 4)
		die(EXIT_USAGE, "this program is run by tests/cost/run");
	plan.buffer_size = size = strtoul(argv[2], NULL, 10);
	rounds = strtoul(argv[3], NULL, 10);
	session_open(&near, &plan);
	session_open(&far, &plan);
	if (near.card.error || far.card.error)
		die(EXIT_PROBLEM, "cannot open via");
	session_meet(&near, &far.card);
	measuring = true;
	for (size_t warm_up = 0; warm_up < rounds; warm_up++)
		one_round(argv[1], size);
	measured(argv[1], size, rounds);
	measuring = false;
	session_close(&near);
	session_close(&far);
	return 0;
}
