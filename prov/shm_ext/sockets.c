/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's Unix sockets: a listener and a wake socket with abstract names, and two more in a
 * folder if it has one. A peer's name says in which of the two places it is.
 */
#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <via/user.h>

#include "shm_ext/endpoint.h"

/*
 * We leave the last few descriptors to the program: we can fall back to the network, and it has no
 * fallback.
 */
enum { DESCRIPTORS_LEFT = 16, BIND_ATTEMPTS = 8 };

/* The two types need two names, since gVisor does not keep them apart as Linux does. */
static const char *suffix_of(int type)
{
	return type == SOCK_DGRAM ? VIA_SHM_WAKE_SUFFIX : "";
}

static socklen_t address_of(const struct via_shm *shm, struct sockaddr_un *address,
			    const char *name, int type)
{
	if (via_name_is_entry(name))
		return via_folder_address(&shm->folder, address, name, suffix_of(type));
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, "%.*s%s",
			VIA_SHM_NAME_MAX, name, suffix_of(type));
}

const char *via_sockets_name_for(const struct via_shm *shm, const char *theirs)
{
	return via_name_is_entry(theirs) ? shm->folder.entry : shm->hello.name;
}

static int open_socket(int type)
{
	return via_fd_keep(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int give_name(const struct via_shm *shm, int fd, enum via_shm_place place, int type)
{
	struct sockaddr_un address;
	socklen_t length = address_of(shm, &address, shm->hello.name, type);

	if (place == VIA_SHM_FOLDER)
		return via_folder_bind(&shm->folder, fd, suffix_of(type));
	return bind(fd, (struct sockaddr *)&address, length) ? -errno : 0;
}

static int bind_socket(const struct via_shm *shm, enum via_shm_place place, int type)
{
	int error = -EAGAIN;

	for (unsigned i = 0; i < BIND_ATTEMPTS && error == -EAGAIN; i++) {
		int fd = open_socket(type);

		error = fd < 0 ? fd : give_name(shm, fd, place, type);
		if (!error && type != SOCK_DGRAM && listen(fd, SOMAXCONN))
			error = -errno;
		if (!error)
			return fd;
		via_fd_close(fd);
	}
	return error;
}

/* A new descriptor gets the lowest free number. */
bool via_fd_is_among_the_last(int fd)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)fd + DESCRIPTORS_LEFT >= limit.rlim_cur;
}

static int start_listening(struct via_shm *shm, enum via_shm_place place)
{
	shm->listeners[place] =
		via_user_is_distinct(shm->user) ? bind_socket(shm, place, SOCK_SEQPACKET) : -EACCES;
	return shm->listeners[place] < 0 ? shm->listeners[place] : 0;
}

static int open_place(struct via_shm *shm, enum via_shm_place place)
{
	int fd = shm->wake_fds[place] = bind_socket(shm, place, SOCK_DGRAM);

	if (fd < 0)
		return fd;
	return via_fd_is_among_the_last(fd) ? -EMFILE : start_listening(shm, place);
}

static void close_place(struct via_shm *shm, enum via_shm_place place)
{
	via_fd_close(shm->listeners[place]);
	via_fd_close(shm->wake_fds[place]);
	shm->listeners[place] = shm->wake_fds[place] = -1;
	if (place == VIA_SHM_FOLDER)
		via_folder_close(&shm->folder);
}

int via_sockets_open(struct via_shm *shm)
{
	for (unsigned place = 0; place < VIA_SHM_PLACES; place++)
		shm->listeners[place] = shm->wake_fds[place] = -1;
	shm->folder.fd = -1;
	shm->user = geteuid();
	/*
	 * The first call of this needs descriptors, and its result is cached. Make it now, since an
	 * accepted connection may later take the last descriptor.
	 */
	via_connections_name_peers();
	return open_place(shm, VIA_SHM_ABSTRACT);
}

int via_shm_enter_folder(struct via_shm *shm, const char *path, struct via_folder_key key)
{
	int error = via_folder_open(&shm->folder, path, key);

	if (!error)
		error = open_place(shm, VIA_SHM_FOLDER);
	if (error)
		close_place(shm, VIA_SHM_FOLDER);
	return error;
}

int via_shm_find(const struct via_shm *shm, struct via_folder_key key, char name[VIA_SHM_NAME_MAX])
{
	return via_folder_find(&shm->folder, key, name);
}

void via_sockets_close(struct via_shm *shm)
{
	while (shm->caller_count)
		via_fd_close(shm->callers[--shm->caller_count].fd);
	for (unsigned place = 0; place < VIA_SHM_PLACES; place++)
		close_place(shm, place);
}

int via_sockets_listen_again(struct via_shm *shm)
{
	int spare = open_socket(SOCK_DGRAM), error;

	if (spare < 0)
		return spare;
	via_fd_close(spare);
	shm->user = geteuid();
	via_fd_close(shm->listeners[VIA_SHM_ABSTRACT]);
	error = start_listening(shm, VIA_SHM_ABSTRACT);
	if (!error && shm->folder.fd >= 0) {
		via_fd_close(shm->listeners[VIA_SHM_FOLDER]);
		/*
		 * A failure is ignored: even if the folder is gone, peers in this network namespace
		 * can still reach us.
		 */
		start_listening(shm, VIA_SHM_FOLDER);
	}
	return error;
}

int via_sockets_connect(const struct via_shm *shm, const char *name)
{
	struct sockaddr_un address;
	socklen_t length = address_of(shm, &address, name, SOCK_SEQPACKET);
	int fd, error;

	/*
	 * Do not call through the folder if our own entry is missing from it, since the peer could
	 * not answer.
	 */
	if (via_name_is_entry(name) &&
	    (shm->listeners[VIA_SHM_FOLDER] < 0 ||
	     fstatat(shm->folder.fd, shm->folder.entry, &(struct stat){ 0 }, 0)))
		return -ENOENT;
	fd = open_socket(SOCK_SEQPACKET);
	if (fd < 0 || !connect(fd, (struct sockaddr *)&address, length))
		return fd;
	error = errno == ENOENT ? -ECONNREFUSED : -errno;
	via_fd_close(fd);
	return error;
}

void via_sockets_wake(const struct via_shm_pair *pair)
{
	struct sockaddr_un address;
	socklen_t length = address_of(pair->shm, &address, pair->name, SOCK_DGRAM);
	int fd = pair->shm->wake_fds[VIA_SHM_ABSTRACT];

	if (sendto(fd, "", 1, 0, (struct sockaddr *)&address, length) >= 0 || errno != EAGAIN)
		return;
	/*
	 * Unread datagrams are charged to the sender's buffer, so peers that do not run can fill
	 * it. Retry with a fresh socket.
	 */
	fd = open_socket(SOCK_DGRAM);
	if (fd >= 0)
		sendto(fd, "", 1, 0, (struct sockaddr *)&address, length);
	via_fd_close(fd);
}
