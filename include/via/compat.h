/* SPDX-License-Identifier: BSD-2-Clause */
/* Socket options that RHEL 8's C library does not name, and that a kernel may lack. */
#pragma once

#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdbool.h>
#include <sys/socket.h>

#ifndef UDP_SEGMENT
#define UDP_SEGMENT 103 /* Linux 4.18 */
#endif
#ifndef UDP_GRO
#define UDP_GRO 104 /* Linux 5.0 */
#endif
#ifndef IPV6_MULTICAST_ALL
#define IPV6_MULTICAST_ALL 29 /* Linux 4.20 */
#endif

/*
 * Whether the kernel supports UDP segmentation offload. The test reads the option, because gVisor
 * accepts setting any option and would then send a batch as one datagram.
 */
static inline bool via_kernel_segments_udp(int fd)
{
	socklen_t length = sizeof(int);

	return !getsockopt(fd, SOL_UDP, UDP_SEGMENT, &(int){ 0 }, &length);
}
