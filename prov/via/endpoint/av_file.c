/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Named address vectors. Each process keeps its own copy, and a memfd holds the common one. A
 * holder hands it to any process of its user that asks, along with the listening socket, so that
 * the name lasts for as long as anyone holds the vector.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <via/fork.h>

#include "core/helper.h"
#include "endpoint/av.h"

enum { FORMAT_VERSION = 2, ENTRIES_MAX = 1 << 20, OPEN_ATTEMPTS = 100 };

struct shared {
	uint64_t version;
	_Atomic uint64_t changes, count;
	uint64_t map[ENTRIES_MAX]; /* fi_av_attr's map_addr: the fi_addr_t of each entry */
	struct via_av_entry entries[ENTRIES_MAX];
};

struct via_av_file {
	struct via_service service;
	struct shared *shared;
	_Atomic uint64_t changes_seen;
	int fd;
};

/*
 * Serialises this process's use of the files' POSIX locks. Such a lock belongs to the whole
 * process, and is lost when any descriptor of the file is closed.
 */
static pthread_mutex_t lock_holder = PTHREAD_MUTEX_INITIALIZER;

static void enter_child(void)
{
	pthread_mutex_init(&lock_holder, NULL);
}

VIA_AT_FORK(enter_child, NULL)

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int[2]))];
};

static void hand_out(struct via_service *service, int connection)
{
	struct via_av_file *file = via_container_of(service, struct via_av_file, service);
	union control control = { .header = { CMSG_LEN(sizeof(int[2])), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr message = { .msg_iov = &(struct iovec){ "", 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };

	memcpy(control.bytes + CMSG_LEN(0), (int[]){ file->fd, service->fd }, sizeof(int[2]));
	sendmsg(connection, &message, MSG_NOSIGNAL);
}

/* -ECONNREFUSED: nobody holds the name. -ECONNRESET: a holder left while we asked. */
static int ask_for(struct via_av_file *file, const char *name)
{
	union control control;
	char byte;
	struct msghdr message = { .msg_iov = &(struct iovec){ &byte, 1 },
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_LEN(sizeof(int[2])) };
	int connection = via_service_call(name), fds[2] = { -1, -1 }, error = 0;
	ssize_t size;

	if (connection < 0)
		return connection;
	/* With a time limit on the socket, even SA_RESTART does not resume the call. */
	size = TEMP_FAILURE_RETRY(recvmsg(connection, &message, MSG_CMSG_CLOEXEC));
	if (size <= 0)
		error = !size || errno == ECONNRESET ? -ECONNRESET : -EIO;
	via_fd_close(connection);
	if (error)
		return error;
	if (message.msg_controllen >= CMSG_LEN(sizeof(int)))
		memcpy(fds, control.bytes + CMSG_LEN(0), control.header.cmsg_len - CMSG_LEN(0));
	if (fds[0] >= 0)
		file->fd = via_fd_keep(fds[0]);
	if (fds[1] < 0)
		return message.msg_flags & MSG_CTRUNC ? -EMFILE : -EPROTO;
	via_service_adopt(&file->service, via_fd_keep(fds[1]));
	return 0;
}

static int create(struct via_av_file *file, const char *name)
{
	uint64_t version = FORMAT_VERSION;
	int error;

	file->fd = via_fd_keep(memfd_create("via-av", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (file->fd < 0)
		return file->fd;
	if (ftruncate(file->fd, sizeof(struct shared)) ||
	    fcntl(file->fd, F_ADD_SEALS, F_SEAL_SHRINK) ||
	    pwrite(file->fd, &version, sizeof(version), 0) < 0)
		error = -errno;
	else
		error = via_service_open(&file->service, name);
	if (error) {
		via_fd_close(file->fd);
		file->fd = -1;
	}
	return error;
}

static int obtain(struct via_av_file *file, const char *name, bool must_exist)
{
	int error = -EADDRINUSE;
	struct stat status;

	for (unsigned i = 0; i < OPEN_ATTEMPTS && (error == -EADDRINUSE || error == -ECONNRESET);
	     i++) {
		error = ask_for(file, name);
		if (error == -ECONNREFUSED)
			error = must_exist ? -ENOENT : create(file, name);
	}
	if (error)
		return error;
	if (fstat(file->fd, &status) || status.st_size != sizeof(struct shared))
		return -EPROTO;
	file->shared =
		mmap(NULL, sizeof(struct shared), PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);
	if (file->shared == MAP_FAILED)
		return -ENOMEM;
	return file->shared->version == FORMAT_VERSION ? 0 : -EPROTO;
}

int via_av_file_open(struct via_av *av, const char *name, size_t count, bool must_exist, void **map)
{
	char full_name[100];
	int error;

	if (count > ENTRIES_MAX || snprintf(full_name, sizeof(full_name), "via/av/%u/%s", geteuid(),
					    name) >= (int)sizeof(full_name))
		return -EINVAL;
	error = via_helper_hold(av->domain->settings.helper_cpu, true);
	if (error)
		return error;
	av->file = malloc(sizeof(*av->file));
	if (!av->file) {
		via_helper_release();
		return -ENOMEM;
	}
	*av->file = (struct via_av_file){ .service = { .fd = -1, .serve = hand_out },
					  .shared = MAP_FAILED,
					  .fd = -1 };
	error = obtain(av->file, full_name, must_exist);
	if (!error)
		*map = av->file->shared->map;
	return error;
}

void via_av_file_close(struct via_av *av)
{
	struct via_av_file *file = av->file;

	via_service_close(&file->service);
	if (file->shared != MAP_FAILED)
		munmap(file->shared, sizeof(*file->shared));
	pthread_mutex_lock(&lock_holder);
	via_fd_close(file->fd);
	pthread_mutex_unlock(&lock_holder);
	free(file);
	via_helper_release();
}

bool via_av_file_changed(const struct via_av *av)
{
	return av->file && av->file->shared->changes != av->file->changes_seen;
}

static void set_lock(const struct via_av_file *file, short type)
{
	struct flock lock = { .l_type = type, .l_len = 1 };

	while (fcntl(file->fd, F_SETLKW, &lock) && errno == EINTR)
		continue;
}

void via_av_file_lock(struct via_av *av)
{
	struct shared *shared = av->file->shared;

	pthread_mutex_lock(&lock_holder);
	set_lock(av->file, F_WRLCK);
	if (!via_av_file_changed(av))
		return;
	for (size_t i = 0, count = via_min(shared->count, ENTRIES_MAX); i < count; i++) {
		struct via_av_entry theirs = shared->entries[i], ours = { .users = theirs.users };

		if (via_address_import(&ours.address, &theirs.address, sizeof(theirs.address)))
			ours.users = 0;
		if (via_av_place(av, i, &ours))
			return;
	}
	av->file->changes_seen = shared->changes;
}

void via_av_file_unlock(struct via_av *av)
{
	set_lock(av->file, F_UNLCK);
	pthread_mutex_unlock(&lock_holder);
}

int via_av_file_store(struct via_av *av, uint64_t index)
{
	struct shared *shared = av->file->shared;

	if (index >= ENTRIES_MAX)
		return -ENOSPC;
	shared->entries[index] = av->entries[index];
	shared->map[index] = av->entries[index].users ? index : VIA_NO_SOURCE;
	shared->count = via_max(shared->count, index + 1);
	av->file->changes_seen = ++shared->changes;
	return 0;
}
