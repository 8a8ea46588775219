/* SPDX-License-Identifier: BSD-2-Clause */
/* Fuzzes the protocol layer's packets, which every device delivers unchecked. */
#include "../loopback.h"
#include "input.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	static bool started;

	if (!started)
		assert_true(start_testing());
	started = true;
	input_start(bytes, len);
	loopback_run(pick_below(NULL, 2),
		     pick_below(NULL, 2) ? loopback_forge_packet : loopback_forge_batch,
		     1 + pick_below(NULL, 8), NULL);
	return 0;
}
