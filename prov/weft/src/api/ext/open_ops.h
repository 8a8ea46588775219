/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_open_ops() on a fabric and on a domain: returns the operation tables of <rdma/fi_ext_weft.h>.
 */
#ifndef WEFT_API_EXT_OPEN_OPS_H
#define WEFT_API_EXT_OPEN_OPS_H

#include <rdma/fabric.h>

int weft_fabric_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			 void *context);
int weft_domain_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			 void *context);

#endif
