/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues. They have a lock of their own, and the helper makes their progress. */
#pragma once

#include "core/wait.h"

struct via_eq {
	pthread_mutex_t mutex;
	struct via_list events, errors;
	void *reported; /* the error whose data the application may still be reading */
	struct via_wait wait;
};

int via_eq_init(struct via_eq *eq, enum fi_wait_obj kind, struct via_wait *set);
void via_eq_clear(struct via_eq *eq);

/*
 * Queues an event, which consists of an entry and data. A reader's buffer must hold the whole
 * entry, but the data is truncated to fit.
 */
int via_eq_post(struct via_eq *eq, uint32_t kind, const void *entry, size_t entry_size,
		const void *data, size_t data_size);
/* The same for an FI_CONNREQ, whose fi_info is freed if nobody reads it. */
int via_eq_post_request(struct via_eq *eq, const struct fi_eq_cm_entry *entry, const void *data,
			size_t data_size);
/* err_data is copied. prov_errno is set exactly if it is text. */
int via_eq_post_error(struct via_eq *eq, const struct fi_eq_err_entry *error);

ssize_t via_eq_read(struct via_eq *eq, uint32_t *kind, void *buffer, size_t size, bool peek,
		    int timeout_ms);
ssize_t via_eq_read_error(struct via_eq *eq, struct fi_eq_err_entry *error, bool peek,
			  bool has_buffer);
