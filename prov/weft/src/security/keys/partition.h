/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Partitions. A member is whoever can read the partition's key file, and whom SELinux does not
 * deny its PKey.
 *
 * Threads: any. Each call looks at the files as they are.
 */
#ifndef WEFT_SECURITY_KEYS_PARTITION_H
#define WEFT_SECURITY_KEYS_PARTITION_H
#include <linux/limits.h>

#include "security/keys/keyfile.h"

#define WEFT_PARTITION_PATH_MAX (PATH_MAX + sizeof("0000.key"))

/* Registers and reads the variables. Logs why it fails. */
int weft_partitions_load(void);

/* The PKey that the environment chooses, or 0. */
uint16_t weft_partition_default(void);

const char *weft_partition_directory(void);
/* Returns @out. */
const char *weft_partition_path(uint16_t pkey, char out[WEFT_PARTITION_PATH_MAX]);

/* Takes a reference; or logs why not, and returns -FI_EACCES, -FI_ENOENT or the like. */
int weft_partition_join(uint16_t pkey, const struct weft_secret **secret);
/* The same, with @why in place of the log. With a NULL @secret it only asks. */
int weft_partition_check_access(uint16_t pkey, const struct weft_secret **secret,
				struct weft_errmsg *errmsg);

/*
 * Calls @each for the partitions that the caller may join, in ascending order, and logs nothing.
 * A result other than 0 ends the walk and is returned.
 */
int weft_partitions_each(int (*each)(uint16_t pkey, void *context), void *context);
/* The same for every key file, usable or not. It fails if the directory cannot be read. */
int weft_partition_files_each(int (*each)(uint16_t pkey, void *context), void *context);

#endif
