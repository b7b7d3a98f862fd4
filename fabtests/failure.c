/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Fails each of via's allocations and system calls in turn. This program's own definitions of those
 * functions come before the C library's, and count only the calls that via's code makes.
 */
#include <errno.h>
#include <link.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>

#include "harness/observe.h"

#if !defined(__SANITIZE_THREAD__) && defined(__GLIBC__)

#ifdef __SANITIZE_ADDRESS__
#define REAL(name) __interceptor_##name
/*
 * LeakSanitizer must see the dynamic linker as the caller of its allocations. Otherwise it takes a
 * third of a second at every exit to find out that they are no leaks.
 */
#define JUMPING __attribute__((optimize("optimize-sibling-calls")))
#else
#define REAL(name) __libc_##name
#define JUMPING
#endif
#define UNCHECKED                                                                                  \
	__attribute__((no_sanitize("address", "undefined"), no_profile_instrument_function))

void *REAL(malloc)(size_t size);
void *REAL(calloc)(size_t count, size_t size);
void *REAL(realloc)(void *old, size_t size);
void *REAL(memalign)(size_t alignment, size_t size);

static uintptr_t code_start, code_size;
static atomic_long countdown;

UNCHECKED static bool is_due(const void *caller)
{
	if ((uintptr_t)caller - code_start >= code_size || --countdown != 0)
		return false;
	errno = ENOMEM;
	return true;
}

#define FAILING(type, name, parameters, failure, call)                                             \
	UNCHECKED JUMPING type name parameters                                                     \
	{                                                                                          \
		return is_due(__builtin_return_address(0)) ? failure : (type)call;                 \
	}
#define FAILING_CALL(name, parameters, ...) FAILING(int, name, parameters, -1, syscall(__VA_ARGS__))

/* clang-format off */
FAILING(void *, malloc, (size_t size), NULL, REAL(malloc)(size))
FAILING(void *, calloc, (size_t count, size_t size), NULL, REAL(calloc)(count, size))
FAILING(void *, realloc, (void *old, size_t size), NULL, REAL(realloc)(old, size))
FAILING(void *, aligned_alloc, (size_t unit, size_t size), NULL, REAL(memalign)(unit, size))
FAILING(void *, mmap, (void *at, size_t size, int rights, int flags, int fd, off_t offset),
	MAP_FAILED, syscall(SYS_mmap, at, size, rights, flags, fd, offset))
FAILING(ssize_t, sendmsg, (int fd, const struct msghdr *message, int flags), -1,
	syscall(SYS_sendmsg, fd, message, flags))
FAILING_CALL(socket, (int family, int type, int protocol), SYS_socket, family, type, protocol)
FAILING_CALL(listen, (int fd, int backlog), SYS_listen, fd, backlog)
FAILING_CALL(bind, (int fd, __CONST_SOCKADDR_ARG to, socklen_t size), SYS_bind, fd, to, size)
FAILING_CALL(connect, (int fd, __CONST_SOCKADDR_ARG to, socklen_t size), SYS_connect, fd, to, size)
FAILING_CALL(accept4, (int fd, __SOCKADDR_ARG from, socklen_t *size, int flags), SYS_accept4, fd,
	     from, size, flags)
FAILING_CALL(setsockopt, (int fd, int level, int name, const void *value, socklen_t size),
	     SYS_setsockopt, fd, level, name, value, size)
FAILING_CALL(memfd_create, (const char *name, unsigned flags), SYS_memfd_create, name, flags)
FAILING_CALL(ftruncate, (int fd, off_t size), SYS_ftruncate, fd, size)
FAILING_CALL(eventfd, (unsigned count, int flags), SYS_eventfd2, count, flags)
FAILING_CALL(timerfd_create, (clockid_t clock, int flags), SYS_timerfd_create, clock, flags)
/* clang-format on */

static int find_code(struct dl_phdr_info *object, size_t size, void *unused)
{
	(void)size;
	(void)unused;
	for (unsigned i = 0; strstr(object->dlpi_name, "libvia-fi") && i < object->dlpi_phnum;
	     i++) {
		if (object->dlpi_phdr[i].p_type == PT_LOAD && object->dlpi_phdr[i].p_flags & PF_X) {
			code_start = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
			code_size = object->dlpi_phdr[i].p_memsz;
		}
	}
	return 0;
}

enum { SIZE = 100000 };

static bool open_all(struct endpoint *e, struct fid_ep *eps[2], struct fid_mr **mr, char *memory)
{
	struct fi_cq_attr cq = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	struct name name;

	if (fi_domain(e->fabric, e->info, &e->domain, NULL) ||
	    fi_cq_open(e->domain, &cq, &e->cq, NULL) ||
	    fi_av_open(e->domain, &(struct fi_av_attr){ 0 }, &e->av, NULL) ||
	    fi_mr_reg(e->domain, memory, SIZE, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, mr, NULL))
		return false;
	for (unsigned i = 0; i < 2; i++)
		if (fi_endpoint(e->domain, e->info, &eps[i], NULL) ||
		    fi_ep_bind(eps[i], &e->av->fid, 0) ||
		    fi_ep_bind(eps[i], &e->cq->fid, FI_TRANSMIT | FI_RECV) || fi_enable(eps[i]))
			return false;
	e->ep = eps[0];
	name = name_of(&eps[1]->fid);
	return fi_av_insert(e->av, name.bytes, 1, &e->partner, 0, NULL) == 1;
}

static struct op *attempt(struct endpoint *e, struct request *request)
{
	request->op = op_new();
	return try_post(e, request) ? NULL : request->op;
}

static bool succeeds(struct endpoint *e, struct op *op)
{
	return op && !FINISH(e, op);
}

/* Any operation may fail, but each must end, and one that succeeds must have moved its data. */
static void exchange(struct endpoint *e, struct fid_ep *receiver, char *data, char *back)
{
	for (size_t size = 100; size <= SIZE; size *= 10) {
		struct op *sent = attempt(e, REQUEST(VERB_SEND, .buffer = data, .size = size,
						     .tag = size, .flags = FI_DELIVERY_COMPLETE));
		struct op *received;

		if (!sent || (size < EAGER_SIZE && !succeeds(e, sent)))
			continue;
		blank_fill(back, size);
		while (!(received = attempt(e, REQUEST(VERB_RECEIVE, .ep = receiver, .buffer = back,
						       .size = size, .tag = size))))
			continue;
		if (!succeeds(e, sent))
			CHECK_OK(fi_cancel(&receiver->fid, received));
		if (succeeds(e, received))
			CHECK_PATTERN(back, size, 1);
	}
	blank_fill(back, SIZE);
	if (succeeds(e, attempt(e, REQUEST(VERB_WRITE, .buffer = data, .size = SIZE))) &&
	    succeeds(e, attempt(e, REQUEST(VERB_READ, .buffer = back, .size = SIZE))))
		CHECK_PATTERN(back, SIZE, 1);
}

TEST(each_allocation_and_system_call_fails_in_turn, ANY_MEMORY, .ranks = 1,
     .paths = PATH_SHM | PATH_UDP, .seconds = 120)
{
	char *data = patterned(SIZE, 1), *back = zeroed(SIZE), *memory = zeroed(SIZE);
	struct endpoint *model = DOMAIN(.caps = FI_RMA);
	size_t descriptors;
	long turn = 0;

	setting("PEER_TIMEOUT", "0.5");
	close_early(model, &model->cq->fid);
	close_early(model, &model->av->fid);
	close_early(model, &model->domain->fid);
	descriptors = open_descriptors();
	dl_iterate_phdr(find_code, NULL);
	do {
		struct endpoint e = { .info = model->info, .fabric = model->fabric };
		struct fid_ep *eps[2] = { NULL, NULL };
		struct fid_mr *mr = NULL;

		note("with call %ld failing", ++turn);
		countdown = turn;
		if (open_all(&e, eps, &mr, memory))
			exchange(&e, eps[1], data, back);
		void *objects[] = { eps[0], eps[1], mr, e.av, e.cq, e.domain };

		for (size_t i = 0; i < COUNT(objects); i++)
			CHECK_OK(objects[i] ? fi_close(objects[i]) : 0);
		CHECK_EQ(open_descriptors(), descriptors);
	} while (countdown <= 0);
	countdown = 0;
	CHECK_LE(40, turn);
}

#endif
