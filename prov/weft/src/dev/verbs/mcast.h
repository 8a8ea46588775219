/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Multicast groups on a dedicated UD queue pair.
 *
 * The RDMA CM joins the groups: through the subnet manager on InfiniBand, and by IGMP or MLD on
 * RoCE. So the transport's IP address must be on the adapter.
 */
#ifndef WEFT_DEV_VERBS_MCAST_H
#define WEFT_DEV_VERBS_MCAST_H

#include "dev/mcast/mcast.h"

extern const struct weft_mcast_ops weft_verbs_mcast_ops;
/* Handles RDMA CM and adapter events. Called for each event on the transport's control_fd. */
void weft_verbs_mcast_control(struct weft_mcast_set *set);

#endif
