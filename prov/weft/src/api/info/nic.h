/* SPDX-License-Identifier: BSD-2-Clause */
/* The nic of an fi_info. libfabric copies, prints and frees it through its own operations. */
#ifndef WEFT_API_INFO_NIC_H
#define WEFT_API_INFO_NIC_H

#include <rdma/fabric.h>

#include "base/net/iface.h"

/* NULL for want of memory. */
struct fid_nic *weft_nic_create(const struct weft_iface *iface);

#endif
