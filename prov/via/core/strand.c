/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A strand's slow paths. tests/models/takeover.pml checks how another thread takes a biased strand
 * over from the application.
 */
#include "core/strand.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <via/system.h>
#include <via/times.h>

#include "core/helper.h"
#include "core/request.h"

VIA_NOINLINE struct via_strand *via_strand_lock(struct via_strand *strand)
{
	for (;;) {
		for (struct via_strand *heir; (heir = strand->merged_into);)
			strand = heir;
		pthread_mutex_lock(&strand->mutex);
		atomic_store_explicit(&strand->undisturbed, false, memory_order_relaxed);
		if (via_likely(!strand->merged_into))
			return strand;
		pthread_mutex_unlock(&strand->mutex);
	}
}

VIA_NOINLINE void via_strand_reclaim(struct via_strand *strand)
{
	atomic_store(&strand->inside, false);
	pthread_mutex_lock(&strand->mutex);
	atomic_store(&strand->inside, true);
	atomic_store(&strand->claimed, false);
	via_idle_period_end(&strand->idle_period);
	atomic_store_explicit(&strand->undisturbed, false, memory_order_relaxed);
	pthread_mutex_unlock(&strand->mutex);
}

/*
 * Keeps the application's data calls out of the strand. The caller holds the mutex. On success no
 * data call is inside, and the next one will wait for the mutex.
 */
static bool displace(struct via_strand *strand, uint64_t patience_ns)
{
	/*
	 * In a biased strand the application may be in a quick poll right now. It ends the idle
	 * period itself when it sees `claimed`.
	 */
	if (!strand->biased)
		via_idle_period_end(&strand->idle_period);
	if (!strand->biased || atomic_load(&strand->claimed))
		return true;
	atomic_store(&strand->claimed, true);
	/* If membarrier fails, sleep until every CPU must have seen the stores. */
	if (!via_barrier())
		for (struct timespec left = { 0, VIA_STORE_SEEN_NS }; nanosleep(&left, &left);)
			continue;
	for (uint64_t napped_ns = 0; atomic_load(&strand->inside); napped_ns += VIA_WAKE_UP_NS) {
		if (napped_ns >= patience_ns) {
			atomic_store(&strand->claimed, false);
			return false;
		}
		nanosleep(&(struct timespec){ 0, VIA_WAKE_UP_NS }, NULL);
	}
	return true;
}

struct via_strand *via_enter_control(struct via_strand *strand)
{
	strand = via_strand_lock(strand);
	displace(strand, VIA_NEVER);
	return strand;
}

bool via_strand_seize(struct via_strand *strand, uint64_t patience_ns)
{
	uint64_t until_ns = via_clock_ns(CLOCK_REALTIME) + patience_ns;

	if (pthread_mutex_timedlock(&strand->mutex, &(struct timespec){ until_ns / VIA_SECOND,
									until_ns % VIA_SECOND }))
		return false;
	if (displace(strand, patience_ns))
		return true;
	pthread_mutex_unlock(&strand->mutex);
	return false;
}

/*
 * `claimed` stays set until the application's next call, so consecutive claims need only one
 * membarrier.
 */
bool via_strand_claim(struct via_strand *strand)
{
	if (pthread_mutex_trylock(&strand->mutex))
		return false;
	if ((atomic_load(&strand->claimed) || !atomic_load(&strand->inside)) && displace(strand, 0))
		return true;
	pthread_mutex_unlock(&strand->mutex);
	return false;
}

void via_strand_unclaim(struct via_strand *strand)
{
	pthread_mutex_unlock(&strand->mutex);
}

/*
 * In a program that is built with ThreadSanitizer, the sanitizer sees the helper's calls of memcpy
 * and of the mutex, but not the atomics of a biased strand, unless via is built with it too.
 */
static bool sanitizer_needs_mutex(void)
{
#ifdef VIA_THREAD_SANITIZER
	return false;
#else
	return dlsym(RTLD_DEFAULT, "__tsan_init");
#endif
}

struct via_strand *via_strand_create(const struct via_strand_ops *ops, bool biased, bool automatic)
{
	struct via_strand *strand = aligned_alloc(_Alignof(struct via_strand), sizeof(*strand));

	if (!strand)
		return NULL;
	*strand = (struct via_strand){ .biased = biased && !sanitizer_needs_mutex() &&
						 via_barrier_available(),
				       .automatic = automatic,
				       .ops = *ops,
				       .users = 1,
				       .mutex = PTHREAD_MUTEX_INITIALIZER };
	via_list_init(&strand->pollers);
	via_list_init(&strand->tallies);
	via_list_init(&strand->tasks);
	via_list_init(&strand->domain_node);
	via_list_init(&strand->helper_node);
	return strand;
}

struct via_strand *via_strand_hold(struct via_strand *strand)
{
	strand->users++;
	return strand;
}

void via_strand_release(struct via_strand *strand)
{
	while (strand && !--strand->users) {
		struct via_strand *heir = strand->merged_into;

		via_helper_forget(strand);
		via_list_remove(&strand->domain_node);
		for (struct via_request *spare = strand->spare_requests, *next; spare;
		     spare = next) {
			next = spare->next;
			free(spare);
		}
		via_spares_clear(&strand->spares);
		via_table_clear(&strand->counters);
		free(strand);
		strand = heir;
	}
}

/* The caller has locked both strands and paused the helper. */
void via_strand_merge(struct via_strand *into, struct via_strand *from)
{
	assert(!from->counters.count);
	via_idle_period_end(&into->idle_period);
	via_list_for_each(poller, &from->pollers, struct via_poller, node)
		poller->strand = into;
	via_list_splice(&into->pollers, &from->pollers);
	via_list_splice(&into->tallies, &from->tallies);
	via_list_splice(&into->tasks, &from->tasks);
	if (from->attended)
		via_helper_attend(into);
	via_list_remove(&from->helper_node);
	from->attended = false;
	from->merged_into = via_strand_hold(into);
}
