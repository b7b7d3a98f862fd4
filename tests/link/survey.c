/* SPDX-License-Identifier: BSD-2-Clause */
/* What the survey makes of netlink's answers, which the tests write in the kernel's place. */
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <errno.h>
#include <linux/if.h>
#include <linux/if_arp.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "isolate.h"
#include "link/survey.h"

enum { RUNNING = IFF_UP | IFF_LOWER_UP };

static int sockets[2];
static struct via_candidate *found;
static union {
	struct nlmsghdr header;
	char bytes[256];
} message;

static void set_up(void)
{
	isolate_network();
	cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, sockets), 0);
}

static void tear_down(void)
{
	free(found);
}

TestSuite(survey, .init = set_up, .fini = tear_down);

static void append(const void *bytes, size_t size)
{
	via_copy(message.bytes + message.header.nlmsg_len, bytes, size);
	message.header.nlmsg_len += NLMSG_ALIGN(size);
}

static void begin(unsigned type, const void *body, size_t size)
{
	message.header = (struct nlmsghdr){ .nlmsg_len = NLMSG_HDRLEN, .nlmsg_type = type };
	append(body, size);
}

static void attribute(unsigned type, const void *value, size_t size)
{
	append(&(struct rtattr){ RTA_LENGTH(size), type }, sizeof(struct rtattr));
	if (value)
		append(value, size);
}

static void finish(void)
{
	cr_assert_gt(send(sockets[1], &message, message.header.nlmsg_len, 0), 0);
}

static void end_dump(void)
{
	begin(NLMSG_DONE, NULL, 0);
	finish();
}

/* A NIC has no kind. `extra` is an attribute with a number, or 0. */
static void device(int index, const char *kind, unsigned flags, unsigned extra, uint32_t number)
{
	struct ifinfomsg link = { .ifi_type = strcmp(kind, "tun") ? ARPHRD_ETHER : ARPHRD_NONE,
				  .ifi_index = index,
				  .ifi_flags = flags };

	begin(RTM_NEWLINK, &link, sizeof(link));
	attribute(IFLA_IFNAME, "name", sizeof("name"));
	attribute(IFLA_MTU, &(uint32_t){ 9000 }, sizeof(uint32_t));
	if (extra)
		attribute(extra, &number, sizeof(number));
	if (*kind) {
		attribute(IFLA_LINKINFO, NULL, RTA_SPACE(strlen(kind) + 1));
		attribute(IFLA_INFO_KIND, kind, strlen(kind) + 1);
	}
	finish();
}

static void address(unsigned index, const char *text, unsigned flags, unsigned scope)
{
	int family = strchr(text, ':') ? AF_INET6 : AF_INET;
	struct in6_addr host;

	cr_assert_eq(inet_pton(family, text, &host), 1);
	begin(RTM_NEWADDR, &(struct ifaddrmsg){ family, 24, flags, scope, index },
	      sizeof(struct ifaddrmsg));
	attribute(IFA_ADDRESS, &host, via_host_size(family));
	finish();
}

static void route(uint32_t index, unsigned prefix_length, unsigned table)
{
	begin(RTM_NEWROUTE,
	      &(struct rtmsg){ .rtm_family = AF_INET,
			       .rtm_type = RTN_UNICAST,
			       .rtm_dst_len = prefix_length,
			       .rtm_table = table },
	      sizeof(struct rtmsg));
	attribute(RTA_OIF, &index, sizeof(index));
	finish();
}

Test(survey, a_device_reaches_as_far_as_its_kind_and_state_suggest)
{
	static const struct {
		const char *kind;
		unsigned flags, extra, number;
		enum via_reach reach;
	} cases[] = {
		{ "bridge", RUNNING, 0, 0, VIA_REACH_WIRE }, /* by the next one, its uplink */
		{ "", RUNNING, IFLA_MASTER, 1, VIA_REACH_WIRE },
		{ "bridge", RUNNING, 0, 0, VIA_REACH_INSIDE },
		{ "veth", RUNNING, IFLA_MASTER, 3, VIA_REACH_INSIDE },
		{ "veth", RUNNING, IFLA_LINK_NETNSID, 0, VIA_REACH_OUTSIDE },
		{ "bond", RUNNING, 0, 0, VIA_REACH_WIRE },
		{ "dummy", RUNNING, 0, 0, VIA_REACH_INSIDE },
		{ "tun", RUNNING, 0, 0, VIA_REACH_TUNNEL },
		{ "vxlan", RUNNING, 0, 0, VIA_REACH_TUNNEL },
		{ "", IFF_UP, 0, 0, VIA_REACH_UNPLUGGED },
		{ "bridge", IFF_UP, 0, 0, VIA_REACH_DEAD },
		{ "", IFF_LOOPBACK, 0, 0, VIA_REACH_ROUTED },
	};
	int count = via_count_of(cases);

	for (int i = 0; i < count; i++)
		device(1 + i, cases[i].kind, cases[i].flags, cases[i].extra, cases[i].number);
	end_dump();
	for (int i = 0; i < count; i++)
		address(1 + i, "10.0.0.1", 0, 0);
	end_dump();
	end_dump();
	cr_assert_eq(via_survey_from(sockets[0], AF_INET, &found), count);
	for (int i = 0; i < count; i++)
		cr_assert_eq(found[i].reach, cases[i].reach, "case %d", i);
}

Test(survey, a_self_assigned_address_stays_on_its_link_even_with_the_main_default_route)
{
	for (int index = 1; index <= 3; index++)
		device(index, "", RUNNING, 0, 0);
	end_dump();
	for (int index = 1; index <= 3; index++)
		address(index, "169.254.0.1", 0, 0);
	end_dump();
	route(1, 8, RT_TABLE_MAIN);
	route(2, 0, RT_TABLE_LOCAL);
	route(3, 0, RT_TABLE_MAIN);
	end_dump();
	cr_assert_eq(via_survey_from(sockets[0], AF_INET, &found), 3);
	for (int i = 0; i < 3; i++) {
		cr_assert_eq(found[i].default_route, i == 2);
		cr_assert_eq(found[i].reach, VIA_REACH_NEIGHBOURS);
	}
}

Test(survey, addresses_that_a_peer_could_not_use_are_left_out)
{
	device(1, "", RUNNING, 0, 0);
	end_dump();
	address(1, "fe80::1", 0, RT_SCOPE_LINK);
	address(1, "fd00::2", IFA_F_TENTATIVE | IFA_F_DADFAILED, 0);
	address(1, "10.0.0.3", 0, 0);
	address(2, "fd00::4", 0, 0);
	address(1, "fd00::5", 0, 0);
	end_dump();
	cr_assert_eq(via_survey_from(sockets[0], AF_INET6, &found), 1);
	cr_assert_eq(found->interface.address.ipv6.sin6_addr.s6_addr[15], 5);
	cr_assert_str_eq(found->interface.name, "name");
	cr_assert_eq(found->interface.mtu, 9000);
	cr_assert_eq(found->interface.prefix_length, 24);
}

Test(survey, a_card_is_found_beneath_a_stack_and_awaited_only_if_it_once_had_a_link)
{
	device(1, "", IFF_UP, IFLA_MASTER, 2);
	device(2, "bond", RUNNING, 0, 0);
	device(3, "vlan", RUNNING, IFLA_LINK, 2);
	device(4, "", IFF_UP, IFLA_CARRIER_UP_COUNT, 1);
	device(5, "macvlan", RUNNING, IFLA_LINK, 5);
	end_dump();
	for (int index = 1; index <= 5; index++)
		address(index, "10.0.0.1", 0, 0);
	end_dump();
	end_dump();
	cr_assert_eq(via_survey_from(sockets[0], AF_UNSPEC, &found), 5);
	for (int i = 0; i < 5; i++) {
		cr_assert_str_eq(found[i].card, i < 4 ? "name" : "");
		cr_assert_eq(found[i].awaited, i == 3 ? VIA_REACH_WIRE : VIA_REACH_DEAD);
	}
}

Test(survey, a_dump_that_was_interrupted_is_repeated)
{
	for (unsigned complete = 0; complete < 2; complete++) {
		device(1, "", RUNNING, 0, 0);
		end_dump();
		if (complete)
			address(1, "10.0.0.1", 0, 0);
		begin(NLMSG_DONE, NULL, 0);
		message.header.nlmsg_flags = complete ? 0 : NLM_F_DUMP_INTR;
		finish();
	}
	cr_assert_eq(via_survey_from(sockets[0], AF_INET, &found), 1);
}

Test(survey, an_error_in_the_middle_yields_no_candidates)
{
	device(1, "", RUNNING, 0, 0);
	end_dump();
	address(1, "10.0.0.1", 0, 0);
	begin(NLMSG_ERROR, NULL, 0);
	finish();
	cr_assert_eq(via_survey_from(sockets[0], AF_INET, &found), -EIO);
	cr_assert_null(found);
}
