/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Transfers: the bodies of long sends, writes and reads. They all take the data channel, where they
 * hold up no request and no reply. The body of a send is asked for by a CTS, and that of a read by
 * its READ; both come in DATA records. The body of a write comes in its WRITE record. A FIN answers
 * a transfer that asks for confirmation.
 */
#pragma once

#include "ops/state.h"

/* Takes over a request whose record is a DATA or a WRITE. It may have ended on return. */
void via_transfer_send(struct via_peer *peer, struct via_request *request);
/* Answers a long read. Its bytes are taken from the segment as the channel has room for them. */
void via_transfer_serve(struct via_peer *peer, const struct via_served_read *read);
/* Takes over a request that the peer has been asked to fill, with `size` bytes in its result. */
void via_transfer_expect(struct via_peer *peer, enum via_transfer_kind kind,
			 struct via_request *request, size_t size);

via_write_step via_transfer_write;
via_written_step via_transfer_written;
via_begin_step via_data_begin;
via_failed_step via_data_failed;
via_end_step via_data_end, via_fin_end;

/* Cancels the requests that wait for this kind of data. What still arrives is discarded. */
void via_transfers_discard(struct via_peer *peer, enum via_transfer_kind kind);
/* The peer has ended. Returns how many of our sends, writes and reads have failed. */
size_t via_transfers_fail(struct via_peer *peer, int error, const char *cause);
