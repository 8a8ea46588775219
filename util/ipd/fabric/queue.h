/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One thread's part of the fabric: a domain with a completion queue, which the lanes of all
 * partitions share. A lane is the datagram endpoint of one partition there.
 *
 * Threads: the caller serializes all calls for a queue and its lanes.
 * Errors:  negative ones of libfabric. A message that cannot be sent is counted and dropped.
 */
#ifndef IPD_FABRIC_QUEUE_H
#define IPD_FABRIC_QUEUE_H

#include <rdma/fi_endpoint.h>
#include <sys/queue.h>

#include "ipd/counters.h"
#include "ipd/fabric/tx_queue.h"
#include "ipd/packet/wire.h"

struct net;

/* A receive, and then what it has taken. */
struct rx_buf {
	STAILQ_ENTRY(rx_buf) entry;
	struct endpoint *endpoint;
	size_t len;
	struct ip_port from; /* on a control queue */
	_Alignas(64) uint8_t bytes[MESSAGE_MAX];
};

struct queue {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_cq *cq;
	struct fid_eq *eq; /* only a control queue has one, and joins groups */
	int fd;
	STAILQ_HEAD(, rx_buf) received;
	struct tx_queue tx_queue;
};

struct endpoint {
	struct queue *queue;
	struct net *net;
	struct fid_ep *ep; /* NULL while it is closed */
	struct fid_av *av;
	struct ip_port addr;
	uint16_t pkey;
	struct rx_buf *rx_bufs;
	struct dests dests;
	struct ep_counters counters;
};

/* For an endpoint at @place, whose port may be 0; or with NULL, anywhere. */
int queue_getinfo(bool control, const struct ip_port *ip_port, struct fi_info **info);

int queue_open(struct queue *queue, struct fid_fabric *fabric, bool control);
void queue_close(struct queue *queue);

/* Sends what has waited, and adds to @arrived. Returns whether anything has happened. */
bool queue_poll(struct queue *queue);
/* Gives @arrived back to be received into. */
void queue_repost(struct queue *queue);
/* How long its thread may now sleep, if it watches @fd: in milliseconds, or -1 for ever. */
int queue_trywait(struct queue *queue);

void endpoint_init(struct endpoint *endpoint, struct queue *queue, struct net *net);
/* The port of @place may be 0. */
int endpoint_open(struct endpoint *endpoint, uint16_t pkey, const struct ip_port *ip_port);
void endpoint_close(struct endpoint *endpoint);

/* One that is not @full only sends. */
int endpoint_join(struct endpoint *endpoint, const struct ip_port *group, bool full,
		  struct dest **dest);

#endif
