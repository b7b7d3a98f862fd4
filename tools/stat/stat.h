/* SPDX-License-Identifier: BSD-2-Clause */
/* The parts of `via stat`. */
#pragma once

#include "../cli.h"

/* A line of a process's snapshot: a kind, and then name=value for each field. */
struct record {
	char **words;
	size_t count;
};

struct process {
	char *host;
	long pid, rank; /* the rank may be -1 */
	bool complete;
	bool wanted; /* otherwise it only gives its name to an address */
	struct record *records;
	size_t count;
};

struct job {
	struct process *processes;
	size_t count;
};

/* job.c */
/* Makes room for one more element of an array that has only ever grown by this call. */
void *grow(void *array, size_t count, size_t size);
char *must_copy(const char *text);
/* Writes the snapshots of this host's processes, or of those named. job_read takes them. */
void write_snapshots(FILE *out, const long *pids, size_t count);
void job_read(struct job *job, FILE *in);
void job_sort(struct job *job);
void job_clear(struct job *job);
bool record_is(const struct record *record, const char *kind);
/* "" and 0 if there is no such field. */
const char *text_of(const struct record *record, const char *name);
uint64_t number_of(const struct record *record, const char *name);

/* hosts.c: returns whether all have answered. */
bool job_gather(struct job *job, const char *hosts);

/* full.c */
void print_full(const struct job *job);
void print_json(const struct job *job);

/* waits.c */
void print_waits(const struct job *job);
