/* SPDX-License-Identifier: BSD-2-Clause */
/* Making key files. */
#ifndef WEFT_SECURITY_KEYS_KEYGEN_H
#define WEFT_SECURITY_KEYS_KEYGEN_H
#include <rdma/fi_ext_weft.h>

#include "security/keys/errmsg.h"

/*
 * Makes a file with a new random key, and the directories that lead to it. The file appears whole
 * and guarded, or not at all, and never replaces another. Returns 0, -FI_EACCES for a path that
 * others could change, or the system's error.
 */
int weft_keygen(const char *path, const struct fi_weft_partition_attr *attr,
		struct weft_errmsg *errmsg);

#endif
