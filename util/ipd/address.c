/* SPDX-License-Identifier: BSD-2-Clause */
#include "address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "argument.h"

bool prefix_parse(const char *text, struct prefix *prefix)
{
	const size_t len = strcspn(text, "/");
	const bool six = memchr(text, ':', len);
	char host[INET6_ADDRSTRLEN];
	struct in6_addr bytes;
	unsigned long bits;

	if (len >= sizeof(host) || !text[len] ||
	    !parse_number(text + len + 1, 1, six ? 128 : 32, &bits))
		return false;
	memcpy(host, text, len);
	host[len] = '\0';
	if (inet_pton(six ? AF_INET6 : AF_INET, host, &bytes) != 1)
		return false;
	*prefix = (struct prefix){ ip_of(&bytes, six), (uint8_t)bits };
	return ip_is_six(&prefix->ip) == six;
}

const char *ip_text(const struct ipaddr *ip, char text[PLACE_TEXT_MAX])
{
	return inet_ntop(ip_family(ip), ip_bytes(ip), text, PLACE_TEXT_MAX);
}

const char *place_text(const struct place *place, char text[PLACE_TEXT_MAX])
{
	char ip[PLACE_TEXT_MAX];

	snprintf(text, PLACE_TEXT_MAX, ip_is_six(&place->ip) ? "[%.45s]:%u" : "%.45s:%u",
		 ip_text(&place->ip, ip), place->port);
	return text;
}

struct place place_of(const union name *name)
{
	if (name->any.sa_family == AF_INET6)
		return (struct place){ ip_of(&name->in6.sin6_addr, true),
				       ntohs(name->in6.sin6_port) };
	return (struct place){ ip_of(&name->in.sin_addr, false), ntohs(name->in.sin_port) };
}

size_t place_to_name(const struct place *place, union name *name)
{
	if (ip_is_six(&place->ip)) {
		name->in6 = (struct sockaddr_in6){ .sin6_family = AF_INET6,
						   .sin6_port = htons(place->port) };
		memcpy(&name->in6.sin6_addr, place->ip.bytes, sizeof(name->in6.sin6_addr));
		return sizeof(name->in6);
	}
	name->in = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = htons(place->port) };
	memcpy(&name->in.sin_addr, ip_bytes(&place->ip), sizeof(name->in.sin_addr));
	return sizeof(name->in);
}
