/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The GPUs of this process. A via_device is one of the driver's contexts, with our own streams in
 * it. All calls are thread-safe, and those that return int give 0, a negative errno or a fault.
 */
#pragma once

#include <errno.h>
#include <via/buffer.h>

#include "device/fault.h"

struct via_device;

/* Whether there is a driver to use. With `load` it is looked for; otherwise the program must use
 * it. */
bool via_driver_is_there(bool load);
/* All below needs one hold. The last release gives back what we have made in the driver. */
void via_devices_hold(void);
bool via_devices_hold_if_held(void);
void via_devices_release(void);

/* Asks the driver where a buffer lies, and gives it a copier unless all of it is host memory. */
int via_device_classify(struct via_buffer *buffer);
/* NULL for host memory. */
struct via_device *via_buffer_device(const struct via_buffer *buffer);
void via_buffer_set_device(struct via_buffer *buffer, struct via_device *device);
/* The primary context of the device with this number. */
int via_device_at(int ordinal, struct via_device **device);

/* That of the calling thread, or NULL. */
struct via_device *via_device_current(void);
bool via_device_shares_card(const struct via_device *device, const struct via_device *other);
/* Whether no piece of the buffer lies on another card. */
bool via_device_card_holds(const struct via_device *device, const struct via_buffer *buffer);
/* -ENODEV if the program has destroyed or reset the context, with all that we made in it. */
int via_device_check(const struct via_device *device);

/* copy.c. Each kind has a stream, so that neither direction waits, nor a short copy for long ones.
 */
enum via_copy_kind { VIA_COPY_SHORT, VIA_COPY_OUT, VIA_COPY_IN, VIA_COPY_KINDS };

struct via_device_copy {
	struct via_device *device;
	void *stream;
	void *event; /* NULL: it is over */
};

/* After any error of these three the copy is over, and touches neither buffer any more. */
int via_device_copy_start(struct via_device_copy *copy, struct via_device *device,
			  enum via_copy_kind kind, const struct via_buffer *to,
			  const struct via_buffer *from);
/* -EAGAIN: it is still under way. */
int via_device_copy_poll(struct via_device_copy *copy);
int via_device_copy_wait(struct via_device_copy *copy);
/* One that is waited for. */
int via_device_copy(struct via_device *device, void *to, const void *from, size_t length);

/* allocation.c. These may wait for all of a device's kernels, so they are not for moving data. */
struct via_share {
	uint8_t device[16]; /* its number differs between processes */
	uint8_t handle[64];
};

int via_device_pin(struct via_device *device, void *start, size_t size);
void via_device_unpin(struct via_device *device, void *start);
/* Memory that another process on this host can open by the share. */
int via_device_allocate(struct via_device *device, size_t size, bool zeroed, void **start,
			struct via_share *share);
/* Not while another process has it open. */
void via_device_free(struct via_device *device, void *start);
/* Whether the shared memory lies on this device's card. */
bool via_device_holds_share(const struct via_device *device, const struct via_share *share);
/* Where to open a share. It makes no context, which would take hundreds of megabytes: -ENODEV. */
int via_device_near(const struct via_share *share, struct via_device **device);
int via_device_open(struct via_device *device, const struct via_share *share, void **start,
		    size_t *size);
int via_device_close(struct via_device *device, void *start);

/* managed.c. The argument is a device's number or VIA_HOST, and for the last, whether it is so. */
enum via_advice { VIA_ADVICE_NONE, VIA_ADVICE_PREFETCH, VIA_ADVICE_PREFER, VIA_ADVICE_READ_MOSTLY };
enum { VIA_HOST = -1, VIA_IS_HOST_MEMORY = 1 };

/* It needs no hold. -EINVAL for no advice, or for a device's memory that is not managed. */
int via_device_advise(void *start, size_t size, enum via_advice advice, int argument);
