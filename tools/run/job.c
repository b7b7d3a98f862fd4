/* SPDX-License-Identifier: BSD-2-Clause */
/* Starts the command as if we were not there: it has our descriptors, and gets our signals. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "run.h"

/* As in a shell. */
enum { EXIT_NOT_EXECUTABLE = 126, EXIT_NOT_FOUND = 127 };

void job_become(char **command)
{
	execvp(command[0], command);
	die(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE, "cannot run %s: %s", command[0],
	    strerror(errno));
}

/* A terminal signals the launcher too, which would take a second Ctrl-C as an order to die at once.
 */
static void forward(int signals, pid_t launcher)
{
	struct signalfd_siginfo info;

	if (read(signals, &info, sizeof(info)) == sizeof(info) && info.ssi_signo != SIGCHLD &&
	    info.ssi_signo != SIGPIPE && (info.ssi_code != SI_KERNEL || info.ssi_signo == SIGHUP))
		kill(launcher, (int)info.ssi_signo);
}

/* More than a socket's buffer holds. It keeps a stranger's datagrams from delaying our end. */
enum { WAITING_REPORTS_MAX = 1 << 16 };

int job_watch(char **command, int reports)
{
	static const int taken[] = { SIGCHLD, SIGPIPE, SIGHUP,	SIGINT, SIGQUIT,
				     SIGTERM, SIGUSR1, SIGUSR2, SIGALRM };
	struct pollfd fds[] = { { .events = POLLIN }, { .fd = reports, .events = POLLIN } };
	sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
	int status = 0;
	sigset_t mask, before;
	pid_t launcher;

	sigemptyset(&mask);
	for (size_t i = 0; i < via_count_of(taken); i++)
		sigaddset(&mask, taken[i]);
	sigprocmask(SIG_BLOCK, &mask, &before);
	if ((fds[0].fd = signalfd(-1, &mask, SFD_CLOEXEC)) < 0 || (launcher = fork()) < 0)
		die(EXIT_PROBLEM, "cannot start %s: %s", command[0], strerror(errno));
	if (!launcher) {
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		signal(SIGCHLD, inherited);
		sigprocmask(SIG_SETMASK, &before, NULL);
		job_become(command);
	}
	while (!waitpid(launcher, &status, WNOHANG)) {
		if (poll(fds, via_count_of(fds), -1) <= 0)
			continue;
		if (fds[0].revents)
			forward(fds[0].fd, launcher);
		if (fds[1].revents)
			report_receive(reports);
	}
	/* On a busy host, ranks may have ended without an answer while their reports wait here. */
	for (unsigned left = WAITING_REPORTS_MAX; left && poll(&fds[1], 1, 0) > 0; left--)
		report_receive(reports);
	return status;
}
