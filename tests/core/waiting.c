/* SPDX-License-Identifier: BSD-2-Clause */
/* Which time counts as waiting. */
#include "core/waiting.h"

#include <criterion/criterion.h>
#include <via/times.h>

Test(waiting, counts_idle_polls_and_short_pauses_between_them)
{
	uint64_t after_work_ns = 1300 + VIA_INSTANT_NS + 1;

	via_waiting_start_timing(1000);
	via_waiting_polled(1100, 1110, false);
	via_waiting_polled(1200, 1210, false);
	cr_assert_eq(via_waiting_lap(1210).waited_ns, 110);
	via_waiting_polled(1220, 1250, true);
	via_waiting_polled(1290, 1300, false);
	via_waiting_polled(after_work_ns, after_work_ns + 10, false);
	cr_assert_eq(via_waiting_lap(after_work_ns + 10).waited_ns, 30);
}

Test(waiting, counts_each_instant_once)
{
	struct via_lap lap;

	cr_assert(!via_waiting_is_timed());
	via_waiting_start_timing(1000);
	via_waiting_start_timing(1050);
	via_waiting_blocked(1100, 1500);
	via_waiting_blocked(1200, 1400);
	via_waiting_blocked(1300, 1600);
	lap = via_waiting_lap(2000);
	cr_assert_eq(lap.elapsed_ns, 1000);
	cr_assert_eq(lap.waited_ns, 500);
	lap = via_waiting_lap(2100);
	cr_assert_eq(lap.elapsed_ns, 100);
	cr_assert_eq(lap.waited_ns, 0);
}
