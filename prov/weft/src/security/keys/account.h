/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Who is in a group, according to the user and group databases.
 *
 * Calls:  these may wait for a directory server, so they are for control calls only.
 * Errors: a negative errno means that a database could not be read.
 */
#ifndef WEFT_SECURITY_KEYS_ACCOUNT_H
#define WEFT_SECURITY_KEYS_ACCOUNT_H
#include <sys/types.h>

enum weft_membership { WEFT_NOT_MEMBER, WEFT_MEMBER, WEFT_NO_ACCOUNT };

/* Returns a weft_membership. */
int weft_account_membership(uid_t uid, gid_t gid);
/* Returns 1 if @gid is the user's primary group, has the user's name and no other member; or 0. */
int weft_account_has_private_group(uid_t uid, gid_t gid);

#endif
