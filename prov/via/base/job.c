/* SPDX-License-Identifier: BSD-2-Clause */
/* A process's rank, from its launcher's variables, and its report to `via run`. */
#include <arpa/inet.h>
#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <via/job.h>
#include <via/system.h>

/*
 * Limits the wait for `via run` to acknowledge a report. A round trip within a site takes far less
 * than 20 ms, and nobody notices a job that ends 60 ms late.
 */
enum { ATTEMPTS = 3, ANSWER_MS = 20 };

static long number_in(const char *variable)
{
	const char *text = getenv(variable);
	char *end;
	long number = text ? strtol(text, &end, 10) : -1;

	return number >= 0 && end != text && !*end ? number : -1;
}

static long first_number_in(const char *const *variables, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		long number = number_in(variables[i]);

		if (number >= 0)
			return number;
	}
	return -1;
}

long via_job_rank(void)
{
	/*
	 * Slurm's variable comes last, because under another launcher inside Slurm it may number
	 * that launcher's daemons and not the ranks.
	 */
	static const char *const variables[] = {
		"OMPI_COMM_WORLD_RANK", "PMI_RANK",    "PMI_ID", "PMIX_RANK",
		"PALS_RANKID",		"SLURM_PROCID"
	};

	return first_number_in(variables, via_count_of(variables));
}

long via_job_local_ranks(void)
{
	long count = number_in("OMPI_COMM_WORLD_LOCAL_SIZE");

	return count > 0 ? count : number_in("MPI_LOCALNRANKS");
}

bool via_job_has_unseen_ranks(void)
{
	return number_in("MPI_LOCALNRANKS") > 1;
}

size_t via_job_eager_threshold(void)
{
	/* MPICH takes each setting under three names, and prefers them in this order. */
	static const char *const variables[] = { "MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD",
						 "MPIR_PARAM_CH4_OFI_EAGER_THRESHOLD",
						 "MPICH_CH4_OFI_EAGER_THRESHOLD" };
	long threshold = first_number_in(variables, via_count_of(variables));

	return threshold < 0 ? SIZE_MAX : (size_t)threshold;
}

void via_collector_format(const struct via_collector *collector, char text[VIA_COLLECTOR_TEXT_MAX])
{
	text += sprintf(text, "%016" PRIx64 ",%u", collector->token, collector->port);
	for (unsigned i = 0; i < collector->count; i++, text += strlen(text)) {
		const union via_address *address = &collector->addresses[i];

		*text++ = ',';
		if (address->any.sa_family == AF_INET)
			inet_ntop(AF_INET, &address->ipv4.sin_addr, text, INET6_ADDRSTRLEN);
		else
			inet_ntop(AF_INET6, &address->ipv6.sin6_addr, text, INET6_ADDRSTRLEN);
	}
}

int via_collector_parse(const char *text, struct via_collector *collector)
{
	char *at, host[INET6_ADDRSTRLEN];
	unsigned long port;

	*collector = (struct via_collector){ .token = strtoull(text, &at, 16) };
	if (*at != ',' || !(port = strtoul(at + 1, &at, 10)) || port > UINT16_MAX || *at != ',')
		return -EINVAL;
	collector->port = port;
	for (size_t length; *at; at += length) {
		union via_address *address = &collector->addresses[collector->count];

		length = strcspn(++at, ",");
		if (collector->count == VIA_COLLECTOR_ADDRESSES || length >= sizeof(host))
			return -EINVAL;
		snprintf(host, sizeof(host), "%.*s", (int)length, at);
		if (inet_pton(AF_INET, host, &address->ipv4.sin_addr))
			address->any.sa_family = AF_INET;
		else if (inet_pton(AF_INET6, host, &address->ipv6.sin6_addr))
			address->any.sa_family = AF_INET6;
		else
			return -EINVAL;
		collector->count++;
	}
	return 0;
}

/* `sockets` has one for IPv4 and one for IPv6. Returns whether the collector answered. */
static bool offer(const struct via_collector *collector, const struct via_report *report,
		  struct pollfd sockets[2], int wait_ms)
{
	uint64_t answer;

	for (unsigned i = 0; i < collector->count; i++) {
		union via_address address = collector->addresses[i];

		via_address_set_port(&address, collector->port);
		sendto(sockets[address.any.sa_family == AF_INET6].fd, report, sizeof(*report), 0,
		       &address.any, via_address_size(&address));
	}
	poll(sockets, 2, wait_ms);
	for (unsigned i = 0; i < 2; i++)
		if (recv(sockets[i].fd, &answer, sizeof(answer), 0) == sizeof(answer) &&
		    answer == report->serial)
			return true;
	return false;
}

void via_collector_tell(const struct via_collector *collector, const uint64_t *figures)
{
	enum { TYPE = SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK };
	/* Once a report has gone unanswered, later endpoints send theirs without waiting. */
	static atomic_bool unanswered;
	struct via_report report = { .token = htobe64(collector->token) };
	struct pollfd sockets[2] = { { .events = POLLIN }, { .events = POLLIN } };
	bool answered = false;

	if (via_random(&report.serial, sizeof(report.serial)))
		return;
	for (unsigned i = 0; i < VIA_FIGURES; i++)
		report.figures[i] = htobe64(figures[i]);
	sockets[0].fd = via_fd_keep(socket(AF_INET, TYPE, 0));
	sockets[1].fd = via_fd_keep(socket(AF_INET6, TYPE, 0));
	for (unsigned left = unanswered ? 1 : ATTEMPTS; left && !answered; left--)
		answered = offer(collector, &report, sockets, unanswered ? 0 : ANSWER_MS);
	unanswered = !answered;
	via_fd_close(sockets[0].fd);
	via_fd_close(sockets[1].fd);
}
