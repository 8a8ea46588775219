/* SPDX-License-Identifier: BSD-2-Clause */
/* Definitions for all of weft-ipd: limits, the clock, IP addresses and big-endian accessors. */
#ifndef IPD_COMMON_H
#define IPD_COMMON_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#define NETS_MAX 64
#define QUEUES_MAX 64
#define ADDRESSES_MAX 256 /* IP addresses per interface */

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

/* An IPv6 address, or an IPv4 address mapped as ::ffff:a.b.c.d. */
struct ipaddr {
	uint8_t bytes[16];
};
#define IP_V4_OFFSET 12

/*
 * The address of an endpoint or a multicast group on the fabric. The port is in host byte order.
 * The structure has no padding, so it can be compared with memcmp().
 */
struct ip_port {
	struct ipaddr ip;
	uint16_t port;
};

static inline uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

/* get16(), get32(), put16() and put32() access big-endian values at any alignment. */
static inline uint16_t get16(const uint8_t *bytes)
{
	return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static inline uint32_t get32(const uint8_t *bytes)
{
	return (uint32_t)get16(bytes) << 16 | get16(bytes + 2);
}

static inline void put16(uint8_t *bytes, size_t value)
{
	bytes[0] = (uint8_t)(value >> 8);
	bytes[1] = (uint8_t)value;
}

static inline void put32(uint8_t *bytes, uint32_t value)
{
	put16(bytes, value >> 16);
	put16(bytes + 2, value);
}

/* Makes an address from the 16 bytes of an IPv6 address, or the 4 of an IPv4 address. */
static inline struct ipaddr ip_of(const void *bytes, bool v6)
{
	struct ipaddr ip = { { [10] = 0xff, 0xff } };

	if (v6)
		memcpy(ip.bytes, bytes, sizeof(ip));
	else
		memcpy(ip.bytes + IP_V4_OFFSET, bytes, sizeof(ip) - IP_V4_OFFSET);
	return ip;
}

static inline bool ip_is_v6(const struct ipaddr *ip)
{
	static const uint8_t mapped[IP_V4_OFFSET] = { [10] = 0xff, 0xff };

	return memcmp(ip->bytes, mapped, sizeof(mapped)) != 0;
}

static inline const uint8_t *ip_bytes(const struct ipaddr *ip)
{
	return ip_is_v6(ip) ? ip->bytes : ip->bytes + IP_V4_OFFSET;
}

static inline size_t ip_len(const struct ipaddr *ip)
{
	return ip_is_v6(ip) ? sizeof(*ip) : sizeof(*ip) - IP_V4_OFFSET;
}

static inline int ip_family(const struct ipaddr *ip)
{
	return ip_is_v6(ip) ? AF_INET6 : AF_INET;
}

static inline bool ip_same(const struct ipaddr *a, const struct ipaddr *b)
{
	return !memcmp(a, b, sizeof(*a));
}

/* Returns whether @ip is a multicast address or 255.255.255.255. */
static inline bool ip_is_group(const struct ipaddr *ip)
{
	const uint32_t v4 = get32(ip->bytes + IP_V4_OFFSET);

	return ip_is_v6(ip) ? ip->bytes[0] == 0xff : IN_MULTICAST(v4) || v4 == INADDR_BROADCAST;
}

static inline bool ip_is_unicast(const struct ipaddr *ip)
{
	static const struct ipaddr zeros;

	return !ip_is_group(ip) && memcmp(ip_bytes(ip), &zeros, ip_len(ip)) != 0;
}

static inline bool ip_port_same(const struct ip_port *a, const struct ip_port *b)
{
	return !memcmp(a, b, sizeof(*a));
}

#endif
