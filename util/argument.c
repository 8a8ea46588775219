/* SPDX-License-Identifier: BSD-2-Clause */
#include "argument.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "output.h"

bool parse_number(const char *text, unsigned long min, unsigned long max, unsigned long *value)
{
	if (!*text || text[strspn(text, "0123456789")])
		return false;
	errno = 0;
	*value = strtoul(text, NULL, 10);
	return !errno && *value >= min && *value <= max;
}

int take_number(const char *name, const char *text, size_t min, size_t max, size_t *value)
{
	unsigned long number;

	if (!parse_number(text, min, max, &number))
		return misuse("--%s takes a whole number from %zu to %zu, not \"%s\"", name, min,
			      max, text);
	*value = number;
	return 0;
}

/* A leading zero could mean hex, as in a file's name, or octal, so it means neither. */
bool parse_pkey(const char *text, uint16_t *pkey)
{
	unsigned long value = 0;

	if (!text)
		return false;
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
