/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's address, and its encoding in each of libfabric's address formats.
 *
 * The IP address and port say where an endpoint listens. The instance id tells apart the endpoints
 * that have used that IP address and port over time. Only the native format carries an instance id;
 * an address without one reaches whichever endpoint listens there.
 *
 * A native address also has alternate IP addresses, at which the same endpoint listens, in the
 * bytes that its first one leaves free. Only the first takes part in comparisons.
 *
 *   first             scope              ip[4] to ip[15]
 *   IPv4              0                  up to three IPv4 addresses; zeros for none
 *   IPv4              the start of an IPv6 address, and the rest of it
 *   IPv6              an IPv4 address, or 0
 *   IPv6, link-local  the scope id, which is valid on the endpoint's own host only
 */
#ifndef WEFT_BASE_NET_ADDR_H
#define WEFT_BASE_NET_ADDR_H

#include <netinet/in.h>
#include <rdma/fi_ext_weft.h>
#include <string.h>

#include "base/compiler.h"

#define WEFT_ADDR_VERSION 1
/* A flag beside the version: the endpoint has its port on every IP address of its host. */
#define WEFT_ADDR_ALL_IPS 0x80
/* The most IP addresses in one address. */
#define WEFT_ADDR_IPS_MAX 4
/* Buffer size, in bytes, that fits an address in any format, FI_ADDR_STR included. */
#define WEFT_ADDR_MAX 80

/* An address in the native format, FI_ADDR_WEFT. Numbers are big-endian. */
struct weft_addr {
	uint8_t version;
	uint8_t family; /* IP version: 4 or 6 */
	uint16_t port;
	uint32_t scope; /* see above; a multicast IPv6 address has a scope id too */
	uint8_t ip[16]; /* IPv4 fills the first four bytes */
	uint64_t host; /* id of the host's boot and network namespace; 0 if unknown */
	uint64_t instance; /* random instance id; 0 if unknown */
};
static_assert(sizeof(struct weft_addr) == FI_WEFT_ADDR_LEN, "the native format is public");

/* The bit of an instance id that says that the endpoint listens on the TCP port of its number. */
#define WEFT_INSTANCE_TCP htobe64(UINT64_C(1) << 28)

static inline bool weft_instance_has_tcp(uint64_t instance)
{
	return instance & WEFT_INSTANCE_TCP;
}

union weft_sockaddr {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* Compares IP addresses and ports. @a and @b have the same family, or are all zeros. */
static inline bool weft_sockaddr_same(const union weft_sockaddr *a, const union weft_sockaddr *b)
{
	if (a->any.sa_family == AF_INET)
		return a->in.sin_port == b->in.sin_port &&
		       a->in.sin_addr.s_addr == b->in.sin_addr.s_addr;
	return a->in6.sin6_port == b->in6.sin6_port &&
	       !memcmp(&a->in6.sin6_addr, &b->in6.sin6_addr, sizeof(a->in6.sin6_addr));
}

/* Returns the IP version, 4 or 6. */
static inline uint8_t weft_sockaddr_family(const union weft_sockaddr *name)
{
	return name->any.sa_family == AF_INET ? 4 : 6;
}

static inline in_port_t *weft_sockaddr_port(union weft_sockaddr *name)
{
	return name->any.sa_family == AF_INET ? &name->in.sin_port : &name->in6.sin6_port;
}

/* Returns the wildcard address with port 0. A @family of 0 means IPv4. */
static inline struct weft_addr weft_addr_any(uint8_t family)
{
	return (struct weft_addr){ .version = WEFT_ADDR_VERSION, .family = family ? family : 4 };
}

/* Returns the loopback address with port 0. A @family of 0 means IPv4. */
struct weft_addr weft_addr_loopback(uint8_t family);

/* Returns AF_INET or AF_INET6. */
static inline sa_family_t weft_addr_af(const struct weft_addr *addr)
{
	return addr->family == 4 ? AF_INET : AF_INET6;
}

bool weft_addr_format_known(uint32_t format);
/* Returns 4 or 6 if @format holds only that IP version, and otherwise 0. */
uint8_t weft_addr_format_family(uint32_t format);
bool weft_addr_valid(const struct weft_addr *addr);
bool weft_addr_is_wildcard(const struct weft_addr *addr);
bool weft_addr_is_loopback(const struct weft_addr *addr);
bool weft_addr_is_link_local(const struct weft_addr *addr);
bool weft_addr_is_multicast(const struct weft_addr *addr);
bool weft_addr_same_ip(const struct weft_addr *a, const struct weft_addr *b);
/* Whether the first @prefix bits of the two IP addresses are equal. */
bool weft_addr_same_network(const struct weft_addr *a, const struct weft_addr *b, size_t prefix);
/* Whether @addr is an IPv6 address that needs a scope id. */
bool weft_addr_is_scoped(const struct weft_addr *addr);

/* Adds the IP address of @other as an alternate, if it fits. Returns whether it did. */
bool weft_addr_add_ip(struct weft_addr *addr, const struct weft_addr *other);
/* Stores a copy of @addr for each of its IP addresses, with that one alone. Returns how many. */
size_t weft_addr_split(const struct weft_addr *addr, struct weft_addr each[WEFT_ADDR_IPS_MAX]);
/* Whether the first or an alternate IP address of @addr is that of @ip. */
bool weft_addr_has_ip(const struct weft_addr *addr, const struct weft_addr *ip);
/* Copies the IP addresses of @from, and leaves the port, host id and instance id. */
void weft_addr_set_ips(struct weft_addr *addr, const struct weft_addr *from);

/* Turns an IPv4-mapped address, from a socket for both families, into the IPv4 address. */
void weft_sockaddr_unmap(union weft_sockaddr *name);
struct weft_addr weft_addr_of(const union weft_sockaddr *name);
union weft_sockaddr weft_sockaddr_of(const struct weft_addr *addr);

/* Decodes an address from at most @size bytes. Returns its length in @format, or -FI_EINVAL. */
int weft_addr_decode(struct weft_addr *addr, uint32_t format, const void *bytes, size_t size);
/*
 * Encodes as much of @addr as fits in @size bytes, and returns the full length. FI_ADDR_STR output
 * is always NUL-terminated.
 */
size_t weft_addr_encode(const struct weft_addr *addr, uint32_t format, void *bytes, size_t size);
/* Formats @addr as an FI_ADDR_STR string. Returns @out. */
const char *weft_addr_text(const struct weft_addr *addr, char out[WEFT_ADDR_MAX]);

/*
 * Resolves a host name, a numeric address or an FI_ADDR_STR string. A NULL @node yields the
 * wildcard address. A @family of 0 prefers IPv4. Returns 0 or a negative errno.
 */
int weft_addr_resolve(struct weft_addr *addr, const char *node, const char *service, uint8_t family,
		      bool numeric);

/*
 * Returns whether @a and @b name the same IP address and port, ignoring instance ids. Both must
 * have been through weft_host_mark_local(); @host is the local host's id. On that host, an
 * address with WEFT_ADDR_ALL_IPS or a wildcard matches any IP address.
 */
bool weft_addr_same_ip_port(const struct weft_addr *a, const struct weft_addr *b, uint64_t host);
uint64_t weft_addr_hash_ip_port(const struct weft_addr *addr, uint64_t host);

#endif
