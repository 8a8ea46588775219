/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Partitions. A process is a member of a partition if it can read the partition's key file, and
 * SELinux does not deny it the PKey.
 *
 * Threads: any. Each call reads the key files afresh.
 */
#ifndef WEFT_SECURITY_KEYS_PARTITION_H
#define WEFT_SECURITY_KEYS_PARTITION_H
#include <linux/limits.h>

#include "security/keys/keyfile.h"

#define WEFT_PARTITION_PATH_MAX (PATH_MAX + sizeof("0000.key"))

/*
 * Registers and reads FI_WEFT_PARTITION and FI_WEFT_PARTITION_DIR. Returns 0, or logs the reason
 * and returns a negative errno.
 */
int weft_partitions_load(void);

/* Returns the PKey in FI_WEFT_PARTITION, or 0 for none. */
uint16_t weft_partition_default(void);

const char *weft_partition_directory(void);
/* Formats the path of the key file for @pkey. Returns @out. */
const char *weft_partition_path(uint16_t pkey, char out[WEFT_PARTITION_PATH_MAX]);

/*
 * Stores a new reference to the partition's secret in *@secret. Returns 0; or logs the reason and
 * returns a negative errno, such as -FI_EACCES or -FI_ENOENT.
 */
int weft_partition_join(uint16_t pkey, const struct weft_secret **secret);
/*
 * Like weft_partition_join(), but describes a failure in @errmsg instead of logging it. With a NULL
 * @secret, only checks membership.
 */
int weft_partition_check_access(uint16_t pkey, const struct weft_secret **secret,
				struct weft_errmsg *errmsg);

/*
 * Calls @each for every partition that the caller may join, in ascending order of PKey, and logs
 * nothing. A nonzero result from @each ends the iteration and is returned.
 */
int weft_partitions_each(int (*each)(uint16_t pkey, void *context), void *context);
/*
 * Like weft_partitions_each(), but for every key file, usable or not. Fails if the directory exists
 * and cannot be read.
 */
int weft_partition_files_each(int (*each)(uint16_t pkey, void *context), void *context);

#endif
