/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A queue holds one thread's libfabric objects: a domain and a completion queue. Each partition has
 * one datagram endpoint (struct endpoint) on each queue.
 *
 * Threads: the caller serializes all calls for a queue and its endpoints.
 * Errors:  negative libfabric errors. A message that cannot be sent is counted and dropped.
 */
#ifndef IPD_FABRIC_QUEUE_H
#define IPD_FABRIC_QUEUE_H

#include <rdma/fi_endpoint.h>
#include <sys/queue.h>

#include "ipd/counters.h"
#include "ipd/fabric/tx_queue.h"
#include "ipd/packet/wire.h"

struct net;

/* A receive buffer, and after completion the message in it. */
struct rx_buf {
	STAILQ_ENTRY(rx_buf) entry;
	struct endpoint *endpoint;
	size_t len;
	struct ip_port from; /* the sender; known only on the control queue */
	_Alignas(64) uint8_t bytes[MESSAGE_MAX];
};

struct queue {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq;
	struct fid_eq *eq; /* for multicast joins; only the control queue has one */
	int fd;
	STAILQ_HEAD(, rx_buf) received;
	struct tx_queue tx_queue;
};

struct endpoint {
	struct queue *queue;
	struct net *net;
	struct fid_ep *ep; /* NULL while the endpoint is closed */
	struct fid_av *av;
	struct ip_port addr;
	uint16_t pkey;
	struct rx_buf *rx_bufs;
	struct dests dests;
	struct ep_counters counters;
};

/*
 * Calls fi_getinfo() for an endpoint bound to @ip_port, whose port may be 0, or with NULL to any
 * address.
 */
int queue_getinfo(bool control, const struct ip_port *ip_port, struct fi_info **info);

int queue_open(struct queue *queue, struct fid_fabric *fabric, bool control);
void queue_close(struct queue *queue);

/*
 * Reads completions, appends messages to queue->received, and posts waiting sends. Returns whether
 * there was any activity.
 */
bool queue_poll(struct queue *queue);
/* Posts the buffers in queue->received as receives again, and empties that list. */
void queue_repost(struct queue *queue);
/* Returns how many milliseconds the thread may now sleep on queue->fd, or -1 for no limit. */
int queue_trywait(struct queue *queue);

void endpoint_init(struct endpoint *endpoint, struct queue *queue, struct net *net);
/* Opens the endpoint in partition @pkey at @ip_port, whose port may be 0 for any. */
int endpoint_open(struct endpoint *endpoint, uint16_t pkey, const struct ip_port *ip_port);
void endpoint_close(struct endpoint *endpoint);

/* Joins @group and waits for the result. Unless @full is set, the membership is send-only. */
int endpoint_join(struct endpoint *endpoint, const struct ip_port *group, bool full,
		  struct dest **dest);

#endif
