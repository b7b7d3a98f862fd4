/* SPDX-License-Identifier: BSD-2-Clause */
/* Long local transfers by cross-memory attach, where each side works on the other's memory. */
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "harness/observe.h"

static struct endpoint *lending_endpoint(const char *choice)
{
	/* Yama would keep siblings apart. */
	setting("ALLOW_PTRACE", "on");
	setting("CMA", choice);
	return ENDPOINT(.caps = FI_RMA);
}

static const struct choice {
	const char *name, *settings[2];
	bool lends, by_chance; /* the default depends on which side is faster */
} choices[] = { { "on", { "on", " Yes" }, .lends = true },
		{ "auto", { NULL, "AUTO" }, .by_chance = true },
		{ "off", { "off", "off" }, .lends = false },
		{ "off_on_one_side", { "on", "off" }, .lends = false } };

TEST(long_transfers_are_copied_once_if_both_sides_allow_it, ROWS(choices), .paths = PATH_SHM)
{
	const struct choice *choice = job.row;
	struct endpoint *e = lending_endpoint(choice->settings[job.rank]);
	size_t most = 5 * MIB;
	char *back = blank(most);

	region_open(e, blank(most), most, 0);
	for (size_t size = 8 * KIB - 1; size < most; size += size / 2) {
		pass_round(e, size, size);
		AWAIT(e, WRITE(e, .buffer = patterned(size, 1 + size), .size = size, .address = 3));
		AWAIT(e, READ(e, .buffer = back, .size = size, .address = 3));
		CHECK_PATTERN(back, size, 1 + size);
		CHECK_BLANK(back + size, BLANK_MARGIN);
	}
	if (!choice->by_chance)
		CHECK_EQ(stats_of(e).bytes_copied_once > 0, choice->lends);
}

static const struct consent {
	const char *name, *setting;
} consents[] = { { "given", "on" }, { "not_given", NULL } };

/* The verbs stage runs this with Yama's scope at 1. */
TEST(under_yama_peers_attach_only_by_consent, ROWS(consents), .paths = PATH_SHM)
{
	const struct consent *consent = job.row;
	FILE *yama = fopen("/proc/sys/kernel/yama/ptrace_scope", "re");
	int scope = yama ? fgetc(yama) - '0' : 0;
	struct endpoint *e;

	if (yama)
		fclose(yama);
	drop_privileges();
	setting("ALLOW_PTRACE", consent->setting);
	setting("CMA", "on");
	e = ENDPOINT();
	pass_round(e, MIB, 1);
	CHECK_EQ(stats_of(e).bytes_copied_once > 0, scope == 0 || (scope == 1 && consent->setting));
}

TEST(a_refusal_is_logged_once, .paths = PATH_SHM)
{
	struct endpoint *e;

	log_enable();
	e = lending_endpoint("on");
	refuse_system_call(SYS_process_vm_readv, EPERM);
	for (unsigned i = 0; i < 3; i++)
		pass_round(e, 16 * MIB, i);
	CHECK_EQ(log_count("no cross-memory attach"), 1);
}

TEST(a_send_succeeds_though_its_receiver_has_left_by_the_next_poll, .paths = PATH_SHM)
{
	struct endpoint *e = lending_endpoint("on");
	struct op *op;

	pass_round(e, 8, 0);
	if (job.rank == 0) {
		op = SEND(e, .buffer = patterned(MIB, 1), .size = MIB, .tag = 1);
		IDLE_BARRIER();
		AWAIT(e, op);
	} else {
		receive_pattern(e, MIB, 1);
		endpoint_close(e);
		IDLE_BARRIER();
	}
}

/* The target is the one that would be written to by another process. */
TEST(nothing_lands_after_a_region_is_closed, .paths = PATH_SHM)
{
	enum { ROUNDS = 150 };
	struct endpoint *e = lending_endpoint("on");
	char *memory = patterned(MIB, 1);
	atomic_uint *closed = job.board;

	for (unsigned round = 1; round <= ROUNDS; round++) {
		struct fid_mr *mr = job.rank == 1 ? region_open(e, memory, MIB, round) : NULL;
		uint64_t before = stats_of(e).bytes_received;

		BARRIER();
		while (job.rank == 0 && *closed < round)
			FINISH(e, WRITE(e, .buffer = memory, .size = MIB, .key = round));
		if (mr) {
			WAIT_UNTIL(stats_of(e).bytes_received > before + MIB + 64);
			close_early(e, &mr->fid);
			blank_fill(memory + MIB - 4 * KIB, 4 * KIB);
			*closed = round;
		}
		BARRIER();
		if (mr)
			CHECK_BLANK(memory + MIB - 4 * KIB, 4 * KIB);
	}
}
