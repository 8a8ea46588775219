/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/nosys.h"

#include <stdatomic.h>

#include "base/log.h"

long weft_nosys(void)
{
	static atomic_flag warned = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&warned))
		weft_warn(CORE,
			  "the program made a call that weft does not offer; see fi_weft(7)\n");
	return -FI_ENOSYS;
}

long weft_wrong_direction(void)
{
	weft_warn(EP_DATA, "the endpoint or context does not support this call's direction\n");
	return -FI_EOPNOTSUPP;
}

#define WRONG_DIRECTION(table, member) \
	.member = WEFT_STUB_CAST((table).member, weft_wrong_direction)
#define NO_RMA(member) WRONG_DIRECTION(weft_no_rma, member)
#define NO_ATOMIC(member) WRONG_DIRECTION(weft_no_atomic, member)

struct fi_ops_rma weft_no_rma = {
	.size = sizeof(struct fi_ops_rma),
	NO_RMA(read),
	NO_RMA(readv),
	NO_RMA(readmsg),
	NO_RMA(write),
	NO_RMA(writev),
	NO_RMA(writemsg),
	NO_RMA(inject),
	NO_RMA(writedata),
	NO_RMA(injectdata),
};

struct fi_ops_atomic weft_no_atomic = {
	.size = sizeof(struct fi_ops_atomic),
	NO_ATOMIC(write),
	NO_ATOMIC(writev),
	NO_ATOMIC(writemsg),
	NO_ATOMIC(inject),
	NO_ATOMIC(readwrite),
	NO_ATOMIC(readwritev),
	NO_ATOMIC(readwritemsg),
	NO_ATOMIC(compwrite),
	NO_ATOMIC(compwritev),
	NO_ATOMIC(compwritemsg),
	NO_ATOMIC(writevalid),
	NO_ATOMIC(readwritevalid),
	NO_ATOMIC(compwritevalid),
};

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
