/* SPDX-License-Identifier: BSD-2-Clause */
/* Reference counts between libfabric objects, and the calls that several kinds of object share. */
#include "ofi/object.h"

#include <stdio.h>

void *via_fid_allocate(size_t size)
{
	void *object = aligned_alloc(VIA_CACHE_LINE, via_round_up(size, VIA_CACHE_LINE));

	return object ? memset(object, 0, size) : NULL;
}

void via_fid_object_init(struct via_fid_object *object, struct via_fid_object *parent)
{
	*object = (struct via_fid_object){ .fork_generation = via_fork_generation(),
					   .parent = parent };
	if (parent)
		parent->users++;
}

int via_fid_object_use(struct via_fid_object *object, struct via_fid_object *used)
{
	if (!via_fifo_prepare(&object->used, struct via_fid_object *, 1))
		return -FI_ENOMEM;
	*via_fifo_push(&object->used, struct via_fid_object *) = used;
	used->users++;
	return 0;
}

void via_fid_object_drop_last(struct via_fid_object *object)
{
	(*via_fifo_at(&object->used, struct via_fid_object *, --object->used.count))->users--;
}

void via_fid_object_clear(struct via_fid_object *object)
{
	via_fid_end_guard(object);
	for (uint32_t i = 0; i < object->used.count; i++)
		(*via_fifo_at(&object->used, struct via_fid_object *, i))->users--;
	via_fifo_clear(&object->used);
	if (object->parent)
		object->parent->users--;
}

bool via_fid_object_may_close(struct via_fid_object *object, int *result)
{
	bool ours = false;

	/* An ancestor is newer than its descendant only if it is a domain that was inherited. */
	for (struct via_fid_object *up = object; up; up = up->parent)
		ours |= up->fork_generation == via_fork_generation();
	for (struct via_fid_object *up = object; up && !ours; up = up->parent)
		up->not_inheritable = true;
	*result = ours && object->users ? -FI_EBUSY : 0;
	return ours && !*result;
}

int via_fid_no_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return -FI_ENOSYS;
}

int via_fid_no_control(struct fid *fid, int command, void *argument)
{
	return -FI_ENOSYS;
}

int via_fid_no_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			void *context)
{
	return -FI_ENOSYS;
}

const char *via_fid_describe_error(int prov_errno, const void *err_data, char *buffer, size_t size)
{
	const char *text = prov_errno && err_data ? err_data : fi_strerror(prov_errno);

	if (!buffer || !size)
		return text;
	snprintf(buffer, size, "%s", text);
	return buffer;
}

int via_fid_give_address(const union via_address *address, void *buffer, size_t *size)
{
	size_t room = buffer ? *size : 0;

	*size = via_address_size(address);
	via_copy(buffer, address, via_min(room, *size));
	return room < *size ? -FI_ETOOSMALL : 0;
}
