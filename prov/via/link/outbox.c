/* SPDX-License-Identifier: BSD-2-Clause */
/* Splices a slot's pages into a UDP socket, through a pipe that is empty between calls. */
#include "outbox.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/udp.h>
#include <sys/mman.h>
#include <via/log.h>
#include <via/system.h>
#include <via/uncached.h>

#include "udp.h"

enum { SLOT_SIZE = 65536, OUTBOX_SIZE = VIA_OUTBOX_SLOTS * SLOT_SIZE };

static void refuse(struct via_outbox *outbox, int error)
{
	via_info("bulk data cannot be spliced (%s); the kernel copies it", strerror(error));
	outbox->refused = true;
}

static void open_pipe(struct via_outbox *outbox)
{
	if (pipe2(outbox->pipe, O_NONBLOCK | O_CLOEXEC)) {
		outbox->pipe[0] = outbox->pipe[1] = -1;
		refuse(outbox, errno);
		return;
	}
	via_fd_keep(outbox->pipe[0]);
	via_fd_keep(outbox->pipe[1]);
}

static void close_pipe(const struct via_outbox *outbox)
{
	via_fd_close(outbox->pipe[0]);
	via_fd_close(outbox->pipe[1]);
}

/* Within a huge page, the kernel sees a slot as one piece. */
static void open_outbox(struct via_outbox *outbox)
{
	outbox->memory = via_map_aligned(OUTBOX_SIZE, PROT_READ | PROT_WRITE);
	if (!outbox->memory) {
		refuse(outbox, errno);
		return;
	}
	madvise(outbox->memory, OUTBOX_SIZE, MADV_HUGEPAGE);
	madvise(outbox->memory, OUTBOX_SIZE, MADV_DONTFORK);
	open_pipe(outbox);
}

void via_outbox_close(struct via_outbox *outbox)
{
	if (!outbox->memory)
		return;
	close_pipe(outbox);
	munmap(outbox->memory, OUTBOX_SIZE);
}

/* Whether splicing will always fail, as under a sandbox or an old kernel. */
static bool is_lasting(int error)
{
	return error == -EPERM || error == -ENOSYS || error == -EINVAL || error == -EOPNOTSUPP ||
	       error == -EIO || error == -ENOSPC;
}

static bool splice_datagram(const struct via_outbox *outbox, int fd, struct msghdr opening,
			    struct iovec bytes)
{
	long length = (long)bytes.iov_len;

	/* A splice takes no address, so an empty send begins the datagram. */
	opening.msg_iovlen = 0;
	errno = ENOSPC; /* stands if a call moves too little */
	return via_call(vmsplice, outbox->pipe[1], &bytes, 1, SPLICE_F_NONBLOCK) == length &&
	       !via_call(sendmsg, fd, &opening, MSG_MORE) &&
	       via_call(splice, outbox->pipe[0], NULL, fd, NULL, length, SPLICE_F_NONBLOCK) ==
		       length;
}

bool via_outbox_send(struct via_outbox *outbox, unsigned slot, int fd, const struct msghdr *message)
{
	struct iovec bytes;

	if (!outbox->memory && !outbox->refused)
		open_outbox(outbox);
	if (outbox->refused)
		return false;
	bytes.iov_base = outbox->memory + (size_t)slot * SLOT_SIZE;
	bytes.iov_len = via_gather_uncached(bytes.iov_base, message->msg_iov, message->msg_iovlen);
	if (splice_datagram(outbox, fd, *message, bytes))
		return true;
	if (is_lasting(-errno))
		refuse(outbox, errno);
	/* A datagram that was begun would take in the next send, to whatever address. */
	via_set_option(fd, SOL_UDP, UDP_CORK, 0);
	close_pipe(outbox);
	open_pipe(outbox);
	return false;
}
