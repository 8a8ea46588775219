/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * All output of the tools: lines of text, or one JSON document.
 *
 * Trust: any text may hold any bytes, and only printable ASCII is written. Text output shows other
 *        bytes as question marks. JSON escapes them, and replaces invalid UTF-8 with U+FFFD.
 */
#ifndef WEFTCTL_OUTPUT_H
#define WEFTCTL_OUTPUT_H

#include <stdbool.h>
#include <stdint.h>

#define PRINTF(index) __attribute__((format(printf, index, (index) + 1)))
/* Buffer size for any one message. */
#define TEXT_MAX 2048

/*
 * Selects the format: print_line() prints only while this is false, and json_*() only while it is
 * true.
 */
extern bool json_wanted;

/* Prints one line to standard output, and adds the newline. */
PRINTF(1) void print_line(const char *format, ...);

/*
 * Both report an error, as a line on standard error or as a JSON document. They return the exit
 * status: 1 from fail(), and 2 from usage_error().
 */
PRINTF(1) int fail(const char *format, ...);
PRINTF(1) int usage_error(const char *format, ...);

/*
 * Open and close a JSON object or array: @bracket is one of { } [ ]. In all json_*() calls, @key is
 * NULL at the top level and inside an array.
 */
void json_open(const char *key, char bracket);
void json_close(char bracket);
/* Writes a string member, or null if @text is NULL or empty. */
void json_text(const char *key, const char *text);
void json_number(const char *key, uint64_t value);
void json_real(const char *key, double value);
void json_bool(const char *key, bool value);

#endif
