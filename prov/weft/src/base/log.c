/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/large_stack.h"

struct fi_provider weft_provider = { .name = "weft" };

struct message {
	enum fi_log_level level;
	enum fi_log_subsys subsystem;
	const char *function;
	int line;
	const char *format;
	va_list args;
};

/* Runs on the large stack, because the C library alone needs 10 KiB of stack to print to stderr. */
static void print(void *arg)
{
	struct message *message = arg;
	char text[1024];

	/* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): weft_log_at() has started it */
	vsnprintf(text, sizeof(text), message->format, message->args);
	fi_log(&weft_provider, message->level, message->subsystem, message->function, message->line,
	       "%s", text);
}

void weft_log_at(enum fi_log_level level, enum fi_log_subsys subsystem, const char *function,
		 int line, const char *format, ...)
{
	const int saved = errno;
	struct message message = { level, subsystem, function, line, .format = format };

	va_start(message.args, format);
	weft_with_large_stack(print, &message);
	va_end(message.args);
	errno = saved;
}

bool weft_log_enabled(enum fi_log_level level, enum fi_log_subsys subsystem)
{
	return fi_log_enabled(&weft_provider, level, subsystem);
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
