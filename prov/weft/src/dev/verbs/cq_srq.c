/* SPDX-License-Identifier: BSD-2-Clause */
#include "dev/verbs/cq_srq.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/os/topology.h"
#include "base/param.h"
#include "dev/verbs/qp.h"

#define RECEIVES_MIN 8
#define REPOST_MAX 16
#define COMPLETIONS_MAX 64

struct completion {
	uint64_t id;
	enum ibv_wc_status status;
	uint32_t len;
};

static int register_slots(struct weft_cq_srq *queues, uint32_t receives)
{
	queues->rx_slots = receives;
	queues->tx_slots = receives / 2;
	queues->slots_len = (size_t)(receives + queues->tx_slots) * WEFT_SLOT_STRIDE;
	queues->slots = mmap(NULL, queues->slots_len, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (queues->slots == MAP_FAILED)
		return weft_verbs_errno();
	/* Without MADV_DONTFORK, a fork() would copy all the pinned slots. */
	madvise(queues->slots, queues->slots_len, MADV_DONTFORK);
	weft_numa_prefer_local(queues->slots, queues->slots_len);
	queues->mr = ibv_reg_mr_iova2(queues->pd_ref->pd, queues->slots, queues->slots_len,
				      (uintptr_t)queues->slots, IBV_ACCESS_LOCAL_WRITE);
	if (!queues->mr) {
		const int ret = weft_verbs_errno();

		munmap(queues->slots, queues->slots_len);
		return ret;
	}
	queues->lkey = queues->mr->lkey;
	for (uint32_t i = 0; i < queues->tx_slots; i++)
		queues->free[queues->free_count++] = (uint16_t)(receives + i);
	return 0;
}

static int open_cq(struct weft_cq_srq *queues)
{
	struct ibv_context *context = queues->pd_ref->context;
	struct ibv_cq_init_attr_ex attr = { .cqe = queues->rx_slots + WEFT_SENDS_MAX,
					    .wc_flags = IBV_WC_EX_WITH_BYTE_LEN,
					    .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
					    .flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED };

	attr.channel = queues->channel = ibv_create_comp_channel(context);
	if (!attr.channel || fcntl(attr.channel->fd, F_SETFL, O_NONBLOCK))
		return weft_verbs_errno();
	if (weft_params.verbs_extended)
		queues->cq_ex = ibv_create_cq_ex(context, &attr);
	attr.comp_mask = attr.flags = 0;
	if (weft_params.verbs_extended && !queues->cq_ex)
		queues->cq_ex = ibv_create_cq_ex(context, &attr);
	queues->cq = queues->cq_ex ? ibv_cq_ex_to_cq(queues->cq_ex) :
				     ibv_create_cq(context, (int)attr.cqe, NULL, attr.channel, 0);
	return queues->cq ? -ibv_req_notify_cq(queues->cq, 0) : weft_verbs_errno();
}

/* Posts the last @count slots of the repost array with one doorbell. Any that fail stay in it. */
static int repost(struct weft_cq_srq *queues, uint32_t count)
{
	struct ibv_recv_wr wrs[REPOST_MAX], *bad = wrs;
	struct ibv_sge sges[REPOST_MAX];
	int ret;

	for (uint32_t i = 0; i < count; i++) {
		const uint16_t slot = queues->repost[queues->repost_count - 1 - i];

		sges[i] = (struct ibv_sge){ (uintptr_t)weft_slot_buf(queues, slot), WEFT_SLOT_BYTES,
					    queues->lkey };
		wrs[i] = (struct ibv_recv_wr){ slot, i + 1 < count ? &wrs[i + 1] : NULL, &sges[i],
					       1 };
	}
	ret = ibv_post_srq_recv(queues->srq, wrs, &bad);
	queues->repost_count -= ret ? (uint32_t)(bad - wrs) : count;
	return -abs(ret);
}

static int open_srq(struct weft_cq_srq *queues)
{
	struct ibv_srq_init_attr attr = { .attr = { .max_wr = queues->rx_slots, .max_sge = 1 } };
	int ret = 0;

	queues->srq = ibv_create_srq(queues->pd_ref->pd, &attr);
	if (!queues->srq)
		return weft_verbs_errno();
	for (uint32_t i = 0; i < queues->rx_slots; i++)
		queues->repost[queues->repost_count++] = (uint16_t)i;
	while (queues->repost_count && !ret)
		ret = repost(queues, (uint32_t)weft_min(queues->repost_count, REPOST_MAX));
	return ret;
}

int weft_cq_srq_open(struct weft_cq_srq *queues, const struct weft_pd_ref *pd_ref,
		     uint32_t receives, bool datagrams)
{
	int ret;

	*queues = (struct weft_cq_srq){ .pd_ref = pd_ref,
					.grh_len = datagrams ? sizeof(struct ibv_grh) : 0 };
	weft_list_init(&queues->retired);
	do {
		ret = register_slots(queues, receives);
		receives /= 2;
	} while (ret == -ENOMEM && receives >= RECEIVES_MIN);
	if (!ret)
		ret = open_cq(queues);
	if (!ret)
		ret = open_srq(queues);
	if (ret)
		weft_cq_srq_close(queues);
	return ret;
}

void weft_cq_srq_close(struct weft_cq_srq *queues)
{
	for (uint32_t i = 0; i < queues->qps_size; i++) {
		if (queues->qps[i])
			weft_qp_destroy(queues->qps[i]);
	}
	free(queues->qps);
	if (queues->srq)
		ibv_destroy_srq(queues->srq);
	if (queues->cq)
		ibv_destroy_cq(queues->cq);
	if (queues->channel)
		ibv_destroy_comp_channel(queues->channel);
	if (queues->mr) {
		ibv_dereg_mr(queues->mr);
		munmap(queues->slots, queues->slots_len);
	}
	memset(queues, 0, offsetof(struct weft_cq_srq, repost));
}

static WEFT_NOINLINE bool poll_legacy(const struct weft_cq_srq *queues, struct completion *done)
{
	struct ibv_wc wc;

	if (ibv_poll_cq(queues->cq, 1, &wc) != 1)
		return false;
	*done = (struct completion){ wc.wr_id, wc.status,
				     wc.status == IBV_WC_SUCCESS ? wc.byte_len : 0 };
	return true;
}

/* Polls a single completion, since each datagram is processed before the next is polled. */
WEFT_INLINE bool poll_one(const struct weft_cq_srq *queues, struct completion *done)
{
	struct ibv_cq_ex *cq = queues->cq_ex;

	if (weft_unlikely(!cq))
		return poll_legacy(queues, done);
	if (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }))
		return false;
	*done = (struct completion){ cq->wr_id, cq->status, 0 };
	if (weft_likely(done->id < WEFT_SLOTS_MAX && done->status == IBV_WC_SUCCESS))
		done->len = ibv_wc_read_byte_len(cq);
	ibv_end_poll(cq);
	return true;
}

/*
 * Polls the CQ, and handles send completions on the way. Returns 1 for a received datagram, 0 if
 * the CQ is empty, or -EAGAIN after COMPLETIONS_MAX other completions.
 */
WEFT_INLINE int poll_for_dgram(struct weft_cq_srq *queues, struct weft_rx_slot *rx)
{
	struct completion done;

	for (int i = 0; i < COMPLETIONS_MAX; i++) {
		if (!poll_one(queues, &done))
			return 0;
		queues->saw_completion = true;
		if (done.id >= WEFT_SLOTS_MAX) {
			weft_qp_complete(queues, done.id, done.status);
		} else if (weft_unlikely(done.len <= queues->grh_len)) {
			queues->repost[queues->repost_count++] = (uint16_t)done.id;
		} else {
			*rx = (struct weft_rx_slot){ (uint16_t)done.id, (uint16_t)done.len };
			return 1;
		}
	}
	return -EAGAIN;
}

/*
 * Posts used receive slots again, in batches. They include the slot of the last datagram returned,
 * so the caller must have finished with that datagram.
 */
WEFT_INLINE void replenish(struct weft_cq_srq *queues)
{
	const uint32_t batch = (uint32_t)weft_min(queues->rx_slots / 4, REPOST_MAX);

	while (weft_unlikely(queues->repost_count >= batch) && !repost(queues, batch))
		continue;
}

bool weft_cq_srq_receive(struct weft_cq_srq *queues, uint64_t now, struct iovec *dgram)
{
	struct weft_rx_slot rx;
	int ret = 1;

	replenish(queues);
	if (weft_unlikely(queues->backlog_count)) {
		rx = queues->backlog[queues->backlog_first++ % WEFT_SLOTS_MAX];
		queues->backlog_count--;
	} else {
		ret = poll_for_dgram(queues, &rx);
	}
	if (!ret && weft_unlikely(!weft_list_empty(&queues->retired)))
		weft_qps_reap(queues, now);
	if (ret <= 0)
		return false;
	queues->repost[queues->repost_count++] = rx.slot;
	*dgram = (struct iovec){ weft_slot_buf(queues, rx.slot) + queues->grh_len,
				 rx.len - queues->grh_len };
	return true;
}

/* The loop terminates because no receive slot is posted again while it runs. */
void weft_cq_srq_drain(struct weft_cq_srq *queues)
{
	struct weft_rx_slot rx;

	for (int ret; (ret = poll_for_dgram(queues, &rx));) {
		if (ret > 0)
			queues->backlog[(queues->backlog_first + queues->backlog_count++) %
					WEFT_SLOTS_MAX] = rx;
	}
}

bool weft_cq_srq_arm(struct weft_cq_srq *queues)
{
	struct ibv_cq *cq;
	void *context;

	if (queues->backlog_count)
		return false;
	while (!ibv_get_cq_event(queues->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	ibv_req_notify_cq(queues->cq, 0);
	/* Completions that arrived before ibv_req_notify_cq() raise no event, so poll once more. */
	queues->saw_completion = false;
	weft_cq_srq_drain(queues);
	return !queues->saw_completion;
}
