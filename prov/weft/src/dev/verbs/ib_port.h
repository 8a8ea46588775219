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
enum weft_fabric { WEFT_INFINIBAND = 1, WEFT_ROCE_V1, WEFT_ROCE_IPV4, WEFT_ROCE_IPV6 };

/* What a port would like. */
struct weft_wish {
	const struct weft_addr *addr;
	uint16_t pkey; /* or 0 */
	const char *adapter; /* NULL for any that the user allows */
	uint8_t port; /* with that */
};

/* It has no padding, so two can be compared as bytes. */
struct weft_berth {
	union ibv_gid gid;
	char adapter[IBV_SYSFS_NAME_MAX];
	uint16_t lid;
	uint16_t pkey;
	uint16_t pkey_index;
	uint8_t gid_index;
	uint8_t port;
	uint8_t fabric;
	uint8_t mtu; /* an enum ibv_mtu */
	uint8_t reads_served; /* that a queue pair can have under way, either way */
	uint8_t reads_asked;
	uint32_t message_max;
	uint32_t needs_grh; /* even on InfiniBand, as a virtual function does */
	uint32_t posts_plainly; /* its ibv_wr calls are not to be used */
};

/* Reads FI_WEFT_VERBS_PORT. Logs a bad value, and then returns -FI_EINVAL. */
int weft_berths_load(void);

/* Whether the host has an adapter at all. It opens none. */
bool weft_berths_exist(void);
/* The best that is usable. Fails with -FI_ENODEV, or for want of descriptors. */
int weft_berth_choose(const struct weft_wish *wish, struct weft_berth *berth);
/* Whether @berth, on the adapter of @context, is still usable and as it was. */
bool weft_berth_holds(struct ibv_context *context, const struct weft_wish *wish,
		      const struct weft_berth *berth);
/* Each has @device. */
int weft_berths_survey(const struct weft_wish *wish, const struct weft_device *device,
		       weft_adapter_fn *each, void *context);

static inline uint32_t weft_mtu_bytes(uint8_t mtu)
{
	return 128U << mtu;
}

#endif
