/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * First contact, over Unix sockets. A hello is one message on a connection that is closed
 * at once, and its answer is another, so that no descriptor is held for a pair. Each side checks
 * the other's user with the kernel. Silence only ever means that the peer does not run: one that
 * lacks the descriptors to take a call shuts its listener, which needs none.
 */
#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>
#include <via/log.h>
#include <via/system.h>
#include <via/times.h>
#include <via/user.h>

#include "shm_ext/endpoint.h"

/* The most connections that one via_contact_serve accepts. A whole job may call at once. */
enum { ACCEPT_BUDGET = 32 };

/*
 * How long an accepted connection may stay silent. A caller sends its hello right after connecting,
 * and calls again if we close the connection first.
 */
#define CALLER_PATIENCE_NS VIA_SECOND

/*
 * Returns 0 if the other end runs as our user, and sets *pid to its process. Where the kernel does
 * not report a connection's peer, it also returns 0 and leaves *pid alone; the credentials that
 * come with the hello are checked instead.
 */
static int check_user(const struct via_shm *shm, int fd, pid_t *pid)
{
	struct ucred credentials = { .pid = *pid, .uid = shm->user };
	socklen_t length = sizeof(credentials);

	if (via_connections_name_peers() &&
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &length))
		return -errno;
	*pid = credentials.pid;
	return credentials.uid == shm->user && shm->user == geteuid() ? 0 : -EACCES;
}

static bool brings_arena(const struct via_shm_hello *hello)
{
	return hello->kind == VIA_SHM_ASK || hello->kind == VIA_SHM_ANSWER;
}

/*
 * Connects to `name`, sends the hello and closes the connection. If `hello` is NULL, this only
 * checks that the name still exists.
 */
static int call(struct via_shm *shm, const char *name, const struct via_shm_hello *hello,
		bool in_this_process)
{
	int fd = via_sockets_connect(shm, name), error;
	pid_t pid = in_this_process ? getpid() : 0;

	if (fd < 0)
		return fd;
	error = check_user(shm, fd, &pid);
	/*
	 * Never send the arena's descriptor to our own process. Closing that duplicate would drop
	 * the POSIX lock by which peers see that we are alive.
	 */
	if (!error && hello)
		error = via_user_send(
			fd, hello, sizeof(*hello),
			pid != getpid() && brings_arena(hello) ? via_process_fd(shm->self) : -1);
	via_fd_close(fd);
	return error;
}

static struct via_shm_hello hello_for(const struct via_shm *shm, const char *name,
				      enum via_shm_hello_kind kind)
{
	struct via_shm_hello hello = shm->hello;

	hello.kind = kind;
	memcpy(hello.name, via_sockets_name_for(shm, name), sizeof(hello.name));
	/*
	 * A hello without our arena may be read by another user. So it leaves out the greeting,
	 * which holds our ticket.
	 */
	if (!brings_arena(&hello)) {
		hello.greeting_size = 0;
		memset(hello.greeting, 0, sizeof(hello.greeting));
	}
	return hello;
}

/*
 * Whether a failed hello is worth retrying: the peer's listen queue was full, or it closed the
 * connection before our hello came.
 */
static bool may_pass_later(struct via_shm_pair *pair, int error)
{
	if (error != -ETOOMANYREFS)
		return error == -EAGAIN || error == -EPIPE || error == -ECONNRESET;
	if (!pair->crowded_ns)
		pair->crowded_ns = via_now_ns();
	/*
	 * The kernel limits how many descriptors may be in transit on Unix sockets. Hellos that
	 * wait for a stopped peer can use up that limit, so we keep retrying for a while.
	 */
	return (pair->asked && !pair->in) || via_now_ns() - pair->crowded_ns < VIA_SETTLE_NS;
}

static int say_hello(struct via_shm_pair *pair)
{
	struct via_shm *shm = pair->shm;
	/* The arena goes only to a name that is known to be our user's. */
	bool is_probe = !pair->welcomed && !via_connections_name_peers();
	struct via_shm_hello hello = hello_for(shm, pair->name,
					       pair->in	  ? VIA_SHM_ANSWER
					       : is_probe ? VIA_SHM_PROBE
							  : VIA_SHM_ASK);
	int error = -ENOMEM;

	hello.ring = pair->out_offset;
	hello.answers = pair->in_offset;
	hello.doorbell = pair->own_doorbell;
	hello.ticket = hello.kind == VIA_SHM_ASK ? pair->ticket : 0;
	if (via_proof_of_hello(shm, &hello, pair->name, &hello.proof))
		error = call(shm, pair->name, &hello,
			     pair->in_this_process || pair->process == shm->self);
	pair->asked |= !error && brings_arena(&hello);
	shm->hellos_owed -= pair->hello_owed;
	pair->hello_owed = may_pass_later(pair, error);
	shm->hellos_owed += pair->hello_owed;
	return pair->hello_owed ? 0 : error;
}

/*
 * Ends a pair whose hello has failed, unless both rings are already mapped. In that case the peer
 * may have written data, and the pair works without the hello.
 */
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

/*
 * Sends a REFUSE or a WELCOME. A refusal carries no proof, since a stranger could use one to test
 * guesses of the key.
 */
static void reply(struct via_shm *shm, const struct via_shm_hello *ask,
		  enum via_shm_hello_kind kind)
{
	struct via_shm_hello hello = hello_for(shm, ask->name, kind);

	hello.answers = ask->ring;
	if (kind == VIA_SHM_REFUSE || via_proof_of_hello(shm, &hello, ask->name, &hello.proof))
		call(shm, ask->name, &hello, false);
}

int via_shm_connect(struct via_shm *shm, const char *name, uint64_t ticket, void *peer,
		    struct via_shm_pair **made)
{
	int error;

	via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node) {
		if (pair->ended || strcmp(pair->name, name) != 0 ||
		    (pair->in && (via_pair_abandoned(pair) || !via_process_alive(pair->process))))
			continue;
		*made = pair;
		return -EISCONN;
	}
	error = shm->deaf_until_ns ? -EMFILE : call(shm, name, NULL, false);
	if (!error || error == -EAGAIN)
		error = via_pair_create(shm, name, made);
	if (error)
		return error;
	(*made)->peer = peer;
	(*made)->ticket = ticket;
	error = say_hello(*made);
	if (error)
		via_shm_disconnect(*made);
	return error;
}

/*
 * Returns a listener that has a pending connection, or -1. If poll fails, as it does when
 * RLIMIT_NOFILE is 0, this returns a listener anyway, so that accept reports the error.
 */
static int called_listener(const struct via_shm *shm)
{
	struct pollfd fds[] = { { .fd = shm->listeners[VIA_SHM_ABSTRACT], .events = POLLIN },
				{ .fd = shm->listeners[VIA_SHM_FOLDER], .events = POLLIN } };

	if (!poll(fds, via_count_of(fds), 0))
		return -1;
	return fds[fds[VIA_SHM_FOLDER].revents ? VIA_SHM_FOLDER : VIA_SHM_ABSTRACT].fd;
}

void via_contact_probe(struct via_shm_pair *pair)
{
	unsigned probes = ++pair->probes;

	if (pair->out->receipt == VIA_RING_WITHDRAWN)
		give_up(pair, "it cannot answer");
	else
		end_if_failed(pair, probes & (probes - 1) ? call(pair->shm, pair->name, NULL, false)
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
		reply(shm, hello, VIA_SHM_REFUSE);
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
			reply(pair->shm, hello, VIA_SHM_REFUSE);
	}
}

static bool has_our_key(const struct via_shm *shm, const struct via_shm_hello *hello)
{
	uint64_t proof;

	return via_proof_of_hello(shm, hello, via_sockets_name_for(shm, hello->name), &proof) &&
	       proof == hello->proof;
}

static void welcomed(struct via_shm_pair *pair, const struct via_shm_hello *hello)
{
	if (pair->ended || pair->in || pair->welcomed)
		return;
	pair->welcomed = true;
	pair->in_this_process = hello->process == pair->shm->hello.process;
	end_if_failed(pair, say_hello(pair));
}

void via_contact_hello(struct via_shm *shm, const struct via_shm_hello *hello, size_t size,
		       struct via_shm_sender sender)
{
	bool named = size >= offsetof(struct via_shm_hello, process) &&
		     hello->magic == VIA_SHM_MAGIC && memchr(hello->name, 0, sizeof(hello->name));
	bool sound = named && hello->version == VIA_SHM_VERSION && size == sizeof(*hello) &&
		     hello->greeting_size <= VIA_GREETING_MAX;
	bool proven = sound && !sender.stranger && has_our_key(shm, hello) &&
		      (hello->kind != VIA_SHM_ASK || hello->ticket == shm->ticket);
	bool is_probe = named && hello->kind == VIA_SHM_PROBE;
	bool asks = is_probe || (named && hello->kind == VIA_SHM_ASK);
	struct via_shm_pair *pair = NULL;

	if (asks ? proven && !is_probe : named && (sound || !sender.stranger))
		pair = find_pair(shm, hello);
	if (!pair) {
		if (asks && proven && !is_probe)
			admit(shm, hello, &sender);
		else if (asks)
			reply(shm, hello, proven ? VIA_SHM_WELCOME : VIA_SHM_REFUSE);
	} else if (!sound) {
		via_pair_end(pair, -EPROTO,
			     via_version_clash(shm->clash, hello->version, VIA_SHM_VERSION));
	} else if (hello->kind == VIA_SHM_REFUSE || !proven) {
		give_up(pair, "it has another key, ticket or user, or no room for us");
	} else if (hello->kind == VIA_SHM_WELCOME) {
		welcomed(pair, hello);
	} else if (!pair->ended) {
		complete(pair, hello, &sender);
	}
	if (sender.fd >= 0)
		close(sender.fd);
}

/* Returns false if the hello has not yet come; otherwise the connection is closed. */
static bool hear(struct via_shm *shm, int connection)
{
	struct via_shm_hello hello;
	struct ucred sender;
	int fd;
	ssize_t size = via_user_receive(connection, &hello, sizeof(hello), &fd, &sender);

	if (size == -EAGAIN)
		return false;
	via_fd_close(connection);
	if (size < 0)
		return true;
	if (fd >= 0 && via_fd_is_among_the_last(fd)) {
		close(fd);
		fd = -1;
	}
	via_contact_hello(shm, &hello, size,
			  (struct via_shm_sender){ fd, sender.pid, sender.uid != shm->user });
	return true;
}

/*
 * Shuts the listener when it cannot accept. Peers that call us then find the name gone, and use the
 * network. We give up our own unanswered calls too, since their answers could not reach us, and use
 * the network for them.
 */
static void go_deaf(struct via_shm *shm, uint64_t now_ns, int error)
{
	via_warn("cannot accept a local peer (%s); new ones will use the network",
		 strerror(-error));
	for (unsigned place = 0; place < VIA_SHM_PLACES; place++)
		shutdown(shm->listeners[place], SHUT_RDWR);
	/* Shut for several reviews, so that waiting callers notice. */
	shm->deaf_until_ns = now_ns + VIA_CHORE_NS;
	via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node)
		if (!pair->in)
			give_up(pair, "its answer cannot be taken");
}

static unsigned accept_callers(struct via_shm *shm, uint64_t now_ns)
{
	unsigned count;
	pid_t pid = 0;
	int listener;

	/*
	 * Poll before accepting. An accept that finds nobody costs more than a poll, and when
	 * descriptors have run out it fails even if nobody is waiting.
	 */
	for (count = 0; count < ACCEPT_BUDGET && shm->caller_count < VIA_SHM_CALLERS_MAX &&
			(listener = called_listener(shm)) >= 0;
	     count++) {
		int fd = via_fd_keep(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

		if (fd == -EAGAIN)
			break;
		/*
		 * Peers see the user who created the listener, so it must not stay open after our
		 * user has changed.
		 */
		if (fd < 0 || shm->user != geteuid()) {
			via_fd_close(fd);
			go_deaf(shm, now_ns, fd < 0 ? fd : -EACCES);
			return count + 1;
		}
		if (check_user(shm, fd, &pid))
			via_fd_close(fd);
		else if (!hear(shm, fd))
			shm->callers[shm->caller_count++] = (struct via_shm_caller){ fd, now_ns };
	}
	return count;
}

unsigned via_contact_serve(struct via_shm *shm, uint64_t now_ns)
{
	unsigned count = 0;

	for (unsigned i = shm->caller_count; i--;) {
		struct via_shm_caller *caller = &shm->callers[i];

		if (!hear(shm, caller->fd)) {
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
		shm->deaf_until_ns = via_sockets_listen_again(shm) ? now_ns + VIA_CHORE_NS : 0;
	if (shm->hellos_owed) {
		via_list_for_each(pair, &shm->pairs, struct via_shm_pair, node)
			if (pair->hello_owed)
				end_if_failed(pair, say_hello(pair));
	}
	return count;
}
