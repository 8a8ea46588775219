/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/nosys.h"

#include <stdatomic.h>

#include "base/log.h"

long weft_nosys(void)
{
	static atomic_flag told = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&told))
		weft_warn(CORE,
			  "the program made a call that weft does not offer; see fi_weft(7)\n");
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
