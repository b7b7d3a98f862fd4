/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Fails each call that via makes of CUDA's driver, at one turn after another, in rank 0. Anything
 * may then fail if it names the call, but all must end, and what succeeds must have moved its data.
 */
#include "harness/driver.h"
#include "harness/exchange.h"
#include "harness/observe.h"

#define NAME(call, suffix, parameters) #call,
static const char *const calls[] = { VIA_CUDA_CALLS(NAME) };

/* If one of these fails while via gives something back, that stays. */
static const char releases[] =
	"cuStreamDestroy cuEventDestroy cuMemFree cuMemHostUnregister cuIpcCloseMemHandle "
	"cuDevicePrimaryCtxRelease cuCtxPushCurrent cuThreadExchangeStreamCaptureMode";

struct outcome {
	bool received, written, read, added;
};

static const char *failing_call(void)
{
	return *(const char *const *)job.row;
}

/* An error that is returned has no text, so the log names the call. */
static bool returns_well(ssize_t result)
{
	if (result && (result > 0 || (job.rank == 0 && !log_count(failing_call()))))
		fail("a call returned %zd, and the log does not name %s", result, failing_call());
	return !result;
}

static bool partner_says(bool mine)
{
	return broadcast(0, mine) * job.rank + broadcast(1, mine) * !job.rank;
}

static struct op *attempt(struct endpoint *e, struct request *request)
{
	ssize_t result;

	request->op = op_new();
	WAIT_UNTIL((result = try_post(e, request)) != -FI_EAGAIN);
	return returns_well(result) ? request->op : NULL;
}

static bool succeeds(struct endpoint *e, struct op *op)
{
	if (!op || !FINISH(e, op))
		return op;
	/* Rank 0 ends a peer to which it cannot finish a record. */
	if (job.rank == 1 && op->error == FI_ECONNRESET)
		return false;
	if ((op->error != FI_EIO && op->error != FI_EREMOTEIO) ||
	    !strstr(op->reason, failing_call()))
		fail("an operation with flags %#llx ended with %d (%s)",
		     (unsigned long long)op->entry.flags, op->error, op->reason);
	return false;
}

#define TRY(e, ...) (HERE, succeeds(e, attempt(e, REQUEST(__VA_ARGS__))))

static bool try_message(struct endpoint *e, const struct exchange *x)
{
	struct op *receive = attempt(
		e, REQUEST(VERB_RECEIVE, .buffer = x->received, .size = x->size, .tag = x->size));
	bool sent;

	/* A receive that fails as it is posted takes no message, and a long send would wait for
	 * one. */
	while (progress(e))
		continue;
	sent = partner_says(receive && !receive->done) &&
	       TRY(e, VERB_SEND, .buffer = x->source, .size = x->size, .tag = x->size);

	if (!partner_says(sent) && receive) {
		CHECK_OK(fi_cancel(&e->ep->fid, receive));
		if (FINISH(e, receive) == FI_ECANCELED)
			return false;
	}
	return succeeds(e, receive);
}

/* Returns whether the partner has such a region. */
static bool try_region(struct endpoint *e, void *start, size_t size, uint64_t key)
{
	struct fid_mr *mr;
	bool opened = returns_well(fi_mr_reg(
		e->domain, start, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0, &mr, NULL));

	if (opened)
		own(e, &mr->fid);
	return partner_says(opened);
}

static struct outcome try_exchange(struct endpoint *e, const struct exchange *x)
{
	struct outcome outcome = { .received = try_message(e, x) };
	uint64_t key = 3 * x->size;

	outcome.written =
		partner_says(try_region(e, x->written, x->size, key) &&
			     TRY(e, VERB_WRITE, .buffer = x->source, .size = x->size, .key = key));
	outcome.read = try_region(e, x->source, x->size, key + 1) &&
		       TRY(e, VERB_READ, .buffer = x->read, .size = x->size, .key = key + 1);
	outcome.added = try_region(e, x->sum, 8, key + 2) &&
			TRY(e, VERB_ATOMIC, .buffer = x->operand, .result = x->fetched, .size = 1,
			    .datatype = FI_UINT64, .operation = FI_SUM, .key = key + 2);
	return outcome;
}

static void check_outcome(const struct exchange *x, struct outcome outcome)
{
	if (outcome.received)
		CHECK_PATTERN(x->received, x->size, x->size);
	if (outcome.written)
		CHECK_PATTERN(x->written, x->size, x->size);
	if (outcome.read)
		CHECK_PATTERN(x->read, x->size, x->size);
	if (outcome.added)
		CHECK_EQ(word_load(x->fetched), 40);
	if (partner_says(outcome.added))
		CHECK_EQ(word_load(x->sum), 42);
}

static void try_extension(struct endpoint *e, void *managed)
{
	struct fi_via_ops *via = extension(e);
	struct fi_via_handle mine = { 0 }, all[2];
	struct fi_via_import *import;
	struct fi_via_heap *heap;
	struct fid_mr *mr;
	void *memory;
	bool made = returns_well(via->device_segment_create(e->domain, MIB, 0, &memory, &mr));

	if (made)
		CHECK_OK(via->segment_export(e->ep, mr, &mine));
	allgather(&mine, sizeof(mine), all);
	if (partner_says(made) &&
	    returns_well(via->segment_import(e->ep, &all[!job.rank], &import)))
		CHECK_OK(via->segment_close(import));
	BARRIER();
	if (made)
		CHECK_OK(fi_close(&mr->fid));
	made = returns_well(via->device_heap_create(e->ep, e->peers, 2, MIB, 0, &heap));
	CHECK_EQ(partner_says(made), made);
	if (made)
		returns_well(via->heap_destroy(heap));
	returns_well(via->page(managed, MIB, FI_VIA_DEVICE_PREFETCH, 0));
	returns_well(via->page(managed, MIB, FI_VIA_READ_MOSTLY, 1));
}

/* Tells on the board whether via made the call that often. */
static void take_turn(void *turn)
{
	const char *call = failing_call();
	struct exchange exchanges[2];
	struct outcome outcomes[2];
	struct endpoint *e;
	long due = *(long *)turn;
	bool while_moving;
	void *managed;

	note("with call %ld failing", due);
	use_memory(MEMORY_DEVICE);
	exchanges[0] = exchange_prepare(8);
	job.memory = MEMORY_VMM;
	exchanges[1] = exchange_prepare(MIB + KIB); /* long enough for the device pool */
	managed = device_take(MEMORY_MANAGED, MIB);

	if (job.rank == 0)
		emulator->fail(call, due, VIA_CUDA_ERROR_UNKNOWN);
	due += emulator->calls(call);
	e = ENDPOINT(.caps = EXCHANGE_CAPS);
	for (size_t i = 0; i < COUNT(exchanges); i++)
		outcomes[i] = try_exchange(e, &exchanges[i]);
	while_moving = broadcast(0, emulator->calls(call) >= due);
	try_extension(e, managed);
	BARRIER();
	endpoint_close(e);
	if (job.rank == 0)
		*(atomic_bool *)job.board = emulator->calls(call) >= due;
	emulator->fail(call, 0, 0);
	BARRIER();

	note("after call %ld has failed", *(long *)turn);
	if (!strcmp(call, "cuCtxPopCurrent"))
		context_leave();
	else if (while_moving || !strstr(releases, call))
		CHECK_NOTHING_LEFT();
	for (size_t i = 0; i < COUNT(exchanges); i++)
		check_outcome(&exchanges[i], outcomes[i]);
}

/* Each turn has new processes, since via makes many calls only once in a process's life. */
TEST(what_fails_names_the_call_and_leaks_nothing, ROWS(calls), .paths = PATH_RELIABLE,
     .needs = DRIVER_EMULATED)
{
	atomic_bool *reached = job.board;
	long turn = 0;

	CHECK_OK(setenv("FI_LOG_PROV", "via", 1));
	CHECK_OK(setenv("FI_LOG_LEVEL", "warn", 1));
	endpoint_close(DOMAIN());
	do {
		turn += 1 + (job.long_run ? 0 : turn);
		CHECK_OK(ftruncate(STDERR_FILENO, 0));
		child_join(child_start(take_turn, &turn));
	} while (broadcast(0, *reached));
	/*
	 * Only local peers share memory. These calls are made only after another's failure, while a
	 * context is current, and for VMM memory on a host's node.
	 */
	CHECK(turn > 1 || job.path != PATH_SHM ||
	      strstr("cuGetErrorName cuCtxGetDevice cuPointerGetAttribute", failing_call()));
}

static const struct answer {
	const char *name;
	int code;
	bool has_context;
} answers[] = { { "invalid_value", VIA_CUDA_ERROR_INVALID_VALUE, true },
		{ "invalid_context", VIA_CUDA_ERROR_INVALID_CONTEXT, true },
		{ "anything_without_a_context", VIA_CUDA_ERROR_UNKNOWN, false } };

TEST(host_memory_moves_although_the_driver_answers, ROWS(answers), .paths = PATH_SHM,
     .needs = DRIVER_EMULATED)
{
	const struct answer *row = job.row;
	char sent[] = "host memory", received[sizeof(sent)] = "";
	struct endpoint *e;
	struct op *receive;

	job.hmem = true;
	e = ENDPOINT();
	if (!row->has_context)
		driver_stop();
	emulator->fail("cuPointerGetAttributes", CUDA_EMULATOR_ALWAYS, row->code);
	receive = RECEIVE(e, .buffer = received, .size = sizeof(sent));
	AWAIT(e, SEND(e, .buffer = sent, .size = sizeof(sent)));
	AWAIT(e, receive);
	CHECK(!strcmp(received, sent) && emulator->calls("cuPointerGetAttributes"));
	emulator->fail("cuPointerGetAttributes", 0, 0);
}
