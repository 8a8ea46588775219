/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/param.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/log.h"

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

bool weft_parse_size(const char *text, size_t *value)
{
	static const char units[] = "KMG";
	const char *unit;
	size_t n = 0;

	text += strspn(text, WEFT_BLANKS);
	if (!isdigit((unsigned char)*text))
		return false;
	for (; isdigit((unsigned char)*text); text++) {
		if (__builtin_mul_overflow(n, 10, &n) || __builtin_add_overflow(n, *text - '0', &n))
			return false;
	}
	unit = *text ? strchr(units, toupper((unsigned char)*text)) : NULL;
	if (unit) {
		if (__builtin_mul_overflow(n, WEFT_KIB << (10 * (unit - units)), &n))
			return false;
		text++;
	}
	*value = n;
	return text[strspn(text, WEFT_BLANKS)] == '\0';
}

/* Every parameter is a string to libfabric, which would take "1x" for the number 1. */
static const char *lookup_even_blank(const char *name)
{
	char *text = NULL;

	return fi_param_get_str(&weft_provider, name, &text) ? NULL : text;
}

static bool is_blank(const char *text)
{
	return !text[strspn(text, WEFT_BLANKS)];
}

static const char *lookup(const char *name)
{
	const char *text = lookup_even_blank(name);

	return text && !is_blank(text) ? text : NULL;
}

static int refuse(const char *name, const char *text, const char *accepted)
{
	char quoted[WEFT_QUOTE_MAX];
	char upper[TEXT_MAX] = "";

	for (size_t i = 0; name[i] && i < sizeof(upper) - 1; i++)
		upper[i] = (char)toupper((unsigned char)name[i]);
	weft_complain("FI_WEFT_%s=\"%s\" is not valid: it accepts %s\n", upper,
		      weft_quote(quoted, text), accepted);
	return -FI_EINVAL;
}

static int load_row(const struct row *row)
{
	char accepted[TEXT_MAX], unset[TEXT_MAX] = "none";
	const char *text;
	size_t value;

	if (*row->value != WEFT_PARAM_UNSET)
		snprintf(unset, sizeof(unset), "%zu", *row->value);
	snprintf(accepted, sizeof(accepted), "a whole number from %zu to %zu", row->min, row->max);
	fi_param_define(&weft_provider, row->name, FI_PARAM_STRING, "%s (%s; default: %s)",
			row->help, accepted, unset);
	text = lookup(row->name);
	if (!text)
		return 0;
	if (!weft_parse_size(text, &value) || value < row->min || value > row->max)
		return refuse(row->name, text, accepted);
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
	fi_param_define(&weft_provider, param->name, FI_PARAM_STRING, "%s (%s; default: %s)",
			param->help, accepted, param->unset);
	text = lookup(param->name);
	if (!text)
		return 0;
	found = parse_list(text, param->choices, param->count, picked);
	return found ? found : refuse(param->name, text, accepted);
}

static int load_text(const struct weft_text_param *param, const char *unset,
		     const char *(*find)(const char *name))
{
	const char *text;

	fi_param_define(&weft_provider, param->name, FI_PARAM_STRING, "%s (%s; default: %s)",
			param->help, param->accepted, unset);
	text = find(param->name);
	return !text || param->parse(text) ? 0 : refuse(param->name, text, param->accepted);
}

int weft_param_load_text(const struct weft_text_param *param)
{
	return load_text(param, "any", lookup);
}

int weft_param_load_guard(const struct weft_text_param *param)
{
	return load_text(param, "none", lookup_even_blank);
}

int weft_param_load_path(const struct weft_path_param *param, char path[PATH_MAX])
{
	const char *text;
	size_t used = 0;

	fi_param_define(&weft_provider, param->name, FI_PARAM_STRING, "%s (a path; default: %s)",
			param->help, param->unset ? param->unset : "none");
	text = lookup_even_blank(param->name);
	if (!text)
		text = param->unset;
	*path = '\0';
	if (!text)
		return 0;
	/* The program may change its directory before the path is used. */
	if (*text != '/' && getcwd(path, PATH_MAX - 1))
		used = (size_t)(stpcpy(strchr(path, '\0'), "/") - path);
	if (is_blank(text) || used + strlen(text) >= PATH_MAX) {
		*path = '\0';
		return refuse(param->name, text, "a path; unset it for the default");
	}
	stpcpy(path + used, text);
	return 0;
}
