// SPDX-License-Identifier: BSD-2-Clause
/*
 * Memory shared between processes. An importer opens the exporter's file through /proc. Locks on
 * single bytes of that file say who uses an allocation, since they vanish with their holder: each
 * allocation has a byte for every process id, and its exporter holds the byte for 0.
 */
#include "state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define PROCESS_IDS (1 << 22)
#define EXITING 4 /* the kernel's PF_EXITING */

struct export
{
	uint64_t id, inode, offset, size;
	int32_t process, file, card;
};

_Static_assert(sizeof(struct export) <= sizeof(struct via_cuda_handle), "a handle holds an export");

static struct flock lock_bytes(int file, int command, short type, uint64_t id, pid_t first,
			       pid_t end)
{
	struct flock lock = { .l_type = type,
			      .l_start = id * PROCESS_IDS + first,
			      .l_len = end - first };

	if (fcntl(file, command, &lock))
		call_abort("fcntl: %s", strerror(errno));
	return lock;
}

static void mark(int file, uint64_t id, pid_t process, short type)
{
	lock_bytes(file, F_OFD_SETLK, type, id, process, process + 1);
}

/* Returns a process from `first` up to `end` that has marked the allocation, or -1. */
static pid_t find_mark(int file, uint64_t id, pid_t first, pid_t end)
{
	struct flock lock;

	if (first == end)
		return -1;
	lock = lock_bytes(file, F_OFD_GETLK, F_WRLCK, id, first, end);
	return lock.l_type == F_UNLCK ? -1 : lock.l_start % PROCESS_IDS;
}

/* Its peers may learn of a process's death before the kernel has taken its locks. */
static bool is_alive(pid_t process)
{
	char text[512], *field = NULL;
	FILE *file;

	snprintf(text, sizeof(text), "/proc/%d/stat", process);
	file = fopen(text, "re");
	if (!file)
		return false;
	if (fgets(text, sizeof(text), file))
		field = strrchr(text, ')');
	fclose(file);
	/* The flags are the seventh field after the name. */
	for (int i = 0; field && i < 7; i++)
		field = strchr(field + 1, ' ');
	return field && !(strtoul(field, NULL, 10) & EXITING);
}

static void forbid_importers(const struct region *region, pid_t first, pid_t end)
{
	pid_t process = find_mark(emulator.file, region->id, first, end);

	if (process < 0)
		return;
	if (is_alive(process))
		call_abort("process %d still has the memory at %#llx open", process, region->start);
	forbid_importers(region, first, process);
	forbid_importers(region, process + 1, end);
}

void share_withdraw(const struct region *region)
{
	mark(emulator.file, region->id, 0, F_UNLCK);
	forbid_importers(region, 1, PROCESS_IDS);
}

static uint64_t inode_of(int file)
{
	struct stat status;

	return fstat(file, &status) ? 0 : status.st_ino;
}

int cuIpcGetMemHandle(struct via_cuda_handle *handle, via_cuda_address address)
{
	const struct region *region;
	struct export export;

	ENTER(cuIpcGetMemHandle, NEEDS_CONTEXT);
	region = region_find(address);
	if (!region || region->kind != REGION_DEVICE)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	mark(emulator.file, region->id, 0, F_RDLCK);
	/* Applications compare handles, padding and all. */
	memset(&export, 0, sizeof(export));
	export.id = region->id;
	export.inode = inode_of(emulator.file);
	export.offset = region_offset(region);
	export.size = region->size;
	export.process = getpid();
	export.file = emulator.file;
	export.card = emulator.first_card + region->device;
	memset(handle, 0, sizeof(*handle));
	memcpy(handle, &export, sizeof(export));
	return 0;
}

/* The mapping keeps the file open, and so this process's mark on it. */
static int import(via_cuda_address *address, const struct export *export, int file)
{
	struct context *context = context_current();
	int device = export->card - emulator.first_card;
	struct region *region;

	mark(file, export->id, getpid(), F_RDLCK);
	if (find_mark(file, export->id, 0, 1) < 0)
		return VIA_CUDA_ERROR_INVALID_HANDLE;
	for (region = emulator.regions; region; region = region->next) {
		if (region->exporter != export->inode || region->device != device ||
		    region->context->device != context->device)
			continue;
		if (region->context != context)
			return VIA_CUDA_ERROR_INVALID_HANDLE;
		if (region->exported_id == export->id)
			break;
	}
	if (!region) {
		region = region_create(REGION_IMPORTED, 0, export->size, device);
		if (!region)
			return VIA_CUDA_ERROR_OUT_OF_MEMORY;
		region->context = context;
		region->exporter = export->inode;
		region->exported_id = export->id;
		region_back(region, file, export->offset);
	}
	region->opens++;
	*address = region->start;
	return 0;
}

int cuIpcOpenMemHandle(via_cuda_address *address, struct via_cuda_handle handle, unsigned flags)
{
	struct export export;
	struct stat status;
	char path[64];
	int device, file, error;

	ENTER(cuIpcOpenMemHandle, NEEDS_CONTEXT | NEEDS_NO_CAPTURE);
	memcpy(&export, &handle, sizeof(export));
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", export.process, export.file);
	if (flags != VIA_CUDA_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	if (stat(path, &status) || !S_ISREG(status.st_mode) || status.st_ino != export.inode)
		return VIA_CUDA_ERROR_INVALID_HANDLE;
	if (export.process == getpid())
		return VIA_CUDA_ERROR_INVALID_CONTEXT;
	device = export.card - emulator.first_card;
	if (!device_exists(device))
		return VIA_CUDA_ERROR_INVALID_DEVICE;
	if (device != context_current()->device && !emulator.peer_access)
		return VIA_CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
	file = open(path, O_RDWR | O_CLOEXEC);
	if (file < 0)
		return VIA_CUDA_ERROR_INVALID_HANDLE;
	error = import(address, &export, file);
	close(file);
	return error;
}

int cuIpcCloseMemHandle(via_cuda_address address)
{
	struct region *region;

	ENTER(cuIpcCloseMemHandle, NEEDS_CONTEXT | NEEDS_NO_KERNEL | NEEDS_NO_CAPTURE);
	region = region_at(address, REGION_IMPORTED);
	if (!region)
		return VIA_CUDA_ERROR_INVALID_VALUE;
	if (!--region->opens)
		memory_free(region);
	return 0;
}

/* The devices have no dma-buf, as their attributes say. fabtests look for the symbol all the same.
 */
int cuMemGetHandleForAddressRange(void *handle, via_cuda_address address, size_t size, int type,
				  unsigned long long flags)
{
	ENTER(cuMemGetHandleForAddressRange, NEEDS_CONTEXT);
	(void)handle, (void)type, (void)flags;
	return region_bytes(address, size) ? VIA_CUDA_ERROR_NOT_SUPPORTED
					   : VIA_CUDA_ERROR_INVALID_VALUE;
}
