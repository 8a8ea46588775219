/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Messages on their way out of a queue, and the contacts that they go to.
 *
 * Each contact has a backlog of its own, so one that is slow or dead holds up no other. Nothing
 * waits for longer than STUCK.
 *
 * Threads: as for the queue.
 */
#ifndef IPD_FABRIC_TX_QUEUE_H
#define IPD_FABRIC_TX_QUEUE_H

#include <rdma/fi_cm.h>
#include <sys/queue.h>

#include "ipd/counters.h"
#include "ipd/packet/packet.h"

#define DESTS_MAX 4096
#define DEST_BYTES_MAX ((size_t)2 << 20)
/* Past this, and up to twice as much, only a contact with no backlog can send. */
#define DESTS_BYTES_MAX ((size_t)16 << 20)
#define SEND_TIMEOUT SECOND

struct dest;

TAILQ_HEAD(tx_buf_list, tx_buf);

struct tx_queue {
	struct tx_buf *spare;
	struct tx_buf_list posted; /* oldest first */
	TAILQ_HEAD(, dest) blocked;
	size_t bytes;
	uint64_t next_timeout_check; /* when next to look for what is stuck */
};

/* Those of one endpoint. */
struct dests {
	struct tx_queue *tx_queue;
	struct ep_counters *counters;
	struct fid_ep *ep;
	struct fid_av *av;
	void *tree;
	TAILQ_HEAD(, dest) lru;
	size_t count;
	size_t bytes;
	unsigned int removals; /* it changes whenever one of them is freed */
};

bool tx_queue_init(struct tx_queue *tx_queue);
void tx_queue_fini(struct tx_queue *tx_queue);
/* Room for PACKET_MAX bytes, until the next send. A long packet is sent from there uncopied. */
uint8_t *tx_queue_buffer(const struct tx_queue *tx_queue);
/* Takes the completion of a send. @error is positive, or 0. */
void tx_queue_complete(struct tx_queue *tx_queue, void *context, int error);
/* Returns whether it has sent anything. */
bool tx_queue_progress(struct tx_queue *tx_queue);
/* Milliseconds until it has work; or -1. */
int tx_queue_timeout(const struct tx_queue *tx_queue);

void dests_init(struct dests *dests, struct tx_queue *tx_queue, struct ep_counters *counters);
void dests_open(struct dests *dests, struct fid_ep *ep, struct fid_av *av);
/* After the endpoint has been closed, and its completions read. */
void dests_close(struct dests *dests);

/* NULL if there is no room for it. */
struct dest *dest_get(struct dests *dests, const struct ip_port *ip_port);
/* It owns @mc, until contact_leave(). */
struct dest *dest_of_group(struct dests *dests, struct fid_mc *mc);
void dest_leave_group(struct dest *dest);

/* These drop, and count, what is for a NULL @contact. */
void send_message(struct dests *dests, struct dest *dest, const void *bytes, size_t len);
/* Its span is at most MTU_MAX. */
void send_packet(struct dests *dests, struct dest *dest, const struct packet *packet);

#endif
