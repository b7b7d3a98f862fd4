/* SPDX-License-Identifier: BSD-2-Clause */
/* What the commands of `via` share: options, exit codes and output. */
#pragma once

#include <getopt.h>
#include <stdio.h>
#include <via/address.h>

enum { EXIT_PROBLEM = 1, EXIT_USAGE = 2 };

int run_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int perf_main(int argc, char **argv);
int stat_main(int argc, char **argv);
int raw_main(int argc, char **argv);
/* Open MPI starts each rank through this command. Users have no need of it. */
#define OPEN_MPI_RANK "open-mpi-rank"
int open_mpi_rank_main(int argc, char **argv);

/* Runs the command that argv[1] names, and fails if its output could not be written. */
int run_command(int (*command)(int argc, char **argv), int argc, char **argv);

/* Prints one line on standard error, and exits. */
VIA_PRINTF(2, 3) _Noreturn void die(int status, const char *format, ...);
void *must_allocate(size_t size);
/* Both texts in a new one, with `between` only if neither is empty. */
char *joined(const char *first, const char *between, const char *second);

/* The value of a variable, or "" if it is not set. */
const char *variable_text(const char *variable);
void must_set(const char *variable, const char *value);
/* A new array of the present entries, which stay valid when variables are set. */
char **environment_copy(void);

/* getopt_long that handles --help and mistakes by itself. Options have no short forms. */
int next_option(int argc, char **argv, const struct option *options, const char *usage);

/* An escape sequence if standard output is a terminal and NO_COLOR is not set, and else "". */
const char *colour(const char *escape);
void print_json_string(const char *text);

/* control.c: the TCP connection between the two sides of a check or a measurement. */
#define DEFAULT_PORT "9229"

/* Listens for one caller if `host` is NULL. Both sides must name the same `purpose`. */
int control_open(const char *host, const char *port, const char *purpose);
/* Both end the program if the other side has gone. */
void control_send(int control, const void *bytes, size_t size);
void control_receive(int control, void *bytes, size_t size);
void control_exchange(int control, const void *ours, void *theirs, size_t size);
bool control_is_ready(int control);
/* The address of this host that the connection uses, with port 0. */
void control_local_address(int control, union via_address *address);
