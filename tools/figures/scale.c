/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What one of many costs, for scripts/figures: "via-scale KIND COUNT" prints its time in ns and its
 * resident memory in bytes. Both ends are in this process, which needs a network of its own.
 */
#include <stdlib.h>
#include <unistd.h>
#include <via/system.h>

#include "../session.h"

enum { PEERS_AT_ONCE = 64 };

static struct session near, far;

static size_t resident_bytes(void)
{
	FILE *file = fopen("/proc/self/statm", "re");
	char line[128];

	if (!file || !fgets(line, sizeof(line), file))
		die(EXIT_PROBLEM, "cannot read /proc/self/statm");
	fclose(file);
	return strtoul(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static void send_unexpected(size_t size, uint64_t tag)
{
	while (session_must_retry(&near, fi_tinject(near.ep, near.out, size, near.peer, tag)))
		session_poll(&far);
	session_poll(&far);
}

static void add_short_message(size_t number)
{
	send_unexpected(8, number);
}

static void add_long_message(size_t number)
{
	send_unexpected(4 * VIA_KIB, number);
}

static void add_receive(size_t number)
{
	POST(&far, fi_trecv(far.ep, far.in, 8, NULL, FI_ADDR_UNSPEC, number, 0, &far));
}

static void add_region(size_t number)
{
	struct fid_mr *mr;

	if (fi_mr_reg(far.domain, far.in, 8, FI_REMOTE_READ, 0, 2 + number, 0, &mr, NULL))
		die(EXIT_PROBLEM, "cannot register region %zu", number);
}

/* Every loopback address leads to the far end, and each is a peer of its own. */
static fi_addr_t insert_alias(size_t number)
{
	struct sockaddr_in alias;
	fi_addr_t peer;

	memcpy(&alias, far.card.name, sizeof(alias));
	alias.sin_addr.s_addr = htonl(INADDR_LOOPBACK + 1 + number);
	if (fi_av_insert(near.av, &alias, 1, &peer, 0, NULL) != 1)
		die(EXIT_PROBLEM, "cannot insert address %zu", number);
	return peer;
}

static void add_address(size_t number)
{
	insert_alias(number);
}

static void add_peer(size_t number)
{
	fi_addr_t peer = insert_alias(number);

	add_receive(number);
	POST(&near, fi_tsend(near.ep, near.out, 8, NULL, peer, number, &near));
	while (number % PEERS_AT_ONCE == PEERS_AT_ONCE - 1 && near.completed <= number + 1) {
		session_poll(&far);
		session_poll(&near);
	}
}

static const struct kind {
	const char *name;
	void (*add)(size_t number);
} kinds[] = { { "short-messages", add_short_message },
	      { "long-messages", add_long_message },
	      { "receives", add_receive },
	      { "regions", add_region },
	      { "addresses", add_address },
	      { "peers", add_peer } };

static void open_ends(void)
{
	union via_address anywhere = { .ipv4.sin_family = AF_INET };
	struct session_plan plan = { "via", &anywhere, FI_TAGGED | FI_RMA,
				     .buffer_size = 4 * VIA_KIB };

	session_open(&near, &plan);
	session_open(&far, &plan);
	if (near.card.error || far.card.error)
		die(EXIT_PROBLEM, "cannot open via");
	session_meet(&near, &far.card);
	add_receive(0);
	POST(&near, fi_tsend(near.ep, near.out, 8, NULL, near.peer, 0, &near));
	while (!near.completed || !far.completed) {
		session_poll(&far);
		session_poll(&near);
	}
}

int main(int argc, char **argv)
{
	const struct kind *kind = kinds, *end = kinds + via_count_of(kinds);
	size_t count = argc == 3 ? strtoul(argv[2], NULL, 10) : 0, before;
	uint64_t start_ns;

	while (count && kind < end && strcmp(kind->name, argv[1]) != 0)
		kind++;
	if (!count || kind == end)
		die(EXIT_USAGE, "this program is run by scripts/figures");
	open_ends();
	before = resident_bytes();
	start_ns = via_now_ns();
	for (size_t number = 0; number < count; number++)
		kind->add(number);
	printf("%zu %zu\n", (size_t)(via_now_ns() - start_ns) / count,
	       (resident_bytes() - before) / count);
	fflush(stdout);
	_exit(0);
}
