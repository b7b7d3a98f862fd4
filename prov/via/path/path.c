/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses the kind of a peer's path: shared memory if that reaches the peer, and otherwise the
 * network.
 */
#include "path/kinds.h"

static const char *describe_nothing(const struct via_path *path, const char **reason)
{
	(void)path;
	*reason = "";
	return "no path";
}

static void close_nothing(struct via_path *path)
{
	(void)path;
}

static void add_no_stats(const struct via_path *path, struct fi_via_stats *stats)
{
	(void)path;
	(void)stats;
}

static void add_no_figures(const struct via_path *path, uint64_t figures[VIA_FIGURES])
{
	(void)path;
	(void)figures;
}

static const struct via_path_ops no_path = {
	.close = close_nothing,
	.describe = describe_nothing,
	.add_stats = add_no_stats,
	.add_figures = add_no_figures,
};

void via_path_init(struct via_path *path, struct via_paths *paths, const union via_address *address,
		   unsigned context)
{
	*path = (struct via_path){ .ops = &no_path,
				   .paths = paths,
				   .address = *address,
				   .context = context,
				   .state = VIA_PATH_SETTLED };
}

int via_path_dial(struct via_path *path, struct via_path **known)
{
	int error = via_local_dial(path, known);

	return !error || error == -EISCONN ? error : via_net_dial(path, false);
}

void via_path_give_up(struct via_path *path)
{
	path->paths->asking_count -= path->state == VIA_PATH_ASKING;
	path->state = VIA_PATH_GIVEN_UP;
}

void via_path_close(struct via_path *path)
{
	via_path_give_up(path);
	path->ops->close(path);
	path->ops = &no_path;
}

void via_path_reroute(struct via_path *path)
{
	int error;

	via_path_close(path);
	path->state = VIA_PATH_SETTLED;
	error = via_net_dial(path, true);
	if (error)
		path->paths->config.callbacks.ended(
			path, error, "neither shared memory nor the network leads to it");
}
