/* SPDX-License-Identifier: BSD-2-Clause */
/* The choice of a library for AES-GCM. */
#include <pthread.h>
#include <via/gcm.h>
#include <via/libcrypto.h>

/* OpenSSL 3.1 is the first to use VAES, which encrypts four times as fast as AES-NI. */
enum { FIRST_FAST_LIBCRYPTO = 0x30100000 };

static const struct via_gcm *chosen;
static enum via_gcm_reason why;

static void choose(void)
{
	if (via_libcrypto_load())
		return;
	via_libcrypto.OPENSSL_init_crypto(OPENSSL_INIT_LOAD_CONFIG, NULL);
	if (via_libcrypto_in_fips_mode())
		why = VIA_GCM_FIPS;
	else if (via_libcrypto.OpenSSL_version_num() >= FIRST_FAST_LIBCRYPTO)
		why = VIA_GCM_LIBCRYPTO_IS_FAST;
	else
		why = via_gcm_ipsec_mb() ? VIA_GCM_IPSEC_MB_IS_FASTER : VIA_GCM_NO_IPSEC_MB;
	chosen = why == VIA_GCM_IPSEC_MB_IS_FASTER ? via_gcm_ipsec_mb() : via_gcm_libcrypto();
}

const struct via_gcm *via_gcm_chosen(enum via_gcm_reason *reason)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, choose);
	if (reason)
		*reason = why;
	return chosen;
}
