/* SPDX-License-Identifier: BSD-2-Clause */
/* Parsing the numbers, PKeys and hosts on a command line. */
#ifndef WEFTCTL_ARGUMENT_H
#define WEFTCTL_ARGUMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/*
 * Strips trailing CR and LF from each argument. A script or host list that was saved with CRLF line
 * ends leaves a CR there.
 */
void drop_line_ends(int argc, char **argv);

/*
 * Parses a decimal number, with optional blanks around it. Returns false if it is malformed or out
 * of range.
 */
bool parse_number(const char *text, unsigned long min, unsigned long max, unsigned long *value);
/* Parses the number given to the option --@name. Returns 0, or the result of usage_error(). */
int parse_number_option(const char *name, const char *text, size_t min, size_t max, size_t *value);
/*
 * Like parse_number_option(), for a size in bytes with an optional unit such as K, KB or MiB. All
 * units are powers of 1024.
 */
int parse_size_option(const char *name, const char *text, size_t min, size_t max, size_t *value);
/* Parses a PKey from 1 to 0xffff, in decimal or in hex after 0x. Returns false if it is invalid. */
bool parse_pkey(const char *text, uint16_t *pkey);
/*
 * Splits HOST, HOST:PORT, an IPv6 address, or one in brackets with or without :PORT. The host,
 * which may be empty, is copied to @host. *@port points to the unchecked rest of @text, or is NULL
 * if there is no port. Returns false if @text is malformed.
 */
bool split_host(const char *text, char *host, size_t size, const char **port);

#endif
