/* SPDX-License-Identifier: BSD-2-Clause */
/* A local peer that writes anything into its ring, and says anything in a hello. */
#include <via/crc.h>
#include <via/system.h>

#include "fuzz/input.h"
#include "isolate.h"
#include "shm_ext/endpoint.h"

static uint32_t digest;
static char source[40000], target[40000];

static void *accept_any(void *owner, const void *greeting, size_t size, struct via_shm_pair *pair)
{
	digest = via_crc(!pair, greeting, size);
	return owner;
}

static void answered(void *peer, const void *greeting, size_t size)
{
	digest = via_crc(!peer, greeting, size);
}

static size_t deliver(void *peer, enum via_channel channel, const void *bytes, size_t length)
{
	digest = via_crc(channel + !peer, bytes, length);
	return digest % 4 ? length : length / 2;
}

static void ended(void *peer, int error, const char *cause)
{
	digest += error + *cause + !peer;
}

static struct iovec place(void *peer, enum via_channel channel)
{
	return (struct iovec){ target, (digest + channel + !peer) % sizeof(target) };
}

static void placed(void *peer, enum via_channel channel, size_t length)
{
	digest = via_crc(channel + !peer, target, length);
}

static void fetch(void *peer, enum via_channel channel, uint64_t offset, size_t length)
{
	digest += offset + length + channel + !peer;
}

/* A peer is trusted with the address of its own memory, which here is ours. */
static void meddle_with_transfer(struct via_shm_pair *pair, struct input *input)
{
	struct via_shm_cma *transfer = &pair->out->transfer;

	via_shm_write(pair, VIA_CHANNEL_DATA, source, 1 + take(input, 2) % sizeof(source),
		      VIA_SHM_CMA_MAX);
	transfer->to = (uintptr_t)target;
	transfer->length = take(input, 4);
	transfer->state = take(input, 1);
	pair->out->read_costs[take(input, 1) % VIA_POOL_METHODS] = take(input, 4);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	static const struct via_shm_callbacks callbacks = { accept_any, answered, deliver, ended,
							    place,	placed,	  fetch };
	static bool isolated;
	struct input input = { bytes, size };
	struct via_shm_hello hello;
	struct via_shm_pair *pair;
	struct via_shm *shm;

	if (!isolated)
		isolate_network();
	isolated = true;
	if (via_shm_open(&(struct via_shm_config){ .callbacks = &callbacks,
						   .owner = &input,
						   .name = "fuzz",
						   .cma = VIA_CMA_AUTO },
			 &shm) ||
	    via_shm_connect(shm, "fuzz", 0, &input, &pair))
		abort();
	while (!pair->in)
		via_shm_serve(shm, via_now_ns());
	for (unsigned steps = 0; input.left && steps < 64; steps++) {
		struct via_shm_slot *slot = &pair->in->slots[pair->read % VIA_SHM_SLOTS];
		unsigned action = take(&input, 1) % 5;
		size_t length = 1 + take(&input, 2) % VIA_RESERVE_MAX;
		void *room;

		/* Half of the pieces are short enough for a run. */
		if (length % 2)
			length = 1 + length / 2 % VIA_SHM_RUN_MAX;
		if (action == 0) {
			slot->place = take(&input, 4);
			slot->mark = take(&input, 4) << 32 | (pair->read + 1);
			pair->header->doorbells = UINT64_MAX;
		} else if (action == 1) {
			pair->in->taken = take(&input, 4);
		} else if (action == 2 && (room = via_shm_reserve(pair, length))) {
			memset(room, 1, length);
			via_shm_commit(pair, VIA_CHANNEL_DATA, length);
		} else if (action == 3) {
			hello = shm->hello;
			hello.ring = pair->out_offset;
			take_bytes(&input, (char *)&hello + length % (sizeof(hello) - 8),
				   1 + length % 8);
			via_contact_hello(shm, &hello, sizeof(hello) - take(&input, 1) % 2,
					  (struct via_shm_sender){ .fd = -1 });
		} else if (action == 4) {
			meddle_with_transfer(pair, &input);
		}
		via_shm_poll(shm);
	}
	/* Closing would wait for a live peer that says it is still copying. */
	pair->in->transfer.state = VIA_CMA_DECLINED;
	via_shm_close(shm);
	return 0;
}
