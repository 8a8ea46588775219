/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/test/unit.h"

int main(void)
{
	return test_packets() + test_paths() ? EXIT_FAILURE : EXIT_SUCCESS;
}
