/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "base/log.h"
#include "base/process.h"
#include "dev/table.h"
#include "unit.h"

int main(void)
{
	struct fi_param *params;
	int count;

	/* Starts libfabric, whose log and parameters the code under test uses, with no provider. */
	setenv("FI_PROVIDER", "none", 1);
	if (fi_getparams(&params, &count) || weft_process_init() || weft_devices_load())
		return EXIT_FAILURE;
	fi_freeparams(params);
	return test_base() + test_lock() + test_ring() + test_match() + test_av() + test_mem() +
			       test_packets() ?
		       EXIT_FAILURE :
		       EXIT_SUCCESS;
}
