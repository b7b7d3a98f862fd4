/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An importer first locks the control block and then reads its `live` flag. The owner first clears
 * that flag and then looks for locks. So when the two race, either the importer gives up or the
 * owner keeps the memory.
 */
#include "endpoint/device/device_memory.h"

#include <stdlib.h>
#include <via/fork.h>
#include <via/system.h>
#include <via/times.h>

struct control_block {
	_Atomic uint64_t live; /* a freed control block reads as zeroes, so it is not live */
	uint64_t id, size;
	struct via_share share;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct via_list memories = { &memories, &memories };

static void forget_in_child(void)
{
	mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	via_list_init(&memories);
}

VIA_AT_FORK(forget_in_child, NULL)

static struct via_device_memory *create(struct via_device *device)
{
	struct via_device_memory *memory = malloc(sizeof(*memory));

	if (memory) {
		*memory = (struct via_device_memory){ .device = device, .users = 1, .lock_fd = -1 };
		via_list_init(&memory->node);
		via_devices_hold();
	}
	return memory;
}

static void destroy(struct via_device_memory *memory)
{
	if (memory->start && memory->control)
		via_device_free(memory->device, memory->start);
	else if (memory->start && via_device_close(memory->device, memory->start))
		memory->lock_fd =
			-1; /* It is still open here, so the owner must keep it until we exit. */
	if (memory->control)
		via_mappable_release(memory->control);
	via_fd_close(memory->lock_fd);
	via_list_remove(&memory->node);
	free(memory);
	via_devices_release();
}

/*
 * Frees the retired memory that nobody uses any more. Freeing may wait for kernels, so it is done
 * outside the mutex, which polls take too.
 */
void via_device_memory_sweep(void)
{
	struct via_list unused;

	via_list_init(&unused);
	pthread_mutex_lock(&mutex);
	via_list_for_each(memory, &memories, struct via_device_memory, node) {
		if (!memory->users && !via_mappable_is_locked(memory->control)) {
			via_list_remove(&memory->node);
			via_list_append(&unused, &memory->node);
		}
	}
	pthread_mutex_unlock(&mutex);
	via_list_for_each(memory, &unused, struct via_device_memory, node)
		destroy(memory);
}

static int allocate(struct via_device_memory *memory, size_t size, bool zeroed)
{
	int error = via_mappable_allocate(sizeof(struct control_block), &memory->control);
	struct control_block *control;
	void *start;

	if (error || (error = via_random(&memory->id, sizeof(memory->id))))
		return error;
	control = via_mappable_start(memory->control);
	error = via_device_allocate(memory->device, size, zeroed, &start, &control->share);
	if (error)
		return error;
	memory->start = start;
	memory->size = control->size = size;
	memory->place = via_mappable_offset(memory->control);
	control->id = memory->id;
	control->live = true;
	return 0;
}

int via_device_memory_allocate(struct via_device *device, size_t size, bool zeroed,
			       struct via_device_memory **allocated)
{
	struct via_device_memory *memory = create(device);
	int error;

	if (!memory)
		return -ENOMEM;
	via_device_memory_sweep();
	error = allocate(memory, size, zeroed);
	if (error) {
		destroy(memory);
		return error;
	}
	pthread_mutex_lock(&mutex);
	via_list_append(&memories, &memory->node);
	pthread_mutex_unlock(&mutex);
	*allocated = memory;
	return 0;
}

static int import(struct via_device_memory *memory, const struct via_view *view, uint64_t place)
{
	struct control_block *control = view->start;
	struct via_share share;
	void *start;
	int error;

	memory->lock_fd = via_view_lock(view, place);
	if (memory->lock_fd < 0)
		return memory->lock_fd;
	if (!control->live)
		return -ENOKEY;
	memory->id = control->id;
	share = control->share;
	if ((!memory->device && (error = via_device_near(&share, &memory->device))) ||
	    (error = via_device_open(memory->device, &share, &start, &memory->size)))
		return error;
	memory->size = via_min(memory->size, control->size);
	memory->start = start;
	memory->shares_card = via_device_holds_share(memory->device, &share);
	memory->on_other_card = !memory->shares_card;
	return 0;
}

static int find_or_import(const struct via_view *view, uint64_t place, struct via_device *device,
			  struct via_device_memory **found)
{
	struct via_device_memory *memory;
	int error;

	via_list_for_each(known, &memories, struct via_device_memory, node) {
		if (known->id != ((struct control_block *)view->start)->id)
			continue;
		if (device && !via_device_shares_card(device, known->device))
			return -EXDEV;
		known->users++;
		*found = known;
		return 0;
	}
	memory = create(device);
	if (!memory)
		return -ENOMEM;
	error = import(memory, view, place);
	if (error) {
		destroy(memory);
		return error;
	}
	via_list_append(&memories, &memory->node);
	*found = memory;
	return 0;
}

int via_device_memory_open(struct via_path *path, uint64_t place, struct via_device *device,
			   struct via_device_memory **memory)
{
	void *control = place % VIA_CACHE_LINE
				? NULL
				: via_local_map(path, place, sizeof(struct control_block));
	struct via_view view;
	int error;

	if (!control)
		return -EINVAL;
	via_local_view(path, control, &view);
	via_local_unmap(path, control);
	pthread_mutex_lock(&mutex);
	error = find_or_import(&view, place, device, memory);
	pthread_mutex_unlock(&mutex);
	via_view_close(&view);
	return error;
}

void via_device_memory_close(struct via_device_memory *memory)
{
	pthread_mutex_lock(&mutex);
	if (!--memory->users && !memory->control)
		destroy(memory);
	pthread_mutex_unlock(&mutex);
}

void via_device_memory_retire(struct via_device_memory *memory, uint64_t patience_ns)
{
	uint64_t until_ns = via_now_ns() + patience_ns;

	((struct control_block *)via_mappable_start(memory->control))->live = false;
	while (via_now_ns() < until_ns && via_mappable_is_locked(memory->control))
		nanosleep(&(struct timespec){ 0, VIA_PROMPT_NS }, NULL);
	via_device_memory_close(memory);
	via_device_memory_sweep();
}
