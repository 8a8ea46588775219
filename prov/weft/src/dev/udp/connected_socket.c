/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/udp/connected_socket.h"

#include <errno.h>

#include "base/os/fd.h"
#include "base/os/socket.h"

#define STREAK 64
#define SILENCE (100 * WEFT_MS)
#define SETTLE (20 * WEFT_MS)
/* A lane that has been empty this many times is looked at once in SELDOM. */
#define QUIET_LOOKS 256
#define SELDOM 16

int weft_lanes_init(struct weft_lanes *lanes, int fd, uint8_t family, uint8_t tos,
		    const uint64_t *now)
{
	*lanes = (struct weft_lanes){ .express.fd = -1, .tos = tos, .now = now };
	if (!weft_socket_set_tos(fd, family, tos))
		return -errno;
	return weft_udp_socket_init(&lanes->common, fd, family);
}

void weft_lanes_fini(struct weft_lanes *lanes)
{
	weft_fd_close(&lanes->express.fd);
	weft_udp_socket_fini(&lanes->common);
}

WEFT_INLINE bool is_express(const struct weft_lanes *lanes, const union weft_sockaddr *to)
{
	return lanes->express.fd >= 0 && !lanes->failed && weft_sockaddr_same(to, &lanes->peer);
}

/*
 * It keeps the source address that it had when it was connected. If that is gone, IPv4 refuses to
 * send, but with IPv6 the only sign is that nothing comes back.
 */
WEFT_INLINE bool goes_express(struct weft_lanes *lanes, const union weft_sockaddr *to)
{
	if (!is_express(lanes, to))
		return false;
	if (!lanes->unanswered)
		lanes->unanswered = *lanes->now;
	lanes->failed = *lanes->now - lanes->unanswered > SILENCE;
	lanes->streak = 0;
	return !lanes->failed;
}

int weft_lanes_send(struct weft_lanes *lanes, const union weft_sockaddr *to, const uint8_t *bytes,
		    size_t len, size_t stride)
{
	if (goes_express(lanes, to)) {
		const int ret = weft_udp_send(&lanes->express, NULL, bytes, len, stride);

		lanes->failed = ret == -EHOSTUNREACH;
		if (weft_likely(!lanes->failed))
			return ret;
	}
	if (!weft_sockaddr_same(to, &lanes->last)) {
		lanes->last = *to;
		lanes->streak = 0;
	}
	lanes->streak++;
	return weft_udp_send(&lanes->common, to, bytes, len, stride);
}

static bool take(struct weft_lanes *lanes, struct weft_udp_socket *udp,
		 struct weft_delivery *delivery)
{
	const bool found = weft_udp_receive(udp, delivery);

	udp->empty = found ? 0 : udp->empty + (udp->empty < QUIET_LOOKS);
	if (found && udp == &lanes->express && !delivery->error)
		lanes->unanswered = 0;
	return found;
}

static bool wants_review(const struct weft_lanes *lanes)
{
	return lanes->streak >= STREAK || lanes->failed;
}

bool weft_lanes_receive(struct weft_lanes *lanes, struct weft_delivery *delivery, bool thorough)
{
	struct weft_udp_socket *first = &lanes->express, *second = &lanes->common;
	const bool swapped = second->empty < first->empty;

	lanes->dry = false;
	if (first->fd < 0) {
		lanes->dry = !take(lanes, second, delivery);
		return !lanes->dry;
	}
	/* Two that are never empty take turns, and one that has long been is still looked at. */
	lanes->looks++;
	if (swapped != (lanes->looks % (first->empty || second->empty ? SELDOM : 2) == 0)) {
		first = second;
		second = &lanes->express;
	}
	if (take(lanes, first, delivery))
		return true;
	if (!thorough && !wants_review(lanes) && !second->errors && second->empty == QUIET_LOOKS &&
	    lanes->looks % SELDOM)
		return false;
	lanes->dry = !take(lanes, second, delivery);
	return !lanes->dry;
}

void weft_lanes_review(struct weft_lanes *lanes)
{
	if (weft_likely(!wants_review(lanes)) || *lanes->now < lanes->settled || !lanes->dry)
		return;
	weft_fd_close(&lanes->express.fd);
	lanes->peer = lanes->last;
	if (!lanes->failed)
		weft_udp_socket_twin(&lanes->express, &lanes->common, &lanes->peer);
	if (lanes->express.fd >= 0 &&
	    !weft_socket_set_tos(lanes->express.fd, lanes->peer.any.sa_family == AF_INET ? 4 : 6,
				 lanes->tos))
		weft_fd_close(&lanes->express.fd);
	lanes->streak = 0;
	lanes->unanswered = 0;
	lanes->failed = false;
	lanes->settled = *lanes->now + SETTLE;
}
