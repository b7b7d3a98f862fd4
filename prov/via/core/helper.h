/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The one helper thread of a process. It leaves a strand alone while the application polls it, and
 * otherwise makes its progress: timers, liveness, first contacts and FI_PROGRESS_AUTO.
 */
#pragma once

#include "core/strand.h"

/*
 * Callbacks by which upper layers run code when the helper starts or stops, and at exit. They are
 * set once, before the helper first starts.
 */
struct via_helper_duties {
	void (*started)(void);
	void (*stopping)(void);
	/*
	 * The process is exiting while `strands` are still open. The callback increments `steps` as
	 * it advances, so that the exiting thread can tell that it is not stuck.
	 */
	void (*exit)(struct via_list *strands, atomic_uint *steps);
};

void via_helper_assign(const struct via_helper_duties *duties);

/*
 * Takes a reference to the helper thread, and starts the thread for the first one. `cpu` is the CPU
 * to pin it to, or -1. Returns 0 or a negative errno.
 * If the process may start no more threads, that is an error only if the helper is `essential`.
 */
int via_helper_hold(int cpu, bool essential);
void via_helper_release(void);
/*
 * Call this, outside any strand, while waiting for something that needs the helper's progress. If
 * there is no helper, this polls every strand once and returns true; the caller must then not sleep
 * long.
 */
bool via_helper_stand_in(void);

/*
 * While it is paused, the helper is in no strand and waits on no descriptor. In the lock order, the
 * pause comes after a domain's mutex and before any strand.
 */
void via_helper_pause(void);
void via_helper_resume(void);

/*
 * Add a strand to the helper's list, and remove it. The caller of via_helper_attend must have
 * paused the helper; via_helper_forget pauses it itself.
 */
void via_helper_attend(struct via_strand *strand);
void via_helper_forget(struct via_strand *strand);

/*
 * Wakes the helper to take over progress, because the application is about to sleep outside via.
 * The caller has entered the strand.
 */
void via_helper_hand_over(struct via_strand *strand);
/*
 * Asks the helper to send the data that posts have left unsent, unless the application polls soon.
 */
void via_helper_remind(struct via_strand *strand);

/* Call this when a post leaves work for the next poll, since the application may not poll. */
static inline void via_helper_follow_up(struct via_strand *strand)
{
	if (!atomic_load_explicit(&strand->unflushed_ns, memory_order_relaxed))
		via_helper_remind(strand);
}

/*
 * A listening abstract Unix socket. The helper accepts its connections, and calls `serve` for those
 * that come from our user.
 */
struct via_service {
	struct via_list node;
	int fd;
	uint64_t deaf_until_ns;
	void (*serve)(struct via_service *service, int connection);
};

/* Both return a negative errno on failure. via_service_call returns a connected descriptor. */
int via_service_open(struct via_service *service, const char *name);
int via_service_call(const char *name);
/* Serves a listener that other processes may serve too. Its name lasts until all have closed. */
void via_service_adopt(struct via_service *service, int listener);
void via_service_close(struct via_service *service);
void via_service_accept(struct via_service *service);
/* The caller must have paused the helper. */
void via_helper_add_service(struct via_service *service);

/*
 * The strands that have endpoints. Only the helper, or a thread that paused it, may use the list.
 */
struct via_list *via_helper_strands(void);

/*
 * Runs when libfabric shuts down. Has the helper say goodbye to the peers of endpoints that are
 * still open. Safe in a signal handler.
 */
void via_helper_exit(void);
