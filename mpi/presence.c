/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A rank listens on an abstract Unix socket that is named after its job and rank. No byte passes
 * there: the kernel's answer to a connect tells whether the name exists, and whose it is.
 */
#include "presence.h"

#include <errno.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <via/base.h>

enum { TYPE = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK };

static uint64_t job;
/* All ranks must get the same answers, so a check must not fail for want of a descriptor. */
static int spare = -1;

static bool read_peer(int fd, struct ucred *peer)
{
	return !getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){ sizeof(*peer) });
}

uint64_t hash_variable(uint64_t hash, const char *variable)
{
	for (const char *text = getenv(variable); text && *text; text++)
		hash = via_hash(hash + *text);
	return hash;
}

/*
 * Tells one MPI_COMM_WORLD from the host's others, or returns 0. PMIx names it. Under PMI, a
 * launcher's process serves one world on each host, and has made the socket that we inherit.
 */
static uint64_t identify_job(void)
{
	const char *fd = getenv("PMI_FD");
	struct ucred launcher;
	uint64_t id = 0;

	if (fd && read_peer((int)strtol(fd, NULL, 10), &launcher))
		id = launcher.pid;
	return hash_variable(id, "PMIX_NAMESPACE");
}

static socklen_t name_of(int rank, struct sockaddr_un *address)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1,
			"via-mpi/%u/%016" PRIx64 "/%d", geteuid(), job, rank);
}

bool presence_announce(int world_rank, uint64_t terms)
{
	uint64_t id = identify_job();
	struct sockaddr_un address;
	int fd = id ? socket(AF_UNIX, TYPE, 0) : -1;

	if (fd < 0)
		return false;
	job = via_hash(via_hash(id) + terms);
	spare = socket(AF_UNIX, TYPE, 0);
	if (spare >= 0 && !bind(fd, (void *)&address, name_of(world_rank, &address)) &&
	    !listen(fd, SOMAXCONN))
		return true;
	close(fd);
	if (spare >= 0)
		close(spare);
	return false;
}

bool presence_check(int world_rank)
{
	struct sockaddr_un address;
	struct ucred owner;
	bool present;

	/* Nobody accepts, so the queue fills up on a host with more ranks than somaxconn. */
	if (connect(spare, (void *)&address, name_of(world_rank, &address)))
		return errno == EAGAIN;
	present = read_peer(spare, &owner) && owner.uid == geteuid();
	close(spare);
	spare = socket(AF_UNIX, TYPE, 0);
	return present;
}
