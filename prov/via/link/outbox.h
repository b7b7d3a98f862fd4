/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The outbox does the one copy of a bulk send in the kernel's place: into a slot, whose pages are
 * then spliced into the socket. That spares allocating and clearing pages, and the copy bypasses
 * the cache. Together these are about half of the send's time.
 */
#pragma once

#include <via/frame.h>

/* Zero is an outbox that has not been used. */
struct via_outbox {
	uint8_t *memory;
	int pipe[2];
	bool refused;
};

void via_outbox_close(struct via_outbox *outbox);

/*
 * As sendmsg on a UDP socket, by way of a batch's slot. Returns false if the message did not leave,
 * with the socket ready for an ordinary send.
 */
bool via_outbox_send(struct via_outbox *outbox, unsigned slot, int fd,
		     const struct msghdr *message);
