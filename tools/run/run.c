/* SPDX-License-Identifier: BSD-2-Clause */
/* `via run`: its options, and its end. */
#include "run.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static const char usage[] =
	"Usage: via run [OPTION...] LAUNCHER [ARGUMENT...]\n"
	"Starts a job on via, as in: via run mpiexec -n 8 ./program\n"
	"It knows MPICH, Open MPI, Intel MPI, Sandia OpenSHMEM and srun, and overrides nothing.\n\n"
	"  --dry-run   print the equivalent command line, and start nothing\n"
	"  --gpu       set up for device memory, whether or not this host has a GPU\n"
	"  --no-gpu    do not\n"
	"  --key       encrypt the job's traffic under a fresh key, derived from ~/.via/key\n"
	"  --no-collectives\n"
	"              leave all collectives to the MPI\n"
	"  --report    end with what went by which path, and what slowed the job\n";

static void print_quoted(const char *word)
{
	static const char plain[] =
		"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789%+,-./:=@_";

	if (*word && !word[strspn(word, plain)]) {
		fputs(word, stdout);
		return;
	}
	putchar('\'');
	for (; *word; word++)
		if (*word == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*word);
	putchar('\'');
}

static bool is_among(char **entries, const char *entry)
{
	while (*entries && strcmp(*entries, entry) != 0)
		entries++;
	return *entries;
}

/*
 * Prints the variables that differ from those `before`, and then the command. The line shows no
 * key, and makes a fresh nonce each time that it runs.
 */
static void print_command(char **before, char **command)
{
	for (char **entry = environ; *entry; entry++) {
		int length = (int)strcspn(*entry, "=") + 1;

		if (is_among(before, *entry))
			continue;
		printf("%.*s", length, *entry);
		if (!strncmp(*entry, NONCE_VARIABLE "=", length))
			fputs("$(head -c 24 /dev/urandom | base64)", stdout);
		else if (!strncmp(*entry, COPY_PREFIX NONCE_VARIABLE "=", length))
			fputs("$" NONCE_VARIABLE, stdout);
		else if (!strncmp(*entry, COPY_PREFIX KEY_VARIABLE "=", length))
			fputs("$" KEY_VARIABLE, stdout);
		else
			print_quoted(*entry + length);
		putchar(' ');
	}
	for (char **word = command; *word; word++) {
		print_quoted(*word);
		putchar(word[1] ? ' ' : '\n');
	}
}

/* A shell treats death by a signal differently from any exit status. */
static int end_like(int status)
{
	sigset_t only;

	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
	signal(WTERMSIG(status), SIG_DFL);
	sigemptyset(&only);
	sigaddset(&only, WTERMSIG(status));
	sigprocmask(SIG_UNBLOCK, &only, NULL);
	raise(WTERMSIG(status));
	return 128 + WTERMSIG(status);
}

/* The launcher's own options must not be taken for ours. */
static int count_ours(int argc, char **argv)
{
	int count = 1;

	while (count < argc && *argv[count] == '-' && strcmp(argv[count++], "--") != 0)
		continue;
	return count;
}

int run_main(int argc, char **argv)
{
	static const struct option options[] = {
		{ "dry-run", no_argument, NULL, 'd' },	      { "gpu", no_argument, NULL, 'g' },
		{ "no-gpu", no_argument, NULL, 'G' },	      { "key", no_argument, NULL, 'k' },
		{ "no-collectives", no_argument, NULL, 'C' }, { "report", no_argument, NULL, 'r' },
		{ "help", no_argument, NULL, 'h' },	      { 0 }
	};
	bool dry = false, keyed = false, reports = false, collectives = true;
	int ours = count_ours(argc, argv), socket = -1, status;
	char **command = argv + ours, **before;
	enum gpu_wish gpu = GPU_IF_PRESENT;

	for (int option; (option = next_option(ours, argv, options, usage)) >= 0;) {
		dry |= option == 'd';
		keyed |= option == 'k';
		collectives &= option != 'C';
		reports |= option == 'r';
		if (option == 'g' || option == 'G')
			gpu = option == 'g' ? GPU_WANTED : GPU_UNWANTED;
	}
	if (ours == argc)
		die(EXIT_USAGE, "run needs a command, such as `via run mpiexec -n 8 ./program`");
	before = environment_copy();
	if (keyed)
		key_prepare();
	if (reports && !dry)
		socket = report_open();
	recipe_apply(command, gpu, collectives);
	command = command_pass_variables(command);
	if (dry)
		print_command(before, command);
	free(before);
	if (dry)
		return 0;
	if (!reports)
		job_become(command);
	status = job_watch(command, socket);
	report_print(!status);
	return end_like(status);
}
