/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/nak.h"

#define ROW(name, error, text) { error, text },

static const struct {
	int error;
	const char *text;
} rows[] = { WEFT_REFUSAL_ROWS(ROW) };

int weft_errno_of(int code)
{
	return weft_is_refusal((uint64_t)code) ? rows[code - WEFT_BEFORE_REFUSALS - 1].error : code;
}

const char *weft_text_of(int code)
{
	return weft_is_refusal((uint64_t)code) ? rows[code - WEFT_BEFORE_REFUSALS - 1].text :
						 fi_strerror(code);
}
