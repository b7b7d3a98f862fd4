/* SPDX-License-Identifier: BSD-2-Clause */
/* The contexts that we have met, and which of them a buffer belongs to. */
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>
#include <via/fork.h>

#include "device/driver.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct via_device *devices;
static size_t holds;
static atomic_bool several_contexts;

bool via_driver_is_there(bool load)
{
	bool found;

	pthread_mutex_lock(&mutex);
	found = via_driver->find(load);
	pthread_mutex_unlock(&mutex);
	return found;
}

static int check_pinned(const void *address)
{
	struct via_pointer pointer;
	int error = via_driver->classify(address, &pointer);

	return error || pointer.pinned ? error : -ENODEV;
}

/*
 * A context's handle stays the same after a reset, but the driver crashes on a stream from before
 * the reset. A reset also unpins the witness page, so that is what we test.
 */
int via_device_check(const struct via_device *device)
{
	return device->witness ? check_pinned(device->witness) : 0;
}

static void destroy(struct via_device *device)
{
	bool alive = via_device_check(device) != -ENODEV;
	int saved;

	if (alive && device->streams[0] && !via_driver->enter(device->context, &saved)) {
		while (device->spare_count)
			via_driver->event_destroy(device->spare_events[--device->spare_count]);
		for (unsigned kind = 0; kind < VIA_COPY_KINDS && device->streams[kind]; kind++)
			via_driver->stream_destroy(device->streams[kind]);
		if (device->witness)
			via_driver->unpin(device->witness);
		via_driver->leave(saved);
	}
	if (device->holds_primary)
		via_driver->release_primary(device->ordinal);
	free(device->witness);
	free(device);
}

/* A child cannot use its parent's contexts. */
static void forget_in_child(void)
{
	mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	devices = NULL;
	holds = 0;
}

VIA_AT_FORK(forget_in_child, NULL)

void via_devices_hold(void)
{
	pthread_mutex_lock(&mutex);
	holds++;
	pthread_mutex_unlock(&mutex);
}

bool via_devices_hold_if_held(void)
{
	bool held;

	pthread_mutex_lock(&mutex);
	held = holds;
	holds += held;
	pthread_mutex_unlock(&mutex);
	return held;
}

void via_devices_release(void)
{
	pthread_mutex_lock(&mutex);
	for (holds--; !holds && devices;) {
		struct via_device *device = devices;

		devices = device->next;
		destroy(device);
	}
	pthread_mutex_unlock(&mutex);
}

static void *make_witness(void)
{
	size_t size = sysconf(_SC_PAGESIZE);
	void *page = aligned_alloc(size, size);

	if (page && !via_driver->pin(page, size)) {
		if (!check_pinned(page))
			return page;
		via_driver->unpin(page);
	}
	free(page);
	return NULL;
}

static int set_up(struct via_device *device)
{
	int saved, error = via_driver->enter(device->context, &saved);

	if (error)
		return error;
	for (unsigned kind = 0; kind < VIA_COPY_KINDS && !error; kind++)
		if ((error = via_driver->stream_create(&device->streams[kind])))
			device->streams[kind] = NULL;
	if (!error)
		device->witness = make_witness();
	via_driver->leave(saved);
	return error;
}

static int add(void *context, int ordinal, struct via_device **added)
{
	struct via_device *device = malloc(sizeof(*device));
	int error;

	if (!device)
		return -ENOMEM;
	*device = (struct via_device){ .copier.copy = via_device_copy_now,
				       .next = devices,
				       .context = context,
				       .ordinal = ordinal,
				       .mutex = PTHREAD_MUTEX_INITIALIZER };
	if (devices)
		several_contexts = true;
	error = set_up(device);
	if (error)
		destroy(device);
	else
		*added = devices = device;
	return error;
}

static int find_or_add(void *context, int ordinal, struct via_device **found)
{
	for (*found = devices; *found; *found = (*found)->next)
		if ((*found)->context == context)
			return 0;
	return add(context, ordinal, found);
}

static int find_primary(int ordinal, struct via_device **found)
{
	void *context;
	int error;

	for (*found = devices; *found; *found = (*found)->next)
		if ((*found)->holds_primary && (*found)->ordinal == ordinal)
			return 0;
	error = via_driver->hold_primary(ordinal, &context);
	if (error)
		return error;
	error = find_or_add(context, ordinal, found);
	if (error)
		via_driver->release_primary(ordinal);
	else
		(*found)->holds_primary = true;
	return error;
}

int via_device_of(const struct via_pointer *pointer, struct via_device **device)
{
	int error;

	pthread_mutex_lock(&mutex);
	error = pointer->context ? find_or_add(pointer->context, pointer->ordinal, device)
				 : find_primary(pointer->ordinal, device);
	pthread_mutex_unlock(&mutex);
	return error ? error : via_device_check(*device);
}

int via_device_at(int ordinal, struct via_device **device)
{
	return via_device_of(&(struct via_pointer){ .ordinal = ordinal }, device);
}

struct via_device *via_device_current(void)
{
	struct via_pointer pointer;
	struct via_device *device;

	return via_driver->current(&pointer) && !via_device_of(&pointer, &device) ? device : NULL;
}

bool via_device_shares_card(const struct via_device *device, const struct via_device *other)
{
	return device->ordinal == other->ordinal;
}

bool via_device_card_holds(const struct via_device *device, const struct via_buffer *buffer)
{
	struct via_pointer pointer;

	/* A process that has met only one context need not ask the driver. */
	if (!via_buffer_on_device(buffer) || !several_contexts)
		return true;
	for (size_t at = 0, size; at < buffer->length; at += size) {
		const void *piece = via_buffer_expose(buffer, at, &size);

		if (via_driver->classify(piece, &pointer) ||
		    (pointer.on_device && pointer.ordinal != device->ordinal))
			return false;
	}
	return true;
}

bool via_device_holds_share(const struct via_device *device, const struct via_share *share)
{
	return via_driver->holds_share(device->ordinal, share);
}

/* Prefers a context that via already uses, since a process often has a stray one on device 0. */
int via_device_near(const struct via_share *share, struct via_device **device)
{
	int ordinal = via_driver->ordinal_in_use(share);

	*device = NULL;
	pthread_mutex_lock(&mutex);
	for (struct via_device *known = devices; known; known = known->next)
		if (!*device || known->ordinal == ordinal)
			*device = known;
	pthread_mutex_unlock(&mutex);
	if (*device)
		return via_device_check(*device);
	return ordinal < 0 ? -ENODEV : via_device_at(ordinal, device);
}

/*
 * Finds the device of one piece, and makes the application's own copies to that memory synchronous.
 * Otherwise they could return before they have ended, and our streams do not wait for them.
 */
static int classify_piece(const void *start, struct via_device **device)
{
	struct via_pointer pointer;
	int saved, error = via_driver->classify(start, &pointer);

	if (error || !pointer.on_device || (error = via_device_of(&pointer, device)) ||
	    pointer.synchronous || (error = via_driver->enter((*device)->context, &saved)))
		return error;
	error = via_driver->make_synchronous(start, pointer.context);
	via_driver->leave(saved);
	return error;
}

/* A driver copies between any two addresses, so one copier serves pieces of all kinds. */
int via_device_classify(struct via_buffer *buffer)
{
	struct via_device *device = NULL;
	int error = 0;

	if (via_buffer_on_device(buffer))
		return 0;
	for (size_t at = 0, size; !error && at < buffer->length; at += size)
		error = classify_piece(via_buffer_expose(buffer, at, &size), &device);
	if (!error && device)
		via_buffer_set_device(buffer, device);
	return error;
}

struct via_device *via_buffer_device(const struct via_buffer *buffer)
{
	struct via_copier *copier = via_buffer_copier(buffer);

	return copier ? via_container_of(copier, struct via_device, copier) : NULL;
}

void via_buffer_set_device(struct via_buffer *buffer, struct via_device *device)
{
	via_buffer_set_copier(buffer, &device->copier);
}
