/* SPDX-License-Identifier: BSD-2-Clause */
/* Asks the helper threads of this host's processes for their snapshots, and reads snapshots. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <via/user.h>

#include "stat.h"

void *grow(void *array, size_t count, size_t size)
{
	if (count & (count - 1))
		return array;
	array = reallocarray(array, count ? 2 * count : 1, size);
	if (!array)
		die(EXIT_PROBLEM, "out of memory");
	return array;
}

char *must_copy(const char *text)
{
	size_t size = strlen(text) + 1;

	return memcpy(must_allocate(size), text, size);
}

static bool is_stopped(long pid)
{
	char text[256], *state = NULL;
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%ld/stat", pid);
	if (!(file = fopen(text, "re")))
		return false;
	if (fgets(text, sizeof(text), file))
		state = strrchr(text, ')');
	fclose(file);
	return state && !strncmp(state, ") T", 3);
}

static FILE *call(long pid)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int length =
		snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "via/stat/%ld", pid);
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct timeval limit =
		is_stopped(pid) ? (struct timeval){ 0, 10000 } : (struct timeval){ 3, 0 };

	if (fd < 0)
		die(EXIT_PROBLEM, "cannot open a socket: %s", strerror(errno));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	if (!connect(fd, (struct sockaddr *)&address, sizeof(address.sun_family) + 1 + length)) {
		if (!via_user_check(fd))
			return fdopen(fd, "r");
	} else if (errno == EAGAIN) {
		/* Earlier calls that it never took have filled its queue. */
		close(fd);
		return fopen("/dev/null", "re");
	}
	close(fd);
	return NULL;
}

static void write_snapshot(FILE *out, long pid)
{
	char host[HOST_NAME_MAX + 1] = "", *line = NULL;
	FILE *in = call(pid);
	size_t capacity = 0;

	if (!in)
		return;
	gethostname(host, sizeof(host) - 1);
	fprintf(out, "\nprocess\tpid=%ld\thost=%s\n", pid, host);
	while (getline(&line, &capacity, in) > 0) {
		fputs(line, out);
		if (!strcmp(line, "end\n"))
			break;
	}
	free(line);
	fclose(in);
}

void write_snapshots(FILE *out, const long *pids, size_t count)
{
	FILE *sockets = count ? NULL : fopen("/proc/net/unix", "re");
	long *found = NULL;
	char line[512];

	while (sockets && fgets(line, sizeof(line), sockets)) {
		const char *name = strstr(line, " @via/stat/");

		/* The flag of a listening socket. */
		if (name && strstr(line, " 00010000 ")) {
			pids = found = grow(found, count, sizeof(*found));
			found[count++] = strtol(name + strlen(" @via/stat/"), NULL, 10);
		}
	}
	if (sockets)
		fclose(sockets);
	for (size_t i = 0; i < count; i++)
		write_snapshot(out, pids[i]);
	free(found);
}

bool record_is(const struct record *record, const char *kind)
{
	return !strcmp(record->words[0], kind);
}

const char *text_of(const struct record *record, const char *name)
{
	size_t length = strlen(name);

	for (size_t i = 1; i < record->count; i++)
		if (!strncmp(record->words[i], name, length) && record->words[i][length] == '=')
			return record->words[i] + length + 1;
	return "";
}

uint64_t number_of(const struct record *record, const char *name)
{
	return strtoull(text_of(record, name), NULL, 0);
}

static struct record parse(const char *line)
{
	struct record record = { 0 };
	char *rest = must_copy(line);

	rest[strcspn(rest, "\r\n")] = 0;
	do {
		record.words = grow(record.words, record.count, sizeof(*record.words));
		record.words[record.count++] = strsep(&rest, "\t");
	} while (rest);
	return record;
}

static void record_clear(struct record *record)
{
	free(record->words[0]);
	free(record->words);
}

/* NULL if it is known already: a host may have been given under two names. */
static struct process *add_process(struct job *job, const struct record *record)
{
	const char *host = text_of(record, "host");
	long pid = (long)number_of(record, "pid");

	for (size_t i = 0; i < job->count; i++)
		if (job->processes[i].pid == pid && !strcmp(job->processes[i].host, host))
			return NULL;
	job->processes = grow(job->processes, job->count, sizeof(*job->processes));
	job->processes[job->count] =
		(struct process){ .host = must_copy(host), .pid = pid, .rank = -1, .wanted = true };
	return &job->processes[job->count++];
}

/* What lies outside a process's lines, such as the greeting of a remote shell, is passed over. */
void job_read(struct job *job, FILE *in)
{
	struct process *process = NULL;
	size_t capacity = 0;
	char *line = NULL;

	while (getline(&line, &capacity, in) > 0) {
		struct record record = parse(line);

		if (record_is(&record, "process")) {
			process = add_process(job, &record);
		} else if (process && record_is(&record, "job")) {
			process->rank = (long)number_of(&record, "rank");
		} else if (process && record_is(&record, "end")) {
			process->complete = true;
			process = NULL;
		} else if (process && record.count > 1) {
			process->records = grow(process->records, process->count, sizeof(record));
			process->records[process->count++] = record;
			continue;
		}
		record_clear(&record);
	}
	free(line);
}

static int compare_processes(const void *left, const void *right)
{
	const struct process *a = left, *b = right;
	int hosts = strverscmp(a->host, b->host);

	if (a->rank != b->rank)
		return (unsigned long)a->rank < (unsigned long)b->rank ? -1 : 1;
	return hosts ? hosts : (a->pid > b->pid) - (a->pid < b->pid);
}

void job_sort(struct job *job)
{
	if (job->count)
		qsort(job->processes, job->count, sizeof(*job->processes), compare_processes);
}

void job_clear(struct job *job)
{
	for (size_t i = 0; i < job->count; i++) {
		struct process *process = &job->processes[i];

		for (size_t j = 0; j < process->count; j++)
			record_clear(&process->records[j]);
		free(process->records);
		free(process->host);
	}
	free(job->processes);
}
