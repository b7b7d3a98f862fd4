/* SPDX-License-Identifier: BSD-2-Clause */
/* Who may talk to whom: keys on every path, and users on one host. */
#include <sched.h>

#include "harness/observe.h"

static const struct keying {
	const char *name;
	const char *job_keys[2], *auth_keys[2];
	bool agrees;
} keyings[] = {
	{ "same_job_key", { OUR_KEY, OUR_KEY }, { 0 }, true },
	{ "other_job_key", { OUR_KEY, THEIR_KEY }, { 0 }, false },
	{ "one_job_key", { OUR_KEY, NULL }, { 0 }, false },
	{ "same_auth_key", { OUR_KEY, THEIR_KEY }, { THIRD_KEY, THIRD_KEY }, true },
	{ "other_auth_key", { OUR_KEY, OUR_KEY }, { THEIR_KEY, THIRD_KEY }, false },
	{ "one_auth_key", { 0 }, { NULL, OUR_KEY }, false },
	{ "one_of_each", { OUR_KEY, NULL }, { NULL, OUR_KEY }, true },
};

static struct fi_info *hints_with(const char *key)
{
	struct fi_info *hints = hints_for(&(struct setup){ 0 });

	if (key) {
		hints->ep_attr->auth_key = (uint8_t *)strdup(key);
		hints->ep_attr->auth_key_size = strlen(key);
	}
	return hints;
}

TEST(only_holders_of_the_same_key_talk, ROWS(keyings), .paths = PATH_RELIABLE)
{
	const struct keying *keying = job.row;
	struct endpoint *e;

	setting("JOB_KEY", keying->job_keys[job.rank]);
	e = ENDPOINT(.hints = hints_with(keying->auth_keys[job.rank]));
	/* Each in turn, and then both at once. */
	for (unsigned turn = 0; turn < 3; turn++) {
		if (turn != !job.rank)
			CHECK_EQ(FINISH(e, SEND(e, .flags = FI_DELIVERY_COMPLETE)),
				 keying->agrees ? 0 : FI_EKEYREJECTED);
		BARRIER();
	}
	CHECK_EQ(stats_of(e).unexpected_messages, 2 * keying->agrees);
	CHECK_EQ(stats_of(e).local_peers, keying->agrees && job.path == PATH_SHM);
	BARRIER();
}

TEST(endpoints_of_one_process_keep_their_keys_apart, .ranks = 1, .paths = PATH_SHM)
{
	struct endpoint *e = LONE_ENDPOINT(.hints = hints_with(OUR_KEY));
	struct endpoint *other = LONE_ENDPOINT(.hints = hints_with(THEIR_KEY));

	e->partner = address_insert(e, &other->name);
	CHECK_EQ(FINISH(e, SEND(e)), FI_EKEYREJECTED);
	CHECK_EQ(stats_of(other).unexpected_messages, 0);
}

/* Each rank becomes a user of its own, and then the overflow uid of a namespace with no map. */
static void become_anonymous(void)
{
	uid_t user = 4000 + job.rank;
	bool failed, all[RANKS_MAX];

	/* The provider's file may be out of the new user's reach. */
	endpoint_close(DOMAIN());
	failed = seteuid(user) || unshare(CLONE_NEWUSER);
	allgather(&failed, sizeof(failed), all);
	if (all[0] || all[1])
		skip("there is only one user here, or no user namespace");
	CHECK_EQ(geteuid(), broadcast(0, geteuid()));
}

TEST(users_that_look_alike_share_no_memory, .paths = PATH_SHM)
{
	struct endpoint *e;

	become_anonymous();
	e = ENDPOINT();
	pass_round(e, 1000, 1);
	CHECK_EQ(stats_of(e).local_peers, 0);
}

TEST(users_that_look_alike_share_no_named_vector, .paths = PATH_SHM)
{
	struct fi_av_attr attr = { .name = "private" };
	struct endpoint *e;
	struct fid_av *av;

	become_anonymous();
	e = DOMAIN(.caps = FI_SHARED_AV);
	if (job.rank == 0) {
		CHECK_OK(fi_av_open(e->domain, &attr, &av, NULL));
		own(e, &av->fid);
	}
	BARRIER();
	if (job.rank == 1)
		CHECK_EQ(fi_av_open(e->domain, &attr, &av, NULL), -FI_EACCES);
}

TEST(a_listener_whose_user_has_changed_is_reached_by_the_network, .paths = PATH_SHM)
{
	struct endpoint *e = ENDPOINT();

	if (broadcast(1, job.rank == 1 && seteuid(4000)))
		skip("there is only one user here");
	if (job.rank == 0)
		send_pattern(e, 100, 1);
	else
		receive_pattern(e, 100, 1);
	CHECK_EQ(stats_of(e).local_peers, 0);
	BARRIER();
	CHECK_OK(seteuid(getuid()));
}
