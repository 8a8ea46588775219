/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/udp/connected_socket.h"

#include <errno.h>

#include "base/os/fd.h"
#include "base/os/socket.h"

#define CONNECT_STREAK 64
#define REPLY_TIMEOUT (100 * WEFT_MS)
#define RECONNECT_GAP (20 * WEFT_MS)
/* A socket that was empty IDLE_POLLS times in a row is read on one poll in IDLE_POLL_INTERVAL. */
#define IDLE_POLLS 256
#define IDLE_POLL_INTERVAL 16

int weft_udp_sockets_init(struct weft_udp_sockets *sockets, int fd, uint8_t family, uint8_t tos,
			  const uint64_t *now)
{
	*sockets = (struct weft_udp_sockets){ .connected.fd = -1, .tos = tos, .now = now };
	if (!weft_socket_set_tos(fd, family, tos))
		return -errno;
	return weft_udp_socket_init(&sockets->unconnected, fd, family);
}

void weft_udp_sockets_fini(struct weft_udp_sockets *sockets)
{
	weft_fd_close(&sockets->connected.fd);
	weft_udp_socket_fini(&sockets->unconnected);
}

WEFT_INLINE bool is_connected_to(const struct weft_udp_sockets *sockets,
				 const union weft_sockaddr *to)
{
	return sockets->connected.fd >= 0 && !sockets->connected_failed &&
	       weft_sockaddr_same(to, &sockets->peer);
}

/*
 * Returns whether to send to @to on the connected socket. That socket keeps the source address that
 * it had at connect(). If the address is removed, an IPv4 send fails, but with IPv6 the only sign
 * is that no replies arrive; hence REPLY_TIMEOUT.
 */
WEFT_INLINE bool use_connected(struct weft_udp_sockets *sockets, const union weft_sockaddr *to)
{
	if (!is_connected_to(sockets, to))
		return false;
	if (!sockets->unanswered_since)
		sockets->unanswered_since = *sockets->now;
	sockets->connected_failed = *sockets->now - sockets->unanswered_since > REPLY_TIMEOUT;
	sockets->dest_streak = 0;
	return !sockets->connected_failed;
}

int weft_udp_sockets_send(struct weft_udp_sockets *sockets, const union weft_sockaddr *to,
			  const uint8_t *bytes, size_t len, size_t stride)
{
	if (use_connected(sockets, to)) {
		const int ret = weft_udp_send(&sockets->connected, NULL, bytes, len, stride);

		sockets->connected_failed = ret == -EHOSTUNREACH;
		if (weft_likely(!sockets->connected_failed))
			return ret;
	}
	if (!weft_sockaddr_same(to, &sockets->last_dest)) {
		sockets->last_dest = *to;
		sockets->dest_streak = 0;
	}
	sockets->dest_streak++;
	return weft_udp_send(&sockets->unconnected, to, bytes, len, stride);
}

static bool receive_one(struct weft_udp_sockets *sockets, struct weft_udp_socket *udp,
			struct weft_rx_batch *batch)
{
	const bool found = weft_udp_receive(udp, batch);

	udp->empty_polls = found ? 0 : udp->empty_polls + (udp->empty_polls < IDLE_POLLS);
	if (found && udp == &sockets->connected && !batch->error)
		sockets->unanswered_since = 0;
	return found;
}

static bool needs_reconnect(const struct weft_udp_sockets *sockets)
{
	return sockets->dest_streak >= CONNECT_STREAK || sockets->connected_failed;
}

bool weft_udp_sockets_receive(struct weft_udp_sockets *sockets, struct weft_rx_batch *batch,
			      bool poll_both)
{
	struct weft_udp_socket *first = &sockets->connected, *second = &sockets->unconnected;
	const bool swapped = second->empty_polls < first->empty_polls;

	sockets->drained = false;
	if (first->fd < 0) {
		sockets->drained = !receive_one(sockets, second, batch);
		return !sockets->drained;
	}
	/*
	 * Read the busier socket first, but swap the order on every second poll if both are busy,
	 * and on one poll in IDLE_POLL_INTERVAL otherwise, so that neither starves.
	 */
	sockets->poll_count++;
	if (swapped !=
	    (sockets->poll_count %
		     (first->empty_polls || second->empty_polls ? IDLE_POLL_INTERVAL : 2) ==
	     0)) {
		first = second;
		second = &sockets->connected;
	}
	if (receive_one(sockets, first, batch))
		return true;
	if (!poll_both && !needs_reconnect(sockets) && !second->errqueue_pending &&
	    second->empty_polls == IDLE_POLLS && sockets->poll_count % IDLE_POLL_INTERVAL)
		return false;
	sockets->drained = !receive_one(sockets, second, batch);
	return !sockets->drained;
}

void weft_udp_sockets_reconnect(struct weft_udp_sockets *sockets)
{
	if (weft_likely(!needs_reconnect(sockets)) || *sockets->now < sockets->reconnect_after ||
	    !sockets->drained)
		return;
	weft_fd_close(&sockets->connected.fd);
	sockets->peer = sockets->last_dest;
	if (!sockets->connected_failed)
		weft_udp_socket_open_connected(&sockets->connected, &sockets->unconnected,
					       &sockets->peer);
	if (sockets->connected.fd >= 0 &&
	    !weft_socket_set_tos(sockets->connected.fd,
				 sockets->peer.any.sa_family == AF_INET ? 4 : 6, sockets->tos))
		weft_fd_close(&sockets->connected.fd);
	sockets->dest_streak = 0;
	sockets->unanswered_since = 0;
	sockets->connected_failed = false;
	sockets->reconnect_after = *sockets->now + RECONNECT_GAP;
}
