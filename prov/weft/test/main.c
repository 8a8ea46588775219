/* SPDX-License-Identifier: BSD-2-Clause */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "unit.h"

#define EXIT_USAGE 2

static enum { COUNT_MATCHES, LIST, RUN } action;
static char *const *words; /* a test is selected if its name contains one, or if there are none */
static int word_count;
static size_t matches;

uint64_t pick_below(uint64_t *seed, uint64_t bound)
{
	return seeded_random(seed, bound);
}

static bool is_selected(const char *name)
{
	for (int i = 0; i < word_count; i++) {
		if (strstr(name, words[i]))
			return true;
	}
	return !word_count;
}

int run_group(const char *name, const struct CMUnitTest *tests, size_t count,
	      CMFixtureFunction setup, CMFixtureFunction teardown)
{
	struct CMUnitTest *selected = calloc(count, sizeof(*selected));
	size_t selected_count = 0;
	int failed = 0;

	if (!selected)
		return 1;
	for (size_t i = 0; i < count; i++) {
		if (!is_selected(tests[i].name))
			continue;
		selected[selected_count++] = tests[i];
		if (action == LIST)
			puts(tests[i].name);
	}
	matches += selected_count;
	if (action == RUN && selected_count)
		failed = _cmocka_run_group_tests(name, selected, selected_count, setup, teardown);
	free(selected);
	return failed;
}

/* Applies the action to the tests that @count words select. Returns how many tests failed. */
static int visit_groups(char *const *filter, int count)
{
	int failed;

	words = filter;
	word_count = count;
	matches = 0;
	failed = test_base() + test_lock() + test_ring() + test_match() + test_av() + test_mem() +
		 test_keyfile() + test_mcast();
#if !defined(__SANITIZE_THREAD__)
	/* These groups are slow and single-threaded, so the thread sanitizer skips them. */
	failed += test_packets() + test_rel_stream() + test_rel_handshake() + test_rel_auth() +
		  test_tcp_parser() + test_tcp_dgram_batch() + test_verbs();
#endif
	return failed;
}

/*
 * usage: unit [-L] [WORD]...
 *
 * Runs, or with -L lists, the tests whose names contain a WORD, or all. Each WORD must match a
 * test.
 */
int main(int argc, char **argv)
{
	const bool list = argc > 1 && !strcmp(argv[1], "-L");
	const int first = list ? 2 : 1;

	for (int i = first; i < argc; i++) {
		visit_groups(argv + i, 1);
		if (!matches) {
			fprintf(stderr, "unit: no test has \"%s\" in its name\n", argv[i]);
			return EXIT_USAGE;
		}
	}
	action = list ? LIST : RUN;
	if (!start_testing() || visit_groups(argv + first, argc - first))
		return EXIT_FAILURE;
	return EXIT_SUCCESS;
}
