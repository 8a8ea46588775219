/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/tcp.h"

#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

#include "common/testbed.h"

/* The offset of the port, in a native address and in a sockaddr. */
#define PORT_AT 2

struct sockaddr_in endpoint_address(int host, int other)
{
	struct sockaddr_in addr = { .sin_family = AF_INET };

	addr.sin_addr.s_addr = htonl(ntohl(inet_addr(NET4 "1")) + (uint32_t)host);
	memcpy(&addr.sin_port, board->names[other] + PORT_AT, sizeof(addr.sin_port));
	return addr;
}

int tcp_connect_to(int host, int other)
{
	const struct sockaddr_in addr = endpoint_address(host, other);
	const int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	OK(connect(fd, (const struct sockaddr *)&addr, sizeof(addr)));
	return fd;
}

int tcp_listen_at(int host, struct sockaddr_in addr)
{
	const int fd = testbed_socket(host, AF_INET, SOCK_STREAM, 0), on = 1;

	OK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	OK(bind(fd, (const struct sockaddr *)&addr, sizeof(addr)));
	OK(listen(fd, SOMAXCONN));
	return fd;
}

void tcp_reset(int fd)
{
	static const struct linger at_once = { .l_onoff = 1 };

	OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once)));
	OK(close(fd));
}
