/* SPDX-License-Identifier: BSD-2-Clause */
/* Hints of libfabric versions that the installed library may not pass on, and what answers promise.
 */
#include "ofi/hints.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#include "core/eq.h"
#include "core/request.h"

/* Room for the newer fields. */
static union {
	struct fi_domain_attr attr;
	char bytes[2 * sizeof(struct fi_domain_attr)];
} domain;
static struct fi_tx_attr tx;
static uint64_t caps;
static struct via_hints parts; /* of the last answer */
static char reason[VIA_REASON_MAX];

/* NULL if the hints are refused. */
static const struct fi_domain_attr *answer(uint32_t version)
{
	static struct via_hints hints;

	via_hints_init(
		&hints, version,
		&(struct fi_info){ .caps = caps, .tx_attr = &tx, .domain_attr = &domain.attr });
	via_hints_answer(&hints, FI_EP_RDM,
			 &(struct fi_info){ .tx_attr = &parts.tx,
					    .rx_attr = &parts.rx,
					    .ep_attr = &parts.ep,
					    .domain_attr = &parts.domain,
					    .fabric_attr = &parts.fabric });
	return via_hints_check(&hints, FI_EP_RDM, reason) ? &parts.domain : NULL;
}

Test(hints, keys_of_an_address_vector_are_refused_since_1_20)
{
	cr_assert(answer(FI_VERSION(1, 20)));
	via_domain_attr_tail(&domain.attr)->max_ep_auth_key = 1;
	cr_assert(answer(FI_VERSION(1, 19)));
	cr_assert(!answer(FI_VERSION(1, 20)) && strstr(reason, "max_ep_auth_key"));
}

Test(hints, peer_groups_are_refused_since_2_0)
{
	via_domain_attr_tail(&domain.attr)->max_group_id = 1;
	cr_assert(answer(FI_VERSION(1, 22)));
	cr_assert(!answer(FI_VERSION(2, 0)) && strstr(reason, "max_group_id"));
}

Test(hints, av_auth_key_is_granted_without_a_key)
{
	domain.attr.auth_key_size = VIA_AV_AUTH_KEY;
	cr_assert(!answer(FI_VERSION(1, 19)));
	cr_assert(answer(FI_VERSION(1, 20)));
	cr_assert_eq(answer(FI_VERSION(1, 20))->auth_key_size, VIA_AV_AUTH_KEY);
	domain.attr.auth_key = (uint8_t *)"key";
	cr_assert(!answer(FI_VERSION(1, 20)) && strstr(reason, "FI_AV_AUTH_KEY"));
}

/* MPIs list every mode that they can cope with. */
Test(hints, provider_keys_are_granted_when_listed_among_other_modes)
{
	domain.attr.mr_mode = FI_MR_PROV_KEY | FI_MR_ENDPOINT;
	cr_assert_eq(answer(FI_VERSION(1, 17))->mr_mode, FI_MR_PROV_KEY);
	domain.attr.mr_mode |= FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_LOCAL;
	cr_assert_eq(answer(FI_VERSION(1, 17))->mr_mode, FI_MR_PROV_KEY);
	domain.attr.mr_mode &= ~FI_MR_PROV_KEY;
	cr_assert_eq(answer(FI_VERSION(1, 17))->mr_mode, 0);
}

Test(hints, programs_that_list_raw_keys_and_count_remote_events_choose_their_keys)
{
	domain.attr.mr_mode = FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_RAW;
	caps = FI_RMA;
	cr_assert_eq(answer(FI_VERSION(1, 17))->mr_mode, FI_MR_PROV_KEY);
	caps |= FI_RMA_EVENT;
	cr_assert_eq(answer(FI_VERSION(1, 17))->mr_mode, 0);
	domain.attr.mr_mode &= ~FI_MR_RAW;
	cr_assert_eq(answer(FI_VERSION(1, 17))->mr_mode, FI_MR_PROV_KEY);
}

static size_t inject_size(void)
{
	cr_assert(answer(FI_VERSION(1, 17)), "%s", reason);
	return parts.tx.inject_size;
}

Test(hints, injects_stay_within_the_eager_threshold_of_mpich)
{
	cr_assert_eq(inject_size(), 65536);
	setenv("MPICH_CH4_OFI_EAGER_THRESHOLD", "1000", 1);
	cr_assert_eq(inject_size(), 1000);
	setenv("MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD", "131072", 1);
	cr_assert_eq(inject_size(), 65536);
	setenv("MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD", "16384", 1);
	cr_assert_eq(inject_size(), 16384);
	tx.inject_size = 20000;
	cr_assert_eq(inject_size(), 20000, "a program that asks for more is not MPICH");
}

Test(hints, no_text_exceeds_max_err_data)
{
	size_t most = answer(FI_VERSION(1, 17))->max_err_data;
	struct via_request request = { 0 };
	struct fi_eq_err_entry error = { 0 };
	char text[1000] = "";
	struct via_eq eq;

	cr_assert_geq(most, VIA_REASON_MAX);
	memset(text, 'x', sizeof(text) - 1);
	via_request_set_error(&request, -EIO, text);
	cr_assert(request.detail_size == most && strlen(request.detail) == most - 1);
	free(request.detail);

	cr_assert(!via_eq_init(&eq, FI_WAIT_NONE, NULL));
	via_eq_post_error(&eq, &(struct fi_eq_err_entry){ .prov_errno = EIO,
							  .err_data = text,
							  .err_data_size = sizeof(text) });
	cr_assert_gt(via_eq_read_error(&eq, &error, false, true), 0);
	cr_assert(error.err_data_size == most && strlen(error.err_data) == most - 1);
	via_eq_clear(&eq);
}
