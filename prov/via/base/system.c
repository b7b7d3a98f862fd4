/* SPDX-License-Identifier: BSD-2-Clause */
/* Randomness, forks, memory and asymmetric fences. */
#include <errno.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <via/fork.h>
#include <via/system.h>

static unsigned fork_generation;

static void enter_child(void)
{
	fork_generation++;
}

VIA_AT_FORK(enter_child, NULL)

int via_random(void *buffer, size_t length)
{
	for (size_t done = 0; done < length;) {
		ssize_t got = getrandom((char *)buffer + done, length - done, 0);

		if (got < 0 && errno != EINTR)
			return -errno;
		done += got > 0 ? (size_t)got : 0;
	}
	return 0;
}

unsigned via_fork_generation(void)
{
	return fork_generation;
}

static bool membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0) == 0;
}

bool via_barrier_available(void)
{
	return membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

bool via_barrier(void)
{
	return membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
}

void via_signals_hold(sigset_t *saved)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS };
	sigset_t all;

	sigfillset(&all);
	/* A fault whose signal is blocked kills the process, and the program's handler never runs.
	 */
	for (size_t i = 0; i < via_count_of(faults); i++)
		sigdelset(&all, faults[i]);
	pthread_sigmask(SIG_BLOCK, &all, saved);
}

void via_signals_release(const sigset_t *saved)
{
	pthread_sigmask(SIG_SETMASK, saved, NULL);
}

void *via_map_aligned(size_t size, int rights)
{
	size_t slack = size >= VIA_HUGE_PAGE ? VIA_HUGE_PAGE : 0;
	char *reserved = mmap(NULL, size + slack, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
	     *start;

	if (reserved == MAP_FAILED)
		return NULL;
	start = slack ? (char *)via_round_up((uintptr_t)reserved, slack) : reserved;
	if (start > reserved)
		munmap(reserved, start - reserved);
	if (reserved + slack > start)
		munmap(start + size, reserved + slack - start);
	return start;
}
