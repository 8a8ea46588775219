/* SPDX-License-Identifier: BSD-2-Clause */
/* The fid_nic of an fi_info. libfabric copies, prints and frees it through the fid's operations. */
#ifndef WEFT_API_INFO_NIC_H
#define WEFT_API_INFO_NIC_H

#include <rdma/fabric.h>

#include "base/net/iface.h"

/* Allocates a fid_nic that describes @iface. Returns NULL if out of memory. */
struct fid_nic *weft_nic_create(const struct weft_iface *iface);

#endif
