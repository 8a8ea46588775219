/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/udp/lanes.h"

#include <errno.h>

#include "base/fd.h"

#define STREAK 64
#define SETTLE (20 * WEFT_MS)
/* A lane that has been empty this many times is looked at once in SELDOM. */
#define QUIET_LOOKS 256
#define SELDOM 16

int weft_lanes_init(struct weft_lanes *lanes, int fd, uint8_t family)
{
	*lanes = (struct weft_lanes){ .express.fd = -1 };
	weft_splicer_init(&lanes->splicer);
	return weft_udp_socket_init(&lanes->common, fd, family);
}

void weft_lanes_fini(struct weft_lanes *lanes)
{
	weft_fd_close(&lanes->express.fd);
	weft_splicer_fini(&lanes->splicer);
	weft_udp_socket_fini(&lanes->common);
}

WEFT_INLINE bool is_express(const struct weft_lanes *lanes, const union weft_sockaddr *to)
{
	return lanes->express.fd >= 0 && !lanes->failed && weft_sockaddr_same(to, &lanes->peer);
}

int weft_lanes_send(struct weft_lanes *lanes, const union weft_sockaddr *to, const uint8_t *bytes,
		    size_t len, size_t stride)
{
	if (is_express(lanes, to)) {
		const int ret = weft_udp_send(&lanes->express, NULL, bytes, len, stride);

		lanes->streak = 0;
		/* It keeps the source address that it had when it was connected, which may be gone.
		 */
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

bool weft_lanes_can_lend(const struct weft_lanes *lanes, const union weft_sockaddr *to)
{
	return is_express(lanes, to) && lanes->express.gso && lanes->splicer.usable;
}

/* Whatever stops a splice is met again, and dealt with, by the ordinary send. */
int weft_lanes_lend(struct weft_lanes *lanes, const union weft_sockaddr *to, const uint8_t *bytes,
		    size_t len, size_t stride)
{
	if (weft_lanes_can_lend(lanes, to) && weft_udp_set_segment(&lanes->express, stride)) {
		const int ret = weft_splice(&lanes->splicer, lanes->express.fd, bytes, len);

		lanes->streak = 0;
		if (weft_likely(!ret))
			return (int)((len + stride - 1) / stride);
		lanes->express.errors = true;
		lanes->failed = ret == -EPROTO;
	}
	return weft_lanes_send(lanes, to, bytes, len, stride);
}

static bool take(struct weft_udp_socket *udp, struct weft_delivery *delivery)
{
	const bool found = weft_udp_receive(udp, delivery);

	udp->empty = found ? 0 : udp->empty + (udp->empty < QUIET_LOOKS);
	return found;
}

bool weft_lanes_receive(struct weft_lanes *lanes, struct weft_delivery *delivery, bool thorough)
{
	struct weft_udp_socket *busier = &lanes->express, *other = &lanes->common;

	if (busier->fd < 0)
		return take(other, delivery);
	if (other->empty < busier->empty) {
		other = busier;
		busier = &lanes->common;
	}
	/* Going first now and then, it cannot be starved by a lane that is never empty. */
	if (++lanes->looks % SELDOM == 0)
		return take(other, delivery) || take(busier, delivery);
	return take(busier, delivery) ||
	       ((thorough || other->empty < QUIET_LOOKS || other->errors) && take(other, delivery));
}

void weft_lanes_review(struct weft_lanes *lanes, uint64_t now)
{
	if (weft_likely(lanes->streak < STREAK && !lanes->failed) || now < lanes->settled ||
	    (lanes->express.fd >= 0 && !lanes->express.empty))
		return;
	weft_fd_close(&lanes->express.fd);
	lanes->peer = lanes->last;
	if (!lanes->failed)
		weft_udp_socket_twin(&lanes->express, &lanes->common, &lanes->peer);
	lanes->streak = 0;
	lanes->failed = false;
	lanes->settled = now + SETTLE;
}
