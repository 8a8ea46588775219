/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * All that the tools print: lines for a person, or one JSON document.
 *
 * Trust: any text may hold any bytes, and only printable ASCII comes out. A line shows the others
 *        as question marks. JSON escapes them, and gives U+FFFD for what is not UTF-8.
 */
#ifndef WEFTCTL_OUTPUT_H
#define WEFTCTL_OUTPUT_H

#include <stdbool.h>
#include <stdint.h>

#define PRINTF(index) __attribute__((format(printf, index, (index) + 1)))
/* Room for any one message. */
#define TEXT_MAX 2048

/* say() prints only while it is false, and the json calls only while it is true. */
extern bool json_wanted;

/* One line, to which it adds the end. */
PRINTF(1) void print_line(const char *format, ...);

/* Each reports an error, as a line on standard error or as a document, and returns 1 or 2. */
PRINTF(1) int fail(const char *format, ...);
PRINTF(1) int usage_error(const char *format, ...);

/* @key is NULL for the document itself and in an array. @bracket is one of {} and []. */
void json_open(const char *key, char bracket);
void json_close(char bracket);
/* NULL or an empty @text is null. */
void json_text(const char *key, const char *text);
void json_number(const char *key, uint64_t value);
void json_real(const char *key, double value);
void json_bool(const char *key, bool value);

#endif
