/* SPDX-License-Identifier: BSD-2-Clause */
/* Options, errors and output. */
#include "cli.h"

#include <errno.h>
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

char *joined(const char *first, const char *between, const char *second)
{
	char *text;

	if (asprintf(&text, "%s%s%s", first, *first && *second ? between : "", second) < 0)
		die(EXIT_PROBLEM, "out of memory");
	return text;
}

const char *variable_text(const char *variable)
{
	const char *text = getenv(variable);

	return text ? text : "";
}

void must_set(const char *variable, const char *value)
{
	if (setenv(variable, value, 1))
		die(EXIT_PROBLEM, "cannot set %s: %s", variable, strerror(errno));
}

char **environment_copy(void)
{
	size_t count = 0;

	while (environ[count])
		count++;
	return memcpy(must_allocate((count + 1) * sizeof(*environ)), environ,
		      count * sizeof(*environ));
}

int run_command(int (*command)(int argc, char **argv), int argc, char **argv)
{
	int status = command(argc - 1, argv + 1);

	if (fflush(stdout) || ferror(stdout))
		die(EXIT_PROBLEM, "cannot write the report: %s", strerror(errno));
	return status;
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

/* The length of the character at `at`, or 0 if that is no well-formed UTF-8 (RFC 3629). */
static size_t character_length(const unsigned char *at)
{
	size_t length = *at < 0x80 ? 1 : *at < 0xc2 ? 0 : *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
	unsigned least = *at == 0xe0 ? 0xa0 : *at == 0xf0 ? 0x90 : 0x80;
	unsigned most = *at == 0xed ? 0x9f : *at == 0xf4 ? 0x8f : 0xbf;

	for (size_t i = 1; i < length; i++, least = 0x80, most = 0xbf)
		if (at[i] < least || at[i] > most)
			return 0;
	return *at > 0xf4 ? 0 : length;
}

void print_json_string(const char *text)
{
	putchar('"');
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		size_t length = character_length(at);

		if (!length)
			fputs("\\ufffd", stdout);
		else if (*at < ' ' || *at == 0x7f)
			printf("\\u%04x", *at);
		else
			printf("%s%.*s", *at == '"' || *at == '\\' ? "\\" : "", (int)length, at);
		at += length ? length : 1;
	}
	putchar('"');
}
