/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A queue pair: reliable and connected to one peer, or unreliable and for any.
 *
 * Its work requests are numbered, and finish in order. Few are signalled, and a completion stands
 * for all before it. No call posts more than the send queue holds.
 *
 * Errors: one that has failed takes nothing more, and can only be retired.
 */
#ifndef WEFT_DEV_VERBS_QP_H
#define WEFT_DEV_VERBS_QP_H

#include "dev/verbs/cq_srq.h"

#define WEFT_QP_DEPTH 128U
/* The low bits of an id are its place among the queues' queue pairs. */
#define WEFT_QPS_MAX 65536U

struct weft_qp {
	struct ibv_qp_ex *ex; /* NULL if the adapter lacks the ibv_wr calls */
	struct ibv_qp *qp;
	struct weft_cq_srq *queues;
	void *owner;
	uint32_t id; /* never 0, and not soon used again */
	uint32_t inline_max;
	uint32_t posted;
	uint32_t signalled; /* how many had been posted when one last was */
	uint32_t completed;
	uint16_t slots_held; /* slots */
	uint16_t unsignalled_slots; /* of those, by requests since the last that was signalled */
	enum ibv_wc_status failure; /* IBV_WC_SUCCESS until it has failed */
	int post_errno; /* the errno, if it failed by refusing a request */
	uint32_t denied_wr; /* with access_denied: the number of the request that got that error */
	bool access_denied; /* the responder has answered with a remote access error */
	uint32_t psn;
	uint8_t mtu; /* of its path, once it is connected */
	bool has_flush; /* it can post FLUSH and ATOMIC WRITE */
	struct weft_list retired_ahs; /* address handles, oldest first */
	struct weft_list retired_entry; /* once it is retired */
	uint64_t destroy_time;
	uint16_t slots[WEFT_QP_DEPTH]; /* of each request, or 0 */
};

/* The other end of a reliable one. */
struct weft_remote_qp {
	struct ibv_ah_attr ah_attr;
	uint32_t qpn;
	uint32_t psn;
	uint8_t mtu;
	uint8_t max_rd_atomic;
};

/* Where an unreliable one sends. */
struct weft_ud_dest {
	struct ibv_ah *ah;
	uint32_t qpn;
	uint32_t qkey;
};

/* qp.c. The first two leave errno if they fail. */

/* Unless it is @exposed, a peer can do nothing by it but send. */
struct weft_qp *weft_qp_create_rc(struct weft_cq_srq *queues, bool remote_access);
/* It is ready at once. */
struct weft_qp *weft_qp_create_ud(struct weft_cq_srq *queues, uint32_t qkey);
/* On RoCE this waits for the partner's link address, for up to a second: see connector.h. */
int weft_qp_connect(struct weft_qp *qp, const struct weft_remote_qp *remote);
/* Destroys the address handle, if there is one, once no posted send needs it. */
void weft_qp_release_ah(struct weft_qp *qp, struct weft_ud_dest *ud_dest);
/* When it returns, the adapter does no more of the work. */
void weft_qp_to_error(struct weft_qp *qp);
/* Fails it, and leaves it to be destroyed once it can no longer hold a receive slot. */
void weft_qp_retire(struct weft_qp *qp, uint64_t now);
/* For the queues. The completion queue has just been found empty. */
void weft_qps_reap(struct weft_cq_srq *queues, uint64_t now);
void weft_qp_destroy(struct weft_qp *qp);

/* NULL if it has been destroyed. */
static inline struct weft_qp *weft_qp_find(const struct weft_cq_srq *queues, uint32_t id)
{
	const uint32_t index = id % WEFT_QPS_MAX;
	struct weft_qp *qp = index < queues->qps_size ? queues->qps[index] : NULL;

	return qp && qp->id == id ? qp : NULL;
}

/* post.c. These give -EAGAIN if there is no room, and -EIO if it has failed. */

/* How many datagrams of @len bytes it would take now. */
uint32_t weft_qp_room(const struct weft_qp *qp, size_t len);
/* As the send() of struct weft_dgram_ops, with one doorbell. @to is NULL for a reliable one. */
int weft_qp_send(struct weft_qp *qp, const struct weft_ud_dest *to, const uint8_t *bytes,
		 size_t len, size_t stride);
/* An RDMA read or write, which is signalled. */
int weft_qp_post_rdma(struct weft_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge local,
		      uint64_t remote, uint32_t rkey);

/*
 * With qp->places: an RDMA write of up to WEFT_SLOT_BYTES or an atomic write, and then a FLUSH to
 * persistence of the range, which is signalled. The bytes are copied. If the first of these
 * requests gets a remote access error, nothing was written.
 */
int weft_qp_post_write_flush(struct weft_qp *qp, enum weft_rdma_flush_op op, struct iovec bytes,
			     uint64_t remote, uint32_t rkey);

/* For the queues. */
void weft_qp_complete(struct weft_cq_srq *queues, uint64_t wr_id, enum ibv_wc_status status);
/* Gives back what the requests before number @end hold. */
void weft_qp_release_wrs(struct weft_qp *qp, uint32_t end);

/* Whether the first @count requests have all succeeded. */
static inline bool weft_qp_has_completed(const struct weft_qp *qp, uint32_t count)
{
	return (int32_t)(qp->completed - count) >= 0;
}

#endif
