/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The one helper thread of a process. It leaves a strand alone while the application polls it, and
 * otherwise makes its progress: timers, liveness, first contacts and FI_PROGRESS_AUTO.
 */
#pragma once

#include "core/strand.h"

/* What the layers above have the helper do. They are set once, before it first starts. */
struct via_helper_duties {
	void (*started)(void);
	void (*stopping)(void);
	/* The process ends, with these strands open. `steps` goes up for as long as it is not
	 * stuck. */
	void (*exit)(struct via_list *strands, atomic_uint *steps);
};

void via_helper_assign(const struct via_helper_duties *duties);

/* The thread runs while anything holds it. `cpu` is -1 for any. Returns 0 or a negative errno. */
int via_helper_hold(int cpu);
void via_helper_release(void);

/*
 * Between these, the helper is in no strand and waits on no descriptor. They come before a strand's
 * lock and after a domain's.
 */
void via_helper_pause(void);
void via_helper_resume(void);

/* The helper is paused. */
void via_helper_attend(struct via_strand *strand);
void via_helper_forget(struct via_strand *strand);

/* The application is about to sleep where it cannot make progress. The strand is entered. */
void via_helper_hand_over(struct via_strand *strand);
/* Has the helper send what posts have left, unless the application polls soon. */
void via_helper_remind(struct via_strand *strand);

/* A post has left work for the next progress call, and there may be none. */
static inline void via_helper_follow_up(struct via_strand *strand)
{
	if (!atomic_load_explicit(&strand->unflushed_ns, memory_order_relaxed))
		via_helper_remind(strand);
}

/* A listening abstract socket whose callers, if they are of our user, the helper serves. */
struct via_service {
	struct via_list node;
	int fd;
	uint64_t deaf_until_ns;
	void (*serve)(struct via_service *service, int connection);
};

/* Both return a negative errno on failure; the second returns a connection otherwise. */
int via_service_open(struct via_service *service, const char *name);
int via_service_call(const char *name);
/* Serves a listener that other processes may serve too. Its name lasts until all have closed. */
void via_service_adopt(struct via_service *service, int listener);
void via_service_close(struct via_service *service);
void via_service_accept(struct via_service *service);
/* The helper is paused. */
void via_helper_add_service(struct via_service *service);

/* The strands that have endpoints, for the helper itself or while it is paused. */
struct via_list *via_helper_strands(void);

/* Runs as libfabric ends, and takes leave for what is still open. Safe in a signal handler. */
void via_helper_exit(void);
