/* SPDX-License-Identifier: BSD-2-Clause */
/* `via doctor`: may streams be used here, and does TCP reach an endpoint's port on another host? */
#include <errno.h>
#include <sys/resource.h>
#include <unistd.h>
#include <via/system.h>

#include "doctor.h"
#include "link/link.h"
#include "link/tcp.h"

/* As long as the provider waits for a stream to open. */
#define PATIENCE_NS (3 * VIA_SECOND)

struct offer {
	union via_address address;
	int32_t wanted, error; /* of listening */
};

struct trial {
	struct via_tcp tcp;
	struct via_tcp_socket call, caller;
	bool spoke;
};

static bool wants_streams(const struct via_settings *settings)
{
	return settings->max_streams &&
	       (settings->link == VIA_LINK_AUTO || settings->link == VIA_LINK_TCP);
}

void check_streams(const struct via_settings *settings)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	if (wants_streams(settings))
		finding(FINE, "streams", NULL, "bulk %s TCP, on up to %zu connections a process",
			settings->link == VIA_LINK_TCP ? "takes" : "may take",
			via_min(settings->max_streams, (size_t)limit.rlim_cur / 4));
	else if (!settings->max_streams)
		finding(settings->link == VIA_LINK_TCP ? WARNING : NOTE, "streams",
			"unset FI_VIA_MAX_STREAMS", "are switched off; frames carry all data");
	else
		finding(NOTE, "streams", "unset FI_VIA_LINK",
			"FI_VIA_LINK allows none; frames carry all data");
}

static ssize_t say(struct via_tcp_socket *socket)
{
	return via_tcp_write(socket, &(struct iovec){ &(char){ 0 }, 1 }, 1);
}

static ssize_t hear(struct via_tcp_socket *socket)
{
	return socket->readable ? via_tcp_read(socket, &(struct iovec){ &(char){ 0 }, 1 }, 1) : 0;
}

/* Waits a little, and echoes the other host's byte. */
static void serve(struct trial *trial)
{
	struct via_tcp_socket *ready[VIA_TCP_EVENTS_MAX];

	usleep(1000);
	via_tcp_poll(&trial->tcp, ready);
	if (trial->caller.fd < 0 && via_tcp_has_callers(&trial->tcp))
		via_tcp_accept(&trial->tcp, &trial->caller);
	if (hear(&trial->caller) > 0)
		say(&trial->caller);
}

/* Returns 0 once a byte has gone there and back. */
static int call(struct trial *trial, const union via_address *to)
{
	ssize_t result = via_tcp_dial(&trial->tcp, &trial->call, NULL, to, false);

	for (uint64_t end_ns = via_now_ns() + PATIENCE_NS; !result && via_now_ns() < end_ns;) {
		serve(trial);
		if (trial->spoke) {
			result = hear(&trial->call);
		} else if (trial->call.writable) {
			trial->spoke = true;
			result = say(&trial->call);
			result = result < 0 ? result : 0;
		}
	}
	return result > 0 ? 0 : result ? (int)result : -ETIMEDOUT;
}

static void judge(const char *direction, const struct offer *called, int error)
{
	if (called->error)
		finding(WARNING, "stream",
			"choose an FI_VIA_PORT_RANGE that is free for TCP too; frames carry on "
			"meanwhile",
			"%s: no stream opens, for want of a listener: %s", direction,
			strerror(-called->error));
	else if (error)
		finding(WARNING, "stream",
			"open the same ports for TCP as for UDP (FI_VIA_PORT_RANGE); frames carry "
			"on meanwhile",
			"%s: no stream opens to TCP port %u: %s", direction,
			via_address_port(&called->address), strerror(-error));
	else
		finding(FINE, "stream", NULL, "%s: a stream opens", direction);
}

static void try_both_ways(struct via_link *link, struct offer *ours, int control)
{
	struct trial trial = { .call.fd = -1, .caller.fd = -1 };
	int32_t there, back;
	struct offer theirs;

	via_address_set_port(&ours->address, via_link_port(link));
	ours->error = via_tcp_open(&trial.tcp, &ours->address, SIZE_MAX);
	if (!ours->error)
		ours->error = via_tcp_listen(&trial.tcp, NULL);
	control_exchange(control, ours, &theirs, sizeof(theirs));
	there = theirs.error ? theirs.error : call(&trial, &theirs.address);
	control_send(control, &there, sizeof(there));
	while (!control_is_ready(control))
		serve(&trial);
	control_receive(control, &back, sizeof(back));
	judge("to the other host", &theirs, there);
	judge("from the other host", ours, back);
	via_tcp_reset(&trial.tcp, &trial.call);
	via_tcp_reset(&trial.tcp, &trial.caller);
	via_tcp_close(&trial.tcp);
}

void check_stream_path(const struct via_settings *settings, int control)
{
	static const struct via_link_callbacks never_polled;
	struct via_settings udp = *settings;
	struct via_link_config config = { &never_polled, NULL, &udp, .dscp = -1 };
	struct offer ours = { .wanted = wants_streams(settings) }, theirs;
	char reason[VIA_REASON_MAX];
	struct via_link *link;

	/* A listener has the number of its endpoint's UDP port, so this takes one first. */
	udp.link = VIA_LINK_UDP;
	control_local_address(control, &ours.address);
	config.bind = config.host = ours.address;
	ours.error = via_link_open(&config, &link, reason);
	control_exchange(control, &ours, &theirs, sizeof(ours));
	if (!ours.wanted || !theirs.wanted)
		finding(NOTE, "stream", NULL,
			"FI_VIA_LINK or FI_VIA_MAX_STREAMS allows none on %s host; frames carry "
			"all data",
			ours.wanted ? "the other" : "this");
	else if (ours.error || theirs.error)
		finding(NOTE, "stream", NULL, "not tried, since a stream needs UDP too");
	else
		try_both_ways(link, &(struct offer){ ours.address, true, 0 }, control);
	if (!ours.error)
		via_link_close(link);
}
