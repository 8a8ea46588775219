/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "argument.h"

bool prefix_parse(const char *text, struct prefix *prefix)
{
	const size_t len = strcspn(text, "/");
	const bool v6 = memchr(text, ':', len);
	char host[INET6_ADDRSTRLEN];
	struct in6_addr bytes;
	unsigned long bits;

	if (len >= sizeof(host) || !text[len] ||
	    !parse_number(text + len + 1, 1, v6 ? 128 : 32, &bits))
		return false;
	memcpy(host, text, len);
	host[len] = '\0';
	if (inet_pton(v6 ? AF_INET6 : AF_INET, host, &bytes) != 1)
		return false;
	*prefix = (struct prefix){ ip_of(&bytes, v6), (uint8_t)bits };
	return ip_is_v6(&prefix->ip) == v6;
}

const char *ip_text(const struct ipaddr *ip, char text[ADDR_TEXT_MAX])
{
	return inet_ntop(ip_family(ip), ip_bytes(ip), text, ADDR_TEXT_MAX);
}

const char *ip_port_text(const struct ip_port *ip_port, char text[ADDR_TEXT_MAX])
{
	char ip[ADDR_TEXT_MAX];

	snprintf(text, ADDR_TEXT_MAX, ip_is_v6(&ip_port->ip) ? "[%.45s]:%u" : "%.45s:%u",
		 ip_text(&ip_port->ip, ip), ip_port->port);
	return text;
}

struct ip_port ip_port_of(const union sockaddr_any *name)
{
	if (name->any.sa_family == AF_INET6)
		return (struct ip_port){ ip_of(&name->in6.sin6_addr, true),
					 ntohs(name->in6.sin6_port) };
	return (struct ip_port){ ip_of(&name->in.sin_addr, false), ntohs(name->in.sin_port) };
}

size_t ip_port_to_sockaddr(const struct ip_port *ip_port, union sockaddr_any *name)
{
	if (ip_is_v6(&ip_port->ip)) {
		name->in6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
						   .sin6_port = htons(ip_port->port) };
		memcpy(&name->in6.sin6_addr, ip_port->ip.bytes, sizeof(name->in6.sin6_addr));
		return sizeof(name->in6);
	}
	name->in = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(ip_port->port) };
	memcpy(&name->in.sin_addr, ip_bytes(&ip_port->ip), sizeof(name->in.sin_addr));
	return sizeof(name->in);
}
