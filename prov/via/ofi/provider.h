/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls through which libfabric's core enters the provider. */
#pragma once

#include <rdma/fabric.h>

int via_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **info);

int via_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context);
