/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Choosing an RDMA adapter port, and the GID, PKey and MTU to use on it. Nothing is cached: each
 * call queries the adapter.
 *
 * Threads: any.
 */
#ifndef WEFT_DEV_VERBS_IB_PORT_H
#define WEFT_DEV_VERBS_IB_PORT_H

#include <infiniband/verbs.h>

#include "dev/adapter.h"

#define WEFT_PKEY_BASE 0x7fff
#define WEFT_PKEY_FULL 0x8000

/*
 * Link layer and GID type. The values go on the wire in struct weft_qp_params. Two adapter ports
 * can reach each other only if their values are equal.
 */
enum weft_link_layer { WEFT_INFINIBAND = 1, WEFT_ROCE_V1, WEFT_ROCE_IPV4, WEFT_ROCE_IPV6 };

/* Preferences for choosing an adapter port, its GID and its PKey. */
struct weft_ib_hints {
	const struct weft_addr *addr;
	uint16_t pkey; /* preferred PKey, or 0 */
	const char *adapter; /* NULL for any adapter that FI_WEFT_VERBS_PORT allows */
	uint8_t port_num; /* used only if adapter is set */
};

/* A chosen adapter port. The structure has no padding, so it can be compared with memcmp(). */
struct weft_ib_port {
	union ibv_gid gid;
	char adapter[IBV_SYSFS_NAME_MAX];
	uint16_t lid;
	uint16_t pkey;
	uint16_t pkey_index;
	uint8_t gid_index;
	uint8_t port_num;
	uint8_t link_layer;
	uint8_t mtu; /* an enum ibv_mtu */
	uint8_t responder_resources; /* incoming RDMA READs that a QP can have outstanding */
	uint8_t initiator_depth;
	uint32_t message_max;
	uint32_t needs_grh; /* a GRH is needed even on InfiniBand, as on a virtual function */
	uint32_t no_wr_api; /* use ibv_post_send(), not the ibv_wr calls */
};

/* Parses FI_WEFT_VERBS_PORT. Logs a bad value, and then returns -FI_EINVAL. */
int weft_ib_port_load_param(void);

/* Returns whether the host has any InfiniBand or RoCE adapter, without opening one. */
bool weft_ib_ports_exist(void);
/*
 * Chooses the best usable adapter port. Returns 0, -FI_ENODEV if there is none, or an error if
 * descriptors or memory have run out.
 */
int weft_ib_port_choose(const struct weft_ib_hints *hints, struct weft_ib_port *ib_port);
/*
 * Returns whether @ib_port, on the adapter of @context, is still usable and has the same
 * attributes.
 */
bool weft_ib_port_unchanged(struct ibv_context *context, const struct weft_ib_hints *hints,
			    const struct weft_ib_port *ib_port);
/* Calls @each for every adapter port, best first, and reports each as belonging to @device. */
int weft_ib_ports_enumerate(const struct weft_ib_hints *hints, const struct weft_device *device,
			    weft_adapter_fn *each, void *context);

static inline uint32_t weft_mtu_bytes(uint8_t mtu)
{
	return 128U << mtu;
}

#endif
