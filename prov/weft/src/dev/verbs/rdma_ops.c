/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * RDMA READ, WRITE and FLUSH on the application's memory, with one registration per transfer.
 *
 * A remotely accessible buffer is registered at an iova made of a serial number and the low bits of
 * its virtual address. Drivers reuse an rkey at once, and the serial number keeps a stale rkey and
 * address from reaching a later registration.
 */
#include <errno.h>
#include <stdlib.h>

#include "base/checker.h"
#include "base/log.h"
#include "dev/verbs/rc_conn.h"

/*
 * Limit on registrations. A rendezvous may wait indefinitely for its receive, and must not use up
 * the process's allowance of locked memory.
 */
#define MRS_MAX 256
/* Longest RDMA work request. It is limited because SENDs on the queue pair wait behind it. */
#define WR_LEN_MAX WEFT_MIB
#define SERIAL_SHIFT 40
/*
 * mlx4 chooses its translation blocks, of up to this size, from the CPU address, and then takes the
 * offset in a block from the iova. So the two must agree in all lower bits.
 */
#define TRANSLATION_BLOCK_MAX (UINT64_C(1) << 31)

#ifdef HAVE_IBV_WR_FLUSH
#define ACCESS_FLUSH (IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT)
#else
#define ACCESS_FLUSH 0
#endif

static_assert(WEFT_RDMA_FLUSH_WRITE_MAX <= WEFT_SLOT_BYTES, "a flushed write must fit in a slot");

struct rdma_mr {
	struct weft_rdma_handle base;
	struct weft_list entry;
	struct weft_verbs *verbs;
	struct ibv_mr *mr; /* NULL once deregistered */

	/* The remaining fields are used only for an RDMA READ or WRITE that we issue. */
	uint32_t qp_id;
	uint32_t first_wr; /* first_wr and last_wr are work request numbers, valid if posted > 0 */
	uint32_t last_wr;
	enum ibv_wr_opcode opcode;
	struct weft_rdma_addr remote;
	size_t posted;
};

static struct weft_rc_conn *rc_conn_of(struct weft_rdma *rdma)
{
	return weft_container(rdma, struct weft_rc_conn, rdma);
}

static struct rdma_mr *rdma_mr_of(struct weft_rdma_handle *handle)
{
	return weft_container(handle, struct rdma_mr, base);
}

uint64_t weft_next_iova(uintptr_t address)
{
	static atomic_uint serial;

	return (uint64_t)(atomic_fetch_add(&serial, 1) % UINT16_MAX + 1) << SERIAL_SHIFT |
	       address % TRANSLATION_BLOCK_MAX;
}

static bool peer_supports(const struct weft_rc_conn *rc, enum weft_qp_cap cap)
{
	return rc->state == WEFT_RC_ESTABLISHED && (rc->peer_caps & cap);
}

static struct rdma_mr *register_mr(struct weft_verbs *verbs, struct iovec bytes, uint64_t address,
				   unsigned int access)
{
	struct rdma_mr *rmr = verbs->mr_count < MRS_MAX ? calloc(1, sizeof(*rmr)) : NULL;

	if (!rmr)
		return NULL;
	rmr->mr = ibv_reg_mr_iova2(verbs->pd_ref.pd, bytes.iov_base, bytes.iov_len, address,
				   access);
	if (!rmr->mr) {
		weft_info(EP_DATA,
			  "cannot register %zu bytes (%s); sending them in packets instead\n",
			  bytes.iov_len, strerror(errno));
		free(rmr);
		return NULL;
	}
	rmr->base.ops = &weft_verbs_rdma_ops;
	rmr->verbs = verbs;
	/* Memory checkers do not see the adapter's writes, so mark the buffer as initialized. */
	if ((access & IBV_ACCESS_LOCAL_WRITE) && !(access & ACCESS_FLUSH))
		weft_mark_defined(bytes.iov_base, bytes.iov_len);
	weft_list_append(&verbs->mrs, &rmr->entry);
	verbs->mr_count++;
	return rmr;
}

static bool can_flush(struct weft_rdma *rdma)
{
	return peer_supports(rc_conn_of(rdma), WEFT_QP_CAP_FLUSH) &&
	       rc_conn_of(rdma)->qp->has_flush;
}

static struct weft_rdma_handle *reg_remote_mr(struct weft_rdma *rdma, struct iovec bytes,
					      enum weft_rdma_access type)
{
	static const unsigned int access[] = {
		[WEFT_RDMA_ACCESS_READ] = IBV_ACCESS_REMOTE_READ,
		[WEFT_RDMA_ACCESS_WRITE] = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
		[WEFT_RDMA_ACCESS_FLUSH] = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
					   ACCESS_FLUSH,
	};
	const struct weft_rc_conn *rc = rc_conn_of(rdma);
	const uint64_t iova = weft_next_iova((uintptr_t)bytes.iov_base);
	struct rdma_mr *rmr = peer_supports(rc, WEFT_QP_CAP_RDMA) ?
				      register_mr(rc->verbs, bytes, iova, access[type]) :
				      NULL;

	if (!rmr)
		return NULL;
	rmr->base.addr = (struct weft_rdma_addr){ iova, rmr->mr->rkey };
	return &rmr->base;
}

static bool is_pending(const struct weft_qp *qp, uint32_t last)
{
	return qp && qp->failure == IBV_WC_SUCCESS && !weft_qp_has_completed(qp, last);
}

/* Returns the status of work requests @first to @last, with the codes of weft_rdma_ops.poll(). */
static int wr_status(const struct weft_qp *qp, uint32_t first, uint32_t last)
{
	if (is_pending(qp, last))
		return -FI_EINPROGRESS;
	if (!qp)
		return -FI_EIO;
	/*
	 * If weft moved the QP to the error state, unread completions may still give the outcome.
	 */
	if (!weft_qp_has_completed(qp, last))
		weft_cq_srq_drain(qp->queues);
	if (weft_qp_has_completed(qp, last))
		return 0;
	return qp->access_denied && qp->denied_wr == first ? -FI_ECANCELED : -FI_EIO;
}

static struct weft_qp *qp_of(const struct rdma_mr *rmr)
{
	return rmr->mr && rmr->qp_id ? weft_qp_find(&rmr->verbs->queues, rmr->qp_id) : NULL;
}

/* Implements weft_rdma_ops.poll(). A long transfer is posted one work request at a time. */
static int poll_rdma(struct weft_rdma_handle *base)
{
	struct rdma_mr *rmr = rdma_mr_of(base);
	struct weft_qp *qp = qp_of(rmr);
	size_t len;
	int ret;

	if (!rmr->qp_id)
		return rmr->mr ? 0 : -FI_EIO;
	if (rmr->posted) {
		ret = wr_status(qp, rmr->first_wr, rmr->last_wr);
		if (ret || rmr->posted == rmr->mr->length)
			return ret;
	}
	if (!qp || qp->failure != IBV_WC_SUCCESS)
		return rmr->posted ? -FI_EIO : -FI_ECANCELED;
	len = weft_min(rmr->mr->length - rmr->posted,
		       weft_min(WR_LEN_MAX, rmr->verbs->pd_ref.ib_port.message_max));
	ret = weft_qp_post_rdma(qp, rmr->opcode,
				(struct ibv_sge){ (uintptr_t)rmr->mr->addr + rmr->posted,
						  (uint32_t)len, rmr->mr->lkey },
				rmr->remote.iova + rmr->posted, rmr->remote.rkey);
	if (ret == -EAGAIN)
		return -FI_EINPROGRESS;
	if (!rmr->posted)
		rmr->first_wr = qp->posted;
	rmr->last_wr = qp->posted;
	rmr->posted += len;
	return ret ? -FI_EIO : -FI_EINPROGRESS;
}

static struct weft_rdma_handle *start_rw(struct weft_rdma *rdma, struct iovec bytes,
					 struct weft_rdma_addr remote, bool write)
{
	const struct weft_rc_conn *rc = rc_conn_of(rdma);
	struct rdma_mr *rmr = peer_supports(rc, WEFT_QP_CAP_RDMA) ?
				      register_mr(rc->verbs, bytes, (uintptr_t)bytes.iov_base,
						  write ? 0 : IBV_ACCESS_LOCAL_WRITE) :
				      NULL;

	if (!rmr)
		return NULL;
	rmr->qp_id = rc->qp->id;
	rmr->opcode = write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
	rmr->remote = remote;
	return &rmr->base;
}

/*
 * Deregisters the buffer. Work requests that are still pending on it can be cancelled only by
 * moving their whole queue pair to the error state.
 */
static void deregister(struct rdma_mr *rmr)
{
	struct weft_qp *qp = qp_of(rmr);

	if (rmr->posted && is_pending(qp, rmr->last_wr)) {
		weft_qp_to_error(qp);
		weft_rc_conn_on_completion(qp);
	}
	if (rmr->mr)
		ibv_dereg_mr(rmr->mr);
	rmr->mr = NULL;
}

static void release(struct weft_rdma_handle *base)
{
	struct rdma_mr *rmr = rdma_mr_of(base);

	deregister(rmr);
	weft_list_remove(&rmr->entry);
	rmr->verbs->mr_count--;
	free(rmr);
}

void weft_verbs_dereg_all(struct weft_verbs *verbs)
{
	weft_list_each(node, &verbs->mrs)
		deregister(weft_container(node, struct rdma_mr, entry));
}

static int post_flush(struct weft_rdma *rdma, enum weft_rdma_flush_op op, struct iovec bytes,
		      struct weft_rdma_addr remote, struct weft_rdma_flush_id *flush_id)
{
	struct weft_qp *qp = rc_conn_of(rdma)->qp;
	uint32_t before;
	int ret;

	if (!can_flush(rdma) ||
	    (op == WEFT_RDMA_ATOMIC_WRITE_FLUSH && remote.iova % sizeof(uint64_t)))
		return -FI_EOPNOTSUPP;
	before = qp->posted;
	ret = weft_qp_post_write_flush(qp, op, bytes, remote.iova, remote.rkey);
	if (qp->failure != IBV_WC_SUCCESS)
		weft_rc_conn_on_completion(qp);
	/*
	 * Requests whose post failed may still have been sent. They count as posted, and
	 * poll_flush() reports the failure.
	 */
	*flush_id = (struct weft_rdma_flush_id){ qp->id, before + 1, qp->posted };
	return qp->posted == before ? ret : 0;
}

static int poll_flush(struct weft_rdma *rdma, struct weft_rdma_flush_id flush_id)
{
	return wr_status(weft_qp_find(&rc_conn_of(rdma)->verbs->queues, flush_id.qp_id),
			 flush_id.first, flush_id.last);
}

const struct weft_rdma_ops weft_verbs_rdma_ops = { reg_remote_mr, start_rw,   poll_rdma, release,
						   can_flush,	  post_flush, poll_flush };
