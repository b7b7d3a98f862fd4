/* SPDX-License-Identifier: BSD-2-Clause */
/* How an fi_info describes a network interface: by its `nic`, and by the name of its domain. */
#pragma once

#include <rdma/fabric.h>

#include "link/interface.h"

/* NULL without memory. fi_freeinfo closes it. */
struct fid_nic *via_fid_nic_new(const struct via_offer *offer);
/* Confines the choice of an interface to the one that `attr`, which may be NULL, names. */
void via_fid_name_domain(struct via_settings *settings, const struct fi_domain_attr *attr);
