/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which channels a poller polls, and how it prepares to block.
 *
 * A channel in the active set is polled directly, so its peer need not notify us. The peer of any
 * other channel sets a doorbell bit. The active set is small, which bounds the cost of an idle
 * poll.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "dev/transport.h"

enum active_state {
	INACTIVE,
	ACTIVE,
	/*
	 * The peer has been told to use the doorbell, but the channel is still polled, for a packet
	 * that the peer sent before it saw the flag.
	 */
	DEACTIVATING,
};

#define POLLED(node) weft_container(node, struct weft_polled, entry)

#define SWEEP_POLLS 4096
/* Sweeps without a packet for which a channel stays active, unless another needs its slot. */
#define IDLE_SWEEPS 64
/* Doorbell notifications, with no sleep in between, after which a channel joins the active set. */
#define ACTIVATE_STREAK 3
/*
 * Polling the network device is a system call, which costs about as much as this many idle polls.
 */
#define NET_POLL_COST 64
#define WAKEUP_BATCH 32

int weft_poller_find_slot(struct weft_poller *poller)
{
	const uint32_t size = poller->rings_size;
	const size_t larger = weft_max(2 * (size_t)size, 16);
	struct weft_chan **chans;

	for (; poller->first_free_slot < size; poller->first_free_slot++) {
		if (!poller->rings[poller->first_free_slot])
			return (int)poller->first_free_slot;
	}
	if (size == WEFT_POLLER_RINGS_MAX) {
		weft_warn(
			EP_CTRL,
			"endpoints that share a queue can have at most %u peers on their own host\n",
			size);
		return -FI_ENOSPC;
	}
	chans = realloc(poller->rings, larger * sizeof(struct weft_chan *));
	if (!chans)
		return -FI_ENOMEM;
	memset(chans + size, 0, (larger - size) * sizeof(struct weft_chan *));
	poller->rings = chans;
	poller->rings_size = (uint32_t)larger;
	return (int)size;
}

void weft_poller_add_chan(struct weft_poller *poller, struct weft_chan *chan)
{
	if (weft_chan_has_rings(chan))
		poller->rings[chan->slot] = chan;
	weft_list_init(&chan->ready_entry);
}

static void publish_state(struct weft_chan *chan)
{
	_Atomic uint32_t *flag = &chan->rx.ring->inactive;
	const uint32_t inactive = chan->active_state != ACTIVE;

	if (atomic_load_explicit(flag, memory_order_relaxed) != inactive)
		atomic_store_explicit(flag, inactive, memory_order_relaxed);
}

static void set_state(struct weft_chan *chan, enum active_state active_state)
{
	chan->active_state = active_state;
	chan->streak = 0;
	chan->idle_sweeps = 0;
	publish_state(chan);
}

static void deactivate(struct weft_poller *poller, uint32_t index)
{
	set_state(poller->active[index], INACTIVE);
	poller->active[index] = poller->active[--poller->active_count];
}

void weft_poller_remove_chan(struct weft_poller *poller, struct weft_chan *chan)
{
	for (uint32_t i = 0; i < poller->active_count; i++) {
		if (poller->active[i] == chan)
			deactivate(poller, i);
	}
	weft_list_detach(&chan->ready_entry);
	if (!weft_chan_has_rings(chan))
		return;
	poller->rings[chan->slot] = NULL;
	poller->first_free_slot = (uint32_t)weft_min(poller->first_free_slot, chan->slot);
}

void weft_poller_mark_ready(struct weft_poller *poller, struct weft_chan *chan)
{
	if (chan->conn->state == WEFT_CONN_UP && weft_list_empty(&chan->ready_entry))
		weft_list_append(&poller->ready, &chan->ready_entry);
}

static unsigned int take_lowest(uint64_t *bits)
{
	const unsigned int bit = (unsigned int)__builtin_ctzll(*bits);

	*bits &= *bits - 1;
	return bit;
}

static void drain_doorbell(struct weft_poller *poller)
{
	/*
	 * Pairs with weft_doorbell_ring(): a bit that we miss here is followed by a new summary
	 * bit.
	 */
	uint64_t summary = atomic_exchange(&poller->doorbell->summary, 0);

	while (summary) {
		const unsigned int word = take_lowest(&summary);
		uint64_t bits = atomic_exchange(&poller->doorbell->words[word], 0);

		while (bits) {
			for (size_t slot = word * 64 + take_lowest(&bits);
			     slot < poller->rings_size; slot += WEFT_DOORBELL_BITS) {
				if (poller->rings[slot])
					weft_poller_mark_ready(poller, poller->rings[slot]);
			}
		}
	}
}

void weft_poller_chan_polled(struct weft_poller *poller, struct weft_chan *chan)
{
	if (chan->streak_arm_count != poller->arm_count) {
		chan->streak_arm_count = poller->arm_count;
		chan->streak = 0;
	}
	if (weft_chan_has_rings(chan) && chan->active_state == INACTIVE &&
	    ++chan->streak >= ACTIVATE_STREAK) {
		chan->streak = 0;
		if (poller->active_count < WEFT_ACTIVE_SET_MAX) {
			poller->active[poller->active_count++] = chan;
			set_state(chan, ACTIVE);
		} else {
			poller->active_set_full = true;
		}
	}
	if (chan->active_state != INACTIVE || !weft_chan_pending(chan))
		weft_list_detach(&chan->ready_entry);
}

static void audit(struct weft_poller *poller, struct weft_chan *chan)
{
	if (!chan || chan->conn->state != WEFT_CONN_UP)
		return;
	if (!weft_ring_intact(&chan->rx))
		weft_chan_set_error(chan, -EPROTO);
	chan->device->audit(chan);
	publish_state(chan);
	if (chan->active_state == INACTIVE && weft_chan_pending(chan))
		weft_poller_mark_ready(poller, chan);
}

void weft_poller_audit(struct weft_poller *poller)
{
	for (uint32_t slot = 0; slot < poller->rings_size; slot++)
		audit(poller, poller->rings[slot]);
	weft_poller_request_progress(poller);
}

static void audit_next(struct weft_poller *poller)
{
	for (uint32_t i = 0; i < poller->rings_size; i++) {
		struct weft_chan *chan = poller->rings[poller->next_audit++ % poller->rings_size];

		if (chan) {
			audit(poller, chan);
			return;
		}
	}
}

/*
 * Removes idle channels from the active set, in two steps, and audits one channel. A whole sweep
 * passes between the steps, far longer than a store can stay invisible, so no barrier is needed.
 */
static void sweep(struct weft_poller *poller)
{
	for (uint32_t i = poller->active_count; i--;) {
		struct weft_chan *chan = poller->active[i];

		if (chan->swept_tail != chan->rx.tail) {
			chan->swept_tail = chan->rx.tail;
			set_state(chan, ACTIVE);
		} else if (chan->active_state == DEACTIVATING) {
			deactivate(poller, i);
			weft_poller_mark_ready(poller, chan);
		} else if (poller->active_set_full || ++chan->idle_sweeps >= IDLE_SWEEPS) {
			set_state(chan, DEACTIVATING);
		}
	}
	poller->active_set_full = false;
	audit_next(poller);
}

static void run_periodic(struct weft_poller *poller)
{
	uint32_t interval = SWEEP_POLLS;

	poller->polls_since_sweep += poller->progress_interval;
	if (poller->polls_since_sweep >= SWEEP_POLLS) {
		poller->polls_since_sweep = 0;
		sweep(poller);
	}
	poller->progress_interval = poller->polls_until_progress = SWEEP_POLLS;
	poller->net_poll_cost = 0;
	weft_list_each(node, &poller->polled) {
		const uint32_t polls = POLLED(node)->ops->poll(POLLED(node));

		interval = (uint32_t)weft_min(interval, polls);
		poller->net_poll_cost += NET_POLL_COST / polls;
	}
	/*
	 * The device's poll may have called weft_poller_request_progress(); keep that request.
	 */
	poller->progress_interval = poller->polls_until_progress =
		(uint32_t)weft_min(interval, poller->polls_until_progress);
}

void weft_poller_progress(struct weft_poller *poller)
{
	if (!poller->polls_until_progress)
		run_periodic(poller);
	if (weft_doorbell_pending(poller->doorbell))
		drain_doorbell(poller);
	if (weft_unlikely(!weft_list_empty(&poller->failed)))
		weft_poller_report_failed(poller);
}

void weft_poller_progress_within(struct weft_poller *poller, uint32_t polls)
{
	poller->net_poll_cost = (uint32_t)weft_max(poller->net_poll_cost, NET_POLL_COST / polls);
	if (poller->polls_until_progress > polls) {
		poller->progress_interval -= poller->polls_until_progress - polls;
		poller->polls_until_progress = polls;
	}
}

/* In data_fd, only such a socket has an odd data pointer. */
void weft_poller_expect_wakeups(const struct weft_poller *poller, struct weft_unix_peer *peer)
{
	weft_epoll_set(poller->data_fd, EPOLL_CTL_MOD, peer->socket, EPOLLIN, (char *)peer + 1);
}

static void clear_wakeups(struct weft_poller *poller)
{
	struct epoll_event events[WAKEUP_BATCH];
	const int count = epoll_wait(poller->data_fd, events, WAKEUP_BATCH, 0);

	for (int i = 0; i < count; i++) {
		const char *tag = events[i].data.ptr;
		char byte;

		if (events[i].data.ptr == &poller->wake_fd)
			weft_event_clear(poller->wake_fd);
		else if ((uintptr_t)tag & 1)
			recv(((const struct weft_unix_peer *)(tag - 1))->socket, &byte,
			     sizeof(byte), MSG_DONTWAIT);
	}
}

/*
 * Empties the active set before blocking. No later sweep will catch a packet that raced with the
 * flag, so a heavy barrier is needed.
 */
static void deactivate_all(struct weft_poller *poller)
{
	struct weft_chan *chans[WEFT_ACTIVE_SET_MAX];
	const uint32_t count = poller->active_count;

	for (uint32_t i = count; i--;) {
		chans[i] = poller->active[i];
		deactivate(poller, i);
	}
	/* Pairs with the light barrier in weft_chan_needs_notify(). */
	weft_barrier_heavy(WEFT_BARRIER_PROCESSES);
	for (uint32_t i = 0; i < count; i++) {
		if (weft_chan_pending(chans[i]))
			weft_poller_mark_ready(poller, chans[i]);
	}
}

/*
 * Wake-ups are cleared only here, so data_fd is unreadable only while the poller is armed and
 * idle.
 */
bool weft_poller_arm(struct weft_poller *poller, bool lazy)
{
	bool net_idle = true;

	poller->lazy = lazy;
	weft_list_each(node, &poller->polled)
		net_idle &= POLLED(node)->ops->arm(POLLED(node));

	clear_wakeups(poller);
	if (poller->active_count)
		deactivate_all(poller);
	poller->armed = true;
	poller->arm_count++;
	if (weft_doorbell_arm(poller->doorbell) && net_idle && weft_list_empty(&poller->ready) &&
	    weft_list_empty(&poller->failed))
		return true;
	weft_poller_wake(poller);
	return false;
}

void weft_poller_wake(struct weft_poller *poller)
{
	if (poller->armed)
		weft_event_set(poller->wake_fd);
	poller->armed = false;
}
