/* SPDX-License-Identifier: BSD-2-Clause */
/* Arenas, the windows through which they are mapped, and the lock that shows an owner alive. */
#include "shm_ext/arena.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <via/fork.h>
#include <via/list.h>
#include <via/system.h>

#define ARENA_SIZE (UINT64_C(1) << 56)
/*
 * An arena is mapped in windows of this size. Small objects share a window, since the kernel allows
 * a process only 65,530 mappings. Windows are kept small, since a job may have a limit on its
 * address space.
 */
#define WINDOW_SIZE (256 * VIA_KIB)
/*
 * The most windows onto peers' arenas. Peers choose where their objects lie, so they are limited to
 * a quarter of the kernel's 65,530 mappings.
 */
#define PEER_WINDOWS_MAX 16384
/*
 * One part in so many of the arena is reserved for endpoints, which is 256 MiB of 4 GiB. The
 * application's memory regions can fall back to private memory, and endpoints cannot.
 */
#define ENDPOINTS_SHARE 16

struct window {
	struct via_list node;
	char *start;
	uint64_t offset;
	size_t size, users;
};

struct range {
	struct via_list node;
	uint64_t offset, end;
};

struct via_process {
	struct via_list node, windows;
	struct via_list recycled; /* ranges of our own arena */
	uint64_t token, size;
	uint64_t carved, top; /* what lies between was never used */
	size_t users;
	int fd;
	bool ours;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct via_list processes = { &processes, &processes };
static struct via_process *own;
static size_t window_count;
static void (*fork_hook)(void);

static void acquire(void)
{
	pthread_mutex_lock(&lock);
}

static void release(void)
{
	pthread_mutex_unlock(&lock);
}

static void enter_child(void)
{
	if (fork_hook)
		fork_hook();
	via_list_for_each(process, &processes, struct via_process, node) {
		via_fd_close(process->fd);
		via_list_remove(&process->node);
	}
	own = NULL;
	window_count = 0;
}

VIA_AT_FORK(enter_child, &lock)

void via_arena_hold_forks(void (*hook)(void))
{
	acquire();
	fork_hook = hook;
}

void via_arena_allow_forks(void)
{
	release();
}

static struct via_process *add_process(uint64_t token, int fd, uint64_t size)
{
	struct via_process *process = malloc(sizeof(*process));

	if (!process)
		return NULL;
	*process = (struct via_process){
		.token = token, .size = size, .carved = 1, .top = size, .fd = fd
	};
	via_list_init(&process->windows);
	via_list_init(&process->recycled);
	via_list_append(&processes, &process->node);
	return process;
}

/*
 * Creates our arena, and takes the POSIX lock that shows peers that we are alive. The kernel drops
 * that lock when we die, and a forked child does not inherit it.
 */
static int create_own(void)
{
	struct flock held = { .l_type = F_WRLCK, .l_len = 1 };
	uint64_t size = ARENA_SIZE, token;
	struct rlimit limit;
	int fd, error = via_random(&token, sizeof(token));

	if (error)
		return error;
	if (!getrlimit(RLIMIT_FSIZE, &limit))
		size = via_min(size, limit.rlim_cur) & ~(WINDOW_SIZE - 1);
	fd = via_fd_watch(memfd_create("via", MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (fd < 0)
		return fd;
	if (ftruncate(fd, size) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) ||
	    fcntl(fd, F_SETLK, &held))
		error = -errno;
	else if (!(own = add_process(token, fd, size)))
		error = -ENOMEM;
	if (error)
		via_fd_close(fd);
	else
		own->ours = true;
	return error;
}

int via_process_self(struct via_process **process)
{
	int error;

	acquire();
	error = own ? 0 : create_own();
	if (own)
		own->users++;
	*process = own;
	release();
	return error;
}

static int find_or_add(uint64_t token, int fd, struct via_process **found)
{
	struct stat status;
	int seals;

	via_list_for_each(process, &processes, struct via_process, node) {
		if (process->token == token) {
			*found = process;
			return 0;
		}
	}
	if (fd < 0)
		return -EMFILE;
	/* A file that could shrink would turn our loads into SIGBUS. */
	seals = fcntl(fd, F_GET_SEALS);
	if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status))
		return -EPROTO;
	*found = add_process(token, fd, status.st_size & ~(WINDOW_SIZE - 1));
	return *found ? 0 : -ENOMEM;
}

int via_process_meet(uint64_t token, int fd, struct via_process **process)
{
	int error;

	acquire();
	fd = fd < 0 ? fd : via_fd_watch(fd);
	error = find_or_add(token, fd, process);
	if (!error)
		(*process)->users++;
	if (fd >= 0 && (error || (*process)->fd != fd))
		via_fd_close(fd);
	release();
	return error;
}

void via_process_release(struct via_process *process)
{
	acquire();
	if (!--process->users) {
		if (process == own)
			own = NULL;
		via_list_remove(&process->node);
		via_list_for_each(range, &process->recycled, struct range, node)
			free(range);
		via_fd_close(process->fd);
		free(process);
	}
	release();
}

uint64_t via_process_token(const struct via_process *process)
{
	return process->token;
}

int via_process_fd(const struct via_process *process)
{
	return via_fd_verify(process->fd);
}

pid_t via_process_id(const struct via_process *process)
{
	struct flock held = { .l_type = F_WRLCK, .l_len = 1 };

	/* F_OFD_GETLK also reports a lock of our own process, which F_GETLK would not. */
	if (fcntl(process->fd, F_OFD_GETLK, &held)) {
		/* gVisor has only F_GETLK. */
		if (process->ours)
			return getpid();
		if (fcntl(process->fd, F_GETLK, &held))
			return 0;
	}
	/*
	 * No lock means that the owner has ended, unless the program has closed our descriptor and
	 * opened another file under its number.
	 */
	if (held.l_type == F_UNLCK)
		return via_process_fd(process) < 0 ? 0 : -1;
	return held.l_pid > 0 ? held.l_pid : 0;
}

bool via_process_alive(const struct via_process *process)
{
	return via_process_id(process) >= 0;
}

/*
 * The arena is reopened through /proc. The descriptor from the peer refers to an open file
 * description that all its peers share, so a lock on it would outlive us.
 */
int via_process_mark(const struct via_process *process, uint64_t offset)
{
	struct flock mark = { .l_type = F_RDLCK, .l_start = (off_t)offset, .l_len = 1 };
	char path[32];
	int fd, error;

	if (process->ours)
		return -EINVAL;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", via_process_fd(process));
	fd = via_fd_keep(open(path, O_RDONLY | O_CLOEXEC));
	if (fd < 0 || !fcntl(fd, F_OFD_SETLK, &mark))
		return fd;
	error = -errno;
	via_fd_close(fd);
	return error;
}

bool via_arena_is_marked(const struct via_process *self, uint64_t offset)
{
	struct flock mark = { .l_type = F_WRLCK, .l_start = (off_t)offset, .l_len = 1 };

	return fcntl(via_process_fd(self), F_GETLK, &mark) || mark.l_type != F_UNLCK;
}

static struct window *open_window(struct via_process *process, uint64_t offset, size_t size)
{
	struct window *window;

	via_list_for_each(known, &process->windows, struct window, node)
		if (known->offset <= offset && offset + size <= known->offset + known->size)
			return known;
	if (process != own && window_count >= PEER_WINDOWS_MAX)
		return NULL;
	window = malloc(sizeof(*window));
	if (!window)
		return NULL;
	*window = (struct window){ .offset = offset, .size = size };
	window->start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE,
			     via_process_fd(process), offset);
	if (window->start == MAP_FAILED) {
		free(window);
		return NULL;
	}
	/* A core dump would fault in every hole. */
	madvise(window->start, size, MADV_DONTDUMP);
	madvise(window->start, size, MADV_DONTFORK);
	via_list_append(&process->windows, &window->node);
	window_count++;
	return window;
}

void *via_process_map(struct via_process *process, uint64_t offset, size_t size)
{
	uint64_t first = offset & ~(WINDOW_SIZE - 1);
	struct window *window;

	if (!size || offset > process->size || size > process->size - offset)
		return NULL;
	acquire();
	window = open_window(process, first, via_round_up(offset + size, WINDOW_SIZE) - first);
	if (window)
		window->users++;
	release();
	return window ? window->start + (offset - window->offset) : NULL;
}

static struct window *window_with(struct via_process *process, const void *start)
{
	struct via_list *node = process->windows.next;

	for (;; node = node->next) {
		struct window *window = via_container_of(node, struct window, node);

		if ((uintptr_t)start - (uintptr_t)window->start < window->size)
			return window;
	}
}

void via_process_keep(struct via_process *process, void *start)
{
	acquire();
	process->users++;
	window_with(process, start)->users++;
	release();
}

void via_process_unmap(struct via_process *process, void *start)
{
	struct window *window;

	acquire();
	window = window_with(process, start);
	if (!--window->users) {
		via_list_remove(&window->node);
		window_count--;
		munmap(window->start, window->size);
		free(window);
	}
	release();
}

static uint64_t whole_pages(uint64_t size)
{
	return via_round_up(size, sysconf(_SC_PAGESIZE));
}

/*
 * Takes `size` bytes between *from and `end`, in as few windows as can be. Returns 0 if it cannot.
 */
static uint64_t cut(uint64_t *from, uint64_t end, size_t size)
{
	uint64_t offset = whole_pages(*from);

	if (size > end)
		return 0;
	size = whole_pages(size);
	if (offset % WINDOW_SIZE + size > WINDOW_SIZE)
		offset = via_round_up(offset, WINDOW_SIZE);
	if (offset + size > end)
		return 0;
	*from = offset + size;
	return offset;
}

uint64_t via_arena_carve(struct via_process *self, size_t size)
{
	uint64_t offset;

	acquire();
	offset = cut(&self->carved, self->top, size);
	release();
	return offset;
}

/*
 * In a small arena, memory regions are cut from the top and endpoints from the bottom, so that
 * recycled regions are adjacent and can be merged.
 */
static uint64_t cut_from_top(struct via_process *self, size_t size)
{
	uint64_t least = via_max(self->carved, self->size / ENDPOINTS_SHARE), top = self->top;

	size = size > WINDOW_SIZE ? via_round_up(size, WINDOW_SIZE) : whole_pages(size);
	if (size > top % WINDOW_SIZE)
		top -= top % WINDOW_SIZE;
	if (top < least || size > top - least)
		return 0;
	self->top = top - size;
	return self->top;
}

uint64_t via_arena_carve_region(struct via_process *self, size_t size)
{
	uint64_t offset = 0;

	if (self->size == ARENA_SIZE)
		return via_arena_carve(self, size);
	acquire();
	via_list_for_each(range, &self->recycled, struct range, node) {
		offset = cut(&range->offset, range->end, size);
		if (range->offset == range->end) {
			via_list_remove(&range->node);
			free(range);
		}
		if (offset)
			break;
	}
	/* A range whose pages cannot be dropped would not read as zeroes. */
	if (!offset || !via_arena_punch(self, offset, size))
		offset = cut_from_top(self, size);
	release();
	return offset;
}

void via_arena_recycle(struct via_process *self, uint64_t offset, size_t size)
{
	struct range *range = self->size < ARENA_SIZE ? malloc(sizeof(*range)) : NULL;

	if (!range)
		return;
	*range = (struct range){ .offset = offset, .end = offset + whole_pages(size) };
	acquire();
	via_list_for_each(other, &self->recycled, struct range, node) {
		if (other->end == range->offset || other->offset == range->end) {
			range->offset = via_min(range->offset, other->offset);
			range->end = via_max(range->end, other->end);
			via_list_remove(&other->node);
			free(other);
		}
	}
	via_list_append(&self->recycled, &range->node);
	release();
}

bool via_arena_punch(struct via_process *process, uint64_t offset, size_t size)
{
	return !fallocate(via_process_fd(process), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
			  offset, whole_pages(size));
}
