/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * First contact, over abstract Unix sockets. A hello is one message on a connection that is closed
 * at once, and its answer is another, so that no descriptor is held for a pair. Each side checks
 * the other's user with the kernel. Silence only ever means that the peer does not run: one that
 * lacks the descriptors to take a call shuts its listener, which needs none.
 */
#include <errno.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <via/log.h>
#include <via/system.h>
#include <via/user.h>

#include "shm_ext/endpoint.h"

/* Bounds the system calls of one serve, when a whole job calls at once. */
enum { ACCEPT_BUDGET = 32 };
/* The last descriptors are left to the program, which has no network to turn to. */
enum { DESCRIPTORS_LEFT = 16 };

/* A caller sends its hello right after connecting. One that is cut off calls again. */
#define CALLER_PATIENCE_NS VIA_SECOND
/* How long the listener stays shut: four PROBE_NS, so that waiting callers notice. */
#define DEAFNESS_NS VIA_SECOND
/*
 * The kernel limits descriptors in flight. The burst at a job's start is over by this time, but
 * hellos to a stopped peer may hold the limit for good.
 */
#define CROWD_PATIENCE_NS (2 * VIA_SECOND)

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(sizeof(int))];
};

/* Abstract names are distinct by socket type, so an endpoint's two sockets share one. */
static socklen_t name_address(struct sockaddr_un *address, const char *name)
{
	size_t length = strnlen(name, VIA_SHM_NAME_MAX);

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(address->sun_path + 1, name, length);
	return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

static int open_socket(int type)
{
	return via_fd_keep(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int bind_socket(int type, const char *name)
{
	struct sockaddr_un address;
	socklen_t length = name_address(&address, name);
	int fd = open_socket(type), error;

	if (fd < 0 || (!bind(fd, (struct sockaddr *)&address, length) &&
		       (type == SOCK_DGRAM || !listen(fd, SOMAXCONN))))
		return fd;
	error = -errno;
	via_fd_close(fd);
	return error;
}

/* A new descriptor gets the lowest free number. */
static bool is_among_the_last(int fd)
{
	struct rlimit limit;

	return !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)fd + DESCRIPTORS_LEFT >= limit.rlim_cur;
}

static int start_listening(struct via_shm *shm)
{
	shm->user = geteuid();
	shm->listener = via_user_is_distinct(shm->user)
				? bind_socket(SOCK_SEQPACKET, shm->hello.name)
				: -EACCES;
	return shm->listener < 0 ? shm->listener : 0;
}

int via_contact_open(struct via_shm *shm)
{
	shm->listener = -1;
	shm->wake_fd = bind_socket(SOCK_DGRAM, shm->hello.name);
	if (shm->wake_fd < 0)
		return shm->wake_fd;
	return is_among_the_last(shm->wake_fd) ? -EMFILE : start_listening(shm);
}

void via_contact_close(struct via_shm *shm)
{
	while (shm->caller_count)
		via_fd_close(shm->callers[--shm->caller_count].fd);
	via_fd_close(shm->listener);
	via_fd_close(shm->wake_fd);
}

void via_contact_wake(const struct via_shm_pair *pair)
{
	struct sockaddr_un address;
	socklen_t length = name_address(&address, pair->name);
	int fd;

	if (sendto(pair->shm->wake_fd, "", 1, 0, (struct sockaddr *)&address, length) >= 0 ||
	    errno != EAGAIN)
		return;
	/* Datagrams that peers have not yet read are charged to our socket. */
	fd = open_socket(SOCK_DGRAM);
	if (fd >= 0)
		sendto(fd, "", 1, 0, (struct sockaddr *)&address, length);
	via_fd_close(fd);
}

static int check_user(const struct via_shm *shm, int fd, pid_t *pid)
{
	struct ucred credentials;
	socklen_t length = sizeof(credentials);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &length))
		return -errno;
	*pid = credentials.pid;
	return credentials.uid == shm->user && shm->user == geteuid() ? 0 : -EACCES;
}

static int send_message(int fd, const struct via_shm_hello *hello, int arena)
{
	struct iovec iov = { (void *)hello, sizeof(*hello) };
	struct msghdr message = { .msg_iov = &iov, .msg_iovlen = 1 };
	union control control = { 0 };

	if (arena >= 0) {
		control.header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
		memcpy(control.bytes + CMSG_LEN(0), &arena, sizeof(arena));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	return sendmsg(fd, &message, MSG_NOSIGNAL) < 0 ? -errno : 0;
}

/* With no hello, it only finds out whether the name is still there. */
static int call(struct via_shm *shm, const char *name, const struct via_shm_hello *hello)
{
	struct sockaddr_un address;
	socklen_t length = name_address(&address, name);
	int fd = open_socket(SOCK_SEQPACKET), error;
	pid_t pid = 0;

	if (fd < 0)
		return fd;
	error = connect(fd, (struct sockaddr *)&address, length) ? -errno
								 : check_user(shm, fd, &pid);
	/* Closing a second descriptor of our own arena would drop the lock that shows us alive. */
	if (!error && hello)
		error = send_message(fd, hello,
				     pid == getpid() || hello->kind == VIA_SHM_REFUSE
					     ? -1
					     : via_process_fd(shm->self));
	via_fd_close(fd);
	return error;
}

/* Whether a later hello may pass: the peer's backlog is full, or it tired of waiting for ours. */
static bool may_pass_later(struct via_shm_pair *pair, int error)
{
	if (error != -ETOOMANYREFS)
		return error == -EAGAIN || error == -EPIPE || error == -ECONNRESET;
	if (!pair->crowded_ns)
		pair->crowded_ns = via_now_ns();
	return (pair->asked && !pair->in) || via_now_ns() - pair->crowded_ns < CROWD_PATIENCE_NS;
}

static int say_hello(struct via_shm_pair *pair)
{
	struct via_shm *shm = pair->shm;
	struct via_shm_hello hello = shm->hello;
	int error = -ENOMEM;

	hello.kind = pair->in ? VIA_SHM_ANSWER : VIA_SHM_ASK;
	hello.ring = pair->out_offset;
	hello.answers = pair->in_offset;
	hello.doorbell = pair->own_doorbell;
	if (via_proof_of_hello(shm, &hello, pair->name, &hello.proof))
		error = call(shm, pair->name, &hello);
	pair->asked |= !error;
	shm->hellos_owed -= pair->hello_owed;
	pair->hello_owed = may_pass_later(pair, error);
	shm->hellos_owed += pair->hello_owed;
	return pair->hello_owed ? 0 : error;
}

/* Once both rings are mapped the peer may have written, and no hello is needed any more. */
static void give_up(struct via_shm_pair *pair, const char *cause)
{
	if (!pair->in || via_pair_withdraw(pair))
		via_pair_end(pair, -ECONNREFUSED, cause);
}

static void end_if_failed(struct via_shm_pair *pair, int error)
{
	if (error && error != -EAGAIN)
		give_up(pair, error == -ECONNREFUSED ? "it takes no calls" : "it cannot be called");
}

static void refuse(struct via_shm *shm, const struct via_shm_hello *ask)
{
	struct via_shm_hello hello = shm->hello;

	hello.kind = VIA_SHM_REFUSE;
	hello.answers = ask->ring;
	call(shm, ask->name, &hello);
}

int via_shm_connect(struct via_shm *shm, const char *name, void *peer, struct via_shm_pair **made)
{
	int error;

	via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node) {
		if (pair->ended || strcmp(pair->name, name) != 0 ||
		    (pair->in && (via_pair_abandoned(pair) || !via_process_alive(pair->process))))
			continue;
		*made = pair;
		return -EISCONN;
	}
	error = shm->deaf_until_ns ? -EMFILE : call(shm, name, NULL);
	if (!error || error == -EAGAIN)
		error = via_pair_create(shm, name, made);
	if (error)
		return error;
	(*made)->peer = peer;
	error = say_hello(*made);
	if (error)
		via_shm_disconnect(*made);
	return error;
}

/* Also true if poll fails, as it does under a limit of no descriptors. */
static bool anyone_calls(const struct via_shm *shm)
{
	return poll(&(struct pollfd){ .fd = shm->listener, .events = POLLIN }, 1, 0) != 0;
}

void via_contact_probe(struct via_shm_pair *pair)
{
	unsigned probes = ++pair->probes;

	if (pair->out->receipt == VIA_RING_WITHDRAWN)
		give_up(pair, "it cannot answer");
	else
		end_if_failed(pair, probes & (probes - 1) ? call(pair->shm, pair->name, NULL)
							  : say_hello(pair));
}

/* The pair that a hello belongs to. If both sides asked at once, their two pairs become one. */
static struct via_shm_pair *find_pair(struct via_shm *shm, const struct via_shm_hello *hello)
{
	struct via_shm_pair *found = NULL;

	via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node) {
		if (hello->kind != VIA_SHM_ASK) {
			if (pair->out_offset == hello->answers && !strcmp(pair->name, hello->name))
				return pair;
		} else if (pair->in) {
			if (pair->in_offset == hello->ring &&
			    via_process_token(pair->process) == hello->process)
				return pair;
		} else if (!pair->ended && !strcmp(pair->name, hello->name)) {
			found = pair;
		}
	}
	return found;
}

static int attach(struct via_shm_pair *pair, const struct via_shm_hello *hello,
		  struct via_shm_sender *sender)
{
	struct via_process *process;
	int error = via_process_meet(hello->process, sender->fd, &process);

	sender->fd = -1;
	pair->pid = sender->pid;
	if (!error && (error = via_pair_attach(pair, process, hello)))
		via_process_release(process);
	return error;
}

static void admit(struct via_shm *shm, const struct via_shm_hello *hello,
		  struct via_shm_sender *sender)
{
	struct via_shm_pair *pair = NULL;
	int error = via_pair_create(shm, hello->name, &pair);

	if (!error)
		error = attach(pair, hello, sender);
	if (!error)
		pair->peer = shm->callbacks->accept(shm->owner, hello->greeting,
						    hello->greeting_size, pair);
	if (pair && pair->peer) {
		end_if_failed(pair, say_hello(pair));
		return;
	}
	if (error != -ESTALE) {
		via_warn("refused the local peer %s: %s", hello->name,
			 error ? strerror(-error) : "too many peers");
		refuse(shm, hello);
	}
	if (pair)
		via_shm_disconnect(pair);
}

static void complete(struct via_shm_pair *pair, const struct via_shm_hello *hello,
		     struct via_shm_sender *sender)
{
	int error = pair->in ? 0 : attach(pair, hello, sender);
	bool asks = hello->kind == VIA_SHM_ASK;

	if (!error) {
		if (!via_pair_settle(pair) && asks)
			end_if_failed(pair, say_hello(pair));
	} else if (error != -ESTALE || !asks) {
		via_pair_end(pair, error, "its shared memory cannot be mapped");
		if (asks)
			refuse(pair->shm, hello);
	}
}

static bool has_our_key(const struct via_shm *shm, const struct via_shm_hello *hello)
{
	uint64_t proof;

	return via_proof_of_hello(shm, hello, shm->hello.name, &proof) && proof == hello->proof;
}

void via_contact_hello(struct via_shm *shm, const struct via_shm_hello *hello, size_t size,
		       struct via_shm_sender sender)
{
	bool named = size >= offsetof(struct via_shm_hello, process) &&
		     hello->magic == VIA_SHM_MAGIC && memchr(hello->name, 0, sizeof(hello->name));
	bool sound = named && hello->version == VIA_SHM_VERSION && size == sizeof(*hello) &&
		     hello->greeting_size <= VIA_GREETING_MAX;
	bool proven = sound && has_our_key(shm, hello);
	struct via_shm_pair *pair = NULL;

	if (proven || (named && hello->kind != VIA_SHM_ASK))
		pair = find_pair(shm, hello);
	if (!pair) {
		if (proven && hello->kind == VIA_SHM_ASK)
			admit(shm, hello, &sender);
		else if (named && hello->kind == VIA_SHM_ASK)
			refuse(shm, hello);
	} else if (!sound) {
		via_pair_end(pair, -EPROTO,
			     via_version_clash(shm->clash, hello->version, VIA_SHM_VERSION));
	} else if (hello->kind == VIA_SHM_REFUSE || !proven) {
		give_up(pair, "it has another key, or no room for us");
	} else if (!pair->ended) {
		complete(pair, hello, &sender);
	}
	if (sender.fd >= 0)
		close(sender.fd);
}

/* Returns false if the hello has not yet come; otherwise the connection is closed. */
static bool hear(struct via_shm *shm, int connection, pid_t pid)
{
	struct via_shm_hello hello;
	union control control;
	struct iovec iov = { &hello, sizeof(hello) };
	struct msghdr message = { .msg_iov = &iov,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = CMSG_LEN(sizeof(int)) };
	ssize_t size = recvmsg(connection, &message, MSG_CMSG_CLOEXEC);
	int fd = -1;

	if (size < 0 && errno == EAGAIN)
		return false;
	via_fd_close(connection);
	if (size < 0)
		return true;
	if (message.msg_controllen >= CMSG_LEN(sizeof(int)) &&
	    control.header.cmsg_type == SCM_RIGHTS)
		memcpy(&fd, control.bytes + CMSG_LEN(0), sizeof(fd));
	if (fd >= 0 && is_among_the_last(fd)) {
		close(fd);
		fd = -1;
	}
	via_contact_hello(shm, &hello, size, (struct via_shm_sender){ fd, pid });
	return true;
}

/*
 * Shuts the listener. Callers find the name gone, and we give up our own calls, whose answers could
 * not reach us; both turn to the network.
 */
static void go_deaf(struct via_shm *shm, uint64_t now_ns, int error)
{
	via_warn("cannot accept a local peer (%s); new ones will use the network",
		 strerror(-error));
	shutdown(shm->listener, SHUT_RDWR);
	shm->deaf_until_ns = now_ns + DEAFNESS_NS;
	via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node)
		if (!pair->in)
			give_up(pair, "its answer cannot be taken");
}

static void listen_again(struct via_shm *shm, uint64_t now_ns)
{
	int spare = open_socket(SOCK_DGRAM);

	shm->deaf_until_ns = now_ns + DEAFNESS_NS;
	if (spare < 0)
		return;
	via_fd_close(spare);
	via_fd_close(shm->listener);
	if (!start_listening(shm))
		shm->deaf_until_ns = 0;
}

static unsigned accept_callers(struct via_shm *shm, uint64_t now_ns)
{
	unsigned count;
	pid_t pid = 0;

	/* An accept with no caller costs more than a poll, and fails too without a descriptor. */
	for (count = 0;
	     count < ACCEPT_BUDGET && shm->caller_count < VIA_SHM_CALLERS_MAX && anyone_calls(shm);
	     count++) {
		int fd = via_fd_keep(
			accept4(shm->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

		if (fd == -EAGAIN)
			break;
		/* Callers see the user that the listener was made by. */
		if (fd < 0 || shm->user != geteuid()) {
			via_fd_close(fd);
			go_deaf(shm, now_ns, fd < 0 ? fd : -EACCES);
			return count + 1;
		}
		if (check_user(shm, fd, &pid))
			via_fd_close(fd);
		else if (!hear(shm, fd, pid))
			shm->callers[shm->caller_count++] =
				(struct via_shm_caller){ fd, pid, now_ns };
	}
	return count;
}

unsigned via_contact_serve(struct via_shm *shm, uint64_t now_ns)
{
	unsigned count = 0;

	for (unsigned i = shm->caller_count; i--;) {
		struct via_shm_caller *caller = &shm->callers[i];

		if (!hear(shm, caller->fd, caller->pid)) {
			if (now_ns - caller->since_ns < CALLER_PATIENCE_NS)
				continue;
			via_fd_close(caller->fd);
		}
		*caller = shm->callers[--shm->caller_count];
		count++;
	}
	if (!shm->deaf_until_ns)
		count += accept_callers(shm, now_ns);
	else if (now_ns >= shm->deaf_until_ns)
		listen_again(shm, now_ns);
	if (shm->hellos_owed) {
		via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node)
			if (pair->hello_owed)
				end_if_failed(pair, say_hello(pair));
	}
	return count;
}
