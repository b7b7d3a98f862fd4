/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What this layer keeps behind each endpoint and each peer. Every part is written only by the file
 * that its comment names, and by the inline functions in that file's header.
 */
#pragma once

#include "endpoint/rx.h"
#include "ops/receive_queue.h"

/* issue.c: our confirmed requests, which the peer answers in order. */
struct via_asked {
	struct via_requests requests;
	size_t count;
};

/* reply.c */
struct via_replies {
	uint32_t dones_owed; /* successes that one DONE will report after the poll */
	uint32_t done_poll;  /* the last poll in which a DONE was sent at once */
	/* CTSs sent since the reply backlog was last empty. Each raises the backlog's limit. */
	size_t accepted;
};

/* transfer.c: the operations that use the data channel. */
struct via_transfers {
	size_t open;  /* our unfinished transfers, in either direction */
	size_t reads; /* how many of those are reads */
	size_t serving;
	struct via_requests finishing;		       /* written, and waiting for their FIN */
	struct via_requests sinks[VIA_TRANSFER_KINDS]; /* waiting for their data */
	bool sent_unconfirmed; /* a send has completed whose data the peer may not have had */
};

/*
 * credit.c: the sender's side of flow control. A message may take more credit than is left, so any
 * positive balance lets it go.
 */
struct via_credit {
	int64_t left;
	/* The receiver gives no more credit, so a message that lacks credit sends an RTS. */
	bool held;
	/* The latest inject was refused, because the memory for copies is at its limit. */
	bool blocked;
	struct via_table waiting; /* sends by the number of their RTS, until its CTS comes */
	uint64_t next_number;
	size_t detached;   /* waiting sends that are injects and need no confirmation */
	size_t unfinished; /* waiting sends that still use the caller's buffer or context */
	size_t injects;	   /* injects that have sent an RTS, and whose data has yet to leave */
};

/* grant.c: the receiver's side. */
struct via_grant {
	int64_t until_review; /* credit that the peer may spend before half its window is gone */
	int64_t window;
	struct via_list node; /* among its receive queue's peers that are held back */
};

/* arrival.c: where the body of the SEND that is arriving goes. */
struct via_arriving {
	/* The receive that matched the message, perhaps after it had begun to arrive unexpected. */
	struct via_request *receive;
	struct via_unexpected *unexpected;
	/* The remaining fields apply only while `unexpected` is set. */
	struct via_receive_queue *receives;
	struct via_buffer body;
	bool dropped;
};

/* target.c: the write that is arriving on one channel, and the earlier parts of its operation. */
struct via_target {
	struct via_rmmu_cache cache;
	int error;
	struct via_spa spa;
	uint64_t table_generation, segment_generation;
	struct via_parts {
		bool open, failed;
		uint8_t count;
		struct {
			uint64_t key, generation;
		} modified[VIA_IOV_MAX];
	} parts;
};

/* direct.c */
struct via_direct {
	struct via_mapping *mappings; /* the one used last is first */
	struct via_directory *directory;
	struct via_shared_tally *tallies;
	bool unusable; /* its directory cannot be mapped */
	uint64_t directory_version, unmapped_key, accesses;
};

/* drain.c */
struct via_parting {
	bool theirs, ours; /* that side has said that it is going */
	bool takes_none;   /* the peer will receive no more messages */
	bool farewell;	   /* we have sent our farewell, the last frame to this peer */
};

/* age.c */
struct via_ages {
	uint64_t next_number; /* waiting sends from this one on have no date */
	/* The first operation under way, the bytes moved, and since when neither has changed. */
	const void *first;
	uint64_t bytes, still_ns;
};

struct via_ops_peer {
	struct via_peer peer;
	struct via_asked asked;
	struct via_replies replies;
	struct via_credit credit;
	struct via_grant grant;
	struct via_transfers transfers;
	struct via_direct direct;
	struct via_arriving arriving;
	struct via_target targets[2]; /* on the request channel, and on the data channel */
	struct via_parting parting;
	struct via_ages ages;
};

/* grant.c */
struct via_grants {
	size_t promised; /* the sum of what the peers' windows have above VIA_WINDOW_MIN */
	uint64_t taken_seen;
	uint32_t polls_seen;
	/* Consecutive reviews between which the program polled but took no message. */
	unsigned stalled_reviews;
};

/* collective/ */
struct via_collectives {
	struct via_list running;	/* calls by messages */
	struct via_list teams, waiting; /* all, and those that a poll has to look at */
	struct via_staging *staging;	/* NULL before the first join */
	struct via_table join_counts;	/* of groups, by the hash of their members */
	struct via_inbox *inbox;	/* meeting.c; NULL before the first meeting */
};

struct via_ops_ep {
	struct via_ep ep;
	struct via_receive_queue *receives; /* ep.c: its own, or a shared one */
	struct via_connection *connection;  /* connection.c */
	struct via_grants grants;
	struct via_collectives collectives;
	int loss_error; /* drain.c: why a peer that lacked data was last lost */
	uint64_t figures[VIA_FIGURES];
	struct fi_via_stats totals; /* report.c: of datagrams, and of the peers that have ended */
	struct via_receive_queue own_receives;
	/*
	 * Buffers that are too large for the caller's stack. Each is in use only until the function
	 * that fills it returns. They come last and are not cleared, so unused ones cost no memory.
	 */
	struct {
		/* The bytes that a target returns for an atomic or a read. */
		_Alignas(VIA_CACHE_LINE) uint8_t result[VIA_WHOLE_MAX];
		uint8_t operands[2 * VIA_ATOMIC_MAX]; /* of a compare, joined into one body */
		uint8_t bodies[2][VIA_WHOLE_MAX];     /* of a post, copied from a device */
	} scratch;
};

VIA_INLINE struct via_ops_peer *via_ops_peer(const struct via_peer *peer)
{
	return via_container_of(peer, struct via_ops_peer, peer);
}

VIA_INLINE struct via_ops_ep *via_ops_ep(const struct via_ep *ep)
{
	return via_container_of(ep, struct via_ops_ep, ep);
}
