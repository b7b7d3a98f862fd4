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
	uint8_t got[VIA_CHANNEL_COUNT][TOTAL];
	size_t got_size[VIA_CHANNEL_COUNT], placed;
	bool unseen;
	int error; /* with which its circuit ended */
	unsigned dial_requests;
};

/* Both ends of a stream, what the sender has written, and how much the receiver has read. */
struct connection {
	struct via_xtp_stream from, to;
	uint8_t wire[4 * TOTAL];
	size_t size, read;
	unsigned notes_sent, notes_taken;
};

static const struct via_key keys[] = { { .size = 0 }, { .bytes = "a secret", .size = 8 } };
static const struct via_key *const plain = &keys[0], *const secret = &keys[1];
static const struct via_origin origin = { .address.any.sa_family = AF_INET };

static struct side sender, receiver;
static uint64_t now_ns;
static uint8_t source[TOTAL];
static size_t written[VIA_CHANNEL_COUNT];
/* The helpers work on `tcp`. */
static struct connection connections[3], *tcp;
static bool may_end, loses_frames;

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
	((struct side *)peer)->error = error;
	if (!may_end)
		complain(peer, cause);
}

static void dial_requested(void *peer)
{
	((struct side *)peer)->dial_requests++;
}

/* A note's kind, length and bytes all follow from its number. */
static enum via_note note_kind(unsigned number)
{
	return VIA_NOTE_FRAME + number % 4;
}

static size_t note_length(unsigned number)
{
	return number % 3 ? via_hash(number) % 1500 : 0;
}

static int noted(struct via_xtp_stream *stream, enum via_note kind, const uint8_t *bytes,
		 size_t length)
{
	unsigned number = via_container_of(stream, struct connection, to)->notes_taken++;

	MUST(kind == note_kind(number) && length == note_length(number));
	MUST(!memcmp(bytes, source + number, length));
	return 0;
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
			if (!loses_frames)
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
							    .route_failing = complain,
							    .ended = ended,
							    .dial_requested = dial_requested,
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
	tcp = connections;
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

static void open_stream(void)
{
	uint8_t bind[VIA_XTP_BIND_SIZE];

	tcp->size = tcp->read = tcp->notes_sent = tcp->notes_taken = 0;
	tcp->to.noted = noted;
	via_xtp_write_bind(&tcp->from, sender.circuit, bind);
	MUST(via_xtp_read_bind(&tcp->to, receiver.xtp, bind) == &receiver);
	via_xtp_write_bind(&tcp->to, receiver.circuit, bind);
	MUST(via_xtp_read_bind(&tcp->from, sender.xtp, bind) == &sender);
	via_xtp_stream_start(&tcp->from, sender.circuit);
	via_xtp_stream_start(&tcp->to, receiver.circuit);
}

static void start(const struct via_key *key)
{
	open_circuit(key);
	open_stream();
}

static void close_stream(struct via_xtp_stream *stream)
{
	via_xtp_stream_leave(stream);
	via_xtp_stream_clear(stream);
	memset(stream, 0, sizeof(*stream));
}

static void finish(void)
{
	for (size_t i = 0; i < via_count_of(connections); i++) {
		close_stream(&connections[i].from);
		close_stream(&connections[i].to);
	}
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

static void note(void)
{
	unsigned number = tcp->notes_sent++;
	uint8_t *room = via_xtp_stream_note(&tcp->from, note_kind(number), note_length(number),
					    VIA_LANE_NORMAL);

	MUST(room);
	memcpy(room, source + number, note_length(number));
}

static void write_stream(size_t most)
{
	struct via_xtp_load load;

	while (most && via_xtp_stream_load(&tcp->from, &load) > 0) {
		size_t before = tcp->size;

		for (size_t i = 0; i < load.count && most; i++) {
			size_t part = via_min(most, load.iov[i].iov_len);

			MUST(tcp->size + part <= sizeof(tcp->wire));
			memcpy(tcp->wire + tcp->size, load.iov[i].iov_base, part);
			tcp->size += part;
			most -= part;
		}
		via_xtp_stream_wrote(&tcp->from, &load, tcp->size - before, now_ns);
	}
}

static size_t read_into(struct iovec to, size_t end)
{
	size_t length = via_min(to.iov_len, end - tcp->read);

	if (length)
		memcpy(to.iov_base, tcp->wire + tcp->read, length);
	tcp->read += length;
	return length;
}

static int read_stream(size_t most)
{
	static uint8_t scratch[4096];
	size_t end = tcp->read + via_min(most, tcp->size - tcp->read);
	int error = 0;

	while (!error && tcp->read < end) {
		struct iovec iov[2];
		size_t length;

		via_xtp_stream_room(&tcp->to, (struct iovec){ scratch, sizeof(scratch) }, iov);
		length = read_into(iov[0], end);
		length += read_into(iov[1], end);
		error = via_xtp_stream_read(&tcp->to, iov, length, now_ns);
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

static void take_any_step(uint64_t *state)
{
	uint64_t choice = via_hash(++*state);
	enum via_channel channel = (choice >> 8) % VIA_CHANNEL_COUNT;
	size_t size = any_size(state);

	if (choice % 7 < 2 && size <= TOTAL - written[channel])
		(choice % 7 ? copy : lend)(channel, size);
	else if (choice % 7 == 2)
		carry_frames();
	else if (choice % 7 == 3)
		write_stream(size);
	else if (choice % 7 == 4)
		note();
	else
		MUST(!read_stream(size));
}

Test(stream, data_and_notes_cut_anywhere_arrive_once_and_in_order_among_frames)
{
	for (uint64_t seed = 0; seed < 40; seed++) {
		uint64_t state = seed << 32;

		start(&keys[seed % 2]);
		receiver.unseen = seed & 2;
		for (unsigned step = 0; step < 240; step++)
			take_any_step(&state);
		carry_stream();
		check_all_arrives();
		cr_assert_gt(tcp->notes_taken, 0);
		cr_assert_eq(tcp->notes_taken, tcp->notes_sent);
		finish();
	}
}

Test(stream, notes_need_no_circuit_but_data_does)
{
	start(plain);
	via_xtp_stream_leave(&tcp->to);
	for (unsigned i = 0; i < 6; i++)
		note();
	lend(VIA_CHANNEL_DATA, PIECE);
	write_stream(SIZE_MAX);
	while (tcp->notes_taken < 6)
		MUST(tcp->read < tcp->size && !read_stream(1));
	cr_assert_eq(read_stream(SIZE_MAX), -ESHUTDOWN);
	finish();
}

Test(stream, streams_share_a_circuit_and_outlive_one_that_stops_in_mid_block)
{
	for (uint64_t seed = 0; seed < 40; seed++) {
		uint64_t state = seed << 32;
		unsigned count = 2 + seed / 2 % 2;

		open_circuit(&keys[seed % 2]);
		for (tcp = connections; tcp < connections + count; tcp++)
			open_stream();
		tcp = &connections[count - 1];
		cr_assert(via_xtp_stream_is_shared(&tcp->from));
		lend(VIA_CHANNEL_DATA, PIECE);
		write_stream(1 + via_hash(seed) % PIECE);
		MUST(!read_stream(any_size(&state)));
		for (unsigned step = 0; step < 240; step++) {
			if (step == 4 * seed)
				close_stream(&connections[count - 1].from);
			tcp = &connections[via_hash(++state) % (count - 1)];
			take_any_step(&state);
		}
		for (tcp = connections; tcp < connections + count; tcp++)
			carry_stream();
		cr_assert_eq(via_xtp_stream_is_shared(&connections->from), count > 2);
		check_all_arrives();
		finish();
	}
}

static uint64_t frames_sent(void)
{
	struct via_xtp_statistics statistics;

	via_xtp_count_frames(sender.circuit, &statistics);
	return statistics.frames_sent;
}

Test(stream, streams_that_stop_together_have_their_data_sent_again_once)
{
	open_circuit(plain);
	for (tcp = connections; tcp < connections + 3; tcp++) {
		open_stream();
		lend(VIA_CHANNEL_DATA, 2000);
		write_stream(SIZE_MAX);
	}
	for (tcp = connections; tcp < connections + 3; tcp++)
		close_stream(&tcp->from);
	cr_assert_eq(sender.circuit->out[VIA_CHANNEL_DATA].lost.count, 3);
	check_all_arrives();
	finish();
}

/* A stream may have the only copy of its data, so none may be refused for want of room. */
Test(stream, a_whole_window_is_held_behind_a_lost_frame)
{
	start(plain);
	copy(VIA_CHANNEL_DATA, 1);
	loses_frames = true;
	carry_frames();
	for (size_t total = 0; total < XTP_CHANNEL_WINDOW; total += TOTAL) {
		MUST(via_xtp_lend(sender.circuit, VIA_CHANNEL_DATA, source, TOTAL));
		via_xtp_divert(sender.circuit, VIA_CHANNEL_DATA, 1);
		tcp->size = tcp->read = 0;
		carry_stream();
	}
	cr_assert_geq(receiver.circuit->in[VIA_CHANNEL_DATA].memory, XTP_CHANNEL_WINDOW);
	finish();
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
	close_stream(&tcp->from);
	carry_frames();
	/* The receiver may not know of the stop yet, and read what frames have brought too. */
	MUST(!read_late || !read_stream(SIZE_MAX));
	close_stream(&tcp->to);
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
	close_stream(&tcp->from);
	close_stream(&tcp->to);
	open_stream();
	lend(VIA_CHANNEL_DATA, PIECE);
	carry_stream();
	cr_assert_eq(tcp->read, SEALED_HEAD + PIECE);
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

Test(stream, revocable_memory_is_copied_at_a_stop)
{
	static uint8_t memory[PIECE];

	start(plain);
	memcpy(memory, source, PIECE);
	cr_assert(via_xtp_lend_revocably(sender.circuit, VIA_CHANNEL_DATA, memory, PIECE));
	written[VIA_CHANNEL_DATA] = PIECE;
	cr_assert(via_xtp_has_revocable(sender.circuit, VIA_CHANNEL_DATA, memory + PIECE - 1, 1));
	cr_assert_not(via_xtp_has_revocable(sender.circuit, VIA_CHANNEL_DATA, memory + PIECE, 1));
	write_stream(PIECE / 2);
	cr_assert_eq(read_stream(PIECE / 4), 0);
	close_stream(&tcp->from);
	memset(memory, 0, PIECE);
	copy(VIA_CHANNEL_DATA, 10);
	check_all_arrives();
	finish();
}

/* Writes a record whose memory is then reused. The peer's kernel lacks `in_flight` bytes. */
static void write_and_revoke(size_t length, size_t in_flight)
{
	static uint8_t memory[TOTAL];

	copy(VIA_CHANNEL_REQUEST, 8);
	memcpy(memory, source + written[VIA_CHANNEL_REQUEST], length);
	MUST(via_xtp_lend_revocably(sender.circuit, VIA_CHANNEL_REQUEST, memory, length));
	written[VIA_CHANNEL_REQUEST] += length;
	write_stream(SIZE_MAX);
	MUST(!via_xtp_stream_can_write(&tcp->from));
	via_xtp_stream_revoke_some(&tcp->from, in_flight, 0);
	MUST(via_xtp_has_revocable(sender.circuit, VIA_CHANNEL_REQUEST, memory, length) ==
	     (in_flight > 0));
	via_xtp_stream_revoke_all(&tcp->from, in_flight);
	MUST(!via_xtp_has_revocable(sender.circuit, VIA_CHANNEL_REQUEST, memory, length));
	memset(memory, 0, length);
}

/* For 200 ms, in which the sender asks for many statuses. */
static void carry_frames_awhile(void)
{
	for (unsigned i = 0; i < 2000; i++)
		carry_frames();
}

Test(stream, what_tcp_acknowledged_is_neither_copied_nor_sent_again_and_the_rest_is)
{
	uint64_t before;

	start(plain);
	write_and_revoke(TOTAL - 8, 1000);
	cr_assert_eq(sender.circuit->out[VIA_CHANNEL_REQUEST].tcp_acked, TOTAL - 8 - 1000);
	tcp->size -= 1000;
	before = frames_sent();
	close_stream(&tcp->from);
	carry_frames();
	cr_assert_leq(frames_sent() - before, 3);
	cr_assert_eq(receiver.got_size[VIA_CHANNEL_REQUEST], 8);
	cr_assert_eq(read_stream(SIZE_MAX), 0);
	close_stream(&tcp->to);
	check_all_arrives();
	finish();
}

Test(stream, a_stopped_stream_that_is_read_to_its_end_however_late_loses_nothing)
{
	for (uint64_t seed = 0; seed < 40; seed++) {
		uint64_t state = seed << 32;
		size_t in_flight = 0;

		start(plain);
		for (unsigned i = 0; i < 3; i++) {
			size_t length = any_size(&state) / 2 + 1;

			in_flight = via_min(any_size(&state), length);
			write_and_revoke(length, in_flight);
			MUST(!read_stream(
				via_min(any_size(&state), tcp->size - in_flight - tcp->read)));
			if (via_hash(++state) % 2)
				carry_frames();
		}
		tcp->size -= in_flight;
		close_stream(&tcp->from);
		if (seed % 2)
			carry_frames_awhile();
		MUST(!read_stream(SIZE_MAX));
		close_stream(&tcp->to);
		check_all_arrives();
		cr_assert(via_xtp_may_bind(sender.circuit));
		finish();
	}
}

/* The heads come again by frames, and with many records one status cannot list them all. */
Test(stream, tcp_acked_data_that_never_arrives_ends_the_circuit)
{
	may_end = true;
	for (unsigned records = 1; records < 4 * XTP_RANGES_MAX; records *= 5) {
		start(plain);
		for (unsigned i = 0; i < records; i++)
			write_and_revoke(500, 0);
		close_stream(&tcp->from);
		carry_frames_awhile();
		cr_assert_eq(sender.error, 0);
		cr_assert_not(via_xtp_may_bind(sender.circuit));
		close_stream(&tcp->to);
		carry_frames_awhile();
		cr_assert_eq(sender.error, -EIO, "with %u records", records);
		finish();
	}
}

Test(stream, a_sealed_block_is_decrypted_into_place_only_where_nobody_looks)
{
	for (unsigned unseen = 0; unseen < 2; unseen++) {
		start(secret);
		receiver.unseen = unseen;
		lend(VIA_CHANNEL_DATA, PIECE);
		carry_stream();
		cr_assert_eq(receiver.placed, unseen ? PIECE : 0);
		memset(receiver.got[VIA_CHANNEL_DATA] + PIECE, 0xff, PIECE);
		lend(VIA_CHANNEL_DATA, PIECE);
		write_stream(SIZE_MAX);
		tcp->wire[tcp->size - 1] ^= 1;
		cr_assert_eq(read_stream(SIZE_MAX), -EBADMSG);
		for (size_t i = 0; i < PIECE; i++)
			MUST(receiver.got[VIA_CHANNEL_DATA][PIECE + i] == (unseen ? 0 : 0xff));
		close_stream(&tcp->from);
		check_all_arrives();
		finish();
	}
}

/* One that only sends is never asked for a status, so it must repeat itself unasked. */
Test(stream, a_request_to_dial_outlives_a_lost_frame)
{
	open_circuit(plain);
	via_xtp_request_dial(sender.circuit, true);
	loses_frames = true;
	carry_frames();
	loses_frames = false;
	via_xtp_request_dial(sender.circuit, true);
	carry_frames();
	cr_assert_eq(receiver.dial_requests, 1);
	finish();
}

Test(stream, a_request_to_dial_lasts_until_it_is_called_off_or_a_stream_is_bound)
{
	for (unsigned bound = 0; bound < 2; bound++) {
		open_circuit(plain);
		via_xtp_request_dial(sender.circuit, true);
		for (unsigned i = 0; i < 6; i++) {
			if (i == 3 && bound)
				open_stream();
			else if (i == 3)
				via_xtp_request_dial(sender.circuit, false);
			sender.circuit->status_due = true;
			xtp_make_ready(sender.circuit);
			carry_frames();
		}
		cr_assert_eq(receiver.dial_requests, 3);
		finish();
	}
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
	via_xtp_write_bind(&tcp->from, sender.circuit, (uint8_t *)&bind);
	cr_assert(is_taken(bind));
	cr_assert_null(via_xtp_read_bind(&tcp->from, sender.xtp, (const uint8_t *)&bind));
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
		memcpy(tcp->wire, &blocks[i / 2], tcp->size = sizeof(*blocks));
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
		tcp->wire[places[i]] ^= 1;
		cr_assert_eq(read_stream(SIZE_MAX), -EBADMSG);
		cr_assert_eq(receiver.got_size[VIA_CHANNEL_DATA], 0);
		close_stream(&tcp->from);
		check_all_arrives();
		finish();
	}
}

Test(stream, a_replayed_block_is_an_error)
{
	start(secret);
	lend(VIA_CHANNEL_DATA, PIECE);
	carry_stream();
	tcp->read = 0;
	cr_assert_eq(read_stream(SIZE_MAX), -EBADMSG);
	finish();
}

Test(stream, keys_are_renewed)
{
	const uint8_t *tag = connections->wire + sizeof(struct xtp_block);
	struct xtp_seal first;
	uint8_t byte;

	start(secret);
	cr_assert(xtp_seal_init(&first, secret, tcp->from.salt, tcp->from.peer_salt));
	for (uint64_t block = 0; block < XTP_BLOCKS_PER_KEY + 2; block++) {
		tcp->size = tcp->read = 0;
		lend(VIA_CHANNEL_DATA, 1);
		carry_stream();
		if (block % 64 == 0)
			carry_frames();
		MUST(xtp_seal_decrypt(&first, block, tcp->wire, sizeof(struct xtp_block), tag, 1,
				      &byte) == (block < XTP_BLOCKS_PER_KEY));
	}
	check_all_arrives();
	xtp_seal_clear(&first);
	finish();
}
