/* SPDX-License-Identifier: BSD-2-Clause */
#include "security/keys/errmsg.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

int weft_errmsg_set(struct weft_errmsg *errmsg, int error, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(errmsg->text, sizeof(errmsg->text), format, args);
	va_end(args);
	return error;
}

const char *weft_quote_path(char out[WEFT_QUOTED_PATH_MAX], const char *path)
{
	const char *const last = out + WEFT_QUOTED_PATH_MAX - sizeof("'\\''...'");
	bool plain = true;
	char *end = out;

	for (const char *c = path; *c; c++)
		plain &= isascii(*c) && (isalnum((unsigned char)*c) || strchr("/._-+", *c));
	if (!plain)
		*end++ = '\'';
	for (; *path && end < last; path++) {
		if (*path == '\'')
			end = stpcpy(end, "'\\''");
		else
			*end++ = (char)((uint8_t)*path < ' ' || *path == '\x7f' ? '?' : *path);
	}
	stpcpy(stpcpy(end, *path ? "..." : ""), plain ? "" : "'");
	return out;
}
