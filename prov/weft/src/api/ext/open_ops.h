/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_open_ops(): the tables of <rdma/fi_ext_weft.h> that a fabric and a domain give. */
#ifndef WEFT_API_EXT_OPEN_OPS_H
#define WEFT_API_EXT_OPEN_OPS_H

#include <rdma/fabric.h>

int weft_fabric_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			 void *context);
int weft_domain_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			 void *context);

#endif
