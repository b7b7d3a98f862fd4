/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * All that via asks of a GPU's driver, so that another vendor's needs only another table. Calls
 * return 0 or a fault. Any of them may block, even on what another thread does.
 */
#pragma once

#include <pthread.h>

#include "device/device.h"

/*
 * What the driver knows of an address. It is never cached, since an address may be freed and reused
 * for another kind of memory.
 */
struct via_pointer {
	bool on_device, managed, pinned;
	bool synchronous; /* the application's own copies to it have landed when they return */
	int ordinal;
	void *context; /* NULL: it belongs to none */
};

struct via_driver {
	/* Whether the driver can be used. Without `load`, only if the program has loaded it. */
	bool (*find)(bool load);
	const char *(*call_name)(unsigned call);
	const char *(*code_name)(unsigned code);
	int (*errno_of)(unsigned code);

	int (*classify)(const void *address, struct via_pointer *pointer);
	/* Whether the shared memory lies on this device. */
	bool (*holds_share)(int ordinal, const struct via_share *share);
	/*
	 * Returns the ordinal of a device whose primary context exists, preferring the device that
	 * holds the share, or -1 if there is none.
	 */
	int (*ordinal_in_use)(const struct via_share *share);
	/* Whether the calling thread has a context, which is then given with its ordinal. */
	bool (*current)(struct via_pointer *pointer);
	int (*hold_primary)(int ordinal, void **context);
	void (*release_primary)(int ordinal);
	/*
	 * `enter` makes a context current, and `leave` undoes that, given the value that `enter`
	 * saved. All the calls below must come between the two.
	 */
	int (*enter)(void *context, int *saved);
	void (*leave)(int saved);

	int (*make_synchronous)(const void *address, bool has_context);
	int (*stream_create)(void **stream);
	int (*stream_wait)(void *stream);
	void (*stream_destroy)(void *stream);
	int (*event_create)(void **event);
	int (*event_record)(void *event, void *stream);
	int (*event_query)(void *event); /* -EAGAIN: not yet */
	void (*event_destroy)(void *event);
	int (*copy)(void *to, const void *from, size_t length, void *stream);
	int (*zero)(void *start, size_t size, void *stream);

	int (*pin)(void *start, size_t size);
	void (*unpin)(void *start);
	int (*allocate)(size_t size, void **start);
	void (*free)(void *start);
	int (*share)(void *start, int ordinal, struct via_share *share);
	int (*open)(const struct via_share *share, void **start, size_t *size);
	int (*close)(void *start);
	int (*advise)(void *start, size_t size, enum via_advice advice, int argument, void *stream);
};

extern const struct via_driver *const via_driver;

/* device.c, for the other files of this folder. */
enum { VIA_SPARE_EVENTS_MAX = 64 };

struct via_device {
	struct via_copier copier;
	struct via_device *next;
	void *context;
	int ordinal;
	bool holds_primary;
	void *streams[VIA_COPY_KINDS];
	/*
	 * A page that we pinned in this context, or NULL. A reset of the context unpins it, which
	 * is how via_device_check detects one.
	 */
	void *witness;
	pthread_mutex_t mutex; /* guards the spare events */
	size_t spare_count;
	void *spare_events[VIA_SPARE_EVENTS_MAX];
};

int via_device_of(const struct via_pointer *pointer, struct via_device **device);
int via_device_copy_now(struct via_copier *copier, void *to, const void *from, size_t length);
