/* SPDX-License-Identifier: BSD-2-Clause */
/* Plain TCP sockets on the hosts of a test bed. Any failure ends the test. */
#ifndef WEFT_COMMON_TCP_H
#define WEFT_COMMON_TCP_H

#include <netinet/in.h>

/* Returns the IPv4 address of @host, with the port of the endpoint of rank @other. */
struct sockaddr_in endpoint_address(int host, int other);
/* Returns a socket on this rank's host that is connected to endpoint_address(@host, @other). */
int tcp_connect_to(int host, int other);
int tcp_listen_at(int host, struct sockaddr_in addr);
/* Closes a connection with a reset. */
void tcp_reset(int fd);
/* Closes a connection, and sends nothing. */
void tcp_close_silently(int fd);
void tcp_set_nodelay(int fd);
/* Resets every connection of this process, and returns how many. Their sockets stay open. */
int tcp_break_connections(void);

#endif
