/* SPDX-License-Identifier: BSD-2-Clause */
/* Counts TCP connections by asking each descriptor. */
#include "tcp.h"

#include <arpa/inet.h>
#include <linux/tcp.h>

struct tcp_use tcp_use(const char *network)
{
	struct tcp_use use = { 0 };

	for (int fd = 0; fd < 1024; fd++) {
		struct sockaddr_in address = { 0 };
		struct tcp_info info = { 0 };
		char text[INET_ADDRSTRLEN];
		int listens = 0;

		if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) ||
		    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens,
			       &(socklen_t){ sizeof(int) }) ||
		    listens || getsockname(fd, (void *)&address, &(socklen_t){ sizeof(address) }))
			continue;
		inet_ntop(AF_INET, &address.sin_addr, text, sizeof(text));
		if (strncmp(text, network, strlen(network)) != 0)
			continue;
		use.connections++;
		use.receiving += info.tcpi_bytes_received >= MIB;
		use.bytes_received += info.tcpi_bytes_received;
		use.bytes_acknowledged += info.tcpi_bytes_acked;
	}
	return use;
}

void pass_bulk(struct endpoint *e)
{
	static char out[MIB], in[MIB];
	static uint64_t seed;
	struct op *received = RECEIVE(e, .buffer = in, .size = MIB, .tag = 1);

	pattern_fill(out, MIB, ++seed);
	AWAIT(e, SEND(e, .buffer = out, .size = MIB, .tag = 1));
	AWAIT(e, received);
	CHECK_PATTERN(in, MIB, seed);
}

void pass_bulk_until_streamed(struct endpoint *e, const char *network, unsigned connections)
{
	do
		pass_bulk(e);
	while (broadcast(0, tcp_use(network).receiving) < connections ||
	       broadcast(1, tcp_use(network).receiving) < connections);
}

struct endpoint *open_one_circuit(void)
{
	struct endpoint *e = ENDPOINT();

	if (job.rank == 0)
		send_pattern(e, 8, 0);
	else
		receive_pattern(e, 8, 0);
	return e;
}

struct endpoint *open_without_trials(void)
{
	setting("LINK", "tcp");
	return open_one_circuit();
}
