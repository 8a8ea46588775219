/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Groups on an unreliable queue pair of their own.
 *
 * The RDMA connection manager joins them, which is a word with the subnet manager on InfiniBand,
 * and IGMP or MLD on RoCE. So the port's IP address must be on the adapter.
 */
#ifndef WEFT_DEV_VERBS_MCAST_H
#define WEFT_DEV_VERBS_MCAST_H

#include "dev/mcast/mcast.h"

extern const struct weft_mcast_ops weft_verbs_mcast_ops;
/* As the control() of a bypass. */
void weft_verbs_mcast_control(struct weft_mcast_set *set);

#endif
