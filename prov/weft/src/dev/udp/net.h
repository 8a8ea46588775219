/* SPDX-License-Identifier: BSD-2-Clause */
/* The udp device's state for one channel and for one transport. Times are in nanoseconds. */
#ifndef WEFT_DEV_UDP_NET_H
#define WEFT_DEV_UDP_NET_H

#include "dev/alt_dev.h"
#include "dev/conn/net_conn.h"
#include "dev/udp/connected_socket.h"

struct weft_udp_chan {
	struct weft_net_chan base;
	uint8_t *reserved;
	uint64_t completed_end; /* stream offset up to which sends were reported complete */
	struct weft_rel_conn rel;
};

struct weft_udp_net {
	struct weft_net base;
	struct weft_polled polled;
	struct weft_udp_sockets sockets;
	struct weft_alt_dev *alt_dev; /* the xdp or verbs device, or NULL */
	uint64_t alt_rx_time; /* time of the last receive from alt_dev */
	uint64_t socket_rx_time;
	uint64_t socket_poll_due; /* time at which to poll the sockets even if alt_dev is busy */
	int epoll_fd; /* the epoll set that holds the sockets, or -1 */
	struct weft_timer timer;
	uint64_t timer_margin;
	uint64_t poll_time; /* when the application's thread last polled the sockets */
	uint64_t catch_up_end; /* until this time, one progress call may poll repeatedly */
	bool catching_up;
	uint32_t polls_since_arm; /* polls since a thread last prepared to sleep on data_fd */
	struct weft_rel_ep rel_ep;
};

static inline struct weft_udp_chan *weft_udp_chan(const struct weft_chan *chan)
{
	return weft_container(chan, struct weft_udp_chan, base.chan);
}

static inline struct weft_udp_net *weft_udp_net(const struct weft_net *base)
{
	return weft_container(base, struct weft_udp_net, base);
}

static inline struct weft_udp_net *weft_udp_net_of_chan(const struct weft_chan *chan)
{
	return weft_udp_net(chan->transport->nets.by_kind[WEFT_NET_UDP]);
}

static inline struct weft_chan *weft_chan_of_rel(const struct weft_rel_conn *rel)
{
	return &weft_container(rel, struct weft_udp_chan, rel)->base.chan;
}

/* progress.c */

/* Implements start() of struct weft_net_ops. */
int weft_udp_progress_start(struct weft_net *base);
void weft_udp_progress_stop(struct weft_udp_net *net);
/* Implements receive() of struct weft_dgram_ops, from the sockets or the alternate device. */
bool weft_udp_progress_receive(struct weft_udp_net *net, struct weft_rx_batch *batch);
/*
 * Call after queueing work on rel_ep. Arms the timer, so that the service thread finishes the work
 * if the application does not poll again.
 */
void weft_udp_schedule_progress(struct weft_udp_net *net);

#endif
