/* SPDX-License-Identifier: BSD-2-Clause */
#include "ipd/kernel/memberships.h"

#include <stdlib.h>

#define LINE_MAX_BYTES 256
#define BLANKS " \t"
#define WORD_DIGITS 8
#define SCOPE_INTERFACE 1

/* Rewinds @file. The fflush() discards stdio's buffer, which holds the previous read's contents. */
static bool restart(FILE *file)
{
	return file && !fflush(file) && !fseek(file, 0, SEEK_SET);
}

static bool take_word(const char **text, uint32_t *word)
{
	char digits[WORD_DIGITS + 1] = "";

	if (strspn(*text, "0123456789abcdefABCDEF") < WORD_DIGITS)
		return false;
	memcpy(digits, *text, WORD_DIGITS);
	*word = (uint32_t)strtoul(digits, NULL, 16);
	*text += WORD_DIGITS;
	return true;
}

/*
 * In /proc/net/igmp, a line with an interface index is followed by indented lines with its groups.
 * Each group is a network-order address printed as a host-order hex word.
 */
void memberships_read_v4(FILE *file, int index, membership_fn *each, void *context)
{
	char line[LINE_MAX_BYTES];
	bool ours = false;

	if (!restart(file))
		return;
	while (fgets(line, sizeof(line), file)) {
		const char *text = line + strspn(line, BLANKS);
		uint32_t word;

		if (text == line) {
			ours = strtol(line, NULL, 10) == index;
		} else if (ours && take_word(&text, &word)) {
			const struct ipaddr group = ip_of(&word, false);

			each(&group, context);
		}
	}
}

/* In /proc/net/igmp6, each line has an interface index, an interface name and a group. */
void memberships_read_v6(FILE *file, int index, membership_fn *each, void *context)
{
	char line[LINE_MAX_BYTES];

	if (!restart(file))
		return;
	while (fgets(line, sizeof(line), file)) {
		const char *text = line;
		struct ipaddr group = { 0 };
		size_t at = 0;

		for (int field = 0; field < 2; field++) {
			text += strcspn(text, BLANKS);
			text += strspn(text, BLANKS);
		}
		for (uint32_t word; at < sizeof(group) && take_word(&text, &word); at += 4)
			put32(group.bytes + at, word);
		if (strtol(line, NULL, 10) == index && at == sizeof(group) &&
		    (group.bytes[1] & 0xf) > SCOPE_INTERFACE)
			each(&group, context);
	}
}
