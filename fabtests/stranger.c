/* SPDX-License-Identifier: BSD-2-Clause */
/* A name is a ticket: who gets in, on every link and at every type of endpoint. */
#include <netinet/in.h>
#include <stdio.h>

#include "harness/observe.h"

#define REMEDY "FI_VIA_ADMIT=anyone"

enum { OWNER, VISITOR, KEY = 1, SIZE = 64 };

/* The name as someone has it who knows only host and port. */
static struct name cut_down(struct name name)
{
	struct sockaddr_in6 ipv6;

	memcpy(&ipv6, name.bytes, sizeof(ipv6));
	if (ipv6.sin6_family == AF_INET6) {
		ipv6.sin6_flowinfo = ipv6.sin6_scope_id = 0;
		memcpy(name.bytes, &ipv6, sizeof(ipv6));
	} else {
		memset(name.bytes + offsetof(struct sockaddr_in, sin_zero), 0, 8);
	}
	return name;
}

/* The owner's host and port, with the ticket of another endpoint. */
static struct name with_ticket_of(struct name name, const struct name *other)
{
	memcpy(name.bytes + offsetof(struct sockaddr_in, sin_zero),
	       other->bytes + offsetof(struct sockaddr_in, sin_zero), 8);
	return name;
}

static void share_names(struct endpoint *e)
{
	allgather(&e->name, sizeof(e->name), e->names);
}

static void check_turned_away(struct endpoint *e)
{
	char *found = blank(SIZE);

	CHECK(strstr(AWAIT_ERROR(e, READ(e, .buffer = found, .size = SIZE, .key = KEY), FI_EACCES)
			     ->reason,
		     REMEDY));
	AWAIT_ERROR(e, WRITE(e, .buffer = zeroed(SIZE), .size = SIZE, .key = KEY), FI_EACCES);
	AWAIT_ERROR(e, SEND(e, .tag = 1), FI_EACCES);
	CHECK_BLANK(found, SIZE);
	CHECK_EQ(log_count(REMEDY), 1);
}

static void check_untouched(struct endpoint *e, const char *memory)
{
	struct fi_via_stats stats = stats_of(e);

	CHECK_PATTERN(memory, SIZE, 1);
	CHECK_EQ(stats.local_peers + stats.remote_peers + stats.unexpected_messages, 0);
}

static const struct attempt {
	const char *name;
	uint32_t format;
	bool guesses;
	const char *key;
} attempts[] = { { "ipv4", FI_SOCKADDR_IN, false, NULL },
		 { "ipv6", FI_SOCKADDR_IN6, false, NULL },
		 { "wrong_ticket", FI_SOCKADDR_IN, true, NULL },
		 { "with_the_job_key", FI_SOCKADDR_IN, false,
		   "3f9a60c2d81e47b5a0c7e2f49b6d1358" } };

TEST(host_and_port_let_nobody_in_and_the_whole_name_does, ROWS(attempts))
{
	const struct attempt *attempt = job.row;
	char *memory = patterned(SIZE, 1), *found = blank(SIZE);
	struct endpoint *e;

	setting("JOB_KEY", attempt->key);
	e = LONE_ENDPOINT(.caps = FI_RMA, .address_format = attempt->format);
	region_open(e, memory, SIZE, KEY);
	share_names(e);
	if (job.rank == VISITOR) {
		struct name name = attempt->guesses ? with_ticket_of(e->names[OWNER], &e->name)
						    : cut_down(e->names[OWNER]);

		e->partner = address_insert(e, &name);
		check_turned_away(e);
	}
	BARRIER();
	if (job.rank == OWNER)
		check_untouched(e, memory);
	BARRIER();
	if (job.rank == VISITOR) {
		e->partner = address_insert(e, &e->names[OWNER]);
		AWAIT(e, READ(e, .buffer = found, .size = SIZE, .key = KEY));
		CHECK_PATTERN(found, SIZE, 1);
	}
}

TEST(a_stranger_does_not_get_in_by_tcp_where_udp_is_dropped, .paths = PATH_AUTO,
     .own_network = true)
{
	struct endpoint *e = LONE_ENDPOINT(.caps = FI_RMA);
	char *memory = patterned(SIZE, 1);

	region_open(e, memory, SIZE, KEY);
	host_rule(job.host, "input", "meta l4proto udp reject");
	share_names(e);
	if (job.rank == VISITOR) {
		struct name name = cut_down(e->names[OWNER]);

		e->partner = address_insert(e, &name);
		check_turned_away(e);
	}
	BARRIER();
	if (job.rank == OWNER)
		check_untouched(e, memory);
}

TEST(no_context_of_a_scalable_endpoint_lets_a_stranger_in)
{
	enum { CONTEXTS = 3, BITS = 2 };
	struct endpoint *e = DOMAIN(.caps = FI_RMA, .rx_ctx_bits = BITS);
	char *memory = patterned(SIZE, 1);
	struct fid_ep *scalable;

	region_open(e, memory, SIZE, KEY);
	if (job.rank == OWNER) {
		e->info->ep_attr->rx_ctx_cnt = e->info->ep_attr->tx_ctx_cnt = CONTEXTS;
		CHECK_OK(fi_scalable_ep(e->domain, e->info, &scalable, NULL));
		own(e, &scalable->fid);
		CHECK_OK(fi_scalable_ep_bind(scalable, &e->av->fid, 0));
		CHECK_OK(fi_enable(scalable));
		e->name = name_of(&scalable->fid);
	} else {
		endpoint_enable(e);
	}
	share_names(e);
	for (int context = 0; job.rank == VISITOR && context < CONTEXTS; context++) {
		struct name name = cut_down(e->names[OWNER]);

		e->partner = fi_rx_addr(address_insert(e, &name), context, BITS);
		check_turned_away(e);
	}
	BARRIER();
	CHECK_PATTERN(memory, SIZE, 1);
}

TEST(a_stranger_s_datagrams_are_dropped_and_it_is_told_why,
     .paths = PATH_SHM | PATH_UDP | PATH_RAW | PATH_AUTO)
{
	struct endpoint *e = LONE_ENDPOINT(.type = FI_EP_DGRAM);

	share_names(e);
	if (job.rank == VISITOR) {
		struct name name = cut_down(e->names[OWNER]);

		e->partner = address_insert(e, &name);
		FINISH(e, SEND(e, .tag = 1));
		WAIT_UNTIL(log_count(REMEDY));
		e->partner = address_insert(e, &e->names[OWNER]);
		AWAIT(e, SEND(e, .tag = 2));
	} else {
		CHECK_EQ(AWAIT(e, RECEIVE(e, .ignore = UINT64_MAX))->entry.tag, 2);
	}
}

TEST(a_listener_hears_nothing_of_a_stranger)
{
	struct endpoint *e = DOMAIN(.type = FI_EP_MSG);
	struct fid_eq *eq = eq_open(e);
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_cm_entry entry;
	struct fid_pep *listener;
	uint32_t event;

	if (job.rank == OWNER) {
		CHECK_OK(fi_passive_ep(e->fabric, e->info, &listener, NULL));
		own(e, &listener->fid);
		CHECK_OK(fi_pep_bind(listener, &eq->fid, 0));
		CHECK_OK(fi_listen(listener));
		e->name = name_of(&listener->fid);
	}
	share_names(e);
	if (job.rank == VISITOR) {
		CHECK_OK(fi_endpoint(e->domain, e->info, &e->ep, NULL));
		own(e, &e->ep->fid);
		CHECK_OK(fi_ep_bind(e->ep, &eq->fid, 0));
		endpoint_bind(e, e->ep, FI_TRANSMIT | FI_RECV);
		CHECK_OK(fi_connect(e->ep, cut_down(e->names[OWNER]).bytes, NULL, 0));
		WAIT_UNTIL(fi_eq_read(eq, &event, &entry, sizeof(entry), 0) == -FI_EAVAIL);
		CHECK(fi_eq_readerr(eq, &error, 0) > 0);
		CHECK_EQ(error.err, FI_EACCES);
		CHECK(strstr(error.err_data, REMEDY));
	}
	BARRIER();
	CHECK_EQ(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
}

static const struct opening {
	const char *name, *admit, *service;
} openings[] = { { "by_its_port", NULL, "4712" }, { "by_the_setting", " Anyone", NULL } };

TEST(a_public_endpoint_admits_anyone, ROWS(openings), .paths = PATH_RELIABLE, .own_network = true)
{
	const struct opening *opening = job.row;
	struct endpoint *e;

	setting("ADMIT", job.rank == OWNER ? opening->admit : NULL);
	e = LONE_ENDPOINT(.service = job.rank == OWNER ? opening->service : NULL);
	share_names(e);
	if (job.rank == VISITOR) {
		struct name name = cut_down(e->names[OWNER]);

		e->partner = address_insert(e, &name);
		send_pattern(e, MIB, 1);
	} else {
		receive_pattern(e, MIB, 1);
	}
}

/* Otherwise it could answer in the old endpoint's place, and use the caller's regions. */
TEST(whoever_takes_the_port_of_a_closed_endpoint_is_not_taken_for_it, .paths = PATH_RELIABLE,
     .own_network = true)
{
	struct endpoint *e;

	setting("PORT_RANGE", job.rank == OWNER ? "4713-4713" : NULL);
	e = ENDPOINT();
	if (job.rank == OWNER) {
		endpoint_close(e);
		e = LONE_ENDPOINT(.node = host_address(job.host), .service = "4713");
	}
	BARRIER();
	if (job.rank == VISITOR)
		AWAIT_ERROR(e, SEND(e, .tag = 1), FI_EACCES);
	BARRIER();
	CHECK_EQ(stats_of(e).unexpected_messages, 0);
}

static const struct family {
	const char *name;
	uint32_t format;
} families[] = { { "ipv4", FI_SOCKADDR_IN }, { "ipv6", FI_SOCKADDR_IN6 } };

TEST(the_text_of_a_name_holds_its_ticket, ROWS(families), .paths = PATH_RELIABLE)
{
	struct endpoint *e =
		LONE_ENDPOINT(.address_format = ((const struct family *)job.row)->format);
	struct name found = { .size = sizeof(found.bytes) };
	char text[200];
	size_t size = sizeof(text);
	fi_addr_t unused;

	share_names(e);
	CHECK(fi_av_straddr(e->av, e->names[!job.rank].bytes, text, &size));
	CHECK_EQ(fi_av_insertsvc(e->av, text, NULL, &e->partner, 0, NULL), 1);
	CHECK_OK(fi_av_lookup(e->av, e->partner, found.bytes, &found.size));
	CHECK(!memcmp(found.bytes, e->names[!job.rank].bytes, found.size));
	pass_round(e, 8, 1);
	text[size - 2] ^= text[size - 2] == '0' ? '0' ^ '1' : text[size - 2] ^ '0';
	CHECK_EQ(fi_av_insertsvc(e->av, text, NULL, &unused, 0, NULL), 0);
}

/* The visitor's own endpoint is private, so the server can call it back only with its ticket. */
TEST(the_address_of_an_unknown_sender_holds_its_ticket, .paths = PATH_RELIABLE)
{
	struct endpoint *e = LONE_ENDPOINT(.caps = FI_SOURCE | FI_SOURCE_ERR, .unattended = true);
	struct fi_cq_err_entry error = { 0 };
	struct fi_cq_tagged_entry entry;

	share_names(e);
	if (job.rank == VISITOR) {
		CHECK_OK(fi_tinject(e->ep, NULL, 0, address_insert(e, &e->names[OWNER]), 1));
		return;
	}
	CHECK_OK(fi_trecv(e->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	WAIT_UNTIL(fi_cq_read(e->cq, &entry, 1) == -FI_EAVAIL);
	CHECK_EQ(fi_cq_readerr(e->cq, &error, 0), 1);
	CHECK(!memcmp(error.err_data, e->names[VISITOR].bytes, e->names[VISITOR].size));
}
