/* SPDX-License-Identifier: BSD-2-Clause */
/* What the weft provider offers that libfabric has no name for. See fi_weft(7). */
#ifndef FI_EXT_WEFT_H
#define FI_EXT_WEFT_H

#include <rdma/fabric.h>

/* The native address format, in fi_info.addr_format. The top bit marks a provider's own value. */
#define FI_ADDR_WEFT 0x80005746U
/* The length of every native address. Its bytes are opaque, and the same on any architecture. */
#define FI_WEFT_ADDR_LEN 40

/* The protocol, in fi_ep_attr.protocol. */
#define FI_PROTO_WEFT 0x80005746U

#endif
