/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/parse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define DECIMALS_MAX 6

/*
 * A decimal number, digits / divisor. strtod() is avoided because it follows the program's locale.
 */
struct number {
	size_t digits;
	size_t divisor;
	const char *unit; /* the text after the number */
};

/* Returns whether @text equals @word, ignoring case and trailing whitespace. */
static bool is_word(const char *text, const char *word)
{
	const size_t len = strlen(word);

	return !strncasecmp(text, word, len) && !text[len + strspn(text + len, WEFT_BLANKS)];
}

static bool append_digits(const char *text, size_t count, size_t *value)
{
	for (size_t i = 0; i < count; i++) {
		if (__builtin_mul_overflow(*value, 10, value) ||
		    __builtin_add_overflow(*value, text[i] - '0', value))
			return false;
	}
	return count;
}

static bool read_number(const char *text, struct number *number)
{
	size_t count;

	text += strspn(text, WEFT_BLANKS);
	*number = (struct number){ .divisor = 1 };
	if (!strncasecmp(text, "0x", 2)) {
		count = strspn(text + 2, DIGITS "abcdefABCDEF");
		errno = 0;
		number->digits = strtoul(text, NULL, 16);
		number->unit = text + 2 + count;
		return count && !errno && is_word(number->unit, "");
	}
	count = strspn(text, DIGITS);
	if (!append_digits(text, count, &number->digits))
		return false;
	text += count;
	if (*text == '.') {
		count = strspn(++text, DIGITS);
		if (count > DECIMALS_MAX || !append_digits(text, count, &number->digits))
			return false;
		for (; count; count--, text++)
			number->divisor *= 10;
	}
	number->unit = text + strspn(text, WEFT_BLANKS);
	return true;
}

/* Multiplies @number by @scale / @divisor, rounding up. Returns false on overflow. */
static bool apply_unit(const struct number *number, size_t scale, size_t divisor, size_t *value)
{
	divisor *= number->divisor;
	if (__builtin_mul_overflow(number->digits, scale, value))
		return false;
	*value = *value / divisor + (*value % divisor != 0);
	return true;
}

static bool apply_size_unit(const struct number *number, size_t *value)
{
	static const char *const prefixes[] = { "K", "M", "G", "T" };
	const char *unit = number->unit;

	/* Reject a fraction with no multiplier: in some locales 1.000 means a thousand. */
	if (is_word(unit, "") || is_word(unit, "B"))
		return number->divisor == 1 && apply_unit(number, 1, 1, value);
	for (size_t i = 0; i < WEFT_COUNT(prefixes); i++) {
		if (!strncasecmp(unit, prefixes[i], 1) &&
		    (is_word(unit + 1, "") || is_word(unit + 1, "B") || is_word(unit + 1, "iB")))
			return apply_unit(number, WEFT_KIB << 10 * i, 1, value);
	}
	return false;
}

bool weft_parse_size(const char *text, size_t *value)
{
	struct number number;

	return read_number(text, &number) && apply_size_unit(&number, value);
}

bool weft_parse_time(const char *text, size_t period_us, size_t *value)
{
	static const struct {
		const char *name;
		size_t us;
	} units[] = { { "us", 1 }, { "ms", 1000 }, { "s", 1000000 }, { "min", 60000000 } };
	struct number number;

	if (!read_number(text, &number))
		return false;
	for (size_t i = 0; i < WEFT_COUNT(units); i++) {
		if (is_word(number.unit, units[i].name))
			return apply_unit(&number, units[i].us, period_us, value);
	}
	return *number.unit != 'm' && apply_size_unit(&number, value);
}

bool weft_parse_switch(const char *text, size_t *value)
{
	static const char *const words[] = { "0", "1", "off", "on", "no", "yes", "false", "true" };

	text += strspn(text, WEFT_BLANKS);
	for (size_t i = 0; i < WEFT_COUNT(words); i++) {
		if (is_word(text, words[i])) {
			*value = i % 2;
			return true;
		}
	}
	return false;
}
