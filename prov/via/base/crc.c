/* SPDX-License-Identifier: BSD-2-Clause */
/* Loads ISA-L for the CRC of long runs, and stands in for it on a host that lacks it. */
#include <pthread.h>
#include <via/crc.h>
#include <via/library.h>

#define POLYNOMIAL UINT32_C(0x82f63b78) /* Castagnoli's, with its bits reversed */

static uint32_t table[256];
static char failure[VIA_LIBRARY_REASON_MAX];

static void fill_table(void)
{
	for (uint32_t byte = 0; byte < via_count_of(table); byte++) {
		uint32_t crc = byte;

		for (unsigned bit = 0; bit < 8; bit++)
			crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
		table[byte] = crc;
	}
}

unsigned via_crc_by_table(unsigned char *bytes, int length, unsigned crc)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, fill_table);
	for (int i = 0; i < length; i++)
		crc = crc >> 8 ^ table[(crc ^ bytes[i]) & 0xff];
	return crc;
}

static unsigned crc_without_library(unsigned char *bytes, int length, unsigned crc)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("sse4.2"))
		return via_crc_by_instruction(crc, bytes, 0, length);
#endif
	return via_crc_by_table(bytes, length, crc);
}

via_crc_function *_Atomic via_crc_bulk = crc_without_library;

static void load(void)
{
	static const char *const names[] = { "crc32_iscsi", NULL };
	via_crc_function *function;

	if (via_library_load("libisal.so.2", names, &function, failure))
		via_crc_bulk = function;
}

const char *via_crc_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return *failure ? failure : NULL;
}
