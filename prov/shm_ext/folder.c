/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An entry is named via-BOOT-ENDPOINT-HOME-RANDOM. No name is used twice, and a socket gets its
 * name only once it is bound, so one that refuses a connection is stale for good, and anyone may
 * remove it without a lock. Another host's sockets refuse too, which is why the boot is named.
 */
#include "shm_ext/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <via/address.h>
#include <via/fork.h>
#include <via/system.h>

#define PREFIX "via-"
#define PART "%016" PRIx64 "-"
#define UNFINISHED_SUFFIX ".new"

enum {
	PART_LENGTH = 17,
	BOOT_END = sizeof(PREFIX) - 1 + PART_LENGTH,
	ENDPOINT_END = BOOT_END + PART_LENGTH,
	HOME_END = ENDPOINT_END + PART_LENGTH,
	ENTRY_LENGTH = HOME_END + 16,
	XFS_MAGIC = 0x58465342,
};

/*
 * Guards `folders`. At exit it is taken only with trylock, since exit may have interrupted its
 * holder.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct via_list folders = { &folders, &folders };

static void acquire(void)
{
	pthread_mutex_lock(&lock);
}

static void release(void)
{
	pthread_mutex_unlock(&lock);
}

/* A forked child forgets the entries, so that its exit does not remove the parent's sockets. */
static void enter_child(void)
{
	via_list_init(&folders);
}

VIA_AT_FORK(enter_child, &lock)

static void name_entry(char name[VIA_SHM_NAME_MAX], struct via_folder_key key, uint64_t random)
{
	snprintf(name, VIA_SHM_NAME_MAX, PREFIX PART PART PART "%016" PRIx64, via_boot_hash(),
		 key.endpoint, key.home, random);
}

static const char *with_suffix(char text[VIA_SHM_NAME_MAX], const char *name, const char *suffix)
{
	snprintf(text, VIA_SHM_NAME_MAX, "%.*s%s", ENTRY_LENGTH, name, suffix);
	return text;
}

static bool begins_as_entry(const char *name)
{
	return !strncmp(name, PREFIX, strlen(PREFIX)) &&
	       strspn(name + strlen(PREFIX), "0123456789abcdef-") == ENTRY_LENGTH - strlen(PREFIX);
}

bool via_name_is_entry(const char *name)
{
	return begins_as_entry(name) && !name[ENTRY_LENGTH];
}

/*
 * The path goes through /proc/self/fd, since the folder's own path might not fit the 107 characters
 * of a socket address.
 */
socklen_t via_folder_address(const struct via_folder *folder, struct sockaddr_un *address,
			     const char *name, const char *suffix)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	snprintf(address->sun_path, sizeof(address->sun_path), "/proc/self/fd/%d/%.*s%s",
		 folder->fd, ENTRY_LENGTH, name, suffix);
	return sizeof(*address);
}

/*
 * Connects a datagram socket, which the other side does not notice. A living listener gives
 * -EPROTOTYPE, and a file that no socket of this kernel is bound to gives -ECONNREFUSED.
 */
static int try_file(const struct via_folder *folder, const char *file)
{
	struct sockaddr_un address;
	socklen_t length = via_folder_address(folder, &address, file, file + ENTRY_LENGTH);
	int fd = via_fd_keep(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)), error;

	if (fd < 0)
		return fd;
	error = connect(fd, (struct sockaddr *)&address, length) ? -errno : 0;
	via_fd_close(fd);
	return error;
}

static DIR *open_listing(const struct via_folder *folder)
{
	int fd = via_fd_lift(
		openat(via_fd_verify(folder->fd), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);

	if (fd >= 0 && !listing)
		close(fd);
	return listing;
}

/* On a disk of this host, what is older than our boot was left by an earlier one. */
static bool predates_our_boot(const struct via_folder *folder, const struct stat *status)
{
	uint64_t boot_ns = via_clock_ns(CLOCK_REALTIME) - via_clock_ns(CLOCK_BOOTTIME);
	struct statfs system;

	if (status->st_mtime >= (time_t)(boot_ns / VIA_SECOND) || fstatfs(folder->fd, &system))
		return false;
	switch ((uint32_t)system.f_type) {
	case BTRFS_SUPER_MAGIC:
	case EXT4_SUPER_MAGIC:
	case OVERLAYFS_SUPER_MAGIC:
	case TMPFS_MAGIC:
	case XFS_MAGIC:
		return true;
	default:
		return false;
	}
}

static bool is_stale(const struct via_folder *folder, const char *file)
{
	struct stat status;

	return begins_as_entry(file) && !fstatat(folder->fd, file, &status, AT_SYMLINK_NOFOLLOW) &&
	       S_ISSOCK(status.st_mode) &&
	       (!strncmp(file, folder->entry, BOOT_END) || predates_our_boot(folder, &status)) &&
	       try_file(folder, file) == -ECONNREFUSED;
}

static void clear_stale(const struct via_folder *folder)
{
	DIR *listing = open_listing(folder);

	if (!listing)
		return;
	for (const struct dirent *file; (file = readdir(listing));)
		if (is_stale(folder, file->d_name))
			unlinkat(folder->fd, file->d_name, 0);
	closedir(listing);
}

int via_folder_open(struct via_folder *folder, const char *path, struct via_folder_key key)
{
	uint64_t random;
	int error = via_boot_hash() ? via_random(&random, sizeof(random)) : -ENOSYS;
	int fd = error ? error : via_fd_keep(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));

	folder->fd = -1;
	if (fd < 0)
		return fd;
	folder->fd = fd;
	name_entry(folder->entry, key, random);
	clear_stale(folder);
	acquire();
	via_list_append(&folders, &folder->node);
	release();
	return 0;
}

static void remove_entry(const struct via_folder *folder)
{
	char name[VIA_SHM_NAME_MAX];

	unlinkat(folder->fd, folder->entry, 0);
	unlinkat(folder->fd, with_suffix(name, folder->entry, VIA_SHM_WAKE_SUFFIX), 0);
}

void via_folder_close(struct via_folder *folder)
{
	if (folder->fd < 0)
		return;
	acquire();
	via_list_remove(&folder->node);
	release();
	remove_entry(folder);
	clear_stale(folder);
	via_fd_close(folder->fd);
	folder->fd = -1;
}

/*
 * This is a destructor so that it runs after the exit handlers, which need the entries to deliver
 * what was sent.
 */
__attribute__((destructor)) static void remove_all_entries(void)
{
	if (pthread_mutex_trylock(&lock))
		return;
	via_list_for_each(folder, &folders, struct via_folder, node)
		remove_entry(folder);
	release();
}

int via_folder_bind(const struct via_folder *folder, int fd, const char *suffix)
{
	char unfinished[VIA_SHM_NAME_MAX], name[VIA_SHM_NAME_MAX];
	struct sockaddr_un address;
	socklen_t length = via_folder_address(folder, &address, folder->entry, UNFINISHED_SUFFIX);
	int error;

	if (bind(fd, (struct sockaddr *)&address, length))
		return -errno;
	if (!renameat(folder->fd, with_suffix(unfinished, folder->entry, UNFINISHED_SUFFIX),
		      folder->fd, with_suffix(name, folder->entry, suffix)))
		return 0;
	/*
	 * bind creates the file a moment before it takes connections, so another process may have
	 * removed it as stale. The caller then retries.
	 */
	error = errno == ENOENT ? -EAGAIN : -errno;
	unlinkat(folder->fd, unfinished, 0);
	return error;
}

int via_folder_find(const struct via_folder *folder, struct via_folder_key key,
		    char name[VIA_SHM_NAME_MAX])
{
	char wanted[VIA_SHM_NAME_MAX];
	unsigned found = 0;
	DIR *listing;

	if (folder->fd < 0)
		return -ECONNREFUSED;
	listing = open_listing(folder);
	if (!listing)
		return -errno;
	name_entry(wanted, key, 0);
	for (const struct dirent *file; (file = readdir(listing));) {
		/* A listing that is changed meanwhile may show a file twice. */
		if (strncmp(file->d_name, wanted, key.home ? HOME_END : ENDPOINT_END) != 0 ||
		    !via_name_is_entry(file->d_name) || (found && !strcmp(name, file->d_name)) ||
		    try_file(folder, file->d_name) != -EPROTOTYPE)
			continue;
		with_suffix(name, file->d_name, "");
		found++;
	}
	closedir(listing);
	return found == 1 ? 0 : found ? -ENOTUNIQ : -ECONNREFUSED;
}
