/* SPDX-License-Identifier: BSD-2-Clause */
/* AES-128-GCM by intel-ipsec-mb, which is loaded at run time. */
#include <via/gcm.h>

/* A cross compiler may find the header of the machine that it runs on. */
#if defined(HAVE_IPSEC_MB) && defined(__x86_64__)
#include <intel-ipsec-mb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <via/libcrypto.h>
#include <via/vectors.h>

#define FUNCTIONS(X)                                                                               \
	X(imb_get_version) X(imb_get_errno) X(alloc_mb_mgr) X(init_mb_mgr_auto) X(free_mb_mgr)

static struct {
	FUNCTIONS(VIA_LIBRARY_POINTER)
} library;

/*
 * The library needs an expanded key aligned to this, but its header declares that only if LINUX is
 * defined.
 */
enum { KEY_ALIGNMENT = 64 };

struct key {
	_Alignas(KEY_ALIGNMENT) struct gcm_key_data data;
};

/* The library's routines for this CPU. They keep no state, so all threads share them. */
static struct {
	aes_gcm_pre_t expand;
	aes_gcm_enc_dec_t encrypt, decrypt;
} routines;

static const char *version(void)
{
	return "intel-ipsec-mb " IMB_VERSION_STR;
}

static void *new_key(const uint8_t bytes[VIA_GCM_KEY_SIZE])
{
	struct key *key = aligned_alloc(KEY_ALIGNMENT, sizeof(*key));

	if (key)
		routines.expand(bytes, &key->data);
	via_vectors_clear();
	return key;
}

static void free_key(void *key)
{
	if (key)
		explicit_bzero(key, sizeof(struct key));
	free(key);
}

static void transform(aes_gcm_enc_dec_t routine, const struct key *key,
		      const struct via_gcm_message *message, uint8_t *tag)
{
	struct gcm_context_data context;

	routine(&key->data, &context, message->to, message->from, message->size, message->nonce,
		message->header, message->header_size, tag, VIA_GCM_TAG_SIZE);
	via_vectors_clear();
	explicit_bzero(&context, sizeof(context));
}

static bool encrypt_message(void *key, const struct via_gcm_message *message, uint8_t *tag)
{
	transform(routines.encrypt, key, message, tag);
	return true;
}

static bool decrypt_message(void *key, const struct via_gcm_message *message, const uint8_t *tag)
{
	uint8_t expected[VIA_GCM_TAG_SIZE];
	bool authentic;

	transform(routines.decrypt, key, message, expected);
	authentic = !via_libcrypto.CRYPTO_memcmp(expected, tag, sizeof(expected));
	explicit_bzero(expected, sizeof(expected));
	return authentic;
}

/*
 * The library picks its routines by CPUID alone, but a kernel may have disabled the AVX registers.
 */
static bool can_run(uint64_t features)
{
	return (features & IMB_FEATURE_AESNI) && __builtin_cpu_supports("avx2") &&
	       (!(features & IMB_FEATURE_AVX512F) || __builtin_cpu_supports("avx512f"));
}

static void take_routines(void)
{
	IMB_MGR *manager;
	bool ready;

	/* Callers allocate the library's structures, so only our header's minor version is safe. */
	if (library.imb_get_version() >> 8 != IMB_VERSION_NUM >> 8)
		return;
	manager = library.alloc_mb_mgr(0);
	if (!manager)
		return;
	ready = can_run(manager->features);
	if (ready) {
		library.init_mb_mgr_auto(manager, NULL);
		ready = !library.imb_get_errno(manager);
	}
	if (ready) {
		routines.expand = manager->gcm128_pre;
		routines.encrypt = manager->gcm128_enc;
		routines.decrypt = manager->gcm128_dec;
	}
	library.free_mb_mgr(manager);
	via_vectors_clear();
}

static void load(void)
{
	static const char *const names[] = { FUNCTIONS(VIA_LIBRARY_NAME) NULL };
	char name[32];

	snprintf(name, sizeof(name), "libIPSec_MB.so.%d", IMB_VERSION_NUM >> 16);
	/* libcrypto is needed too, to compare authentication tags. */
	if (!via_libcrypto_load() && via_library_load(name, names, &library, NULL))
		take_routines();
}

const struct via_gcm *via_gcm_ipsec_mb(void)
{
	static const struct via_gcm gcm = { version, new_key, free_key, encrypt_message,
					    decrypt_message };
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return routines.expand ? &gcm : NULL;
}
#else
const struct via_gcm *via_gcm_ipsec_mb(void)
{
	return NULL;
}
#endif
