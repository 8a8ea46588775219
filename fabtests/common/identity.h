/* SPDX-License-Identifier: BSD-2-Clause */
/* Who a process is: its user, and the secrets that a site's scheduler would hand it. */
#ifndef WEFT_COMMON_IDENTITY_H
#define WEFT_COMMON_IDENTITY_H

#include "common/harness.h"

/* The process has this directory to itself. */
#define KEY_DIR "/dev/shm"

struct identity {
	uid_t uid; /* 0 leaves the user as it is */
	const char *key;
	uint16_t pkey;
	const char *secret; /* of that partition */
};

/* Starts a test that has tenants other than root, or skips it. */
void require_other_users(void);
/* Sets the environment, as for an unmodified program. libfabric is not loaded yet. */
void assume_identity(const struct identity *identity);

/* Mounts TENANT_DIR for this process and its later children, and has weft seek partitions there. */
void make_key_dir(void);
void write_key_file(const char *path, const char *text, uid_t owner);

#endif
