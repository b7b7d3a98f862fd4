/* SPDX-License-Identifier: BSD-2-Clause */
/* Taking records off a peer's channels, and who handles each type. */
#pragma once

#include "endpoint/tx.h"

/* The paths' callbacks. */
size_t via_rx_deliver(void *peer, enum via_channel channel, const void *bytes, size_t length);
struct iovec via_rx_place(void *peer, enum via_channel channel);
void via_rx_placed(void *peer, enum via_channel channel, size_t length);
void via_datagram_arrived(void *ep, const void *greeting, size_t greeting_size, const void *bytes,
			  size_t length, const struct via_origin *origin);

/* Fails the receives whose messages were cut short. */
void via_rx_abandon(struct via_peer *peer, int error, const char *cause);
/* Lets messages that are under way arrive without touching their receives' buffers. */
void via_rx_disown(struct via_peer *peer);

static inline void via_violation(struct via_peer *peer, const char *what)
{
	via_peer_end(peer, EPROTO, what);
}

/*
 * A record is handled in three steps. `begin` returns false to have the record offered again later;
 * `place` says where the body belongs from an offset on, and is empty if that is dropped. If
 * `begin` sets in->gathering, `end` gets the body in one piece instead.
 */
typedef bool via_begin_step(struct via_peer *peer, struct via_rx *in);
typedef struct iovec via_place_step(struct via_peer *peer, struct via_rx *in, size_t offset);
typedef void via_end_step(struct via_peer *peer, struct via_rx *in, const uint8_t *gathered);

/* arrival.c */
via_begin_step via_message_begin, via_data_begin;
via_place_step via_message_place;
via_end_step via_message_end, via_data_end;
/* A whole, short message. Returns false if it has to wait, as for `begin`. */
bool via_message_arrived(struct via_ep *ep, struct via_sender *sender, const uint64_t *words,
			 const uint8_t *body);

/* Takes the plain, whole messages at the start of a piece, and returns how long they are. */
size_t via_short_messages_arrived(struct via_peer *peer, const uint8_t *bytes, size_t length);

/* send.c */
via_end_step via_accept_end, via_finish_end;
/* credit.c */
via_end_step via_credit_end;

/* drain.c */
via_end_step via_parting_end;

/* answer.c */
via_begin_step via_result_begin;
via_place_step via_result_place;
via_end_step via_done_end, via_fail_end, via_result_end;
/* Ends a request whose bytes the peer has taken, with the error that it reports. */
void via_answered(struct via_peer *peer, enum via_channel channel, struct via_request *request,
		  uint64_t error);

/* target.c */
via_begin_step via_write_begin, via_atomic_begin;
via_place_step via_write_place;
via_end_step via_write_end, via_read_end, via_atomic_end;
/* A long, checked write is not gathered, but stored piece by piece. False for any other record. */
bool via_write_take_piece(struct via_peer *peer, struct via_rx *in, const uint8_t *bytes,
			  size_t length);

/* connection.c */
via_begin_step via_connect_begin;
via_end_step via_connect_end;
