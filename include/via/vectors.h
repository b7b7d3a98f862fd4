/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * On x86, code that uses the upper halves of the vector registers must clear them before it
 * returns. If it does not, the program's own SSE arithmetic runs at half its speed or less, until
 * something happens to clear them. ISA-L 2.30 forgets to, and we cannot know which build of a
 * library a host has. So via_vectors_clear follows every call of a library with vector code of its
 * own: the CRC and the ciphers.
 */
#pragma once

static inline void via_vectors_clear(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx"))
		__asm__ volatile("vzeroupper"
				 :
				 :
				 : "memory", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",
				   "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13",
				   "xmm14", "xmm15");
#endif
}
