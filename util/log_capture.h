/* SPDX-License-Identifier: BSD-2-Clause */
/* Catching what weft logs about bad variables, to report it like any other error. */
#ifndef WEFTCTL_LOG_CAPTURE_H
#define WEFTCTL_LOG_CAPTURE_H

#include "output.h"

/*
 * Between these, what is logged is held back. The second gives the messages about weft's variables
 * and partitions as one line, which may be empty, and lets the others through.
 */
void log_capture_begin(void);
void log_capture_end(char text[TEXT_MAX]);

/* If set, it gets each warning about a variable that weft does not have, in place of stderr. */
extern void (*on_unknown_variable)(const char *warning);

#endif
