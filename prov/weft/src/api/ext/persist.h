/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_WEFT_RMA_OPS: remote flush and atomic write. See weft_persistence(7). */
#ifndef WEFT_API_EXT_PERSIST_H
#define WEFT_API_EXT_PERSIST_H

#include <rdma/fi_ext_weft.h>

extern struct fi_weft_ops_rma weft_persist_ops;

#endif
