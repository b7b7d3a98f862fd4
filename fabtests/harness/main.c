/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The command line. It expands the registered tests into cases, and lets a few workers, each with
 * test hosts of its own, take them in turn.
 */
#include "driver.h"
#include "runner.h"

#include <errno.h>
#include <fnmatch.h>
#include <getopt.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static const char usage[] =
	"usage: via-fabtests [OPTION...] [PATTERN...]\n"
	"Runs the cases whose names contain one of the shell patterns; by default, all.\n"
	"A pattern that begins with ^ leaves cases out.\n"
	"FI_PROVIDER_PATH names the folder of libvia-fi.so. The cases of device memory need\n"
	"a GPU, or the emulated driver: LD_LIBRARY_PATH=BUILD/tests/cuda/lib.\n"
	"  --path P       only on shm, udp, raw, auto or lossy; may be repeated\n"
	"  --memory K[,K] with FI_HMEM, and data in host, device, managed, vmm or pool\n"
	"                 memory: the first on even ranks, the second on odd ones;\n"
	"                 may be repeated\n"
	"  --list         print the names and run nothing\n"
	"  --jobs N       cases to run at once (default: one for each core, at most 8)\n"
	"  --quick        leave out slow cases, which do more of what others do\n"
	"  --long         more rounds, and a soak of 30 minutes\n"
	"  --seconds N    give no case longer than this, when hunting a hang\n"
	"  --seed N       for the tests that draw random numbers (default: 1)\n"
	"  --provider P   try the tests on another provider\n"
	"  --in-sandbox   make no hosts, which gVisor cannot: only on shm, one case at a\n"
	"                 time, and only if the loopback is the one interface\n"
	"  --verbose      show the output of cases that pass, too\n";

static const char *const path_names[] = { "shm", "udp", "raw", "auto", "lossy" };

static const char *const memory_names[] = { "host", "device", "managed", "vmm", "pool" };

struct options {
	unsigned paths, jobs, memory_count;
	struct memory_pair memories[COUNT(memory_names) * COUNT(memory_names)];
	enum driver_kind driver;
	bool list, quick, verbose, in_sandbox;
	char **patterns;
};

struct tally {
	atomic_size_t next;
	atomic_size_t outcomes[OUTCOMES];
};

static struct test *tests, **tests_end = &tests;
static struct test_case *cases;
static size_t case_count;

void test_register(struct test *test)
{
	*tests_end = test;
	tests_end = &test->next;
}

static _Noreturn void refuse(const char *problem, const char *argument)
{
	fprintf(stderr, "via-fabtests: %s '%s'; see --help\n", problem, argument);
	_exit(2);
}

static unsigned parse_path(const char *text)
{
	for (unsigned i = 0; i < COUNT(path_names); i++)
		if (strcmp(text, path_names[i]) == 0)
			return 1U << i;
	refuse("no such path as", text);
}

static enum memory_kind parse_kind(const char *text, size_t length)
{
	for (unsigned i = 0; i < COUNT(memory_names); i++)
		if (length == strlen(memory_names[i]) &&
		    strncmp(text, memory_names[i], length) == 0)
			return i;
	refuse("--memory takes one or two of host, device, managed, vmm and pool, not", text);
}

static void parse_memory(struct options *options, const char *text)
{
	size_t length = strcspn(text, ",");
	struct memory_pair pair = { text, { parse_kind(text, length) } };
	const char *second = text + length + 1;

	pair.kinds[1] = text[length] ? parse_kind(second, strlen(second)) : pair.kinds[0];
	for (unsigned i = 0; i < options->memory_count; i++)
		if (memcmp(options->memories[i].kinds, pair.kinds, sizeof(pair.kinds)) == 0)
			return;
	options->memories[options->memory_count++] = pair;
}

static uint64_t parse_number(const char *text, uint64_t least, uint64_t most)
{
	char *end;
	uint64_t number = strtoull(text, &end, 0);

	if (end == text || *end || number < least || number > most)
		refuse("not a number in range:", text);
	return number;
}

static unsigned default_jobs(void)
{
	cpu_set_t cpus;

	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		return 1;
	return CPU_COUNT(&cpus) < 8 ? CPU_COUNT(&cpus) : 8;
}

static struct options parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "path", required_argument, NULL, 'p' },
		{ "memory", required_argument, NULL, 'm' },
		{ "list", no_argument, NULL, 'l' },
		{ "jobs", required_argument, NULL, 'j' },
		{ "quick", no_argument, NULL, 'q' },
		{ "long", no_argument, NULL, 'L' },
		{ "seconds", required_argument, NULL, 't' },
		{ "seed", required_argument, NULL, 's' },
		{ "provider", required_argument, NULL, 'P' },
		{ "in-sandbox", no_argument, NULL, 'S' },
		{ "verbose", no_argument, NULL, 'v' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct options options = { .jobs = default_jobs() };
	int letter;

	while ((letter = getopt_long(argc, argv, "j:vh", known, NULL)) != -1) {
		if (letter == 'p')
			options.paths |= parse_path(optarg);
		else if (letter == 'm')
			parse_memory(&options, optarg);
		else if (letter == 'l')
			options.list = true;
		else if (letter == 'j')
			options.jobs = parse_number(optarg, 1, 64);
		else if (letter == 'q')
			options.quick = true;
		else if (letter == 'L')
			job.long_run = true;
		else if (letter == 't')
			job.seconds_max = parse_number(optarg, 1, UINT32_MAX);
		else if (letter == 's')
			job.seed = parse_number(optarg, 0, UINT64_MAX);
		else if (letter == 'P')
			job.provider = optarg;
		else if (letter == 'S')
			options.in_sandbox = true;
		else if (letter == 'v')
			options.verbose = true;
		else {
			fputs(usage, letter == 'h' ? stdout : stderr);
			_exit(letter == 'h' ? 0 : 2);
		}
	}
	options.paths = options.paths ? options.paths : PATH_ALL;
	if (options.in_sandbox) {
		options.paths &= PATH_SHM;
		options.jobs = 1;
	}
	options.patterns = argv + optind;
	options.driver = driver_probe();
	if (options.memory_count && options.driver == DRIVER_NONE)
		refuse("no GPU, and no emulated driver in LD_LIBRARY_PATH, for --memory",
		       options.memories[0].name);
	return options;
}

static bool is_wanted(const char *name, char **patterns)
{
	char anywhere[2 * CASE_NAME_MAX];
	bool chooses = false, chosen = false;

	for (char **pattern = patterns; *pattern; pattern++) {
		bool excludes = **pattern == '^', matches;

		snprintf(anywhere, sizeof(anywhere), "*%s*", *pattern + excludes);
		matches = fnmatch(anywhere, name, 0) == 0;
		if (matches && excludes)
			return false;
		chooses |= !excludes;
		chosen |= matches;
	}
	return chosen || !chooses;
}

/* A case is called file/test[/row]@path[+memory]. */
static void add_case(struct test_case added, const struct options *options)
{
	const char *file = basename(added.test->file);

	snprintf(added.name, sizeof(added.name), "%.*s/%s%s%s@%s%s%s", (int)strcspn(file, "."),
		 file, added.test->name, added.row ? "/" : "",
		 added.row ? *(const char *const *)added.row : "",
		 path_names[__builtin_ctz(added.path)], added.memory ? "+" : "",
		 added.memory ? added.memory->name : "");
	if (!is_wanted(added.name, options->patterns))
		return;
	if (options->quick && (added.test->slow_on & added.path))
		return;
	if (added.test->needs > options->driver) {
		if (options->driver != DRIVER_NONE)
			fprintf(stderr, "left out, since it needs %s: %s\n",
				added.test->needs == DRIVER_EMULATED ? "the emulated driver"
								     : "two GPUs",
				added.name);
		return;
	}
	cases = reallocarray(cases, case_count + 1, sizeof(*cases));
	CHECK(cases);
	cases[case_count++] = added;
}

static void add_cases(const struct test *test, const struct memory_pair *memory,
		      const struct options *options)
{
	unsigned paths = (test->paths ? test->paths : PATH_ALL) & options->paths;
	struct test_case added = { .test = test, .memory = memory };
	const char *rows = test->rows;

	if (options->in_sandbox && test->own_network)
		return;
	for (size_t row = 0; row < (rows ? test->row_count : 1); row++) {
		added.row = rows ? rows + row * test->row_size : NULL;
		for (added.path = 1; added.path <= paths; added.path <<= 1)
			if (paths & added.path)
				add_case(added, options);
	}
}

static enum outcome run_and_print(const struct test_case *test_case, bool verbose)
{
	static const char *const words[OUTCOMES] = { "ok  ", "FAIL", "skip" };
	static char details[32 << 10];
	FILE *report = fmemopen(memset(details, 0, sizeof(details)), sizeof(details) - 1, "w");
	uint64_t start_ms = now_ms();
	enum outcome outcome;

	CHECK(report);
	outcome = case_run(test_case, report);
	fclose(report);
	printf("%s %s (%u ms)\n%s", words[outcome], test_case->name,
	       (unsigned)(now_ms() - start_ms), outcome != PASSED || verbose ? details : "");
	fflush(stdout);
	return outcome;
}

static _Noreturn void work(struct tally *tally, bool verbose)
{
	CHECK_OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
	/* Orphans of a job come to us, so that none outlives its case. */
	CHECK(!prctl(PR_SET_CHILD_SUBREAPER, 1) || errno == EINVAL); /* gVisor has none */
	for (size_t i; (i = tally->next++) < case_count;)
		tally->outcomes[run_and_print(&cases[i], verbose)]++;
	_exit(0);
}

/* Debian's libfabric brings in a library whose handlers write a file for every crash. */
static void restore_signals(void)
{
	static const int taken[] = { SIGSEGV, SIGBUS, SIGILL, SIGABRT, SIGINT, SIGTERM };

	if (getenv("IPATH_NO_BACKTRACE"))
		return;
	for (unsigned i = 0; i < COUNT(taken); i++)
		signal(taken[i], SIG_DFL);
}

static int run_cases(const struct options *options)
{
	static char output[64 << 10];
	struct tally *tally = map_shared(sizeof(*tally));
	size_t passed, skipped;

	/* One write for each case keeps the workers' reports apart. */
	setvbuf(stdout, output, _IOFBF, sizeof(output));
	restore_signals();
	if (options->in_sandbox)
		network_use_sandbox();
	else
		network_isolate();
	for (unsigned i = 0; i < options->jobs; i++) {
		pid_t worker = fork();

		CHECK(worker >= 0);
		if (worker == 0)
			work(tally, options->verbose);
	}
	while (wait(NULL) > 0 || errno == EINTR)
		;
	passed = tally->outcomes[PASSED];
	skipped = tally->outcomes[SKIPPED];
	printf("%zu passed, %zu failed, %zu skipped\n", passed, case_count - passed - skipped,
	       skipped);
	return passed + skipped == case_count ? 0 : 1;
}

int main(int argc, char **argv)
{
	struct options options;

	setvbuf(stdout, NULL, _IOLBF, 0);
	options = parse_options(argc, argv);
	for (const struct test *test = tests; test; test = test->next) {
		if (!options.memory_count)
			add_cases(test, NULL, &options);
		for (unsigned i = 0; test->any_memory && i < options.memory_count; i++)
			add_cases(test, &options.memories[i], &options);
	}
	if (!case_count)
		refuse("no case matches", *options.patterns ? *options.patterns : "");
	if (!options.list)
		return run_cases(&options);
	for (size_t i = 0; i < case_count; i++)
		puts(cases[i].name);
	return 0;
}
