/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * via-raw, which `via raw` runs. It is the only file that an administrator gives CAP_NET_RAW, and
 * it passes that on as an ambient capability, which unlike a file's leaves LD_LIBRARY_PATH working.
 */
#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };
	struct __user_cap_data_struct only_raw[2] = { { 0, 1U << CAP_NET_RAW, 1U << CAP_NET_RAW } };
	static const char prefix[] = "VIA_KEPT_";

	if (argc < 2) {
		fputs("via-raw: run this through `via raw`\n", stderr);
		return 2;
	}
	if (syscall(SYS_capset, &header, only_raw) ||
	    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_RAW, 0, 0)) {
		fputs("via: raw frames are not allowed yet; as root: setcap cap_net_raw=p " LAUNCHER
		      "\n",
		      stderr);
		return 1;
	}
	for (char **variable = environ; *variable; variable++)
		if (!strncmp(*variable, prefix, sizeof(prefix) - 1))
			*variable += sizeof(prefix) - 1;
	execvp(argv[1], argv + 1);
	fprintf(stderr, "via: cannot run %s: %s\n", argv[1], strerror(errno));
	return 127;
}
