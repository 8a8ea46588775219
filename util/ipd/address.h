/* SPDX-License-Identifier: BSD-2-Clause */
/* Addresses as text, and as sockets have them. */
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

/* Such as "10.9.0.1/24". */
bool prefix_parse(const char *text, struct prefix *prefix);
/* Each returns @text. */
const char *ip_text(const struct ipaddr *ip, char text[ADDR_TEXT_MAX]);
const char *ip_port_text(const struct ip_port *ip_port, char text[ADDR_TEXT_MAX]);

struct ip_port ip_port_of(const union sockaddr_any *name);
/* Returns its length. */
size_t ip_port_to_sockaddr(const struct ip_port *ip_port, union sockaddr_any *name);

#endif
