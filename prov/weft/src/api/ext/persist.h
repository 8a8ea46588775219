/* SPDX-License-Identifier: BSD-2-Clause */
/* Flushes and atomic writes, of <rdma/fi_ext_weft.h>. */
#ifndef WEFT_API_EXT_PERSIST_H
#define WEFT_API_EXT_PERSIST_H

#include <rdma/fi_ext_weft.h>

extern struct fi_weft_ops_rma weft_persist_ops;

#endif
