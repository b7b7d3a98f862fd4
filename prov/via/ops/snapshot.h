/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The helper thread's socket for `via stat`. If it cannot be opened, the process runs without it.
 */
#pragma once

void via_snapshot_open(void);
void via_snapshot_close(void);
