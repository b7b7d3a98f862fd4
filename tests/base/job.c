/* SPDX-License-Identifier: BSD-2-Clause */
/* A process's rank, and the text that says where its report goes. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <via/job.h>

Test(job, prefers_the_launchers_rank_to_slurms)
{
	clearenv();
	cr_assert_eq(via_job_rank(), -1);
	setenv("SLURM_PROCID", "1", 1);
	cr_assert_eq(via_job_rank(), 1);
	/* Hydra sets this in place of PMI_RANK under -pmi-port. */
	setenv("PMI_ID", "5", 1);
	cr_assert_eq(via_job_rank(), 5);
}

Test(job, reads_a_collector_as_it_is_written)
{
	static const char given[] = "0123456789abcdef,4000,10.99.0.1,fd00::1";
	char text[VIA_COLLECTOR_TEXT_MAX];
	struct via_collector collector;

	cr_assert(!via_collector_parse(given, &collector));
	cr_assert(collector.port == 4000 && collector.count == 2);
	via_collector_format(&collector, text);
	cr_assert_str_eq(text, given);
}

Test(job, refuses_a_malformed_collector)
{
	static const char *const bad[] = { "all",     "1,4000",	     "1,4000,",
					   "1,0,::1", "1,65536,::1", "1,4000,host" };
	char text[256] = "1,4000";
	struct via_collector collector;

	for (size_t i = 0; i < via_count_of(bad); i++)
		cr_assert(via_collector_parse(bad[i], &collector), "%s", bad[i]);
	for (unsigned count = 1; count <= VIA_COLLECTOR_ADDRESSES + 1; count++) {
		snprintf(text + strlen(text), sizeof(text) - strlen(text), ",::1");
		cr_assert_eq(!via_collector_parse(text, &collector),
			     count <= VIA_COLLECTOR_ADDRESSES);
	}
}
