/* SPDX-License-Identifier: BSD-2-Clause */
#include "mem/nak.h"

#define ROW(name, error, text) { error, text },

static const struct {
	int error;
	const char *text;
} rows[] = { WEFT_NAK_ROWS(ROW) };

int weft_nak_errno(int code)
{
	return weft_is_nak((uint64_t)code) ? rows[code - WEFT_NAK_BASE - 1].error : code;
}

const char *weft_nak_strerror(int code)
{
	return weft_is_nak((uint64_t)code) ? rows[code - WEFT_NAK_BASE - 1].text :
					     fi_strerror(code);
}
