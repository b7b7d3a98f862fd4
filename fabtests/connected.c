/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_MSG: connecting, refusing, using and ending a connection. */
#include "harness/observe.h"

union event {
	struct fi_eq_cm_entry entry;
	char bytes[sizeof(struct fi_eq_cm_entry) + 512];
};

struct side {
	struct endpoint *e;
	struct fid_eq *eq;
	struct fid_pep *listener;
};

static struct side listen_on_rank_1(void)
{
	struct side side = { DOMAIN(.type = FI_EP_MSG, .caps = FI_RMA), NULL, NULL };
	struct endpoint *e = side.e;

	side.eq = eq_open(e);
	if (job.rank == 1) {
		CHECK_OK(fi_passive_ep(e->fabric, e->info, &side.listener, NULL));
		own(e, &side.listener->fid);
		CHECK_OK(fi_pep_bind(side.listener, &side.eq->fid, 0));
		CHECK_OK(fi_listen(side.listener));
		e->name = name_of(&side.listener->fid);
	}
	allgather(&e->name, sizeof(e->name), e->names);
	return side;
}

static void open_active(struct side side, struct fi_info *info)
{
	CHECK_OK(fi_endpoint(side.e->domain, info, &side.e->ep, NULL));
	own(side.e, &side.e->ep->fid);
	CHECK_OK(fi_ep_bind(side.e->ep, &side.eq->fid, 0));
	endpoint_bind(side.e, side.e->ep, FI_TRANSMIT | FI_RECV);
}

static void ask(struct side side)
{
	char greeting[300];

	pattern_fill(greeting, sizeof(greeting), 1);
	open_active(side, side.e->info);
	CHECK_EQ(fi_send(side.e->ep, NULL, 0, NULL, 0, NULL), -FI_EOPBADSTATE);
	CHECK_OK(fi_connect(side.e->ep, side.e->names[1].bytes, greeting, sizeof(greeting)));
}

static struct fi_info *await_request(struct side side)
{
	union event event;

	CHECK_EQ(eq_await(side.eq, FI_CONNREQ, &event, sizeof(event)), sizeof(event.entry) + 256);
	CHECK(event.entry.fid == &side.listener->fid);
	CHECK_PATTERN(event.entry.data, 256, 1);
	return event.entry.info;
}

static void take_request(struct side side)
{
	struct fi_info *info = await_request(side);

	open_active(side, info);
	fi_freeinfo(info);
}

static struct side connect_ranks(void)
{
	struct side side = listen_on_rank_1();
	union event event;

	if (job.rank == 0) {
		ask(side);
	} else {
		take_request(side);
		close_early(side.e, &side.listener->fid);
		CHECK_OK(fi_accept(side.e->ep, "yes", 4));
	}
	CHECK_EQ(eq_await(side.eq, FI_CONNECTED, &event, sizeof(event)),
		 sizeof(event.entry) + (job.rank == 0 ? 4 : 0));
	CHECK(event.entry.fid == &side.e->ep->fid);
	return side;
}

TEST(a_connection_carries_everything_and_ends_on_both_sides, ANY_MEMORY)
{
	struct side side = connect_ranks();
	struct endpoint *e = side.e;
	struct name peer = { .size = sizeof(peer.bytes) };
	char *memory = blank(MIB);
	union event event;

	e->name = name_of(&e->ep->fid);
	allgather(&e->name, sizeof(e->name), e->names);
	CHECK_OK(fi_getpeer(e->ep, peer.bytes, &peer.size));
	CHECK(!memcmp(peer.bytes, e->names[!job.rank].bytes, peer.size));
	region_open(e, memory, MIB, 1);
	pass_round(e, 10, 1);
	pass_round(e, MIB, 2);
	AWAIT(e, WRITE(e, .buffer = patterned(MIB, 3), .size = MIB, .key = 1));
	BARRIER();
	CHECK_PATTERN(memory, MIB, 3);
	if (job.rank == 0) {
		SEND(e, .call = CALL_INJECT, .buffer = patterned(100, 4), .size = 100, .tag = 4);
		CHECK_OK(fi_shutdown(e->ep, 0));
	}
	eq_await(side.eq, FI_SHUTDOWN, &event, sizeof(event));
	if (job.rank == 1)
		receive_pattern(e, 100, 4);
	CHECK_EQ(fi_send(e->ep, NULL, 0, NULL, 0, NULL), -FI_ENOTCONN);
}

/* The listener answers no request, and each client has gone when the next one asks. */
TEST(a_listener_keeps_a_bounded_number_of_requests, .paths = PATH_RELIABLE)
{
	struct fi_eq_err_entry error = { 0 };
	union event event;
	struct side side;

	setting("MAX_PEERS", job.rank ? "2" : NULL);
	side = listen_on_rank_1();
	for (unsigned i = 0; i < 2; i++) {
		if (job.rank == 0)
			ask(side);
		else
			fi_freeinfo(await_request(side));
		BARRIER();
		if (job.rank == 0)
			close_early(side.e, &side.e->ep->fid);
	}
	/* Until the listener has seen those two leave, it may refuse for want of peers. */
	for (bool refused = job.rank; !refused; close_early(side.e, &side.e->ep->fid)) {
		ask(side);
		CHECK_EQ(fi_eq_sread(side.eq, &(uint32_t){ 0 }, &event, sizeof(event), -1, 0),
			 -FI_EAVAIL);
		CHECK_EQ(fi_eq_readerr(side.eq, &error, 0), sizeof(error));
		CHECK_EQ(error.err, FI_ECONNREFUSED);
		refused = strstr(error.err_data, "refused the operation");
		error = (struct fi_eq_err_entry){ 0 };
	}
}

/* Otherwise the other side's next request could come before this connection's event. */
TEST(accepting_connects_at_once_and_ends_if_the_caller_has_gone, .paths = PATH_RELIABLE)
{
	struct side side = listen_on_rank_1();
	struct fi_info *info = NULL;
	union event event;
	uint32_t kind;

	if (job.rank == 0)
		ask(side);
	else
		info = await_request(side);
	BARRIER();
	if (job.rank == 0)
		close_early(side.e, &side.e->ep->fid);
	BARRIER();
	if (job.rank == 0)
		return;
	open_active(side, info);
	fi_freeinfo(info);
	CHECK_OK(fi_accept(side.e->ep, NULL, 0));
	CHECK_EQ(fi_eq_read(side.eq, &kind, &event, sizeof(event), 0), sizeof(event.entry));
	CHECK_EQ(kind, FI_CONNECTED);
	eq_await(side.eq, FI_SHUTDOWN, &event, sizeof(event));
}

static const struct refusal {
	const char *name;
	enum { REJECT, CLOSE_LISTENER, CLOSE_ENDPOINT, NO_LISTENER } how;
} refusals[] = { { "rejected", REJECT },
		 { "listener_closes", CLOSE_LISTENER },
		 { "endpoint_closes", CLOSE_ENDPOINT },
		 { "no_listener", NO_LISTENER } };

TEST(a_request_that_is_not_accepted_is_refused, ROWS(refusals), .paths = PATH_RELIABLE)
{
	const struct refusal *refusal = job.row;
	struct side side = listen_on_rank_1();
	struct fi_eq_err_entry error = { 0 };
	struct fi_info *info;
	union event event;

	if (job.rank == 1 && refusal->how == NO_LISTENER)
		close_early(side.e, &side.listener->fid);
	BARRIER();
	if (job.rank == 0) {
		ask(side);
		CHECK_EQ(fi_eq_sread(side.eq, &(uint32_t){ 0 }, &event, sizeof(event), -1, 0),
			 -FI_EAVAIL);
		CHECK_EQ(fi_eq_readerr(side.eq, &error, 0), sizeof(error));
		CHECK(error.err == FI_ECONNREFUSED && error.fid == &side.e->ep->fid);
		CHECK(refusal->how != REJECT || !strcmp(error.err_data, "no"));
		CHECK_EQ(log_count("via: "), 0);
	} else if (refusal->how != NO_LISTENER) {
		info = await_request(side);
		CHECK(side.listener);
		if (refusal->how == REJECT)
			CHECK_OK(fi_reject(side.listener, info->handle, "no", 3));
		if (refusal->how == CLOSE_ENDPOINT) {
			open_active(side, info);
			CHECK_EQ(fi_reject(side.listener, info->handle, NULL, 0), -FI_EOPBADSTATE);
		}
		close_early(side.e, refusal->how == CLOSE_ENDPOINT ? &side.e->ep->fid
								   : &side.listener->fid);
		if (refusal->how == CLOSE_LISTENER)
			CHECK_EQ(fi_endpoint(side.e->domain, info, &side.e->ep, NULL),
				 -FI_ECONNABORTED);
		fi_freeinfo(info);
	}
}

/* With only raw frames, no ICMP says that the listener has gone. */
TEST(a_caller_that_gets_no_answer_can_close, .paths = PATH_RAW, .seconds = 20)
{
	struct side side;

	setting("PEER_TIMEOUT", "off");
	side = listen_on_rank_1();
	if (job.rank == 1)
		close_early(side.e, &side.listener->fid);
	BARRIER();
	if (job.rank == 0) {
		ask(side);
		close_early(side.e, &side.e->ep->fid);
		CHECK_EQ(log_count("via: "), 0);
	}
}

TEST(a_stopped_caller_has_its_full_time_to_be_accepted, .paths = PATH_AUTO)
{
	struct fi_info *info = NULL;
	struct side side;
	union event event;

	setting("PEER_TIMEOUT", "3");
	side = listen_on_rank_1();
	if (job.rank == 0) {
		ask(side);
		eq_await(side.eq, FI_CONNECTED, &event, sizeof(event));
		return;
	}
	info = await_request(side);
	open_active(side, info);
	fi_freeinfo(info);
	close_early(side.e, &side.listener->fid);
	sleep_ms(100);
	rank_stop(0);
	sleep_ms(3500);
	rank_continue(0);
	sleep_ms(100);
	CHECK_OK(fi_accept(side.e->ep, NULL, 0));
}

TEST(the_death_of_an_idle_partner_is_a_shutdown, .paths = PATH_RELIABLE)
{
	struct side side = connect_ranks();
	union event event;

	BARRIER();
	if (job.rank == 1)
		IDLE_UNTIL(false);
	rank_kill(1);
	eq_await(side.eq, FI_SHUTDOWN, &event, sizeof(event));
}

static const struct obstacle {
	const char *name, *hook, *rule; /* on the client's host */
	bool one_port;
	unsigned delay_ms; /* before the server accepts */
} obstacles[] = {
	{ "a_stateful_firewall", "input", "meta l4proto { udp, tcp } ct state new reject", false,
	  0 },
	{ "nat", "postrouting", "masquerade fully-random", false, 0 },
	{ "nat_to_a_slow_server", "postrouting", "masquerade fully-random", false, 300 },
	{ "nat_to_one_tcp_port", "postrouting", "masquerade fully-random", true, 0 },
};

TEST(a_client_connects_through, ROWS(obstacles), .paths = PATH_AUTO, .own_network = true)
{
	const struct obstacle *obstacle = job.row;
	struct side side = listen_on_rank_1();
	union event event;

	if (job.rank == 0)
		host_rule(0, obstacle->hook, obstacle->rule);
	else if (obstacle->one_port)
		admit_only_tcp_to(&side.e->name);
	BARRIER();
	if (job.rank == 0) {
		ask(side);
	} else {
		take_request(side);
		CHECK_OK(fi_enable(side.e->ep));
		sleep_ms(obstacle->delay_ms);
		CHECK_OK(fi_accept(side.e->ep, NULL, 0));
	}
	eq_await(side.eq, FI_CONNECTED, &event, sizeof(event));
	pass_round(side.e, 8, 1);
	pass_round(side.e, MIB, 2);
}

/* The firewall drops the server's short frames, so the write's data overtakes the acceptance. */
TEST(a_long_write_may_overtake_the_acceptance, .paths = PATH_UDP, .own_network = true)
{
	enum { SIZE = 100 << 10 };
	struct side side = listen_on_rank_1();
	char *memory = blank(SIZE);
	union event event;

	if (job.rank == 0) {
		ask(side);
		region_open(side.e, memory, SIZE, 1);
	} else {
		take_request(side);
		CHECK_OK(fi_enable(side.e->ep));
	}
	BARRIER();
	if (job.rank == 0)
		host_rule(0, "input",
			  "meta l4proto udp meta length < 300 quota until 400 bytes drop");
	BARRIER();
	if (job.rank == 1)
		CHECK_OK(fi_accept(side.e->ep, NULL, 0));
	eq_await(side.eq, FI_CONNECTED, &event, sizeof(event));
	if (job.rank == 1)
		AWAIT(side.e, WRITE(side.e, .buffer = patterned(SIZE, 1), .size = SIZE, .key = 1,
				    .flags = FI_DELIVERY_COMPLETE | FI_COMPLETION));
	BARRIER();
	if (job.rank == 0)
		CHECK_PATTERN(memory, SIZE, 1);
}
