/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a set of queue pairs share: one completion queue, one shared receive queue, and registered
 * buffers (slots) that each hold one datagram.
 *
 * A CQ overrun is fatal on a real adapter, so the CQ is sized never to overflow. Every posted work
 * request counts against it until it is known to be complete, since after a failure even
 * unsignalled requests generate completions.
 *
 * Threads: the caller serializes all calls on this structure and its queue pairs.
 */
#ifndef WEFT_DEV_VERBS_CQ_SRQ_H
#define WEFT_DEV_VERBS_CQ_SRQ_H

#include <sys/uio.h>

#include "dev/verbs/pd.h"

/* Size of a slot, and so of the longest datagram. */
#define WEFT_SLOT_BYTES 8192U
/*
 * Slots are one cache line more than a power of two apart, so that they map to different cache
 * sets.
 */
#define WEFT_SLOT_STRIDE (WEFT_SLOT_BYTES + WEFT_CACHE_LINE)
#define WEFT_SLOTS_MAX 1024U
/* Work requests that may be outstanding on all the send queues together. */
#define WEFT_SENDS_MAX 2048U

struct weft_qp;

struct weft_cq_srq {
	struct ibv_cq_ex *cq_ex; /* NULL if the extended CQ API is not used */
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	uint8_t *slots; /* the receive slots, followed by the send slots */
	uint32_t lkey;
	uint32_t grh_len; /* bytes that the adapter writes before a datagram: 40 for UD, or 0 */

	uint32_t rx_slots; /* number of receive slots */
	uint32_t repost_count;
	uint32_t backlog_first;
	uint32_t backlog_count;
	uint32_t tx_slots; /* number of send slots */
	uint32_t free_count;
	uint32_t outstanding;

	struct weft_qp **qps; /* indexed by id % WEFT_QPS_MAX */
	uint32_t qps_size;
	uint32_t qp_count;
	uint32_t qp_serial;
	struct weft_list retired;
	/* Called for each send completion, good or bad, of a queue pair that has an owner. */
	void (*on_completion)(struct weft_qp *qp);
	bool saw_completion; /* a completion was polled since the CQ was last armed */

	const struct weft_pd_ref *pd_ref;
	struct ibv_comp_channel *channel;
	struct ibv_mr *mr;
	size_t slots_len;
	uint16_t repost[WEFT_SLOTS_MAX]; /* receive slots to be posted to the SRQ again */
	struct weft_rx_slot {
		uint16_t slot;
		uint16_t len;
	} backlog[WEFT_SLOTS_MAX]; /* datagrams polled by weft_cq_srq_drain(), not yet returned */
	uint16_t free[WEFT_SLOTS_MAX / 2];
};

/*
 * Creates the slots, the SRQ and the CQ, which is left armed. Uses fewer than @receives slots if
 * that much memory cannot be locked. Set @datagrams if the queue pairs will be UD.
 */
int weft_cq_srq_open(struct weft_cq_srq *queues, const struct weft_pd_ref *pd_ref,
		     uint32_t receives, bool datagrams);
/* Also destroys all the queue pairs. Safe on a structure that is not open. */
void weft_cq_srq_close(struct weft_cq_srq *queues);

/*
 * Polls the CQ until it finds a received datagram, which stays valid in @dgram until the next call.
 * Returns false if it found none.
 */
bool weft_cq_srq_receive(struct weft_cq_srq *queues, uint64_t now, struct iovec *dgram);
/* Empties the CQ, and saves received datagrams for weft_cq_srq_receive(). */
void weft_cq_srq_drain(struct weft_cq_srq *queues);
/*
 * Arms the CQ, so that channel->fd becomes readable at the next completion. Returns false if a
 * completion has already arrived; the caller must then not sleep.
 */
bool weft_cq_srq_arm(struct weft_cq_srq *queues);

static inline uint8_t *weft_slot_buf(const struct weft_cq_srq *queues, uint32_t index)
{
	return queues->slots + (size_t)index * WEFT_SLOT_STRIDE;
}

#endif
