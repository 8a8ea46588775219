/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_WEFT_FABRIC_OPS: what a tool may learn of this host, and of the processes on it. */
#ifndef WEFT_API_INSPECT_H
#define WEFT_API_INSPECT_H

#include <rdma/fabric.h>

int weft_fabric_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops,
			 void *context);

#endif
