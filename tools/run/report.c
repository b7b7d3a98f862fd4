/* SPDX-License-Identifier: BSD-2-Clause */
/* Receives the ranks' reports, which via/job.h describes, and adds them up. */
#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <search.h>
#include <stdlib.h>
#include <via/job.h>
#include <via/system.h>

#include "run.h"

static struct {
	struct via_collector collector;
	uint64_t figures[VIA_FIGURES];
	void *serials; /* a tree of those that were counted, since a rank may send twice */
} summary;

static const struct {
	enum via_hindrance which;
	const char *text;
} hindrances[] = {
	{ VIA_HINDRANCE_SHARED_CPU, "ranks shared a CPU; start fewer, or bind each to a core" },
	{ VIA_HINDRANCE_QUOTA, "a CPU quota was in force; give the job whole cores" },
	{ VIA_HINDRANCE_NO_CMA, "cross-memory attach was refused; `via doctor` says why" },
	{ VIA_HINDRANCE_NO_SHM, "ranks on one machine used the network; see FI_VIA_SHM_DIR" },
	{ VIA_HINDRANCE_NO_RAW, "short messages could not take raw frames; see `via raw --help`" },
	{ VIA_HINDRANCE_NO_STREAM, "bulk got no TCP stream; check the firewall, and ulimit -n" },
	{ VIA_HINDRANCE_NO_UDP,
	  "UDP was blocked or lost much, so frames took TCP; check the firewall" },
};

/*
 * Lists this host's addresses, since we cannot know which of them the other hosts reach. Loopback
 * serves only if there is no other: on another host it would lead to a stranger's port.
 */
static void list_addresses(struct via_collector *collector, bool has_ipv6, bool loopback)
{
	struct ifaddrs *list;

	if (getifaddrs(&list))
		die(EXIT_PROBLEM, "cannot list this host's addresses: %s", strerror(errno));
	for (struct ifaddrs *at = list; at && collector->count < VIA_COLLECTOR_ADDRESSES;
	     at = at->ifa_next) {
		const union via_address *address = (const void *)at->ifa_addr;

		if (!address || !(at->ifa_flags & IFF_RUNNING) ||
		    loopback != !!(at->ifa_flags & IFF_LOOPBACK))
			continue;
		if (at->ifa_addr->sa_family == AF_INET)
			collector->addresses[collector->count++].ipv4 = address->ipv4;
		else if (has_ipv6 && at->ifa_addr->sa_family == AF_INET6 &&
			 !IN6_IS_ADDR_LINKLOCAL(&address->ipv6.sin6_addr))
			collector->addresses[collector->count++].ipv6 = address->ipv6;
	}
	freeifaddrs(list);
}

int report_open(void)
{
	enum { TYPE = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, BUFFER_SIZE = 8 << 20 };
	struct via_collector *collector = &summary.collector;
	int fd = socket(AF_INET6, TYPE, 0);
	union via_address any = { .ipv6.sin6_family = fd < 0 ? AF_INET : AF_INET6 };
	char text[VIA_COLLECTOR_TEXT_MAX];
	socklen_t size = sizeof(any);

	if (fd < 0)
		fd = socket(AF_INET, TYPE, 0);
	else
		setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int));
	if (fd < 0 || bind(fd, &any.any, size) || getsockname(fd, &any.any, &size) ||
	    via_random(&collector->token, sizeof(collector->token)))
		die(EXIT_PROBLEM, "cannot open a port for reports: %s", strerror(errno));
	/* All ranks end at once. The kernel grants as much of this as it may. */
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ BUFFER_SIZE }, sizeof(int));
	collector->port = via_address_port(&any);
	list_addresses(collector, any.any.sa_family == AF_INET6, false);
	if (!collector->count)
		list_addresses(collector, any.any.sa_family == AF_INET6, true);
	if (!collector->count)
		die(EXIT_PROBLEM, "cannot take reports: no interface of this host is up");
	via_collector_format(collector, text);
	must_set("FI_VIA_REPORT_TO", text);
	return fd;
}

static int compare_serials(const void *one, const void *other)
{
	return memcmp(one, other, sizeof(uint64_t));
}

static bool is_new(uint64_t serial)
{
	uint64_t *kept;

	if (tfind(&serial, &summary.serials, compare_serials))
		return false;
	kept = must_allocate(sizeof(*kept));
	*kept = serial;
	return tsearch(kept, &summary.serials, compare_serials);
}

void report_receive(int reports)
{
	struct via_report report;
	union via_address sender;
	socklen_t size = sizeof(sender);

	if (recvfrom(reports, &report, sizeof(report), 0, &sender.any, &size) != sizeof(report) ||
	    be64toh(report.token) != summary.collector.token)
		return;
	sendto(reports, &report.serial, sizeof(report.serial), 0, &sender.any, size);
	if (!is_new(report.serial))
		return;
	for (unsigned i = 0; i < VIA_FIGURES; i++) {
		if (i == VIA_FIGURE_HINDRANCES)
			summary.figures[i] |= be64toh(report.figures[i]);
		else
			summary.figures[i] += be64toh(report.figures[i]);
	}
}

static void print_bytes(const char *before, uint64_t bytes, const char *after)
{
	static const char *const units[] = { "B", "kB", "MB", "GB", "TB", "PB" };
	double amount = (double)bytes;
	size_t unit = 0;

	for (; amount >= 999.5 && unit + 1 < via_count_of(units); unit++)
		amount /= 1000;
	fprintf(stderr, "%s%.3g %s %s", before, amount, units[unit], after);
}

static double percent(uint64_t part, uint64_t whole)
{
	return whole ? 100 * (double)part / (double)whole : 0;
}

static void print_waits(const uint64_t *figures)
{
	uint64_t waited_ns = figures[VIA_FIGURE_WAITED_NS],
		 elapsed_ns = figures[VIA_FIGURE_ELAPSED_NS];

	fprintf(stderr,
		"via: ranks waited for %.0f%% of their time (%.3f of %.3f s, all ranks together)\n",
		percent(waited_ns, elapsed_ns), (double)waited_ns / 1e9, (double)elapsed_ns / 1e9);
}

static void print_size_class(unsigned size_class)
{
	bool is_last = size_class + 1 == VIA_SIZE_CLASSES;
	size_t limit = via_size_class_limit(size_class - is_last);
	int shift = limit >= VIA_MIB ? 20 : limit >= VIA_KIB ? 10 : 0;

	fprintf(stderr, "via:   %-5s %3zu %-3s", is_last ? "over" : "up to", limit >> shift,
		shift == 20 ? "MiB"
		: shift	    ? "KiB"
			    : "B");
}

static void print_sizes(const uint64_t *counts, const uint64_t *bytes)
{
	uint64_t all_counts = 0, all_bytes = 0;

	for (unsigned i = 0; i < VIA_SIZE_CLASSES; i++) {
		all_counts += counts[i];
		all_bytes += bytes[i];
	}
	if (all_counts)
		fputs("via: messages and one-sided operations, by size:\n", stderr);
	for (unsigned i = 0; i < VIA_SIZE_CLASSES; i++) {
		if (!counts[i])
			continue;
		print_size_class(i);
		fprintf(stderr, " %12" PRIu64 " (%3.0f%%)", counts[i],
			percent(counts[i], all_counts));
		print_bytes(" with ", bytes[i], "");
		fprintf(stderr, "(%.0f%%)\n", percent(bytes[i], all_bytes));
	}
}

static void print_figures(const uint64_t *figures)
{
	uint64_t sent = figures[VIA_FIGURE_FRAMES_SENT], resent = figures[VIA_FIGURE_FRAMES_RESENT];

	print_bytes("via: sent ", figures[VIA_FIGURE_SHM_BYTES], "by shared memory");
	print_bytes(", ", figures[VIA_FIGURE_NETWORK_BYTES] - figures[VIA_FIGURE_STREAM_BYTES],
		    "by frames");
	print_bytes(" and ", figures[VIA_FIGURE_STREAM_BYTES], "by streams\n");
	if (figures[VIA_FIGURE_DIRECT_ACCESSES])
		fprintf(stderr, "via: %" PRIu64 " one-sided operations were loads and stores\n",
			figures[VIA_FIGURE_DIRECT_ACCESSES]);
	if (figures[VIA_FIGURE_MPI_CALLS])
		fprintf(stderr,
			"via: took %" PRIu64 " collective calls from the MPI, over all ranks\n",
			figures[VIA_FIGURE_MPI_CALLS]);
	if (sent)
		fprintf(stderr, "via: %" PRIu64 " of %" PRIu64 " frames were sent again (%.1f%%)\n",
			resent, sent, percent(resent, sent));
	if (figures[VIA_FIGURE_PEERS_LOST])
		fprintf(stderr, "via: peers were lost %" PRIu64 " times\n",
			figures[VIA_FIGURE_PEERS_LOST]);
	print_sizes(figures + VIA_FIGURE_MESSAGES, figures + VIA_FIGURE_MESSAGE_BYTES);
	print_waits(figures);
	if (figures[VIA_FIGURE_UNSEEN_RANKS])
		fputs("via: what MPICH and Intel MPI pass through their own shared memory is not "
		      "counted, and waits for it may not be\n",
		      stderr);
	for (size_t i = 0; i < via_count_of(hindrances); i++)
		if (figures[VIA_FIGURE_HINDRANCES] & hindrances[i].which)
			fprintf(stderr, "via: slower than it could be: %s\n", hindrances[i].text);
}

void report_print(bool job_succeeded)
{
	const uint64_t *figures = summary.figures;

	if (figures[VIA_FIGURE_SHM_BYTES] || figures[VIA_FIGURE_NETWORK_BYTES] ||
	    figures[VIA_FIGURE_DIRECT_ACCESSES] || figures[VIA_FIGURE_MPI_CALLS])
		print_figures(figures);
	/* Ranks that are killed report nothing, so the silence of a failed job tells us nothing. */
	else if (!job_succeeded)
		return;
	else if (summary.serials)
		fputs("via: the job had nothing for via to send; within a host, MPICH and Intel "
		      "MPI "
		      "use their own shared memory\n",
		      stderr);
	else
		fprintf(stderr,
			"via: no rank reported: either the job did not use via, or its hosts do "
			"not reach UDP port %u of this one\n",
			summary.collector.port);
}
