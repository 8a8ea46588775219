/* SPDX-License-Identifier: BSD-2-Clause */
#include "output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define REPLACEMENT 0xfffd

bool json_wanted;

static unsigned int depth;
static bool follows_value;

static bool is_printable(uint32_t c)
{
	return c >= ' ' && c <= '~';
}

static void put_line(FILE *out, const char *text)
{
	for (; *text; text++)
		putc(is_printable((uint8_t)*text) ? *text : '?', out);
	putc('\n', out);
}

void print_line(const char *format, ...)
{
	char text[TEXT_MAX];
	va_list args;

	if (json_wanted)
		return;
	va_start(args, format);
	vsnprintf(text, sizeof(text), format, args);
	va_end(args);
	put_line(stdout, text);
}

static void report(const char *format, va_list args)
{
	char text[TEXT_MAX];

	vsnprintf(text, sizeof(text), format, args);
	if (json_wanted) {
		json_open(NULL, '{');
		json_text("error", text);
		json_close('}');
	} else {
		fflush(stdout);
		fprintf(stderr, "%s: ", program_invocation_short_name);
		put_line(stderr, text);
	}
}

int fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	report(format, args);
	va_end(args);
	return 1;
}

int usage_error(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	report(format, args);
	va_end(args);
	if (!json_wanted)
		fprintf(stderr, "%s --help shows the usage\n", program_invocation_short_name);
	return 2;
}

/*
 * Decodes one UTF-8 character and advances *@text. For invalid input it skips one byte, and returns
 * U+FFFD.
 */
static uint32_t take_character(const uint8_t **text)
{
	static const uint32_t least[] = { 0, 0, 0x80, 0x800, 0x10000 };
	const uint8_t *start = (*text)++;
	size_t len = 0;
	uint32_t c;

	if (*start < 0x80)
		return *start;
	while (len < 5 && (*start & (0x80 >> len)))
		len++;
	if (len < 2 || len > 4)
		return REPLACEMENT;
	c = *start & (0x7fU >> len);
	for (size_t i = 1; i < len; i++) {
		if ((start[i] & 0xc0) != 0x80)
			return REPLACEMENT;
		c = c << 6 | (start[i] & 0x3f);
	}
	if (c < least[len] || c > 0x10ffff || (c >= 0xd800 && c <= 0xdfff))
		return REPLACEMENT;
	*text = start + len;
	return c;
}

static void put_string(const char *text)
{
	putchar('"');
	for (const uint8_t *rest = (const uint8_t *)text; *rest;) {
		const uint32_t c = take_character(&rest);

		if (c == '"' || c == '\\')
			printf("\\%c", (int)c);
		else if (is_printable(c))
			putchar((int)c);
		else if (c < 0x10000)
			printf("\\u%04x", c);
		else
			printf("\\u%04x\\u%04x", 0xd800 + ((c - 0x10000) >> 10),
			       0xdc00 + (c & 0x3ff));
	}
	putchar('"');
}

/* Writes the comma and the key before a value. Returns false, and writes nothing, in text mode. */
static bool put_key(const char *key)
{
	if (!json_wanted)
		return false;
	if (follows_value)
		putchar(',');
	if (key) {
		put_string(key);
		putchar(':');
	}
	follows_value = true;
	return true;
}

void json_open(const char *key, char bracket)
{
	if (!put_key(key))
		return;
	putchar(bracket);
	depth++;
	follows_value = false;
}

void json_close(char bracket)
{
	if (!json_wanted)
		return;
	putchar(bracket);
	follows_value = --depth;
	if (!depth)
		putchar('\n');
}

void json_text(const char *key, const char *text)
{
	if (!put_key(key))
		return;
	if (text && *text)
		put_string(text);
	else
		fputs("null", stdout);
}

void json_number(const char *key, uint64_t value)
{
	if (put_key(key))
		printf("%" PRIu64, value);
}

void json_real(const char *key, double value)
{
	if (put_key(key))
		printf("%.3f", value);
}

void json_bool(const char *key, bool value)
{
	if (put_key(key))
		fputs(value ? "true" : "false", stdout);
}
