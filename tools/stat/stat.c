/* SPDX-License-Identifier: BSD-2-Clause */
/* `via stat`: its options, and one look at a job. */
#include "stat.h"

#include <stdlib.h>
#include <time.h>
#include <via/quantity.h>

static const char usage[] =
	"Usage: via stat [--full | --json] [--every SECONDS] [--hosts LIST | PID...]\n"
	"Says who waits for whom among running processes of this user, even ones that hang.\n"
	"Without a PID: all that use via in this network namespace.\n\n"
	"  --hosts LIST      look at these hosts through ssh, such as host1,host2\n"
	"  --full            every endpoint, peer and queue\n"
	"  --json            the same, as one JSON object for each look\n"
	"  --every SECONDS   look again and again\n";

enum { PIDS_MAX = 4096 };

struct question {
	void (*print)(const struct job *job);
	const char *hosts;
	long pids[PIDS_MAX];
	size_t named;
};

static void read_this_host(struct job *job, const long *pids, size_t count)
{
	char *text = NULL;
	size_t size = 0;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		die(EXIT_PROBLEM, "out of memory");
	fputc('\n', stream);
	write_snapshots(stream, pids, count);
	if (fclose(stream) || !(stream = fmemopen(text, size, "r")))
		die(EXIT_PROBLEM, "out of memory");
	job_read(job, stream);
	fclose(stream);
	free(text);
}

static bool read_named(struct job *job, const struct question *question)
{
	bool all = true;
	size_t found;

	read_this_host(job, question->pids, question->named);
	found = job->count;
	for (size_t i = 0; i < question->named; i++) {
		size_t at = 0;

		while (at < found && job->processes[at].pid != question->pids[i])
			at++;
		all &= at < found;
		if (at == found)
			fprintf(stderr,
				"via: no process %ld of this user has an endpoint open in this "
				"network namespace\n",
				question->pids[i]);
	}
	/* Only the others can say whose addresses those are that the named ones wait for. */
	if (found && question->print == print_waits)
		read_this_host(job, NULL, 0);
	for (size_t i = found; i < job->count; i++)
		job->processes[i].wanted = false;
	return all;
}

static int look(const struct question *question)
{
	struct job job = { 0 };
	bool whole = true;

	if (question->hosts)
		whole = job_gather(&job, question->hosts);
	else if (question->named)
		whole = read_named(&job, question);
	else
		read_this_host(&job, NULL, 0);
	if (!question->named)
		job_sort(&job);
	for (size_t i = 0; i < job.count; i++) {
		const struct process *process = &job.processes[i];

		if (process->complete || !process->wanted)
			continue;
		fprintf(stderr, "via: process %ld on %s does not answer; is it stopped?\n",
			process->pid, process->host);
		whole = false;
	}
	if (job.count || question->print == print_json)
		question->print(&job);
	else if (whole)
		printf("No process of this user has a via endpoint open %s.\n",
		       question->hosts ? "on these hosts" : "in this network namespace");
	job_clear(&job);
	return whole ? 0 : EXIT_PROBLEM;
}

int stat_main(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' },
						 { "full", no_argument, NULL, 'f' },
						 { "hosts", required_argument, NULL, 'H' },
						 { "snapshots", no_argument, NULL, 's' },
						 { "every", required_argument, NULL, 'e' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	static struct question question = { .print = print_waits };
	uint64_t every_ns = 0;
	int status;

	for (int option; (option = next_option(argc, argv, options, usage)) >= 0;) {
		if (option == 'j')
			question.print = print_json;
		if (option == 'f' && question.print != print_json)
			question.print = print_full;
		if (option == 'H')
			question.hosts = optarg;
		if (option == 'e' && (!via_parse_duration(optarg, &every_ns) || !every_ns))
			die(EXIT_USAGE, "--every takes a time, such as 2 or 500ms");
		if (option == 's') {
			write_snapshots(stdout, NULL, 0);
			return 0;
		}
	}
	for (char *end; optind < argc && question.named < PIDS_MAX; optind++)
		if ((question.pids[question.named++] = strtol(argv[optind], &end, 10)) <= 0 || *end)
			die(EXIT_USAGE, "%s is not a process number", argv[optind]);
	if (question.hosts && question.named)
		die(EXIT_USAGE, "give either --hosts or process numbers");
	do {
		if (every_ns && question.print != print_json)
			fputs(colour("\033[H\033[2J"), stdout);
		status = look(&question);
	} while (every_ns && !status && !fflush(stdout) &&
		 !nanosleep(&(struct timespec){ every_ns / VIA_SECOND, every_ns % VIA_SECOND },
			    NULL));
	return status;
}
