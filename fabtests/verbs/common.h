/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Helpers for the tests of the verbs device. Those tests change the host, so they run only in a
 * guest.
 */
#ifndef WEFT_VERBS_COMMON_H
#define WEFT_VERBS_COMMON_H

#include "common/command.h"
#include "common/stats.h"
#include "verbs/adapter.h"

/* Starts a test, with FI_WEFT_DEVICES set to @devices unless that is NULL. */
void use_devices(const char *devices);
/* Drives progress until the connection to @peer, which has been used, goes through @device. */
void await_device(const struct node *node, fi_addr_t peer, const char *device);
/*
 * Both ranks of a pair call this. It returns once their connection goes through the verbs device.
 */
void await_verbs(const struct node *node);

#endif
