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
