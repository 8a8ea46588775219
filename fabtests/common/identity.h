/* SPDX-License-Identifier: BSD-2-Clause */
/* A process's identity: its user, and the secrets that a site's scheduler would give it. */
#ifndef WEFT_COMMON_IDENTITY_H
#define WEFT_COMMON_IDENTITY_H

#include "common/harness.h"

/* Where tests put key files. make_key_dir() mounts a private tmpfs there. */
#define KEY_DIR "/dev/shm"

struct identity {
	uid_t uid; /* 0 leaves the user unchanged */
	const char *key;
	uint16_t pkey;
	const char *secret; /* contents of the key file of partition @pkey */
};

/* Starts a test that needs users other than root, or skips it. */
void require_other_users(void);
/*
 * Sets the environment and the user, as for an unmodified program. Call it before libfabric is
 * loaded.
 */
void assume_identity(const struct identity *identity);

/* Mounts KEY_DIR for this process and its later children, and makes it FI_WEFT_PARTITION_DIR. */
void make_key_dir(void);
void write_key_file(const char *path, const char *text, uid_t owner);

#endif
