/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a set of queue pairs share: one completion queue, one receive queue, and registered slots
 * that each hold a datagram.
 *
 * The completion queue cannot overflow, which a real adapter would not forgive. Every work request
 * that is posted counts against it until it is known to be done, since a failure completes even
 * those that were not signalled.
 *
 * Threads: the caller serializes all calls on the queues and their queue pairs.
 */
#ifndef WEFT_DEV_VERBS_CQ_SRQ_H
#define WEFT_DEV_VERBS_CQ_SRQ_H

#include <sys/uio.h>

#include "dev/verbs/pd.h"

/* The longest datagram. */
#define WEFT_SLOT_BYTES 8192U
/* Slots are a cache line more than a power of two apart, so that they fall into different sets. */
#define WEFT_SLOT_STRIDE (WEFT_SLOT_BYTES + WEFT_CACHE_LINE)
#define WEFT_SLOTS_MAX 1024U
/* Work requests that may be outstanding on all the send queues together. */
#define WEFT_SENDS_MAX 2048U

struct weft_qp;

struct weft_cq_srq {
	struct ibv_cq_ex *cq_ex; /* NULL if the adapter has none */
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	uint8_t *slots; /* those for receiving come first */
	uint32_t lkey;
	uint32_t grh_len; /* bytes that the adapter puts before a datagram */

	uint32_t rx_slots; /* slots */
	uint32_t repost_count;
	uint32_t backlog_first;
	uint32_t backlog_count;
	uint32_t tx_slots; /* slots */
	uint32_t free_count;
	uint32_t outstanding;

	struct weft_qp **qps; /* by the low bits of their ids */
	uint32_t qps_size;
	uint32_t qp_count;
	uint32_t qp_serial;
	struct weft_list retired;
	/* Some of its work is done, or it has failed. It is not called for one that is retired. */
	void (*on_completion)(struct weft_qp *qp);
	bool saw_completion; /* any completion, since the user last cleared this */

	const struct weft_pd_ref *pd_ref;
	struct ibv_comp_channel *channel;
	struct ibv_mr *mr;
	size_t slots_len;
	uint16_t repost[WEFT_SLOTS_MAX]; /* receive slots that have yet to be posted again */
	struct weft_rx_slot {
		uint16_t slot;
		uint16_t len;
	} backlog[WEFT_SLOTS_MAX]; /* datagrams that have come before they were asked for */
	uint16_t free[WEFT_SLOTS_MAX / 2];
};

/*
 * Makes do with fewer than @receives slots if memory cannot be locked. It leaves them armed. With
 * @datagrams its queue pairs are to be unreliable.
 */
int weft_cq_srq_open(struct weft_cq_srq *queues, const struct weft_pd_ref *pd_ref,
		     uint32_t receives, bool datagrams);
/* Destroys its queue pairs too. It need not be open. */
void weft_cq_srq_close(struct weft_cq_srq *queues);

/* Takes completions until one is a datagram, whose bytes last until the next call. */
bool weft_cq_srq_receive(struct weft_cq_srq *queues, uint64_t now, struct iovec *dgram);
/* Takes the completions that there are, and keeps the datagrams among them for later. */
void weft_cq_srq_drain(struct weft_cq_srq *queues);
/*
 * Has channel->fd become readable at the next completion. False if there has been one already,
 * and then it may not.
 */
bool weft_cq_srq_arm(struct weft_cq_srq *queues);

static inline uint8_t *weft_slot_buf(const struct weft_cq_srq *queues, uint32_t index)
{
	return queues->slots + (size_t)index * WEFT_SLOT_STRIDE;
}

#endif
