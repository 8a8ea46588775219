/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Job keys: a bucket in the high half, and a user id or a PKey in the low. Two endpoints must have
 * the same one.
 *
 * The key 0 lets nobody in by itself. It is that of an endpoint that a long authorization key
 * guards instead, and of a user whom the kernel cannot name.
 */
#ifndef WEFT_SECURITY_KEYS_JOB_KEY_H
#define WEFT_SECURITY_KEYS_JOB_KEY_H
#include <rdma/fi_ext_weft.h>
#include <sys/types.h>

#include "base/compiler.h"

#define WEFT_JOB_KEY_TEXT_MAX 48

/* Whether the id stands for all that the user namespace does not map: 1, 0 or a shortage. */
int weft_uid_is_unmapped(uid_t uid);
int weft_gid_is_unmapped(gid_t gid);

/* Fails only for want of descriptors or memory. */
int weft_job_key_of_user(uid_t uid, uint64_t *job_key);
uint64_t weft_job_key_of_partition(uint16_t pkey);
/* Such as "user 1000". Returns @out. */
const char *weft_job_key_text(uint64_t job_key, char out[WEFT_JOB_KEY_TEXT_MAX]);

#endif
