/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/net/addr.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/parse.h"

#define PREFIX_IN "fi_sockaddr_in://"
#define PREFIX_IN6 "fi_sockaddr_in6://"
#define PREFIX_ANY "fi_sockaddr://"

#define IPV4_LEN sizeof(struct in_addr)

static size_t ip_len(const struct weft_addr *addr)
{
	return addr->family == 4 ? IPV4_LEN : sizeof(addr->ip);
}

struct weft_addr weft_addr_loopback(uint8_t family)
{
	static const uint8_t loopback4[] = { IN_LOOPBACKNET, 0, 0, 1 };
	struct weft_addr addr = weft_addr_any(family);

	if (addr.family == 4)
		memcpy(addr.ip, loopback4, sizeof(loopback4));
	else
		memcpy(addr.ip, &in6addr_loopback, sizeof(addr.ip));
	return addr;
}

bool weft_addr_format_known(uint32_t format)
{
	return format == FI_ADDR_WEFT || format == FI_ADDR_STR || format == FI_SOCKADDR ||
	       weft_addr_format_family(format);
}

uint8_t weft_addr_format_family(uint32_t format)
{
	if (format == FI_SOCKADDR_IN)
		return 4;
	return format == FI_SOCKADDR_IN6 ? 6 : 0;
}

bool weft_addr_valid(const struct weft_addr *addr)
{
	return (addr->version & ~WEFT_ADDR_ALL_IPS) == WEFT_ADDR_VERSION &&
	       (addr->family == 4 || addr->family == 6);
}

bool weft_addr_is_wildcard(const struct weft_addr *addr)
{
	return !memcmp(addr->ip, &in6addr_any, ip_len(addr));
}

bool weft_addr_is_loopback(const struct weft_addr *addr)
{
	if (addr->family == 4)
		return addr->ip[0] == IN_LOOPBACKNET;
	return !memcmp(addr->ip, &in6addr_loopback, sizeof(addr->ip));
}

/* 169.254.0.0/16 and fe80::/10 */
bool weft_addr_is_link_local(const struct weft_addr *addr)
{
	if (addr->family == 4)
		return addr->ip[0] == 169 && addr->ip[1] == 254;
	return addr->ip[0] == 0xfe && (addr->ip[1] & 0xc0) == 0x80;
}

/* 224.0.0.0/4 and ff00::/8 */
bool weft_addr_is_multicast(const struct weft_addr *addr)
{
	return addr->family == 4 ? addr->ip[0] >> 4 == 0xe : addr->ip[0] == 0xff;
}

bool weft_addr_same_ip(const struct weft_addr *a, const struct weft_addr *b)
{
	return a->family == b->family && !memcmp(a->ip, b->ip, ip_len(a));
}

bool weft_addr_same_network(const struct weft_addr *a, const struct weft_addr *b, size_t prefix)
{
	const size_t bytes = prefix / 8, bits = prefix % 8;

	return a->family == b->family && !memcmp(a->ip, b->ip, bytes) &&
	       (!bits || !((a->ip[bytes] ^ b->ip[bytes]) >> (8 - bits)));
}

bool weft_addr_is_scoped(const struct weft_addr *addr)
{
	return addr->family == 6 && (weft_addr_is_link_local(addr) || weft_addr_is_multicast(addr));
}

bool weft_addr_add_ip(struct weft_addr *addr, const struct weft_addr *other)
{
	size_t used = IPV4_LEN;

	if (addr->scope || weft_addr_is_scoped(addr))
		return false;
	if (addr->family == 6) {
		if (other->family == 4)
			memcpy(&addr->scope, other->ip, IPV4_LEN);
		return other->family == 4;
	}
	while (used < sizeof(addr->ip) && memcmp(addr->ip + used, &in6addr_any, IPV4_LEN) != 0)
		used += IPV4_LEN;
	if (other->family == 4 && used < sizeof(addr->ip)) {
		memcpy(addr->ip + used, other->ip, IPV4_LEN);
		return true;
	}
	if (other->family == 4 || used != IPV4_LEN || !memcmp(other->ip, &in6addr_any, IPV4_LEN))
		return false;
	memcpy(&addr->scope, other->ip, IPV4_LEN);
	memcpy(addr->ip + IPV4_LEN, other->ip + IPV4_LEN, sizeof(addr->ip) - IPV4_LEN);
	return true;
}

static struct weft_addr with_ipv4(struct weft_addr addr, const void *ip)
{
	addr.family = 4;
	addr.scope = 0;
	memset(addr.ip, 0, sizeof(addr.ip));
	memcpy(addr.ip, ip, IPV4_LEN);
	return addr;
}

size_t weft_addr_split(const struct weft_addr *addr, struct weft_addr each[WEFT_ADDR_IPS_MAX])
{
	size_t count = 1;

	each[0] = addr->family == 4 ? with_ipv4(*addr, addr->ip) : *addr;
	if (weft_addr_is_scoped(addr))
		return 1;
	each[0].scope = 0;
	if (addr->family == 6) {
		each[1] = with_ipv4(*addr, &addr->scope);
		return addr->scope ? 2 : 1;
	}
	if (addr->scope) {
		each[1] = *addr;
		each[1].family = 6;
		each[1].scope = 0;
		memcpy(each[1].ip, &addr->scope, IPV4_LEN);
		return 2;
	}
	for (size_t at = IPV4_LEN; at < sizeof(addr->ip); at += IPV4_LEN) {
		each[count] = with_ipv4(*addr, addr->ip + at);
		count += !weft_addr_is_wildcard(&each[count]);
	}
	return count;
}

void weft_addr_set_ips(struct weft_addr *addr, const struct weft_addr *from)
{
	addr->version = from->version;
	addr->family = from->family;
	addr->scope = from->scope;
	memcpy(addr->ip, from->ip, sizeof(from->ip));
}

bool weft_addr_has_ip(const struct weft_addr *addr, const struct weft_addr *ip)
{
	struct weft_addr each[WEFT_ADDR_IPS_MAX];

	for (size_t i = weft_addr_split(addr, each); i--;) {
		if (weft_addr_same_ip(&each[i], ip))
			return true;
	}
	return false;
}

void weft_sockaddr_unmap(union weft_sockaddr *name)
{
	struct sockaddr_in in = { .sin_family = AF_INET, .sin_port = name->in6.sin6_port };

	if (name->any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&name->in6.sin6_addr))
		return;
	memcpy(&in.sin_addr, &name->in6.sin6_addr.s6_addr[sizeof(struct in6_addr) - IPV4_LEN],
	       IPV4_LEN);
	memset(name, 0, sizeof(*name));
	name->in = in;
}

struct weft_addr weft_addr_of(const union weft_sockaddr *name)
{
	struct weft_addr addr;

	weft_addr_decode(&addr, FI_SOCKADDR, name, sizeof(*name));
	return addr;
}

union weft_sockaddr weft_sockaddr_of(const struct weft_addr *addr)
{
	union weft_sockaddr name = { .in6 = { 0 } };

	weft_addr_encode(addr, FI_SOCKADDR, &name, sizeof(name));
	return name;
}

static int decode_sockaddr(struct weft_addr *addr, const void *bytes, size_t size)
{
	union weft_sockaddr sa = { 0 };

	if (size < sizeof(sa.in))
		return -FI_EINVAL;
	memcpy(&sa.in, bytes, sizeof(sa.in));
	if (sa.in.sin_family == AF_INET) {
		addr->family = 4;
		addr->port = sa.in.sin_port;
		memcpy(addr->ip, &sa.in.sin_addr, sizeof(sa.in.sin_addr));
		return sizeof(sa.in);
	}
	if (sa.in.sin_family != AF_INET6 || size < sizeof(sa.in6))
		return -FI_EINVAL;
	memcpy(&sa.in6, bytes, sizeof(sa.in6));
	addr->family = 6;
	addr->port = sa.in6.sin6_port;
	memcpy(addr->ip, &sa.in6.sin6_addr, sizeof(addr->ip));
	addr->scope = weft_addr_is_scoped(addr) ? htonl(sa.in6.sin6_scope_id) : 0;
	return sizeof(sa.in6);
}

static bool parse_port(const char *text, uint16_t *port)
{
	size_t value;

	if (text[strspn(text, "0123456789")] || !weft_parse_size(text, &value) ||
	    value > UINT16_MAX)
		return false;
	*port = htons((uint16_t)value);
	return true;
}

static int decode_text(struct weft_addr *addr, const char *text, size_t size)
{
	const size_t len = strnlen(text, weft_min(size, WEFT_ADDR_MAX));
	char copy[WEFT_ADDR_MAX] = "";
	char *ip, *rest;

	if (len == WEFT_ADDR_MAX)
		return -FI_EINVAL;
	memcpy(copy, text, len);
	ip = strstr(copy, "://");
	if (!ip)
		return -FI_EINVAL;
	ip += strlen("://");
	/* fi_getinfo(3) allows further fields and options after the port. weft ignores them. */
	ip[strcspn(ip, "/?")] = '\0';
	addr->family = *ip == '[' ? 6 : 4;
	if (strncmp(copy, PREFIX_ANY, (size_t)(ip - copy)) != 0 &&
	    strncmp(copy, addr->family == 4 ? PREFIX_IN : PREFIX_IN6, (size_t)(ip - copy)) != 0)
		return -FI_EINVAL;

	if (addr->family == 6) {
		rest = strchr(++ip, ']');
		if (!rest)
			return -FI_EINVAL;
		*rest++ = '\0';
	} else {
		rest = strchrnul(ip, ':');
	}
	if (*rest && (*rest != ':' || !parse_port(rest + 1, &addr->port)))
		return -FI_EINVAL;
	*rest = '\0';
	if (*ip && inet_pton(weft_addr_af(addr), ip, addr->ip) != 1)
		return -FI_EINVAL;
	return (int)len + 1;
}

int weft_addr_decode(struct weft_addr *addr, uint32_t format, const void *bytes, size_t size)
{
	const uint8_t family = weft_addr_format_family(format);
	int len;

	*addr = (struct weft_addr){ .version = WEFT_ADDR_VERSION };
	if (format == FI_ADDR_STR)
		return decode_text(addr, bytes, size);
	if (format == FI_ADDR_WEFT) {
		if (size < sizeof(*addr))
			return -FI_EINVAL;
		memcpy(addr, bytes, sizeof(*addr));
		return weft_addr_valid(addr) ? (int)sizeof(*addr) : -FI_EINVAL;
	}
	len = decode_sockaddr(addr, bytes,
			      family == 4 ? weft_min(size, sizeof(struct sockaddr_in)) : size);
	return family && family != addr->family ? -FI_EINVAL : len;
}

static size_t encode_sockaddr(const struct weft_addr *addr, union weft_sockaddr *sa)
{
	if (addr->family == 4) {
		sa->in = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = addr->port };
		memcpy(&sa->in.sin_addr, addr->ip, sizeof(sa->in.sin_addr));
		return sizeof(sa->in);
	}
	sa->in6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
					 .sin6_port = addr->port,
					 .sin6_scope_id = weft_addr_is_scoped(addr) ?
								  ntohl(addr->scope) :
								  0 };
	memcpy(&sa->in6.sin6_addr, addr->ip, sizeof(addr->ip));
	return sizeof(sa->in6);
}

static size_t encode_text(const struct weft_addr *addr, char *text, size_t size)
{
	char ip[INET6_ADDRSTRLEN];

	inet_ntop(weft_addr_af(addr), addr->ip, ip, sizeof(ip));
	return 1 + (size_t)snprintf(text, size,
				    addr->family == 4 ? PREFIX_IN "%s:%u" : PREFIX_IN6 "[%s]:%u",
				    ip, ntohs(addr->port));
}

/*
 * Converts @addr to IP version @family. A same-host peer is identified by its port alone, so the
 * other version's loopback address reaches it too.
 */
static struct weft_addr in_family(const struct weft_addr *addr, uint8_t family)
{
	struct weft_addr other;

	if (!family || family == addr->family)
		return *addr;
	other = weft_addr_loopback(family);
	other.port = addr->port;
	return other;
}

size_t weft_addr_encode(const struct weft_addr *addr, uint32_t format, void *bytes, size_t size)
{
	const struct weft_addr converted = in_family(addr, weft_addr_format_family(format));
	union weft_sockaddr sa;
	const void *from = addr;
	size_t len = sizeof(*addr);

	if (format == FI_ADDR_STR)
		return encode_text(addr, bytes, size);
	if (format != FI_ADDR_WEFT) {
		len = encode_sockaddr(&converted, &sa);
		from = &sa;
	}
	if (size)
		memcpy(bytes, from, weft_min(len, size));
	return len;
}

const char *weft_addr_text(const struct weft_addr *addr, char out[WEFT_ADDR_MAX])
{
	encode_text(addr, out, WEFT_ADDR_MAX);
	return out;
}

static int look_up(struct weft_addr *addr, const char *node, const char *service, uint8_t family,
		   bool numeric)
{
	const struct addrinfo hints = {
		.ai_flags = AI_PASSIVE | (numeric ? AI_NUMERICHOST : 0),
		.ai_family = family == 6 ? AF_INET6 : (family == 4 ? AF_INET : AF_UNSPEC),
		.ai_socktype = SOCK_DGRAM,
	};
	const struct addrinfo *best;
	struct addrinfo *list;
	uint16_t port;
	int ret;

	/* getaddrinfo() would silently truncate a large port number to 16 bits. */
	if (service && *service >= '0' && *service <= '9' && !parse_port(service, &port))
		return -FI_EINVAL;
	if (getaddrinfo(node, service ? service : "0", &hints, &list))
		return -FI_EADDRNOTAVAIL;
	best = list;
	for (const struct addrinfo *other = list->ai_next; other; other = other->ai_next) {
		if (best->ai_family != AF_INET && other->ai_family == AF_INET)
			best = other;
	}
	ret = weft_addr_decode(addr, FI_SOCKADDR, best->ai_addr, best->ai_addrlen);
	freeaddrinfo(list);
	return ret;
}

int weft_addr_resolve(struct weft_addr *addr, const char *node, const char *service, uint8_t family,
		      bool numeric)
{
	int ret;

	if (node && strstr(node, "://")) {
		ret = weft_addr_decode(addr, FI_ADDR_STR, node, WEFT_ADDR_MAX);
		if (ret > 0 && service && !parse_port(service, &addr->port))
			ret = -FI_EINVAL;
	} else {
		ret = look_up(addr, node, service, family, numeric);
	}
	if (ret < 0)
		return ret;
	return family && family != addr->family ? -FI_EINVAL : 0;
}

static bool names_all_ips(const struct weft_addr *addr)
{
	return (addr->version & WEFT_ADDR_ALL_IPS) || weft_addr_is_wildcard(addr);
}

bool weft_addr_same_ip_port(const struct weft_addr *a, const struct weft_addr *b, uint64_t host)
{
	if (a->port != b->port || (a->host == host) != (b->host == host))
		return false;
	if (a->host == host && (names_all_ips(a) || names_all_ips(b)))
		return true;
	return weft_addr_same_ip(a, b);
}

uint64_t weft_addr_hash_ip_port(const struct weft_addr *addr, uint64_t host)
{
	uint64_t ip[2] = { 0 };

	if (addr->host != host)
		memcpy(ip, addr->ip, ip_len(addr));
	return weft_mix(weft_mix(weft_mix(ip[0]) ^ ip[1]) ^ addr->port);
}
