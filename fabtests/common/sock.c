/* SPDX-License-Identifier: BSD-2-Clause */
#include "common/sock.h"

#define ROUNDS 400
/*
 * Seconds after which a receive counts as late. weft checks an idle endpoint every 250 ms, so a
 * lost wake-up shows only as a delay of that length.
 */
#define LATE 0.2

int sock_fd(struct fid_ep *ep)
{
	int fd = -1;

	OK(fi_control(&ep->fid, FI_GETWAIT, &fd));
	return fd;
}

int sock_poll(struct fid_ep *ep, int events, int timeout_ms)
{
	struct pollfd entry = { .fd = sock_fd(ep), .events = (short)events };

	CHECK(poll(&entry, 1, timeout_ms) >= 0);
	return entry.revents;
}

ssize_t sock_send(struct fid_ep *ep, const void *buf, size_t len, fi_addr_t to)
{
	ssize_t ret;

	EQUAL(sock_poll(ep, POLLOUT, WAIT_LIMIT_MS), POLLOUT);
	ret = fi_send(ep, buf, len, NULL, to, NULL);
	CHECK(ret != -FI_EAGAIN);
	return ret;
}

ssize_t sock_recv(struct fid_ep *ep, void *buf, size_t len)
{
	ssize_t ret;

	EQUAL(sock_poll(ep, POLLIN, WAIT_LIMIT_MS), POLLIN);
	ret = fi_recv(ep, buf, len, NULL, ANY, NULL);
	CHECK(ret != -FI_EAGAIN);
	return ret;
}

ssize_t sock_recv_flags(struct fid_ep *ep, void *buf, size_t len, uint64_t flags)
{
	return fi_recvmsg(ep, &(struct fi_msg){ &(struct iovec){ buf, len }, NULL, 1, .addr = ANY },
			  flags);
}

void sock_ping_pong(struct fid_ep *ep)
{
	int late = 0;

	for (int round = 0; round < ROUNDS; round++) {
		const double start = seconds();
		int got = -1;

		if (round % 2 == rank) {
			EQUAL(sock_send(ep, &round, sizeof(round), !rank), sizeof(round));
			continue;
		}
		EQUAL(sock_recv(ep, &got, sizeof(got)), sizeof(got));
		EQUAL(got, round);
		late += seconds() - start > LATE;
		CHECK(late < ROUNDS / 20);
	}
}
