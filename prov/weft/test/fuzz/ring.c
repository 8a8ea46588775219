/* SPDX-License-Identifier: BSD-2-Clause */
/* Fuzzes the memory that shm shares with a peer. */
#include "../loopback.h"
#include "input.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	static bool started;

	if (!started)
		assert_true(start_testing());
	started = true;
	input_start(bytes, len);
	rig_play(roll(NULL, 2), rig_scribble, 1 + roll(NULL, 8), NULL);
	return 0;
}
