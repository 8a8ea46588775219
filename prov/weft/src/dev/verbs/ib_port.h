/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Where on an RDMA fabric a port is: the adapter and its physical port, and the GID, PKey and MTU
 * that it uses there. All is read as it is when asked for.
 *
 * Threads: any.
 */
#ifndef WEFT_DEV_VERBS_IB_PORT_H
#define WEFT_DEV_VERBS_IB_PORT_H

#include <infiniband/verbs.h>

#include "dev/adapter.h"

#define WEFT_PKEY_BASE 0x7fff
#define WEFT_PKEY_FULL 0x8000

/* By their numbers in TERMS. Only berths on equal fabrics can reach each other. */
enum weft_link_layer { WEFT_INFINIBAND = 1, WEFT_ROCE_V1, WEFT_ROCE_IPV4, WEFT_ROCE_IPV6 };

/* What a port would like. */
struct weft_ib_hints {
	const struct weft_addr *addr;
	uint16_t pkey; /* or 0 */
	const char *adapter; /* NULL for any that the user allows */
	uint8_t port_num; /* with that */
};

/* It has no padding, so two can be compared as bytes. */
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
	uint8_t responder_resources; /* that a queue pair can have under way, either way */
	uint8_t initiator_depth;
	uint32_t message_max;
	uint32_t needs_grh; /* even on InfiniBand, as a virtual function does */
	uint32_t no_wr_api; /* its ibv_wr calls are not to be used */
};

/* Reads FI_WEFT_VERBS_PORT. Logs a bad value, and then returns -FI_EINVAL. */
int weft_ib_port_load_param(void);

/* Whether the host has an adapter at all. It opens none. */
bool weft_ib_ports_exist(void);
/* The best that is usable. Fails with -FI_ENODEV, or for want of descriptors. */
int weft_ib_port_choose(const struct weft_ib_hints *hints, struct weft_ib_port *ib_port);
/* Whether @berth, on the adapter of @context, is still usable and as it was. */
bool weft_ib_port_unchanged(struct ibv_context *context, const struct weft_ib_hints *hints,
			    const struct weft_ib_port *ib_port);
/* Each has @device. */
int weft_ib_ports_enumerate(const struct weft_ib_hints *hints, const struct weft_device *device,
			    weft_adapter_fn *each, void *context);

static inline uint32_t weft_mtu_bytes(uint8_t mtu)
{
	return 128U << mtu;
}

#endif
