/* SPDX-License-Identifier: BSD-2-Clause */
/* Posting send work requests, and handling their completions. */
#include <errno.h>

#include "dev/rel/wire.h"
#include "dev/verbs/qp.h"

/*
 * A work request is signalled once the unsignalled ones reach this count, or hold this many send
 * slots.
 */
#define UNSIGNALLED_MAX 32
#define UNSIGNALLED_SLOTS_MAX 8
/* Most work requests in one ibv_post_send(). They are on the caller's stack, which may be small. */
#define CHAIN_MAX 16U

/* Work requests that are posted together, and differ only in their scatter/gather entry. */
struct batch {
	enum ibv_wr_opcode opcode;
	uint32_t count;
	unsigned int flags;
	unsigned int last_flags;
	const struct ibv_sge *sges;
	const struct weft_ud_dest *to;
	uint64_t remote;
	uint32_t rkey;
};

WEFT_INLINE uint64_t wr_id_of(const struct weft_qp *qp, uint32_t ahead)
{
	return (uint64_t)qp->id << 32 | (uint32_t)(qp->posted + ahead + 1);
}

WEFT_INLINE uint32_t requests_left(const struct weft_qp *qp)
{
	return (uint32_t)weft_min(WEFT_QP_DEPTH - (qp->posted - qp->completed),
				  WEFT_SENDS_MAX - qp->queues->outstanding);
}

/*
 * Returns how many more send slots @qp may take. A stopped peer holds its slots indefinitely, so an
 * RC queue pair gets at most half of those that other queue pairs do not hold.
 */
static uint32_t slots_left(const struct weft_qp *qp)
{
	const struct weft_cq_srq *queues = qp->queues;
	const uint32_t share = (uint32_t)weft_max((queues->free_count + qp->slots_held) / 2, 1);

	if (qp->qp->qp_type == IBV_QPT_UD)
		return queues->free_count;
	return qp->slots_held < share ?
		       (uint32_t)weft_min(share - qp->slots_held, queues->free_count) :
		       0;
}

uint32_t weft_qp_room(const struct weft_qp *qp, size_t len)
{
	return len <= qp->inline_max ? requests_left(qp) :
				       (uint32_t)weft_min(requests_left(qp), slots_left(qp));
}

/* Copies @bytes into a free send slot, for the work request @ahead places after the next one. */
static struct ibv_sge copy_to_slot(struct weft_qp *qp, uint32_t ahead, const void *bytes,
				   size_t len)
{
	struct weft_cq_srq *queues = qp->queues;
	const uint16_t slot = queues->free[--queues->free_count];

	qp->slots[(qp->posted + ahead) % WEFT_QP_DEPTH] = slot;
	qp->slots_held++;
	qp->unsignalled_slots++;
	return (struct ibv_sge){ (uintptr_t)memcpy(weft_slot_buf(queues, slot), bytes, len),
				 (uint32_t)len, queues->lkey };
}

/*
 * Returns whether the last of the next @count work requests must be signalled. An idle queue pair
 * never frees what its unsignalled requests hold, so every post is signalled once half of the
 * shared CQ entries or send slots are in use.
 */
WEFT_INLINE bool must_signal(const struct weft_qp *qp, uint32_t count)
{
	const struct weft_cq_srq *queues = qp->queues;

	return qp->posted + count - qp->signalled >= UNSIGNALLED_MAX ||
	       queues->outstanding + count >= WEFT_SENDS_MAX / 2 ||
	       (qp->unsignalled_slots &&
		(qp->unsignalled_slots >= weft_min(UNSIGNALLED_SLOTS_MAX, queues->tx_slots / 8) ||
		 queues->free_count <= queues->tx_slots / 2));
}

WEFT_INLINE int post_extended(const struct weft_qp *qp, const struct batch *batch)
{
	struct ibv_qp_ex *ex = qp->ex;

	ibv_wr_start(ex);
	for (uint32_t i = 0; i < batch->count; i++) {
		const struct ibv_sge *sge = &batch->sges[i];

		ex->wr_id = wr_id_of(qp, i);
		ex->wr_flags = i + 1 < batch->count ? batch->flags : batch->last_flags;
		if (batch->opcode == IBV_WR_SEND)
			ibv_wr_send(ex);
		else if (batch->opcode == IBV_WR_RDMA_READ)
			ibv_wr_rdma_read(ex, batch->rkey, batch->remote);
		else
			ibv_wr_rdma_write(ex, batch->rkey, batch->remote);
		if (batch->to)
			ibv_wr_set_ud_addr(ex, batch->to->ah, batch->to->qpn, batch->to->qkey);
		if (batch->flags & IBV_SEND_INLINE)
			/* NOLINTNEXTLINE(performance-no-int-to-ptr): it has been one */
			ibv_wr_set_inline_data(ex, (void *)(uintptr_t)sge->addr, sge->length);
		else
			ibv_wr_set_sge(ex, sge->lkey, sge->addr, sge->length);
	}
	return ibv_wr_complete(ex);
}

static WEFT_NOINLINE int post_legacy(const struct weft_qp *qp, struct batch batch)
{
	struct ibv_send_wr wrs[CHAIN_MAX], *bad;
	int error = 0;

	for (uint32_t i = 0; i < batch.count && !error; i++) {
		struct ibv_send_wr *wr = &wrs[i % CHAIN_MAX];
		const bool last = i + 1 == batch.count;

		*wr = (struct ibv_send_wr){ .wr_id = wr_id_of(qp, i),
					    .sg_list = (struct ibv_sge *)&batch.sges[i],
					    .num_sge = 1,
					    .opcode = batch.opcode,
					    .send_flags = last ? batch.last_flags : batch.flags,
					    .wr.rdma = { batch.remote, batch.rkey } };
		if (batch.to) {
			wr->wr.ud.ah = batch.to->ah;
			wr->wr.ud.remote_qpn = batch.to->qpn;
			wr->wr.ud.remote_qkey = batch.to->qkey;
		}
		if (last || (i + 1) % CHAIN_MAX == 0)
			error = ibv_post_send(qp->qp, wrs, &bad);
		else
			wr->next = wr + 1;
	}
	return error;
}

/*
 * Records @count posted work requests. They are counted even if the post failed with @error, since
 * some of them may have been sent. Returns 0 or -EIO.
 */
WEFT_INLINE int account(struct weft_qp *qp, uint32_t count, bool signalled, int error)
{
	qp->posted += count;
	qp->queues->outstanding += count;
	if (signalled) {
		qp->signalled = qp->posted;
		qp->unsignalled_slots = 0;
	}
	if (weft_likely(!error))
		return 0;
	qp->failure = IBV_WC_GENERAL_ERR;
	qp->post_errno = error;
	return -EIO;
}

WEFT_INLINE int post(struct weft_qp *qp, struct batch batch, bool signalled)
{
	batch.last_flags = batch.flags | (signalled ? IBV_SEND_SIGNALED : 0);
	return account(qp, batch.count, signalled,
		       weft_likely(qp->ex) ? post_extended(qp, &batch) : post_legacy(qp, batch));
}

static WEFT_NOINLINE int send_many(struct weft_qp *qp, const struct weft_ud_dest *to,
				   struct iovec bytes, size_t stride)
{
	const size_t wanted = weft_min((bytes.iov_len + stride - 1) / stride, WEFT_BURST_DGRAMS);
	const uint32_t count = (uint32_t)weft_min(wanted, weft_qp_room(qp, stride));
	const bool copied = stride > qp->inline_max;
	struct ibv_sge sges[WEFT_BURST_DGRAMS];
	int ret;

	if (!count)
		return -EAGAIN;
	for (uint32_t i = 0; i < count; i++) {
		const uint8_t *dgram = (const uint8_t *)bytes.iov_base + i * stride;
		const size_t len = weft_min(stride, bytes.iov_len - i * stride);

		sges[i] = copied ? copy_to_slot(qp, i, dgram, len) :
				   (struct ibv_sge){ (uintptr_t)dgram, (uint32_t)len, 0 };
	}
	ret = post(qp,
		   (struct batch){ .opcode = IBV_WR_SEND,
				   .count = count,
				   .flags = copied ? 0 : IBV_SEND_INLINE,
				   .sges = sges,
				   .to = to },
		   must_signal(qp, count) || (copied && !slots_left(qp)));
	return ret ? ret : (int)count;
}

int weft_qp_send(struct weft_qp *qp, const struct weft_ud_dest *to, const uint8_t *bytes,
		 size_t len, size_t stride)
{
	const struct ibv_sge sge = { (uintptr_t)bytes, (uint32_t)len, 0 };
	int ret;

	if (weft_unlikely(qp->failure != IBV_WC_SUCCESS))
		return -EIO;
	if (len > stride || len > qp->inline_max || weft_unlikely(!requests_left(qp)))
		return send_many(qp, to, (struct iovec){ (void *)bytes, len }, stride);
	ret = post(qp,
		   (struct batch){ .opcode = IBV_WR_SEND,
				   .count = 1,
				   .flags = IBV_SEND_INLINE,
				   .sges = &sge,
				   .to = to },
		   must_signal(qp, 1));
	return ret ? ret : 1;
}

int weft_qp_post_rdma(struct weft_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge local,
		      uint64_t remote, uint32_t rkey)
{
	if (qp->failure != IBV_WC_SUCCESS)
		return -EIO;
	if (!requests_left(qp))
		return -EAGAIN;
	return post(qp,
		    (struct batch){ .opcode = opcode,
				    .count = 1,
				    .sges = &local,
				    .remote = remote,
				    .rkey = rkey },
		    true);
}

#ifdef HAVE_IBV_WR_FLUSH

/*
 * The responder executes an ATOMIC WRITE only after the earlier FLUSHes, and not at all if one of
 * them fails.
 *
 * The responder checks the rkey of each packet, so a multi-packet WRITE can be denied after part of
 * it was written. The first packet is therefore a work request of its own.
 */
int weft_qp_post_write_flush(struct weft_qp *qp, enum weft_rdma_flush_op op, struct iovec bytes,
			     uint64_t remote, uint32_t rkey)
{
	const uint32_t head = (uint32_t)weft_min(bytes.iov_len, weft_mtu_bytes(qp->mtu));
	const uint32_t count = op == WEFT_RDMA_FLUSH_ONLY ? 1 : 2 + (head < bytes.iov_len);
	struct ibv_qp_ex *ex = qp->ex;

	if (qp->failure != IBV_WC_SUCCESS)
		return -EIO;
	if (requests_left(qp) < count || (op == WEFT_RDMA_WRITE_FLUSH && !slots_left(qp)))
		return -EAGAIN;
	ibv_wr_start(ex);
	ex->wr_id = wr_id_of(qp, 0);
	ex->wr_flags = 0;
	if (op == WEFT_RDMA_WRITE_FLUSH) {
		const struct ibv_sge sge = copy_to_slot(qp, count - 2, bytes.iov_base,
							bytes.iov_len);

		ibv_wr_rdma_write(ex, rkey, remote);
		ibv_wr_set_sge(ex, sge.lkey, sge.addr, head);
		if (head < sge.length) {
			ex->wr_id = wr_id_of(qp, 1);
			ibv_wr_rdma_write(ex, rkey, remote + head);
			ibv_wr_set_sge(ex, sge.lkey, sge.addr + head, sge.length - head);
		}
	} else if (op == WEFT_RDMA_ATOMIC_WRITE_FLUSH) {
		ibv_wr_atomic_write(ex, rkey, remote, bytes.iov_base);
	}
	ex->wr_id = wr_id_of(qp, count - 1);
	ex->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_flush(ex, rkey, remote, bytes.iov_len, IBV_FLUSH_PERSISTENT, IBV_FLUSH_RANGE);
	return account(qp, count, true, ibv_wr_complete(ex));
}

#else

int weft_qp_post_write_flush(struct weft_qp *qp, enum weft_rdma_flush_op op, struct iovec bytes,
			     uint64_t remote, uint32_t rkey)
{
	return -EOPNOTSUPP;
}

#endif

void weft_qp_release_wrs(struct weft_qp *qp, uint32_t end)
{
	struct weft_cq_srq *queues = qp->queues;

	for (uint32_t number = qp->completed; qp->slots_held && number != end; number++) {
		uint16_t *slot = &qp->slots[number % WEFT_QP_DEPTH];

		if (!*slot)
			continue;
		queues->free[queues->free_count++] = *slot;
		*slot = 0;
		qp->slots_held--;
	}
	queues->outstanding -= end - qp->completed;
	qp->completed = end;
}

static WEFT_COLD void record_failure(struct weft_qp *qp, uint32_t number, enum ibv_wc_status status)
{
	if (qp->failure == IBV_WC_SUCCESS)
		qp->failure = status;
	if (status == IBV_WC_REM_ACCESS_ERR && !qp->access_denied) {
		qp->access_denied = true;
		qp->denied_wr = number;
	}
}

void weft_qp_complete(struct weft_cq_srq *queues, uint64_t wr_id, enum ibv_wc_status status)
{
	struct weft_qp *qp = weft_qp_find(queues, (uint32_t)(wr_id >> 32));

	if (!qp)
		return;
	if (status == IBV_WC_SUCCESS)
		weft_qp_release_wrs(qp, (uint32_t)wr_id);
	else
		record_failure(qp, (uint32_t)wr_id, status);
	if (qp->owner)
		queues->on_completion(qp);
}
