/* SPDX-License-Identifier: BSD-2-Clause */
/* A queue pair's states, from its making to its end. */
#include "dev/verbs/qp.h"

#include <errno.h>
#include <stdlib.h>

#include "base/os/process.h"
#include "base/param.h"

/* It has room for the headers and a body of 128 bytes. Adapters differ in what they give. */
#define INLINE_WANTED 220U
#define PSN_MASK 0xffffffU
/* A path is given up after seven tries of 268 ms. To Soft-RoCE, seven retries mean no limit. */
#define ACK_TIMEOUT 16
#define RETRIES 6
/* A peer whose receive queue is empty is tried every 0.64 ms, for ever. */
#define RNR_TIMER 12
#define RNR_FOR_EVER 7
/*
 * A queue pair in error may yet complete a receive that it had begun. Some libraries drop its
 * completions when it is destroyed, and the slot would be lost.
 */
#define RETIREMENT (100 * WEFT_MS)

/* No unreliable send waits so long. One that was not signalled may never be seen to end. */
#define LAPSE WEFT_SECOND

#define OPS_UNRELIABLE ((uint64_t)IBV_QP_EX_WITH_SEND)
#define OPS_RELIABLE (OPS_UNRELIABLE | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_RDMA_WRITE)
#ifdef HAVE_IBV_WR_FLUSH
#define OPS_PLACING (OPS_RELIABLE | IBV_QP_EX_WITH_FLUSH | IBV_QP_EX_WITH_ATOMIC_WRITE)
#define ACCESS_PLACING (IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT)
#else
#define OPS_PLACING OPS_RELIABLE
#define ACCESS_PLACING 0
#endif

/* An address handle that posted sends may still need. */
struct lapsed {
	struct weft_list link;
	struct ibv_ah *ah;
	uint32_t posted;
	uint64_t end;
};

static bool find_place(struct weft_queues *queues, struct weft_qp *qp)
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
	queues->next_qp = queues->next_qp % (UINT32_MAX / WEFT_QPS_MAX) + 1;
	qp->id = queues->next_qp * WEFT_QPS_MAX + index;
	queues->qps[index] = qp;
	queues->qp_count++;
	return true;
}

/* With no @ops it is made for ibv_post_send(). No verb tells how much can go inline. */
static bool create(struct weft_qp *qp, enum ibv_qp_type type, uint64_t ops)
{
	const struct weft_queues *queues = qp->queues;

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
			.pd = queues->tenancy->pd,
			.send_ops_flags = ops,
		};

		qp->qp = ibv_create_qp_ex(queues->tenancy->context, &attr);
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

/* A library may accept operations that it does not have. */
static bool has_placing(const struct ibv_qp_ex *ex)
{
#ifdef HAVE_IBV_WR_FLUSH
	return ex && ex->wr_flush && ex->wr_atomic_write;
#else
	return false;
#endif
}

static struct weft_qp *give_up(struct weft_qp *qp, int error)
{
	weft_qp_destroy(qp);
	errno = error;
	return NULL;
}

static struct weft_qp *open_qp(struct weft_queues *queues, enum ibv_qp_type type, uint64_t best)
{
	const uint64_t least = type == IBV_QPT_RC ? OPS_RELIABLE : OPS_UNRELIABLE;
	const bool extended = weft_params.verbs_extended && !queues->tenancy->berth.posts_plainly;
	struct weft_qp *qp;

	if (queues->qp_count >= weft_params.verbs_queue_pairs) {
		errno = ENOSPC;
		return NULL;
	}
	qp = calloc(1, sizeof(*qp));
	if (!qp || !find_place(queues, qp)) {
		free(qp);
		return NULL;
	}
	qp->queues = queues;
	qp->psn = (uint32_t)weft_random() & PSN_MASK;
	weft_list_init(&qp->link);
	weft_list_init(&qp->lapsed);
	if (extended && best != least && create(qp, type, best))
		qp->places = has_placing(qp->ex);
	if (qp->qp || (extended && create(qp, type, least)) || create(qp, type, 0))
		return qp;
	return give_up(qp, errno);
}

static int initialize(const struct weft_qp *qp, struct ibv_qp_attr attr, int mask)
{
	const struct weft_berth *berth = &qp->queues->tenancy->berth;

	attr.qp_state = IBV_QPS_INIT;
	attr.pkey_index = berth->pkey_index;
	attr.port_num = berth->port;
	return ibv_modify_qp(qp->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | mask);
}

struct weft_qp *weft_qp_open_reliable(struct weft_queues *queues, bool exposed)
{
	struct weft_qp *qp = open_qp(queues, IBV_QPT_RC, OPS_RELIABLE | exposed * OPS_PLACING);
	struct ibv_qp_attr attr = { 0 };
	int error;

	if (!qp)
		return NULL;
	if (exposed)
		attr.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
				       qp->places * ACCESS_PLACING;
	error = initialize(qp, attr, IBV_QP_ACCESS_FLAGS);
	return error ? give_up(qp, error) : qp;
}

struct weft_qp *weft_qp_open_unreliable(struct weft_queues *queues, uint32_t qkey)
{
	struct weft_qp *qp = open_qp(queues, IBV_QPT_UD, OPS_UNRELIABLE);
	int error;

	if (!qp)
		return NULL;
	error = initialize(qp, (struct ibv_qp_attr){ .qkey = qkey }, IBV_QP_QKEY);
	if (!error)
		error = ibv_modify_qp(qp->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTR },
				      IBV_QP_STATE);
	if (!error)
		error = ibv_modify_qp(
			qp->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS, .sq_psn = qp->psn },
			IBV_QP_STATE | IBV_QP_SQ_PSN);
	return error ? give_up(qp, error) : qp;
}

int weft_qp_connect(struct weft_qp *qp, const struct weft_partner *partner)
{
	const struct weft_berth *berth = &qp->queues->tenancy->berth;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR,
				    .path_mtu = partner->mtu,
				    .rq_psn = partner->psn & PSN_MASK,
				    .sq_psn = qp->psn,
				    .dest_qp_num = partner->qpn,
				    .ah_attr = partner->path,
				    .max_rd_atomic = partner->reads,
				    .max_dest_rd_atomic = berth->reads_served,
				    .min_rnr_timer = RNR_TIMER,
				    .timeout = ACK_TIMEOUT,
				    .retry_cnt = RETRIES,
				    .rnr_retry = RNR_FOR_EVER };
	const int error = ibv_modify_qp(qp->qp, &attr,
					IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU |
						IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
						IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);

	if (error)
		return -abs(error);
	qp->mtu = partner->mtu;
	attr.qp_state = IBV_QPS_RTS;
	return -abs(ibv_modify_qp(qp->qp, &attr,
				  IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
					  IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
					  IBV_QP_MAX_QP_RD_ATOMIC));
}

void weft_qp_fail(struct weft_qp *qp)
{
	ibv_modify_qp(qp->qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
	if (qp->failure == IBV_WC_SUCCESS)
		qp->failure = IBV_WC_WR_FLUSH_ERR;
}

void weft_qp_retire(struct weft_qp *qp, uint64_t now)
{
	weft_qp_fail(qp);
	qp->owner = NULL;
	qp->end = now + RETIREMENT;
	weft_list_append(&qp->queues->retired, &qp->link);
}

void weft_qps_reap(struct weft_queues *queues, uint64_t now)
{
	weft_list_each(node, &queues->retired) {
		struct weft_qp *qp = weft_container(node, struct weft_qp, link);

		if (now < qp->end)
			break;
		weft_qp_destroy(qp);
	}
}

static void destroy_lapsed(struct weft_qp *qp, uint64_t now)
{
	weft_list_each(node, &qp->lapsed) {
		struct lapsed *lapsed = weft_container(node, struct lapsed, link);

		if (now < lapsed->end && !weft_qp_has_done(qp, lapsed->posted))
			break;
		ibv_destroy_ah(lapsed->ah);
		weft_list_remove(&lapsed->link);
		free(lapsed);
	}
}

void weft_qp_forget(struct weft_qp *qp, struct weft_target_qp *target)
{
	struct lapsed *lapsed;
	uint64_t now;

	if (!target->ah)
		return;
	now = weft_now();
	lapsed = malloc(sizeof(*lapsed));
	if (lapsed) {
		*lapsed = (struct lapsed){ .ah = target->ah,
					   .posted = qp->posted,
					   .end = now + LAPSE };
		weft_list_append(&qp->lapsed, &lapsed->link);
	} else {
		ibv_destroy_ah(target->ah);
	}
	target->ah = NULL;
	destroy_lapsed(qp, now);
}

void weft_qp_destroy(struct weft_qp *qp)
{
	struct weft_queues *queues = qp->queues;

	if (qp->qp)
		ibv_destroy_qp(qp->qp);
	destroy_lapsed(qp, WEFT_NEVER);
	weft_qp_release(qp, qp->posted);
	weft_list_remove(&qp->link);
	queues->qps[qp->id % WEFT_QPS_MAX] = NULL;
	queues->qp_count--;
	free(qp);
}
