/* SPDX-License-Identifier: BSD-2-Clause */
/* A port's part of the udp device. */
#ifndef WEFT_DEV_UDP_NET_H
#define WEFT_DEV_UDP_NET_H

#include "dev/alt_dev.h"
#include "dev/udp/connected_socket.h"
#include "dev/udp/liveness.h"

struct weft_udp_chan {
	struct weft_chan chan;
	uint8_t *reserved;
	uint64_t promised_end; /* bytes of the stream */
	int proof_fd; /* while it calls this host; or -1 */
	uint8_t local_ip[16]; /* the IP address by which the peer knows us */
	struct weft_liveness_probe probe;
	struct weft_rel_conn rel;
};

struct weft_net {
	struct weft_transport *transport;
	struct weft_udp_sockets sockets;
	struct weft_alt_dev *alt_dev; /* or NULL */
	uint64_t alt_rx_time; /* when something last came by it */
	uint64_t socket_rx_time;
	uint64_t socket_poll_due; /* when the sockets get a look, however busy the bypass is */
	struct weft_liveness_port liveness_port;
	int epoll_fd; /* the epoll descriptor that has the sockets, or -1 */
	int timer_fd;
	uint64_t timer_expiry; /* when it goes off */
	uint64_t timer_margin;
	uint64_t poll_time; /* when the owner last looked at the socket */
	uint64_t catch_up_end; /* until which one poll may look again and again */
	bool catching_up;
	uint32_t polls_since_arm; /* looks since anybody went to sleep */
	struct weft_rel_ep rel_ep;
};

static inline struct weft_udp_chan *weft_udp_chan(const struct weft_chan *chan)
{
	return weft_container(chan, struct weft_udp_chan, chan);
}

static inline struct weft_chan *weft_chan_of_rel(const struct weft_rel_conn *rel)
{
	return &weft_container(rel, struct weft_udp_chan, rel)->chan;
}

/* attend.c. The last four are those of struct weft_net_ops. */

/* Gives the socket to the service thread. */
int weft_udp_progress_start(struct weft_net *net);
void weft_udp_progress_stop(struct weft_net *net);
/* As in struct weft_dgram_ops. */
bool weft_udp_progress_receive(struct weft_net *net, struct weft_rx_batch *batch);
/* The owner has given the hub work, and may not come back. */
void weft_udp_schedule_progress(struct weft_net *net);
uint32_t weft_udp_poll(struct weft_net *net);
bool weft_udp_flush(struct weft_net *net);
bool weft_udp_arm(struct weft_net *net);
void weft_udp_control(struct weft_net *net);

#endif
