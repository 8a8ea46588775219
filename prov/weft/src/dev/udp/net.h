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
	uint64_t promised; /* bytes of the stream */
	int proof; /* while it calls this host; or -1 */
	uint8_t known_as[16]; /* the IP address by which the peer knows us */
	struct weft_knock knock;
	struct weft_link link;
};

struct weft_net {
	struct weft_port *port;
	struct weft_lanes lanes;
	struct weft_bypass *bypass; /* or NULL */
	uint64_t bypass_heard; /* when something last came by it */
	uint64_t socket_heard;
	uint64_t socket_due; /* when the sockets get a look, however busy the bypass is */
	struct weft_witness witness;
	int watcher; /* the epoll descriptor that has the sockets, or -1 */
	int alarm_fd;
	uint64_t alarm; /* when it goes off */
	uint64_t margin;
	uint64_t polled; /* when the owner last looked at the socket */
	uint64_t catch_up_end; /* until which one poll may look again and again */
	bool catching_up;
	uint32_t wakeful; /* looks since anybody went to sleep */
	struct weft_hub hub;
};

static inline struct weft_udp_chan *weft_udp_chan(const struct weft_chan *chan)
{
	return weft_container(chan, struct weft_udp_chan, chan);
}

static inline struct weft_chan *weft_chan_of_link(const struct weft_link *link)
{
	return &weft_container(link, struct weft_udp_chan, link)->chan;
}

/* attend.c. The last four are those of struct weft_net_ops. */

/* Gives the socket to the service thread. */
int weft_udp_attend_start(struct weft_net *net);
void weft_udp_attend_stop(struct weft_net *net);
/* As in struct weft_carrier. */
bool weft_udp_attend_receive(struct weft_net *net, struct weft_delivery *delivery);
/* The owner has given the hub work, and may not come back. */
void weft_udp_attend_sent(struct weft_net *net);
uint32_t weft_udp_poll(struct weft_net *net);
bool weft_udp_flush(struct weft_net *net);
bool weft_udp_arm(struct weft_net *net);
void weft_udp_control(struct weft_net *net);

#endif
