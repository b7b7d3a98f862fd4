/* SPDX-License-Identifier: BSD-2-Clause */
/* Streams, between two endpoints whose frames and bytes the test carries by hand. */
#include "xtp/stream.h"

#include <criterion/criterion.h>
#include <errno.h>

#include "xtp/circuit.h"

enum { TOTAL = 96 * 1024, PIECE = 12 * 1024, STEPS_MAX = 100000 };
enum { SEALED_HEAD = sizeof(struct xtp_block) + XTP_TAG_SIZE };

struct side {
	struct via_xtp *xtp;
	struct via_xtp_circuit *circuit;
	struct via_xtp_stream stream;
	uint8_t got[VIA_CHANNEL_COUNT][TOTAL];
	size_t got_size[VIA_CHANNEL_COUNT], placed;
	bool unseen;
};

static const struct via_key keys[] = { { .size = 0 }, { .bytes = "a secret", .size = 8 } };
static const struct via_key *const plain = &keys[0], *const secret = &keys[1];
static const struct via_origin origin = { .address.any.sa_family = AF_INET };

static struct side sender, receiver;
static uint64_t now_ns;
static uint8_t source[TOTAL];
static size_t written[VIA_CHANNEL_COUNT];
/* The connection: what the sender has written, and how much of it the receiver has read. */
static uint8_t wire[4 * TOTAL];
static size_t wire_size, wire_read;

static void *accept_circuit(void *owner, const void *greeting, size_t size,
			    const struct via_origin *from, struct via_xtp_circuit *circuit)
{
	(void)greeting, (void)size, (void)from;
	((struct side *)owner)->circuit = circuit;
	return owner;
}

static void answered(void *peer, const void *greeting, size_t size, const struct via_origin *from)
{
	(void)peer, (void)greeting, (void)size, (void)from;
}

static struct iovec place(void *peer, enum via_channel channel)
{
	struct side *side = peer;

	return (struct iovec){ side->got[channel] + side->got_size[channel],
			       TOTAL - side->got_size[channel] };
}

static void placed(void *peer, enum via_channel channel, size_t length)
{
	((struct side *)peer)->got_size[channel] += length;
	((struct side *)peer)->placed += length;
}

static bool is_unseen(void *peer, enum via_channel channel)
{
	(void)channel;
	return ((struct side *)peer)->unseen;
}

/* Each assertion costs Criterion a message, so those in loops are made only when they fail. */
#define MUST(condition) ((condition) ? (void)0 : fail(#condition))

static void fail(const char *condition)
{
	cr_assert_fail("%s", condition);
}

static size_t deliver(void *peer, enum via_channel channel, const void *bytes, size_t length)
{
	struct iovec room = place(peer, channel);

	MUST(length <= room.iov_len);
	memcpy(room.iov_base, bytes, length);
	((struct side *)peer)->got_size[channel] += length;
	return length;
}

static void complain(void *peer, const char *what)
{
	(void)peer;
	fail(what);
}

static void ended(void *peer, int error, const char *cause)
{
	(void)error;
	complain(peer, cause);
}

static void send_frames(void *from, const struct via_origin *to, const struct via_batch *batch)
{
	for (const struct via_batch_frame *frame = batch->frames;
	     frame < batch->frames + batch->frame_count; frame++) {
		uint8_t bytes[1500];
		uint32_t size = 0;

		for (unsigned i = frame->first_iov; i < frame->first_iov + frame->iov_count; i++) {
			memcpy(bytes + size, batch->iov[i].iov_base, batch->iov[i].iov_len);
			size += batch->iov[i].iov_len;
		}
		via_xtp_receive(
			(from == &sender ? &receiver : &sender)->xtp,
			&(struct via_arrival){
				.data = bytes, .length = size, .stride = size, .origin = to },
			now_ns);
	}
}

static void carry_frames(void)
{
	struct side *sides[] = { &sender, &receiver };
	const struct via_batch *batch;
	void *peer;

	now_ns += 100 * VIA_MICROSECOND;
	for (size_t i = 0; i < via_count_of(sides); i++) {
		via_xtp_tick(sides[i]->xtp, now_ns);
		while ((batch = via_xtp_emit(sides[i]->xtp, now_ns, &peer)))
			send_frames(peer, &origin, batch);
	}
}

static void create(struct side *side, const struct via_key *key)
{
	static const struct via_xtp_callbacks callbacks = { .accept = accept_circuit,
							    .answered = answered,
							    .deliver = deliver,
							    .place = place,
							    .placed = placed,
							    .is_unseen = is_unseen,
							    .troubled = complain,
							    .ended = ended,
							    .reply = send_frames };

	memset(side, 0, sizeof(*side));
	side->xtp = via_xtp_create(&(struct via_xtp_config){ .callbacks = &callbacks,
							     .owner = side,
							     .greeting = "",
							     .key = key,
							     .seed = { 1, side == &sender },
							     .now_ns = now_ns,
							     .wall_ns = now_ns,
							     .peer_timeout_ns = 60 * VIA_SECOND,
							     .receive_budget = VIA_MIB,
							     .max_half_open = 1 });
	via_xtp_listen(side->xtp);
}

static void open_circuit(const struct via_key *key)
{
	now_ns = VIA_SECOND;
	memset(written, 0, sizeof(written));
	for (size_t i = 0; i < TOTAL; i += sizeof(uint64_t))
		via_store64(source + i, via_hash(i + 1));
	create(&sender, key);
	create(&receiver, key);
	sender.circuit = via_xtp_open(sender.xtp, &sender, 0, 0, 1472, ++now_ns);
	for (unsigned i = 0; i < 8; i++)
		carry_frames();
	MUST(via_xtp_may_bind(sender.circuit) && via_xtp_peer_listens(sender.circuit));
}

static void greet(struct side *from, struct side *to)
{
	uint8_t bind[VIA_XTP_BIND_SIZE];

	via_xtp_write_bind(&from->stream, from->circuit, bind);
	MUST(via_xtp_read_bind(&to->stream, to->xtp, bind) == to);
}

static void open_stream(void)
{
	wire_size = wire_read = 0;
	greet(&sender, &receiver);
	greet(&receiver, &sender);
	via_xtp_stream_start(&sender.stream, sender.circuit);
	via_xtp_stream_start(&receiver.stream, receiver.circuit);
}

static void start(const struct via_key *key)
{
	open_circuit(key);
	open_stream();
}

static void close_stream(struct side *side)
{
	via_xtp_stream_leave(&side->stream);
	via_xtp_stream_clear(&side->stream);
	memset(&side->stream, 0, sizeof(side->stream));
}

static void finish(void)
{
	close_stream(&sender);
	close_stream(&receiver);
	via_xtp_destroy(sender.xtp);
	via_xtp_destroy(receiver.xtp);
}

static void copy(enum via_channel channel, size_t length)
{
	void *room = via_xtp_reserve(sender.circuit, channel, length);

	MUST(room);
	memcpy(room, source + written[channel], length);
	via_xtp_commit(sender.circuit, channel, length);
	written[channel] += length;
}

static void lend(enum via_channel channel, size_t length)
{
	MUST(via_xtp_lend(sender.circuit, channel, source + written[channel], length));
	written[channel] += length;
	via_xtp_divert(sender.circuit, channel, 1);
}

static void write_stream(size_t most)
{
	struct via_xtp_load load;

	while (most && via_xtp_stream_load(&sender.stream, &load) > 0) {
		size_t before = wire_size;

		for (size_t i = 0; i < load.count && most; i++) {
			size_t part = via_min(most, load.iov[i].iov_len);

			MUST(wire_size + part <= sizeof(wire));
			memcpy(wire + wire_size, load.iov[i].iov_base, part);
			wire_size += part;
			most -= part;
		}
		via_xtp_stream_wrote(&sender.stream, &load, wire_size - before, now_ns);
	}
}

static size_t read_into(struct iovec to, size_t end)
{
	size_t length = via_min(to.iov_len, end - wire_read);

	if (length)
		memcpy(to.iov_base, wire + wire_read, length);
	wire_read += length;
	return length;
}

static int read_stream(size_t most)
{
	static uint8_t scratch[4096];
	size_t end = wire_read + via_min(most, wire_size - wire_read);
	int error = 0;

	while (!error && wire_read < end) {
		struct iovec iov[2];
		size_t length;

		via_xtp_stream_room(&receiver.stream, (struct iovec){ scratch, sizeof(scratch) },
				    iov);
		length = read_into(iov[0], end);
		length += read_into(iov[1], end);
		error = via_xtp_stream_read(&receiver.stream, iov, length, now_ns);
	}
	return error;
}

/* Frames alone carry whatever is left, and then all must be there, once. */
static void check_all_arrives(void)
{
	for (unsigned i = 0; !via_xtp_drain(sender.circuit); i++) {
		MUST(i < STEPS_MAX);
		carry_frames();
	}
	for (unsigned channel = 0; channel < VIA_CHANNEL_COUNT; channel++) {
		MUST(receiver.got_size[channel] == written[channel]);
		MUST(!memcmp(receiver.got[channel], source, written[channel]));
	}
}

static void carry_stream(void)
{
	write_stream(SIZE_MAX);
	MUST(!read_stream(SIZE_MAX));
}

/* From 1 byte to 32 KiB, with each power of two about as likely. */
static size_t any_size(uint64_t *state)
{
	uint64_t bits = via_hash(++*state);

	return 1 + (bits >> 8) % (1u << bits % 16);
}

Test(stream, bytes_cut_anywhere_arrive_once_and_in_order_among_frames)
{
	for (uint64_t seed = 0; seed < 40; seed++) {
		uint64_t state = seed << 32;

		start(&keys[seed % 2]);
		for (unsigned step = 0; step < 200; step++) {
			uint64_t choice = via_hash(++state);
			enum via_channel channel = (choice >> 8) % VIA_CHANNEL_COUNT;
			size_t size = any_size(&state);

			if (choice % 6 < 2 && size <= TOTAL - written[channel])
				(choice % 6 ? copy : lend)(channel, size);
			else if (choice % 6 == 2)
				carry_frames();
			else if (choice % 6 == 3)
				write_stream(size);
			else
				MUST(!read_stream(size));
		}
		carry_stream();
		check_all_arrives();
		cr_assert_gt(wire_read, 0);
		finish();
	}
}

Test(stream, a_long_body_is_read_straight_to_its_place)
{
	start(plain);
	lend(VIA_CHANNEL_DATA, TOTAL);
	carry_stream();
	cr_assert_geq(receiver.placed, TOTAL - 4096);
	check_all_arrives();
	finish();
}

static void stop_after(const struct via_key *key, size_t wrote, size_t read, bool read_late)
{
	start(key);
	copy(VIA_CHANNEL_DATA, 5);
	carry_frames();
	lend(VIA_CHANNEL_DATA, 20);
	lend(VIA_CHANNEL_REQUEST, 3000);
	write_stream(wrote);
	MUST(!read_stream(read));
	copy(VIA_CHANNEL_DATA, 7);
	close_stream(&sender);
	carry_frames();
	/* The receiver may not know of the stop yet, and read what frames have brought too. */
	MUST(!read_late || !read_stream(SIZE_MAX));
	close_stream(&receiver);
	check_all_arrives();
	cr_assert_eq(receiver.got_size[VIA_CHANNEL_REQUEST], 3000);
	finish();
}

Test(stream, a_stop_at_any_point_loses_and_repeats_nothing)
{
	/* Every byte around the headers, and a few within the long body. */
	for (size_t cut = 0; cut < 3100; cut += cut < 40 || cut >= 3010 ? 1 : 495) {
		stop_after(&keys[cut % 2], cut, SIZE_MAX, false);
		stop_after(&keys[!(cut % 2)], SIZE_MAX, cut, cut % 3);
	}
}

Test(stream, a_new_stream_goes_on_where_one_stopped)
{
	start(secret);
	lend(VIA_CHANNEL_DATA, PIECE);
	write_stream(100);
	close_stream(&sender);
	close_stream(&receiver);
	open_stream();
	lend(VIA_CHANNEL_DATA, PIECE);
	carry_stream();
	cr_assert_eq(wire_read, SEALED_HEAD + PIECE);
	check_all_arrives();
	finish();
}

static bool takes_frame(const uint8_t *bytes, uint32_t size)
{
	uint64_t before = receiver.circuit->frames_received;

	via_xtp_receive(receiver.xtp,
			&(struct via_arrival){
				.data = bytes, .length = size, .stride = size, .origin = &origin },
			now_ns);
	return receiver.circuit->frames_received > before;
}

Test(stream, a_frame_is_too_old_before_the_stream_has_wrapped_its_offset)
{
	const struct via_batch *batch;
	uint8_t frame[1500];
	uint32_t size;
	void *peer;

	start(plain);
	copy(VIA_CHANNEL_DATA, 8);
	batch = via_xtp_emit(sender.xtp, now_ns, &peer);
	size = batch->frames[0].length;
	memcpy(frame, batch->iov[0].iov_base, size);
	for (unsigned step = 0; step < 2; step++) {
		cr_assert(takes_frame(frame, size));
		copy(VIA_CHANNEL_DATA, 8);
		carry_frames();
		receiver.circuit->streamed_in = XTP_AGEING_BYTES - 1;
		lend(VIA_CHANNEL_DATA, PIECE);
		carry_stream();
	}
	cr_assert_not(takes_frame(frame, size));
	check_all_arrives();
	finish();
}

Test(stream, shown_memory_is_copied_at_a_stop)
{
	static uint8_t shown[PIECE];

	start(plain);
	memcpy(shown, source, PIECE);
	cr_assert(via_xtp_show(sender.circuit, VIA_CHANNEL_DATA, shown, PIECE));
	written[VIA_CHANNEL_DATA] = PIECE;
	cr_assert(via_xtp_shows(sender.circuit, VIA_CHANNEL_DATA, shown + PIECE - 1, 1));
	cr_assert_not(via_xtp_shows(sender.circuit, VIA_CHANNEL_DATA, shown + PIECE, 1));
	write_stream(PIECE / 2);
	cr_assert_eq(read_stream(PIECE / 4), 0);
	close_stream(&sender);
	memset(shown, 0, PIECE);
	copy(VIA_CHANNEL_DATA, 10);
	check_all_arrives();
	finish();
}

static bool is_taken(struct xtp_bind bind)
{
	return via_xtp_read_bind(&(struct via_xtp_stream){ 0 }, receiver.xtp,
				 (const uint8_t *)&bind);
}

Test(stream, a_bind_from_a_stranger_or_under_another_key_is_refused)
{
	static const struct via_key other = { .bytes = "a guess", .size = 7 };
	struct xtp_bind bind;

	open_circuit(secret);
	via_xtp_write_bind(&sender.stream, sender.circuit, (uint8_t *)&bind);
	cr_assert(is_taken(bind));
	cr_assert_null(via_xtp_read_bind(&sender.stream, sender.xtp, (const uint8_t *)&bind));
	for (size_t i = 0; i < sizeof(bind); i++) {
		struct xtp_bind changed = bind;

		((uint8_t *)&changed)[i] ^= 1;
		cr_assert_not(is_taken(changed), "byte %zu is not checked", i);
	}
	bind.proof = xtp_seal_hello_proof(&other, bind.from_nonce, bind.salt);
	cr_assert_not(is_taken(bind));
	bind.proof = xtp_seal_hello_proof(plain, bind.from_nonce, bind.salt);
	cr_assert_not(is_taken(bind));
	finish();
}

Test(stream, a_malformed_block_is_an_error)
{
	static const struct xtp_block blocks[] = {
		{ .kind = VIA_CHANNEL_COUNT, .length = 1 },
		{ .kind = VIA_NOTE_PONG + 1 },
		{ .kind = VIA_NOTE_FRAME, .length = VIA_FRAME_MAX + 1 },
		{ .length = 0 },
		{ .length = XTP_BLOCK_MAX + 1 },
		{ .length = 1, .offset = UINT64_MAX },
	};

	for (size_t i = 0; i < 2 * via_count_of(blocks); i++) {
		start(&keys[i % 2]);
		memcpy(wire, &blocks[i / 2], wire_size = sizeof(*blocks));
		cr_assert_eq(read_stream(SIZE_MAX), -EPROTO);
		finish();
	}
}

Test(stream, a_tampered_block_is_an_error_and_frames_bring_its_data)
{
	const size_t places[] = { offsetof(struct xtp_block, flags),
				  offsetof(struct xtp_block, offset), sizeof(struct xtp_block),
				  SEALED_HEAD, SEALED_HEAD + PIECE - 1 };

	for (size_t i = 0; i < via_count_of(places); i++) {
		start(secret);
		lend(VIA_CHANNEL_DATA, PIECE);
		write_stream(SIZE_MAX);
		wire[places[i]] ^= 1;
		cr_assert_eq(read_stream(SIZE_MAX), -EBADMSG);
		cr_assert_eq(receiver.got_size[VIA_CHANNEL_DATA], 0);
		close_stream(&sender);
		check_all_arrives();
		finish();
	}
}

Test(stream, a_replayed_block_is_an_error)
{
	start(secret);
	lend(VIA_CHANNEL_DATA, PIECE);
	carry_stream();
	wire_read = 0;
	cr_assert_eq(read_stream(SIZE_MAX), -EBADMSG);
	finish();
}

Test(stream, keys_are_renewed)
{
	const uint8_t *tag = wire + sizeof(struct xtp_block);
	struct xtp_seal first;
	uint8_t byte;

	start(secret);
	cr_assert(xtp_seal_init(&first, secret, sender.stream.salt, sender.stream.peer_salt));
	for (uint64_t block = 0; block < XTP_BLOCKS_PER_KEY + 2; block++) {
		wire_size = wire_read = 0;
		lend(VIA_CHANNEL_DATA, 1);
		carry_stream();
		if (block % 64 == 0)
			carry_frames();
		MUST(xtp_seal_decrypt(&first, block, wire, sizeof(struct xtp_block), tag, 1,
				      &byte) == (block < XTP_BLOCKS_PER_KEY));
	}
	check_all_arrives();
	xtp_seal_clear(&first);
	finish();
}
