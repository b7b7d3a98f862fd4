/* SPDX-License-Identifier: BSD-2-Clause */
/* Every record of every process, as text or as JSON. */
#include "stat.h"

enum { LINE_WIDTH = 100 };

static void print_record(const struct record *record)
{
	int indent = record_is(record, "endpoint") ? 2 : 4;
	size_t column = printf("%*s%s%s%s", indent, "", colour("\033[1m"), record->words[0],
			       colour("\033[0m"));

	for (size_t i = 1; i < record->count; i++) {
		const char *field = record->words[i];

		if (!*field || field[strlen(field) - 1] == '=')
			continue;
		if (column + strlen(field) + 2 > LINE_WIDTH)
			column = printf("\n%*s", indent + 2, "");
		column += printf("  %s", field);
	}
	putchar('\n');
}

void print_full(const struct job *job)
{
	for (size_t i = 0; i < job->count; i++) {
		const struct process *process = &job->processes[i];

		printf("process %ld on %s", process->pid, process->host);
		if (process->rank >= 0)
			printf(", rank %ld", process->rank);
		putchar('\n');
		for (size_t j = 0; j < process->count; j++)
			print_record(&process->records[j]);
	}
}

static void print_json_record(const struct record *record)
{
	printf("\n    {\"record\": ");
	print_json_string(record->words[0]);
	for (size_t i = 1; i < record->count; i++) {
		const char *field = record->words[i], *equals = strchrnul(field, '=');
		const char *value = equals + !!*equals;
		char name[64];

		snprintf(name, sizeof(name), "%.*s", (int)(equals - field), field);
		fputs(", ", stdout);
		print_json_string(name);
		fputs(": ", stdout);
		if (*value && !value[strspn(value, "0123456789")])
			fputs(value, stdout);
		else
			print_json_string(value);
	}
	putchar('}');
}

void print_json(const struct job *job)
{
	fputs("{\"processes\": [", stdout);
	for (size_t i = 0; i < job->count; i++) {
		const struct process *process = &job->processes[i];

		printf("%s\n  {\"pid\": %ld, \"host\": ", i ? "," : "", process->pid);
		print_json_string(process->host);
		if (process->rank >= 0)
			printf(", \"rank\": %ld", process->rank);
		fputs(", \"records\": [", stdout);
		for (size_t j = 0; j < process->count; j++) {
			if (j)
				putchar(',');
			print_json_record(&process->records[j]);
		}
		printf("], \"complete\": %s}", process->complete ? "true" : "false");
	}
	puts("]}");
}
