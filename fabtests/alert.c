/* SPDX-License-Identifier: BSD-2-Clause */
/* A fault that will end the job prints one line unasked, and nothing else does. */
#include "harness/observe.h"

/* Call it first. Returns the number of lines that each cause should print. */
static unsigned as_rank_7(bool quiet)
{
	CHECK_OK(unsetenv("FI_LOG_LEVEL"));
	/* A debug build of libfabric would show warnings unasked. */
	CHECK_OK(setenv("FI_LOG_PROV", "none", 1));
	CHECK_OK(setenv("OMPI_COMM_WORLD_RANK", "7", 1));
	setting("QUIET", quiet ? "Yes" : NULL);
	return !quiet;
}

static const struct slip {
	const char *name, *setting, *value, *says;
	int error;
	bool quiet;
} slips[] = {
	{ "value", "PEER_TIMEOUT", "soon", "FI_VIA_PEER_TIMEOUT=soon: use a time", -FI_ENODATA,
	  false },
	{ "interface", "IFACE", "nowhere0", "nowhere0", -FI_ENODATA, false },
	{ "name", "JOBKEY", "a secret", "did you mean FI_VIA_JOB_KEY?", 0, false },
	{ "quiet", "LINK", "pigeon", "pigeon", -FI_ENODATA, true },
};

TEST(a_mistyped_setting_is_told_once, ROWS(slips), .ranks = 1, .paths = PATH_SHM)
{
	const struct slip *slip = job.row;
	unsigned lines = as_rank_7(slip->quiet);

	setting(slip->setting, slip->value);
	for (unsigned i = 0; i < 3; i++) {
		struct fi_info *info = NULL;

		CHECK_EQ(fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &info), slip->error);
		fi_freeinfo(info);
	}
	CHECK_EQ(log_count("via: rank 7 on "), lines);
	CHECK_EQ(log_count(slip->says), lines);
	CHECK_EQ(log_count("a secret"), 0);
}

TEST(a_job_that_does_not_name_via_hears_nothing, .ranks = 1, .paths = PATH_SHM)
{
	struct fi_info *info = NULL;

	as_rank_7(false);
	CHECK_OK(unsetenv("FI_PROVIDER"));
	setting("LINK", "pigeon");
	setting("JOBKEY", "a secret");
	fi_getinfo(API_VERSION, NULL, NULL, 0, NULL, &info);
	fi_freeinfo(info);
	CHECK_EQ(log_count("FI_VIA_"), 0);
}

TEST(a_wrong_key_is_told_once, .paths = PATH_SHM | PATH_UDP)
{
	struct endpoint *e;

	as_rank_7(false);
	setting("JOB_KEY", job.rank ? THEIR_KEY : OUR_KEY);
	e = ENDPOINT();
	for (unsigned i = 0; i < 3 && job.rank == 0; i++)
		CHECK_EQ(FINISH(e, SEND(e, .flags = FI_DELIVERY_COMPLETE)), FI_EKEYREJECTED);
	BARRIER();
	CHECK_EQ(log_count("via: "), job.rank == 0);
	CHECK_EQ(log_count("key"), job.rank == 0);
}

TEST(a_peer_that_never_answers_is_told, .paths = PATH_UDP, .own_network = true)
{
	struct endpoint *e;

	as_rank_7(false);
	impatient_rank(0, "0.3");
	e = ENDPOINT();
	if (job.rank == 1)
		return;
	switch_drop(0, "meta l4proto { udp, tcp }");
	SEND(e, .call = CALL_INJECT);
	WAIT_UNTIL(log_count("it never answered"));
	endpoint_close(e);
	CHECK_EQ(log_count("via: rank 7 on "), 1);
}

static const struct loss {
	const char *name;
	bool pending;
} losses[] = { { "idle", false }, { "pending", true } };

TEST(a_lost_peer_is_told_only_if_work_is_lost, ROWS(losses), .paths = PATH_SHM)
{
	const struct loss *loss = job.row;
	struct endpoint *e;

	as_rank_7(false);
	e = ENDPOINT();
	if (job.rank == 1) {
		AWAIT(e, RECEIVE(e));
		WAIT_UNTIL(false);
	}
	AWAIT(e, SEND(e, .flags = FI_DELIVERY_COMPLETE));
	if (loss->pending) {
		struct op *op = SEND(e, .buffer = allocate(4 * MIB), .size = 4 * MIB);

		rank_kill(1);
		CHECK(FINISH(e, op));
	} else {
		rank_kill(1);
		WAIT_UNTIL(!stats_of(e).local_peers);
	}
	CHECK_EQ(log_count("via: "), loss->pending);
}
