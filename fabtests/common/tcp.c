/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/tcp.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/testbed.h"

/* The offset of the port, in a native address and in a sockaddr. */
#define PORT_AT 2
#define FDS_SEARCHED 256

struct sockaddr_in endpoint_address(int host, int other)
{
	uint16_t port;

	memcpy(&port, board->names[other] + PORT_AT, sizeof(port));
	return testbed_address(host, ntohs(port));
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

void tcp_close_silently(int fd)
{
	const int on = 1;

	OK(setsockopt(fd, IPPROTO_TCP, TCP_REPAIR, &on, sizeof(on)));
	OK(close(fd));
}

void tcp_set_nodelay(int fd)
{
	const int on = 1;

	OK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)));
}

/* The thread sanitizer would take connect() for the creation of a descriptor that weft is using. */
int tcp_break_connections(void)
{
	static const struct sockaddr none = { .sa_family = AF_UNSPEC };
	int broken = 0;

	for (int fd = 0; fd < FDS_SEARCHED; fd++) {
		struct tcp_info info;
		socklen_t len = sizeof(info);

		if (!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &len) &&
		    info.tcpi_state == TCP_ESTABLISHED)
			broken += !syscall(SYS_connect, fd, &none, sizeof(none));
	}
	return broken;
}
