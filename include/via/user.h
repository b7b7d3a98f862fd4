/* SPDX-License-Identifier: BSD-2-Clause */
/* Whether a local process belongs to our user. */
#pragma once

#include <sys/types.h>
#include <via/base.h>

/* False for the overflow uid in a user namespace, where it stands for every user not mapped. */
bool via_user_is_distinct(uid_t user);
/* Whether the other end of a Unix connection is sure to have our effective user. */
bool via_user_is_at(int connection);
