/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * SELinux policy checks for partitions.
 *
 * Trust:   these checks run in the process that they restrict, so they enforce nothing. The kernel
 *          enforces the policy when the key file is opened.
 * Cost:    one failed access() without SELinux. With SELinux, the policy is parsed once each time
 *          it changes.
 * Threads: any.
 */
#ifndef WEFT_SECURITY_KEYS_SELINUX_H
#define WEFT_SECURITY_KEYS_SELINUX_H
#include "base/compiler.h"
#include "security/keys/errmsg.h"

#define WEFT_LABEL_MAX 1024

/*
 * Returns 0 if the policy lets the caller access @pkey, or @pkey has no label; otherwise a negative
 * errno.
 */
int weft_selinux_check_pkey(uint16_t pkey, struct weft_errmsg *errmsg);
/* Replaces the text of @errmsg if SELinux is what prevents the caller from reading @path. */
void weft_selinux_explain(const char *path, struct weft_errmsg *errmsg);

/*
 * Fills @label with the context of @pkey's ibpkeycon statement, or "" if it has none. Returns 0 or
 * a negative errno.
 */
int weft_selinux_pkey_label(uint16_t pkey, char label[WEFT_LABEL_MAX], struct weft_errmsg *errmsg);
/* Fills @label with the SELinux label of @path, or "" if it has none. */
void weft_selinux_file_label(const char *path, char label[WEFT_LABEL_MAX]);
/* Sets the SELinux label of the file @fd. Returns 0 or a negative errno. */
int weft_selinux_relabel(int fd, const char *label, struct weft_errmsg *errmsg);

/*
 * Fills @warning if the key file's label does not enforce the PKey's label, or SELinux is
 * permissive.
 */
void weft_selinux_compare(const char *file_label, const char *pkey_label,
			  struct weft_errmsg *warning);

#endif
