/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/log.h"

struct fi_provider weft_provider = { .name = "weft" };

const char *weft_quote(char out[WEFT_QUOTE_MAX], const char *text)
{
	size_t i;

	for (i = 0; i < WEFT_QUOTE_MAX - 1 && text[i]; i++) {
		out[i] = text[i];
		if (text[i] < ' ' || text[i] > '~')
			out[i] = '?';
	}
	out[i] = '\0';
	return out;
}
