/* SPDX-License-Identifier: BSD-2-Clause */
/* Runs `via stat --snapshots` on other hosts through ssh, many at a time. */
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "stat.h"

enum { CALLS_MAX = 64, CALL_SECONDS = 30 };

struct call {
	const char *host;
	pid_t pid;
	FILE *output, *errors;
};

static FILE *scratch_file(void)
{
	int fd = memfd_create("via-stat", MFD_CLOEXEC);
	FILE *file = fd < 0 ? tmpfile() : fdopen(fd, "w+");

	if (!file)
		die(EXIT_PROBLEM, "cannot make a temporary file: %s", strerror(errno));
	return file;
}

/* A fresh shell may not have via on its PATH, so it gets the path of this very program. */
static const char *remote_command(void)
{
	static char command[4 * PATH_MAX + 32];
	char path[PATH_MAX] = "", *end = stpcpy(command, "'");

	if (readlink("/proc/self/exe", path, sizeof(path) - 1) < 0)
		return "via stat --snapshots";
	for (const char *at = path; *at; at++)
		end = stpcpy(end, *at == '\'' ? "'\\''" : (char[]){ *at, 0 });
	stpcpy(end, "' stat --snapshots");
	return command;
}

static bool is_this_host(const char *host)
{
	char name[HOST_NAME_MAX + 1] = "";

	gethostname(name, sizeof(name) - 1);
	return !strcmp(host, "localhost") || !strcasecmp(host, name);
}

static struct call start(const char *host)
{
	struct call call = { host, 0, scratch_file(), scratch_file() };

	fflush(stdout);
	if ((call.pid = fork()) < 0)
		die(EXIT_PROBLEM, "cannot start ssh: %s", strerror(errno));
	if (call.pid)
		return call;
	if (is_this_host(host)) {
		write_snapshots(call.output, NULL, 0);
		_exit(fflush(call.output) != 0);
	}
	dup2(fileno(call.output), STDOUT_FILENO);
	dup2(fileno(call.errors), STDERR_FILENO);
	alarm(CALL_SECONDS);
	execlp("ssh", "ssh", "-n", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", host,
	       remote_command(), NULL);
	fprintf(stderr, "cannot run ssh: %s\n", strerror(errno));
	_exit(EXIT_PROBLEM);
}

static bool finish(struct job *job, struct call *call)
{
	char line[256], reason[256] = "ssh failed";
	int status = 0;

	waitpid(call->pid, &status, 0);
	rewind(call->output);
	job_read(job, call->output);
	rewind(call->errors);
	while (fgets(line, sizeof(line), call->errors))
		if (strcspn(line, "\r\n"))
			snprintf(reason, sizeof(reason), "%.*s", (int)strcspn(line, "\r\n"), line);
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
		snprintf(reason, sizeof(reason), "nothing came in %d s", CALL_SECONDS);
	if (status)
		fprintf(stderr, "via: no answer from %s: %s\n", call->host, reason);
	fclose(call->output);
	fclose(call->errors);
	return !status;
}

bool job_gather(struct job *job, const char *hosts)
{
	char *list = must_copy(hosts), *rest = list;
	size_t started = 0, finished = 0;
	struct call calls[CALLS_MAX];
	bool all = true;

	signal(SIGCHLD, SIG_DFL);
	for (char *host; (host = strsep(&rest, ", \t\r\n"));) {
		char *colon = strchr(host, ':');

		/* Launchers write a count of slots after a host; an IPv6 address has more colons.
		 */
		if (colon && colon == strrchr(host, ':'))
			*colon = 0;
		if (*host == '-')
			die(EXIT_USAGE, "%s is not a host", host);
		if (!*host)
			continue;
		if (started - finished == CALLS_MAX)
			all &= finish(job, &calls[finished++ % CALLS_MAX]);
		calls[started++ % CALLS_MAX] = start(host);
	}
	if (!started)
		die(EXIT_USAGE, "--hosts takes a list, such as host1,host2");
	while (finished < started)
		all &= finish(job, &calls[finished++ % CALLS_MAX]);
	free(list);
	return all;
}
