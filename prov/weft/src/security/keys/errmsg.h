/* SPDX-License-Identifier: BSD-2-Clause */
/* A failure's cause and cure in words, for a caller who may log them or show them. */
#ifndef WEFT_SECURITY_KEYS_ERRMSG_H
#define WEFT_SECURITY_KEYS_ERRMSG_H

#define WEFT_QUOTED_PATH_MAX 256

/* One line, with no newline. */
struct weft_errmsg {
	char text[3 * WEFT_QUOTED_PATH_MAX];
};

/* Fills @why and returns @error. */
__attribute__((cold, format(printf, 3, 4))) int weft_errmsg_set(struct weft_errmsg *errmsg,
								int error, const char *format, ...);

/* @path as one word for a shell, and fit for a log. Returns @out. */
const char *weft_quote_path(char out[WEFT_QUOTED_PATH_MAX], const char *path);

#endif
