/* SPDX-License-Identifier: BSD-2-Clause */
/* Creation of key files. */
#ifndef WEFT_SECURITY_KEYS_KEYGEN_H
#define WEFT_SECURITY_KEYS_KEYGEN_H
#include <rdma/fi_ext_weft.h>

#include "security/keys/errmsg.h"

/*
 * Creates a file with a new random key, and any missing parent directories. The file appears
 * complete and with its final permissions, or not at all, and never replaces another. Returns 0,
 * -FI_EACCES for a path that untrusted users could redirect, or the system's error.
 */
int weft_keygen(const char *path, const struct fi_weft_partition_attr *attr,
		struct weft_errmsg *errmsg);

#endif
