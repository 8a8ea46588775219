/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A port's part of the verbs device, and its way to each peer.
 *
 * A port opens the adapter when it first meets a peer that has one. It closes it again when
 * anything happens to its berth, and all its ways then start anew. Their links go on meanwhile.
 */
#ifndef WEFT_DEV_VERBS_RC_CONN_H
#define WEFT_DEV_VERBS_RC_CONN_H

#include "dev/alt_dev.h"
#include "dev/verbs/qp_connector.h"

/* Any would do that has its top bit clear, since others are for the privileged. */
#define WEFT_QKEY 0x77656674U

struct weft_verbs {
	struct weft_alt_dev alt_dev;
	struct weft_transport *transport;
	struct weft_rel_ep *rel_ep;
	bool open; /* the tenancy and the queues are */
	bool stale; /* they are to be closed, once the hub and the connector have done with them */
	int epoll_fd;
	int open_error; /* why they could last not be opened, or 0 */
	uint64_t retry_time; /* until when that is not tried again */
	struct weft_qp *ud_qp; /* an unreliable port's one queue pair */
	struct weft_list rc_conns;
	struct weft_list mrs;
	size_t mr_count;
	struct weft_pd_ref pd_ref;
	struct weft_connector connector;
	struct weft_cq_srq queues;
};

enum weft_rc_conn_state {
	WEFT_RC_IDLE,
	WEFT_RC_QP_CREATED, /* it has a queue pair */
	WEFT_RC_CONNECTING, /* in the connector */
	WEFT_RC_CONNECTED, /* to the peer's */
	WEFT_RC_PROBING, /* and that to ours */
	WEFT_RC_ESTABLISHED,
};

struct weft_rc_conn {
	struct weft_alt_path alt_path;
	struct weft_qp *qp; /* NULL while it rests */
	const struct weft_ud_dest *to; /* NULL if that is reliable */
	bool send_blocked;
	struct weft_verbs *verbs;
	struct weft_rel_conn *rel;
	struct weft_list entry;
	struct weft_ud_dest ud_dest;
	struct weft_rdma rdma;

	enum weft_rc_conn_state state;
	struct weft_connect_request *request; /* until the connector has finished it */
	int connect_error; /* its result */
	bool peer_ready; /* it has sent READY in this round */
	uint32_t attempt;
	uint8_t backoff; /* in this round */
	uint8_t retries; /* of which the peer has heard */
	uint8_t failures; /* of rounds, in a row */
	uint8_t peer_caps; /* the peer's */
	uint64_t attempt_start; /* when the last round was */
	uint64_t down_since; /* when it was last open, or else was made */
};

/* What a way's adapter does for the peer, by their bits in TERMS. */
enum weft_qp_cap { WEFT_QP_CAP_RDMA = 1 << 0, WEFT_QP_CAP_FLUSH = 1 << 1 };

/* verbs.c */

/* Opens the tenancy and the queues, unless they are. */
int weft_verbs_ensure_open(struct weft_verbs *verbs);

/* way.c */

int weft_rc_conn_open(struct weft_verbs *verbs, struct weft_chan *chan, struct weft_rel_conn *rel);
/* Gives up its queue pair, and starts a new round shortly. */
void weft_rc_conn_reset(struct weft_rc_conn *rc, const char *why);
/* Takes the requests that the connector has finished. */
void weft_rc_conns_reap_connects(struct weft_verbs *verbs);
/* As that of struct weft_queues. */
void weft_rc_conn_on_completion(struct weft_qp *qp);

/* hold.c */

extern const struct weft_rdma_ops weft_verbs_rdma_ops;
/* The iova at which to register a new grant whose first byte is at @address. */
uint64_t weft_next_iova(uintptr_t address);
/* The protection domain is about to go. */
void weft_verbs_dereg_all(struct weft_verbs *verbs);

#endif
