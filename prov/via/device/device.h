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

/*
 * Whether there is a GPU driver to use. With `load`, the driver's library is loaded if need be.
 * Without it, the answer is yes only if the program has loaded the library itself.
 */
bool via_driver_is_there(bool load);
/*
 * A reference count. Callers of the functions below must hold a reference. The last release frees
 * all that via has created in the driver.
 */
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

/* The calling thread's current context, or NULL if it has none. */
struct via_device *via_device_current(void);
bool via_device_shares_card(const struct via_device *device, const struct via_device *other);
/* Whether no piece of the buffer lies on another card. */
bool via_device_card_holds(const struct via_device *device, const struct via_buffer *buffer);
/* -ENODEV if the program has destroyed or reset the context, with all that we made in it. */
int via_device_check(const struct via_device *device);

/*
 * copy.c. Each kind of copy has its own stream, so that copies in one direction do not wait for
 * those in the other, and short copies do not wait for long ones.
 */
enum via_copy_kind { VIA_COPY_SHORT, VIA_COPY_OUT, VIA_COPY_IN, VIA_COPY_KINDS };

struct via_device_copy {
	struct via_device *device;
	void *stream;
	void *event; /* NULL once the copy has ended */
};

/* After any error of these three the copy is over, and touches neither buffer any more. */
int via_device_copy_start(struct via_device_copy *copy, struct via_device *device,
			  enum via_copy_kind kind, const struct via_buffer *to,
			  const struct via_buffer *from);
/* -EAGAIN: it is still under way. */
int via_device_copy_poll(struct via_device_copy *copy);
int via_device_copy_wait(struct via_device_copy *copy);
/* Copies `length` bytes, and waits until the copy has ended. */
int via_device_copy(struct via_device *device, void *to, const void *from, size_t length);

/* allocation.c. These may wait for all of a device's kernels, so they are not for moving data. */
struct via_share {
	uint8_t device[16]; /* the card's UUID, since its ordinal differs between processes */
	uint8_t handle[64];
};

int via_device_pin(struct via_device *device, void *start, size_t size);
void via_device_unpin(struct via_device *device, void *start);
/* Allocates device memory, and fills in the `share` by which another local process can open it. */
int via_device_allocate(struct via_device *device, size_t size, bool zeroed, void **start,
			struct via_share *share);
/* The memory must not be freed while another process has it open. */
void via_device_free(struct via_device *device, void *start);
/* Whether the shared memory lies on this device's card. */
bool via_device_holds_share(const struct via_device *device, const struct via_share *share);
/*
 * Chooses the device on which to open a share. Returns -ENODEV if the process has no context yet,
 * because creating one would take hundreds of megabytes.
 */
int via_device_near(const struct via_share *share, struct via_device **device);
int via_device_open(struct via_device *device, const struct via_share *share, void **start,
		    size_t *size);
int via_device_close(struct via_device *device, void *start);

/*
 * managed.c. The `argument` of an advice is a device's number or VIA_HOST. For
 * VIA_ADVICE_READ_MOSTLY it is instead a boolean that sets or clears the advice.
 */
enum via_advice { VIA_ADVICE_NONE, VIA_ADVICE_PREFETCH, VIA_ADVICE_PREFER, VIA_ADVICE_READ_MOSTLY };
enum { VIA_HOST = -1, VIA_IS_HOST_MEMORY = 1 };

/*
 * The caller needs no via_devices_hold. Returns VIA_IS_HOST_MEMORY for host memory. For device
 * memory, it returns -EINVAL if the memory is not managed or the advice is VIA_ADVICE_NONE.
 */
int via_device_advise(void *start, size_t size, enum via_advice advice, int argument);
