/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that peers can map: allocated in the arena, or adopted into it. */
#include "shm_ext/mappable.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <via/log.h>
#include <via/system.h>

#include "shm_ext/arena.h"

/*
 * The smallest region that is adopted. A smaller one is not worth a mapping in each peer, and may
 * belong to malloc, which would go on using its pages.
 */
#define ADOPT_MIN (2 * VIA_MIB)
#define PRESENT_OR_SWAPPED (UINT64_C(3) << 62)

struct via_mappable {
	struct via_list node;
	struct via_process *self; /* NULL: private memory */
	char *start;
	size_t size;
	uint64_t offset;
	bool adopted, vacated;
};

struct mapping {
	uintptr_t start, end;
	uint64_t offset, inode;
	char rights[5];
	bool named;
};

/* Changes together with the mappings, while forks are held, so that a child finds them all. */
static struct via_list mappables = { &mappables, &mappables };

/* Whether one entry of /proc/self/maps covers the whole range. */
static bool find_mapping(const char *start, size_t size, struct mapping *mapping)
{
	FILE *maps = via_fopen("/proc/self/maps");
	size_t capacity = 0;
	char *line = NULL, *at;
	bool found = false;

	while (maps && !found && getline(&line, &capacity, maps) > 0) {
		mapping->start = strtoull(line, &at, 16);
		mapping->end = strtoull(at + 1, &at, 16);
		snprintf(mapping->rights, sizeof(mapping->rights), "%.4s", at + 1);
		mapping->offset = strtoull(at + 5, &at, 16);
		at += 1 + strcspn(at + 1, " ");
		mapping->inode = strtoull(at, &at, 10);
		at += strspn(at, " \n");
		mapping->named = *at && strncmp(at, "[anon:", 6) != 0;
		found = mapping->start <= (uintptr_t)start && (uintptr_t)start < mapping->end &&
			size <= mapping->end - (uintptr_t)start;
	}
	free(line);
	if (maps)
		fclose(maps);
	return found;
}

/* The application may have unmapped an adopted range, and put something else there. */
static bool still_mapped(const struct via_mappable *mappable)
{
	struct mapping mapping;
	struct stat status;

	return find_mapping(mappable->start, mappable->size, &mapping) &&
	       !fstat(via_process_fd(mappable->self), &status) && mapping.inode == status.st_ino &&
	       mapping.offset + ((uintptr_t)mappable->start - mapping.start) == mappable->offset;
}

static int map_fixed(const struct via_mappable *mappable, int sharing)
{
	return mmap(mappable->start, mappable->size, PROT_READ | PROT_WRITE,
		    sharing | MAP_FIXED | MAP_NORESERVE, via_process_fd(mappable->self),
		    mappable->offset) == MAP_FAILED
		       ? -errno
		       : 0;
}

static void make_private_in_child(void)
{
	via_list_for_each(mappable, &mappables, struct via_mappable, node)
		if (!mappable->adopted || still_mapped(mappable))
			map_fixed(mappable, MAP_PRIVATE);
	via_list_init(&mappables);
}

/* Puts a part of the arena in place of the range. */
static int cover(struct via_mappable *mappable)
{
	struct via_process *self;
	int error = via_process_self(&self);

	if (error)
		return error;
	mappable->self = self;
	mappable->offset = via_arena_carve_region(self, mappable->size);
	via_arena_hold_forks(make_private_in_child);
	error = mappable->offset ? map_fixed(mappable, MAP_SHARED) : -EFBIG;
	if (!error)
		via_list_append(&mappables, &mappable->node);
	via_arena_allow_forks();
	if (error) {
		via_process_release(self);
		mappable->self = NULL;
		mappable->offset = 0;
	}
	return error;
}

static int cover_privately(const struct via_mappable *mappable, int cause)
{
	via_info("peers cannot map the %zu bytes at %p: %s", mappable->size, mappable->start,
		 cause == -EFBIG ? "RLIMIT_FSIZE leaves no room" : strerror(-cause));
	return mmap(mappable->start, mappable->size, PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED
		       ? -errno
		       : 0;
}

static int create(void *start, size_t size, bool adopted, struct via_mappable **made)
{
	struct via_mappable *mappable = malloc(sizeof(*mappable));
	int error;

	if (!mappable)
		return -ENOMEM;
	*mappable = (struct via_mappable){ .start = start, .size = size, .adopted = adopted };
	error = cover(mappable);
	if (error && !adopted)
		error = cover_privately(mappable, error);
	if (error)
		free(mappable);
	else
		*made = mappable;
	return error;
}

int via_mappable_allocate(size_t size, struct via_mappable **mappable)
{
	void *start;
	int error;

	if (!size || size > SIZE_MAX / 2)
		return -EINVAL;
	size = via_round_up(size, sysconf(_SC_PAGESIZE));
	start = via_map_aligned(size, PROT_NONE);
	if (!start)
		return -errno;
	error = create(start, size, false, mappable);
	if (error)
		munmap(start, size);
	return error;
}

static bool untouched(const char *start, size_t size, size_t page)
{
	int fd = via_fd_lift(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
	uint64_t entries[128], first = (uintptr_t)start / page, seen = 0;
	size_t left = size / page;

	while (fd >= 0 && left && !(seen & PRESENT_OR_SWAPPED)) {
		size_t count = via_min(left, via_count_of(entries));

		if (pread(fd, entries, count * 8, first * 8) != (ssize_t)count * 8)
			break;
		for (size_t i = 0; i < count; i++)
			seen |= entries[i];
		first += count;
		left -= count;
	}
	if (fd >= 0)
		close(fd);
	return !left && !(seen & PRESENT_OR_SWAPPED);
}

int via_mappable_adopt(void *start, size_t size, struct via_mappable **mappable)
{
	size_t page = sysconf(_SC_PAGESIZE);
	const char *fault = NULL;
	struct mapping mapping;

	if (size < ADOPT_MIN)
		fault = "it is smaller than 2 MiB";
	else if ((uintptr_t)start % page || size % page)
		fault = "it is not page-aligned";
	else if (!find_mapping(start, size, &mapping) || mapping.named || mapping.inode ||
		 strcmp(mapping.rights, "rw-p") != 0)
		fault = "it is not one private, anonymous, writable mapping";
	else if (!untouched(start, size, page))
		fault = "some of its pages are in use";
	if (!fault)
		return create(start, size, true, mappable);
	via_info("the region at %p is not adopted: %s", start, fault);
	return -EINVAL;
}

/* Copies only the pages that exist. Returns false if the range has to stay on the arena. */
static bool restore(const struct via_mappable *mappable)
{
	int fd = via_process_fd(mappable->self);
	off_t base = mappable->offset, end = base + mappable->size, data, hole;
	char *copy = mmap(NULL, mappable->size, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (copy == MAP_FAILED)
		return false;
	for (off_t at = base; at < end; at = hole) {
		data = lseek(fd, at, SEEK_DATA);
		if (data < 0)
			data = errno == ENXIO ? end : at;
		if (data >= end)
			break;
		hole = lseek(fd, data, SEEK_HOLE);
		if (hole <= data || hole > end)
			hole = end;
		memcpy(copy + (data - base), mappable->start + (data - base), hole - data);
	}
	if (mremap(copy, mappable->size, mappable->size, MREMAP_MAYMOVE | MREMAP_FIXED,
		   mappable->start) != MAP_FAILED)
		return true;
	munmap(copy, mappable->size);
	return false;
}

static void uncover(struct via_mappable *mappable)
{
	bool unmapped;

	via_arena_hold_forks(make_private_in_child);
	via_list_remove(&mappable->node);
	if (mappable->adopted)
		unmapped = !still_mapped(mappable) || restore(mappable);
	else
		unmapped = !munmap(mappable->start, mappable->size);
	via_arena_allow_forks();
	if (unmapped)
		via_arena_punch(mappable->self, mappable->offset, mappable->size);
	if (unmapped && mappable->vacated)
		via_arena_recycle(mappable->self, mappable->offset, mappable->size);
	via_process_release(mappable->self);
}

void via_mappable_release(struct via_mappable *mappable)
{
	if (mappable->self)
		uncover(mappable);
	else
		munmap(mappable->start, mappable->size);
	free(mappable);
}

void via_mappable_vacated(struct via_mappable *mappable)
{
	mappable->vacated = true;
}

void *via_mappable_start(const struct via_mappable *mappable)
{
	return mappable->start;
}

uint64_t via_mappable_offset(const struct via_mappable *mappable)
{
	return mappable->offset;
}

void *via_mappable_attach(struct via_shm_pair *pair, uint64_t offset, size_t size)
{
	return via_process_map(pair->process, offset, size);
}

void via_mappable_detach(struct via_shm_pair *pair, void *start)
{
	via_process_unmap(pair->process, start);
}

void via_view_open(struct via_view *view, struct via_shm_pair *pair, void *start)
{
	*view = (struct via_view){ start, pair->process };
	via_process_keep(pair->process, start);
}

void via_view_close(struct via_view *view)
{
	if (!view->start)
		return;
	via_process_unmap(view->process, view->start);
	via_process_release(view->process);
	view->start = NULL;
}

uint64_t via_view_create(struct via_view *view, size_t size)
{
	uint64_t offset;

	if (via_process_self(&view->process))
		return 0;
	offset = via_arena_carve_region(view->process, size);
	view->start = offset ? via_process_map(view->process, offset, size) : NULL;
	if (!view->start) {
		via_process_release(view->process);
		return 0;
	}
	via_view_hold(view);
	return offset;
}

void via_view_hold(const struct via_view *view)
{
	atomic_fetch_add((_Atomic uint64_t *)view->start, 1);
}

void via_view_release(struct via_view *view, uint64_t offset, size_t size)
{
	if (view->start && atomic_fetch_sub((_Atomic uint64_t *)view->start, 1) == 1)
		via_arena_punch(view->process, offset, size);
	via_view_close(view);
}

int via_view_lock(const struct via_view *view, uint64_t offset)
{
	return via_process_mark(view->process, offset);
}

bool via_mappable_is_locked(const struct via_mappable *mappable)
{
	return mappable->self && via_arena_is_marked(mappable->self, mappable->offset);
}
