/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Group membership, according to the user and group databases.
 *
 * Calls:  a lookup may block on a directory server, so it is for control calls only.
 * Errors: a negative errno means that a database could not be read.
 */
#ifndef WEFT_SECURITY_KEYS_ACCOUNT_H
#define WEFT_SECURITY_KEYS_ACCOUNT_H
#include <sys/types.h>

enum weft_membership { WEFT_NOT_MEMBER, WEFT_MEMBER, WEFT_NO_ACCOUNT };

/* Returns whether user @uid is in group @gid, as an enum weft_membership; or a negative errno. */
int weft_account_membership(uid_t uid, gid_t gid);
/*
 * Returns 1 if @gid is the user's private group: the primary group, named after the user, with no
 * other member. Otherwise returns 0 or a negative errno.
 */
int weft_account_has_private_group(uid_t uid, gid_t gid);

#endif
