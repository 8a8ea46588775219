/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A queue pair: RC and connected to one peer, or UD.
 *
 * Send work requests are numbered, and complete in order. Few are signalled, and a completion also
 * completes all earlier requests. No call posts more than the send queue holds.
 *
 * Errors: a queue pair that has failed accepts no more work, and can only be retired.
 */
#ifndef WEFT_DEV_VERBS_QP_H
#define WEFT_DEV_VERBS_QP_H

#include "dev/verbs/cq_srq.h"

#define WEFT_QP_DEPTH 128U
/* A queue pair's id modulo this limit is its index in weft_cq_srq.qps. */
#define WEFT_QPS_MAX 65536U

struct weft_qp {
	struct ibv_qp_ex *ex; /* NULL if the adapter lacks the ibv_wr calls */
	struct ibv_qp *qp;
	struct weft_cq_srq *queues;
	void *owner;
	uint32_t id; /* never 0, and not reused for a long time */
	uint32_t inline_max;
	uint32_t posted;
	uint32_t signalled; /* number of the last signalled work request */
	uint32_t completed;
	uint16_t slots_held; /* send slots that uncompleted requests hold */
	uint16_t unsignalled_slots; /* slots taken since the last signalled request */
	enum ibv_wc_status failure; /* IBV_WC_SUCCESS until the queue pair fails */
	int post_errno; /* errno of the failed post, if that was the failure */
	uint32_t denied_wr; /* with access_denied: number of the request that was denied */
	bool access_denied; /* the responder returned a remote access error */
	uint32_t psn;
	uint8_t mtu; /* path MTU as an enum ibv_mtu, once connected */
	bool has_flush; /* the queue pair can post FLUSH and ATOMIC WRITE */
	struct weft_list retired_ahs; /* address handles that await destruction, oldest first */
	struct weft_list retired_entry; /* in weft_cq_srq.retired */
	uint64_t destroy_time;
	uint16_t slots[WEFT_QP_DEPTH]; /* the send slot of each work request, or 0 */
};

/* The peer's end of an RC connection. */
struct weft_remote_qp {
	struct ibv_ah_attr ah_attr;
	uint32_t qpn;
	uint32_t psn;
	uint8_t mtu;
	uint8_t max_rd_atomic;
};

/* The destination of a UD send. */
struct weft_ud_dest {
	struct ibv_ah *ah;
	uint32_t qpn;
	uint32_t qkey;
};

/* qp.c. The two create functions return NULL and set errno on failure. */

/* Creates an RC queue pair in INIT. Without @remote_access, the peer can only SEND to it. */
struct weft_qp *weft_qp_create_rc(struct weft_cq_srq *queues, bool remote_access);
/* Creates a UD queue pair, and moves it to RTS. */
struct weft_qp *weft_qp_create_ud(struct weft_cq_srq *queues, uint32_t qkey);
/*
 * Moves an RC queue pair through RTR to RTS. On RoCE this blocks for up to a second while the
 * peer's MAC address is resolved: see qp_connector.h.
 */
int weft_qp_connect(struct weft_qp *qp, const struct weft_remote_qp *remote);
/* Clears @ud_dest's address handle, if any, and destroys it once no posted send needs it. */
void weft_qp_release_ah(struct weft_qp *qp, struct weft_ud_dest *ud_dest);
/* Moves the queue pair to the error state. On return, the adapter executes no more of its work. */
void weft_qp_to_error(struct weft_qp *qp);
/*
 * Moves the queue pair to the error state, and schedules its destruction for when it can no longer
 * hold a receive slot.
 */
void weft_qp_retire(struct weft_qp *qp, uint64_t now);
/* Destroys the retired queue pairs that are due. The CQ must just have been found empty. */
void weft_qps_reap(struct weft_cq_srq *queues, uint64_t now);
void weft_qp_destroy(struct weft_qp *qp);

/* Returns the queue pair with @id, or NULL if it has been destroyed. */
static inline struct weft_qp *weft_qp_find(const struct weft_cq_srq *queues, uint32_t id)
{
	const uint32_t index = id % WEFT_QPS_MAX;
	struct weft_qp *qp = index < queues->qps_size ? queues->qps[index] : NULL;

	return qp && qp->id == id ? qp : NULL;
}

/* qp_post.c. Posting returns -EAGAIN if there is no room, and -EIO if the queue pair has failed. */

/* Returns how many datagrams of @len bytes can be posted now. */
uint32_t weft_qp_room(const struct weft_qp *qp, size_t len);
/*
 * Posts @len bytes as SENDs of @stride bytes each, with one doorbell, and returns how many were
 * posted. @to is NULL for an RC queue pair.
 */
int weft_qp_send(struct weft_qp *qp, const struct weft_ud_dest *to, const uint8_t *bytes,
		 size_t len, size_t stride);
/* Posts a signalled RDMA READ or WRITE. */
int weft_qp_post_rdma(struct weft_qp *qp, enum ibv_wr_opcode opcode, struct ibv_sge local,
		      uint64_t remote, uint32_t rkey);

/*
 * Posts an RDMA WRITE of up to WEFT_SLOT_BYTES, an ATOMIC WRITE or no write, and then a signalled
 * FLUSH of the range to persistence. Requires qp->has_flush. @bytes are copied. If the first of
 * these requests gets a remote access error, nothing was written.
 */
int weft_qp_post_write_flush(struct weft_qp *qp, enum weft_rdma_flush_op op, struct iovec bytes,
			     uint64_t remote, uint32_t rkey);

/* Handles a send completion from the CQ. */
void weft_qp_complete(struct weft_cq_srq *queues, uint64_t wr_id, enum ibv_wc_status status);
/* Marks the work requests up to number @end as completed, and frees their send slots. */
void weft_qp_release_wrs(struct weft_qp *qp, uint32_t end);

/* Returns whether the first @count work requests have all succeeded. */
static inline bool weft_qp_has_completed(const struct weft_qp *qp, uint32_t count)
{
	return (int32_t)(qp->completed - count) >= 0;
}

#endif
