/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's address: a sockaddr_in or sockaddr_in6, zero-padded. Its eight spare bytes may hold
 * one of two stamps. Only address.c and the links look inside.
 *
 * A ticket is the secret that a caller must show to a private endpoint. So whoever was given the
 * endpoint's name can reach it, and nobody else. A public endpoint has none.
 *
 * A host cookie names a network namespace, since two hosts may hold the same IPv4 address. A
 * private endpoint needs none: its ticket tells it from any other.
 */
#pragma once

#include <netinet/in.h>
#include <via/base.h>

union via_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

enum { VIA_ADDRESS_TEXT_MAX = 64, VIA_ADDRESS_URI_MAX = 112 };

/* Copies a caller's sockaddr. Returns -EINVAL for another family or if `length` is too short. */
int via_address_import(union via_address *address, const void *sockaddr, size_t length);

/*
 * Either string may be NULL; family may be AF_UNSPEC. Without a service, the node may be in
 * fi_av_straddr's form. Returns 0 or -ENODATA.
 */
int via_address_resolve(union via_address *address, const char *node, const char *service,
			int family, bool numeric);

size_t via_address_size(const union via_address *address);
uint16_t via_address_port(const union via_address *address);
void via_address_set_port(union via_address *address, uint16_t port);
bool via_address_is_wildcard(const union via_address *address);
bool via_address_is_loopback(const union via_address *address);
bool via_address_is_multicast(const union via_address *address);
/* Ignores the port and the stamp. */
bool via_address_same_host(const union via_address *a, const union via_address *b);

/* These two keep the family and the port, and drop the stamp. */
union via_address via_address_wildcard(const union via_address *address);
union via_address via_address_loopback(const union via_address *address);

/* Adds `count` to the host part. */
void via_address_advance(union via_address *address, uint32_t count);

/* Host and port as one number, never 0 or UINT64_MAX: exact for IPv4, a hash for IPv6. */
uint64_t via_address_key(const union via_address *address);

/* Stamps an IPv4 address with via_host_cookie. */
void via_address_stamp(union via_address *address);
/* Replaces its stamp. 0 leaves it with none. */
void via_address_set_ticket(union via_address *address, uint64_t ticket);
/*
 * Each returns 0 if the address has no such stamp. via_address_identity returns whichever of the
 * two stamps the address has.
 */
uint64_t via_address_cookie(const union via_address *address);
uint64_t via_address_ticket(const union via_address *address);
uint64_t via_address_identity(const union via_address *address);

/* Draws a new random ticket. Returns 0 or a negative errno. */
int via_ticket_draw(uint64_t *ticket);

/* Names the network namespace of the calling thread; 0 if /proc does not say. */
uint64_t via_host_cookie(void);

/*
 * Identifies the running kernel, so it is the same in all of its containers; 0 if /proc does not
 * say.
 */
uint64_t via_boot_hash(void);

/*
 * Whether the address belongs to this host. Its host cookie decides if it has one. Otherwise it is
 * local if it is a loopback or wildcard address, or that of one of our interfaces.
 */
bool via_address_is_local(const union via_address *address);

/* Writes the form of fi_av_straddr, with the ticket, and returns `text`. */
const char *via_address_uri(const union via_address *address, char text[VIA_ADDRESS_URI_MAX]);

/* Writes "10.0.0.1:9228" or "[::1]:9228", which is safe to log, and returns `text`. */
const char *via_address_format(const union via_address *address, char text[VIA_ADDRESS_TEXT_MAX]);
