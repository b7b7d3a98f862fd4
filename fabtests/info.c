/* SPDX-License-Identifier: BSD-2-Clause */
/* What fi_getinfo answers, and what it says when it refuses. */
#include <arpa/inet.h>

#include "harness/observe.h"

static const struct refusal {
	const char *name, *setting, *value, *says;
	uint64_t caps;
} refusals[] = {
	{ "capability", "SHM", " On ", "drop that from the hints", FI_HMEM },
	{ "interface", "IFACE", "nowhere0", "nowhere0", 0 },
	{ "privilege", "LINK", "raw", "CAP_NET_RAW", 0 },
	{ "setting", "PEER_TIMEOUT", "soon", "FI_VIA_PEER_TIMEOUT", 0 },
};

TEST(a_refusal_gives_its_cause_in_one_line, ROWS(refusals), .ranks = 1, .paths = PATH_SHM)
{
	const struct refusal *refusal = job.row;
	struct fi_info *hints, *info;

	log_enable();
	drop_privileges();
	setting(refusal->setting, refusal->value);
	hints = hints_for(&(struct setup){ .caps = refusal->caps });
	CHECK_EQ(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
	CHECK_EQ(log_count("fi_getinfo refused"), 1);
	CHECK_LE(1, log_count(refusal->says));
}

TEST(only_native_entries_are_listed_and_only_by_name, .ranks = 1, .paths = PATH_SHM)
{
	struct fi_info *hints, *list;

	CHECK_OK(unsetenv("FI_PROVIDER"));
	hints = fi_allocinfo();
	CHECK_OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	for (struct fi_info *info = list; info; info = info->next)
		CHECK(!strstr(info->fabric_attr->prov_name, "via"));
	fi_freeinfo(list);
	hints->fabric_attr->prov_name = strdup("via");
	CHECK_OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &list));
	CHECK_EQ(list->ep_attr->type, FI_EP_RDM);
	for (struct fi_info *info = list; info; info = info->next)
		CHECK(!strcmp(info->fabric_attr->prov_name, "via"));
	fi_freeinfo(list);
	fi_freeinfo(hints);
}

static const struct choice {
	const char *name, *setting, *destination, *chosen;
} choices[] = {
	{ "name", " side1 ", NULL, "side1" },
	{ "subnet", "10.66.0.0/23", NULL, "side1" },
	{ "address", "10.66.1.1", NULL, "side1" },
	{ "exclusion", "^eth0, ^10.66.1.0/24", NULL, "side2" },
	{ "nothing_left", "10.55.0.0/16", NULL, NULL },
	{ "bad_subnet", "10.66.0.0/33", NULL, NULL },
	{ "destination", NULL, "10.66.2.9", "side2" },
};

TEST(the_interface_follows_the_setting_or_the_destination, ROWS(choices), .ranks = 1,
     .paths = PATH_SHM, .own_network = true)
{
	const struct choice *choice = job.row;
	struct fi_info *hints, *info = NULL;

	host_run(job.host,
		 "ip link add side1 up type veth peer name side2; ip link set side2 up;"
		 "ip address add 10.66.1.1/24 dev side1;"
		 "ip address add 10.66.2.1/24 dev side2;"
		 "until [ $(ip link | grep -c 'side.*state UP') = 2 ]; do sleep 0.02; done");
	setting("IFACE", choice->setting);
	hints = hints_for(&(struct setup){ 0 });
	CHECK_EQ(fi_getinfo(API_VERSION, choice->destination, choice->destination ? "7" : NULL, 0,
			    hints, &info),
		 choice->chosen ? 0 : -FI_ENODATA);
	if (info) {
		CHECK(!strcmp(info->domain_attr->name, choice->chosen));
		CHECK_EQ(!info->dest_addr, !choice->destination);
	}
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

TEST(an_answer_serves_as_hints_again, .ranks = 1, .paths = PATH_SHM)
{
	struct fi_info *hints = DOMAIN(.caps = FI_NAMED_RX_CTX)->info, *info;
	size_t contexts = hints->domain_attr->tx_ctx_cnt;

	CHECK(contexts && !(contexts & (contexts - 1)) &&
	      contexts < 2 * (size_t)sysconf(_SC_NPROCESSORS_ONLN));
	CHECK_OK(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	CHECK(info->caps == hints->caps && info->src_addrlen == hints->src_addrlen);
	CHECK(!memcmp(info->src_addr, hints->src_addr, info->src_addrlen));
	fi_freeinfo(info);
	hints->fabric_attr->name[0] = 'x';
	CHECK_EQ(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
}
