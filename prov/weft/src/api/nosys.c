/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/nosys.h"

#include <rdma/fi_errno.h>

long weft_nosys(void)
{
	return -FI_ENOSYS;
}

#define NO(member) WEFT_NOSYS(fi_ops_rma, member)
struct fi_ops_rma weft_no_rma = {
	.size = sizeof(struct fi_ops_rma),
	NO(read),
	NO(readv),
	NO(readmsg),
	NO(write),
	NO(writev),
	NO(writemsg),
	NO(inject),
	NO(writedata),
	NO(injectdata),
};
#undef NO

#define NO(member) WEFT_NOSYS(fi_ops_atomic, member)
struct fi_ops_atomic weft_no_atomic = {
	.size = sizeof(struct fi_ops_atomic),
	NO(write),
	NO(writev),
	NO(writemsg),
	NO(inject),
	NO(readwrite),
	NO(readwritev),
	NO(readwritemsg),
	NO(compwrite),
	NO(compwritev),
	NO(compwritemsg),
	NO(writevalid),
	NO(readwritevalid),
	NO(compwritevalid),
};
#undef NO

#define NO(member) WEFT_NOSYS(fi_ops_collective, member)
struct fi_ops_collective weft_no_collective = {
	.size = sizeof(struct fi_ops_collective),
	NO(barrier),
	NO(broadcast),
	NO(alltoall),
	NO(allreduce),
	NO(allgather),
	NO(reduce_scatter),
	NO(reduce),
	NO(scatter),
	NO(gather),
	NO(msg),
	NO(barrier2),
};
