/* SPDX-License-Identifier: BSD-2-Clause */
/* AES-GCM from each library, against published vectors and against the other library. */
#include <criterion/criterion.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <via/gcm.h>

static uint8_t *from_hex(const char *text)
{
	return OPENSSL_hexstr2buf(text, NULL);
}

/* Test case 4 of McGrew and Viega, "The Galois/Counter Mode of Operation". */
static void check_published_vector(const struct via_gcm *gcm)
{
	enum { HEADER = 20, SIZE = 60 };
	uint8_t *bytes = from_hex("feffe9928665731c6d6a8f9467308308");
	uint8_t *header = from_hex("feedfacedeadbeeffeedfacedeadbeefabaddad2");
	uint8_t *plain = from_hex("d9313225f88406e5a55909c5aff5269a86a7a9531534f7da2e4c303d8a31"
				  "8a721c3c0c95956809532fcf0e2449a6b525b16aedf5aa0de657ba637b39");
	uint8_t *sealed = from_hex("42831ec2217774244b7221b784d0d49ce3aa212f2c02a4e035c17e2329ac"
				   "a12e21d514b25466931c7d8f6a5aac84aa051ba30b396a0aac973d58e091"
				   "5bc94fbc3221a5db94fae95ae7121a47");
	uint8_t out[SIZE + VIA_GCM_TAG_SIZE];
	struct via_gcm_message message = { { 0xca, 0xfe, 0xba, 0xbe, 0xfa, 0xce, 0xdb, 0xad, 0xde,
					     0xca, 0xf8, 0x88 },
					   header,
					   HEADER,
					   plain,
					   out,
					   SIZE };
	void *key = gcm->new_key(bytes);

	cr_assert(key && gcm->encrypt(key, &message, out + SIZE));
	cr_assert_arr_eq(out, sealed, sizeof(out));
	message.from = sealed;
	cr_assert(gcm->decrypt(key, &message, sealed + SIZE));
	cr_assert_arr_eq(out, plain, SIZE);
	for (size_t i = 0; i < sizeof(out) + HEADER; i++) {
		uint8_t *changed = i < HEADER ? header + i : sealed + i - HEADER;

		*changed ^= 1;
		cr_assert(!gcm->decrypt(key, &message, sealed + SIZE), "byte %zu", i);
		*changed ^= 1;
	}
	gcm->free_key(key);
	OPENSSL_free(bytes);
	OPENSSL_free(header);
	OPENSSL_free(plain);
	OPENSSL_free(sealed);
}

Test(gcm, libcrypto_gives_the_published_bytes_and_refuses_any_other)
{
	check_published_vector(via_gcm_libcrypto());
}

#if OPENSSL_VERSION_NUMBER >= 0x30000000
Test(gcm, fips_mode_keeps_libcrypto)
{
	enum via_gcm_reason reason;

	cr_assert(EVP_default_properties_enable_fips(NULL, 1));
	cr_assert_eq(via_gcm_chosen(&reason), via_gcm_libcrypto());
	cr_assert_eq(reason, VIA_GCM_FIPS);
}
#endif

#if defined(HAVE_IPSEC_MB) && defined(__x86_64__)
static const struct via_gcm *ipsec_mb(void)
{
	if (!__builtin_cpu_supports("avx2"))
		cr_skip_test("this CPU lacks AVX2");
	cr_assert(via_gcm_ipsec_mb());
	return via_gcm_ipsec_mb();
}

Test(gcm, ipsec_mb_gives_the_published_bytes_and_refuses_any_other)
{
	check_published_vector(ipsec_mb());
}

Test(gcm, each_library_opens_in_place_what_the_other_sealed_at_any_length)
{
	enum { EVERY_LENGTH = 2100, LONGEST = 1 << 20, SHIFTS = 61 };
	static uint8_t plain[LONGEST + SHIFTS], sealed[2][LONGEST + SHIFTS];
	const struct via_gcm *gcms[] = { via_gcm_libcrypto(), ipsec_mb() };
	void *keys[2];

	for (size_t i = 0; i < sizeof(plain); i++)
		plain[i] = via_hash(i + 1);
	for (unsigned i = 0; i < 2; i++)
		cr_assert((keys[i] = gcms[i]->new_key(plain)));
	for (size_t size = 0; size <= LONGEST; size += size < EVERY_LENGTH ? 1 : size / 2) {
		struct via_gcm_message message = {
			.header = plain, .header_size = size % 101, .from = plain, .size = size
		};
		uint8_t tags[2][VIA_GCM_TAG_SIZE];
		bool same = true;

		via_store64(message.nonce, size);
		for (unsigned i = 0; i < 2; i++) {
			message.to = sealed[i] + size % SHIFTS;
			same &= gcms[i]->encrypt(keys[i], &message, tags[i]);
		}
		for (unsigned i = 0; i < 2; i++) {
			message.from = message.to = sealed[i] + size % SHIFTS;
			same &= gcms[!i]->decrypt(keys[!i], &message, tags[i]) &&
				!memcmp(message.to, plain, size);
		}
		if (!same || memcmp(tags[0], tags[1], sizeof(tags[0])) != 0)
			cr_assert_fail("length %zu", size);
	}
	for (unsigned i = 0; i < 2; i++)
		gcms[i]->free_key(keys[i]);
}
#endif
