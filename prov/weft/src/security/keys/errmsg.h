/* SPDX-License-Identifier: BSD-2-Clause */
/* A failure's cause and cure in words, for a caller who may log them or show them. */
#ifndef WEFT_SECURITY_KEYS_ERRMSG_H
#define WEFT_SECURITY_KEYS_ERRMSG_H

#define WEFT_SHOWN_MAX 256

/* One line, with no newline. */
struct weft_why {
	char text[3 * WEFT_SHOWN_MAX];
};

/* Fills @why and returns @error. */
__attribute__((cold, format(printf, 3, 4))) int weft_because(struct weft_why *why, int error,
							     const char *format, ...);

/* @path as one word for a shell, and fit for a log. Returns @out. */
const char *weft_path_shown(char out[WEFT_SHOWN_MAX], const char *path);

#endif
