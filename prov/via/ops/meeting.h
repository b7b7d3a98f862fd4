/* SPDX-License-Identifier: BSD-2-Clause */
/* A meeting is a blocking barrier that also works if its members were given unequal lists. */
#pragma once

#include "ops/collective.h"

/*
 * Returns when all members have called with the same list, and then gives the group an id of its
 * own; or with -FI_EINVAL if the lists differ. A barrier on the group must follow a success, so
 * that nobody begins the next meeting while another member is still in this one.
 */
int via_meet(struct via_group *group);

void via_meetings_peer_ended(struct via_ep *ep, uint64_t source, int error);
void via_meetings_clear(struct via_ep *ep);
