/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The send side of a queue: buffered messages, and their destinations (peers and groups).
 *
 * Each destination has its own backlog, so a slow or dead one delays no other. A message that has
 * waited for SEND_TIMEOUT is dropped.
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
/*
 * Limit on one endpoint's buffered bytes. Above it, and up to twice as much, only a destination
 * with no backlog may send.
 */
#define DESTS_BYTES_MAX ((size_t)16 << 20)
#define SEND_TIMEOUT SECOND

struct dest;

TAILQ_HEAD(tx_buf_list, tx_buf);

struct tx_queue {
	struct tx_buf *spare;
	struct tx_buf_list posted; /* sends that await completion, oldest first */
	TAILQ_HEAD(, dest) blocked;
	size_t bytes;
	uint64_t next_timeout_check; /* when next to drop messages older than SEND_TIMEOUT */
};

/* The table of one endpoint's destinations. */
struct dests {
	struct tx_queue *tx_queue;
	struct ep_counters *counters;
	struct fid_ep *ep;
	struct fid_av *av;
	void *tree;
	TAILQ_HEAD(, dest) lru;
	size_t count;
	size_t bytes;
	unsigned int removals; /* counts destinations freed, which invalidates cached pointers */
};

bool tx_queue_init(struct tx_queue *tx_queue);
void tx_queue_fini(struct tx_queue *tx_queue);
/*
 * Returns a buffer of PACKET_MAX bytes, valid until the next send. A long packet in this buffer is
 * sent without a copy.
 */
uint8_t *tx_queue_buffer(const struct tx_queue *tx_queue);
/* Handles the completion of a send. @error is a positive libfabric error, or 0. */
void tx_queue_complete(struct tx_queue *tx_queue, void *context, int error);
/* Posts waiting messages, and drops those that have timed out. Returns whether it posted any. */
bool tx_queue_progress(struct tx_queue *tx_queue);
/* Returns the milliseconds until tx_queue_progress() must be called, or -1 if nothing is queued. */
int tx_queue_timeout(const struct tx_queue *tx_queue);

void dests_init(struct dests *dests, struct tx_queue *tx_queue, struct ep_counters *counters);
void dests_open(struct dests *dests, struct fid_ep *ep, struct fid_av *av);
/* Frees all destinations. The endpoint must be closed, and its completions read. */
void dests_close(struct dests *dests);

/* Finds or creates the destination for a peer. Returns NULL if the table is full or on failure. */
struct dest *dest_get(struct dests *dests, const struct ip_port *ip_port);
/* Creates the destination for a joined group, or returns NULL. dest_leave_group() closes @mc. */
struct dest *dest_of_group(struct dests *dests, struct fid_mc *mc);
void dest_leave_group(struct dest *dest);

/* Queues a copy of @bytes. Like send_packet(), it drops and counts the message if @dest is NULL. */
void send_message(struct dests *dests, struct dest *dest, const void *bytes, size_t len);
/* Queues an IP packet in one or more frames. packet_wire_len() must be at most MTU_MAX. */
void send_packet(struct dests *dests, struct dest *dest, const struct packet *packet);

#endif
