/* SPDX-License-Identifier: BSD-2-Clause */
/* Memory that the driver pins, allocates or opens for us. */
#include "device/driver.h"

/* A smaller allocation shares a page with others, and whoever opened it would see those too. */
#define PAGE_SIZE_ON_DEVICE (2 * VIA_MIB)

static void give_back(struct via_device *device, void (*call)(void *start), void *start)
{
	int saved;

	if (via_device_check(device) == -ENODEV || via_driver->enter(device->context, &saved))
		return;
	call(start);
	via_driver->leave(saved);
}

int via_device_pin(struct via_device *device, void *start, size_t size)
{
	int saved, error = via_driver->enter(device->context, &saved);

	if (error)
		return error;
	error = via_driver->pin(start, size);
	via_driver->leave(saved);
	return error;
}

void via_device_unpin(struct via_device *device, void *start)
{
	give_back(device, via_driver->unpin, start);
}

static int zero(struct via_device *device, void *start, size_t size)
{
	void *stream = device->streams[VIA_COPY_IN];
	int error = via_driver->zero(start, size, stream);

	return error ? error : via_driver->stream_wait(stream);
}

int via_device_allocate(struct via_device *device, size_t size, bool zeroed, void **start,
			struct via_share *share)
{
	size_t whole = via_round_up(size, PAGE_SIZE_ON_DEVICE);
	int saved, error;

	if (!whole)
		return size ? -ENOMEM : -EINVAL;
	error = via_driver->enter(device->context, &saved);
	if (error)
		return error;
	error = via_driver->allocate(whole, start);
	if (!error && ((error = via_driver->make_synchronous(*start, true)) ||
		       (error = via_driver->share(*start, device->ordinal, share)) ||
		       (zeroed && (error = zero(device, *start, whole))))) {
		/* The zeroing may still be running, so wait for it before freeing the memory. */
		via_driver->stream_wait(device->streams[VIA_COPY_IN]);
		via_driver->free(*start);
	}
	via_driver->leave(saved);
	return error;
}

void via_device_free(struct via_device *device, void *start)
{
	give_back(device, via_driver->free, start);
}

int via_device_open(struct via_device *device, const struct via_share *share, void **start,
		    size_t *size)
{
	int saved, error = via_driver->enter(device->context, &saved);

	if (error)
		return error;
	error = via_driver->open(share, start, size);
	via_driver->leave(saved);
	return error;
}

int via_device_close(struct via_device *device, void *start)
{
	int saved, error;

	/* If the context is gone, the driver has closed the memory along with it. */
	if (via_device_check(device) == -ENODEV)
		return 0;
	error = via_driver->enter(device->context, &saved);

	if (error)
		return error;
	error = via_driver->close(start);
	via_driver->leave(saved);
	return error;
}
