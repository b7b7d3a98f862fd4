/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Copies to, from and between devices. Even a copy that the driver calls synchronous may return
 * early, so the end of each copy is detected with an event.
 */
#include <via/system.h>
#include <via/times.h>

#include "device/driver.h"

/*
 * How long to spin on a copy before sleeping between queries. A chunk is copied well within this
 * time, so a copy that takes longer is blocked by other work, perhaps for long.
 */
#define SPIN_NS VIA_MILLISECOND

struct enqueuer {
	struct via_copier copier;
	void *stream;
};

static int enqueue(struct via_copier *copier, void *to, const void *from, size_t length)
{
	return via_driver->copy(to, from, length,
				via_container_of(copier, struct enqueuer, copier)->stream);
}

static int take_event(struct via_device *device, void **event)
{
	pthread_mutex_lock(&device->mutex);
	*event = device->spare_count ? device->spare_events[--device->spare_count] : NULL;
	pthread_mutex_unlock(&device->mutex);
	return *event ? 0 : via_driver->event_create(event);
}

/* After an error the event tells nothing, and the buffers are free only once the stream is idle. */
static int end(struct via_device_copy *copy, int error)
{
	struct via_device *device = copy->device;

	if (error)
		via_driver->stream_wait(copy->stream);
	pthread_mutex_lock(&device->mutex);
	if (device->spare_count < VIA_SPARE_EVENTS_MAX)
		device->spare_events[device->spare_count++] = copy->event;
	else
		via_driver->event_destroy(copy->event);
	pthread_mutex_unlock(&device->mutex);
	copy->event = NULL;
	return error;
}

int via_device_copy_start(struct via_device_copy *copy, struct via_device *device,
			  enum via_copy_kind kind, const struct via_buffer *to,
			  const struct via_buffer *from)
{
	struct enqueuer enqueuer = { { enqueue }, device->streams[kind] };
	int saved, error = via_driver->enter(device->context, &saved);

	*copy = (struct via_device_copy){ device, enqueuer.stream, NULL };
	if (error)
		return error;
	if ((error = take_event(device, &copy->event)))
		copy->event = NULL;
	else if ((error = via_buffer_copy_by(&enqueuer.copier, to, from)) ||
		 (error = via_driver->event_record(copy->event, copy->stream)))
		end(copy, error);
	via_driver->leave(saved);
	return error;
}

static int query_until_over(void *event)
{
	uint64_t start_ns = via_now_ns();
	int error;

	while ((error = via_driver->event_query(event)) == -EAGAIN)
		if (via_now_ns() - start_ns > SPIN_NS)
			nanosleep(&(struct timespec){ 0, VIA_WAKE_UP_NS }, NULL);
	return error;
}

static int look_at(struct via_device_copy *copy, int (*query)(void *event))
{
	int saved, error;

	if (!copy->event)
		return 0;
	error = via_driver->enter(copy->device->context, &saved);
	if (error) {
		/*
		 * The copy goes on even if we cannot enter its context, and its event can be
		 * queried without one.
		 */
		end(copy, query_until_over(copy->event));
		return error;
	}
	error = query(copy->event);
	if (error != -EAGAIN)
		end(copy, error);
	via_driver->leave(saved);
	return error;
}

int via_device_copy_poll(struct via_device_copy *copy)
{
	return look_at(copy, via_driver->event_query);
}

int via_device_copy_wait(struct via_device_copy *copy)
{
	return look_at(copy, query_until_over);
}

int via_device_copy_now(struct via_copier *copier, void *to, const void *from, size_t length)
{
	struct via_buffer target, source;
	struct via_device_copy copy;
	int error;

	via_buffer_one(&target, to, length);
	via_buffer_one(&source, from, length);
	error = via_device_copy_start(&copy, via_container_of(copier, struct via_device, copier),
				      VIA_COPY_SHORT, &target, &source);
	return error ? error : via_device_copy_wait(&copy);
}

int via_device_copy(struct via_device *device, void *to, const void *from, size_t length)
{
	return via_device_copy_now(&device->copier, to, from, length);
}
