/* SPDX-License-Identifier: BSD-2-Clause */
#pragma once

void report_init(void);
/* Counts a call that via took. The process tells `via run --report` the total as it exits. */
void report_count_call(void);
