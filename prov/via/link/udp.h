/* SPDX-License-Identifier: BSD-2-Clause */
/* A link's UDP sockets: the main one, which serves any peer, and those of busy peers and groups. */
#pragma once

#include "link.h"

#include <sys/syscall.h>
#include <unistd.h>
#include <via/buffer.h>
#include <via/list.h>

/* One of the addresses of a socket that is bound to them all. */
struct via_udp_source {
	bool known;
	uint8_t host[sizeof(struct in6_addr)];
};

/*
 * The sockets on a link's port are numbered, the main one first. Two connected ones serve a pair or
 * a ring of ranks. Among more peers, finding the socket that has a frame uses up the gain.
 */
enum { VIA_UDP_MAIN, VIA_UDP_CONNECTED_MAX = 2, VIA_UDP_SOCKETS = 1 + VIA_UDP_CONNECTED_MAX };

/* How frames leave for one address. */
struct via_udp_options {
	bool gso;		      /* is on, and has not been refused on this route */
	uint8_t socket;		      /* VIA_UDP_MAIN, or one that is connected to the address */
	struct via_udp_source source; /* unknown: the kernel chooses */
};

struct via_udp {
	int fd, family;
	int connected_fds[VIA_UDP_CONNECTED_MAX]; /* -1: not open */
	unsigned connected_count;
	bool offload, ecn, busy_poll;	 /* what each socket is asked for */
	bool gso;			 /* GSO is on */
	bool errors_waiting;		 /* the error queue may hold something */
	int dscp;			 /* -1: by lane */
	uint8_t classes[VIA_LANE_COUNT]; /* the TOS byte of a lane; 0 where the socket's applies */
	unsigned taken;			 /* how many frames had left when a send met a full queue */
	union via_address bound;
	size_t capacity;
	uint8_t *buffer; /* holds the latest arrival */
	struct via_udp_scratch *scratch;
	struct via_list groups;
	int groups_fd; /* an epoll set of their sockets, made at the first join */
};

extern const size_t via_udp_scratch_size;

static inline int via_udp_fd(const struct via_udp *udp, unsigned socket)
{
	return socket == VIA_UDP_MAIN ? udp->fd : udp->connected_fds[socket - 1];
}

/* As via_link_open. `interface` is where multicast leaves. */
int via_udp_open(struct via_udp *udp, const struct via_link_config *config,
		 const struct via_interface *interface, char reason[VIA_REASON_MAX]);
void via_udp_close(struct via_udp *udp);
/* Returns another socket with the main one's address and options, or a negative errno. */
int via_udp_open_twin(const struct via_udp *udp, const struct via_interface *interface);
/* As poll, without waiting. If the kernel refuses, all count as readable. */
unsigned via_sockets_look(struct pollfd *fds, unsigned count);
/* Gives a socket the largest receive buffer allowed; returns the bytes of frames that it holds. */
size_t via_udp_widen(int fd);
void via_socket_widen_sends(int fd);
/* How much of a socket's buffer is taken by frames that have not left this host. */
size_t via_socket_queued(int fd);
/* How many datagrams have found the socket's buffer full. */
uint32_t via_socket_drops(int fd);
/* As a carrier's has_room. */
bool via_socket_has_room(int fd);

/* The largest frame that fits an MTU, and that fits the path; 0 if there is no route. */
size_t via_udp_frame_size(int family, size_t mtu);
size_t via_udp_path_frame_size(const struct via_udp *udp, const union via_address *address);
/* The address of ours that a frame came to. Firewalls and NAT pass an answer only from there. */
struct via_udp_source via_udp_source_of(const struct via_origin *origin);
/*
 * Whether the kernel would choose this source address by itself. A send is cheaper if it need not
 * name its source.
 */
bool via_udp_source_is_usual(const struct via_udp *udp, const struct via_udp_source *source,
			     const union via_address *to);

/*
 * At a full queue it sets `taken`, and returns -EAGAIN or -ENOBUFS. It clears options->gso if the
 * route refuses the offload, and goes back to the main socket if a connected one fails.
 */
int via_udp_send(struct via_udp *udp, const union via_address *address,
		 const struct via_batch *batch, struct via_udp_options *options);
/* Reads one arrival from `fd`, which is any of the link's sockets; false if there is none. */
bool via_udp_receive(struct via_udp *udp, int fd, struct via_arrival *arrival,
		     struct via_origin *origin);
/* Takes one report off an error queue: a negative errno, or 0 when all are empty. */
int via_udp_take_error(struct via_udp *udp, union via_address *address);

int via_udp_join(struct via_udp *udp, const union via_address *group,
		 const struct via_interface *interface);
void via_udp_leave(struct via_udp *udp, const union via_address *group);
void via_udp_leave_all(struct via_udp *udp);
/* The socket of a group that has a frame waiting, or -1. */
int via_udp_ready_group(const struct via_udp *udp);

/*
 * The C library's wrappers are cancellation points, which cost time and could end a lock's holder.
 */
#define via_call(name, ...) syscall(SYS_##name, __VA_ARGS__)

static inline int via_set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

/* Copies a frame into one piece. */
static inline void via_frame_gather(uint8_t *to, const struct via_batch *batch,
				    const struct via_batch_frame *frame)
{
	via_gather(to, &batch->iov[frame->first_iov], frame->iov_count);
}
