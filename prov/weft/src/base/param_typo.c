/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/param_typo.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/log.h"

#define PREFIX "FI_WEFT_"
#define PREFIX_LEN (sizeof(PREFIX) - 1)
#define NAMES_MAX 64

/*
 * Names that may never be registered: auth_key is kept from libfabric, and only builds with verbs
 * read verbs_port.
 */
static const char *names[NAMES_MAX] = { "auth_key", "verbs_port" };
static size_t count = 2;

void weft_param_typo_add_name(const char *name)
{
	for (size_t i = 0; i < count; i++) {
		if (!strcmp(names[i], name))
			return;
	}
	assert(count < NAMES_MAX);
	names[count++] = name;
}

/* Whether @given is an obsolete variable, which is accepted and has no effect. */
static bool is_retired(const char *given)
{
	return !strcmp(given, PREFIX "UDP_SPLICE") || !strcmp(given, PREFIX "UDP_WITNESS");
}

static const char *full_name(char out[WEFT_QUOTE_MAX], const char *name)
{
	snprintf(out, WEFT_QUOTE_MAX, PREFIX "%s", name);
	for (char *c = out; *c; c++)
		*c = (char)(*c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c);
	return out;
}

/*
 * Returns the length of the longest common subsequence, as a fraction of the two lengths' sum.
 * Unlike edit distance, this measure does not prefer an unrelated short name to the right name with
 * a word left out.
 */
static double similarity(const char *a, const char *b)
{
	const size_t len = strlen(b);
	uint8_t row[WEFT_QUOTE_MAX] = { 0 };

	for (const char *c = a; *c; c++) {
		uint8_t diagonal = 0;

		for (size_t i = 1; i <= len; i++) {
			const uint8_t above = row[i];

			row[i] = !strncasecmp(c, b + i - 1, 1) ?
					 diagonal + 1 :
					 (uint8_t)weft_max(above, row[i - 1]);
			diagonal = above;
		}
	}
	return (double)row[len] / (double)(strlen(a) + len);
}

static void check(const char *given)
{
	const char *word = given + weft_min(strlen(given), PREFIX_LEN), *nearest = names[0];
	char real[WEFT_QUOTE_MAX], quoted[WEFT_QUOTE_MAX];

	for (size_t i = 0; i < count; i++) {
		if (!strcmp(given, full_name(real, names[i])))
			return;
		if (similarity(word, names[i]) > similarity(word, nearest))
			nearest = names[i];
	}
	weft_warn_always("weft has no variable %s, so it does nothing: the nearest is %s\n",
			 weft_quote(quoted, given), full_name(real, nearest));
}

void weft_param_typo_check(void)
{
	static atomic_flag done = ATOMIC_FLAG_INIT;
	char given[WEFT_QUOTE_MAX];

	if (atomic_flag_test_and_set(&done))
		return;
	for (char **entry = environ; entry && *entry; entry++) {
		if (strncasecmp(*entry, PREFIX, PREFIX_LEN - 1) != 0)
			continue;
		snprintf(given, sizeof(given), "%.*s", (int)strcspn(*entry, "="), *entry);
		if (!is_retired(given))
			check(given);
	}
}
