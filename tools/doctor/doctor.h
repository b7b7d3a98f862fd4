/* SPDX-License-Identifier: BSD-2-Clause */
/* The findings of `via doctor`. */
#pragma once

#include <via/settings.h>

#include "../cli.h"

enum verdict { FINE, NOTE, WARNING, PROBLEM };

/* `remedy` is NULL if there is nothing to do. */
VIA_PRINTF(4, 5)
void finding(enum verdict verdict, const char *topic, const char *remedy, const char *format, ...);

void check_library(void);
/* The loader's reason why via cannot load beside this libfabric (NULL: ours), or NULL if it can. */
const char *why_provider_fails(void *libfabric);
/* False if the settings make no sense. */
bool check_settings(struct via_settings *settings);
void check_host(const struct via_settings *settings);
void check_network(const struct via_settings *settings);
void check_path(const struct via_settings *settings, int control);
void check_streams(const struct via_settings *settings);
void check_stream_path(const struct via_settings *settings, int control);
/* Returns whether there is one. */
bool check_gpus(void);
void check_mpi(bool has_gpu);

/* The first number in a file of /proc or /sys, or -1. */
long long read_number(const char *path);
