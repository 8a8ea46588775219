/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * bin/bench-bare-tcp: the bandwidth of one TCP connection with no library, between host1 and host2
 * of scripts/testbed. The sender splices its pages into the socket, and the receiver reads into its
 * buffer, so each byte is copied once.
 *
 * This file is as much of a backend as measure_bandwidth() needs. Each call finishes its operation,
 * messages arrive in the order sent, and the kernel refers to a sent buffer until the peer has read
 * it.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "benchmarks/run.h"

#define PIPE_BYTES (1 << 20)

static struct sockaddr_in address = { .sin_family = AF_INET };
static int listener, connection, pipe_fds[2];

static int checked(int ret, const char *call)
{
	if (ret < 0)
		die("%s: %s", call, strerror(errno));
	return ret;
}

/* Returns how many bytes a non-blocking @call has moved. */
static size_t moved(ssize_t ret, const char *call)
{
	if (!ret)
		die("the connection has ended");
	return ret < 0 && errno == EAGAIN ? 0 : (size_t)checked((int)ret, call);
}

void backend_load(const struct backend_config *needs)
{
	inet_pton(AF_INET, needs->address, &address.sin_addr);
}

void backend_open(struct backend_name *name)
{
	socklen_t len = sizeof(address);

	listener = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
	checked(bind(listener, (struct sockaddr *)&address, len), "bind");
	checked(listen(listener, 1), "listen");
	checked(getsockname(listener, (struct sockaddr *)&address, &len), "getsockname");
	memcpy(name->bytes, &address, len);
	checked(pipe(pipe_fds), "pipe");
	checked(fcntl(pipe_fds[1], F_SETPIPE_SZ, PIPE_BYTES), "F_SETPIPE_SZ");
}

/* Both processes listen, but only the second connects. */
void backend_connect(const struct backend_name *names, int count)
{
	if (memcmp(names->bytes, &address, sizeof(address)) != 0) {
		connection = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");
		checked(connect(connection, (const struct sockaddr *)names->bytes, sizeof(address)),
			"connect");
	} else {
		connection = checked(accept(listener, NULL, NULL), "accept");
	}
	checked(setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)),
		"TCP_NODELAY");
	checked(fcntl(connection, F_SETFL, O_NONBLOCK), "F_SETFL");
}

void backend_close(void)
{
	close(pipe_fds[0]);
	close(pipe_fds[1]);
	close(connection);
	close(listener);
}

/* An empty message is one byte in the stream. */
void backend_send(int peer, const void *buf, size_t len, uint64_t tag)
{
	struct iovec rest = { (void *)buf, len ? len : 1 };

	while (rest.iov_len) {
		size_t piped = moved(vmsplice(pipe_fds[1], &rest, 1, 0), "vmsplice");

		rest.iov_base = (char *)rest.iov_base + piped;
		rest.iov_len -= piped;
		while (piped)
			piped -= moved(splice(pipe_fds[0], NULL, connection, NULL, piped, 0),
				       "splice");
	}
}

void backend_recv(void *buf, size_t len, uint64_t tag)
{
	const size_t bytes = len ? len : 1;

	for (size_t got = 0; got < bytes;)
		got += moved(recv(connection, (char *)buf + got, bytes - got, 0), "recv");
}

/* No operation outlasts its call, so there is never one to wait for or to progress. */
void backend_wait(void)
{
}

void backend_progress(void)
{
}

size_t backend_pending(void)
{
	return 0;
}

int main(int argc, char **argv)
{
	struct options options = {
		.size = 1 << 20, .window = 64, .milliseconds = 200, .hosts = { "host1", "host2" }
	};
	double figure;
	int option, rank;

	while ((option = getopt(argc, argv, "s:t:")) != -1 && option != '?') {
		if (option == 's')
			options.size = number(option, 1, 1 << 30);
		else
			options.milliseconds = number(option, 1, 3600000);
	}
	if (option != -1 || optind != argc) {
		fprintf(stderr, "usage, inside scripts/testbed: %s [-s BYTES] [-t MS]\n", argv[0]);
		return 2;
	}
	rank = team_start(&options, 2);
	team_load(&options, (struct backend_config){ 0 });
	figure = measure_bandwidth(&options, rank);
	team_finish();
	printf("%.4g GB/s 0 0\n", figure);
	return EXIT_SUCCESS;
}
