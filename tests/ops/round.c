/* SPDX-License-Identifier: BSD-2-Clause */
/* Rounds among the members of one host, all run in turns in this process, on machines of any size.
 */
#include "ops/collective/round.h"

#include <criterion/criterion.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <via/topology.h>

enum { MEMBERS_MAX = 256, PACKAGES = 2, CORES_PER_CACHE = 8 };

static const size_t counts[] = { 4, 8, 9, 16, 33, 64, 128, MEMBERS_MAX };
static _Alignas(4096) struct via_board boards[MEMBERS_MAX];
static struct via_neighbour neighbours[MEMBERS_MAX];
static struct via_rounds members[MEMBERS_MAX];
static uint16_t parents[MEMBERS_MAX], links[MEMBERS_MAX][MEMBERS_MAX];
static uint32_t places[MEMBERS_MAX];
static void *woken;
static volatile size_t running; /* the member whose turn it is */

static void wake(void *peer)
{
	woken = peer;
}

/* Ranks are dealt to the packages in turn, so neighbours in rank are far apart. */
static void form(size_t count)
{
	memset(boards, 0, sizeof(boards));
	for (size_t i = 0; i < count; i++) {
		places[i] = (i % PACKAGES + 1) << 16 | (i / PACKAGES / CORES_PER_CACHE + 1);
		neighbours[i] = (struct via_neighbour){ &boards[i], &members[i] };
	}
	via_tree_build(places, count, parents);
	for (size_t i = 0; i < count; i++) {
		members[i] = (struct via_rounds){ .members = neighbours,
						  .links = links[i],
						  .own = i,
						  .wake = wake,
						  .reduces = true,
						  .datatype = FI_UINT64,
						  .op = FI_SUM,
						  .length = 8 };
		via_rounds_link(&members[i], parents, count);
	}
}

static size_t levels_of(size_t count)
{
	return count <= 8 ? 1 : count <= 64 ? 2 : 3;
}

static void begin(size_t member)
{
	via_store64(members[member].line.body.bytes, member + 1);
	via_round_begin(&members[member], VIA_NEEDS_ALL);
}

/* Members that are not alive take no part. */
static void run_round(size_t count)
{
	bool over[MEMBERS_MAX] = { 0 };

	for (size_t i = 0; i < count; i++)
		begin(i);
	for (size_t turn = 0; turn < 16 * count; turn++) {
		size_t i = running = turn % count;

		if (!over[i])
			over[i] = !neighbours[i].peer || via_round_advance(&members[i]);
	}
	for (size_t i = 0; i < count; i++)
		cr_assert(over[i]);
}

Test(round, all_get_the_sum_lap_after_lap)
{
	for (size_t i = 0; i < via_count_of(counts); i++) {
		form(counts[i]);
		for (unsigned round = 0; round < VIA_BOARD_LINES + 2; round++) {
			size_t right = 0;

			run_round(counts[i]);
			for (size_t j = 0; j < counts[i]; j++)
				right += via_load64(members[j].line.body.bytes) ==
					 counts[i] * (counts[i] + 1) / 2;
			cr_assert_eq(right, counts[i]);
		}
	}
}

/* ThreadSanitizer makes atomic accesses inside its own locks, where no handler may run. */
#ifdef __has_feature
#if __has_feature(thread_sanitizer)
#define __SANITIZE_THREAD__ // NOLINT(bugprone-reserved-identifier)
#endif
#endif
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)

enum { LINES = sizeof(boards) / VIA_CACHE_LINE, TRAP_FLAG = 0x100, FAULT_WAS_WRITE = 2 };
enum { READ = 1, WRITTEN = 2 };

static volatile uint8_t touches[MEMBERS_MAX][LINES];

/* Every access to a board faults. This notes it, and lets that one instruction through. */
static void note_access(int signal, siginfo_t *info, void *context)
{
	greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
	size_t line = ((uintptr_t)info->si_addr - (uintptr_t)boards) / VIA_CACHE_LINE;

	if (signal == SIGTRAP) {
		mprotect(boards, sizeof(boards), PROT_NONE);
		registers[REG_EFL] &= ~TRAP_FLAG;
		return;
	}
	if (line >= LINES)
		abort();
	touches[running][line] |= registers[REG_ERR] & FAULT_WAS_WRITE ? WRITTEN : READ;
	mprotect(boards, sizeof(boards), PROT_READ | PROT_WRITE);
	registers[REG_EFL] |= TRAP_FLAG;
}

static void trace_round(size_t count)
{
	struct sigaction action = { .sa_sigaction = note_access, .sa_flags = SA_SIGINFO };

	memset((void *)touches, 0, sizeof(touches));
	cr_assert(!sigaction(SIGSEGV, &action, NULL) && !sigaction(SIGTRAP, &action, NULL));
	cr_assert(!mprotect(boards, sizeof(boards), PROT_NONE));
	run_round(count);
	cr_assert(!mprotect(boards, sizeof(boards), PROT_READ | PROT_WRITE));
}

/* Of each neighbour in the tree, a member reads its line and whether it sleeps. */
Test(round, each_member_touches_few_cache_lines_and_writes_only_its_own)
{
	for (size_t i = 0; i < via_count_of(counts); i++) {
		size_t count = counts[i], most = levels_of(count) * VIA_TREE_RADIX, total = 0;
		uint16_t users[LINES] = { 0 };

		form(count);
		trace_round(count);
		for (size_t member = 0; member < count; member++) {
			size_t touched = 0, written = 0;

			for (size_t line = 0; line < LINES; line++) {
				if (!touches[member][line])
					continue;
				touched++;
				cr_assert_leq(++users[line], most);
				if (!(touches[member][line] & WRITTEN))
					continue;
				written++;
				cr_assert_eq(line * VIA_CACHE_LINE / sizeof(struct via_board),
					     member);
			}
			cr_assert(written == 1 || written == 2);
			cr_assert(touched > written && touched <= 2 * most);
			total += touched;
		}
		cr_assert_leq(total, 5 * count + 2 * (size_t)VIA_TREE_RADIX * VIA_TREE_RADIX);
	}
}

#endif

Test(round, each_member_has_few_links_and_few_cross_a_cache)
{
	for (size_t i = 0; i < via_count_of(counts); i++) {
		size_t count = counts[i], caches = via_max(count / CORES_PER_CACHE, PACKAGES);
		size_t levels = levels_of(count), far = 0, lines = 0;

		form(count);
		run_round(count);
		for (size_t j = 0; j < count; j++) {
			cr_assert_leq(members[j].link_count, levels * VIA_TREE_RADIX);
			cr_assert_eq(boards[j].down.round, !!members[j].child_count);
			lines += members[j].link_count;
			if (parents[j] == VIA_TREE_TOP)
				continue;
			far += places[j] != places[parents[j]];
			cr_assert(!((places[j] ^ places[parents[j]]) & VIA_PLACE_PACKAGE));
		}
		cr_assert_leq(lines, 2 * count + (size_t)VIA_TREE_RADIX * VIA_TREE_RADIX);
		cr_assert_leq(far, caches);
	}
}

Test(round, any_members_death_fails_all_others)
{
	for (size_t dead = 0; dead < 33; dead++) {
		form(33);
		neighbours[dead].peer = NULL;
		run_round(33);
		for (size_t i = 0; i < 33; i++)
			cr_assert(i == dead || members[i].line.error);
	}
}

Test(round, all_learn_of_one_unequal_call)
{
	form(128);
	members[127].line.body.signature = 1;
	run_round(128);
	for (size_t i = 0; i < 128; i++)
		cr_assert(members[i].line.flags & VIA_LINE_UNEQUAL);
}

Test(round, only_a_member_that_sleeps_is_woken)
{
	form(4);
	begin(0);
	cr_assert(!via_round_advance(&members[0]) && !woken);
	boards[0].sleeps_in = members[0].number;
	cr_assert(via_round_is_blocked(&members[0]));
	begin(1);
	via_round_advance(&members[1]);
	cr_assert(woken == &members[0] && !via_round_is_blocked(&members[0]));
}
