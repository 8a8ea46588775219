/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * FI_WEFT_FABRIC_OPS: lets tools list the host's devices and interfaces, and read a process's
 * statistics.
 */
#ifndef WEFT_API_EXT_FABRIC_OPS_H
#define WEFT_API_EXT_FABRIC_OPS_H

#include <rdma/fi_ext_weft.h>

extern struct fi_weft_ops_fabric weft_ext_fabric_ops;

#endif
