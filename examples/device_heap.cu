/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The symmetric heap on a GPU. Each of two processes puts a number in the other's device memory:
 * by a kernel's store if the other is on this host, and by fi_write if it is not, as it seems with
 * FI_VIA_SHM=off.
 *
 *	nvcc device_heap.cu -o device_heap $(pkg-config --cflags --libs libfabric-via)
 */
#include <initializer_list>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_via.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)

static void check(long result, const char *call)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
		exit(1);
	}
}

static void check(cudaError_t error, const char *call)
{
	if (error != cudaSuccess) {
		fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(error));
		exit(1);
	}
}

__global__ void store(int *to, int number)
{
	*to = number;
}

/* via does not wait for kernels, so the program must, before it lets anyone use their results. */
static void store_and_wait(void *to, int number)
{
	store<<<1, 1>>>((int *)to, number);
	CHECK(cudaGetLastError());
	CHECK(cudaDeviceSynchronize());
}

static void exchange(fi_via_ops *via, fid_ep *endpoint, fid_cntr *writes, fi_addr_t *members,
		     int me)
{
	void *inbox, *outbox, *theirs;
	fi_via_heap *heap;
	fi_via_npa npa;
	int found;

	CHECK(via->device_heap_create(endpoint, members, 2, 1 << 20, 0, &heap));
	CHECK(via->heap_alloc(heap, sizeof(int), 0, &inbox));
	CHECK(via->heap_alloc(heap, sizeof(int), 0, &outbox));
	CHECK(via->heap_pointer(heap, inbox, !me, &theirs));
	store_and_wait(theirs ? theirs : outbox, 100 + me);
	if (!theirs) {
		CHECK(via->heap_translate(heap, inbox, !me, &npa));
		CHECK(fi_write(endpoint, outbox, sizeof(int), NULL, npa.node, npa.addr, npa.key,
			       NULL));
		CHECK(fi_cntr_wait(writes, 1, -1));
	}
	CHECK(via->heap_barrier(heap));
	CHECK(cudaMemcpy(&found, inbox, sizeof(found), cudaMemcpyDeviceToHost));
	printf("%d sent by %s, and found %d\n", me, theirs ? "a kernel's store" : "fi_write",
	       found);
	CHECK(via->heap_destroy(heap));
}

int main()
{
	int channels[2], status = 0, me;
	char names[2][FI_NAME_MAX];
	size_t length = FI_NAME_MAX;
	fi_cntr_attr counter_attributes = { FI_CNTR_EVENTS_COMP, FI_WAIT_UNSPEC };
	fi_av_attr av_attributes = { FI_AV_TABLE };
	fi_addr_t members[2];
	fi_info *hints, *info;
	fid_fabric *fabric;
	fid_domain *domain;
	fid_ep *endpoint;
	fid_cntr *writes;
	fi_via_ops *via;
	fid_av *av;

	CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channels));
	CHECK(me = fork());
	me = me == 0;
	close(channels[!me]);

	/* After the fork, and before fi_getinfo: via grants FI_HMEM once the driver is loaded. */
	CHECK(cudaFree(NULL));
	if (!(hints = fi_allocinfo()))
		return 1;
	hints->caps = FI_RMA | FI_HMEM;
	hints->fabric_attr->prov_name = strdup("via");
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_open_ops(&domain->fid, FI_VIA_OPS, 0, (void **)&via, NULL));
	CHECK(fi_av_open(domain, &av_attributes, &av, NULL));
	CHECK(fi_cntr_open(domain, &counter_attributes, &writes, NULL));
	CHECK(fi_endpoint(domain, info, &endpoint, NULL));
	CHECK(fi_ep_bind(endpoint, &writes->fid, FI_WRITE));
	CHECK(fi_ep_bind(endpoint, &av->fid, 0));
	CHECK(fi_enable(endpoint));

	CHECK(fi_getname(&endpoint->fid, names[me], &length));
	CHECK(write(channels[me], names[me], length));
	CHECK(read(channels[me], names[!me], length));
	for (int i = 0; i < 2; i++)
		CHECK(fi_av_insert(av, names[i], 1, &members[i], 0, NULL) - 1);
	exchange(via, endpoint, writes, members, me);

	for (fid *object : { &endpoint->fid, &writes->fid, &av->fid, &domain->fid, &fabric->fid })
		CHECK(fi_close(object));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	if (me == 0)
		wait(&status);
	return status != 0;
}
