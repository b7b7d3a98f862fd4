/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory path: a pair of rings with a process of the same user on this host. */
#include <stdio.h>
#include <via/log.h>
#include <via/ticket.h>

#include "path/kinds.h"

static bool write_whole(struct via_path *path, enum via_channel channel, const void *head,
			size_t head_size, const struct via_buffer *body, size_t length)
{
	struct iovec parts[1 + VIA_IOV_MAX] = { { (void *)head, head_size } };
	size_t count = 1;

	for (size_t at = 0, size; at < length; at += parts[count++].iov_len) {
		parts[count].iov_base = via_buffer_expose(body, at, &size);
		parts[count].iov_len = via_min(size, length - at);
	}
	if (!via_shm_write_whole(path->pair, channel, parts, count, head_size + length))
		return false;
	path->bytes_sent += head_size + length;
	return true;
}

static size_t write_some(struct via_path *path, enum via_channel channel, const void *bytes,
			 size_t length, size_t total)
{
	length = via_shm_write(path->pair, channel, bytes, length, total);
	path->bytes_sent += length;
	return length;
}

bool via_local_refer(struct via_path *path, enum via_channel channel, uint64_t offset,
		     size_t length, uint64_t *position)
{
	if (!via_shm_refer(path->pair, channel, offset, length))
		return false;
	path->bytes_sent += length;
	*position = path->pair->written;
	return true;
}

static bool returned(const struct via_path *path, enum via_channel channel, uint64_t position)
{
	(void)channel;
	return via_shm_has_taken(path->pair, position);
}

bool via_local_has_left(const struct via_path *path)
{
	return via_shm_has_left(path->pair);
}

static bool unread(const struct via_path *path, enum via_channel channel)
{
	return via_shm_unread(path->pair, channel);
}

static size_t unsent(const struct via_path *path)
{
	return via_shm_slots_in_use(path->pair);
}

static void close_path(struct via_path *path)
{
	via_shm_disconnect(path->pair);
	path->pair = NULL;
}

void *via_local_map(struct via_path *path, uint64_t offset, size_t size)
{
	return path->pair ? via_mappable_attach(path->pair, offset, size) : NULL;
}

void via_local_unmap(struct via_path *path, void *start)
{
	via_mappable_detach(path->pair, start);
}

void via_local_view(struct via_path *path, void *start, struct via_view *view)
{
	via_view_open(view, path->pair, start);
}

struct via_shared_tally *via_local_tallies(struct via_path *path)
{
	return path->pair->header->tallies;
}

void via_local_wake(struct via_path *path)
{
	if (path->pair->header->asleep)
		via_shm_ring_doorbell(path->pair);
}

static const char *describe(const struct via_path *path, const char **reason)
{
	(void)path;
	*reason = "same host and user";
	return "shm";
}

static void add_stats(const struct via_path *path, struct fi_via_stats *stats)
{
	(void)path;
	stats->local_peers++;
}

static void add_figures(const struct via_path *path, uint64_t figures[VIA_FIGURES])
{
	figures[VIA_FIGURE_SHM_BYTES] += path->bytes_sent;
	if (path->pair->cma_refused)
		figures[VIA_FIGURE_HINDRANCES] |= VIA_HINDRANCE_NO_CMA;
	if (path->pair->header && path->pair->header->crowded)
		figures[VIA_FIGURE_HINDRANCES] |= VIA_HINDRANCE_SHARED_CPU;
}

static const struct via_path_ops shm_path = {
	.write_whole = write_whole,
	.write = write_some,
	.returned = returned,
	.unread = unread,
	.unsent = unsent,
	.close = close_path,
	.describe = describe,
	.add_stats = add_stats,
	.add_figures = add_figures,
};

static void adopt(struct via_path *path, struct via_shm_pair *pair)
{
	path->pair = pair;
	path->ops = &shm_path;
	path->state = VIA_PATH_ASKING;
	path->paths->asking_count++;
}

static void *accept_path(void *owner, const void *greeting, size_t size, struct via_shm_pair *pair)
{
	struct via_paths *paths = owner;
	struct via_path *path = paths->config.callbacks.accept(paths, greeting, size, NULL, true);

	if (path)
		adopt(path, pair);
	return path;
}

static void answered(void *pointer, const void *greeting, size_t size)
{
	struct via_path *path = pointer;

	if (path->state != VIA_PATH_ASKING)
		return;
	path->state = VIA_PATH_SETTLED;
	path->paths->asking_count--;
	path->paths->config.callbacks.answered(path, greeting, size);
}

/*
 * A peer that cannot share memory with us can still be reached as if it were on another host. If
 * its key is the reason, the network says so.
 */
static void ended(void *pointer, int error, const char *cause)
{
	struct via_path *path = pointer;
	struct via_paths *paths = path->paths;

	if (path->state != VIA_PATH_ASKING || error == -EPROTO || error == -ECONNRESET) {
		paths->config.callbacks.ended(path, error, cause);
		return;
	}
	via_info("shared memory with a local peer failed (%s); trying the network", cause);
	path->state = VIA_PATH_REROUTING;
	paths->asking_count--;
	paths->config.callbacks.needs_service(path);
}

static const char *name_for(char name[VIA_SHM_NAME_MAX], const union via_address *address,
			    unsigned context)
{
	char text[VIA_ADDRESS_TEXT_MAX];

	snprintf(name, VIA_SHM_NAME_MAX, "via/%s/%u", via_address_format(address, text), context);
	return name;
}

/* Others may be able to list the folder, so its names do not show the ticket. */
static struct via_folder_key key_for(const union via_address *address, unsigned context)
{
	uint64_t ticket = via_address_ticket(address);

	return (struct via_folder_key){ via_hash(via_address_key(address)) + context,
					ticket ? via_ticket_proof(ticket, VIA_PROOF_FOLDER, 0)
					       : via_address_cookie(address) };
}

static void enter_folder(struct via_paths *paths)
{
	const struct via_greeting *greeting = paths->config.greeting;
	const char *folder = paths->config.settings->shm_dir;
	union via_address name = greeting->name;
	int error;

	if (!via_address_ticket(&name))
		via_address_stamp(&name);
	error = via_shm_enter_folder(paths->shm, folder, key_for(&name, greeting->context));
	if (error)
		via_warn("FI_VIA_SHM_DIR=%s cannot be used (%s); other containers will use the "
			 "network",
			 folder, strerror(-error));
}

int via_local_open(struct via_paths *paths)
{
	const struct via_paths_config *config = &paths->config;
	uint64_t ticket = via_address_ticket(&config->greeting->name);
	/*
	 * An endpoint with a ticket is always called by its own name. One without may be called by
	 * any address of this host, so its socket is named for the bound address, which may be a
	 * wildcard.
	 */
	union via_address address = ticket ? config->greeting->name : config->bound;
	char name[VIA_SHM_NAME_MAX];
	int error;

	paths->shm_callbacks = (struct via_shm_callbacks){ .accept = accept_path,
							   .answered = answered,
							   .deliver = config->callbacks.deliver,
							   .ended = ended,
							   .place = config->callbacks.place,
							   .placed = config->callbacks.placed,
							   .fetch = config->callbacks.fetch };
	via_address_set_port(&address, via_address_port(&config->greeting->name));
	error = via_shm_open(
		&(struct via_shm_config){ &paths->shm_callbacks, paths,
					  name_for(name, &address, config->greeting->context),
					  config->greeting, sizeof(*config->greeting),
					  config->settings->cma, config->key, ticket },
		&paths->shm);
	if (error)
		return error;
	if (config->settings->allow_ptrace && config->settings->cma != VIA_CMA_OFF)
		via_shm_allow_ptrace();
	if (*config->settings->shm_dir)
		enter_folder(paths);
	return 0;
}

static int connect_here(struct via_path *path, struct via_shm_pair **pair)
{
	union via_address names[] = { path->address, via_address_wildcard(&path->address) };
	uint64_t ticket = via_address_ticket(&path->address);
	int error = -ECONNREFUSED;
	char name[VIA_SHM_NAME_MAX];

	for (size_t i = 0; i < (ticket ? 1 : via_count_of(names)) && error == -ECONNREFUSED; i++)
		error = via_shm_connect(path->paths->shm, name_for(name, &names[i], path->context),
					ticket, path, pair);
	return error;
}

static int connect_by_folder(struct via_path *path, struct via_shm_pair **pair)
{
	char name[VIA_SHM_NAME_MAX];
	int error = via_shm_find(path->paths->shm, key_for(&path->address, path->context), name);

	if (!error)
		return via_shm_connect(path->paths->shm, name, via_address_ticket(&path->address),
				       path, pair);
	if (error != -ECONNREFUSED)
		via_info("FI_VIA_SHM_DIR does not show which container is meant (%s)",
			 strerror(-error));
	return -ECONNREFUSED;
}

int via_local_dial(struct via_path *path, struct via_path **known)
{
	const union via_address *address = &path->address;
	char name[VIA_SHM_NAME_MAX];
	struct via_shm_pair *pair;
	bool here;
	int error;

	if (!path->paths->shm || via_address_is_multicast(address))
		return -ECONNREFUSED;
	/*
	 * An address with a ticket does not show whether the peer is on this host, so we just try
	 * its Unix socket.
	 */
	here = !via_address_ticket(address) && via_address_is_local(address);
	error = here || via_address_ticket(address) ? connect_here(path, &pair) : -ECONNREFUSED;
	if (!here && error == -ECONNREFUSED &&
	    (error = connect_by_folder(path, &pair)) == -ECONNREFUSED)
		return error;
	if (error == -EISCONN) {
		*known = pair->peer;
		if ((*known)->state != VIA_PATH_GIVEN_UP)
			return error;
		error = -ECONNRESET;
	}
	if (error)
		via_info("no shared memory with %s (%s); trying the network",
			 name_for(name, address, path->context), strerror(-error));
	else
		adopt(path, pair);
	return error;
}
