/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The data path: a thread that moves packets between one TUN queue of each interface and one queue
 * on the fabric. It caches routes, and takes no lock for a cached destination until net->route_gen
 * changes.
 */
#ifndef IPD_WORKER_H
#define IPD_WORKER_H

#include "ipd/net.h"

struct worker;

/* worker_open() and worker_start() return 0 or a negative errno. */
int worker_open(struct worker **opened, struct shared *shared, size_t index, struct net *nets,
		size_t net_count);
int worker_start(struct worker *worker);
/* Joins the thread, if it is running. The caller must not hold shared->lock. */
void worker_stop(struct worker *worker);
void worker_close(struct worker *worker);

#endif
