/* SPDX-License-Identifier: BSD-2-Clause */
/* Options, errors and output. */
#include "cli.h"

#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>
#include <via/log.h>

void die(int status, const char *format, ...)
{
	va_list arguments;

	fflush(stdout);
	fputs("via: ", stderr);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fputc('\n', stderr);
	exit(status);
}

void *must_allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		die(EXIT_PROBLEM, "cannot allocate %zu bytes", size);
	return memory;
}

int next_option(int argc, char **argv, const struct option *options, const char *text)
{
	int option = getopt_long(argc, argv, ":h", options, NULL);

	if (option == 'h') {
		fputs(text, stdout);
		exit(0);
	}
	if (option == '?' || option == ':')
		die(EXIT_USAGE, "%s %s; see `via %s --help`", argv[optind - 1],
		    option == '?' ? "is not an option" : "needs a value", argv[0]);
	return option;
}

const char *colour(const char *escape)
{
	const char *refused = getenv("NO_COLOR");

	return isatty(STDOUT_FILENO) && !(refused && *refused) ? escape : "";
}

void print_json_string(const char *text)
{
	putchar('"');
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		if (*at < ' ' || *at > '~')
			printf("\\u%04x", *at);
		else
			printf("%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
	}
	putchar('"');
}
