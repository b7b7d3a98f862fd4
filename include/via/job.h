/* SPDX-License-Identifier: BSD-2-Clause */
/* What a process knows of its job, and what it tells `via run` at the end. */
#pragma once

#include <via/address.h>

/* The rank that the launcher gave this process, or -1. */
long via_job_rank(void);
/* How many ranks it has started on this host, or -1. */
long via_job_local_ranks(void);
/*
 * Whether Hydra has started other ranks on this host. Its MPIs reach those by shared memory of
 * their own, so via may never meet them.
 */
bool via_job_has_unseen_ranks(void);
/* The size above which the user has told MPICH to use its own rendezvous, or SIZE_MAX. */
size_t via_job_eager_threshold(void);

/* Messages are counted by size. A class ends at its limit, but the last one has no end. */
enum { VIA_SIZE_CLASSES = 5 };

static inline size_t via_size_class_limit(unsigned size_class)
{
	return (size_t)256 << 4 * size_class;
}

/* The variable that says after how many collectives a communicator moves to via. */
#define VIA_MPI_THRESHOLD "VIA_MPI_THRESHOLD"
/*
 * The variable that is set while LD_PRELOAD has our library, for Open MPI, which takes LD_PRELOAD
 * to no other host. Its value is random, and tells the job from others.
 */
#define VIA_MPI_PRELOAD "VIA_MPI_PRELOAD"

enum via_figure {
	VIA_FIGURE_HINDRANCES,
	VIA_FIGURE_SHM_BYTES,
	VIA_FIGURE_NETWORK_BYTES,
	VIA_FIGURE_STREAM_BYTES, /* a part of the network's */
	VIA_FIGURE_DIRECT_ACCESSES,
	VIA_FIGURE_FRAMES_SENT,
	VIA_FIGURE_FRAMES_RESENT,
	VIA_FIGURE_PEERS_LOST,
	VIA_FIGURE_ELAPSED_NS,	 /* since the process's first domain, or its previous report */
	VIA_FIGURE_WAITED_NS,	 /* a part of that */
	VIA_FIGURE_UNSEEN_RANKS, /* not 0 if via_job_has_unseen_ranks */
	VIA_FIGURE_MPI_CALLS,	 /* collectives that the preloaded library took */
	VIA_FIGURE_MESSAGES,	 /* this figure and the next have one entry for each size class */
	VIA_FIGURE_MESSAGE_BYTES = VIA_FIGURE_MESSAGES + VIA_SIZE_CLASSES,
	VIA_FIGURES = VIA_FIGURE_MESSAGE_BYTES + VIA_SIZE_CLASSES
};

/* What made a path slower than it could be. */
enum via_hindrance {
	VIA_HINDRANCE_SHARED_CPU = 1 << 0,
	VIA_HINDRANCE_QUOTA = 1 << 1,
	VIA_HINDRANCE_NO_CMA = 1 << 2,
	VIA_HINDRANCE_NO_SHM = 1 << 3,
	VIA_HINDRANCE_NO_RAW = 1 << 4,
	VIA_HINDRANCE_NO_STREAM = 1 << 5,
	VIA_HINDRANCE_NO_UDP = 1 << 6,
};

/*
 * A report is one UDP datagram to `via run --report`, which answers with the serial. Its numbers
 * are big-endian. Later versions may add figures.
 */
struct via_report {
	uint64_t token;	 /* the collector's, which only the job knows */
	uint64_t serial; /* random, so that a report that arrives twice counts once */
	uint64_t figures[VIA_FIGURES];
};

enum {
	VIA_COLLECTOR_ADDRESSES = 16,
	VIA_COLLECTOR_TEXT_MAX = 32 + VIA_COLLECTOR_ADDRESSES * INET6_ADDRSTRLEN,
};

/* Where reports go. In FI_VIA_REPORT_TO it reads TOKEN,PORT,ADDRESS[,ADDRESS...]. */
struct via_collector {
	uint64_t token;
	unsigned port, count;
	/* Their ports are ignored in favour of `port`. */
	union via_address addresses[VIA_COLLECTOR_ADDRESSES];
};

void via_collector_format(const struct via_collector *collector, char text[VIA_COLLECTOR_TEXT_MAX]);
/* Returns 0 or -EINVAL. */
int via_collector_parse(const char *text, struct via_collector *collector);
/* Sends VIA_FIGURES figures. If nobody answers, the process loses 60 ms, once. */
void via_collector_tell(const struct via_collector *collector, const uint64_t *figures);
