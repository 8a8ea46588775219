/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the SELinux policy says of a partition.
 *
 * Trust:   these checks run in the process that they restrict, so they enforce nothing. The kernel
 *          does, when the key file is opened.
 * Cost:    one failed access() without SELinux. With it, the policy is parsed once each time it
 *          changes.
 * Threads: any.
 */
#ifndef WEFT_SECURITY_KEYS_SELINUX_H
#define WEFT_SECURITY_KEYS_SELINUX_H
#include "base/compiler.h"
#include "security/keys/errmsg.h"

#define WEFT_LABEL_MAX 1024

/* Returns 0 if the caller may access the PKey, as it may one with no label; or a negative errno. */
int weft_selinux_check_pkey(uint16_t pkey, struct weft_errmsg *errmsg);
/* Rewrites @why if it is SELinux that keeps the caller from reading @path. */
void weft_selinux_explain(const char *path, struct weft_errmsg *errmsg);

/* The context of the PKey's ibpkeycon statement, or "". Returns 0 or a negative errno. */
int weft_selinux_pkey_label(uint16_t pkey, char label[WEFT_LABEL_MAX], struct weft_errmsg *errmsg);
/* Gives "" for a file that has none. */
void weft_selinux_file_label(const char *path, char label[WEFT_LABEL_MAX]);
/* Returns 0 or a negative errno. */
int weft_selinux_relabel(int fd, const char *label, struct weft_errmsg *errmsg);

/* Fills @warning unless the kernel guards the file as the policy would the PKey. */
void weft_selinux_compare(const char *file_label, const char *pkey_label,
			  struct weft_errmsg *warning);

#endif
