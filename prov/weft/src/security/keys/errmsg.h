/* SPDX-License-Identifier: BSD-2-Clause */
/* Error messages that state a failure's cause and remedy, for the caller to log or display. */
#ifndef WEFT_SECURITY_KEYS_ERRMSG_H
#define WEFT_SECURITY_KEYS_ERRMSG_H

#define WEFT_QUOTED_PATH_MAX 256

/* An error message of one line, with no newline. */
struct weft_errmsg {
	char text[3 * WEFT_QUOTED_PATH_MAX];
};

/* Formats a message into @errmsg, and returns @error. */
__attribute__((cold, format(printf, 3, 4))) int weft_errmsg_set(struct weft_errmsg *errmsg,
								int error, const char *format, ...);

/*
 * Formats @path for a message: quoted as one shell word, with control characters replaced, and
 * truncated if long. Returns @out.
 */
const char *weft_quote_path(char out[WEFT_QUOTED_PATH_MAX], const char *path);

#endif
