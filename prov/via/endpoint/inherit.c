/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lets a forked child use a domain of its parent, as a server does that goes to the background.
 *
 * The child has a copy of the domain's memory, but neither its sockets, nor its shared memory, nor
 * the helper thread. While the endpoints have no peers, nobody else depends on those, so the child
 * can make them anew under the same addresses. The parent's structures for them are never freed,
 * since they name descriptors and mappings that the child does not have.
 */
#include "endpoint/inherit.h"

#include <via/system.h>

#include "core/helper.h"
#include "endpoint/ep.h"

/* Whether one of the program's other threads was inside the strand when the process forked. */
static bool was_in_use(struct via_strand *strand)
{
	if (strand->inside || strand->sleepers)
		return true;
	if (pthread_mutex_trylock(&strand->mutex))
		return !strand->helper_visits;
	pthread_mutex_unlock(&strand->mutex);
	return false;
}

bool via_domain_can_be_inherited(struct via_domain *domain)
{
	if (domain->devices)
		return false;
	via_for_each_strand(strand, domain) {
		if (was_in_use(strand))
			return false;
		via_for_each_ep(ep, strand)
			if (ep->peers.count || ep->peers.severed)
				return false;
	}
	return true;
}

/*
 * Resets all that the helper thread may have been changing when the process forked, and all that
 * points into the parent's shared memory.
 */
static void forget_parent(struct via_strand *strand)
{
	pthread_mutex_init(&strand->mutex, NULL);
	via_list_init(&strand->helper_node);
	via_list_init(&strand->tallies);
	via_idle_period_end(&strand->idle_period);
	strand->attended = strand->helper_visits = false;
	strand->undisturbed = false;
	via_for_each_ep(ep, strand) {
		ep->paths = (struct via_paths){ .config = ep->paths.config };
		memset(ep->bindings.tallies, 0, sizeof(ep->bindings.tallies));
		via_timers_init(&ep->timers);
	}
}

static int reopen(struct via_ep *ep)
{
	struct via_paths_config config = ep->paths.config;
	int error = via_helper_hold(ep->domain->settings.helper_cpu, ep->domain->automatic);

	if (error)
		return error;
	via_address_set_port(&config.bound, via_address_port(&ep->greeting.name));
	ep->greeting.directory = via_domain_directory_offset(ep->domain);
	/* A peer that the parent met after the fork must see the child as a restarted process. */
	error = via_random(&ep->greeting.incarnation, sizeof(uint64_t));
	if (!error)
		error = via_paths_open(&ep->paths, &config);
	if (error) {
		via_paths_close(&ep->paths);
		via_helper_release();
	}
	return error;
}

static void close_reopened(struct via_strand *strand)
{
	via_for_each_ep(ep, strand) {
		if (via_paths_are_open(&ep->paths)) {
			via_paths_close(&ep->paths);
			via_helper_release();
		}
	}
}

static void start(struct via_strand *strand)
{
	via_for_each_ep(ep, strand) {
		via_ep_start_tallies(ep);
		via_helper_pause();
		via_helper_attend(strand);
		via_helper_resume();
	}
}

int via_domain_inherit(struct via_domain *domain)
{
	int error = 0;

	via_domain_open_directory(domain);
	via_for_each_strand(strand, domain) {
		forget_parent(strand);
		via_for_each_ep(ep, strand)
			error = error ? error : reopen(ep);
	}
	via_for_each_strand(strand, domain) {
		if (error)
			close_reopened(strand);
		else
			start(strand);
	}
	return error;
}
