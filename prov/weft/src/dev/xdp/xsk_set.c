/* SPDX-License-Identifier: BSD-2-Clause */
/* Taking a seat, and leaving it. */
#include "dev/xdp/xsk_set.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "dev/xdp/fd_msg.h"

static uint8_t *area_of(const struct weft_site *site, uint32_t queue)
{
	return site->memory + queue * weft_plan_area(&site->plan);
}

static uint32_t first_key(const struct weft_plan *plan, uint32_t number)
{
	return WEFT_XDP_KEY_SOCKETS + number * plan->queues;
}

/* It is for the depot, whose offset for peeking is shared, and whose order is that of the seats. */
static int lock(const struct weft_seat *seat, int sockets)
{
	const uint64_t deadline = weft_now() + WEFT_SITE_PATIENCE;
	int ret;

	while ((ret = weft_xdp_hold(sockets, WEFT_XDP_KEY_LOCK, seat->pulse, false)) == -EEXIST) {
		if (weft_now() >= deadline)
			return -ETIMEDOUT;
		weft_nap(WEFT_MS);
	}
	return ret;
}

static int claim(struct weft_seat *seat, int sockets)
{
	for (seat->number = 0; seat->number < seat->plan->seats; seat->number++) {
		const int ret = weft_xdp_hold(sockets, WEFT_XDP_KEY_SEATS + seat->number,
					      seat->pulse, false);

		if (ret != -EEXIST)
			return ret;
	}
	return -EDQUOT;
}

/* -EAGAIN if that seat has not been built. */
static int fetch(const struct weft_site *site, uint32_t number, int *fds)
{
	const int depot = site->fds[WEFT_SITE_DEPOT_OUT];
	uint8_t byte;

	if (setsockopt(depot, SOL_SOCKET, SO_PEEK_OFF, &number, sizeof(number)))
		return -errno;
	return weft_parcel_receive(depot, (struct weft_parcel){ &byte, 1, fds, site->plan.queues },
				   MSG_PEEK);
}

static int build(struct weft_site *site, uint32_t number, int *fds)
{
	struct weft_plan *plan = &site->plan;
	uint8_t byte = 0;
	int ret = site->founder ? 0 : fetch(site, 0, fds);

	for (uint32_t i = 0; !ret && i < plan->queues; i++) {
		int first = fds[i];

		fds[i] = site->founder ? weft_xdp_socket_first(plan, i, area_of(site, i)) :
					 weft_xdp_socket_beside(plan, number, i, first);
		weft_fd_close(&first);
		ret = fds[i] < 0 ? fds[i] :
				   weft_xdp_hold(site->fds[WEFT_SITE_SOCKETS],
						 first_key(plan, number) + i, fds[i], true);
	}
	return ret ? ret :
		     weft_parcel_send(site->fds[WEFT_SITE_DEPOT_IN],
				      (struct weft_parcel){ &byte, 1, fds, plan->queues },
				      weft_now() + WEFT_SITE_PATIENCE);
}

/* Frames come into use only with their seat, since fewer are kinder to the caches. */
static void bring_frames(const struct weft_seat *seat, struct weft_xdp_queue *queue)
{
	const uint32_t ring = seat->plan->ring, end = (seat->number + 2) * ring;

	for (uint32_t frame = end - ring; frame < end; frame++)
		weft_xdp_fill(queue, (uint64_t)frame * queue->frame);
}

static void drain(struct weft_xdp_queue *queue)
{
	for (uint32_t i = 0; i < queue->rx.size && weft_xdp_waiting(queue); i++)
		weft_xdp_consume(queue, weft_xdp_peek(queue).addr);
	weft_xdp_prod(queue);
}

/*
 * A builder that dies gives up the lock a moment before its seat. If that one is passed over, the
 * next would go to its place in the depot.
 */
static int claim_in_order(struct weft_seat *seat, const struct weft_site *site)
{
	const int sockets = site->fds[WEFT_SITE_SOCKETS];
	const uint64_t deadline = weft_now() + WEFT_SITE_PATIENCE;
	int fds[WEFT_XDP_QUEUES_MAX];

	for (; weft_now() < deadline; weft_nap(WEFT_MS)) {
		int ret = claim(seat, sockets);

		if (ret || !seat->number)
			return ret;
		memset(fds, -1, sizeof(fds));
		ret = fetch(site, seat->number - 1, fds);
		weft_fds_close(fds, site->plan.queues);
		if (ret != -EAGAIN)
			return ret;
		weft_xdp_let_go(sockets, WEFT_XDP_KEY_SEATS + seat->number);
	}
	return -ETIMEDOUT;
}

static int furnish(struct weft_seat *seat, struct weft_site *site)
{
	int fds[WEFT_XDP_QUEUES_MAX], ret;
	bool fresh;

	memset(fds, -1, sizeof(fds));
	ret = fetch(site, seat->number, fds);
	fresh = ret == -EAGAIN;
	if (fresh)
		ret = build(site, seat->number, fds);
	for (uint32_t i = 0; !ret && i < site->plan.queues; i++) {
		ret = weft_xdp_queue_open(&seat->queues[seat->count++], fds[i], &site->plan,
					  seat->number, i, area_of(site, i));
		fds[i] = -1;
		if (!ret && fresh && seat->number)
			bring_frames(seat, &seat->queues[i]);
		if (!ret)
			drain(&seat->queues[i]);
	}
	weft_fds_close(fds, site->plan.queues);
	return ret;
}

int weft_seat_take(struct weft_seat *seat, struct weft_site *site, const struct weft_addr *addr)
{
	const int sockets = site->fds[WEFT_SITE_SOCKETS];
	int ret;

	seat->plan = &site->plan;
	seat->addr = *addr;
	seat->pulse = weft_xdp_socket_idle();
	seat->queues = calloc(site->plan.queues, sizeof(*seat->queues));
	if (seat->pulse < 0 || !seat->queues)
		return seat->pulse < 0 ? seat->pulse : -ENOMEM;
	ret = lock(seat, sockets);
	if (!ret)
		ret = claim_in_order(seat, site);
	if (!ret)
		ret = furnish(seat, site);
	/* After a failure the lock and the seat go with the pulse. */
	if (ret)
		return ret;
	weft_xdp_let_go(sockets, WEFT_XDP_KEY_LOCK);
	seat->sender = &seat->queues[seat->number % site->plan.tx_queues];
	return weft_xdp_steer(site->fds[WEFT_SITE_PORTS], sockets, addr,
			      first_key(&site->plan, seat->number), seat->pulse);
}

void weft_seat_leave(struct weft_seat *seat)
{
	while (seat->count)
		weft_xdp_queue_close(&seat->queues[--seat->count]);
	free(seat->queues);
	weft_fd_close_slowly(&seat->pulse);
}
