/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * `via run` gives a job variables, and never touches its program's arguments, input or output.
 * recipe.c chooses the variables, and key.c those of --key. open_mpi.c takes them to Open MPI's
 * ranks, and command.c past a launcher's options. preload.c sets LD_PRELOAD. job.c
 * starts the command, and report.c adds up what the ranks tell for --report.
 */
#pragma once

#include <stdbool.h>

#include "../cli.h"

#define KEY_VARIABLE "FI_VIA_JOB_KEY"
#define KEY_FILE_VARIABLE "FI_VIA_JOB_KEY_FILE"
#define NONCE_VARIABLE "FI_VIA_JOB_NONCE"
/* Before a variable's name, this makes a copy that Open MPI takes to other hosts. */
#define COPY_PREFIX "OMPI_VIA_"

enum gpu_wish { GPU_IF_PRESENT, GPU_WANTED, GPU_UNWANTED };

/* Puts the job's variables in our own environment. Ends the program if the MPI cannot use via. */
void recipe_apply(char **command, enum gpu_wish gpu, bool collectives);
/* Does nothing if the user has set the variable, or if the value is NULL. */
void recipe_set(const char *variable, const char *value);
/* Says why the job stays on another transport. A job with a key ends here instead. */
void recipe_give_way(const char *reason, bool speaks);

/* Why a rank with this FI_PROVIDER might not be on via, or NULL. */
const char *recipe_provider_obstacle(const char *providers);

/* Adds the library that takes an MPI's collectives to LD_PRELOAD, or removes it. */
void preload_collectives(bool wanted);
/* The same for the library that works round the faults of Open MPI's layer for libfabric. */
void preload_mends(bool wanted);
/* Lets a program start behind a preloaded library, whatever AddressSanitizer defaults it has. */
void preload_despite_sanitizer(void);

/* Names the user's key file and a fresh nonce in the environment. Makes the file at first use. */
void key_prepare(void);
bool key_is_set(void);

/* A new copy of the value that the command gives a variable, as by -genv, or else of ours. */
char *command_setting(char **command, const char *variable);
/* Whether the command has an srun that will not export our variables. */
bool command_drops_variables(char **command);
/* The same command, but Hydra's -genvnone, -genvlist and their like let our variables through. */
char **command_pass_variables(char **command);

/* Why Open MPI's parameters in the environment keep a rank off via, or NULL. */
const char *open_mpi_obstacle(void);
/* Call it last, since it copies the FI_, SHMEM_ and VIA_MPI_ variables. */
void open_mpi_prepare(void);

/* Replaces this process with the command. */
_Noreturn void job_become(char **command);
/* Runs the command as a child while reports arrive on the socket, and returns its wait status. */
int job_watch(char **command, int reports);

/* Returns the socket, and names it in the environment. */
int report_open(void);
/* Takes one datagram, if there is one. */
void report_receive(int reports);
void report_print(bool job_succeeded);
