/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's shared memory as a whole: opening, closing, its chores and its sleep. */
#include "shm_ext/endpoint.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <via/times.h>

/*
 * The most datagrams read from the wake socket at once. Any local process can send to it, so the
 * loop needs a bound.
 */
enum { WAKE_DRAIN_MAX = 64 };

int via_shm_open(const struct via_shm_config *config, struct via_shm **opened)
{
	struct via_shm *shm = calloc(1, sizeof(*shm));
	struct via_shm_hello *hello;
	int error;

	if (!shm)
		return -ENOMEM;
	error = via_process_self(&shm->self);
	if (error) {
		free(shm);
		return error;
	}
	shm->callbacks = config->callbacks;
	shm->owner = config->owner;
	shm->cma = config->cma;
	shm->key = config->key;
	shm->ticket = config->ticket;
	via_list_init(&shm->pairs);
	for (unsigned i = 0; i < VIA_SHM_DOORBELLS; i++)
		via_list_init(&shm->doorbell_pairs[i]);

	hello = &shm->hello;
	hello->magic = VIA_SHM_MAGIC;
	hello->version = VIA_SHM_VERSION;
	hello->process = via_process_token(shm->self);
	hello->header = via_arena_carve(shm->self, sizeof(*shm->header));
	hello->greeting_size = config->greeting_size;
	via_copy(hello->greeting, config->greeting, config->greeting_size);
	snprintf(hello->name, sizeof(hello->name), "%s", config->name);

	if (hello->header)
		shm->header = via_process_map(shm->self, hello->header, sizeof(*shm->header));
	if (shm->header)
		shm->header->holders = 1;
	error = via_sockets_open(shm);
	if (!error && !shm->header)
		error = -ENOMEM;
	if (error)
		via_shm_close(shm);
	else
		*opened = shm;
	return error;
}

void via_shm_close(struct via_shm *shm)
{
	via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node)
		if (!pair->disconnected)
			via_shm_disconnect(pair);
	via_sockets_close(shm);
	via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node)
		via_pair_destroy(pair);
	if (shm->header) {
		via_header_release(shm->self, shm->header, shm->hello.header);
		via_process_unmap(shm->self, shm->header);
	}
	via_process_release(shm->self);
	free(shm);
}

void via_shm_sever(struct via_shm *shm)
{
	via_sockets_close(shm);
	shm->deaf_until_ns = VIA_NEVER;
}

struct via_shared_tally *via_shm_tallies(struct via_shm *shm)
{
	return shm->header->tallies;
}

bool via_shm_publish_location(struct via_shm *shm, struct via_thread_location location,
			      size_t *count)
{
	uint64_t ours = (uint64_t)location.thread << 32 | location.cpu;
	bool crowded = false, peer_is_crowded = false;

	via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node) {
		uint64_t theirs;

		if (!pair->answered || pair->ended || pair->disconnected)
			continue;
		theirs = pair->header->location;
		if (theirs >> 32 == location.thread)
			continue;
		++*count;
		peer_is_crowded |= pair->header->crowded;
		crowded |= theirs && (uint32_t)theirs == location.cpu;
	}
	if (shm->header->location != ours || shm->header->crowded != crowded) {
		shm->header->location = ours;
		shm->header->crowded = crowded;
	}
	return crowded || peer_is_crowded;
}

static void probe(struct via_shm *shm, struct via_shm_pair *pair)
{
	if (pair->in && !pair->dead && !via_process_alive(pair->process))
		pair->dead = true;
	if (pair->disconnected) {
		if (via_pair_abandoned(pair))
			via_pair_destroy(pair);
	} else if (!pair->in && !pair->ended) {
		via_contact_probe(pair);
	} else if (!pair->ended && via_pair_abandoned(pair)) {
		shm->doorbells_owed |= UINT64_C(1) << pair->own_doorbell;
	}
}

unsigned via_shm_serve(struct via_shm *shm, uint64_t now_ns)
{
	unsigned count = via_contact_serve(shm, now_ns);

	if (shm->doorbells_in_grace && now_ns >= shm->grace_ns) {
		shm->doorbells_owed |= shm->doorbells_in_grace;
		shm->doorbells_in_grace = 0;
	}
	/* An idle ring is no longer polled. A doorbell after such a pause costs little. */
	if (now_ns >= shm->sweep_ns) {
		shm->sweep_ns = now_ns + VIA_HELPER_TICK_NS;
		via_reader_park(shm, false, now_ns);
	}
	if (now_ns >= shm->probe_ns) {
		shm->probe_ns = via_next_multiple(now_ns, VIA_REVIEW_NS);
		via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node)
			probe(shm, pair);
	}
	return count;
}

/*
 * Several threads may sleep on one endpoint, so nothing is undone after a sleep: the wake socket
 * stays readable until the next call here.
 */
int via_shm_arm(struct via_shm *shm, struct pollfd fds[VIA_SHM_FDS_MAX], uint64_t now_ns,
		uint64_t *deadline_ns)
{
	bool listening = !shm->deaf_until_ns && shm->caller_count < VIA_SHM_CALLERS_MAX;
	int count = 0;
	char byte;

	for (unsigned place = 0; place < VIA_SHM_PLACES && shm->wake_fds[place] >= 0; place++) {
		for (unsigned i = 0;
		     i < WAKE_DRAIN_MAX && recv(shm->wake_fds[place], &byte, 1, 0) >= 0; i++)
			continue;
		fds[count++] = (struct pollfd){ .fd = shm->wake_fds[place], .events = POLLIN };
		if (listening)
			fds[count++] =
				(struct pollfd){ .fd = shm->listeners[place], .events = POLLIN };
	}
	atomic_store(&shm->header->asleep, 1);
	via_reader_park(shm, true, now_ns);

	if (shm->doorbells_in_grace)
		*deadline_ns = via_min(*deadline_ns, shm->grace_ns);
	/*
	 * Limit the sleep, since no descriptor that we watch signals that a failed hello can be
	 * sent again, or that a hello has come on an accepted connection.
	 */
	if (shm->hellos_owed || shm->caller_count)
		*deadline_ns = via_min(*deadline_ns, now_ns + VIA_PROMPT_NS);
	if (!via_list_empty(&shm->pairs) || shm->deaf_until_ns)
		*deadline_ns = via_min(*deadline_ns, shm->probe_ns);
	return shm->doorbells_owed || atomic_load(&shm->header->doorbells) ? -EAGAIN : count;
}
