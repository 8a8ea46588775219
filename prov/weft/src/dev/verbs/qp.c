/* SPDX-License-Identifier: BSD-2-Clause */
/* Creating queue pairs, their state transitions (INIT, RTR, RTS, ERR), and destroying them. */
#include "dev/verbs/qp.h"

#include <errno.h>
#include <stdlib.h>

#include "base/os/process.h"
#include "base/param.h"

/* Inline data to ask for: weft's headers and 128 bytes of payload. Some adapters allow less. */
#define INLINE_WANTED 220U
#define PSN_MASK 0xffffffU
/*
 * A send fails after seven tries of 268 ms each. The retry count is 6, because Soft-RoCE takes 7 to
 * mean no limit.
 */
#define ACK_TIMEOUT 16
#define RETRIES 6
/* After a receiver-not-ready NAK, a send is retried every 0.64 ms, without limit. */
#define RNR_TIMER 12
#define RNR_RETRY_INFINITE 7
/*
 * How long a retired queue pair is kept. In the error state it may still complete a receive that it
 * had begun. Some libraries drop its completions when it is destroyed, which would lose the slot.
 */
#define QP_DESTROY_DELAY (100 * WEFT_MS)

/*
 * How long a released address handle is kept at most. No UD send takes this long, and an
 * unsignalled send may never be seen to complete.
 */
#define AH_DESTROY_DELAY WEFT_SECOND

#define OPS_UD ((uint64_t)IBV_QP_EX_WITH_SEND)
#define OPS_RC (OPS_UD | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE)
#ifdef HAVE_IBV_WR_FLUSH
#define OPS_FLUSH (OPS_RC | IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE)
#define ACCESS_FLUSH (IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT)
#else
#define OPS_FLUSH OPS_RC
#define ACCESS_FLUSH 0
#endif

/* An address handle that posted sends may still need. */
struct retired_ah {
	struct weft_list entry;
	struct ibv_ah *ah;
	uint32_t posted;
	uint64_t deadline;
};

static bool assign_id(struct weft_cq_srq *queues, struct weft_qp *qp)
{
	const uint32_t size = queues->qps_size;
	uint32_t index = 0;

	if (queues->qp_count == size) {
		const size_t larger = weft_max(2 * (size_t)size, 16);
		struct weft_qp **qps = realloc(queues->qps, larger * sizeof(struct weft_qp *));

		if (!qps)
			return false;
		memset(qps + size, 0, (larger - size) * sizeof(struct weft_qp *));
		queues->qps = qps;
		queues->qps_size = (uint32_t)larger;
	}
	while (queues->qps[index])
		index++;
	queues->qp_serial = queues->qp_serial % (UINT32_MAX / WEFT_QPS_MAX) + 1;
	qp->id = queues->qp_serial * WEFT_QPS_MAX + index;
	queues->qps[index] = qp;
	queues->qp_count++;
	return true;
}

/*
 * Creates qp->qp, for the ibv_wr calls in @ops, or for ibv_post_send() if @ops is 0. No verb
 * reports the inline limit, so smaller sizes are tried until one is accepted.
 */
static bool create(struct weft_qp *qp, enum ibv_qp_type type, uint64_t ops)
{
	const struct weft_cq_srq *queues = qp->queues;

	for (uint32_t wanted = INLINE_WANTED;; wanted = wanted > 64 ? wanted / 2 : 0) {
		struct ibv_qp_init_attr_ex attr = {
			.send_cq = queues->cq,
			.recv_cq = queues->cq,
			.srq = queues->srq,
			.cap = { .max_send_wr = WEFT_QP_DEPTH,
				 .max_send_sge = 1,
				 .max_inline_data = wanted },
			.qp_type = type,
			.comp_mask = IBV_QP_INIT_ATTR_PD |
				     (ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
			.pd = queues->pd_ref->pd,
			.send_ops_flags = ops,
		};

		qp->qp = ibv_create_qp_ex(queues->pd_ref->context, &attr);
		if (qp->qp) {
			qp->ex = ops ? ibv_qp_to_qp_ex(qp->qp) : NULL;
			qp->inline_max = (uint32_t)weft_min(attr.cap.max_inline_data,
							    INLINE_WANTED);
			return true;
		}
		if (!wanted || errno == EOPNOTSUPP)
			return false;
	}
}

/*
 * Checks the function pointers, since a library may accept send_ops_flags that it does not
 * implement.
 */
static bool has_flush_ops(const struct ibv_qp_ex *ex)
{
#ifdef HAVE_IBV_WR_FLUSH
	return ex && ex->wr_flush && ex->wr_atomic_write;
#else
	return false;
#endif
}

static struct weft_qp *fail_create(struct weft_qp *qp, int error)
{
	weft_qp_destroy(qp);
	errno = error;
	return NULL;
}

static struct weft_qp *open_qp(struct weft_cq_srq *queues, enum ibv_qp_type type, uint64_t best)
{
	const uint64_t least = type == IBV_QPT_RC ? OPS_RC : OPS_UD;
	const bool extended = weft_params.verbs_extended && !queues->pd_ref->ib_port.no_wr_api;
	struct weft_qp *qp;

	if (queues->qp_count >= weft_params.verbs_queue_pairs) {
		errno = ENOSPC;
		return NULL;
	}
	qp = calloc(1, sizeof(*qp));
	if (!qp || !assign_id(queues, qp)) {
		free(qp);
		return NULL;
	}
	qp->queues = queues;
	qp->psn = (uint32_t)weft_random() & PSN_MASK;
	weft_list_init(&qp->retired_entry);
	weft_list_init(&qp->retired_ahs);
	if (extended && best != least && create(qp, type, best))
		qp->has_flush = has_flush_ops(qp->ex);
	if (qp->qp || (extended && create(qp, type, least)) || create(qp, type, 0))
		return qp;
	return fail_create(qp, errno);
}

static int modify_to_init(const struct weft_qp *qp, struct ibv_qp_attr attr, int mask)
{
	const struct weft_ib_port *ib_port = &qp->queues->pd_ref->ib_port;

	attr.qp_state = IBV_QPS_INIT;
	attr.pkey_index = ib_port->pkey_index;
	attr.port_num = ib_port->port_num;
	return ibv_modify_qp(qp->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | mask);
}

struct weft_qp *weft_qp_create_rc(struct weft_cq_srq *queues, bool remote_access)
{
	struct weft_qp *qp = open_qp(queues, IBV_QPT_RC, OPS_RC | remote_access * OPS_FLUSH);
	struct ibv_qp_attr attr = { 0 };
	int error;

	if (!qp)
		return NULL;
	if (remote_access)
		attr.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
				       qp->has_flush * ACCESS_FLUSH;
	error = modify_to_init(qp, attr, IBV_QP_ACCESS_FLAGS);
	return error ? fail_create(qp, error) : qp;
}

struct weft_qp *weft_qp_create_ud(struct weft_cq_srq *queues, uint32_t qkey)
{
	struct weft_qp *qp = open_qp(queues, IBV_QPT_UD, OPS_UD);
	int error;

	if (!qp)
		return NULL;
	error = modify_to_init(qp, (struct ibv_qp_attr){ .qkey = qkey }, IBV_QP_QKEY);
	if (!error)
		error = ibv_modify_qp(qp->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR },
				      IBV_QP_STATE);
	if (!error)
		error = ibv_modify_qp(
			qp->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS, .sq_psn = qp->psn },
			IBV_QP_STATE | IBV_QP_SQ_PSN);
	return error ? fail_create(qp, error) : qp;
}

int weft_qp_connect(struct weft_qp *qp, const struct weft_remote_qp *remote)
{
	const struct weft_ib_port *ib_port = &qp->queues->pd_ref->ib_port;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR,
				    .path_mtu = remote->mtu,
				    .rq_psn = remote->psn & PSN_MASK,
				    .sq_psn = qp->psn,
				    .dest_qp_num = remote->qpn,
				    .ah_attr = remote->ah_attr,
				    .max_rd_atomic = remote->max_rd_atomic,
				    .max_dest_rd_atomic = ib_port->responder_resources,
				    .min_rnr_timer = RNR_TIMER,
				    .timeout = ACK_TIMEOUT,
				    .retry_cnt = RETRIES,
				    .rnr_retry = RNR_RETRY_INFINITE };
	const int error = ibv_modify_qp(qp->qp, &attr,
					IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
						IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
						IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

	if (error)
		return -abs(error);
	qp->mtu = remote->mtu;
	attr.qp_state = IBV_QPS_RTS;
	return -abs(ibv_modify_qp(qp->qp, &attr,
				  IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					  IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					  IBV_QP_MAX_QP_RD_ATOMIC));
}

void weft_qp_to_error(struct weft_qp *qp)
{
	ibv_modify_qp(qp->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	if (qp->failure == IBV_WC_SUCCESS)
		qp->failure = IBV_WC_WR_FLUSH_ERR;
}

void weft_qp_retire(struct weft_qp *qp, uint64_t now)
{
	weft_qp_to_error(qp);
	qp->owner = NULL;
	qp->destroy_time = now + QP_DESTROY_DELAY;
	weft_list_append(&qp->queues->retired, &qp->retired_entry);
}

void weft_qps_reap(struct weft_cq_srq *queues, uint64_t now)
{
	weft_list_each(node, &queues->retired) {
		struct weft_qp *qp = weft_container(node, struct weft_qp, retired_entry);

		if (now < qp->destroy_time)
			break;
		weft_qp_destroy(qp);
	}
}

static void destroy_retired_ahs(struct weft_qp *qp, uint64_t now)
{
	weft_list_each(node, &qp->retired_ahs) {
		struct retired_ah *retired_ah = weft_container(node, struct retired_ah, entry);

		if (now < retired_ah->deadline && !weft_qp_has_completed(qp, retired_ah->posted))
			break;
		ibv_destroy_ah(retired_ah->ah);
		weft_list_remove(&retired_ah->entry);
		free(retired_ah);
	}
}

void weft_qp_release_ah(struct weft_qp *qp, struct weft_ud_dest *ud_dest)
{
	struct retired_ah *retired_ah;
	uint64_t now;

	if (!ud_dest->ah)
		return;
	now = weft_now();
	retired_ah = malloc(sizeof(*retired_ah));
	if (retired_ah) {
		*retired_ah = (struct retired_ah){ .ah = ud_dest->ah,
						   .posted = qp->posted,
						   .deadline = now + AH_DESTROY_DELAY };
		weft_list_append(&qp->retired_ahs, &retired_ah->entry);
	} else {
		ibv_destroy_ah(ud_dest->ah);
	}
	ud_dest->ah = NULL;
	destroy_retired_ahs(qp, now);
}

void weft_qp_destroy(struct weft_qp *qp)
{
	struct weft_cq_srq *queues = qp->queues;

	if (qp->qp)
		ibv_destroy_qp(qp->qp);
	destroy_retired_ahs(qp, WEFT_NEVER);
	weft_qp_release_wrs(qp, qp->posted);
	weft_list_remove(&qp->retired_entry);
	queues->qps[qp->id % WEFT_QPS_MAX] = NULL;
	queues->qp_count--;
	free(qp);
}
