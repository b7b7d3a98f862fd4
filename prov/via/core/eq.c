/* SPDX-License-Identifier: BSD-2-Clause */
/* An event queue's two lists. */
#include "core/eq.h"

#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <via/library.h>

#include "core/limits.h"

struct event {
	struct via_list node;
	uint32_t kind;
	struct fi_info *info;
	size_t entry_size, size;
	_Alignas(8) char bytes[];
};

static bool has_entries(void *argument)
{
	struct via_eq *eq = argument;
	bool ready;

	pthread_mutex_lock(&eq->mutex);
	ready = !via_list_empty(&eq->events) || !via_list_empty(&eq->errors);
	pthread_mutex_unlock(&eq->mutex);
	return ready;
}

static bool eq_ready(struct via_wait *wait)
{
	return has_entries(via_container_of(wait, struct via_eq, wait));
}

int via_eq_init(struct via_eq *eq, enum fi_wait_obj kind, struct via_wait *set)
{
	int error;

	*eq = (struct via_eq){ .mutex = PTHREAD_MUTEX_INITIALIZER };
	via_list_init(&eq->events);
	via_list_init(&eq->errors);
	error = via_wait_init(&eq->wait, kind, set, NULL, eq_ready);
	eq->wait.interruptible = true;
	return error;
}

void via_eq_clear(struct via_eq *eq)
{
	via_list_splice(&eq->events, &eq->errors);
	via_list_for_each(event, &eq->events, struct event, node) {
		via_library_free_info(event->info);
		via_list_remove(&event->node);
		free(event);
	}
	free(eq->reported);
	via_wait_clear(&eq->wait);
}

static int post(struct via_eq *eq, struct via_list *list, const struct event *head,
		const void *entry, const void *data, size_t data_size)
{
	struct event *event = malloc(sizeof(*event) + head->entry_size + data_size);

	if (!event)
		return -FI_ENOMEM;
	*event = *head;
	event->size = head->entry_size + data_size;
	via_copy(event->bytes, entry, head->entry_size);
	via_copy(event->bytes + head->entry_size, data, data_size);
	pthread_mutex_lock(&eq->mutex);
	via_list_append(list, &event->node);
	pthread_mutex_unlock(&eq->mutex);
	via_wait_wake(&eq->wait);
	return 0;
}

int via_eq_post(struct via_eq *eq, uint32_t kind, const void *entry, size_t entry_size,
		const void *data, size_t data_size)
{
	return post(eq, &eq->events, &(struct event){ .kind = kind, .entry_size = entry_size },
		    entry, data, data_size);
}

int via_eq_post_request(struct via_eq *eq, const struct fi_eq_cm_entry *entry, const void *data,
			size_t data_size)
{
	struct event head = { .kind = FI_CONNREQ,
			      .info = entry->info,
			      .entry_size = sizeof(*entry) };

	return post(eq, &eq->events, &head, entry, data, data_size);
}

int via_eq_post_error(struct via_eq *eq, const struct fi_eq_err_entry *error)
{
	struct fi_eq_err_entry entry = *error;
	char data[VIA_ERROR_DATA_MAX] = "";

	/* Only error text can exceed the limit. The last byte stays zero to terminate it. */
	entry.err_data_size = via_min(error->err_data_size, sizeof(data));
	via_copy(data, error->err_data, via_min(error->err_data_size, sizeof(data) - 1));
	return post(eq, &eq->errors, &(struct event){ .entry_size = sizeof(entry) }, &entry, data,
		    entry.err_data_size);
}

static struct event *oldest(struct via_list *list)
{
	return via_list_empty(list) ? NULL : via_container_of(list->next, struct event, node);
}

ssize_t via_eq_read(struct via_eq *eq, uint32_t *kind, void *buffer, size_t size, bool peek,
		    int timeout_ms)
{
	struct event *event;
	ssize_t result;

	if (timeout_ms)
		via_wait_until(&eq->wait, timeout_ms, has_entries, eq);
	pthread_mutex_lock(&eq->mutex);
	event = oldest(&eq->events);
	if (!via_list_empty(&eq->errors)) {
		result = -FI_EAVAIL;
	} else if (!event || (buffer && size < event->entry_size)) {
		result = event ? -FI_ETOOSMALL : -FI_EAGAIN;
	} else {
		/* Some callers give no buffer, and want only the kind. */
		result = buffer ? via_min(size, event->size) : 0;
		via_copy(buffer, event->bytes, result);
		*kind = event->kind;
		if (!peek) {
			if (!buffer)
				via_library_free_info(event->info);
			via_list_remove(&event->node);
			free(event);
		}
	}
	pthread_mutex_unlock(&eq->mutex);
	return result;
}

static void give_error(struct event *event, struct fi_eq_err_entry *error, bool has_buffer)
{
	struct fi_eq_err_entry *stored = (struct fi_eq_err_entry *)event->bytes;
	size_t size = stored->err_data_size;

	memcpy(error, stored, offsetof(struct fi_eq_err_entry, err_data));
	if (has_buffer && error->err_data && error->err_data_size) {
		size = via_min(size, error->err_data_size);
		via_copy(error->err_data, stored + 1, size);
		if (stored->prov_errno && size)
			((char *)error->err_data)[size - 1] = 0;
	} else {
		error->err_data = size ? stored + 1 : NULL;
	}
	error->err_data_size = size;
}

ssize_t via_eq_read_error(struct via_eq *eq, struct fi_eq_err_entry *error, bool peek,
			  bool has_buffer)
{
	struct event *event;

	pthread_mutex_lock(&eq->mutex);
	event = oldest(&eq->errors);
	if (event)
		give_error(event, error, has_buffer);
	if (event && !peek) {
		via_list_remove(&event->node);
		free(eq->reported);
		eq->reported = event;
	}
	pthread_mutex_unlock(&eq->mutex);
	return event ? (ssize_t)sizeof(*error) : -FI_EAGAIN;
}
