/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps via's descriptors apart from the program's. A table records which file each of our
 * descriptors referred to when we opened it, so that we can detect one that the program has closed,
 * and perhaps reused. It takes no lock, since a forked child and an exiting process use it too.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <via/descriptor.h>
#include <via/fork.h>

/* The kernel's default ceiling for RLIMIT_NOFILE. Untouched entries cost no memory. */
enum { DESCRIPTORS_MAX = 1 << 20 };

/*
 * An entry is 0 if the number is not ours. Its upper half is a hash of the file's identity. The
 * lower half has these flags and a serial number, by which an audit sees that we reused the number.
 */
enum { CLOSED_IN_CHILD = 1, LOST = 2, SERIAL_STEP = 4 };

static _Atomic uint64_t entries[DESCRIPTORS_MAX];
static atomic_int entries_used;
static atomic_uint serial;
static atomic_int losses;

static uint64_t entry_of(int fd)
{
	return fd >= 0 && fd < DESCRIPTORS_MAX ? entries[fd] : 0;
}

/*
 * An audit looks at descriptors that other threads open and close, by design with no lock.
 * ThreadSanitizer would report that if it saw the C library's fstat. On 64-bit systems the kernel
 * fills the same structure.
 */
static long describe(int fd, struct stat *status)
{
#if defined(SYS_fstat) && defined(__LP64__)
	return syscall(SYS_fstat, fd, status);
#else
	return fstat(fd, status);
#endif
}

/*
 * A hash of the descriptor's device and inode, or 0 if it is closed. All eventfds, timerfds and
 * epoll sets give the same hash, since they share an inode.
 */
static uint32_t identify(int fd)
{
	struct stat status = { 0 };

	if (describe(fd, &status) && errno == EBADF)
		return 0;
	return (uint32_t)via_hash(via_hash(status.st_dev) + status.st_ino) | 1;
}

static bool is_intact(int fd, uint64_t entry)
{
	return !(entry & LOST) && identify(fd) == entry >> 32;
}

static void note_loss(int fd, uint64_t entry)
{
	if (!(entry & LOST) && atomic_compare_exchange_strong(&entries[fd], &entry, entry | LOST))
		losses++;
}

int via_fd_lift(int fd)
{
	/*
	 * Move the descriptor up if it has the number of a standard stream, or a number that is
	 * already in our table. In the second case the program has closed one of our descriptors,
	 * and the part of via that owns it may still use that number.
	 */
	for (uint64_t entry; (entry = entry_of(fd)) || (fd >= 0 && fd <= STDERR_FILENO);) {
		int higher = fcntl(fd, F_DUPFD_CLOEXEC, via_max(fd, STDERR_FILENO) + 1);

		if (entry)
			note_loss(fd, entry);
		close(fd);
		if (higher < 0)
			errno = EMFILE;
		fd = higher;
	}
	return fd;
}

FILE *via_fopen(const char *path)
{
	int fd = via_fd_lift(open(path, O_RDONLY | O_CLOEXEC));
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");

	if (fd >= 0 && !file)
		close(fd);
	return file;
}

size_t via_fd_limit(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return via_min(limit.rlim_cur, INT_MAX);
}

static void enter_child(void)
{
	for (int fd = 0; fd < entries_used; fd++)
		if (entries[fd] & CLOSED_IN_CHILD)
			via_fd_close(fd);
}

VIA_AT_FORK(enter_child, NULL)

static int enter(int fd, unsigned flags)
{
	int used = entries_used;

	fd = via_fd_lift(fd);
	if (fd < 0)
		return -errno;
	if (fd >= DESCRIPTORS_MAX)
		return fd;
	while (used <= fd && !atomic_compare_exchange_weak(&entries_used, &used, fd + 1))
		continue;
	entries[fd] = (uint64_t)identify(fd) << 32 | atomic_fetch_add(&serial, SERIAL_STEP) | flags;
	return fd;
}

int via_fd_keep(int fd)
{
	return enter(fd, CLOSED_IN_CHILD);
}

int via_fd_watch(int fd)
{
	return enter(fd, 0);
}

void via_fd_close(int fd)
{
	uint64_t entry = entry_of(fd) ? atomic_exchange(&entries[fd], 0) : 0;

	if (entry & LOST)
		losses--;
	if (fd >= 0 && (!entry || is_intact(fd, entry)))
		close(fd);
}

int via_fd_verify(int fd)
{
	uint64_t entry = entry_of(fd);

	if (!entry || is_intact(fd, entry))
		return fd;
	note_loss(fd, entry);
	return -1;
}

void via_fd_audit(void)
{
	for (int fd = 0; fd < entries_used; fd++)
		via_fd_verify(fd);
}

int via_fd_unless_lost(int fd)
{
	return entry_of(fd) & LOST ? -1 : fd;
}

unsigned via_fd_losses(void)
{
	int count = losses;

	/*
	 * The count can be negative for a moment: a close may subtract a loss just before the
	 * thread that found the loss adds it.
	 */
	return count < 0 ? 0 : count;
}
