/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "base/log.h"
#include "base/os/process.h"
#include "dev/table.h"
#include "unit.h"

bool start_testing(void)
{
	struct fi_param *params;
	int count;

	setenv("FI_PROVIDER", "none", 1);
	if (fi_getparams(&params, &count))
		return false;
	fi_freeparams(params);
	return !weft_process_init() && !weft_devices_load();
}
