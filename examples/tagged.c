/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tagged messages between two processes. The child sends two, and the parent picks them by their
 * tags in the other order.
 *
 *	cc tagged.c -o tagged -lfabric && ./tagged [PROVIDER]
 */
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TAG_GREETING = 1, TAG_FAREWELL = 2, PATIENCE_MS = 30000 };

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static struct fid_av *av;
static struct fid_cq *cq;
static struct fid_ep *endpoint;

static void check(ssize_t result, const char *call)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s (FI_LOG_LEVEL=info says more)\n", call,
			fi_strerror((int)-result));
		exit(1);
	}
}

#define CHECK(call) check(call, #call)

static void open_endpoint(const char *provider)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_info *hints = fi_allocinfo(), *info;

	check(hints ? 0 : -FI_ENOMEM, "fi_allocinfo");
	hints->caps = FI_TAGGED;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup(provider);
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_av_open(domain, &av_attr, &av, NULL));
	CHECK(fi_cq_open(domain, &cq_attr, &cq, NULL));
	CHECK(fi_endpoint(domain, info, &endpoint, NULL));
	CHECK(fi_ep_bind(endpoint, &av->fid, 0));
	CHECK(fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(endpoint));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

static void close_endpoint(void)
{
	CHECK(fi_close(&endpoint->fid));
	CHECK(fi_close(&cq->fid));
	CHECK(fi_close(&av->fid));
	CHECK(fi_close(&domain->fid));
	CHECK(fi_close(&fabric->fid));
}

/* Names travel by any means: a socket here, the launcher in an MPI job. */
static fi_addr_t exchange_names(int channel)
{
	char name[FI_NAME_MAX];
	size_t length = sizeof(name);
	fi_addr_t peer;

	CHECK(fi_getname(&endpoint->fid, name, &length));
	if (write(channel, name, length) <= 0 || read(channel, name, sizeof(name)) <= 0)
		check(-FI_EIO, "exchanging names");
	if (fi_av_insert(av, name, 1, &peer, 0, NULL) != 1)
		check(-FI_EINVAL, "fi_av_insert");
	return peer;
}

static void await_completion(void)
{
	struct fi_cq_tagged_entry entry;
	struct fi_cq_err_entry failure = { 0 };
	ssize_t result = fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS);

	if (result == -FI_EAVAIL && fi_cq_readerr(cq, &failure, 0) == 1)
		result = -failure.err;
	check(result, "waiting for a completion");
}

static void send_text(fi_addr_t peer, uint64_t tag, const char *text)
{
	ssize_t result;

	/* -FI_EAGAIN is back-pressure. Reading the queue lets the provider make room. */
	while ((result = fi_tsend(endpoint, text, strlen(text), NULL, peer, tag, NULL)) ==
	       -FI_EAGAIN)
		fi_cq_read(cq, NULL, 0);
	check(result, "fi_tsend");
	await_completion();
}

static void receive_text(uint64_t tag)
{
	char text[64] = "";

	CHECK(fi_trecv(endpoint, text, sizeof(text) - 1, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
	await_completion();
	printf("tag %d: %s\n", (int)tag, text);
}

int main(int argc, char **argv)
{
	int channels[2], status = 0;
	fi_addr_t peer;
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channels) || (child = fork()) < 0) {
		perror("cannot start the second process");
		return 1;
	}
	close(channels[child != 0]);
	open_endpoint(argc > 1 ? argv[1] : "via");
	peer = exchange_names(channels[child == 0]);
	if (child == 0) {
		send_text(peer, TAG_FAREWELL, "goodbye");
		send_text(peer, TAG_GREETING, "hello");
	} else {
		receive_text(TAG_GREETING);
		receive_text(TAG_FAREWELL);
	}
	close_endpoint();
	if (child != 0)
		waitpid(child, &status, 0);
	return status != 0;
}
