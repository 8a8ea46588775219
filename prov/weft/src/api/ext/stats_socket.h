/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The socket through which one process queries the statistics of another.
 *
 * Connecting to the process's abstract Unix socket is the query. The response is one message: an
 * errno and, if that is 0, a memfd that holds the snapshot. So the service thread keeps no state
 * for a client, and never waits for one.
 *
 * Trust: each side checks with the kernel that the other runs as the same user. The client also
 *        checks that the server has the process id that it asked for.
 */
#ifndef WEFT_API_EXT_STATS_SOCKET_H
#define WEFT_API_EXT_STATS_SOCKET_H

#include <sys/types.h>

#include "api/ext/stats_snapshot.h"
#include "base/os/service.h"

/*
 * Start and stop answering queries. The locking rules are those of weft_service_join() and
 * weft_service_leave().
 */
int weft_stats_server_start(struct weft_service_client *client);
void weft_stats_server_stop(struct weft_service_client *client);

/*
 * Fetches the statistics of process @pid, with the errors of fi_weft_ops_fabric.stat(). The caller
 * frees snapshot->bytes, even after a failure.
 */
int weft_stats_query(pid_t pid, struct weft_stats_snapshot *snapshot);

#endif
