/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Endpoint addresses. An address carries a 64-bit stamp in bytes that sockets do not need:
 * sin_zero, or sin6_flowinfo and sin6_scope_id. The stamp has 48 bits of value and 16 check bits,
 * because callers often leave those fields uninitialised. One of the 16 says whether the value is a
 * host cookie or a ticket.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <via/address.h>
#include <via/descriptor.h>
#include <via/system.h>

#define TICKET_KEY "ticket="

enum { IS_COOKIE = 0x8000 };

static uint64_t boot_hash;
static pthread_once_t boot_once = PTHREAD_ONCE_INIT;

static bool is_ipv6(const union via_address *address)
{
	return address->any.sa_family == AF_INET6;
}

static void read_boot_hash(void)
{
	uint64_t words[5] = { 0 };
	int fd = via_fd_lift(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));

	if (fd < 0)
		return;
	if (read(fd, words, sizeof(words)) > 0)
		for (size_t i = 0; i < via_count_of(words); i++)
			boot_hash = via_hash(boot_hash ^ words[i]);
	close(fd);
}

uint64_t via_boot_hash(void)
{
	pthread_once(&boot_once, read_boot_hash);
	return boot_hash;
}

static uint64_t seal(uint64_t bits, unsigned kind)
{
	return bits << 16 | kind | (via_hash(bits << 16) & (IS_COOKIE - 1));
}

static bool is_sealed(uint64_t stamp)
{
	return stamp == seal(stamp >> 16, stamp & IS_COOKIE);
}

/* Not cached, since a thread may change its namespace. */
uint64_t via_host_cookie(void)
{
	struct stat namespace;

	if (!via_boot_hash() || stat("/proc/thread-self/ns/net", &namespace))
		return 0;
	return seal(via_hash(boot_hash ^ namespace.st_ino), IS_COOKIE);
}

int via_ticket_draw(uint64_t *ticket)
{
	int error;

	do
		error = via_random(ticket, sizeof(*ticket));
	while (!error && !(*ticket = seal(*ticket, 0)));
	return error;
}

/* A link-local IPv6 address needs its scope, and is never an endpoint's own. */
static bool has_spare_bytes(const union via_address *address)
{
	return !is_ipv6(address) || !(IN6_IS_ADDR_LINKLOCAL(&address->ipv6.sin6_addr) ||
				      IN6_IS_ADDR_MULTICAST(&address->ipv6.sin6_addr));
}

static void set_stamp(union via_address *address, uint64_t stamp)
{
	if (!is_ipv6(address)) {
		via_store64(address->ipv4.sin_zero, stamp);
	} else if (has_spare_bytes(address)) {
		address->ipv6.sin6_flowinfo = (uint32_t)stamp;
		address->ipv6.sin6_scope_id = stamp >> 32;
	} else {
		address->ipv6.sin6_flowinfo = 0;
	}
}

uint64_t via_address_identity(const union via_address *address)
{
	uint64_t stamp = is_ipv6(address) ? (uint64_t)address->ipv6.sin6_scope_id << 32 |
						    address->ipv6.sin6_flowinfo
					  : via_load64(address->ipv4.sin_zero);

	return has_spare_bytes(address) && is_sealed(stamp) ? stamp : 0;
}

uint64_t via_address_cookie(const union via_address *address)
{
	uint64_t stamp = via_address_identity(address);

	return stamp & IS_COOKIE ? stamp : 0;
}

uint64_t via_address_ticket(const union via_address *address)
{
	uint64_t stamp = via_address_identity(address);

	return stamp & IS_COOKIE ? 0 : stamp;
}

void via_address_set_ticket(union via_address *address, uint64_t ticket)
{
	set_stamp(address, ticket);
}

int via_address_import(union via_address *address, const void *sockaddr, size_t length)
{
	union via_address copy;

	if (!sockaddr || length < sizeof(copy.ipv4))
		return -EINVAL;
	memset(&copy, 0, sizeof(copy));
	memcpy(&copy, sockaddr, sizeof(copy.ipv4));
	if (is_ipv6(&copy) && length >= sizeof(copy.ipv6))
		memcpy(&copy, sockaddr, sizeof(copy.ipv6));
	else if (copy.any.sa_family != AF_INET)
		return -EINVAL;
	set_stamp(&copy, via_address_identity(&copy));
	*address = copy;
	return 0;
}

/* getaddrinfo takes a port number modulo 65536. */
static bool service_overflows(const char *service)
{
	unsigned long port = 0;

	for (; *service >= '0' && *service <= '9' && port <= UINT16_MAX; service++)
		port = port * 10 + (unsigned)(*service - '0');
	return port > UINT16_MAX;
}

static int look_up(union via_address *address, const char *node, const char *service, int family,
		   bool numeric)
{
	struct addrinfo hints = { .ai_family = family,
				  .ai_socktype = SOCK_DGRAM,
				  .ai_flags = AI_PASSIVE | (numeric ? AI_NUMERICHOST : 0) };
	struct addrinfo *answers, *best;
	int status;

	if (!service)
		service = "0";
	if (service_overflows(service) || getaddrinfo(node, service, &hints, &answers))
		return -ENODATA;
	/* If a name has addresses of both families, take IPv4, which endpoints use by default. */
	for (best = answers; best && best->ai_family != AF_INET;)
		best = best->ai_next;
	if (!best)
		best = answers;
	status = best ? via_address_import(address, best->ai_addr, best->ai_addrlen) : -ENODATA;
	freeaddrinfo(answers);
	return status ? -ENODATA : 0;
}

/* A ticket that was mistyped or cut short is an error. Other keys mean nothing here. */
static int read_ticket(union via_address *address, const char *keys)
{
	for (; keys; keys = strchr(keys + 1, '&')) {
		uint64_t ticket;
		char *end;

		if (strncmp(keys + 1, TICKET_KEY, strlen(TICKET_KEY)) != 0)
			continue;
		ticket = strtoull(keys + 1 + strlen(TICKET_KEY), &end, 16);
		set_stamp(address, ticket);
		if (!via_address_ticket(address) || !strchr("& \t\r\n", *end))
			return -ENODATA;
	}
	return 0;
}

/* FI_ADDR_STR: format://[node][:[service]][/field...][?key=value[&...]]. */
static int look_up_uri(union via_address *address, const char *uri, int family, bool numeric)
{
	static const struct {
		const char *prefix;
		int family;
	} formats[] = { { "fi_sockaddr://", AF_UNSPEC },
			{ "fi_sockaddr_ip://", AF_UNSPEC },
			{ "fi_sockaddr_in://", AF_INET },
			{ "fi_sockaddr_in6://", AF_INET6 } };
	char text[NI_MAXHOST + NI_MAXSERV], *node = text, *service;
	size_t i = 0, length;

	while (strncmp(uri, formats[i].prefix, strlen(formats[i].prefix)) != 0)
		if (++i == via_count_of(formats))
			return -ENODATA;
	uri += strlen(formats[i].prefix);
	length = strcspn(uri, "/?");
	if (length >= sizeof(text) || (family && formats[i].family && family != formats[i].family))
		return -ENODATA;
	memcpy(text, uri, length);
	text[length] = 0;
	if (*text == '[') {
		service = strchr(++node, ']');
		if (!service || (service[1] && service[1] != ':'))
			return -ENODATA;
		*service++ = 0;
	} else {
		service = strchrnul(text, ':');
	}
	if (*service)
		*service++ = 0;
	if (look_up(address, *node ? node : NULL, *service ? service : NULL,
		    family ? family : formats[i].family, numeric))
		return -ENODATA;
	return read_ticket(address, strchr(uri, '?'));
}

int via_address_resolve(union via_address *address, const char *node, const char *service,
			int family, bool numeric)
{
	if (!node || !strstr(node, "://"))
		return look_up(address, node, service, family, numeric);
	return service ? -ENODATA : look_up_uri(address, node, family, numeric);
}

size_t via_address_size(const union via_address *address)
{
	return is_ipv6(address) ? sizeof(address->ipv6) : sizeof(address->ipv4);
}

_Static_assert(offsetof(struct sockaddr_in, sin_port) == offsetof(struct sockaddr_in6, sin6_port),
	       "both families keep the port in one place");

uint16_t via_address_port(const union via_address *address)
{
	return ntohs(address->ipv4.sin_port);
}

void via_address_set_port(union via_address *address, uint16_t port)
{
	address->ipv4.sin_port = htons(port);
}

bool via_address_is_wildcard(const union via_address *address)
{
	return is_ipv6(address) ? IN6_IS_ADDR_UNSPECIFIED(&address->ipv6.sin6_addr)
				: address->ipv4.sin_addr.s_addr == htonl(INADDR_ANY);
}

bool via_address_is_loopback(const union via_address *address)
{
	return is_ipv6(address) ? IN6_IS_ADDR_LOOPBACK(&address->ipv6.sin6_addr)
				: ntohl(address->ipv4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

bool via_address_is_multicast(const union via_address *address)
{
	return is_ipv6(address) ? IN6_IS_ADDR_MULTICAST(&address->ipv6.sin6_addr)
				: IN_MULTICAST(ntohl(address->ipv4.sin_addr.s_addr));
}

bool via_address_same_host(const union via_address *a, const union via_address *b)
{
	if (a->any.sa_family != b->any.sa_family)
		return false;
	return is_ipv6(a) ? IN6_ARE_ADDR_EQUAL(&a->ipv6.sin6_addr, &b->ipv6.sin6_addr)
			  : a->ipv4.sin_addr.s_addr == b->ipv4.sin_addr.s_addr;
}

union via_address via_address_wildcard(const union via_address *address)
{
	union via_address wildcard;

	memset(&wildcard, 0, sizeof(wildcard));
	wildcard.any.sa_family = address->any.sa_family;
	via_address_set_port(&wildcard, via_address_port(address));
	return wildcard;
}

union via_address via_address_loopback(const union via_address *address)
{
	union via_address loopback = via_address_wildcard(address);

	if (is_ipv6(address))
		loopback.ipv6.sin6_addr = in6addr_loopback;
	else
		loopback.ipv4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	return loopback;
}

void via_address_advance(union via_address *address, uint32_t count)
{
	uint8_t *host = is_ipv6(address) ? address->ipv6.sin6_addr.s6_addr
					 : (uint8_t *)&address->ipv4.sin_addr;
	uint64_t carry = count;

	/* The stamp belongs to the original host, so an address of another host loses it. */
	if (count)
		set_stamp(address, 0);
	for (size_t i = is_ipv6(address) ? 16 : 4; i-- > 0; carry >>= 8) {
		carry += host[i];
		host[i] = (uint8_t)carry;
	}
}

uint64_t via_address_key(const union via_address *address)
{
	const uint8_t *host = address->ipv6.sin6_addr.s6_addr;
	uint64_t port = via_address_port(address), hash;

	/* The top two bits tell the families apart, and rule out 0 and UINT64_MAX. */
	if (!is_ipv6(address))
		return UINT64_C(1) << 62 | (uint64_t)address->ipv4.sin_addr.s_addr << 16 | port;
	hash = via_hash(via_hash(via_hash(via_load64(host)) ^ via_load64(host + 8)) ^ port);
	return UINT64_C(1) << 63 | hash >> 2;
}

void via_address_stamp(union via_address *address)
{
	if (!is_ipv6(address))
		set_stamp(address, via_host_cookie());
}

/*
 * A socket that is connected to an address of this host has that address as its source too. For an
 * interface's secondary IPv4 address it must be bound first. Nothing is sent. getifaddrs would take
 * over 4 KiB of a data call's stack.
 */
static bool is_on_an_interface(const union via_address *address)
{
	int fd = via_fd_lift(socket(address->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	socklen_t size = via_address_size(address);
	union via_address source = *address;
	bool found;

	if (fd < 0)
		return false;
	via_address_set_port(&source, 0);
	found = (address->any.sa_family != AF_INET || !bind(fd, &source.any, size)) &&
		!connect(fd, &address->any, size) && !getsockname(fd, &source.any, &size) &&
		via_address_same_host(address, &source);
	close(fd);
	return found && !via_address_is_multicast(address);
}

bool via_address_is_local(const union via_address *address)
{
	uint64_t theirs = via_address_cookie(address);
	uint64_t ours = theirs ? via_host_cookie() : 0;

	if (ours)
		return ours == theirs;
	return via_address_is_loopback(address) || via_address_is_wildcard(address) ||
	       is_on_an_interface(address);
}

const char *via_address_format(const union via_address *address, char text[VIA_ADDRESS_TEXT_MAX])
{
	char host[INET6_ADDRSTRLEN];

	if (is_ipv6(address))
		inet_ntop(AF_INET6, &address->ipv6.sin6_addr, host, sizeof(host));
	else
		inet_ntop(AF_INET, &address->ipv4.sin_addr, host, sizeof(host));
	snprintf(text, VIA_ADDRESS_TEXT_MAX, is_ipv6(address) ? "[%s]:%u" : "%s:%u", host,
		 via_address_port(address));
	return text;
}

const char *via_address_uri(const union via_address *address, char text[VIA_ADDRESS_URI_MAX])
{
	uint64_t ticket = via_address_ticket(address);
	char place[VIA_ADDRESS_TEXT_MAX];
	int length = snprintf(text, VIA_ADDRESS_URI_MAX, "fi_sockaddr_in%s://%s",
			      is_ipv6(address) ? "6" : "", via_address_format(address, place));

	if (ticket)
		snprintf(text + length, VIA_ADDRESS_URI_MAX - length, "?" TICKET_KEY "%016" PRIx64,
			 ticket);
	return text;
}
