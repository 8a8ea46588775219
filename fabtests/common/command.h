/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Runs the system's tools, such as ip and nft, in the calling thread's namespaces.
 *
 * A command is split at spaces, and no shell sees it. The sbin directories need not be in PATH.
 */
#ifndef WEFT_COMMON_COMMAND_H
#define WEFT_COMMON_COMMAND_H

#define COMMAND_BYTES 1024

/*
 * Runs a command, and fails the test if the command fails. Returns its output, which is valid until
 * the next command.
 */
const char *command(const char *format, ...) __attribute__((format(printf, 1, 2)));
/*
 * Runs a command, and skips the test if it fails. For the first use of a tool or a kernel feature.
 */
void require(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
