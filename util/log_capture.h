/* SPDX-License-Identifier: BSD-2-Clause */
/* Captures weft's log messages about bad variables, so that a tool can report them as errors. */
#ifndef WEFTCTL_LOG_CAPTURE_H
#define WEFTCTL_LOG_CAPTURE_H

#include "output.h"

/*
 * Standard error is buffered between these two calls. log_capture_end() joins the warnings about
 * weft's variables and partitions into one line in @text, which may be empty, and prints the rest.
 */
void log_capture_begin(void);
void log_capture_end(char text[TEXT_MAX]);

/* If set, receives each warning about an unknown FI_WEFT_ variable, instead of standard error. */
extern void (*on_unknown_variable)(const char *warning);

#endif
