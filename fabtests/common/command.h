/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs the system's tools, such as ip and nft, in the calling thread's namespaces.
 *
 * A command is split at spaces, and no shell sees it. The sbin directories need not be in PATH.
 */
#ifndef WEFT_COMMON_COMMAND_H
#define WEFT_COMMON_COMMAND_H

#define COMMAND_BYTES 1024

/* It must succeed. Returns what it printed, which lasts until the next command. */
const char *command(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* For the first use of a tool or a kernel feature: if the command fails, the test is skipped. */
void require(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
