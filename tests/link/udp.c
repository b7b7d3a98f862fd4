/* SPDX-License-Identifier: BSD-2-Clause */
/* What the UDP link reads from the kernel's answers, between links on a private loopback. */
#include <criterion/criterion.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "isolate.h"
#include "link/route.h"

enum { RUN = 4, FRAME_SIZE = 1000, POLLS_MAX = 1000 };

struct host {
	struct via_link *link;
	unsigned arrivals, congested;
	size_t bytes;
	bool expects_refusal;
	int refusal;
};

static void arrived(void *owner, const struct via_arrival *arrival)
{
	struct host *host = owner;

	host->arrivals++;
	host->congested += arrival->congested;
	host->bytes += arrival->length;
}

static void refused(void *owner, const union via_address *address, int error)
{
	struct host *host = owner;

	(void)address;
	cr_assert(host->expects_refusal, "a send failed with %d", error);
	host->refusal = error;
}

static void make_private_loopback(void)
{
	int fd;

	isolate_network();
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	cr_assert(
		!ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){ .ifr_name = "lo", .ifr_flags = IFF_UP }));
	close(fd);
}

TestSuite(udp, .init = make_private_loopback);

static void open_with(struct host *host, int family, bool wildcard,
		      const struct via_settings *settings)
{
	static const struct via_link_callbacks callbacks = { arrived, refused };
	union via_address address =
		via_address_loopback(&(union via_address){ .any.sa_family = family });
	struct via_link_config config = { .callbacks = &callbacks,
					  .owner = host,
					  .settings = settings,
					  .bind = address,
					  .host = address,
					  .dscp = -1,
					  .ecn = true };
	char reason[VIA_REASON_MAX];

	*host = (struct host){ 0 };
	if (wildcard)
		config.bind = (union via_address){ .any.sa_family = family };
	cr_assert_eq(via_link_open(&config, &host->link, reason), 0, "%s", reason);
}

static const struct via_settings plain = { .link = VIA_LINK_UDP, .offload = true };

static void open_host(struct host *host, int family)
{
	open_with(host, family, false, &plain);
}

/* Each run of frames is longer than the one before, and so is a GSO message of its own. */
static void pass(struct via_route *route, struct host *to, unsigned runs, unsigned run_length)
{
	static uint8_t bytes[2 * FRAME_SIZE];
	struct via_batch batch = { .lane = VIA_LANE_NORMAL, .frame_count = runs * run_length };
	size_t total = 0;

	for (unsigned i = 0; i < batch.frame_count; i++) {
		batch.frames[i] = (struct via_batch_frame){ i, 1, FRAME_SIZE + i / run_length };
		batch.iov[i] = (struct iovec){ bytes, batch.frames[i].length };
		total += batch.frames[i].length;
	}
	*to = (struct host){ .link = to->link };
	cr_assert_eq(via_route_send(route, &batch, 0), 0);
	for (unsigned i = 0; i < POLLS_MAX && to->bytes < total; i++)
		if (!via_link_poll(to->link, 0, true))
			poll(&(struct pollfd){ .fd = to->link->udp.fd, .events = POLLIN }, 1, 10);
	cr_assert_eq(to->bytes, total);
}

static void check_congestion_marks(int family, int level, int option)
{
	struct host from, to;
	struct via_route *route;

	open_host(&from, family);
	open_host(&to, family);
	route = via_route_open(from.link, &to.link->host, NULL);
	for (unsigned marked = 0; marked < 2; marked++) {
		if (marked)
			via_set_option(from.link->udp.fd, level, option, IPTOS_ECN_CE);
		for (unsigned frames = 1; frames <= RUN; frames++) {
			pass(route, &to, 1, frames);
			cr_assert_eq(to.arrivals, 1);
			cr_assert_eq(to.congested, marked);
		}
	}
	via_link_close(from.link);
	via_link_close(to.link);
}

Test(udp, frames_and_trains_say_whether_they_met_congestion)
{
	check_congestion_marks(AF_INET, SOL_IP, IP_TOS);
	check_congestion_marks(AF_INET6, SOL_IPV6, IPV6_TCLASS);
}

/* A batch of one run then fails as GSO does under IPsec, while its single frames pass. */
static void refuse_lone_messages(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sendmmsg, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 1, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EIO),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	cr_assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	cr_assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
			 &(struct sock_fprog){ via_count_of(code), code }));
}

Test(udp, only_the_route_that_refuses_offload_goes_without)
{
	struct via_route *refusing, *other;
	struct host from, to[2];

	open_host(&from, AF_INET);
	open_host(&to[0], AF_INET);
	open_host(&to[1], AF_INET);
	refusing = via_route_open(from.link, &to[0].link->host, NULL);
	other = via_route_open(from.link, &to[1].link->host, NULL);
	refuse_lone_messages();
	pass(refusing, &to[0], 1, RUN);
	pass(refusing, &to[0], 2, RUN);
	cr_assert_eq(to[0].arrivals, 2 * RUN);
	pass(other, &to[1], 2, RUN);
	cr_assert_eq(to[1].arrivals, 2);
	via_link_close(from.link);
	via_link_close(to[0].link);
	via_link_close(to[1].link);
}

/* A link with no carrier declines, which settles the route that asked. */
static bool is_declined(const struct via_key *asker_key, const struct via_key *answerer_key)
{
	static const struct via_carrier_ops ops = { .kind = VIA_LINK_VERBS };
	struct via_carrier carrier = { .ops = &ops };
	struct via_route *route;
	struct host from, to;
	bool declined;

	open_host(&from, AF_INET);
	open_host(&to, AF_INET);
	from.link->key = asker_key;
	to.link->key = answerer_key;
	route = via_route_open(from.link, &to.link->host, NULL);
	from.link->ops = &ops;
	from.link->carrier = &carrier;
	route->state = VIA_ROUTE_SEEKING;
	route->warm_up = 0;
	via_route_seek(route, VIA_SECOND);
	cr_assert_eq(poll(&(struct pollfd){ .fd = to.link->udp.fd, .events = POLLIN }, 1, 10000),
		     1);
	via_link_poll(to.link, 0, true);
	poll(&(struct pollfd){ .fd = from.link->udp.fd, .events = POLLIN }, 1,
	     asker_key == answerer_key ? 10000 : 20);
	via_link_poll(from.link, 0, true);
	declined = route->state == VIA_ROUTE_PLAIN;
	from.link->carrier = NULL;
	via_link_close(from.link);
	via_link_close(to.link);
	return declined;
}

Test(udp, control_frames_need_the_job_key)
{
	static const struct via_key key = { .size = 1, .bytes = "a" },
				    other = { .size = 1, .bytes = "b" };

	cr_assert(is_declined(NULL, NULL) && is_declined(&key, &key));
	cr_assert(!is_declined(&key, NULL) && !is_declined(NULL, &key));
	cr_assert(!is_declined(&key, &other));
}

static void send_one(struct via_route *route)
{
	static uint8_t bytes[8];
	static const struct via_batch batch = {
		VIA_LANE_NORMAL, 1, { { 0, 1, sizeof(bytes) } }, { { bytes, sizeof(bytes) } }
	};

	cr_assert_eq(via_route_send(route, &batch, 0), 0);
}

static void attend(struct host *host, uint64_t now_ns)
{
	for (unsigned i = 0; i < 4; i++) {
		via_link_poll(host->link, now_ns, true);
		via_link_review(host->link, true);
	}
}

static void keep_busy(struct host *from, struct via_route *route, struct host *to)
{
	for (unsigned i = 0; i < VIA_PERIOD_BATCHES; i++)
		pass(route, to, 1, 1);
	attend(from, 0);
}

/* Returns the busy route. */
static struct via_route *open_busy_pair(struct host *from, struct host *to, int family,
					bool wildcard)
{
	struct via_route *route;

	open_with(from, family, wildcard, &plain);
	open_host(to, family);
	route = via_route_open(from->link, &to->link->host, NULL);
	keep_busy(from, route, to);
	cr_assert_neq(route->udp.socket, VIA_UDP_MAIN);
	return route;
}

static void close_pair(struct host *from, struct host *to)
{
	via_link_close(from->link);
	via_link_close(to->link);
}

static bool wakes(struct host *host)
{
	struct pollfd fds[VIA_LINK_FDS_MAX];

	return poll(fds, via_link_arm(host->link, fds, &(uint64_t){ VIA_NEVER }), 10000) > 0;
}

Test(udp, a_connected_socket_is_watched_and_emptied_before_it_closes)
{
	for (unsigned i = 0; i < 4; i++) {
		struct host from, to;
		struct via_route *route =
			open_busy_pair(&from, &to, i % 2 ? AF_INET6 : AF_INET, i / 2);
		struct via_route *back = via_route_open(to.link, &from.link->host, NULL);

		pass(route, &to, 1, 1);
		pass(route, &to, 2, RUN);
		send_one(back);
		cr_assert(wakes(&from));
		via_route_close(route);
		for (unsigned reviews = 0; reviews < 3; reviews++)
			via_link_review(from.link, true);
		send_one(back);
		cr_assert_eq(poll(&(struct pollfd){ from.link->udp.fd, POLLIN, 0 }, 1, 10000), 1);
		attend(&from, 0);
		cr_assert_eq(from.arrivals, 2);
		cr_assert_eq(from.link->udp.connected_count, 0);
		close_pair(&from, &to);
	}
}

Test(udp, what_a_connected_socket_drops_is_counted_even_after_it_closes)
{
	struct host from, to;
	struct via_route *route = open_busy_pair(&from, &to, AF_INET, false);
	struct via_route *back = via_route_open(to.link, &from.link->host, NULL);
	int fd = via_udp_fd(&from.link->udp, route->udp.socket);
	uint32_t drops;

	cr_assert_eq(via_link_overflows(from.link), 0);
	cr_assert(!setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){ 0 }, sizeof(int)));
	for (unsigned i = 0; i < 100; i++)
		send_one(back);
	cr_assert_gt(drops = via_link_overflows(from.link), 0);
	via_connected_close(from.link);
	cr_assert_geq(via_link_overflows(from.link), drops);
	close_pair(&from, &to);
}

Test(udp, a_port_with_connected_sockets_is_shared_with_nobody)
{
	struct host from, to[2];
	struct via_route *first = open_busy_pair(&from, &to[0], AF_INET, false), *second;

	open_host(&to[1], AF_INET);
	second = via_route_open(from.link, &to[1].link->host, NULL);
	for (unsigned i = 0; i < VIA_PERIOD_BATCHES / 2; i++) {
		pass(first, &to[0], 1, 1);
		pass(second, &to[1], 1, 1);
	}
	attend(&from, 0);
	cr_assert(first->udp.socket != VIA_UDP_MAIN && second->udp.socket != VIA_UDP_MAIN);
	for (unsigned options = 0; options < 4; options++) {
		int fd = socket(AF_INET, SOCK_DGRAM, 0);

		via_set_option(fd, SOL_SOCKET, SO_REUSEPORT, options % 2 != 0);
		via_set_option(fd, SOL_SOCKET, SO_REUSEADDR, options >= 2);
		cr_assert(bind(fd, &from.link->host.any, sizeof(struct sockaddr_in)) &&
			  errno == EADDRINUSE);
		close(fd);
	}
	via_link_close(to[1].link);
	close_pair(&from, &to[0]);
}

Test(udp, a_busy_peer_does_not_hide_the_others)
{
	struct host from, to, other;
	struct via_route *back;

	open_busy_pair(&from, &to, AF_INET, false);
	open_host(&other, AF_INET);
	back = via_route_open(to.link, &from.link->host, NULL);
	keep_busy(&to, back, &from);
	send_one(via_route_open(other.link, &from.link->host, NULL));
	cr_assert_eq(poll(&(struct pollfd){ from.link->udp.fd, POLLIN, 0 }, 1, 10000), 1);
	cr_assert_eq(via_link_poll(from.link, VIA_MILLISECOND, false), 1);
	via_link_close(other.link);
	close_pair(&from, &to);
}

Test(udp, a_connected_socket_reports_that_its_peer_has_gone)
{
	struct host from, to;
	struct via_route *route = open_busy_pair(&from, &to, AF_INET, false);

	via_link_close(to.link);
	from.expects_refusal = true;
	send_one(route);
	cr_assert(wakes(&from));
	attend(&from, 0);
	cr_assert_eq(from.refusal, -ECONNREFUSED);
	via_link_close(from.link);
}

Test(udp, a_connected_socket_is_given_up_on_a_move_in_idleness_and_in_a_shortage)
{
	struct host from, to, moved;
	struct via_route *route = open_busy_pair(&from, &to, AF_INET, false);
	struct rlimit limit;

	open_host(&moved, AF_INET);
	via_route_move(route, &(struct via_origin){ .address = moved.link->host });
	pass(route, &moved, 1, 1);
	attend(&from, 0);
	keep_busy(&from, route, &moved);
	cr_assert_eq(from.link->udp.connected_count, 1);
	attend(&from, VIA_SETTLE_NS);
	cr_assert_eq(from.link->udp.connected_count, 0);
	keep_busy(&from, route, &moved);
	cr_assert_eq(from.link->udp.connected_count, 1);
	getrlimit(RLIMIT_NOFILE, &limit);
	cr_assert(!setrlimit(RLIMIT_NOFILE,
			     &(struct rlimit){ 2 * (rlim_t)moved.link->udp.fd, limit.rlim_max }));
	for (unsigned i = 0; i < 2; i++) {
		keep_busy(&from, route, &moved);
		cr_assert_eq(from.link->udp.connected_count, 0);
	}
	setrlimit(RLIMIT_NOFILE, &limit);
	via_link_close(moved.link);
	close_pair(&from, &to);
}

Test(udp, no_socket_is_connected_for_even_traffic_or_behind_a_sleeper)
{
	struct via_route *routes[4];
	struct host from, to;

	open_host(&from, AF_INET);
	open_host(&to, AF_INET);
	for (unsigned i = 0; i < via_count_of(routes); i++)
		routes[i] = via_route_open(from.link, &to.link->host, NULL);
	for (unsigned i = 0; i < 2 * VIA_PERIOD_BATCHES; i++)
		pass(routes[i % via_count_of(routes)], &to, 1, 1);
	attend(&from, 0);
	for (unsigned i = 0; i < VIA_PERIOD_BATCHES; i++)
		pass(routes[0], &to, 1, 1);
	via_link_review(from.link, false);
	cr_assert_eq(from.link->udp.connected_count, 0);
	via_link_review(from.link, true);
	cr_assert_eq(from.link->udp.connected_count, 1);
	close_pair(&from, &to);
}

Test(udp, busy_polling_is_asked_for_only_by_its_setting)
{
	int probe = socket(AF_INET, SOCK_DGRAM, 0);
	bool allowed = !via_set_option(probe, SOL_SOCKET, SO_BUSY_POLL, 1);

	close(probe);
	for (unsigned on = 0; on < 2; on++) {
		struct via_settings settings = { .link = VIA_LINK_UDP, .busy_poll = on };
		struct host host;
		int value = 0;

		open_with(&host, AF_INET, false, &settings);
		getsockopt(host.link->udp.fd, SOL_SOCKET, SO_BUSY_POLL, &value,
			   &(socklen_t){ sizeof(value) });
		cr_assert_eq(value > 0, on && allowed);
		via_link_close(host.link);
	}
}
