/* SPDX-License-Identifier: BSD-2-Clause */
/* Claiming a slot of the shared UMEM, and opening and closing its AF_XDP sockets. */
#include "dev/xdp/xsk_set.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/os/fd.h"
#include "dev/xdp/fd_msg.h"

static uint8_t *area_of(const struct weft_shared_umem *shared, uint32_t queue)
{
	return shared->memory + queue * weft_umem_area_size(&shared->layout);
}

static uint32_t first_key(const struct weft_umem_layout *layout, uint32_t slot)
{
	return WEFT_XDP_KEY_SOCKETS + slot * layout->queues;
}

/*
 * Takes the cross-process lock on the socket store. The store's SO_PEEK_OFF offset is shared, and
 * its messages must be appended in slot order.
 */
static int lock_store(const struct weft_xsk_set *set, int sockets)
{
	const uint64_t deadline = weft_now() + WEFT_SHARED_JOIN_TIMEOUT;
	int ret;

	while ((ret = weft_xskmap_insert(sockets, WEFT_XDP_KEY_LOCK, set->sentinel, false)) ==
	       -EEXIST) {
		if (weft_now() >= deadline)
			return -ETIMEDOUT;
		weft_sleep_ns(WEFT_MS);
	}
	return ret;
}

static int claim_slot(struct weft_xsk_set *set, int sockets)
{
	for (set->slot = 0; set->slot < set->layout->slots; set->slot++) {
		const int ret = weft_xskmap_insert(sockets, WEFT_XDP_KEY_SLOTS + set->slot,
						   set->sentinel, false);

		if (ret != -EEXIST)
			return ret;
	}
	return -EDQUOT;
}

/* Gets copies of the sockets of @slot from the store. Returns -EAGAIN if they do not exist yet. */
static int load_sockets(const struct weft_shared_umem *shared, uint32_t slot, int *fds)
{
	const int store = shared->fds[WEFT_SHARED_STORE_OUT];
	uint8_t byte;

	if (setsockopt(store, SOL_SOCKET, SO_PEEK_OFF, &slot, sizeof(slot)))
		return -errno;
	return weft_fd_msg_receive(
		store, (struct weft_fd_msg){ &byte, 1, fds, shared->layout.queues }, MSG_PEEK);
}

static int create_sockets(struct weft_shared_umem *shared, uint32_t slot, int *fds)
{
	struct weft_umem_layout *layout = &shared->layout;
	uint8_t byte = 0;
	int ret = shared->creator ? 0 : load_sockets(shared, 0, fds);

	for (uint32_t i = 0; !ret && i < layout->queues; i++) {
		int first = fds[i];

		fds[i] = shared->creator ?
				 weft_xsk_socket_with_umem(layout, i, area_of(shared, i)) :
				 weft_xsk_socket_sharing_umem(layout, slot, i, first);
		weft_fd_close(&first);
		ret = fds[i] < 0 ? fds[i] :
				   weft_xskmap_insert(shared->fds[WEFT_SHARED_XSKMAP],
						      first_key(layout, slot) + i, fds[i], true);
	}
	return ret ? ret :
		     weft_fd_msg_send(shared->fds[WEFT_SHARED_STORE_IN],
				      (struct weft_fd_msg){ &byte, 1, fds, layout->queues },
				      weft_now() + WEFT_SHARED_JOIN_TIMEOUT);
}

/*
 * Puts a new slot's RX frames on the fill ring. They are added only when the slot is first used,
 * because fewer frames in circulation make better use of the CPU caches.
 */
static void add_rx_frames(const struct weft_xsk_set *set, struct weft_xsk *xsk)
{
	const uint32_t ring = set->layout->rx_ring_size, end = (set->slot + 2) * ring;

	for (uint32_t frame = end - ring; frame < end; frame++)
		weft_xsk_fill(xsk, (uint64_t)frame * xsk->frame_size);
}

static void drain(struct weft_xsk *xsk)
{
	for (uint32_t i = 0; i < xsk->rx.size && weft_xsk_rx_ready(xsk); i++)
		weft_xsk_rx_release(xsk, weft_xsk_rx_peek(xsk).addr);
	weft_xsk_wake_rx(xsk);
}

/*
 * Claims the lowest free slot, but only once the previous slot's sockets are in the store. A
 * process that dies while creating sockets releases the lock a moment before its slot. If that slot
 * were skipped, the next slot's sockets would take its position in the store.
 */
static int claim_in_order(struct weft_xsk_set *set, const struct weft_shared_umem *shared)
{
	const int sockets = shared->fds[WEFT_SHARED_XSKMAP];
	const uint64_t deadline = weft_now() + WEFT_SHARED_JOIN_TIMEOUT;
	int fds[WEFT_XDP_QUEUES_MAX];

	for (; weft_now() < deadline; weft_sleep_ns(WEFT_MS)) {
		int ret = claim_slot(set, sockets);

		if (ret || !set->slot)
			return ret;
		memset(fds, -1, sizeof(fds));
		ret = load_sockets(shared, set->slot - 1, fds);
		weft_fds_close(fds, shared->layout.queues);
		if (ret != -EAGAIN)
			return ret;
		weft_xskmap_delete(sockets, WEFT_XDP_KEY_SLOTS + set->slot);
	}
	return -ETIMEDOUT;
}

static int open_sockets(struct weft_xsk_set *set, struct weft_shared_umem *shared)
{
	int fds[WEFT_XDP_QUEUES_MAX], ret;
	bool fresh;

	memset(fds, -1, sizeof(fds));
	ret = load_sockets(shared, set->slot, fds);
	fresh = ret == -EAGAIN;
	if (fresh)
		ret = create_sockets(shared, set->slot, fds);
	for (uint32_t i = 0; !ret && i < shared->layout.queues; i++) {
		ret = weft_xsk_open(&set->xsks[set->xsk_count++], fds[i], &shared->layout,
				    set->slot, i, area_of(shared, i));
		fds[i] = -1;
		if (!ret && fresh && set->slot)
			add_rx_frames(set, &set->xsks[i]);
		if (!ret)
			drain(&set->xsks[i]);
	}
	weft_fds_close(fds, shared->layout.queues);
	return ret;
}

int weft_xsk_set_open(struct weft_xsk_set *set, struct weft_shared_umem *shared,
		      const struct weft_addr *addr)
{
	const int sockets = shared->fds[WEFT_SHARED_XSKMAP];
	int ret;

	set->layout = &shared->layout;
	set->addr = *addr;
	set->sentinel = weft_xsk_socket_unbound();
	set->xsks = calloc(shared->layout.queues, sizeof(*set->xsks));
	if (set->sentinel < 0 || !set->xsks)
		return set->sentinel < 0 ? set->sentinel : -ENOMEM;
	ret = lock_store(set, sockets);
	if (!ret)
		ret = claim_in_order(set, shared);
	if (!ret)
		ret = open_sockets(set, shared);
	/* After a failure, closing the sentinel releases both the lock and the slot. */
	if (ret)
		return ret;
	weft_xskmap_delete(sockets, WEFT_XDP_KEY_LOCK);
	set->tx_xsk = &set->xsks[set->slot % shared->layout.tx_queues];
	return weft_xdp_steer(shared->fds[WEFT_SHARED_PORTS_MAP], sockets, addr,
			      first_key(&shared->layout, set->slot), set->sentinel);
}

void weft_xsk_set_close(struct weft_xsk_set *set)
{
	while (set->xsk_count)
		weft_xsk_close(&set->xsks[--set->xsk_count]);
	free(set->xsks);
	weft_fd_close_unlocked(&set->sentinel);
}
