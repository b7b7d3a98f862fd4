/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The via provider's extension: a symmetric heap, segment handles, paging and statistics.
 * fi_via_ext(3) describes each call. All return 0 or a negative libfabric error.
 *
 *	struct fi_via_ops *via;
 *
 *	fi_open_ops(&domain->fid, FI_VIA_OPS, 0, (void **)&via, NULL);
 */
#ifndef FI_EXT_VIA_H
#define FI_EXT_VIA_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FI_VIA_OPS "via ops 1"

/*
 * A flag for the calls of fi_collective(3). The call may wait briefly for the other members. If it
 * succeeds meanwhile it returns 1, and has no completion.
 */
#define FI_VIA_AT_ONCE (1ULL << 60)

struct fi_via_heap;

/* A network physical address: the three arguments that fi_write, fi_read and fi_atomic take. */
struct fi_via_npa {
	fi_addr_t node;
	uint64_t addr;
	uint64_t key;
};

/* Plain bytes, which may travel by any means. */
struct fi_via_handle {
	uint8_t bytes[64];
};

struct fi_via_import {
	struct fi_via_npa npa; /* of the segment's first byte */
	size_t size;
	void *pointer;		  /* NULL unless the segment is on this host and can be mapped */
	enum fi_hmem_iface iface; /* of the pointer: FI_HMEM_CUDA if only kernels may use it */
};

enum fi_via_paging {
	FI_VIA_PIN,
	FI_VIA_UNPIN,
	FI_VIA_PREFETCH,
	FI_VIA_HUGE_PAGES,
	FI_VIA_NUMA_NODE, /* the argument is the operating system's number of the node */
	FI_VIA_NUMA_INTERLEAVE,
	/* For managed memory. The argument of the first two is a device's number, or FI_VIA_HOST.
	 */
	FI_VIA_DEVICE_PREFETCH,
	FI_VIA_DEVICE_PREFER,
	FI_VIA_READ_MOSTLY, /* the argument is 1, or 0 to take the advice back */
};

#define FI_VIA_HOST UINT64_MAX

/* Later releases only add fields at the end. */
struct fi_via_stats {
	uint64_t local_peers, remote_peers, peers_lost;
	uint64_t bytes_sent, bytes_received;
	uint64_t frames_sent, frames_received, frames_resent, frames_rejected;
	uint64_t direct_accesses;
	uint64_t posted_receives, unexpected_messages, unexpected_bytes;
	uint64_t pending_operations;
	uint64_t bytes_copied_once; /* of those received, by cross-memory attach */
	/* Of those sent from a device in chunks: through host memory, and not. */
	uint64_t bytes_staged, bytes_device_to_device;
};

struct fi_via_ops {
	size_t size;

	/* Collective: every member calls these, in the same order, and they block. */
	int (*heap_create)(struct fid_ep *ep, const fi_addr_t *members, size_t count, size_t size,
			   struct fi_via_heap **heap);
	int (*heap_destroy)(struct fi_via_heap *heap);
	int (*heap_alloc)(struct fi_via_heap *heap, size_t size, size_t alignment, void **pointer);
	int (*heap_free)(struct fi_via_heap *heap, void *pointer);
	int (*heap_barrier)(struct fi_via_heap *heap);
	int (*heap_allgather)(struct fi_via_heap *heap, const void *mine, size_t size, void *all);

	/* `member` is a position in the array that heap_create was given. */
	int (*heap_translate)(struct fi_via_heap *heap, const void *pointer, size_t member,
			      struct fi_via_npa *npa);
	int (*heap_pointer)(struct fi_via_heap *heap, const void *pointer, size_t member,
			    void **direct);
	/* The heap's own region, to bind a counter to or to export. The heap closes it. */
	int (*heap_region)(struct fi_via_heap *heap, struct fid_mr **mr);

	/* Registered memory that peers on this host can map. fi_close frees it. */
	int (*segment_create)(struct fid_domain *domain, size_t size, void **pointer,
			      struct fid_mr **mr);
	int (*segment_export)(struct fid_ep *ep, struct fid_mr *mr, struct fi_via_handle *handle);
	int (*segment_import)(struct fid_ep *ep, const struct fi_via_handle *handle,
			      struct fi_via_import **import);
	int (*segment_close)(struct fi_via_import *import);

	int (*page)(void *start, size_t size, enum fi_via_paging paging, uint64_t argument);

	/* `size` is that of the caller's structure. */
	int (*stats)(struct fid_ep *ep, struct fi_via_stats *stats, size_t size);

	/* As heap_create and segment_create, on the GPU with this number. They need FI_HMEM. */
	int (*device_heap_create)(struct fid_ep *ep, const fi_addr_t *members, size_t count,
				  size_t size, int device, struct fi_via_heap **heap);
	int (*device_segment_create)(struct fid_domain *domain, size_t size, int device,
				     void **pointer, struct fid_mr **mr);
};

#ifdef __cplusplus
}
#endif

#endif
