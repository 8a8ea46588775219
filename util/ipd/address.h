/* SPDX-License-Identifier: BSD-2-Clause */
/* Converting IP addresses to and from text and socket addresses. */
#ifndef IPD_ADDRESS_H
#define IPD_ADDRESS_H

#include "ipd/common.h"

#define ADDR_TEXT_MAX (INET6_ADDRSTRLEN + sizeof("[]:65535"))

struct prefix {
	struct ipaddr ip;
	uint8_t bits;
};

union sockaddr_any {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* Parses an address with a prefix length, such as "10.9.0.1/24". Returns false if it is invalid. */
bool prefix_parse(const char *text, struct prefix *prefix);
/* Both format an address into @text, and return @text. */
const char *ip_text(const struct ipaddr *ip, char text[ADDR_TEXT_MAX]);
const char *ip_port_text(const struct ip_port *ip_port, char text[ADDR_TEXT_MAX]);

struct ip_port ip_port_of(const union sockaddr_any *name);
/* Fills in the socket address, and returns its length. */
size_t ip_port_to_sockaddr(const struct ip_port *ip_port, union sockaddr_any *name);

#endif
