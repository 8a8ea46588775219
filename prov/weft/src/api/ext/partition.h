/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_WEFT_PARTITION_OPS: the calls that list, check, create and remove partitions. */
#ifndef WEFT_API_EXT_PARTITION_H
#define WEFT_API_EXT_PARTITION_H

#include <rdma/fi_ext_weft.h>

extern struct fi_weft_ops_partition weft_partition_ops;

#endif
