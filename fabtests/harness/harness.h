/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How a test is written. TEST registers a function that every rank of a small job runs, each in a
 * process of its own, once for each path. A failed check ends the job. Whatever a test took from
 * the harness (endpoints, operations, buffers, children) is released after a last barrier.
 *
 *	TEST(a_message_arrives)
 *	{
 *		struct endpoint *e = ENDPOINT();
 *
 *		if (job.rank == 0)
 *			send_pattern(e, 100, 7);
 *		else
 *			receive_pattern(e, 100, 7);
 *	}
 */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF(index) __attribute__((format(printf, index, (index) + 1)))
#define KIB ((size_t)1024)
#define MIB (KIB * KIB)

enum { RANKS_MAX = 16, HOSTS = 4, SHARE_MAX = 1024, BOARD_SIZE = 1 << 20 };

/* What via documents, and the tests rely on. */
enum { SHORT_SIZE = 4096, INJECT_SIZE = 64 << 10, EAGER_SIZE = 64 << 10, IOV_LIMIT = 4 };

enum path {
	PATH_SHM = 1 << 0,   /* all ranks on one host */
	PATH_UDP = 1 << 1,   /* a host for each rank; FI_VIA_LINK=udp and no shared memory */
	PATH_RAW = 1 << 2,   /* a host for each rank; FI_VIA_LINK=raw */
	PATH_AUTO = 1 << 3,  /* a host for each rank; no setting */
	PATH_LOSSY = 1 << 4, /* the same, and the switch drops 2% of the frames */
	PATH_NETWORK = PATH_UDP | PATH_RAW | PATH_AUTO | PATH_LOSSY,
	PATH_ALL = PATH_SHM | PATH_NETWORK,
	/* For behaviour above the links: one path of each nature. */
	PATH_EACH_KIND = PATH_SHM | PATH_AUTO | PATH_LOSSY,
	PATH_RELIABLE = PATH_SHM | PATH_AUTO,
};

enum memory_kind {
	MEMORY_HOST,
	MEMORY_DEVICE,
	MEMORY_MANAGED,
	MEMORY_VMM,
	MEMORY_POOL,
	MEMORY_KINDS
};
/* Each does all that the ones before it do. */
enum driver_kind { DRIVER_NONE, DRIVER_ANY, DRIVER_TWO_DEVICES, DRIVER_EMULATED };

struct test {
	const char *file, *name;
	void (*run)(void);
	unsigned ranks;	       /* 0: two */
	unsigned paths;	       /* 0: all */
	unsigned slow_on;      /* the paths on which --quick leaves it out */
	unsigned seconds;      /* the deadline; 0: 30 */
	const char *placement; /* a digit for each rank's host; NULL: round robin */
	bool own_network;      /* it changes its hosts, which are made for it and then dropped */
	bool any_memory; /* it also runs under --memory, and so never touches a data buffer itself
			  */
	enum driver_kind needs; /* without that driver of CUDA's, it is left out */
	const void *rows;
	size_t row_size, row_count;
	struct test *next;
};

/* Runs the test once for each row, as job.row. A row starts with `const char *name`. */
#define ROWS(table) .rows = (table), .row_size = sizeof((table)[0]), .row_count = COUNT(table)

#define ANY_MEMORY .any_memory = true

#define TEST(title, ...)                                                                           \
	static void test_##title(void);                                                            \
	__attribute__((constructor)) static void register_##title(void)                            \
	{                                                                                          \
		static struct test test = {                                                        \
			.file = __FILE__, .name = #title, .run = test_##title, __VA_ARGS__         \
		};                                                                                 \
		test_register(&test);                                                              \
	}                                                                                          \
	static void test_##title(void)

void test_register(struct test *test);

struct job {
	unsigned rank, ranks, host;
	enum path path;
	bool hmem;		 /* hints ask for FI_HMEM, and the driver is loaded for them */
	enum memory_kind memory; /* of the data buffers that this rank takes from now on */
	const void *row;
	void *board; /* BOARD_SIZE zeroed bytes that all ranks and their children share */
	const char *provider;
	uint64_t seed;
	uint64_t seconds_max; /* 0: each case has its own deadline */
	bool long_run;
};

extern struct job job;

/* What --memory gives that rank. */
enum memory_kind memory_of(unsigned rank);

static inline unsigned rounds(unsigned usual, unsigned long_run)
{
	return job.long_run ? long_run : usual;
}

/* Checks. Each also records its line, which a missed deadline reports. */

void mark_line(const char *file, int line);
#define HERE mark_line(__FILE__, __LINE__)

PRINTF(1) _Noreturn void fail(const char *format, ...);
/* Only for what the machine, or a provider other than via, cannot do. */
PRINTF(1) _Noreturn void skip(const char *format, ...);
/* Says what this thread is doing, for the message of a later failure. */
PRINTF(1) void note(const char *format, ...);

void check_equal(int64_t got, int64_t wanted, const char *text);
void check_at_most(int64_t got, int64_t limit, const char *text);

#define CHECK(condition) ((condition) ? HERE : (HERE, fail("not true: %s", #condition)))
#define CHECK_EQ(got, wanted) (HERE, check_equal((int64_t)(got), (int64_t)(wanted), #got))
#define CHECK_LE(got, limit) (HERE, check_at_most((int64_t)(got), (int64_t)(limit), #got))
#define CHECK_OK(call) (HERE, check_equal((call), 0, #call))

/* Waiting. Everything here gives the core away, so that many ranks can share few. */

uint64_t now_ms(void);
void sleep_ms(unsigned ms);
/* Yields, and naps once `spins`, which starts at 0, says that the wait is a long one. */
void relax(unsigned *spins);
/* Reads the completion queues of all endpoints of this process, and relaxes if they were empty. */
void attend(unsigned *spins);
void attend_ms(unsigned ms);
void meet(void (*wait)(unsigned *spins));

/* The IDLE forms make no libfabric call. Ranks that have died or returned are not waited for. */
#define WAIT_UNTIL(condition) for (unsigned spins_ = (HERE, 0); !(condition); attend(&spins_))
#define IDLE_UNTIL(condition) for (unsigned spins_ = (HERE, 0); !(condition); relax(&spins_))
#define BARRIER() (HERE, meet(attend))
#define IDLE_BARRIER() (HERE, meet(relax))

/* Every rank gives `size` bytes, at most SHARE_MAX, and gets those of all in order of rank. */
void allgather(const void *mine, size_t size, void *all);
uint64_t broadcast(unsigned root, uint64_t value);

/* Settings and the log. */

/* Keys that look random. Stretching a password would cost each rank a good part of a second. */
#define OUR_KEY "b7c1f09e5a3d48e2a6f4c8d01e9b7a35"
#define THEIR_KEY "4e8a1c6f0b3d9572e1a8c4f60d2b7395"
#define THIRD_KEY "93d0a7e25c1f48b6d3e09a7c5f21b846"

/* Sets FI_VIA_<name>; NULL removes it. */
void setting(const char *name, const char *value);
/* Comes before the process's first libfabric call. */
void log_enable(void);
/* How many lines that this rank has printed contain the text. */
unsigned log_count(const char *text);

/*
 * Data. Buffers live until the process ends. All but those of `allocate` are of the kind
 * job.memory. The calls that read and write take any kind, and reach a device as an application
 * does: by synchronous copies, with nothing that waits for them.
 */

void *allocate(size_t size); /* zeroed host memory */
void *zeroed(size_t size);
void *copy_of(const void *bytes, size_t size);
uint64_t *word_new(uint64_t value);
void data_copy(void *to, const void *from, size_t size);
bool data_equal(const void *one, const void *other, size_t size);
uint64_t word_load(const void *word);
void word_store(void *word, uint64_t value);
void pattern_fill(void *buffer, size_t size, uint64_t seed);
void *patterned(size_t size, uint64_t seed);
/* A buffer for receiving, which check_blank can examine for BLANK_MARGIN bytes past its end. */
void *blank(size_t size);
void blank_fill(void *buffer, size_t size);
void check_pattern(const void *buffer, size_t size, uint64_t seed);
void check_blank(const void *buffer, size_t size);
void buffers_release(void);
uint64_t random_next(uint64_t *state);

enum { BLANK_MARGIN = 64 };

#define CHECK_PATTERN(...) (HERE, check_pattern(__VA_ARGS__))
#define CHECK_BLANK(...) (HERE, check_blank(__VA_ARGS__))

/* Processes. */

/* SIGKILL, as part of the test. Returns when the rank is gone. */
void rank_kill(unsigned rank);
/* SIGSTOP. Returns when the rank has stopped. */
void rank_stop(unsigned rank);
void rank_continue(unsigned rank);
/* Runs a function in a child, which is no rank and leaves the parent's endpoints alone. */
pid_t child_start(void (*run)(void *argument), void *argument);
void child_join(pid_t child);
void child_kill(pid_t child);

/* The test hosts: eth0 of host N is 10.77.0.<N+1> and fd77::<N+1>, on port<N> of the switch. */

enum { SWITCH = HOSTS };

const char *host_address(unsigned host);
/* Moves the calling thread to a host, or to the SWITCH. */
void host_enter(unsigned host);
/* Writes to a file that exists, as in /proc. */
void write_text(const char *path, const char *text);
/* Runs a shell command on a host or on the SWITCH. The test needs .own_network. */
PRINTF(2) void host_run(unsigned host, const char *format, ...);
/* The same, for a command that may fail. */
bool host_try(unsigned host, const char *command);
/* Makes the switch drop the frames from a host that match an nftables expression ("": all). */
void switch_drop(unsigned host, const char *match);
void switch_mend(void);
/* Adds an nftables rule to a host's hook of that name, or to its source NAT for "postrouting". */
void host_rule(unsigned host, const char *hook, const char *rule);
