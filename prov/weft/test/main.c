/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdlib.h>

#include "unit.h"

uint64_t pick_below(uint64_t *seed, uint64_t bound)
{
	return seeded_random(seed, bound);
}

/* The optional argument is a pattern, with * and ?, for the names of the tests to run. */
int main(int argc, char **argv)
{
	int failed;

	if (!start_testing())
		return EXIT_FAILURE;
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	failed = test_base() + test_lock() + test_ring() + test_match() + test_av() + test_mem() +
		 test_keyfile() + test_mcast();
#if !defined(__SANITIZE_THREAD__)
	/* These groups are slow and single-threaded, so the thread sanitizer skips them. */
	failed += test_packets() + test_rel_stream() + test_rel_handshake() + test_rel_auth() +
		  test_verbs();
#endif
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
