/* SPDX-License-Identifier: BSD-2-Clause */
/* The parameters that two peers exchange to connect queue pairs, as weft_wire(7) specifies. */
#ifndef WEFT_DEV_VERBS_QP_PARAMS_H
#define WEFT_DEV_VERBS_QP_PARAMS_H

#include "dev/verbs/ib_port.h"

enum weft_qp_params_flag {
	WEFT_QP_PARAMS_ASK = 1 << 0, /* the receiver must reply with its own parameters */
	WEFT_QP_PARAMS_READY = 1 << 1, /* the sender's QP is connected to the receiver's */
	/* The sender has no QP in this attempt; its QP fields are 0. */
	WEFT_QP_PARAMS_DECLINED = 1 << 2,
	WEFT_QP_PARAMS_GLOBAL = 1 << 3, /* packets to the sender need a GRH */
};

struct weft_qp_params {
	uint8_t device;
	uint8_t flags;
	uint8_t link_layer;
	uint8_t mtu;
	uint32_t attempt;
	uint32_t qpn;
	uint32_t psn;
	uint16_t lid;
	uint16_t pkey;
	uint16_t unused;
	uint8_t responder_resources; /* incoming RDMA READs that the sender allows at once */
	uint8_t caps;
	uint8_t gid[16];
};
static_assert(sizeof(struct weft_qp_params) == 40, "the layout is fixed");

/* Converts between host and wire (little-endian) byte order, in either direction. */
struct weft_qp_params weft_qp_params_swap(struct weft_qp_params params);
/* Fills in the fields of @params that describe the local adapter port. */
void weft_qp_params_set_port(struct weft_qp_params *params, const struct weft_ib_port *ib_port);
/*
 * Validates a peer's @params and fills in the address vector to reach it from @ib_port. Returns
 * NULL on success, or a text that says why the peer is unreachable.
 */
const char *weft_qp_params_to_ah_attr(const struct weft_qp_params *params,
				      const struct weft_ib_port *ib_port,
				      struct ibv_ah_attr *ah_attr);

#endif
