/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/param.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/log.h"
#include "base/param_typo.h"

#define TEXT_MAX 128

struct row {
	const char *name;
	size_t *value;
	size_t min;
	size_t max;
	const char *help;
};

#define DEFAULT(name, value, ...) .name = (value),
#define ROW(name, value, min, max, help) { #name, &weft_params.name, min, max, help },

struct weft_params weft_params = { WEFT_PARAMS(DEFAULT) };

static const struct row rows[] = { WEFT_PARAMS(ROW) };

/*
 * Registers every parameter as a string, because libfabric's integer parser would accept "1x" as 1.
 */
static void define(const char *name, const char *help, const char *accepted, const char *unset)
{
	fi_param_define(&weft_provider, name, FI_PARAM_STRING, "%s (%s; default: %s)", help,
			accepted, unset);
	weft_param_typo_add_name(name);
}

static void trim(const char **text, size_t *len)
{
	for (; *len && strchr(WEFT_BLANKS, **text); --*len)
		++*text;
	while (*len && strchr(WEFT_BLANKS, (*text)[*len - 1]))
		--*len;
}

/*
 * Returns a variable's value without the whitespace and quotes that env files leave around it, or
 * NULL if it is unset. The result is valid until the next call. An overlong value is truncated to
 * PATH_MAX characters, which is still too long for a path.
 */
static const char *lookup_even_blank(const char *name)
{
	static char value[PATH_MAX + 1];
	char *raw = NULL;
	const char *text;
	size_t len;

	if (fi_param_get_str(&weft_provider, name, &raw) || !raw)
		return NULL;
	text = raw;
	len = strlen(text);
	trim(&text, &len);
	if (len >= 2 && strchr("\"'", *text) && text[len - 1] == *text) {
		text++;
		len -= 2;
		trim(&text, &len);
	}
	snprintf(value, sizeof(value), "%.*s", (int)weft_min(len, PATH_MAX), text);
	return value;
}

static const char *lookup(const char *name)
{
	const char *text = lookup_even_blank(name);

	return text && *text ? text : NULL;
}

static int reject_value(const char *name, const char *text, const char *accepted)
{
	char quoted[WEFT_QUOTE_MAX];
	char upper[TEXT_MAX] = "";

	for (size_t i = 0; name[i] && i < sizeof(upper) - 1; i++)
		upper[i] = (char)toupper((unsigned char)name[i]);
	weft_warn_always("FI_WEFT_%s=\"%s\" is not valid: it accepts %s\n", upper,
			 weft_quote(quoted, text), accepted);
	return -FI_EINVAL;
}

/* A parameter whose range is 0 to 1 is a boolean. */
static bool is_switch(const struct row *row)
{
	return !row->min && row->max == 1;
}

/* Returns the unit of a time parameter in microseconds, or 0 if the parameter is not a time. */
static size_t period_of(const struct row *row)
{
	const char *suffix = strrchr(row->name, '_');

	if (suffix && !strcmp(suffix, "_ms"))
		return 1000;
	return suffix && !strcmp(suffix, "_us");
}

static bool parse_row(const struct row *row, const char *text, size_t *value)
{
	if (is_switch(row))
		return weft_parse_switch(text, value);
	return (period_of(row) ? weft_parse_time(text, period_of(row), value) :
				 weft_parse_size(text, value)) &&
	       *value >= row->min && *value <= row->max;
}

static int load_row(const struct row *row)
{
	char accepted[TEXT_MAX] = "0, off, no or false, and 1, on, yes or true";
	char unset[TEXT_MAX] = "none";
	const char *text;
	size_t value;

	if (*row->value != WEFT_PARAM_UNSET)
		snprintf(unset, sizeof(unset), "%zu", *row->value);
	if (!is_switch(row))
		snprintf(accepted, sizeof(accepted), "a whole number from %zu to %zu%s", row->min,
			 row->max, period_of(row) ? ", or a time in us, ms, s or min" : "");
	define(row->name, row->help, accepted, unset);
	text = lookup(row->name);
	if (!text)
		return 0;
	if (!parse_row(row, text, &value))
		return reject_value(row->name, text, accepted);
	*row->value = value;
	return 0;
}

int weft_params_load(void)
{
	int ret = 0;

	for (size_t i = 0; i < WEFT_COUNT(rows); i++) {
		if (load_row(&rows[i]))
			ret = -FI_EINVAL;
	}
	weft_params.eager_max_set = lookup("eager_max");
	return ret;
}

static int parse_list(const char *text, const char *const *choices, size_t count, uint8_t *picked)
{
	size_t found = 0;

	for (text += strspn(text, "," WEFT_BLANKS); *text; text += strspn(text, "," WEFT_BLANKS)) {
		const size_t len = strcspn(text, "," WEFT_BLANKS);
		uint8_t i = 0;

		while (i < count && (strncasecmp(text, choices[i], len) != 0 || choices[i][len]))
			i++;
		if (i == count)
			return 0;
		if (!memchr(picked, i, found))
			picked[found++] = i;
		text += len;
	}
	return (int)found;
}

int weft_param_load_list(const struct weft_list_param *param, uint8_t *picked)
{
	char accepted[TEXT_MAX] = "a comma-separated list from:";
	const char *text;
	int found;

	for (size_t i = 0; i < param->count; i++) {
		const size_t used = strlen(accepted);

		snprintf(accepted + used, sizeof(accepted) - used, " %s", param->choices[i]);
	}
	define(param->name, param->help, accepted, param->unset);
	text = lookup(param->name);
	if (!text)
		return 0;
	found = parse_list(text, param->choices, param->count, picked);
	return found ? found : reject_value(param->name, text, accepted);
}

static int load_text(const struct weft_text_param *param, const char *unset,
		     const char *(*find)(const char *name))
{
	const char *text;

	define(param->name, param->help, param->accepted, unset);
	text = find(param->name);
	return !text || param->parse(text) ? 0 : reject_value(param->name, text, param->accepted);
}

int weft_param_load_text(const struct weft_text_param *param)
{
	return load_text(param, "any", lookup);
}

int weft_param_load_strict(const struct weft_text_param *param)
{
	return load_text(param, "none", lookup_even_blank);
}

int weft_param_load_path(const struct weft_path_param *param, char path[PATH_MAX])
{
	const char *text;
	size_t used = 0;

	define(param->name, param->help, "a path", param->unset ? param->unset : "none");
	text = lookup_even_blank(param->name);
	if (!text)
		text = param->unset;
	*path = '\0';
	if (!text)
		return 0;
	/*
	 * Make the path absolute now, since the program may change directory before the path is
	 * used.
	 */
	if (*text != '/' && getcwd(path, PATH_MAX - 1))
		used = (size_t)(stpcpy(strchr(path, '\0'), "/") - path);
	if (!*text || used + strlen(text) >= PATH_MAX) {
		*path = '\0';
		return reject_value(param->name, text, "a path; unset it for the default");
	}
	stpcpy(path + used, text);
	return 0;
}
