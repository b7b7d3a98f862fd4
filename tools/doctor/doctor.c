/* SPDX-License-Identifier: BSD-2-Clause */
/* `via doctor`: its options, and how findings are shown. */
#include "doctor.h"

#include <stdarg.h>
#include <stdlib.h>

static const char usage[] =
	"Usage: via doctor [--json]\n"
	"       via doctor [--json] [--port PORT] --listen | HOST\n"
	"Checks this host or, with --listen on one host and its name on another, the way between\n"
	"the two. Exits with 1 if it finds a problem; warnings are about speed.\n\n"
	"  --json        one JSON object\n"
	"  --port PORT   of the TCP connection between the two sides (" DEFAULT_PORT ")\n";

static bool json;
static unsigned counts[PROBLEM + 1], total;

void finding(enum verdict verdict, const char *topic, const char *remedy, const char *format, ...)
{
	static const char *const names[] = { "ok", "note", "warning", "problem" };
	static const char *const colours[] = { "\033[32m", "", "\033[33m", "\033[31m" };
	va_list arguments;
	char text[1024];

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	counts[verdict]++;
	if (!json) {
		printf("%s%-8s%s%-14s %s\n", colour(colours[verdict]), names[verdict],
		       colour("\033[0m"), topic, text);
		if (remedy)
			printf("%23s-> %s\n", "", remedy);
		return;
	}
	printf("%s\n  {\"verdict\": \"%s\", \"topic\": \"%s\", \"finding\": ",
	       total++ ? "," : "{\"findings\": [", names[verdict], topic);
	print_json_string(text);
	if (remedy) {
		fputs(", \"remedy\": ", stdout);
		print_json_string(remedy);
	}
	putchar('}');
}

long long read_number(const char *path)
{
	FILE *file = fopen(path, "re");
	char line[64] = "", *end;
	long long number;

	if (file) {
		if (!fgets(line, sizeof(line), file))
			*line = 0;
		fclose(file);
	}
	number = strtoll(line, &end, 10);
	return end == line ? -1 : number;
}

int doctor_main(int argc, char **argv)
{
	static const struct option options[] = { { "json", no_argument, NULL, 'j' },
						 { "listen", no_argument, NULL, 'l' },
						 { "port", required_argument, NULL, 'p' },
						 { "help", no_argument, NULL, 'h' },
						 { 0 } };
	const char *port = DEFAULT_PORT;
	struct via_settings settings;
	bool listens = false;
	int control = -1;

	for (int option; (option = next_option(argc, argv, options, usage)) >= 0;) {
		json |= option == 'j';
		listens |= option == 'l';
		port = option == 'p' ? optarg : port;
	}
	if (argc - optind + listens > 1)
		die(EXIT_USAGE, "give one host, or --listen; see `via doctor --help`");
	if (listens || optind < argc)
		control = control_open(argv[optind], port, "doctor");
	else
		check_library();
	if (check_settings(&settings)) {
		if (control >= 0) {
			check_path(&settings, control);
			check_stream_path(&settings, control);
		} else {
			check_host(&settings);
			check_network(&settings);
			check_streams(&settings);
			check_mpi(check_gpus());
		}
	}
	if (json)
		printf("\n], \"warnings\": %u, \"problems\": %u}\n", counts[WARNING],
		       counts[PROBLEM]);
	else
		printf("\nProblems: %u. Warnings: %u.\n", counts[PROBLEM], counts[WARNING]);
	return counts[PROBLEM] ? EXIT_PROBLEM : 0;
}
