/* SPDX-License-Identifier: BSD-2-Clause */
/* What two ways tell each other of their queue pairs, as weft_wire(7) specifies it. */
#ifndef WEFT_DEV_VERBS_QP_PARAMS_H
#define WEFT_DEV_VERBS_QP_PARAMS_H

#include "dev/verbs/ib_port.h"

enum weft_qp_params_flag {
	WEFT_QP_PARAMS_ASK = 1 << 0, /* answer with yours */
	WEFT_QP_PARAMS_READY = 1 << 1, /* the sender's queue pair is connected to the receiver's */
	WEFT_QP_PARAMS_DECLINED = 1 << 2, /* it has none in this round, and the rest is zero */
	WEFT_QP_PARAMS_GLOBAL = 1 << 3, /* what is sent to it needs a GRH */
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
	uint8_t responder_resources; /* that it serves at once */
	uint8_t caps;
	uint8_t gid[16];
};
static_assert(sizeof(struct weft_qp_params) == 40, "the layout is fixed");

/* Turns either order into the other. */
struct weft_qp_params weft_qp_params_swap(struct weft_qp_params params);
/* Fills in what the berth decides. */
void weft_qp_params_set_port(struct weft_qp_params *params, const struct weft_ib_port *ib_port);
/* Why a peer with these terms cannot be reached from @berth; or NULL, and the path to it. */
const char *weft_qp_params_to_ah_attr(const struct weft_qp_params *params,
				      const struct weft_ib_port *ib_port,
				      struct ibv_ah_attr *ah_attr);

#endif
