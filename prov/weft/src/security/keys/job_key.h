/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Job keys: a bucket (FI_WEFT_JOB_*) in the high 32 bits, and a user id or a PKey in the low 32.
 * Two endpoints can connect only if their job keys are equal.
 *
 * The job key 0 grants no access by itself. An endpoint has it if a long authorization key protects
 * the endpoint instead, or if its user id is not mapped in the user namespace.
 */
#ifndef WEFT_SECURITY_KEYS_JOB_KEY_H
#define WEFT_SECURITY_KEYS_JOB_KEY_H
#include <rdma/fi_ext_weft.h>
#include <sys/types.h>

#include "base/compiler.h"

#define WEFT_JOB_KEY_TEXT_MAX 48

/*
 * Return 1 if the id is the overflow id that stands for all ids the user namespace does not map,
 * and otherwise 0; or a negative errno if out of descriptors or memory.
 */
int weft_uid_is_unmapped(uid_t uid);
int weft_gid_is_unmapped(gid_t gid);

/*
 * Stores the job key of user @uid in *@job_key. Returns 0, or a negative errno if out of
 * descriptors or memory.
 */
int weft_job_key_of_user(uid_t uid, uint64_t *job_key);
uint64_t weft_job_key_of_partition(uint16_t pkey);
/* Formats a job key as text, such as "user 1000". Returns @out. */
const char *weft_job_key_text(uint64_t job_key, char out[WEFT_JOB_KEY_TEXT_MAX]);

#endif
