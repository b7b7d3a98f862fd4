/* SPDX-License-Identifier: BSD-2-Clause */
/* Lets a forked child use a domain of its parent. No other thread may use the domain meanwhile. */
#pragma once

#include "endpoint/domain.h"

/*
 * Whether the domain has no devices and no peers, and no call was using it during the fork. The
 * caller must also know that all its endpoints are enabled, and that no region is in shared memory.
 */
bool via_domain_can_be_inherited(struct via_domain *domain);
/* Binds the endpoints' addresses again, which fails while another process holds one. */
int via_domain_inherit(struct via_domain *domain);
