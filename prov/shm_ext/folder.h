/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's entry in a folder that several network namespaces share: Unix sockets with a name
 * in the file system, since an abstract name is seen in one namespace only.
 */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <via/list.h>

#include "shm_ext/layout.h"

/*
 * An endpoint's wake socket has the endpoint's name with this suffix, whether that is abstract or
 * in a folder.
 */
#define VIA_SHM_WAKE_SUFFIX ".wake"

/* What an entry is found by. */
struct via_folder_key {
	uint64_t endpoint;
	/*
	 * Tells apart endpoints that have the same address in different namespaces. In a search, 0
	 * matches any entry, provided that there is only one.
	 */
	uint64_t home;
};

struct via_folder {
	int fd; /* -1: there is none */
	struct via_list node;
	char entry[VIA_SHM_NAME_MAX];
};

/*
 * Opening and closing both remove the entries of dead endpoints. Opening returns -ENOSYS if this
 * host cannot be told from other hosts that share the folder.
 */
int via_folder_open(struct via_folder *folder, const char *path, struct via_folder_key key);
void via_folder_close(struct via_folder *folder);

/* Gives a socket our entry's name and the suffix. After -EAGAIN, a new socket may succeed. */
int via_folder_bind(const struct via_folder *folder, int fd, const char *suffix);
/* The name of a living entry. -ECONNREFUSED: there is none. -ENOTUNIQ: there are several. */
int via_folder_find(const struct via_folder *folder, struct via_folder_key key,
		    char name[VIA_SHM_NAME_MAX]);

bool via_name_is_entry(const char *name);
socklen_t via_folder_address(const struct via_folder *folder, struct sockaddr_un *address,
			     const char *name, const char *suffix);
