/* SPDX-License-Identifier: BSD-2-Clause */
/* Fuzzes multicast datagrams, encrypted and plain, from their header to tag matching. */
#include "../mcast_fixture.h"
#include "input.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	static bool started;

	if (!started)
		assert_true(start_testing());
	started = true;
	input_start(bytes, len);
	mcast_run(pick_below(NULL, 2) && WEFT_HAS_CRYPTO, NULL);
	return 0;
}
