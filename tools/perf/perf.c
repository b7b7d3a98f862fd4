/* SPDX-License-Identifier: BSD-2-Clause */
/* `via perf`: its options, and its two sides. */
#include "perf.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <via/quantity.h>
#include <via/system.h>

#include "../gpu.h"

static const char usage[] =
	"Usage: via perf [OPTION...] [HOST]\n"
	"       via perf [--port PORT] --listen\n"
	"Measures latency, message rate and bandwidth on this host or, with --listen on another "
	"host\n"
	"and its name here, between the two. Lists are separated by commas.\n\n"
	"  --providers LIST    to compare, such as via,shm or via,tcp (via)\n"
	"  --operations LIST   of send, put, get and atomic (all)\n"
	"  --sizes LIST        sizes, or ranges such as 8-4M, which step by four (8-2M)\n"
	"  --conditions LIST   of both-ways, unexpected, cold, busy, crowded, network-peer,\n"
	"                      thread-safe, auto-progress and neighbour (none); see via(1)\n"
	"  --memory LIST       to compare, of host, device, managed and staged (host)\n"
	"  --time SECONDS      for each figure (0.05)\n"
	"  --rounds N          give the median of so many turns (1)\n"
	"  --json              one JSON object in place of the table\n"
	"  --plot FILE         also write an SVG plot\n"
	"  --port PORT         of the TCP connection between the two sides (" DEFAULT_PORT ")\n";

const char *const operation_names[OPERATIONS] = { "send", "put", "get", "atomic" };
const char *const memory_names[MEMORIES] = { "host", "device", "managed", "staged" };

static const char *const condition_names[] = { "both-ways",   "unexpected",    "cold",
					       "busy",	      "crowded",       "network-peer",
					       "thread-safe", "auto-progress", "neighbour" };

static char *next_item(char **list)
{
	char *item;

	while ((item = strsep(list, ",")) && !*(item += strspn(item, " ")))
		continue;
	for (size_t length = item ? strlen(item) : 0; length && item[length - 1] == ' ';)
		item[--length] = 0;
	return item;
}

static void parse_providers(struct sweep *sweep, char *list)
{
	sweep->provider_count = 0;
	for (char *name; (name = next_item(&list));
	     sweep->providers[sweep->provider_count++] = name)
		if (sweep->provider_count == PROVIDERS_MAX || strlen(name) >= PROVIDER_NAME_MAX)
			die(EXIT_USAGE, "--providers takes at most %d short names", PROVIDERS_MAX);
}

static unsigned index_of(const char *name, const char *kind, const char *const *names, size_t count)
{
	for (unsigned i = 0; i < count; i++)
		if (!strcasecmp(name, names[i]))
			return i;
	die(EXIT_USAGE, "no %s is named %s; see `via perf --help`", kind, name);
}

/* Returns a bit for each of the names that the list has. */
static unsigned parse_names(char *list, const char *kind, const char *const *names, size_t count)
{
	unsigned chosen = 0;

	for (char *name; (name = next_item(&list));)
		chosen |= 1U << index_of(name, kind, names, count);
	return chosen;
}

static void parse_operations(struct sweep *sweep, char *list)
{
	unsigned chosen = parse_names(list, "operation", operation_names, OPERATIONS);

	for (size_t i = 0; i < OPERATIONS; i++)
		sweep->operations[i] = chosen >> i & 1;
}

/* Lists each provider once for each kind of memory, in the order given. */
static void add_memories(struct sweep *sweep, char *list)
{
	const char *providers[PROVIDERS_MAX];
	size_t count = sweep->provider_count;
	char reason[GPU_REASON_MAX];
	const char *on_gpu = NULL;

	memcpy(providers, sweep->providers, sizeof(providers));
	sweep->provider_count = 0;
	for (char *name; (name = next_item(&list));) {
		enum memory memory = index_of(name, "memory", memory_names, MEMORIES);

		if (memory == MEMORY_STAGED && !sweep->operations[OP_SEND])
			die(EXIT_USAGE, "--memory staged measures only send");
		if (sweep->provider_count + count > PROVIDERS_MAX)
			die(EXIT_USAGE, "--providers and --memory may make at most %d pairs",
			    PROVIDERS_MAX);
		on_gpu = memory == MEMORY_HOST ? on_gpu : memory_names[memory];
		for (size_t i = 0; i < count; i++) {
			sweep->providers[sweep->provider_count] = providers[i];
			sweep->memories[sweep->provider_count++] = memory;
		}
	}
	for (size_t i = 0; i < sweep->provider_count; i++)
		snprintf(sweep->labels[i], sizeof(sweep->labels[i]), on_gpu ? "%s/%s" : "%s",
			 sweep->providers[i], memory_names[sweep->memories[i]]);
	if (on_gpu && !gpu_is_present(reason))
		die(EXIT_PROBLEM, "--memory %s needs a GPU: %s", on_gpu, reason);
}

static unsigned parse_rounds(const char *text)
{
	uint64_t rounds;

	if (!via_parse_size(text, &rounds) || !rounds || rounds > ROUNDS_MAX)
		die(EXIT_USAGE, "--rounds takes a number from 1 to %d", ROUNDS_MAX);
	return rounds;
}

static void parse_sizes(struct sweep *sweep, char *list)
{
	sweep->size_count = 0;
	for (char *last; (last = next_item(&list));) {
		const char *first = strsep(&last, "-");
		uint64_t size, end;

		if (!via_parse_size(first, &size) || !via_parse_size(last ? last : first, &end) ||
		    size > end || end > PERF_SIZE_MAX)
			die(EXIT_USAGE, "--sizes takes sizes of up to 1G, such as 8,1K or 8-4M");
		for (; size <= end; size = size ? 4 * size : 1) {
			if (sweep->size_count == SIZES_MAX)
				die(EXIT_USAGE, "--sizes takes at most %d sizes", SIZES_MAX);
			sweep->sizes[sweep->size_count++] = size;
		}
	}
}

/* The two sides of a local run keep to a CPU each. */
static void take_cpu(unsigned which)
{
	cpu_set_t allowed, one;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) || CPU_COUNT(&allowed) < 2)
		return;
	CPU_ZERO(&one);
	for (int cpu = 0; !CPU_COUNT(&one); cpu++)
		if (CPU_ISSET(cpu, &allowed) && !which--)
			CPU_SET(cpu, &one);
	sched_setaffinity(0, sizeof(one), &one);
}

/* Whether the process has spent over a tenth of its time waiting for a CPU, if the kernel tells. */
static bool waited_for_cpu(pid_t pid)
{
	char text[96], *rest;
	uint64_t ran_ns;
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%d/schedstat", pid);
	if (!(file = fopen(text, "re")))
		return false;
	if (!fgets(text, sizeof(text), file))
		*text = 0;
	fclose(file);
	ran_ns = strtoull(text, &rest, 10);
	return strtoull(rest, NULL, 10) > ran_ns / 9;
}

static bool has_two_cpus(void)
{
	double quota = via_cpu_quota();
	cpu_set_t allowed;

	return (quota <= 0 || quota >= 2) &&
	       (sched_getaffinity(0, sizeof(allowed), &allowed) || CPU_COUNT(&allowed) >= 2);
}

static void warn_of_shared_cpus(void)
{
	fflush(stdout);
	fputs("via: warning: the CPUs were shared, so these figures say little; give each side an "
	      "idle CPU, as with taskset\n",
	      stderr);
}

static void run_locally(struct sweep *sweep)
{
	int controls[2];
	pid_t child;

	sweep->cpus_shared = !has_two_cpus();
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, controls) || (child = fork()) < 0)
		die(EXIT_PROBLEM, "cannot start the second process: %s", strerror(errno));
	close(controls[!child]);
	take_cpu(!child);
	if (!child) {
		prctl(PR_SET_PDEATHSIG, SIGTERM);
		perf_follow(controls[0], false);
		exit(0);
	}
	perf_lead(sweep, controls[1], false);
	sweep->cpus_shared |= waited_for_cpu(child);
	waitpid(child, NULL, 0);
}

static bool measured_all_providers(const struct sweep *sweep)
{
	for (size_t provider = 0; provider < sweep->provider_count; provider++) {
		bool any = false;

		for (size_t i = 0; i < OPERATIONS * SIZES_MAX; i++)
			any |= sweep->results[provider][i / SIZES_MAX][i % SIZES_MAX].measured;
		if (!any)
			return false;
	}
	return true;
}

int perf_main(int argc, char **argv)
{
	static const struct option options[] = { { "providers", required_argument, NULL, 'P' },
						 { "operations", required_argument, NULL, 'o' },
						 { "sizes", required_argument, NULL, 's' },
						 { "conditions", required_argument, NULL, 'c' },
						 { "memory", required_argument, NULL, 'm' },
						 { "rounds", required_argument, NULL, 'r' },
						 { "time", required_argument, NULL, 't' },
						 { "json", no_argument, NULL, 'j' },
						 { "plot", required_argument, NULL, 'g' },
						 { "listen", no_argument, NULL, 'l' },
						 { "port", required_argument, NULL, 'p' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	static struct sweep sweep = { .providers = { "via" },
				      .provider_count = 1,
				      .operations = { true, true, true, true },
				      .rounds = 1,
				      .duration_ns = 50 * VIA_MILLISECOND };
	const char *port = DEFAULT_PORT, *plot_name = NULL;
	char *memories = (char[]){ "host" };
	bool json = false, listens = false;
	FILE *plot = NULL;

	parse_sizes(&sweep, (char[]){ "8-2M" });
	for (int option; (option = next_option(argc, argv, options, usage)) >= 0;) {
		if (option == 'P')
			parse_providers(&sweep, optarg);
		else if (option == 'o')
			parse_operations(&sweep, optarg);
		else if (option == 's')
			parse_sizes(&sweep, optarg);
		else if (option == 'c')
			sweep.conditions = parse_names(optarg, "condition", condition_names,
						       via_count_of(condition_names));
		else if (option == 'r')
			sweep.rounds = parse_rounds(optarg);
		else if (option == 't' && (!via_parse_duration(optarg, &sweep.duration_ns) ||
					   sweep.duration_ns - 1 >= 10 * VIA_SECOND))
			die(EXIT_USAGE, "--time takes up to 10 seconds, such as 0.5 or 20ms");
		json |= option == 'j';
		listens |= option == 'l';
		port = option == 'p' ? optarg : port;
		plot_name = option == 'g' ? optarg : plot_name;
		memories = option == 'm' ? optarg : memories;
	}
	add_memories(&sweep, memories);
	if (argc - optind + listens > 1 || !sweep.provider_count || !sweep.size_count)
		die(EXIT_USAGE,
		    "give one host or --listen, and no empty list; see `via perf --help`");
	/* The providers are named here, and the variable would hide all but one. */
	unsetenv("FI_PROVIDER");
	if (listens) {
		perf_follow(control_open(NULL, port, "perf"), true);
		if (waited_for_cpu(getpid()))
			warn_of_shared_cpus();
		return 0;
	}
	if (optind < argc)
		perf_lead(&sweep, control_open(argv[optind], port, "perf"), true);
	else
		run_locally(&sweep);
	sweep.cpus_shared |= waited_for_cpu(getpid());
	(json ? perf_print_json : perf_print_table)(&sweep);
	if (sweep.cpus_shared && !json && !sweep.emulated && measured_all_providers(&sweep) &&
	    !(sweep.conditions & NEIGHBOUR))
		warn_of_shared_cpus();
	if (plot_name && (plot = fopen(plot_name, "we")))
		perf_plot(&sweep, plot);
	if (plot_name && (!plot || fclose(plot)))
		die(EXIT_PROBLEM, "cannot write %s: %s", plot_name, strerror(errno));
	return measured_all_providers(&sweep) ? 0 : EXIT_PROBLEM;
}
