/* SPDX-License-Identifier: BSD-2-Clause */
#include "argument.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "output.h"

#define BLANKS " \t"
#define DIGITS "0123456789"

void drop_line_ends(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		for (size_t len = strlen(argv[i]); len && strchr("\r\n", argv[i][len - 1]);)
			argv[i][--len] = '\0';
	}
}

bool parse_number(const char *text, unsigned long min, unsigned long max, unsigned long *value)
{
	char *end;

	text += strspn(text, BLANKS);
	errno = 0;
	*value = strtoul(text, &end, 10);
	return strspn(text, DIGITS) && !end[strspn(end, BLANKS)] && !errno && *value >= min &&
	       *value <= max;
}

int parse_size_option(const char *name, const char *text, size_t min, size_t max, size_t *value)
{
	static const struct {
		const char *name;
		double bytes;
	} units[] = { { "", 1 },	  { "B", 1 },	    { "K", 1 << 10 },  { "KB", 1 << 10 },
		      { "KiB", 1 << 10 }, { "M", 1 << 20 }, { "MB", 1 << 20 }, { "MiB", 1 << 20 } };
	const char *digits = text + strspn(text, BLANKS);
	char *end;
	const double number = strtod(digits, &end);
	const size_t len = (size_t)(end - digits);
	const char *unit = end + strspn(end, BLANKS);

	for (size_t i = 0; i < sizeof(units) / sizeof(*units); i++) {
		const double bytes = number * units[i].bytes;

		/* A decimal point needs a unit above bytes: a plain 1.000 might mean a thousand. */
		if (!strcasecmp(unit, units[i].name) && bytes >= (double)min &&
		    bytes <= (double)max &&
		    strspn(digits, units[i].bytes > 1 ? DIGITS "." : DIGITS) == len) {
			*value = (size_t)bytes;
			return 0;
		}
	}
	return usage_error("--%s takes %zu to %zu bytes, such as 4096, 64K or 1MiB, not \"%s\"",
			   name, min, max, text);
}

int parse_number_option(const char *name, const char *text, size_t min, size_t max, size_t *value)
{
	unsigned long number;

	if (!parse_number(text, min, max, &number))
		return usage_error("--%s takes a whole number from %zu to %zu, not \"%s\"", name,
				   min, max, text);
	*value = number;
	return 0;
}

/* A leading zero is rejected as ambiguous: it could mean hex, as in a key file's name, or octal. */
bool parse_pkey(const char *text, uint16_t *pkey)
{
	unsigned long value = 0;

	if (!text)
		return false;
	text += strspn(text, BLANKS);
	if (!strncasecmp(text, "0x", 2) && !text[2 + strspn(text + 2, "0123456789abcdefABCDEF")])
		value = strtoul(text, NULL, 16);
	else if (*text == '0' || !parse_number(text, 1, UINT16_MAX, &value))
		return false;
	*pkey = (uint16_t)value;
	return value && value <= UINT16_MAX;
}

bool split_host(const char *text, char *host, size_t size, const char **port)
{
	const bool bracketed = *text == '[';
	const char *start = text + bracketed, *end = strchrnul(start, bracketed ? ']' : ':');

	if (!bracketed && *end && strchr(end + 1, ':'))
		end += strlen(end);
	if ((size_t)(end - start) >= size || (bracketed && !*end))
		return false;
	snprintf(host, size, "%.*s", (int)(end - start), start);
	end += bracketed;
	*port = *end ? end + 1 : NULL;
	return !*end || *end == ':';
}
