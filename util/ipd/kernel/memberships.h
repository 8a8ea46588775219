/* SPDX-License-Identifier: BSD-2-Clause */
/* The multicast groups that the kernel has joined on an interface, as /proc lists them. */
#ifndef IPD_KERNEL_MEMBERSHIPS_H
#define IPD_KERNEL_MEMBERSHIPS_H

#include <stdio.h>

#include "ipd/common.h"

typedef void membership_fn(const struct ipaddr *group, void *context);

/*
 * Parse @file, which is /proc/net/igmp or /proc/net/igmp6, from its start, and call @each for every
 * group of interface @index. @file may be NULL.
 */
void memberships_read_v4(FILE *file, int index, membership_fn *each, void *context);
void memberships_read_v6(FILE *file, int index, membership_fn *each, void *context);

#endif
