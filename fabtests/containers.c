/* SPDX-License-Identifier: BSD-2-Clause */
/* Containers with networks of their own, which share memory through FI_VIA_SHM_DIR. */
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "harness/observe.h"

enum { FILES_PER_ENDPOINT = 2 };

static char folder[PATH_MAX] = "/dev/shm";

/* Rank 0 mounts it in a namespace that the others join, so it vanishes with the job. */
static void share_folder(void)
{
	char path[64];
	int namespace;

	if (job.rank == 0) {
		CHECK_OK(unshare(CLONE_NEWNS));
		CHECK_OK(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
		CHECK_OK(mount("none", folder, "tmpfs", 0, "mode=1777"));
	}
	snprintf(path, sizeof(path), "/proc/%d/ns/mnt", (int)broadcast(0, getpid()));
	if (job.rank != 0) {
		char *here = get_current_dir_name();

		namespace = open(path, O_RDONLY | O_CLOEXEC);
		CHECK_OK(setns(namespace, CLONE_NEWNS));
		CHECK_OK(chdir(here));
		close(namespace);
		free(here);
	}
	setting("SHM_DIR", folder);
	IDLE_BARRIER();
}

static unsigned files_in_folder(void)
{
	DIR *listing = opendir(folder);
	unsigned count = 0;

	CHECK(listing);
	for (const struct dirent *file; (file = readdir(listing));)
		count += *file->d_name != '.';
	closedir(listing);
	return count;
}

static struct sockaddr_in *ipv4_of(struct name *name)
{
	return (struct sockaddr_in *)name->bytes;
}

static const struct layout {
	const char *name;
	uint32_t address_format;
	bool by_number, long_path, one_side;
} layouts[] = {
	{ .name = "ipv4" },
	{ .name = "ipv6", .address_format = FI_SOCKADDR_IN6 },
	{ .name = "address_typed_in", .by_number = true },
	{ .name = "long_path", .long_path = true },
	{ .name = "set_on_one_side", .one_side = true },
};

TEST(a_shared_folder_gives_shared_memory, ROWS(layouts), .paths = PATH_AUTO)
{
	const struct layout *layout = job.row;
	struct endpoint *e;

	share_folder();
	for (unsigned i = 0; layout->long_path && i < 3; i++) {
		sprintf(folder + strlen(folder), "/a name %0200u", i);
		mkdir(folder, 0700);
	}
	setting("SHM_DIR", layout->one_side && job.rank ? NULL : folder);
	setting("ADMIT", layout->by_number ? "anyone" : NULL);
	e = ENDPOINT(.address_format = layout->address_format);
	if (layout->by_number) {
		memset(ipv4_of(&e->names[!job.rank])->sin_zero, 0, 8);
		CHECK_OK(fi_av_remove(e->av, &e->partner, 1, 0));
		e->partner = address_insert(e, &e->names[!job.rank]);
	}
	pass_round(e, 8, 0);
	pass_round(e, MIB, 1);
	CHECK_EQ(stats_of(e).local_peers, !layout->one_side);
	CHECK_EQ(files_in_folder(), (2 - layout->one_side) * FILES_PER_ENDPOINT);
	BARRIER();
	endpoint_close(e);
	IDLE_BARRIER();
	CHECK_EQ(files_in_folder(), 0);
}

static void run_inside(void *unused)
{
	struct endpoint *e = child_endpoint();

	(void)unused;
	pass_round(e, 8, 0);
	CHECK_EQ(stats_of(e).local_peers, 1);
	pass_round(e, 4 * MIB, 1);
	CHECK_EQ(stats_of(e).bytes_copied_once, 0);
}

static void contain(void *unused)
{
	CHECK_OK(unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS));
	if (job.rank == 1) {
		CHECK_OK(mount(folder, "/sys", NULL, MS_BIND, NULL));
		setting("SHM_DIR", "/sys");
	}
	child_join(child_start(run_inside, unused));
}

/* Both processes are number 1, and each has another name for the folder. */
TEST(containers_need_nothing_else_in_common, .paths = PATH_AUTO)
{
	share_folder();
	setting("CMA", "on");
	child_join(child_start(contain, NULL));
}

/* A lost wake-up would be made up for by the look for dead peers, four times a second. */
TEST(a_sleeper_is_woken_from_another_container, .paths = PATH_AUTO)
{
	struct fi_cq_tagged_entry entry;
	struct endpoint *e;

	share_folder();
	e = ENDPOINT(.wait = FI_WAIT_UNSPEC, .unattended = true);
	for (unsigned i = 0; i < 2 * 200; i++) {
		if (i % 2 == job.rank) {
			sleep_ms(1);
			SEND(e, .call = CALL_INJECT);
		} else {
			RECEIVE(e);
			CHECK_EQ(fi_cq_sread(e->cq, &entry, 1, NULL, -1), 1);
		}
	}
	CHECK_EQ(stats_of(e).local_peers, 1);
	IDLE_BARRIER();
}

static const struct admission {
	const char *name;
	unsigned turns;
} admissions[] = { { "named", 2 }, { "anyone", 3 } };

/* Ranks 1 and 2 have the same address and port, and only rank 1 is on rank 0's network. */
TEST(twins_are_told_apart, ROWS(admissions), .ranks = 3, .paths = PATH_AUTO, .own_network = true)
{
	const struct admission *admission = job.row;
	struct endpoint *e;

	share_folder();
	if (job.rank == 2)
		host_run(2,
			 "ip link set eth0 down; ip address flush dev eth0;"
			 "ip link add inner up type veth peer name outer; ip link set outer up;"
			 "ip address add %s/24 dev inner",
			 host_address(1));
	setting("IFACE", job.rank == 2 ? "inner" : NULL);
	setting("PORT_RANGE", "5000");
	setting("ADMIT", admission->name);
	e = ENDPOINT();
	CHECK(!memcmp(&e->names[1].bytes, &e->names[2].bytes,
		      offsetof(struct sockaddr_in, sin_zero)));
	/* Each twin by its name, and then by the bare address, which the network decides. */
	for (unsigned turn = 1; turn <= admission->turns; turn++) {
		if (job.rank == 0) {
			struct name name = e->names[turn == 2 ? 2 : 1];
			struct endpoint *caller;

			setting("PORT_RANGE", NULL);
			caller = LONE_ENDPOINT();
			if (turn == 3)
				memset(ipv4_of(&name)->sin_zero, 0, 8);
			caller->partner = address_insert(caller, &name);
			send_pattern(caller, 100, turn);
			CHECK_EQ(stats_of(caller).local_peers, turn != 3);
		} else if (job.rank == (turn == 2 ? 2 : 1)) {
			receive_pattern(e, 100, turn);
		}
		BARRIER();
		CHECK_EQ(stats_of(e).unexpected_messages, 0);
	}
}

static void die_with_endpoint_open(void *unused)
{
	(void)unused;
	LONE_ENDPOINT();
	_exit(0);
}

TEST(a_stale_entry_is_cleared_and_its_address_used_again, .paths = PATH_AUTO)
{
	struct endpoint *e;

	share_folder();
	setting("PORT_RANGE", "5000");
	if (job.rank == 0) {
		child_join(child_start(die_with_endpoint_open, NULL));
		CHECK_EQ(files_in_folder(), FILES_PER_ENDPOINT);
	}
	IDLE_BARRIER();
	e = ENDPOINT();
	pass_round(e, 8, 0);
	CHECK_EQ(stats_of(e).local_peers, 1);
	CHECK_EQ(files_in_folder(), 2 * FILES_PER_ENDPOINT);
	BARRIER();
}

TEST(a_survivor_learns_of_a_death_and_clears_up, .paths = PATH_AUTO)
{
	struct endpoint *e;

	share_folder();
	e = ENDPOINT();
	pass_round(e, 8, 0);
	BARRIER();
	if (job.rank == 1)
		WAIT_UNTIL(false);
	rank_kill(1);
	WAIT_UNTIL(!stats_of(e).local_peers);
	endpoint_close(e);
	CHECK_EQ(files_in_folder(), 0);
}

static void exit_with_endpoint_open(void *unused)
{
	(void)unused;
	LONE_ENDPOINT();
	CHECK_EQ(files_in_folder(), 2 * FILES_PER_ENDPOINT);
	exit(0);
}

TEST(exit_removes_the_entries_of_that_process_alone, .ranks = 1, .paths = PATH_AUTO)
{
	share_folder();
	LONE_ENDPOINT();
	child_join(child_start(exit_with_endpoint_open, NULL));
	CHECK_EQ(files_in_folder(), FILES_PER_ENDPOINT);
}

/* Another host's socket looks dead from here, as it does over NFS. */
TEST(only_what_is_surely_stale_is_cleared, .ranks = 1, .paths = PATH_AUTO)
{
	static const struct {
		const char *name;
		mode_t type;
		bool old, stays;
	} files[] = {
#define ENTRY(boot) "via-000000000000000" boot "-0123456789abcdef-0123456789abcdef-0123456789abcdef"
		{ ENTRY("1"), S_IFSOCK, .old = false, .stays = true },
		{ ENTRY("2"), S_IFSOCK, .old = true, .stays = false },
		{ ENTRY("3"), S_IFREG, .old = true, .stays = true },
		{ "via-other.sock", S_IFSOCK, .old = true, .stays = true },
	};
	int at;

	share_folder();
	at = open(folder, O_RDONLY | O_CLOEXEC);
	for (size_t i = 0; i < COUNT(files); i++) {
		CHECK_OK(mknodat(at, files[i].name, files[i].type | 0600, 0));
		CHECK_OK(utimensat(at, files[i].name,
				   files[i].old ? (struct timespec[2]){ 0 } : NULL, 0));
	}
	endpoint_close(LONE_ENDPOINT());
	for (size_t i = 0; i < COUNT(files); i++)
		CHECK_EQ(!faccessat(at, files[i].name, F_OK, 0), files[i].stays);
	close(at);
}

TEST(another_user_of_the_folder_gets_the_network, .paths = PATH_AUTO)
{
	struct endpoint *e;

	share_folder();
	umask(0);
	e = DOMAIN();
	if (broadcast(1, job.rank == 1 && seteuid(4000)))
		skip("there is only one user here");
	endpoint_introduce(endpoint_enable(e));
	pass_round(e, 1000, 1);
	CHECK_EQ(stats_of(e).local_peers, 0);
	CHECK_EQ(files_in_folder(), 2 * FILES_PER_ENDPOINT);
	BARRIER();
	CHECK_OK(seteuid(getuid()));
}

TEST(a_caller_whose_entry_was_removed_gets_the_network, .paths = PATH_AUTO)
{
	struct endpoint *e = NULL;

	share_folder();
	if (job.rank == 0) {
		DIR *listing;

		e = LONE_ENDPOINT();
		CHECK((listing = opendir(folder)));
		for (const struct dirent *file; (file = readdir(listing));)
			unlinkat(dirfd(listing), file->d_name, 0);
		closedir(listing);
	}
	IDLE_BARRIER();
	e = endpoint_introduce(e ? e : LONE_ENDPOINT());
	pass_round(e, 1000, 1);
	CHECK_EQ(stats_of(e).local_peers, 0);
}
