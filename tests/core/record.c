/* SPDX-License-Identifier: BSD-2-Clause */
/* Writing and parsing records. */
#include <criterion/criterion.h>

#include "core/record.h"

static const unsigned options[] = { 0, VIA_RECORD_HAS_DATA, VIA_RECORD_CHECKED,
				    VIA_RECORD_HAS_DATA | VIA_RECORD_CHECKED };

Test(record, every_type_comes_back_as_it_was_written_once_it_is_whole)
{
	for (unsigned i = 0; i < VIA_RECORD_TYPES * via_count_of(options); i++) {
		unsigned type = i % VIA_RECORD_TYPES, flags = options[i / VIA_RECORD_TYPES];
		const struct via_record_format *format = &via_record_formats[type];
		enum via_channel channel = __builtin_ctz(format->channels);
		struct via_record sent = { via_head(type, flags, format->body_max),
					   .arguments = { 11, 22, 33 }, .cq_data = 44, .crc = 55 };
		size_t size = via_record_size(sent.head);
		uint8_t bytes[VIA_RECORD_SIZE_MAX + 1];
		struct via_record got;

		memset(bytes, 0xee, sizeof(bytes));
		via_record_encode(bytes, &sent);
		cr_assert_eq(bytes[size], 0xee);
		for (size_t length = 0; length < size; length++)
			cr_assert_eq(via_record_decode(&got, channel, bytes, length), 0);
		cr_assert_eq(via_record_decode(&got, channel, bytes, sizeof(bytes)), (ssize_t)size);
		cr_assert_eq(memcmp(&got, &sent, format->size), 0);
		cr_assert_eq(got.cq_data, flags & VIA_RECORD_HAS_DATA ? 44U : 0);
		cr_assert(!(flags & VIA_RECORD_CHECKED) || got.crc == 55);
	}
}

Test(record, the_bytes_of_an_rts_are_as_the_protocol_gives_them)
{
	const uint64_t wanted[] = { 0x0501, 7, 100000, 9, 42 };
	uint8_t bytes[VIA_RECORD_SIZE_MAX];

	via_record_encode(
		bytes,
		&(struct via_record){
			via_head(VIA_RECORD_RTS, VIA_SPACE_TAGGED | VIA_RECORD_HAS_DATA, 0),
			.message = { .tag = 7, .size = 100000, .number = 9 }, .cq_data = 42 });
	cr_assert_eq(memcmp(bytes, wanted, sizeof(wanted)), 0);
}

static ssize_t decode(unsigned type, unsigned flags, size_t length, enum via_channel channel)
{
	struct via_head head = via_head(type, flags, length);
	struct via_record record;

	return via_record_decode(&record, channel, (const uint8_t *)&head, sizeof(head));
}

Test(record, a_head_that_makes_no_sense_is_refused_at_once)
{
	cr_assert_eq(decode(VIA_RECORD_SEND, 0, VIA_STREAMED_EAGER_MAX, VIA_CHANNEL_REQUEST), 0);
	cr_assert_eq(decode(VIA_RECORD_SEND, 0, VIA_STREAMED_EAGER_MAX + 1, VIA_CHANNEL_REQUEST),
		     -EPROTO);
	cr_assert_eq(decode(VIA_RECORD_SEND, 0, 0, VIA_CHANNEL_DATA), -EPROTO);
	cr_assert_eq(decode(VIA_RECORD_SEND, VIA_SPACES, 0, VIA_CHANNEL_REQUEST), -EPROTO);
	cr_assert_eq(decode(VIA_RECORD_DONE, 0, 1, VIA_CHANNEL_REPLY), -EPROTO);
	cr_assert_eq(decode(VIA_RECORD_TYPES, 0, 0, VIA_CHANNEL_REQUEST), -EPROTO);
}
