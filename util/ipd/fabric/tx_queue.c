/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/fabric/tx_queue.h"

#include <rdma/fi_errno.h>
#include <search.h>
#include <stdlib.h>

#include "ipd/address.h"
#include "ipd/packet/wire.h"

/* A packet up to this length is copied, so that it does not hold a full-size buffer. */
#define COPY_MAX (PACKET_MAX / 8)
/* Most sends posted to one destination. fi_cancel() of one send searches through all of them. */
#define POSTED_MAX 128
#define TIMEOUT_CHECK_PERIOD (SEND_TIMEOUT / 4)
/* How often to retry after -FI_EAGAIN: no event signals that a peer has room again. */
#define RETRY_MS 1

struct tx_buf {
	TAILQ_ENTRY(tx_buf)
	entry; /* in dest->waiting or tx_queue->posted */
	struct dest *dest;
	uint64_t queued_at;
	size_t size;
	size_t len;
	uint8_t bytes[];
};

struct dest {
	struct ip_port ip_port; /* must be first: the search tree's key */
	struct dests *dests;
	fi_addr_t addr;
	struct fid_mc *mc;
	bool left; /* the group was left; freed when its last send completes */
	size_t bytes;
	size_t posted;
	struct tx_buf_list waiting;
	TAILQ_ENTRY(dest) lru_entry;
	TAILQ_ENTRY(dest) blocked_entry; /* in tx_queue->blocked while messages wait */
};

static struct tx_buf *tx_buf_new(size_t len)
{
	struct tx_buf *tx_buf = malloc(sizeof(*tx_buf) + len);

	if (tx_buf)
		*tx_buf = (struct tx_buf){ .size = sizeof(*tx_buf) + len, .len = len };
	return tx_buf;
}

static void tx_buf_free(struct tx_buf *tx_buf)
{
	struct dest *dest = tx_buf->dest;

	dest->dests->tx_queue->bytes -= tx_buf->size;
	dest->dests->bytes -= tx_buf->size;
	dest->bytes -= tx_buf->size;
	free(tx_buf);
	if (dest->left && !dest->bytes)
		free(dest);
}

bool tx_queue_init(struct tx_queue *tx_queue)
{
	*tx_queue = (struct tx_queue){ .spare = tx_buf_new(FRAME_HEAD + PACKET_MAX) };
	TAILQ_INIT(&tx_queue->posted);
	TAILQ_INIT(&tx_queue->blocked);
	return tx_queue->spare;
}

void tx_queue_fini(struct tx_queue *tx_queue)
{
	free(tx_queue->spare);
	tx_queue->spare = NULL;
}

uint8_t *tx_queue_buffer(const struct tx_queue *tx_queue)
{
	return tx_queue->spare->bytes + FRAME_HEAD;
}

void tx_queue_complete(struct tx_queue *tx_queue, void *context, int error)
{
	struct tx_buf *tx_buf = context;
	struct ep_counters *counters = tx_buf->dest->dests->counters;

	if (error == FI_ECANCELED)
		ADD(counters->stuck, 1);
	else if (error)
		ADD(counters->failed, 1);
	TAILQ_REMOVE(&tx_queue->posted, tx_buf, entry);
	tx_buf->dest->posted--;
	tx_buf_free(tx_buf);
}

static struct tx_buf *take_waiting(struct dest *dest)
{
	struct tx_buf *tx_buf = TAILQ_FIRST(&dest->waiting);

	TAILQ_REMOVE(&dest->waiting, tx_buf, entry);
	if (TAILQ_EMPTY(&dest->waiting))
		TAILQ_REMOVE(&dest->dests->tx_queue->blocked, dest, blocked_entry);
	return tx_buf;
}

/* Posts the destination's oldest waiting message. Returns false if it has to keep waiting. */
static bool post(struct dest *dest)
{
	const struct dests *dests = dest->dests;
	struct tx_buf *tx_buf = TAILQ_FIRST(&dest->waiting);
	const struct iovec bytes = { tx_buf->bytes, tx_buf->len };
	const struct fi_msg msg = {
		.msg_iov = &bytes, .iov_count = 1, .addr = dest->addr, .context = tx_buf
	};
	const ssize_t ret = dest->posted == POSTED_MAX ?
				    -FI_EAGAIN :
				    fi_sendmsg(dests->ep, &msg, dest->mc ? FI_MULTICAST : 0);

	if (ret == -FI_EAGAIN)
		return false;
	take_waiting(dest);
	dest->posted++;
	TAILQ_INSERT_TAIL(&dests->tx_queue->posted, tx_buf, entry);
	if (ret)
		tx_queue_complete(dests->tx_queue, tx_buf, (int)-ret);
	return true;
}

static void drop_stuck(struct tx_queue *tx_queue, uint64_t time)
{
	struct dest *dest, *next;
	struct tx_buf *tx_buf;

	TAILQ_FOREACH(tx_buf, &tx_queue->posted, entry) {
		if (time - tx_buf->queued_at > SEND_TIMEOUT)
			fi_cancel(&tx_buf->dest->dests->ep->fid, tx_buf);
	}
	for (dest = TAILQ_FIRST(&tx_queue->blocked); dest; dest = next) {
		next = TAILQ_NEXT(dest, blocked_entry);
		while ((tx_buf = TAILQ_FIRST(&dest->waiting)) &&
		       time - tx_buf->queued_at > SEND_TIMEOUT) {
			ADD(dest->dests->counters->stuck, 1);
			tx_buf_free(take_waiting(dest));
		}
	}
}

bool tx_queue_progress(struct tx_queue *tx_queue)
{
	struct dest *dest, *next;
	bool sent = false;
	uint64_t time;

	if (!tx_queue->bytes)
		return false;
	for (dest = TAILQ_FIRST(&tx_queue->blocked); dest; dest = next) {
		next = TAILQ_NEXT(dest, blocked_entry);
		while (!TAILQ_EMPTY(&dest->waiting) && post(dest))
			sent = true;
	}
	time = now();
	if (time >= tx_queue->next_timeout_check) {
		tx_queue->next_timeout_check = time + TIMEOUT_CHECK_PERIOD;
		drop_stuck(tx_queue, time);
	}
	return sent;
}

int tx_queue_timeout(const struct tx_queue *tx_queue)
{
	if (!TAILQ_EMPTY(&tx_queue->blocked))
		return RETRY_MS;
	return tx_queue->bytes ? (int)(TIMEOUT_CHECK_PERIOD / MILLISECOND) : -1;
}

void dests_init(struct dests *dests, struct tx_queue *tx_queue, struct ep_counters *counters)
{
	*dests = (struct dests){ .tx_queue = tx_queue, .counters = counters };
	TAILQ_INIT(&dests->lru);
}

void dests_open(struct dests *dests, struct fid_ep *ep, struct fid_av *av)
{
	dests->ep = ep;
	dests->av = av;
}

static int compare(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct ip_port));
}

static void drop_waiting(struct dest *dest)
{
	while (!TAILQ_EMPTY(&dest->waiting))
		tx_buf_free(take_waiting(dest));
}

static void dest_remove(struct dests *dests, struct dest *dest)
{
	drop_waiting(dest);
	if (dests->av)
		fi_av_remove(dests->av, &dest->addr, 1, 0);
	tdelete(dest, &dests->tree, compare);
	TAILQ_REMOVE(&dests->lru, dest, lru_entry);
	dests->count--;
	dests->removals++;
	free(dest);
}

void dests_close(struct dests *dests)
{
	struct tx_buf *tx_buf, *next;

	dests_open(dests, NULL, NULL);
	for (tx_buf = TAILQ_FIRST(&dests->tx_queue->posted); tx_buf; tx_buf = next) {
		next = TAILQ_NEXT(tx_buf, entry);
		if (tx_buf->dest->dests == dests)
			tx_queue_complete(dests->tx_queue, tx_buf, FI_ESHUTDOWN);
	}
	while (dests->tree)
		dest_remove(dests, *(struct dest **)dests->tree);
}

static struct dest *dest_new(struct dests *dests)
{
	struct dest *dest = calloc(1, sizeof(*dest));

	if (!dest)
		return NULL;
	dest->dests = dests;
	TAILQ_INIT(&dest->waiting);
	return dest;
}

static struct dest *add(struct dests *dests, const struct ip_port *ip_port)
{
	struct dest *dest = TAILQ_FIRST(&dests->lru);
	union sockaddr_any name;

	if (dests->count == DESTS_MAX && !dest->bytes)
		dest_remove(dests, dest);
	if (dests->count == DESTS_MAX || !(dest = dest_new(dests)))
		return NULL;
	dest->ip_port = *ip_port;
	ip_port_to_sockaddr(ip_port, &name);
	if (fi_av_insert(dests->av, &name, 1, &dest->addr, 0, NULL) != 1)
		goto free_contact;
	if (!tsearch(dest, &dests->tree, compare))
		goto remove_address;
	TAILQ_INSERT_TAIL(&dests->lru, dest, lru_entry);
	dests->count++;
	return dest;

remove_address:
	fi_av_remove(dests->av, &dest->addr, 1, 0);
free_contact:
	free(dest);
	return NULL;
}

struct dest *dest_get(struct dests *dests, const struct ip_port *ip_port)
{
	struct dest *const *found = tfind(ip_port, &dests->tree, compare);

	if (!found)
		return add(dests, ip_port);
	TAILQ_REMOVE(&dests->lru, *found, lru_entry);
	TAILQ_INSERT_TAIL(&dests->lru, *found, lru_entry);
	return *found;
}

struct dest *dest_of_group(struct dests *dests, struct fid_mc *mc)
{
	struct dest *dest = dest_new(dests);

	if (dest) {
		dest->mc = mc;
		dest->addr = fi_mc_addr(mc);
	}
	return dest;
}

void dest_leave_group(struct dest *dest)
{
	drop_waiting(dest);
	fi_close(&dest->mc->fid);
	dest->left = true;
	if (!dest->bytes)
		free(dest);
}

/*
 * Takes ownership of @tx_buf and queues it. Counts a drop and returns false if @tx_buf or @dest is
 * NULL, or if the backlog is full.
 */
static bool enqueue(struct dests *dests, struct dest *dest, struct tx_buf *tx_buf)
{
	struct tx_queue *tx_queue = dests->tx_queue;
	const bool first = dest && TAILQ_EMPTY(&dest->waiting);

	if (!tx_buf || !dest || dest->bytes + tx_buf->size > DEST_BYTES_MAX ||
	    dests->bytes > (dest->bytes ? 1 : 2) * DESTS_BYTES_MAX) {
		ADD(dests->counters->no_room, 1);
		free(tx_buf);
		return false;
	}
	tx_buf->dest = dest;
	tx_buf->queued_at = now();
	dest->bytes += tx_buf->size;
	dests->bytes += tx_buf->size;
	tx_queue->bytes += tx_buf->size;
	TAILQ_INSERT_TAIL(&dest->waiting, tx_buf, entry);
	if (first) {
		TAILQ_INSERT_TAIL(&tx_queue->blocked, dest, blocked_entry);
		post(dest);
	}
	return true;
}

void send_message(struct dests *dests, struct dest *dest, const void *bytes, size_t len)
{
	struct tx_buf *tx_buf = tx_buf_new(len);

	if (tx_buf)
		memcpy(tx_buf->bytes, bytes, len);
	enqueue(dests, dest, tx_buf);
}

/* Adds the frame header and queues @tx_buf, which holds @packet, or is NULL if out of memory. */
static void send_frame(struct dests *dests, struct dest *dest, struct tx_buf *tx_buf,
		       const struct packet *packet)
{
	if (tx_buf) {
		frame_put_head(tx_buf->bytes, packet->offload);
		tx_buf->len = FRAME_HEAD + packet->len;
	}
	if (!enqueue(dests, dest, tx_buf))
		return;
	ADD(dests->counters->sent, 1);
	ADD(dests->counters->sent_bytes, packet->len);
	ADD(dests->counters->sent_offloaded, packet->offload.segment != 0);
}

static struct tx_buf *tx_buf_for_packet(struct tx_queue *tx_queue, const struct packet *packet)
{
	const bool in_place = packet->len > COPY_MAX && packet->bytes == tx_queue_buffer(tx_queue);
	struct tx_buf *fresh = tx_buf_new(FRAME_HEAD + (in_place ? PACKET_MAX : packet->len));
	struct tx_buf *filled = tx_queue->spare;

	if (!fresh)
		return NULL;
	if (!in_place) {
		memcpy(fresh->bytes + FRAME_HEAD, packet->bytes, packet->len);
		return fresh;
	}
	tx_queue->spare = fresh;
	return filled;
}

static void send_pieces(struct dests *dests, struct dest *dest, const struct packet *packet,
			size_t room)
{
	for (size_t done = 0; done < packet->len - packet->payload;) {
		struct tx_buf *tx_buf = tx_buf_new(FRAME_HEAD + room);
		struct packet piece = { 0 };

		if (tx_buf)
			packet_segment(packet, &done, room, tx_buf->bytes + FRAME_HEAD, &piece);
		else
			done = packet->len;
		send_frame(dests, dest, tx_buf, &piece);
	}
}

/*
 * A multicast datagram is lost if any of its fragments is, so a GSO packet for a group is sent one
 * segment per datagram.
 */
void send_packet(struct dests *dests, struct dest *dest, const struct packet *packet)
{
	const size_t room = dest && dest->mc ? packet_wire_len(packet) : MTU_MAX;

	if (packet->len > room)
		send_pieces(dests, dest, packet, room);
	else
		send_frame(dests, dest, tx_buf_for_packet(dests->tx_queue, packet), packet);
}
