/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Sends its input to an echo server, and prints what comes back.
 *
 *   echo-client HOST PORT
 *
 * fi_shutdown() ends both directions at once, so the client counts bytes to know when it is done.
 */
#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "examples/net.h"

#define BUF_BYTES 65536

static ssize_t or_errno(ssize_t ret)
{
	return ret < 0 ? -errno : ret;
}

/* Takes the place of connect(). */
static void connect_to_server(const struct net *net, struct fid_ep *ep)
{
	struct fi_eq_err_entry error = { 0 };
	struct fi_eq_cm_entry entry;
	uint32_t event;
	ssize_t ret;

	MUST(fi_connect(ep, net->info->dest_addr, NULL, 0));
	ret = fi_eq_sread(net->eq, &event, &entry, sizeof(entry), -1, 0);
	if (ret == -FI_EAVAIL && fi_eq_readerr(net->eq, &error, 0) > 0)
		ret = -error.err;
	must(ret, "cannot connect");
}

/* Takes the place of recv(), and prints the data. Returns how many bytes have come back. */
static size_t print_echo(struct fid_ep *ep)
{
	static char buf[BUF_BYTES];
	const ssize_t len = fi_recv(ep, buf, sizeof(buf), NULL, 0, NULL);

	must(len ? len : -FI_ESHUTDOWN, "fi_recv");
	if (fwrite(buf, (size_t)len, 1, stdout) != 1 || fflush(stdout))
		must(-errno, "cannot write");
	return (size_t)len;
}

static void copy_through_server(struct fid_ep *ep, int fd)
{
	static char buf[BUF_BYTES];
	size_t start = 0, end = 0, unechoed = 0;
	bool more = true;

	while (more || unechoed) {
		struct pollfd fds[] = {
			{ .fd = more && start == end ? STDIN_FILENO : -1, .events = POLLIN },
			{ .fd = fd, .events = start == end ? POLLIN : POLLIN | POLLOUT },
		};

		must(or_errno(poll(fds, 2, -1)), "poll");
		if (fds[0].revents) {
			start = 0;
			end = must(or_errno(read(STDIN_FILENO, buf, sizeof(buf))), "cannot read");
			unechoed += end;
			more = end;
		}
		if (fds[1].revents & POLLOUT)
			start += must(fi_send(ep, buf + start, end - start, NULL, 0, NULL),
				      "fi_send");
		if (fds[1].revents & POLLIN)
			unechoed -= print_echo(ep);
	}
}

int main(int argc, char **argv)
{
	struct fid_ep *ep;
	struct net net;
	int fd;

	if (argc != 3) {
		fprintf(stderr, "usage: %s HOST PORT\n", argv[0]);
		return EXIT_FAILURE;
	}
	net = net_open(argv[1], argv[2], 0);
	MUST(net_socket(&net, net.info, &ep, &fd));
	connect_to_server(&net, ep);
	copy_through_server(ep, fd);
	MUST(fi_close(&ep->fid));
	net_close(&net);
	return EXIT_SUCCESS;
}
