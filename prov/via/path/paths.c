/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's two kinds of path together: opening them, their slow poll, and their sleep. */
#include <via/log.h>
#include <via/times.h>

#include "path/kinds.h"
#include "path/net/stream.h"

/*
 * How many busy polls may pass between two reads of the clock. A read costs as much as an idle
 * poll.
 */
enum { SKIPS_WHILE_LOCAL = 256, SKIPS_WHILE_REMOTE = 16 };
enum { PORT_TRIES = 8 };

/*
 * Binds the same port number for UDP and TCP. If the port is ours to choose and its TCP side is
 * taken, which is rare, we try another.
 */
static int take_port(struct via_paths *paths)
{
	for (unsigned tries = via_address_port(&paths->config.bound) ? 1 : PORT_TRIES;;) {
		int error = via_net_open(paths);

		if (error || paths->config.datagrams || via_streams_open(paths) != -EADDRINUSE ||
		    !--tries)
			return error;
		via_net_close(paths);
	}
}

int via_paths_open(struct via_paths *paths, const struct via_paths_config *config)
{
	struct via_greeting *greeting = config->greeting;
	int error;

	*paths =
		(struct via_paths){ .config = *config, .unseen_ranks = via_job_has_unseen_ranks() };
	via_list_init(&paths->remote);
	greeting->boot = via_boot_hash();
	greeting->home = via_host_cookie();
	error = take_port(paths);
	if (error)
		return error;
	if (greeting->context)
		via_paths_share_listener(paths, via_address_port(&greeting->name));
	if (!via_address_port(&greeting->name))
		via_address_set_port(&greeting->name, via_link_port(paths->link));
	if (config->port_map)
		config->port_map->ports[greeting->context] = via_link_port(paths->link);
	via_paths_permit_shared_memory(paths, !config->network_only);
	return 0;
}

void via_paths_permit_shared_memory(struct via_paths *paths, bool permitted)
{
	int error;

	paths->config.network_only = !permitted;
	if (paths->shm)
		via_shm_close(paths->shm);
	paths->shm = NULL;
	if (permitted && paths->config.settings->shm && (error = via_local_open(paths)))
		via_warn("no shared memory (%s); local peers will use the network",
			 strerror(-error));
}

void via_paths_close(struct via_paths *paths)
{
	assert(!paths->remote_count && !paths->asking_count);
	if (paths->config.port_map)
		paths->config.port_map->ports[paths->config.greeting->context] = 0;
	if (paths->shm)
		via_shm_close(paths->shm);
	paths->shm = NULL;
	via_net_close(paths);
}

void via_paths_sever(struct via_paths *paths)
{
	if (paths->shm)
		via_shm_sever(paths->shm);
	via_link_sever(paths->link);
	if (!paths->remote_count)
		via_streams_close(paths);
}

unsigned via_paths_poll_by_the_clock(struct via_paths *paths, bool thorough)
{
	unsigned events = via_net_poll(paths, thorough);

	paths->clocked_at = paths->config.poller->strand->polls;
	paths->skips =
		paths->remote_count || paths->asking_count ? SKIPS_WHILE_REMOTE : SKIPS_WHILE_LOCAL;
	/*
	 * While messages are arriving, the slow chores are put off so that those are answered
	 * first, but only by VIA_RECHECK_NS.
	 */
	if (thorough || paths->now_ns >= paths->serve_ns + (events ? VIA_RECHECK_NS : 0)) {
		if (paths->shm)
			events += via_shm_serve(paths->shm, paths->now_ns);
		via_link_review(paths->link, !paths->config.poller->strand->sleepers);
		/* A look for local callers is a system call, so it is rare unless we await one. */
		paths->serve_ns =
			paths->now_ns + (paths->asking_count ? 2 * VIA_INSTANT_NS : VIA_RECHECK_NS);
	}
	return events;
}

bool via_paths_arm(struct via_paths *paths, struct via_watchlist *watchlist, uint64_t now_ns)
{
	struct pollfd fds[VIA_SHM_FDS_MAX + VIA_LINK_FDS_MAX];
	int local = paths->shm ? via_shm_arm(paths->shm, fds, now_ns, &watchlist->deadline_ns) : 0;
	int remote =
		local < 0 ? local : via_link_arm(paths->link, fds + local, &watchlist->deadline_ns);

	if (remote < 0 || paths->emit_due ||
	    (paths->paused && !via_link_is_full(paths->link, now_ns)))
		return false;
	for (int i = 0; i < local + remote; i++)
		via_watchlist_add_events(watchlist, fds[i].fd, POLLIN | fds[i].events);
	via_watchlist_limit(watchlist, via_xtp_deadline(paths->xtp));
	return !paths->streams || via_streams_arm(paths->streams, watchlist);
}

uint32_t via_paths_watch_idle(struct via_paths *paths, struct via_watches *watches)
{
	if (paths->remote_count || paths->asking_count || paths->emit_due ||
	    (paths->shm && !via_shm_watch(paths->shm, watches)))
		return 0;
	return paths->skips -
	       via_min(paths->skips, via_paths_skipped(paths, paths->config.poller->strand));
}

void via_paths_assess_contention(struct via_paths *paths, struct via_cpu_contention *contention)
{
	size_t local_count = paths->neighbour_count;

	contention->contended |= paths->neighbour_count || paths->asking_count;
	if (paths->shm)
		contention->contended |=
			via_shm_publish_location(paths->shm, contention->location, &local_count);
	contention->contended |= paths->unseen_ranks && local_count == paths->neighbour_count;
	contention->local_count = via_max(contention->local_count, local_count);
}

void via_paths_recall(struct via_paths *paths, const struct via_buffer *memory)
{
	if (paths->shm)
		via_shm_recall(paths->shm, memory);
	if (paths->streams && memory)
		via_net_recall(paths, memory);
}

struct via_shared_tally *via_paths_tallies(struct via_paths *paths)
{
	return paths->shm ? via_shm_tallies(paths->shm) : NULL;
}

void via_paths_share_listener(struct via_paths *paths, uint16_t listener_port)
{
	if (paths->streams)
		via_callers_share_listener(paths->streams, listener_port);
}

uint64_t via_paths_strays(const struct via_paths *paths)
{
	return paths->xtp ? via_xtp_strays(paths->xtp) : 0;
}

int via_paths_join(struct via_paths *paths, const union via_address *group)
{
	if (!paths->config.key->size)
		return via_link_join(paths->link, group);
	via_warn("multicast cannot be used under a job key");
	return -EOPNOTSUPP;
}

void via_paths_leave(struct via_paths *paths, const union via_address *group)
{
	via_link_leave(paths->link, group);
}

void via_paths_start_ciphers(void)
{
	via_xtp_start_ciphers();
}
