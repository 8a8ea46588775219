/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The data path: a thread that carries packets between one queue of each interface and one queue of
 * the fabric. It takes no lock for a destination that it has sent to in this era.
 */
#ifndef IPD_WORKER_H
#define IPD_WORKER_H

#include "ipd/net.h"

struct worker;

/* Each returns 0 or a negative errno. */
int worker_open(struct worker **opened, struct shared *shared, size_t index, struct net *nets,
		size_t net_count);
int worker_start(struct worker *worker);
/* The caller must not hold the site's lock. It does nothing to one that is not running. */
void worker_stop(struct worker *worker);
void worker_close(struct worker *worker);

#endif
