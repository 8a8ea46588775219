/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

struct fi_provider weft_provider = { .name = "weft" };

void weft_warn_at(enum fi_log_subsys subsystem, const char *function, int line, const char *format,
		  ...)
{
	const int saved = errno;
	char text[512];
	va_list args;

	if (fi_log_enabled(&weft_provider, FI_LOG_WARN, subsystem)) {
		va_start(args, format);
		vsnprintf(text, sizeof(text), format, args);
		va_end(args);
		fi_log(&weft_provider, FI_LOG_WARN, subsystem, function, line, "%s", text);
	}
	errno = saved;
}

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
