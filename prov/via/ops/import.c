/* SPDX-License-Identifier: BSD-2-Clause */
/* Exports a segment as a handle, and imports another process's segment by its handle. */
#include "ops/import.h"

#include <rdma/fi_errno.h>

#include "ops/blocking.h"
#include "ops/direct.h"

static void probe_ended(struct via_strand *strand, struct via_request *parent,
			struct via_request *probe)
{
	via_blocking_end(parent->entry.op_context, probe->error);
	via_request_free(strand, probe);
}

int via_segment_reach(struct via_ep *ep, const struct via_npa *npa, size_t size,
		      struct via_device *device, struct via_window *window)
{
	struct via_blocking blocking;
	struct via_request parent = { .entry.op_context = &blocking, .part_ended = probe_ended };
	/*
	 * The probe reads zero bytes at the end of the range, which the owner's R-MMU allows
	 * exactly if it would allow the whole range.
	 */
	struct via_access probe = {
		.kind = FI_RMA | FI_READ,
		.flags = VIA_OWN_COUNTER | VIA_INSISTENT | VIA_PROBE,
		.parent = &parent,
		.target_count = 1,
		.targets = { { { npa->node, { npa->place.key, npa->place.offset + size } }, 0 } },
		.result.count = 1
	};
	struct via_strand *strand;
	struct via_peer *peer;
	int error;

	*window = (struct via_window){ 0 };
	via_blocking_init(&blocking, ep);
	error = via_blocking_await(&blocking, via_access(ep, &probe));
	if (error)
		return error;
	strand = via_enter(ep->home);
	if (!via_peer_for(ep, npa->node, &peer)) {
		via_direct_view(peer, &npa->place, size, &window->view);
		window->start = window->view.start || !ep->attributes.devices
					? window->view.start
					: via_direct_open(peer, &npa->place, size, device,
							  &window->device_memory);
	}
	via_leave(strand);
	return 0;
}

void via_window_close(struct via_window *window)
{
	via_view_close(&window->view);
	if (window->device_memory) {
		via_device_memory_close(window->device_memory);
		via_device_memory_sweep();
	}
}

int via_export(struct via_ep *ep, struct via_region *region, uint8_t handle[VIA_HANDLE_SIZE])
{
	int error = region->domain == ep->domain ? via_region_export(region) : -FI_EINVAL;

	if (!error)
		via_handle_encode(&(struct via_handle){ ep->greeting.name,
							region->exported->segment.key, 0,
							region->segment.memory.length },
				  handle);
	return error;
}

int via_import_open(struct via_ep *ep, const uint8_t bytes[VIA_HANDLE_SIZE],
		    struct via_import *import)
{
	struct via_handle handle;
	int error = ep->av ? via_handle_decode(bytes, &handle) : -FI_ENOAV;

	if (error)
		return error;
	*import = (struct via_import){
		ep->av, { 0, { handle.key, handle.start } }, handle.size, { 0 }
	};
	via_av_begin(ep->av);
	error = via_av_insert(ep->av, &handle.owner, &import->npa.node);
	via_av_end(ep->av);
	if (!error &&
	    (error = via_segment_reach(ep, &import->npa, import->size,
				       ep->attributes.devices ? via_device_current() : NULL,
				       &import->window)))
		via_import_close(import);
	return error;
}

void via_import_close(struct via_import *import)
{
	via_window_close(&import->window);
	via_av_begin(import->av);
	via_av_remove(import->av, import->npa.node);
	via_av_end(import->av);
}
