/* SPDX-License-Identifier: BSD-2-Clause */
/* What two ways tell each other of their queue pairs, as weft_wire(7) specifies it. */
#ifndef WEFT_DEV_VERBS_QP_PARAMS_H
#define WEFT_DEV_VERBS_QP_PARAMS_H

#include "dev/verbs/ib_port.h"

enum weft_terms_flag {
	WEFT_TERMS_ASK = 1 << 0, /* answer with yours */
	WEFT_TERMS_READY = 1 << 1, /* the sender's queue pair is connected to the receiver's */
	WEFT_TERMS_DECLINED = 1 << 2, /* it has none in this round, and the rest is zero */
	WEFT_TERMS_GLOBAL = 1 << 3, /* what is sent to it needs a GRH */
};

struct weft_qp_terms {
	uint8_t device;
	uint8_t flags;
	uint8_t fabric;
	uint8_t mtu;
	uint32_t round;
	uint32_t qpn;
	uint32_t psn;
	uint16_t lid;
	uint16_t pkey;
	uint16_t unused;
	uint8_t reads; /* that it serves at once */
	uint8_t abilities;
	uint8_t gid[16];
};
static_assert(sizeof(struct weft_qp_terms) == 40, "the layout is fixed");

/* Turns either order into the other. */
struct weft_qp_terms weft_qp_terms_swap(struct weft_qp_terms terms);
/* Fills in what the berth decides. */
void weft_qp_terms_describe(struct weft_qp_terms *terms, const struct weft_berth *berth);
/* Why a peer with these terms cannot be reached from @berth; or NULL, and the path to it. */
const char *weft_qp_terms_path(const struct weft_qp_terms *terms, const struct weft_berth *berth,
			       struct ibv_ah_attr *path);

#endif
