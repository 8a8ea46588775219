/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which channels a port polls, and how it sleeps.
 *
 * A watched channel is polled directly, and its peer pays nothing to be heard. The peer of any
 * other channel rings the bell. Keeping the watched few makes an idle poll's cost a constant.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/os/fd.h"
#include "dev/transport.h"

enum watch {
	UNWATCHED,
	WATCHED,
	/* The peer has been told to ring, but a packet that crossed the news may be on its way. */
	LEAVING,
};

#define SWEEP_POLLS 4096
/* Unless its place is wanted, a channel stays watched through this many sweeps without a packet. */
#define IDLE_SWEEPS 64
/* Rings of the bell, with no sleep in between, that earn a channel a place. */
#define BUSY_RINGS 3
/* A look at the network is a system call, and takes about as long as this many polls. */
#define NET_POLL_COST 64
#define KICK_BATCH 32

int weft_port_find_bit(struct weft_port *port)
{
	const uint32_t size = port->chans_size;
	const size_t larger = weft_max(2 * (size_t)size, 16);
	struct weft_chan **chans;

	for (uint32_t bit = 0; bit < size; bit++) {
		if (!port->chans[bit])
			return (int)bit;
	}
	if (size == WEFT_PORT_CHANS) {
		weft_warn(EP_CTRL, "an endpoint can have %u peers on its own host\n", size);
		return -FI_ENOSPC;
	}
	chans = realloc(port->chans, larger * sizeof(struct weft_chan *));
	if (!chans)
		return -FI_ENOMEM;
	memset(chans + size, 0, (larger - size) * sizeof(struct weft_chan *));
	port->chans = chans;
	port->chans_size = (uint32_t)larger;
	return (int)size;
}

void weft_port_add_chan(struct weft_port *port, struct weft_chan *chan)
{
	if (!chan->ringless)
		port->chans[chan->bit] = chan;
	weft_list_init(&chan->ready);
}

static void tell_peer(struct weft_chan *chan)
{
	_Atomic uint32_t *flag = &chan->rx.ring->unwatched;
	const uint32_t unwatched = chan->watch != WATCHED;

	if (atomic_load_explicit(flag, memory_order_relaxed) != unwatched)
		atomic_store_explicit(flag, unwatched, memory_order_relaxed);
}

static void set_watch(struct weft_chan *chan, enum watch watch)
{
	chan->watch = watch;
	chan->heat = 0;
	tell_peer(chan);
}

static void unwatch(struct weft_port *port, uint32_t index)
{
	set_watch(port->watched[index], UNWATCHED);
	port->watched[index] = port->watched[--port->watched_count];
}

void weft_port_remove_chan(struct weft_port *port, struct weft_chan *chan)
{
	for (uint32_t i = 0; i < port->watched_count; i++) {
		if (port->watched[i] == chan)
			unwatch(port, i);
	}
	weft_list_detach(&chan->ready);
	if (!chan->ringless)
		port->chans[chan->bit] = NULL;
}

void weft_port_mark_ready(struct weft_port *port, struct weft_chan *chan)
{
	if (chan->conn->state == WEFT_CONN_UP && weft_list_empty(&chan->ready))
		weft_list_append(&port->ready, &chan->ready);
}

static unsigned int take_lowest(uint64_t *bits)
{
	const unsigned int bit = (unsigned int)__builtin_ctzll(*bits);

	*bits &= *bits - 1;
	return bit;
}

static void answer_bell(struct weft_port *port)
{
	/* Pairs with weft_bell_ring(): a bit that we miss here is followed by a new summary. */
	uint64_t summary = atomic_exchange(&port->bell->summary, 0);

	while (summary) {
		const unsigned int word = take_lowest(&summary);
		uint64_t bits = atomic_exchange(&port->bell->words[word], 0);

		while (bits) {
			const unsigned int bit = word * 64 + take_lowest(&bits);

			if (bit < port->chans_size && port->chans[bit])
				weft_port_mark_ready(port, port->chans[bit]);
		}
	}
}

void weft_port_polled(struct weft_port *port, struct weft_chan *chan)
{
	if (chan->heat_naps != port->naps) {
		chan->heat_naps = port->naps;
		chan->heat = 0;
	}
	if (!chan->ringless && chan->watch == UNWATCHED && ++chan->heat >= BUSY_RINGS) {
		chan->heat = 0;
		if (port->watched_count < WEFT_PORT_WATCHED) {
			port->watched[port->watched_count++] = chan;
			set_watch(chan, WATCHED);
		} else {
			port->crowded = true;
		}
	}
	if (chan->watch != UNWATCHED || !weft_chan_pending(chan))
		weft_list_detach(&chan->ready);
}

static void audit(struct weft_port *port, struct weft_chan *chan)
{
	if (!chan || chan->conn->state != WEFT_CONN_UP)
		return;
	if (!weft_ring_intact(&chan->rx))
		weft_chan_break(chan, -EPROTO);
	chan->device->audit(chan);
	tell_peer(chan);
	if (chan->watch == UNWATCHED && weft_chan_pending(chan))
		weft_port_mark_ready(port, chan);
}

void weft_port_audit(struct weft_port *port)
{
	for (uint32_t bit = 0; bit < port->chans_size; bit++)
		audit(port, port->chans[bit]);
	weft_port_unsettle(port);
}

static void audit_next(struct weft_port *port)
{
	for (uint32_t i = 0; i < port->chans_size; i++) {
		struct weft_chan *chan = port->chans[port->next_audit++ % port->chans_size];

		if (chan) {
			audit(port, chan);
			return;
		}
	}
}

/* A whole sweep passes between the two steps of leaving, far longer than any store stays unseen. */
static void sweep(struct weft_port *port)
{
	for (uint32_t i = port->watched_count; i--;) {
		struct weft_chan *chan = port->watched[i];

		if (chan->swept_tail != chan->rx.tail) {
			chan->swept_tail = chan->rx.tail;
			set_watch(chan, WATCHED);
		} else if (chan->watch == LEAVING) {
			unwatch(port, i);
			weft_port_mark_ready(port, chan);
		} else if (port->crowded || ++chan->heat >= IDLE_SWEEPS) {
			set_watch(chan, LEAVING);
		}
	}
	port->crowded = false;
	audit_next(port);
}

static void do_what_is_due(struct weft_port *port)
{
	uint32_t stride = SWEEP_POLLS;

	port->unswept += port->stride;
	if (port->unswept >= SWEEP_POLLS) {
		port->unswept = 0;
		sweep(port);
	}
	port->stride = port->until_due = SWEEP_POLLS;
	if (port->net)
		stride = port->net_ops->poll(port->net);
	port->toll = NET_POLL_COST / stride;
	/* Something may have unsettled the port meanwhile. */
	port->stride = port->until_due = (uint32_t)weft_min(stride, port->until_due);
}

void weft_port_settle(struct weft_port *port)
{
	if (!port->until_due)
		do_what_is_due(port);
	if (weft_bell_rung(port->bell))
		answer_bell(port);
	if (weft_unlikely(!weft_list_empty(&port->broken)))
		weft_port_report_broken(port);
}

void weft_port_look_within(struct weft_port *port, uint32_t polls)
{
	port->toll = (uint32_t)weft_max(port->toll, NET_POLL_COST / polls);
	if (port->until_due > polls) {
		port->stride -= port->until_due - polls;
		port->until_due = polls;
	}
}

static void clear_kicks(const struct weft_port *port)
{
	struct epoll_event events[KICK_BATCH];
	const int count = epoll_wait(port->data_fd, events, KICK_BATCH, 0);

	for (int i = 0; i < count; i++) {
		const struct weft_conn *conn = events[i].data.ptr;
		char kick;

		if (!conn)
			weft_event_clear(port->nudge_fd);
		else if (events[i].data.ptr != &port->net && conn->state == WEFT_CONN_UP)
			recv(conn->caller.socket, &kick, sizeof(kick), MSG_DONTWAIT);
	}
}

/* A sleeper has no next sweep in which to look again, so it pays for a fence. */
static void unwatch_all(struct weft_port *port)
{
	struct weft_chan *chans[WEFT_PORT_WATCHED];
	const uint32_t count = port->watched_count;

	for (uint32_t i = count; i--;) {
		chans[i] = port->watched[i];
		unwatch(port, i);
	}
	/* Pairs with the light fence in weft_chan_must_ring(). */
	weft_fence_heavy(WEFT_FENCE_PROCESSES);
	for (uint32_t i = 0; i < count; i++) {
		if (weft_chan_pending(chans[i]))
			weft_port_mark_ready(port, chans[i]);
	}
}

/* Kicks are cleared only here, so data_fd is unreadable only while the port is armed and idle. */
bool weft_port_arm(struct weft_port *port)
{
	const bool quiet = !port->net || port->net_ops->arm(port->net);

	clear_kicks(port);
	if (port->watched_count)
		unwatch_all(port);
	port->armed = true;
	port->naps++;
	if (weft_bell_sleep(port->bell) && quiet && weft_list_empty(&port->ready) &&
	    weft_list_empty(&port->broken))
		return true;
	weft_port_nudge(port);
	return false;
}

void weft_port_nudge(struct weft_port *port)
{
	if (port->armed)
		weft_event_set(port->nudge_fd);
	port->armed = false;
}
