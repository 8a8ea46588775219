/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which channels a transport polls, and how the transport prepares to block.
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

int weft_transport_find_doorbell_bit(struct weft_transport *transport)
{
	const uint32_t size = transport->chans_size;
	const size_t larger = weft_max(2 * (size_t)size, 16);
	struct weft_chan **chans;

	for (uint32_t bit = 0; bit < size; bit++) {
		if (!transport->chans[bit])
			return (int)bit;
	}
	if (size == WEFT_TRANSPORT_CHANS_MAX) {
		weft_warn(EP_CTRL, "an endpoint can have at most %u peers on its own host\n", size);
		return -FI_ENOSPC;
	}
	chans = realloc(transport->chans, larger * sizeof(struct weft_chan *));
	if (!chans)
		return -FI_ENOMEM;
	memset(chans + size, 0, (larger - size) * sizeof(struct weft_chan *));
	transport->chans = chans;
	transport->chans_size = (uint32_t)larger;
	return (int)size;
}

void weft_transport_add_chan(struct weft_transport *transport, struct weft_chan *chan)
{
	if (weft_chan_has_rings(chan))
		transport->chans[chan->doorbell_bit] = chan;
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

static void deactivate(struct weft_transport *transport, uint32_t index)
{
	set_state(transport->active[index], INACTIVE);
	transport->active[index] = transport->active[--transport->active_count];
}

void weft_transport_remove_chan(struct weft_transport *transport, struct weft_chan *chan)
{
	for (uint32_t i = 0; i < transport->active_count; i++) {
		if (transport->active[i] == chan)
			deactivate(transport, i);
	}
	weft_list_detach(&chan->ready_entry);
	if (weft_chan_has_rings(chan))
		transport->chans[chan->doorbell_bit] = NULL;
}

void weft_transport_mark_ready(struct weft_transport *transport, struct weft_chan *chan)
{
	if (chan->conn->state == WEFT_CONN_UP && weft_list_empty(&chan->ready_entry))
		weft_list_append(&transport->ready, &chan->ready_entry);
}

static unsigned int take_lowest(uint64_t *bits)
{
	const unsigned int bit = (unsigned int)__builtin_ctzll(*bits);

	*bits &= *bits - 1;
	return bit;
}

static void drain_doorbell(struct weft_transport *transport)
{
	/*
	 * Pairs with weft_doorbell_ring(): a bit that we miss here is followed by a new summary
	 * bit.
	 */
	uint64_t summary = atomic_exchange(&transport->doorbell->summary, 0);

	while (summary) {
		const unsigned int word = take_lowest(&summary);
		uint64_t bits = atomic_exchange(&transport->doorbell->words[word], 0);

		while (bits) {
			const unsigned int bit = word * 64 + take_lowest(&bits);

			if (bit < transport->chans_size && transport->chans[bit])
				weft_transport_mark_ready(transport, transport->chans[bit]);
		}
	}
}

void weft_transport_chan_polled(struct weft_transport *transport, struct weft_chan *chan)
{
	if (chan->streak_arm_count != transport->arm_count) {
		chan->streak_arm_count = transport->arm_count;
		chan->streak = 0;
	}
	if (weft_chan_has_rings(chan) && chan->active_state == INACTIVE &&
	    ++chan->streak >= ACTIVATE_STREAK) {
		chan->streak = 0;
		if (transport->active_count < WEFT_ACTIVE_SET_MAX) {
			transport->active[transport->active_count++] = chan;
			set_state(chan, ACTIVE);
		} else {
			transport->active_set_full = true;
		}
	}
	if (chan->active_state != INACTIVE || !weft_chan_pending(chan))
		weft_list_detach(&chan->ready_entry);
}

static void audit(struct weft_transport *transport, struct weft_chan *chan)
{
	if (!chan || chan->conn->state != WEFT_CONN_UP)
		return;
	if (!weft_ring_intact(&chan->rx))
		weft_chan_set_error(chan, -EPROTO);
	chan->device->audit(chan);
	publish_state(chan);
	if (chan->active_state == INACTIVE && weft_chan_pending(chan))
		weft_transport_mark_ready(transport, chan);
}

void weft_transport_audit(struct weft_transport *transport)
{
	for (uint32_t bit = 0; bit < transport->chans_size; bit++)
		audit(transport, transport->chans[bit]);
	weft_transport_request_progress(transport);
}

static void audit_next(struct weft_transport *transport)
{
	for (uint32_t i = 0; i < transport->chans_size; i++) {
		struct weft_chan *chan =
			transport->chans[transport->next_audit++ % transport->chans_size];

		if (chan) {
			audit(transport, chan);
			return;
		}
	}
}

/*
 * Removes idle channels from the active set, in two steps, and audits one channel. A whole sweep
 * passes between the steps, far longer than a store can stay invisible, so no barrier is needed.
 */
static void sweep(struct weft_transport *transport)
{
	for (uint32_t i = transport->active_count; i--;) {
		struct weft_chan *chan = transport->active[i];

		if (chan->swept_tail != chan->rx.tail) {
			chan->swept_tail = chan->rx.tail;
			set_state(chan, ACTIVE);
		} else if (chan->active_state == DEACTIVATING) {
			deactivate(transport, i);
			weft_transport_mark_ready(transport, chan);
		} else if (transport->active_set_full || ++chan->idle_sweeps >= IDLE_SWEEPS) {
			set_state(chan, DEACTIVATING);
		}
	}
	transport->active_set_full = false;
	audit_next(transport);
}

static void run_periodic(struct weft_transport *transport)
{
	uint32_t interval = SWEEP_POLLS;

	transport->polls_since_sweep += transport->progress_interval;
	if (transport->polls_since_sweep >= SWEEP_POLLS) {
		transport->polls_since_sweep = 0;
		sweep(transport);
	}
	transport->progress_interval = transport->polls_until_progress = SWEEP_POLLS;
	transport->net_poll_cost = 0;
	for (uint32_t i = 0; i < transport->nets.count; i++) {
		const uint32_t polls = transport->nets.open[i]->ops->poll(transport->nets.open[i]);

		interval = (uint32_t)weft_min(interval, polls);
		transport->net_poll_cost += NET_POLL_COST / polls;
	}
	/*
	 * The device's poll may have called weft_transport_request_progress(); keep that request.
	 */
	transport->progress_interval = transport->polls_until_progress =
		(uint32_t)weft_min(interval, transport->polls_until_progress);
}

void weft_transport_progress(struct weft_transport *transport)
{
	if (!transport->polls_until_progress)
		run_periodic(transport);
	if (weft_doorbell_pending(transport->doorbell))
		drain_doorbell(transport);
	if (weft_unlikely(!weft_list_empty(&transport->failed)))
		weft_transport_report_failed(transport);
}

void weft_transport_progress_within(struct weft_transport *transport, uint32_t polls)
{
	transport->net_poll_cost = (uint32_t)weft_max(transport->net_poll_cost,
						      NET_POLL_COST / polls);
	if (transport->polls_until_progress > polls) {
		transport->progress_interval -= transport->polls_until_progress - polls;
		transport->polls_until_progress = polls;
	}
}

static void clear_wakeups(struct weft_transport *transport)
{
	struct epoll_event events[WAKEUP_BATCH];
	const int count = epoll_wait(transport->data_fd, events, WAKEUP_BATCH, 0);

	for (int i = 0; i < count; i++) {
		const struct weft_conn *conn = events[i].data.ptr;
		char byte;

		if (!conn)
			weft_event_clear(transport->wake_fd);
		else if (!weft_net_of_tag(transport, conn) && conn->state == WEFT_CONN_UP)
			recv(conn->unix_peer.socket, &byte, sizeof(byte), MSG_DONTWAIT);
	}
}

/*
 * Empties the active set before blocking. No later sweep will catch a packet that raced with the
 * flag, so a heavy barrier is needed.
 */
static void deactivate_all(struct weft_transport *transport)
{
	struct weft_chan *chans[WEFT_ACTIVE_SET_MAX];
	const uint32_t count = transport->active_count;

	for (uint32_t i = count; i--;) {
		chans[i] = transport->active[i];
		deactivate(transport, i);
	}
	/* Pairs with the light barrier in weft_chan_needs_notify(). */
	weft_barrier_heavy(WEFT_BARRIER_PROCESSES);
	for (uint32_t i = 0; i < count; i++) {
		if (weft_chan_pending(chans[i]))
			weft_transport_mark_ready(transport, chans[i]);
	}
}

/*
 * Wake-ups are cleared only here, so data_fd is unreadable only while the transport is armed and
 * idle.
 */
bool weft_transport_arm(struct weft_transport *transport, bool lazy)
{
	bool net_idle = true;

	transport->lazy = lazy;
	for (uint32_t i = 0; i < transport->nets.count; i++)
		net_idle &= transport->nets.open[i]->ops->arm(transport->nets.open[i]);

	clear_wakeups(transport);
	if (transport->active_count)
		deactivate_all(transport);
	transport->armed = true;
	transport->arm_count++;
	if (weft_doorbell_arm(transport->doorbell) && net_idle &&
	    weft_list_empty(&transport->ready) && weft_list_empty(&transport->failed))
		return true;
	weft_transport_wake(transport);
	return false;
}

void weft_transport_wake(struct weft_transport *transport)
{
	if (transport->armed)
		weft_event_set(transport->wake_fd);
	transport->armed = false;
}
