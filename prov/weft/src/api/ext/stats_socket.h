/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One process asking another for its statistics.
 *
 * To connect to a process's abstract Unix socket is to ask. The answer is one message: an errno,
 * and if that is 0, a memfd that holds the census. So the service thread keeps nothing for a
 * caller, and never waits for one.
 *
 * Trust: each side has the kernel's word that the other is the same user, and the caller also that
 *        it is the process meant.
 */
#ifndef WEFT_API_EXT_STATS_SOCKET_H
#define WEFT_API_EXT_STATS_SOCKET_H

#include <sys/types.h>

#include "api/ext/stats_snapshot.h"
#include "base/os/service.h"

/* As joining and leaving the service thread. */
int weft_stats_server_start(struct weft_service_client *client);
void weft_stats_server_stop(struct weft_service_client *client);

/* Fails as fi_weft_ops_fabric.stat() does. Whatever it returns, the census is to be freed. */
int weft_stats_query(pid_t pid, struct weft_stats_snapshot *snapshot);

#endif
