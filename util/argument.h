/* SPDX-License-Identifier: BSD-2-Clause */
/* The numbers, PKeys and hosts on a command line. */
#ifndef WEFTCTL_ARGUMENT_H
#define WEFTCTL_ARGUMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A script or a list of hosts that was saved with CRLF leaves a CR at the end of an argument. */
void drop_line_ends(int argc, char **argv);

/* Decimal digits, with nothing but blanks round them. */
bool parse_number(const char *text, unsigned long min, unsigned long max, unsigned long *value);
/* The same for the value of the option --@name. Returns 0, or as misuse() does. */
int parse_number_option(const char *name, const char *text, size_t min, size_t max, size_t *value);
/* The same for bytes, with an optional unit such as K, KB or MiB, which are powers of 1024. */
int parse_size_option(const char *name, const char *text, size_t min, size_t max, size_t *value);
/* From 1 to 0xffff, in decimal or after 0x. */
bool parse_pkey(const char *text, uint16_t *pkey);
/*
 * HOST, HOST:PORT, an IPv6 address, or one in brackets with or without :PORT. The host may be
 * empty, and is copied. *@port is the rest of @text, unchecked; or NULL if there is no colon for
 * it.
 */
bool split_host(const char *text, char *host, size_t size, const char **port);

#endif
