/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs one case: forks the ranks onto their hosts as one process group, watches them until the
 * deadline, and ends whatever is left of the group.
 */
#include "driver.h"
#include "runner.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

enum { DEFAULT_SECONDS = 30, LONG_RUN_FACTOR = 60, OUTPUT_SHOWN = 6000 };

static const struct memory_pair *memory;

enum memory_kind memory_of(unsigned rank)
{
	return memory ? memory->kinds[rank % 2] : MEMORY_HOST;
}

static void apply_path(enum path path)
{
	setting("LINK", path == PATH_UDP ? "udp" : path == PATH_RAW ? "raw" : NULL);
	setting("SHM", path == PATH_UDP ? "0" : NULL);
	CHECK_OK(setenv("FI_PROVIDER", job.provider, 1));
}

static unsigned host_of(const struct test_case *test_case, unsigned rank)
{
	const char *placement = test_case->test->placement;

	if (test_case->path == PATH_SHM)
		return 0;
	return placement ? (unsigned)(placement[rank] - '0') : rank % HOSTS;
}

static void check_for_leaks(void)
{
	for (unsigned other = 0; other < job.ranks; other++)
		IDLE_UNTIL(job_state->ranks[other].closed || job_state->ranks[other].gone);
	CHECK_NOTHING_LEFT();
}

static _Noreturn void rank_main(const struct test_case *test_case, unsigned rank, int output)
{
	sigset_t none;

	job.rank = rank;
	job.host = host_of(test_case, rank);
	memory = test_case->memory;
	job.hmem = memory;
	job.memory = memory_of(rank);
	CHECK(dup2(output, STDOUT_FILENO) >= 0 && dup2(output, STDERR_FILENO) >= 0);
	CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	sigemptyset(&none);
	CHECK_OK(sigprocmask(SIG_SETMASK, &none, NULL));
	host_enter(job.host);
	apply_path(job.path);
	/* The runner names us once we are in the job's process group. */
	IDLE_UNTIL(job_state->ranks[job.ranks - 1].pid);

	test_case->test->run();

	note("closing");
	job_state->ranks[rank].returned = true;
	for (unsigned other = 0; other < job.ranks; other++)
		WAIT_UNTIL(job_state->ranks[other].returned || job_state->ranks[other].gone);
	endpoints_close();
	job_state->ranks[rank].closed = true;
	if (memory)
		check_for_leaks();
	buffers_release();
	exit(0);
}

static int rank_start(const struct test_case *test_case, unsigned rank)
{
	int output = memfd_create("output", MFD_CLOEXEC);
	pid_t pid;

	CHECK(output >= 0);
	CHECK_OK(fcntl(output, F_SETFL, O_APPEND));
	pid = fork();
	CHECK(pid >= 0);
	if (pid == 0)
		rank_main(test_case, rank, output);
	setpgid(pid, rank ? job_state->ranks[0].pid : pid);
	job_state->ranks[rank].pid = pid;
	return output;
}

static enum outcome judge(unsigned rank, int status, FILE *report)
{
	struct rank_state *state = &job_state->ranks[rank];

	state->gone = true;
	if (WIFSIGNALED(status)) {
		if (state->doomed)
			return PASSED;
		fprintf(report, "    rank %u: %s after %s:%d\n", rank, strsignal(WTERMSIG(status)),
			basename(state->file), state->line);
		return FAILED;
	}
	if (WEXITSTATUS(status) == EXIT_SKIPPED)
		return SKIPPED;
	return WEXITSTATUS(status) == 0 ? PASSED : FAILED;
}

static void report_deadline(FILE *report)
{
	for (unsigned rank = 0; rank < job.ranks; rank++) {
		const struct rank_state *state = &job_state->ranks[rank];

		if (!state->gone)
			fprintf(report, "    rank %u: at %s:%d when the deadline passed\n", rank,
				basename(state->file), state->line);
	}
}

static enum outcome watch(uint64_t deadline_ms, const sigset_t *child_signal, FILE *report)
{
	const struct timespec tick = { .tv_nsec = 100000000 };
	enum outcome outcome = PASSED;
	unsigned running = job.ranks;

	while (running && outcome == PASSED && !job_state->failed) {
		int status;
		pid_t pid = waitpid(-1, &status, WNOHANG);

		for (unsigned rank = 0; rank < job.ranks; rank++) {
			if (pid == job_state->ranks[rank].pid) {
				outcome = judge(rank, status, report);
				running--;
			}
		}
		if (pid > 0)
			continue;
		if (now_ms() > deadline_ms) {
			report_deadline(report);
			return FAILED;
		}
		sigtimedwait(child_signal, NULL, &tick);
	}
	return job_state->failed ? FAILED : outcome;
}

static void report_output(int output, unsigned rank, FILE *report)
{
	char text[OUTPUT_SHOWN + 1], *rest = text;
	off_t size = lseek(output, 0, SEEK_END);
	ssize_t got =
		pread(output, text, OUTPUT_SHOWN, size > OUTPUT_SHOWN ? size - OUTPUT_SHOWN : 0);

	text[got > 0 ? got : 0] = '\0';
	for (const char *line; (line = strsep(&rest, "\n"));)
		if (*line)
			fprintf(report, "    rank %u: %s\n", rank, line);
}

enum outcome case_run(const struct test_case *test_case, FILE *report)
{
	const struct test *test = test_case->test;
	const unsigned ranks = test->ranks ? test->ranks : 2;
	uint64_t seconds = test->seconds ? test->seconds : DEFAULT_SECONDS;
	struct job_state *state = map_shared(sizeof(*state));
	int outputs[RANKS_MAX];
	sigset_t child_signal;
	enum outcome outcome;

	CHECK_LE(ranks, RANKS_MAX);
	if (job.seconds_max && job.seconds_max < seconds)
		seconds = job.seconds_max;
	network_select(test_case->path, test->own_network);
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	CHECK_OK(sigprocmask(SIG_BLOCK, &child_signal, NULL));

	job_state = state;
	job.rank = RANKS_MAX;
	job.ranks = ranks;
	job.path = test_case->path;
	job.row = test_case->row;
	job.board = state->board;
	for (unsigned rank = 0; rank < ranks; rank++) {
		state->ranks[rank].file = test->file;
		outputs[rank] = rank_start(test_case, rank);
	}
	outcome = watch(now_ms() + 1000 * seconds * rounds(1, LONG_RUN_FACTOR), &child_signal,
			report);

	/* The group's number cannot have been reused while a child of ours is still in it. */
	if (waitpid(-state->ranks[0].pid, NULL, WNOHANG) >= 0)
		kill(-state->ranks[0].pid, SIGKILL);
	while (wait(NULL) > 0)
		;
	for (unsigned rank = 0; rank < ranks; rank++) {
		report_output(outputs[rank], rank, report);
		close(outputs[rank]);
	}
	job_state = NULL;
	munmap(state, sizeof(*state));
	network_deselect();
	return outcome;
}
