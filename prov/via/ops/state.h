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
	uint32_t done_poll;  /* the last in which a DONE left at once */
	/* Our CTSs since the backlog of replies was last empty. Each widens the bound on it. */
	size_t accepted;
};

/* transfer.c: what takes the data channel. */
struct via_transfers {
	size_t open;  /* of our operations, in either direction, */
	size_t reads; /* and how many of them are reads */
	size_t serving;
	struct via_requests finishing;		       /* written, and waiting for their FIN */
	struct via_requests sinks[VIA_TRANSFER_KINDS]; /* waiting for their data */
	bool sent_unconfirmed; /* a send has completed whose data the peer may not have had */
};

enum via_flow {
	VIA_FLOW_EAGER,	     /* short messages come with their data */
	VIA_FLOW_RENDEZVOUS, /* every message begins with an RTS */
	VIA_FLOW_SCAN,	     /* and an RTS that no receive takes is skipped, to be sent again */
};

/* credit.c: the sender's side of flow control. A message may overdraw, so any credit will do. */
struct via_credit {
	int64_t left;
	int64_t eager_above; /* 0, or more than any credit while no message may bring its data */
	uint8_t flow;
	uint16_t pass;
	struct via_table waiting; /* sends by the number of their RTS, until its CTS comes */
	uint64_t next_number;
	uint64_t next_listed;  /* RTSs from this number on are yet to be written, */
	uint64_t never_listed; /* and from this one on, for the first time */
	size_t detached;       /* those of the waiting sends that are over for their caller */
	size_t copied;	       /* what copies of injected messages take, */
	size_t allowance;      /* and may take */
};

/*
 * grant.c: the receiver's side. In a scan the sender walks through its waiting sends and writes an
 * RTS for each; one such walk is a pass. We skip those that no receive takes, and ask for a new
 * pass from the first of them, a rewind, when a later receive might want one.
 */
struct via_grant {
	int64_t until_review; /* credit that the peer may spend before half its window is gone */
	int64_t window;
	int64_t eager_left; /* data that may still come after we asked for RTSs only */
	size_t most_kept; /* in a scan: the users of its sender that earlier credit accounts for */
	uint8_t flow;
	bool ignoring;	 /* RTSs of the passes before `rewound`, which will come again */
	bool skipping;	 /* this pass has skipped an RTS, */
	bool listed_all; /* and has reached the last */
	bool stuck;	 /* the application took none of the peer's messages lately */
	uint16_t pass, rewound;
	uint32_t horizon; /* receives with a later stamp have not seen the skipped RTSs */
	uint32_t polls_seen, peeks_seen;
	uint64_t first_skipped, source;
	uint64_t served, served_seen, served_ns;
	struct via_list node; /* among its endpoint's peers that are held back */
};

/* arrival.c: where the body of the SEND that is arriving goes; at most one is set. */
struct via_arriving {
	struct via_request *receive;
	struct via_unexpected *unexpected;
	struct via_buffer body; /* of the latter */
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
	bool theirs, ours; /* that side has said that it will take no more messages */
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
	struct via_list held_back; /* peers that may not send freely */
	size_t promised;	   /* credit that peers may hold beyond the least */
};

/* collective.c */
struct via_collectives {
	struct via_list running;
	struct via_table join_counts; /* of groups, by the hash of their members */
	struct via_inbox *inbox;      /* meeting.c; NULL before the first meeting */
};

struct via_ops_ep {
	struct via_ep ep;
	struct via_receive_queue *receives; /* ep.c: its own, or a shared one */
	struct via_connection *connection;  /* connection.c */
	struct via_grants grants;
	size_t waiting_sends; /* credit.c: for a CTS, from all peers */
	struct via_collectives collectives;
	int loss_error; /* drain.c: why a peer that lacked data was last lost */
	uint64_t figures[VIA_FIGURES];
	struct fi_via_stats totals; /* report.c: of datagrams, and of the peers that have ended */
	struct via_receive_queue own_receives;
};

VIA_INLINE struct via_ops_peer *via_ops_peer(const struct via_peer *peer)
{
	return via_container_of(peer, struct via_ops_peer, peer);
}

VIA_INLINE struct via_ops_ep *via_ops_ep(const struct via_ep *ep)
{
	return via_container_of(ep, struct via_ops_ep, ep);
}
