/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The verbs device's state for one transport (struct weft_verbs) and for each of its peers (struct
 * weft_rc_conn). A peer has its own RC queue pair, except that an unreliable transport uses one UD
 * queue pair for all peers.
 *
 * A transport opens the adapter when it first connects to a peer that has one. It closes the
 * adapter again when the adapter port changes or fails, and then sets up all queue pairs anew. The
 * dev/rel connections above them stay up meanwhile.
 */
#ifndef WEFT_DEV_VERBS_RC_CONN_H
#define WEFT_DEV_VERBS_RC_CONN_H

#include "dev/alt_dev.h"
#include "dev/verbs/qp_connector.h"

/* The UD Q_Key. Any value with the top bit clear works; the others are privileged. */
#define WEFT_QKEY 0x77656674U

struct weft_verbs {
	struct weft_alt_dev alt_dev;
	struct weft_transport *transport;
	struct weft_rel_ep *rel_ep;
	bool open; /* pd_ref and queues are open */
	bool stale; /* close the adapter once dev/rel and the connector no longer use it */
	int epoll_fd;
	int open_error; /* error of the last attempt to open the adapter, or 0 */
	uint64_t retry_time; /* earliest time to try again after open_error */
	struct weft_qp *ud_qp; /* the one queue pair of an unreliable transport, or NULL */
	struct weft_list rc_conns;
	struct weft_list mrs;
	size_t mr_count;
	struct weft_pd_ref pd_ref;
	struct weft_connector connector;
	struct weft_cq_srq queues;
};

enum weft_rc_conn_state {
	WEFT_RC_IDLE,
	WEFT_RC_QP_CREATED, /* our queue pair exists; waiting for the peer's parameters */
	WEFT_RC_CONNECTING, /* a connector thread is moving our queue pair to RTS */
	WEFT_RC_CONNECTED, /* our queue pair is in RTS; waiting for the peer's READY */
	WEFT_RC_PROBING, /* both ends are ready; waiting for the ack of a probe */
	WEFT_RC_ESTABLISHED,
};

struct weft_rc_conn {
	struct weft_alt_path alt_path;
	struct weft_qp *qp; /* NULL in WEFT_RC_IDLE */
	const struct weft_ud_dest *to; /* &ud_dest on a UD queue pair, NULL on RC */
	bool send_blocked;
	struct weft_verbs *verbs;
	struct weft_rel_conn *rel;
	struct weft_list entry;
	struct weft_ud_dest ud_dest;
	struct weft_rdma rdma;

	enum weft_rc_conn_state state;
	struct weft_connect_request *request; /* the connect request in progress, or NULL */
	int connect_error; /* result of the last connect request */
	bool peer_ready; /* the peer has sent READY in this attempt */
	uint32_t attempt;
	uint8_t backoff; /* doublings of the retransmission interval so far */
	/*
	 * Retransmissions of the parameters or the probe in this step of the attempt; at TRIES the
	 * attempt fails.
	 */
	uint8_t retries;
	uint8_t failures; /* consecutive failed attempts */
	uint8_t peer_caps; /* the peer's enum weft_qp_cap bits */
	uint64_t attempt_start; /* when the current or last attempt began */
	uint64_t down_since; /* when the state last left ESTABLISHED, or else creation time */
};

/* Operations that a queue pair accepts from the peer: the bits of weft_qp_params.caps. */
enum weft_qp_cap { WEFT_QP_CAP_RDMA = 1 << 0, WEFT_QP_CAP_FLUSH = 1 << 1 };

/* verbs.c */

/* Opens the adapter, the CQ and the SRQ, unless they are open. Returns 0 or a negative error. */
int weft_verbs_ensure_open(struct weft_verbs *verbs);

/* qp_setup.c */

int weft_rc_conn_open(struct weft_verbs *verbs, struct weft_chan *chan, struct weft_rel_conn *rel);
/* Releases the queue pair, informs the peer, logs @why, and schedules a new attempt. */
void weft_rc_conn_reset(struct weft_rc_conn *rc, const char *why);
/* Collects the requests that the connector has finished. */
void weft_rc_conns_reap_connects(struct weft_verbs *verbs);
/* The on_completion callback of struct weft_cq_srq. */
void weft_rc_conn_on_completion(struct weft_qp *qp);

/* rdma_ops.c */

extern const struct weft_rdma_ops weft_verbs_rdma_ops;
/* Returns a fresh iova at which to register a remotely accessible buffer at @address. */
uint64_t weft_next_iova(uintptr_t address);
/* Deregisters all application buffers, before the protection domain is released. */
void weft_verbs_dereg_all(struct weft_verbs *verbs);

#endif
