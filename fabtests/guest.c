/* SPDX-License-Identifier: BSD-2-Clause */
/* Programs that are built or run in unusual ways, and what via takes from a process. */
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <malloc.h>
#include <pthread.h>
#include <rdma/providers/fi_prov.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "harness/exchange.h"
#include "harness/observe.h"

/* Does what a libfabric inside the program would, so the shared one is never initialized. */
static struct fi_provider *load_as_embedded_libfabric(void)
{
	struct fi_provider *(*initialize)(void);
	const char *folder = getenv("FI_PROVIDER_PATH");
	char path[4096];
	void *library;

	if (!folder || strcmp(job.provider, "via") != 0)
		skip("it needs via in FI_PROVIDER_PATH");
	snprintf(path, sizeof(path), "%.*s/libvia-fi.so", (int)strcspn(folder, ":"), folder);
	library = dlopen(path, RTLD_NOW);
	CHECK(library);
	*(void **)&initialize = dlsym(library, "fi_prov_ini");
	return initialize();
}

TEST(an_embedded_libfabric_of_any_version_can_select_via, .ranks = 1, .paths = PATH_SHM)
{
	struct fi_provider *provider = load_as_embedded_libfabric();
	struct fi_info *info;

	CHECK(provider->fi_version >= FI_VERSION(2, 99));
	CHECK_OK(provider->getinfo(API_VERSION, NULL, NULL, 0, NULL, &info));
	CHECK(malloc_usable_size(info->domain_attr) >= sizeof(*info->domain_attr) + 128);
	fi_freeinfo(info);
	CHECK_OK(unsetenv("FI_PROVIDER"));
	CHECK_EQ(provider->getinfo(API_VERSION, NULL, NULL, 0, NULL, &info), -FI_ENODATA);
	CHECK_EQ(log_count("refused"), 0);
}

TEST(settings_and_the_log_work_under_an_embedded_libfabric, .ranks = 1, .paths = PATH_SHM)
{
	struct fi_info *info;

	log_enable();
	setting("LINK", "pigeon");
	CHECK_EQ(load_as_embedded_libfabric()->getinfo(API_VERSION, NULL, NULL, 0, NULL, &info),
		 -FI_ENODATA);
	CHECK(log_count("FI_VIA_LINK=pigeon"));
}

/* Every thread of every test has this, so the default stack is made small instead. */
static _Thread_local volatile char thread_local_data[128 * KIB];

TEST(thread_local_data_may_exceed_the_default_stack, .paths = PATH_RELIABLE)
{
	pthread_attr_t attributes;

	thread_local_data[job.rank]++;
	CHECK_OK(pthread_attr_init(&attributes));
	CHECK_OK(pthread_attr_setstacksize(&attributes, sizeof(thread_local_data)));
	CHECK_OK(pthread_setattr_default_np(&attributes));
	pass_round(ENDPOINT(), MIB, 1);
}

static void *do_nothing(void *unused)
{
	return unused;
}

/* Returns whether it worked. The C library starts threads by clone3, and processes by clone. */
static bool forbid_threads(void)
{
	pthread_t thread;

	refuse_system_call(SYS_clone3, EAGAIN);
	return pthread_create(&thread, NULL, do_nothing, NULL) || pthread_join(thread, NULL);
}

static void need_no_threads(void)
{
	if (!forbid_threads())
		skip("this C library does not start threads by clone3");
}

#ifndef __SANITIZE_ADDRESS__ /* which makes every frame larger */
static const struct variant {
	const char *name, *setting, *value;
} variants[] = {
	{ "plainly", "JOB_KEY", NULL },
	{ "under_a_key", "JOB_KEY", OUR_KEY },
	{ "under_verification", "VERIFY", "on" },
};

/* Only libfabric's calls run on the painted stack, since the harness's own frames are large. */
static struct {
	struct endpoint *e;
	char *source, *target;
	size_t size;
	ssize_t error;
} task;

static void finish(ssize_t result, unsigned completions)
{
	struct fi_cq_tagged_entry entry;

	while (!result && completions) {
		result = fi_cq_sread(task.e->cq, &entry, 1, NULL, -1);
		completions -= result == 1;
		result = result == 1 || result == -FI_EAGAIN ? 0 : result;
	}
	task.error = task.error ? task.error : result;
}

static void make_data_calls(void)
{
	struct fid_ep *ep = task.e->ep;
	fi_addr_t peer = task.e->partner;
	size_t count = (task.size < SHORT_SIZE ? task.size : SHORT_SIZE) / sizeof(uint64_t);

	finish(fi_recv(ep, task.target, task.size, NULL, FI_ADDR_UNSPEC, NULL), 0);
	finish(fi_send(ep, task.source, task.size, NULL, peer, NULL), 2);
	finish(fi_trecv(ep, task.target, task.size, NULL, FI_ADDR_UNSPEC, 1, 0, NULL), 0);
	finish(fi_tsend(ep, task.source, task.size, NULL, peer, 1, NULL), 2);
	finish(fi_write(ep, task.source, task.size, NULL, peer, 0, 0, NULL), 1);
	finish(fi_read(ep, task.target, task.size, NULL, peer, 0, 0, NULL), 1);
	finish(fi_compare_atomic(ep, task.source, count, NULL, task.source, NULL, task.target, NULL,
				 peer, 0, 0, FI_UINT64, FI_CSWAP, NULL),
	       1);
}

/* With no helper, first contact and the opening of streams happen on this stack too. */
TEST(data_calls_need_under_6_kib_of_stack, ROWS(variants))
{
	enum { SIZE = 64 << 10, PAINT = 0x5a };
	static const size_t sizes[] = { 8, 3000, 40 * KIB, 2 * MIB, 2 * MIB };
	const struct variant *variant = job.row;
	char *stack = memset(allocate(SIZE), PAINT, SIZE);
	ucontext_t scheduler, context;
	size_t unused = 0;

	forbid_threads();
	setting(variant->setting, variant->value);
	task.e = ENDPOINT(.caps = EXCHANGE_CAPS, .wait = FI_WAIT_UNSPEC, .unattended = true);
	task.source = patterned(2 * MIB, 1);
	task.target = blank(2 * MIB);
	region_open(task.e, allocate(2 * MIB), 2 * MIB, 0);
	IDLE_BARRIER();
	for (size_t i = 0; i < COUNT(sizes); i++) {
		task.size = sizes[i];
		CHECK_OK(getcontext(&context));
		context.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = SIZE };
		context.uc_link = &scheduler;
		makecontext(&context, make_data_calls, 0);
		CHECK_OK(swapcontext(&scheduler, &context));
		CHECK_OK(task.error);
	}
	atomic_fetch_add((atomic_uint *)job.board, 1);
	IDLE_UNTIL(progress(task.e) || *(atomic_uint *)job.board == job.ranks);
	while (stack[unused] == PAINT)
		unused++;
	CHECK_LE(SIZE - unused, 6 * KIB);
}
#endif

TEST(without_threads_manual_progress_works, .paths = PATH_EACH_KIND)
{
	struct endpoint *e, *automatic;
	struct fid_ep *refused;

	need_no_threads();
	e = ENDPOINT(.caps = EXCHANGE_CAPS, .wait = FI_WAIT_FD);
	exchange_all_sizes(e);
	CHECK_EQ(fi_trywait(e->fabric, &(struct fid *){ &e->cq->fid }, 1), -FI_EAGAIN);
	automatic = DOMAIN(.progress = FI_PROGRESS_AUTO);
	CHECK_EQ(fi_endpoint(automatic->domain, automatic->info, &refused, NULL), -FI_EAGAIN);
}

static const struct leaving {
	const char *name;
	bool exits;
} leavings[] = { { "closing", false }, { "exit", true } };

TEST(without_threads_injects_are_delivered_by, ROWS(leavings), .paths = PATH_EACH_KIND)
{
	enum { INJECTS = 20 };
	const struct leaving *leaving = job.row;
	struct endpoint *e;

	need_no_threads();
	e = ENDPOINT();
	for (unsigned i = 0; i < INJECTS; i++)
		if (job.rank == 1)
			receive_pattern(e, INJECT_SIZE, i);
		else
			SEND(e, .call = CALL_INJECT, .buffer = patterned(INJECT_SIZE, i),
			     .size = INJECT_SIZE, .tag = i);
	if (job.rank == 0 && leaving->exits)
		exit(0);
	if (job.rank == 0)
		close_early(e, &e->ep->fid);
}

/* Reading an event queue is all that either side does. */
TEST(without_threads_a_connection_request_arrives, .ranks = 1, .paths = PATH_RELIABLE)
{
	struct fi_eq_cm_entry entry;
	struct fid_pep *listener;
	struct endpoint *e;
	struct fid_eq *eq;

	need_no_threads();
	e = DOMAIN(.type = FI_EP_MSG);
	eq = eq_open(e);
	CHECK_OK(fi_passive_ep(e->fabric, e->info, &listener, NULL));
	own(e, &listener->fid);
	CHECK_OK(fi_pep_bind(listener, &eq->fid, 0));
	CHECK_OK(fi_listen(listener));
	e->name = name_of(&listener->fid);
	CHECK_OK(fi_endpoint(e->domain, e->info, &e->ep, NULL));
	own(e, &e->ep->fid);
	CHECK_OK(fi_ep_bind(e->ep, &eq->fid, 0));
	endpoint_bind(e, e->ep, FI_TRANSMIT | FI_RECV);
	CHECK_OK(fi_connect(e->ep, e->name.bytes, NULL, 0));
	eq_await(eq, FI_CONNREQ, &entry, sizeof(entry));
	CHECK_OK(fi_reject(listener, entry.info->handle, NULL, 0));
	fi_freeinfo(entry.info);
}

/* A set of signals from a thread's status file, or 0 if the thread has another name. */
static uint64_t signal_set(const char *path, const char *name, const char *field)
{
	FILE *file = fopen(path, "re");
	uint64_t set = 0;
	char line[256];

	CHECK(file && fgets(line, sizeof(line), file));
	for (bool named = strstr(line, name); named && fgets(line, sizeof(line), file);)
		if (!strncmp(line, field, strlen(field)))
			set = strtoull(line + strlen(field), NULL, 16);
	fclose(file);
	return set;
}

/* Returns how many helpers run, and the signals that they block. */
static unsigned find_helpers(uint64_t *blocked)
{
	unsigned count = 0;
	glob_t threads;

	CHECK_OK(glob("/proc/self/task/*/status", 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		uint64_t set = signal_set(threads.gl_pathv[i], "via-helper", "SigBlk:");

		count += set != 0;
		*blocked |= set;
	}
	globfree(&threads);
	return count;
}

TEST(one_helper_blocks_every_signal_but_those_of_faults, .ranks = 1, .paths = PATH_SHM)
{
	struct endpoint *e = DOMAIN();
	/* The C library catches a real-time signal once there is a thread. */
	uint32_t caught = signal_set("/proc/self/status", "", "SigCgt:");
	uint64_t blocked = 0;

	endpoint_enable(e);
	LONE_ENDPOINT();
	IDLE_UNTIL(find_helpers(&blocked));
	CHECK_EQ(find_helpers(&blocked), 1);
	CHECK_EQ((uint32_t)signal_set("/proc/self/status", "", "SigCgt:"), caught);
	for (int number = 1; number <= SIGSYS; number++) {
		bool is_fault = number == SIGSEGV || number == SIGBUS || number == SIGILL ||
				number == SIGFPE || number == SIGTRAP || number == SIGSYS;

		note("signal %d", number);
		CHECK_EQ(blocked >> (number - 1) & 1,
			 !is_fault && number != SIGKILL && number != SIGSTOP);
	}
}

TEST(a_local_peer_takes_at_most_2_mib_of_address_space, .ranks = 8, .paths = PATH_SHM)
{
	struct endpoint *e = ENDPOINT();
	size_t before = shared_mappings().bytes;

	BARRIER();
	for (unsigned rank = 1; rank < job.ranks; rank++) {
		if (job.rank && job.rank != rank)
			continue;
		e->partner = e->peers[job.rank ? 0 : rank];
		if (job.rank)
			receive_pattern(e, 4 * MIB, rank);
		send_pattern(e, 4 * MIB, rank);
		if (!job.rank)
			receive_pattern(e, 4 * MIB, rank);
	}
	CHECK(shared_mappings().bytes > before);
	CHECK_LE(shared_mappings().bytes - before, (job.rank ? 1 : job.ranks - 1) * 2 * MIB);
	BARRIER();
}

TEST(an_endpoint_with_one_peer_holds_at_most_12_descriptors)
{
	size_t before = open_descriptors();

	pass_round(ENDPOINT(), MIB, 1);
	CHECK_LE(open_descriptors() - before, 12);
}

static void use_inherited(void *inherited)
{
	struct endpoint *e = inherited, *own_endpoint;
	struct fi_cq_tagged_entry entry;
	struct fid_ep *another;

	CHECK_EQ(fi_tinject(e->ep, "", 1, e->partner, 0), -FI_EOPBADSTATE);
	CHECK_EQ(fi_recv(e->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EOPBADSTATE);
	CHECK_EQ(fi_inject_write(e->ep, "", 1, e->partner, 0, 0), -FI_EOPBADSTATE);
	CHECK_EQ(fi_cq_read(e->cq, &entry, 1), -FI_EOPBADSTATE);
	CHECK_EQ(fi_cntr_wait(e->counters[SENT], 2, -1), -FI_EOPBADSTATE);
	CHECK_EQ(fi_cntr_read(e->counters[SENT]), 0);
	CHECK_EQ(fi_cntr_readerr(e->counters[SENT]), 1);
	CHECK_EQ(fi_av_insert(e->av, e->name.bytes, 1, NULL, 0, NULL), -FI_EOPBADSTATE);
	CHECK_EQ(fi_endpoint(e->domain, e->info, &another, NULL), -FI_EOPBADSTATE);
	CHECK_EQ(fi_trywait(e->fabric, &(struct fid *){ &e->cq->fid }, 1), -FI_EINVAL);
	CHECK_OK(fi_close(&e->cq->fid));
	own_endpoint = LONE_ENDPOINT();
	own_endpoint->partner = address_insert(own_endpoint, &own_endpoint->name);
	SEND(own_endpoint, .call = CALL_INJECT, .buffer = patterned(8, 1), .size = 8, .tag = 1);
	receive_pattern(own_endpoint, 8, 1);
}

TEST(a_forked_child_is_refused_its_parents_objects_and_told_why, .paths = PATH_RELIABLE)
{
	struct endpoint *e = ENDPOINT(.caps = FI_RMA, .counters = FI_SEND);

	pass_round(e, 8, 1);
	child_join(child_start(use_inherited, e));
	CHECK_EQ(log_count("a forked child uses"), 1);
	pass_round(e, MIB, 2);
}

static void open_endpoint_in(void *domain)
{
	struct endpoint *e = endpoint_enable(domain);
	char *memory = fresh_mapping(2 * MIB);

	e->partner = address_insert(e, &e->name);
	region_open(e, memory, 2 * MIB, 1);
	AWAIT(e, WRITE(e, .buffer = patterned(8, 1), .size = 8, .key = 1,
		       .flags = FI_DELIVERY_COMPLETE | FI_COMPLETION));
	CHECK_PATTERN(memory, 8, 1);
}

TEST(a_forked_child_may_open_the_first_endpoint_of_a_domain, .ranks = 1, .paths = PATH_SHM)
{
	setting("ADOPT", "on");
	child_join(child_start(open_endpoint_in, DOMAIN(.caps = FI_RMA)));
}

static void insert_in_vain(void *av)
{
	CHECK_EQ(fi_av_insertsvc(av, "10.77.1.1", "1", NULL, 0, NULL), -FI_EOPBADSTATE);
}

/* The child has no descriptor by which to lock the vector. */
TEST(a_forked_child_is_refused_its_parents_named_vector, .ranks = 1, .paths = PATH_SHM)
{
	struct endpoint *e = DOMAIN(.caps = FI_SHARED_AV);
	struct fid_av *av;

	setting("QUIET", "on");
	CHECK_OK(fi_av_open(e->domain, &(struct fi_av_attr){ .name = "forked" }, &av, NULL));
	own(e, &av->fid);
	child_join(child_start(insert_in_vain, av));
}

struct daemon_board {
	struct name server;
	atomic_bool detached, served;
};

static const struct first_call {
	const char *name;
	enum { POLLS, POSTS, INSERTS, REGISTERS, ASKS_NAME, READS_COUNTER } call;
	enum fi_threading threading;
} first_calls[] = {
	{ "fi_cq_read", POLLS, FI_THREAD_DOMAIN },
	{ "fi_recv", POSTS, FI_THREAD_SAFE },
	{ "fi_av_insert", INSERTS, FI_THREAD_DOMAIN },
	{ "fi_mr_reg", REGISTERS, FI_THREAD_SAFE },
	{ "fi_getname", ASKS_NAME, FI_THREAD_DOMAIN },
	{ "fi_cntr_read", READS_COUNTER, FI_THREAD_SAFE },
};

static void make_first_call(struct endpoint *e)
{
	struct fi_cq_tagged_entry entry;

	switch (((const struct first_call *)job.row)->call) {
	case POLLS:
		CHECK_EQ(fi_cq_read(e->cq, &entry, 1), -FI_EAGAIN);
		break;
	case POSTS:
		RECEIVE(e, .untagged = true);
		break;
	case INSERTS:
		address_insert(e, &e->name);
		break;
	case REGISTERS:
		region_open(e, allocate(8), 8, 2);
		break;
	case ASKS_NAME:
		CHECK(!memcmp(name_of(&e->ep->fid).bytes, e->name.bytes, e->name.size));
		break;
	case READS_COUNTER:
		CHECK_EQ(fi_cntr_read(e->counters[REMOTE_WRITES]), 0);
	}
}

/* Prepares to serve, and then goes to the background as daemon(3) does. */
static void serve_in_background(void *unused)
{
	struct endpoint *e =
		LONE_ENDPOINT(.caps = FI_RMA | FI_RMA_EVENT, .counters = FI_REMOTE_WRITE,
			      .threading = ((const struct first_call *)job.row)->threading);
	char *memory = blank(8), *buffer = blank(MIB);
	struct op *received = RECEIVE(e, .buffer = buffer, .size = MIB);
	struct daemon_board *board = job.board;

	(void)unused;
	region_open(e, memory, 8, 1);
	board->server = e->name;
	if (fork())
		_exit(0);
	make_first_call(e);
	board->detached = true;
	AWAIT(e, received);
	CHECK_PATTERN(buffer, MIB, 0);
	CHECK_OK(fi_cntr_wait(e->counters[REMOTE_WRITES], 1, -1));
	CHECK_PATTERN(memory, 8, 2);
	endpoint_close(e);
	board->served = true;
}

TEST(a_server_may_go_to_the_background_before_its_first_peer, ROWS(first_calls),
     .paths = PATH_RELIABLE)
{
	struct daemon_board *board = job.board;
	struct endpoint *e;

	if (job.rank == 0) {
		child_join(child_start(serve_in_background, NULL));
		IDLE_UNTIL(board->served);
		return;
	}
	IDLE_UNTIL(board->detached);
	e = LONE_ENDPOINT(.caps = FI_RMA);
	e->partner = address_insert(e, &board->server);
	AWAIT(e, WRITE(e, .buffer = patterned(8, 2), .size = 8, .key = 1,
		       .flags = FI_DELIVERY_COMPLETE));
	send_pattern(e, MIB, 0);
	WAIT_UNTIL(board->served);
}

static void expect_refusal(void *inherited)
{
	struct fi_cq_tagged_entry entry;

	CHECK_EQ(fi_cq_read(((struct endpoint *)inherited)->cq, &entry, 1), -FI_EOPBADSTATE);
}

TEST(a_child_does_not_inherit_from_a_parent_that_lives, .paths = PATH_SHM)
{
	struct endpoint *e = LONE_ENDPOINT();

	child_join(child_start(expect_refusal, e));
	pass_round(endpoint_introduce(e), MIB, 1);
}

static const struct obstacle {
	const char *name;
	bool has_peer, closes;
	enum fi_wait_obj wait;
} obstacles[] = {
	{ "peer", .has_peer = true },
	{ "closed_endpoint", .closes = true },
	{ "wait_descriptor", .wait = FI_WAIT_FD },
};

static void fail_in_background(void *unused)
{
	const struct obstacle *obstacle = job.row;
	struct endpoint *e = LONE_ENDPOINT(.wait = obstacle->wait);

	(void)unused;
	e->partner = address_insert(e, &e->name);
	if (obstacle->has_peer)
		pass_round(e, 8, 1);
	if (fork())
		_exit(0);
	if (obstacle->closes)
		CHECK_OK(fi_close(&e->ep->fid));
	expect_refusal(e);
	*(atomic_bool *)job.board = true;
	_exit(0);
}

TEST(a_child_does_not_inherit_what_it_cannot_make_anew, ROWS(obstacles), .ranks = 1,
     .paths = PATH_SHM)
{
	child_join(child_start(fail_in_background, NULL));
	IDLE_UNTIL(*(atomic_bool *)job.board);
}

/* ThreadSanitizer must see that the helper and the program take turns, if only the test has it. */
TEST(the_helper_may_fill_a_buffer_while_the_program_computes, .paths = PATH_RELIABLE)
{
	struct endpoint *e = ENDPOINT();

	for (size_t size = 3000; size < 2 * MIB; size *= 16) {
		char *buffer = blank(size);
		struct op *received = RECEIVE(e, .buffer = buffer, .size = size);
		struct op *sent = SEND(e, .buffer = patterned(size, size), .size = size);

		sleep_ms(40);
		AWAIT(e, sent);
		AWAIT(e, received);
		CHECK_PATTERN(buffer, size, size);
	}
}
